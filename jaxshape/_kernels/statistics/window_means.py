"""The mean of each sliding window: exact where it can be, and right over the dtype's whole range.

A sum of large floats overflows where their mean does not. So the summary of a run is its scaled
sum: the sum divided by `means.scale(count)`. That is a power of two, so it rounds nothing.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import end_pass
from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics import means
from jaxshape._kernels.basics.arrays import cut, monoid, where
from jaxshape._kernels.statistics import footprint_sums
from jaxshape._kernels.statistics.sliding import MOST_TERMS, Reduction, Run, Windows, pairwise
from jaxshape._types.dtypes import accumulator, cast, inexact


def _merge(parts: Sequence[Run]) -> jax.Array:
    """The scaled sum of runs."""
    # Longest first, so that equal cells add up to the same bits in a window of any phase.
    parts = sorted(parts, key=lambda part: -part.cells)
    count = functools.reduce(operator.add, (part.count for part in parts))
    # A single cell is its own scaled sum, whether or not it is present.
    counts = [1 if part.cells == 1 else part.count for part in parts]
    return means.scaled_sum([part.summary for part in parts], counts, count)


def _merge_along(moves: bool, run: Run, axis: int, length: int) -> jax.Array:
    """The scaled sum along `axis`, in a fixed order of additions. XLA's own sum has none.

    `_exact_mean` repeats those additions on one cell, to see whether all cells are equal. Unless
    it `moves`, the summary has no such axis, and stands for `length` equal entries.
    """

    def piece(start: int, width: int) -> jax.Array:
        return cut(run.summary, axis, start, width) if moves else run.summary

    terms = min(length, MOST_TERMS)
    width = length // terms
    total = means.scaled_sum([piece(k * width, width) for k in range(terms)], [run.count] * terms)
    if width > 1:
        shorter = Run(end_pass(total) if moves else total, run.count * terms, run.cells * terms)
        total = _merge_along(moves, shorter, axis, width)
        total = lax.expand_dims(total, (axis,)) if moves else total
    left = [piece(k, 1) for k in range(terms * width, length)]
    total = means.scaled_sum([total, *left], [run.count * terms * width] + [run.count] * len(left))
    return lax.squeeze(total, (axis,)) if moves else total


def _scaled_sums(windows: Windows, x: jax.Array, moves: bool = True) -> jax.Array:
    how = Reduction(_merge, functools.partial(_merge_along, moves), moves=moves)
    return windows.reduce(how, windows.masked(x, 0)).summary


def _only_doubles(windows: Windows) -> bool:
    """Whether every addition in a sum of equal cells is a doubling, which is exact."""
    only_pairs = all(axis.size <= 2 and axis.repeats == (0, 0) for axis in windows.geometry.axes)
    return only_pairs and windows.footprint is None and windows.present is None


def _mean_of_few(windows: Windows, x: jax.Array, count: jax.Array) -> jax.Array:
    """The exact mean of short windows with gaps, in a form that XLA:GPU fuses into one pass."""
    # Joining lists gives each tap's values and presence, as shifted slices.
    listing = pairwise(operator.add)
    cells = windows.reduce(listing, [(x, windows.present)]).summary

    def filled(value: Any) -> list[jax.Array]:
        return [where(here, y, value) for y, here in cells]

    high, low = (
        functools.reduce(op.combine, filled(op.identity))
        for op in (monoid("max", x.dtype), monoid("min", x.dtype))
    )
    total = means.scaled_sum(filled(0), [1] * len(cells), count)
    return jnp.where(high == low, high, means.unscaled_mean(total, count))


def _exact_mean(target: Target, windows: Windows, x: jax.Array, dtype: Any) -> jax.Array:
    count = windows.counts()
    count = jnp.maximum(count, 1) if isinstance(count, jax.Array) else count
    if limbs := means.limbs(x.dtype, windows.cells):
        return limbs.mean([windows.total(limb) for limb in limbs.split(x)], count, dtype)
    rounds, overflows = means.may_round(x.dtype, windows.cells), means.may_overflow(x.dtype)
    x = cast(x, dtype)
    if not rounds and not overflows:
        return means.divide(windows.total(x), count)
    if rounds and windows.present is not None and target.gpu and windows.cells <= MOST_TERMS:
        return _mean_of_few(windows, x, count)

    total = _scaled_sums(windows, x)
    mean = means.unscaled_mean(total, count)
    if not rounds or _only_doubles(windows):
        return mean
    if windows.present is not None:
        marks = windows.reduce(pairwise(means.AGREE.combine), means.marks(x, windows.present))
        return means.agreed(marks.summary, mean)
    # Equal cells need no pass of their own to be seen: their sum is what the same additions
    # make of the first cell alone.
    first = windows.cell(x, windows.start)
    flat = _scaled_sums(windows, first, moves=False)
    return jnp.where(total == flat, first, mean)


def mean(windows: Windows, x: jax.Array) -> jax.Array:
    """The mean of the cells that are present in each window, in a dtype of 32 bits or more."""
    dtype = accumulator(inexact(x.dtype))
    geometry, footprint = windows.geometry, windows.footprint  # nothing traced may be closed over

    def plain(y: jax.Array, present: Any) -> jax.Array:
        own = Windows(geometry, footprint, present)
        total, count = footprint_sums.total(own, cast(y, dtype)), own.counts()
        return total / (float(count) if present is None else jnp.maximum(count, 1).astype(dtype))

    def exact(target: Target, y: jax.Array, present: Any) -> jax.Array:
        own = Windows(geometry, footprint, present, phased=target.gpu)
        return _exact_mean(target, own, y, dtype)

    return stand_in(plain, exact, x, windows.present)
