"""The ways to merge sliding windows, of which each reduction in the table takes one."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxshape._core.arrays import root, where
from jaxshape._core.division import over
from jaxshape._core.means import limbs
from jaxshape._core.monoids import Extreme, MonoidName, from_zero
from jaxshape._geometry.types import Geometry
from jaxshape._jax.fences import before_reads, end_pass, seal
from jaxshape._rolling.kernels import extremes, moments, products, window_means, window_sums
from jaxshape._rolling.kernels.quantiles import quantile
from jaxshape._rolling.kernels.sliding import has_long_blocks
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._rolling.types import Groups, Statistic
from jaxshape._types.dtypes import accumulator, cast, inexact
from jaxshape._types.values import Count


@dataclass(frozen=True)
class SlidingGroups(Groups):
    """The `windows` of one padded array, or of a pair, of which `how` is wanted."""

    how: Statistic
    windows: Windows
    arrays: Sequence[jax.Array]

    @functools.cached_property
    def count(self) -> Count:
        return self.windows.counts()

    def map(self, fn: Callable[[jax.Array], jax.Array]) -> Self:
        # A missing NaN would otherwise reach the gradient.
        return replace(self, arrays=[fn(self.windows.masked(x, 1)) for x in self.arrays])

    def filled(self, missing: ArrayLike) -> list[jax.Array]:
        """The arrays, with one value in each cell that is `missing`, ready for the first pass."""
        masked = [self.windows.masked(x, missing) for x in self.arrays]
        return _fenced(self.how, self.windows.geometry, masked)

    def _sealed(self, result: jax.Array) -> jax.Array:
        """For a result that ends in arithmetic on shifted terms. XLA leaves any other whole."""
        return seal(result) if self.windows.cells > 1 else result

    def combined(self, name: MonoidName) -> jax.Array:
        work: Callable[[Windows, jax.Array], jax.Array]
        if name == "max" or name == "min":
            work = functools.partial(extremes.extreme, name)
        else:
            work = window_sums.total if name == "sum" else products.product
        (x,) = self.filled(missing=from_zero(name, self.arrays[0].dtype).identity)
        wide = cast(x, accumulator(self.how.dtype(x.dtype)))
        return self._sealed(self.windows.phased_on_gpu(work, wide))

    def mean(self) -> jax.Array:
        return window_means.mean(self.windows, *self.filled(missing=0))

    def _comoments(self, pairs: moments.Pairs) -> list[jax.Array]:
        dtype = accumulator(jnp.result_type(*(inexact(x.dtype) for x in self.arrays)))
        # Integers that would lose digits as floats stay as they are.
        values = [x if limbs(x.dtype, 2) else cast(x, dtype) for x in self.filled(missing=0)]
        return moments.comoments(pairs, dtype, self.windows, values)

    def variance(self) -> jax.Array:
        (moment,) = self._comoments(((0, len(self.arrays) - 1),))
        return self._sealed(over(moment, self.count, self.how.ddof))

    def correlation(self) -> jax.Array:
        """Pearson's, of a pair; or NaN where either series is flat."""
        found = self._comoments(((0, 1), (0, 0), (1, 1)))
        # A NaN goes around the quotient, which would turn a cotangent of 0 into NaN.
        total = functools.reduce(lax.add, found)
        comoment, of_first, of_second = (where(~jnp.isnan(total), y, 0) for y in found)
        deviations = root(of_first) * root(of_second)
        divisor = where(deviations != 0, deviations, 1)
        # A quotient's derivative squares the divisor, which would overflow. So bring it near 1.
        unit = lax.stop_gradient(1 / divisor)
        ratio = (comoment * unit) / (divisor * unit)
        ratio = where(deviations != 0, jnp.clip(ratio, -1, 1), np.nan)
        return jnp.where(jnp.isnan(total), total, ratio)

    def logsumexp(self) -> jax.Array:
        floats = self.map(lambda x: cast(x, accumulator(inexact(x.dtype))))
        return products.logsumexp(self.windows, *floats.filled(missing=-np.inf))

    def place(self, extreme: Extreme) -> jax.Array:
        (x,) = self.filled(missing=from_zero(extreme, self.arrays[0].dtype).identity)
        return extremes.place_of_extreme(extreme, self.windows, cast(x, accumulator(x.dtype)))

    def quantile(self) -> jax.Array:
        return quantile(self.how, self.windows, *self.filled(missing=0))


def behind_barrier(how: Statistic, x: jax.Array) -> jax.Array:
    """An array or a mask, ready to be padded for a statistic.

    A GPU computes it once before this barrier. Padding and widening are exact, so they may follow
    with no store. A CPU may fuse across it, so stores the padded array: see `_fenced`.
    """
    return lax.optimization_barrier(x) if how.reducer.compares_reads else x


def with_sealed_gradient(how: Statistic, geometry: Geometry, x: jax.Array) -> jax.Array:
    """An array that `how` reads, with a seal on its gradient where that pays."""
    # With none, 7x7 maxima of a layer norm take 1.6 times as long. But the gradient of a sum or a
    # mean, or of windows that share no cells, is little more than a copy, whose subnormal numbers
    # a seal would flush.
    pays = geometry.shares and not how.reducer.is_linear
    return seal(x, of="gradient") if pays else x


def _fenced(how: Statistic, geometry: Geometry, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Padded arrays, stored where the statistic needs that, or is faster for it."""
    if how.reducer.compares_reads:
        return [end_pass(x, of="value") for x in arrays]
    # The first pass is along the last axis, and with long blocks it reads each cell once. Stored
    # for that, squares take 1.7 times as long in sums of 400 by 160.
    reads = 1 if has_long_blocks(geometry.axes[-1]) else geometry.reads
    return [before_reads(x, reads, of="value") for x in arrays]


def groups_of(
    how: Statistic, geometry: Geometry, arrays: Sequence[jax.Array], masks: Sequence[jax.Array]
) -> SlidingGroups:
    """The windows of padded arrays from `behind_barrier`. A cell is present if in all `masks`."""
    present = None
    if masks:
        (present,) = _fenced(how, geometry, [functools.reduce(jnp.logical_and, masks)])
    return SlidingGroups(how, Windows(geometry, how.footprint, present), arrays)
