"""`fold` by a mean: the sum at each cell, over the number of its windows or their weights.

The windows [1 2 3] and [10 20 30], one cell apart, sum to [1 12 23 30], and cover the cells
[1, 2, 2, 1] times. So their mean is [1 6 11.5 30].
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxshape._core.arrays import where
from jaxshape._core.division import scale, scaled_sum
from jaxshape._core.means import CONSENSUS, ExactMean, consensus, consensus_or
from jaxshape._core.monoids import monoid
from jaxshape._geometry.types import Geometry
from jaxshape._jax.lowering import Target
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import DType, accumulator, cast
from jaxshape._types.values import Fill
from jaxshape._windows.kernels import mean_in_doubles
from jaxshape._windows.kernels.coverage import coverage
from jaxshape._windows.kernels.weights import most_per_cell, shrunk, weighted
from jaxshape._windows.kernels.writers import Part, SumWriter, Writer, on_taps, repeated


class _Tally(NamedTuple):
    sums: list[jax.Array]  # one, or one for each limb
    weight: jax.Array | None
    consensus: jax.Array | None


@dataclass(frozen=True)
class MeanWriter(Writer[_Tally]):
    """The mean, in `dtype`, of all windows of `geometry`. Unless `exact`, it has derivatives."""

    geometry: Geometry
    given: DType  # of the windows
    dtype: DType
    has_weights: bool
    has_zeros: bool  # whether a weight may be 0
    exact: bool

    @property
    def _plan(self) -> ExactMean:
        wide = accumulator(self.dtype)
        if not self.exact:
            return ExactMean(wide)
        if self.has_weights:  # which are `shrunk`, in the place of any scaling
            return ExactMean(wide, compares=True)
        most = math.prod(
            axis.size if symbolic(axis.count) else min(axis.size, axis.count)
            for axis in self.geometry.axes
        )
        return ExactMean.of(self.given, most)

    def state(self, part: Part, w: jax.Array, weights: jax.Array | None) -> _Tally:
        plan = self._plan

        def add_scaled(y: jax.Array) -> jax.Array:
            return part.total(scaled_sum([y], [1], most_per_cell(self.geometry)))

        if weights is None:
            sums, weight, present = plan.sums(w, part.total, add_scaled), None, None
        else:
            w = cast(w, plan.dtype)
            weights = shrunk(on_taps(part.geometry, weights, w), self.geometry)
            sums, present = [part.total(weighted(w, weights))], weights != 0
            weight = part.total(repeated(part.geometry, weights))
        if not plan.compares:
            return _Tally(sums, weight, None)
        votes = consensus(cast(w, plan.dtype), present)
        return _Tally(sums, weight, part.combined(CONSENSUS, votes))

    def join(self, a: _Tally, b: _Tally) -> _Tally:
        return _Tally(
            sums=jax.tree.map(lax.add, a.sums, b.sums),
            weight=jax.tree.map(lax.add, a.weight, b.weight),
            consensus=jax.tree.map(CONSENSUS.combine, a.consensus, b.consensus),
        )

    def identities(self) -> list[ArrayLike]:
        plan = self._plan
        if plan.limbs:
            return [monoid("sum", jnp.dtype(jnp.int32)).identity] * plan.limbs.number
        found = [monoid("sum", plan.dtype).identity] * (2 if self.has_weights else 1)
        return [*found, CONSENSUS.identity] if plan.compares else found

    def finish(self, state: _Tally, fill: Fill) -> jax.Array:
        weight = state.weight
        if weight is None:
            counts = [coverage(axis, state.sums[0].ndim) for axis in self.geometry.axes]
            weight = functools.reduce(jnp.multiply, counts)
        divisor = where(weight != 0, weight, 1)
        if self.exact:
            unit = 1 / scale(most_per_cell(self.geometry), self._plan.dtype)
            mean = self._plan.finish(state.sums, divisor, unit)
            mean = mean if state.consensus is None else consensus_or(state.consensus, mean)
        else:
            mean = state.sums[0] / divisor.astype(self._plan.dtype)
        return where(weight != 0, cast(mean, self.dtype), fill)

    def at_once(
        self, target: Target, w: jax.Array, weights: jax.Array | None, fill: Fill
    ) -> jax.Array | None:
        geometry, plan = self.geometry, self._plan
        if weights is None and not geometry.shares:  # so each mean is of one cell
            by_sum, whole = SumWriter(geometry, self.dtype), Part.whole(geometry)
            return by_sum.finish(by_sum.state(whole, w, None), fill)
        gains = plan.compares and plan.dtype == jnp.float32
        if gains and mean_in_doubles.suits(target, geometry):
            w = cast(w, plan.dtype)
            return mean_in_doubles.mean(
                target, geometry, self.dtype, w, weights, fill, self.has_zeros
            )
        return None
