"""The cell of a given rank in each sliding window. In [5 2 7], rank 0 is 2 and rank 2 is 7.

Cells are compared as integer keys. A small window goes through a sorting network, a long one on one
axis shares that work with its neighbours, and any other finds its answer by `counting`.

A missing cell gets the highest key. So the median of [5 ? 2 7] is rank 1 of [2 5 7 ?]: the middle
of the three that are present.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._core.arrays import cut, split, spread, where
from jaxshape._geometry.types import Geometry
from jaxshape._jax.fences import end_pass
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels import counting, networks
from jaxshape._rolling.kernels.runs import pairwise
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._rolling.plan.quantiles import rank_tables
from jaxshape._rolling.types import Statistic
from jaxshape._types.dims import ceil_div, replaced, symbolic
from jaxshape._types.dtypes import DType, index_dtype, is_inexact
from jaxshape._types.values import Index

# The largest window for one fused network. By counting, 7x7 medians take 7 times as long.
MOST_WIRES = 49
# Neighbours share work if a window is at least so many steps long. By counting, medians of 64 by 16
# take 3 times as long.
LEAST_STEPS = 4


def _ordered(bits: jax.Array) -> jax.Array:
    """A float's bits as an integer in the same order, or back."""
    info = jnp.iinfo(bits.dtype)
    return bits ^ ((bits >> (info.bits - 1)) & info.max)


def keys_of(x: jax.Array) -> jax.Array:
    """Integers that are in the order of `x`."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return _ordered(lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}"))
    return x.astype(jnp.int8) if x.dtype == jnp.bool_ or jnp.iinfo(x.dtype).bits < 8 else x


def values_of(keys: jax.Array, dtype: DType) -> jax.Array:
    """The inverse of `keys_of`."""
    if jnp.issubdtype(dtype, jnp.floating):
        return lax.bitcast_convert_type(_ordered(keys), dtype)
    return keys.astype(dtype)


def _of_rank(by_rank: dict[int, jax.Array], rank: Index) -> jax.Array:
    """The entry for a `rank` that may differ from window to window."""
    if isinstance(rank, int):
        return by_rank[rank]
    first, *others = by_rank
    found = by_rank[first]
    for option in others:
        found = jnp.where(rank == option, by_rank[option], found)
    return found


def _possible_ranks(how: Statistic, size: int, share: int) -> list[int]:
    """The ranks that the answer may have once `share / 2**32` of the missing cells go below it."""
    missing = np.arange(size)[::-1]  # for each count of cells from 1
    fewest_below, most_below = share * missing >> 32, (share * missing + 2**32 - 1) >> 32
    tables = rank_tables(how, np.arange(size + 1)).ranks
    ranks = [table[1:] + below for table in tables for below in (fewest_below, most_below)]
    return [rank for rank in np.unique(ranks).tolist() if rank < size]


def _by_neighbours(
    how: Statistic, windows: Windows, keys: jax.Array, ranks: Sequence[Index]
) -> list[jax.Array]:
    """Long windows on one axis. The networks need the same ranks in every window.

    So missing cells are put below and above all others in turn, in the proportion of `q`, which
    leaves the answer within a rank or two of where it is in a full window.
    """
    (axis,) = windows.geometry.axes
    along, rows = axis.array_axis, ceil_div(axis.reach, axis.dilation)

    def taps_last(y: jax.Array) -> jax.Array:
        """(..., length, ...) as (..., dilation, ..., rows), where a window's cells are adjacent."""
        y = cut(y, along, 0, rows * axis.dilation)
        return jnp.moveaxis(split(y, along, rows, axis.dilation), along, -1)

    def of_windows(y: jax.Array) -> jax.Array:
        """The inverse, for a result at each cell. Only those where a window starts are kept."""
        return windows.cell(lax.collapse(jnp.moveaxis(y, -1, along), along, along + 2), 0)

    length, keys = keys.shape[along], taps_last(keys)
    last = keys.ndim - 1
    if windows.present is None:
        wanted = list(map(int, ranks))
    else:
        present = jnp.broadcast_to(windows.present, replaced(windows.present.shape, along, length))
        missing, share = ~taps_last(present), min(round(how.q * 2**32), 2**32 - 1)
        # A cell goes below where a running sum of `q`, in units of 2**-32, passes a whole number,
        # as in Bresenham's line.
        fraction = lax.cumsum(missing.astype(jnp.uint32), last) * np.uint32(share)
        goes_below = missing & (fraction < np.uint32(share))
        keys = where(~goes_below, keys, jnp.iinfo(keys.dtype).min)
        count = rows - axis.size + 1
        every = replace(axis, array_axis=last, count=count, step=1, dilation=1, back=0)
        below = Windows(Geometry((every,))).reduce(pairwise(lax.add), goes_below.astype(jnp.int32))
        ranks = [rank + of_windows(below) for rank in ranks]
        wanted = _possible_ranks(how, axis.size, share)
    found = map(of_windows, networks.sliding_ranks(keys, axis.size, wanted))
    by_rank = dict(zip(wanted, found, strict=True))
    return [_of_rank(by_rank, rank) for rank in ranks]


def _by_network(windows: Windows, keys: jax.Array, ranks: Sequence[Index]) -> list[jax.Array]:
    places = np.flatnonzero(windows.counted).tolist()
    by_rank = dict(enumerate(networks.in_order([windows.cell(keys, place) for place in places])))
    return [_of_rank(by_rank, rank) for rank in ranks]


def _found(
    how: Statistic, windows: Windows, x: jax.Array, ranks: Sequence[Index]
) -> list[jax.Array]:
    """The values of `pick`, with no derivative."""
    geometry = windows.geometry
    keys = keys_of(x)
    if windows.present is not None:  # unless they are stored, medians of 9 take 4 times as long
        keys = end_pass(windows.masked(keys, jnp.iinfo(keys.dtype).max))

    one_line = len(geometry.axes) == 1 and not how.footprint and not symbolic(*x.shape)
    shares_work = one_line and geometry.axes[0].size >= LEAST_STEPS * geometry.axes[0].step
    if windows.cells <= MOST_WIRES:
        found = _by_network(windows, keys, ranks)
    elif shares_work:
        found = _by_neighbours(how, windows, keys, ranks)
    else:
        found = [counting.key_of_rank(windows, keys, rank) for rank in ranks]
    return [values_of(y, x.dtype) for y in found]


def _at_places(geometry: Geometry, x: jax.Array, places: jax.Array) -> jax.Array:
    """The cell of `x` at one place in each window."""
    dtype = index_dtype(math.prod(geometry.lengths))
    # The cell's number among those of the windowed axes.
    cell, stride = jnp.zeros_like(places, dtype), 1
    for axis in reversed(geometry.axes):
        places, tap = jnp.divmod(places, axis.size)
        start = spread(axis.starts(lax.iota(dtype, axis.count)), x.ndim, [axis.array_axis])
        cell += stride * (start + axis.dilation * tap.astype(dtype))
        stride *= x.shape[axis.array_axis]
    ends = range(-len(geometry.axes), 0)
    x, cell = (jnp.moveaxis(y, geometry.array_axes, ends) for y in (x, cell))
    row, index = (lax.collapse(y, y.ndim - len(ends)) for y in (x, cell))
    found = jnp.take_along_axis(row, index, -1, mode="promise_in_bounds")
    return jnp.moveaxis(found.reshape(cell.shape), ends, geometry.array_axes)


def _looked_up(windows: Windows, x: jax.Array, found: list[jax.Array]) -> list[jax.Array]:
    """Each of `found` again, as the first cell of its window that has that value."""
    keys = keys_of(lax.stop_gradient(x))
    places = [counting.place_of_key(windows, keys, keys_of(value)) for value in found]
    return [_at_places(windows.geometry, x, place) for place in places]


def pick(how: Statistic, windows: Windows, x: jax.Array, ranks: Sequence[Index]) -> list[jax.Array]:
    """The cell of each window that has each of `ranks`, which are integers if none is missing."""
    found = _found(how, windows, lax.stop_gradient(x), ranks)
    if not is_inexact(x.dtype):
        return found
    return stand_in(_looked_up, lambda *args: args[-1], windows, x, found)
