"""Searches that reduce a formula over each window. They suit any window, but cost its size.

A radix select finds the cell of rank 1 in [5 2 7] by trying the bits from the highest. 4 has one
cell below it, so keep it. 6 has two, so drop that bit. 5 has one, and is the answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._contraction.kernels import formula
from jaxshape._contraction.types import Contraction, Formula
from jaxshape._core.arrays import cut, scalar, where
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._strided.types import Layout
from jaxshape._types.dtypes import unsigned
from jaxshape._types.values import Index

# The place of a cell that the footprint leaves out. As a score, it is above all others.
_ABSENT = np.uint32(2**32 - 1)


def _over_places(
    geometry: Geometry, visit: Formula, wanted: jax.Array, marks: np.ndarray, *arrays: jax.Array
) -> jax.Array:
    """In each window, reduce `visit` of its `wanted` key, and of each place's mark and cells.

    The result has the dtype of the `marks`. A window that is shifted back goes by itself.
    """
    rank, of_places = wanted.ndim, jnp.asarray(marks.reshape(geometry.sizes))

    def along(axes: Sequence[Axis], cells: Layout, wanted: jax.Array) -> jax.Array:
        if not axes:  # so `cells` has a label for each axis of the result, and then the taps
            results = Layout.having(tuple(range(rank)), cells.shape)
            taps = Layout.having(tuple(range(rank, len(cells.shape))), cells.shape)
            c = Contraction((results, taps, *[cells] * len(arrays), results), marks.dtype)
            return formula.contract(replace(c, formula=visit), wanted, of_places, *arrays)
        *outer, axis = axes
        label, strides = axis.array_axis, list(cells.strides)
        strides.insert(rank, strides[label].scaled(axis.size, axis.dilation))
        cells = cells.with_strides(strides)
        even = cells.sliced(label, 0, axis.even_count, axis.step)
        found = [along(outer, even, cut(wanted, label, 0, axis.even_count))]
        if axis.back:
            last = cells.sliced(label, axis.last, 1)
            found.append(along(outer, last, cut(wanted, label, axis.even_count, 1)))
        return lax.concatenate(found, label)

    return along(geometry.axes, Layout.whole(arrays[0].shape), wanted)


def radix_select(
    count_below: Callable[[jax.Array], jax.Array], rank: Index, like: jax.Array
) -> jax.Array:
    """For each group, the largest key with at most `rank` cells below it, in an array `like` so."""
    info = jnp.iinfo(like.dtype)

    def try_bit(k: jax.Array, found: jax.Array) -> jax.Array:
        guess = found + (like.dtype.type(1) << (info.bits - 1 - k).astype(like.dtype))
        return jnp.where(count_below(guess) <= rank, guess, found)

    return lax.fori_loop(0, info.bits, try_bit, lax.full_like(like, info.min))


def key_of_rank(windows: Windows, keys: jax.Array, rank: Index) -> jax.Array:
    """The key that has `rank` in each window."""
    # With counts in 32 bits, 15x15 medians of bytes take 3.5 times as long.
    dtype = np.promote_types(unsigned(keys.dtype), np.min_scalar_type(windows.cells))
    weights = windows.counted.astype(dtype)

    def is_below(guess: jax.Array, weight: jax.Array, cell: jax.Array) -> jax.Array:
        # Reading weights that are all 1 would double the time of a median of floats.
        return where(cell < guess, weight if windows.footprint else scalar(weight, 1), 0)

    def count_below(guess: jax.Array) -> jax.Array:
        count = _over_places(windows.geometry, Formula(is_below), guess, weights, keys)
        return count.astype(jnp.int32)

    return radix_select(count_below, rank, windows.cell(keys, 0))


def place_of_key(windows: Windows, keys: jax.Array, wanted: jax.Array) -> jax.Array:
    """The place of the first key in each window that equals `wanted`.

    If XLA has rounded the two differently, it is that of a key which is about the nearest.

    A cell's score is its distance as a float, whose bits rise with it, with the cell's place in the
    lowest ones. Only an equal key has no other bit set. So the search is one running minimum, where
    XLA would update a distance and a place in two loops.
    """
    masks = [] if windows.present is None else [jnp.broadcast_to(windows.present, keys.shape)]
    counted = windows.counted
    places = np.where(counted, np.arange(counted.size, dtype=np.uint32), _ABSENT)
    place_mask = np.uint32(2 ** counted.size.bit_length() - 1)

    def score(key: jax.Array, place: jax.Array, cell: jax.Array, *present: jax.Array) -> jax.Array:
        distance = (lax.max(cell, key) - lax.min(cell, key)).astype(unsigned(keys.dtype))
        bits = lax.bitcast_convert_type(distance.astype(jnp.float32), jnp.uint32)
        own = (bits & ~place_mask) | place  # all bits of `_ABSENT` are set, so it hides a distance
        return where(present[0], own, _ABSENT) if present else own

    best = _over_places(windows.geometry, Formula(score, "min"), wanted, places, keys, *masks)
    return jnp.where(best == _ABSENT, 0, best & place_mask).astype(jnp.int32)
