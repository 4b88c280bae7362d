"""Maxima and minima of sliding windows, and the first cell that attains them.

Windows of 2 on [1 5 5 2] have the maxima [5 5 5], at the places [1 0 0]. The gradient follows those
places, so the two 5s get 2 and 1.

A winner is found by comparing cells with each other, never with a second read of themselves, which
XLA may round differently.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._core.arrays import iota, where
from jaxshape._core.monoids import monoid
from jaxshape._jax.fences import end_pass, fence
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels import footprints
from jaxshape._rolling.kernels.runs import Reduction, Run
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._types.dtypes import index_dtype

# For each of several runs, where it holds any cell, or None if that is everywhere.
_Present: TypeAlias = Sequence[jax.Array | None]


def _first_best(
    name: str, values: Sequence[jax.Array], present: _Present, tags: Sequence[jax.Array]
) -> jax.Array:
    """The tag of the first of `values` that is present and extreme. A NaN beats all numbers."""
    best, tag, seen = values[0], tags[0], present[0]
    for k in range(1, len(values)):
        value, here = values[k], present[k]
        if k % footprints.MOST_FUSED == 0:  # or a disk's gradient takes 19 times as long
            best, tag = end_pass(best), end_pass(tag)
        loses = value <= best if name == "max" else value >= best
        wins = ~loses & ~jnp.isnan(best)
        if here is not None and seen is not None:  # a missing cell holds the identity, so may tie
            wins |= here & ~seen
            seen |= here
        best, tag = jnp.where(wins, value, best), jnp.where(wins, tags[k], tag)
    return tag


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _best(name: str, values: Sequence[jax.Array], present: _Present) -> jax.Array:
    combine, best = monoid(name, values[0].dtype).combine, values[0]
    for k in range(1, len(values)):
        if k % footprints.MOST_FUSED == 0:
            best = end_pass(best)
        best = combine(best, values[k])
    return best


@_best.defjvp
def _(
    name: str,
    primals: tuple[Sequence[jax.Array], _Present],
    tangents: tuple[Sequence[jax.Array], object],
) -> tuple[jax.Array, jax.Array]:
    values, present = primals
    derivatives, _ = tangents
    winner = _first_best(name, values, present, [jnp.int32(k) for k in range(len(values))])
    # It is stored so that every term of the gradient sees the same one. In 32 bits, XLA's estimate
    # for a GPU's max pooling is 1.6 times as long.
    winner = fence(winner.astype(np.min_scalar_type(len(values) - 1))).astype(winner.dtype)
    return _best(name, values, present), lax.select_n(winner, *derivatives)


def _best_along(name: str, x: jax.Array, axis: int) -> jax.Array:
    def at_winner(y: jax.Array) -> jax.Array:
        find = jnp.argmax if name == "max" else jnp.argmin
        winner, cell = fence(find(y, axis, keepdims=True)), iota(y.ndim, axis, y.shape[axis])
        return where(cell == winner.astype(cell.dtype), y, 0).sum(axis, y.dtype)

    return stand_in(at_winner, lambda _, y: monoid(name, y.dtype).reduce(y, [axis]), x)


def extreme(name: str, windows: Windows, x: jax.Array) -> jax.Array:
    """The "max" or the "min" of each window. A missing cell holds the identity."""

    def merge(parts: Sequence[Run[jax.Array]]) -> jax.Array:
        return _best(name, [part.summary for part in parts], [part.present for part in parts])

    ordered = not jnp.issubdtype(x.dtype, jnp.complexfloating)  # as argmax needs
    # `_best` ends its own passes, so the gradient keeps one winner: over a disk, in half the time.
    how = Reduction(
        merge, functools.partial(_best_along, name) if ordered else None, ends_passes=True
    )
    return windows.reduce(how, x)


class _Placed(NamedTuple):
    value: jax.Array
    place: jax.Array  # in its run


def place_of_extreme(name: str, windows: Windows, x: jax.Array) -> jax.Array:
    """The place in each window of its first "max" or "min", of cells as in `extreme`."""

    def merge(parts: Sequence[Run[_Placed]]) -> _Placed:
        values, present = [part.summary.value for part in parts], [part.present for part in parts]
        places, start = [], 0
        for part in parts:
            places.append(part.summary.place + start)
            start += part.cells
        return _Placed(_best(name, values, present), _first_best(name, values, present, places))

    x = lax.stop_gradient(x)
    cells = windows.geometry.cells
    places = jnp.zeros_like(x, jnp.int16 if cells < 2**15 else index_dtype(cells))
    return windows.reduce(Reduction(merge), _Placed(x, places)).place + windows.start
