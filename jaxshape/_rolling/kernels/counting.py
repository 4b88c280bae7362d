"""Searches that visit each place of all windows in turn. They suit any window, but cost its size.

A radix select finds the cell of rank 1 in [5 2 7] by trying the bits from the highest. 4 has one
cell below it, so keep it. 6 has two, so drop that bit. 5 has one, and is the answer.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._core.arrays import dynamic_cut, pad
from jaxshape._geometry.types import Geometry
from jaxshape._jax.fences import fence
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._types.dims import ceil_div
from jaxshape._types.dtypes import unsigned
from jaxshape._types.values import Index

State = TypeVar("State")

# How many taps one trip of the loop visits. At 8, medians of 128 take 2.6 times as long.
MOST_TAPS = 32


class _Trip(NamedTuple):
    """Some neighbouring taps of one row of a window."""

    corner: jax.Array  # the first, along each axis
    place: jax.Array  # the same, counted row by row
    counted: jax.Array  # for each, whether it lies in the window and its footprint


def _over_places(
    windows: Windows, visit: Callable[..., State], state: State, *arrays: jax.Array
) -> State:
    """Fold `visit(state, place, counted, *cells)` over the places of all windows at once."""
    geometry, last = windows.geometry, windows.geometry.axes[-1]
    trips_per_row = ceil_div(last.size, MOST_TAPS)
    width = ceil_div(last.size, trips_per_row)
    spare = trips_per_row * width - last.size  # taps past the end of a row
    footprint = np.reshape(windows.footprint or np.ones(geometry.sizes, bool), (-1, last.size))
    counted = np.pad(footprint, ((0, 0), (0, spare))).reshape(-1, width)
    firsts = itertools.product(*map(range, geometry.sizes[:-1]), range(0, last.size, width))
    corners = np.array(list(firsts), np.int32)
    places = np.ravel_multi_index(corners.T, geometry.sizes).astype(np.int32)
    row = Geometry(tuple(replace(a, size=width if a is last else 1) for a in geometry.axes))
    padded = [pad(x, last.array_axis, 0, spare * last.dilation) for x in arrays]

    def from_corner(corner: jax.Array, x: jax.Array) -> jax.Array:
        for axis, tap in zip(row.axes, corner, strict=True):
            x = dynamic_cut(x, axis.array_axis, tap * axis.dilation, axis.reach)
        return fence(x)  # fused, 15x15 medians take 8 times as long

    def one_trip(state: State, trip: _Trip) -> tuple[State, None]:
        parts = [from_corner(trip.corner, x) for x in padded]
        for tap in range(width):
            cells = (Windows(row).cell(x, tap) for x in parts)
            state = visit(state, trip.place + tap, trip.counted[tap], *cells)
        return state, None

    trips = _Trip(jnp.asarray(corners), jnp.asarray(places), jnp.asarray(counted))
    state, _ = lax.scan(one_trip, state, trips)
    return state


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

    def count_below(guess: jax.Array) -> jax.Array:
        def count(below: jax.Array, _: jax.Array, counted: jax.Array, cell: jax.Array) -> jax.Array:
            return below + ((cell < guess) & counted).astype(jnp.int32)

        return _over_places(windows, count, lax.full_like(guess, 0, jnp.int32), keys)

    return radix_select(count_below, rank, windows.cell(keys, 0))


def place_of_key(windows: Windows, keys: jax.Array, wanted: jax.Array) -> jax.Array:
    """The place of the first key in each window that equals `wanted`.

    If XLA has rounded the two differently, it is that of a key which is about the nearest.

    A cell's score is its distance as a float, whose bits rise with it, with the cell's place in the
    lowest ones. Only an equal key has no other bit set. So the search is one running minimum, where
    XLA would update a distance and a place in two loops.
    """
    masks = [] if windows.present is None else [jnp.broadcast_to(windows.present, keys.shape)]
    absent = np.uint32(2**32 - 1)  # a score above all others
    place_mask = np.uint32(2 ** math.prod(windows.geometry.sizes).bit_length() - 1)

    def visit(
        best: jax.Array, place: jax.Array, counted: jax.Array, cell: jax.Array, *present: jax.Array
    ) -> jax.Array:
        distance = (lax.max(cell, wanted) - lax.min(cell, wanted)).astype(unsigned(keys.dtype))
        bits = lax.bitcast_convert_type(distance.astype(jnp.float32), jnp.uint32)
        # All of the bits of `absent` are set, so it hides the distance.
        score = (bits & ~place_mask) | jnp.where(counted, place.astype(jnp.uint32), absent)
        if present:
            score = jnp.where(present[0], score, absent)
        return jnp.minimum(best, score)

    best = _over_places(windows, visit, lax.full_like(wanted, absent, jnp.uint32), keys, *masks)
    return jnp.where(best == absent, 0, best & place_mask).astype(jnp.int32)
