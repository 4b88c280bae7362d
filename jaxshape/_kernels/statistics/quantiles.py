"""Quantiles of sliding windows.

Cells are ranked as integer keys. A small window goes through a sorting network, a long one on one
axis shares that work with its neighbours, and any other finds its answer bit by bit, by counting.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.fence import fence
from jaxshape._kernels.basics.arrays import along, cut, pad, split, where
from jaxshape._kernels.statistics import networks
from jaxshape._kernels.statistics.sliding import Windows, pairwise
from jaxshape._kernels.windows.padding import starts
from jaxshape._types.dims import ceil_div, replaced, symbolic
from jaxshape._types.dtypes import accumulator, cast, index_dtype, inexact, unsigned
from jaxshape._types.geometry import Geometry
from jaxshape._types.statistic import Statistic

# The largest window for one fused network, and how many cells one pass counts.
MOST_WIRES, MOST_TAPS = 49, 32


def _flipped(bits: jax.Array) -> jax.Array:
    """A float's bits as an integer in the same order, or back."""
    return bits ^ ((bits >> jnp.iinfo(bits.dtype).bits - 1) & jnp.iinfo(bits.dtype).max)


def _keys(x: jax.Array) -> jax.Array:
    if jnp.issubdtype(x.dtype, jnp.floating):
        return _flipped(lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}"))
    return x.astype(jnp.int8) if x.dtype == jnp.bool_ or jnp.iinfo(x.dtype).bits < 8 else x


def _values(keys: jax.Array, dtype: Any) -> jax.Array:
    floats = jnp.issubdtype(dtype, jnp.floating)
    return lax.bitcast_convert_type(_flipped(keys), dtype) if floats else keys.astype(dtype)


def _ranks(how: Statistic, cells: int) -> tuple[list[Any], Any]:
    """For each count up to `cells`, the one or two ranks to pick, and the weight of the second."""
    place = how.q * np.maximum(np.arange(cells + 1) - 1, 0)
    low, high = np.floor(place).astype(int), np.ceil(place).astype(int)
    if how.interpolates:
        return [low, high], (high - low) / 2 if how.method == "midpoint" else place - low
    nearest = np.around(place).astype(int)  # a tie goes to the even rank, as in NumPy
    return [{"lower": low, "higher": high, "nearest": nearest}[how.method]], None


def _lookup(table: Any, count: Any, dtype: Any) -> Any:
    if isinstance(count, jax.Array):
        return jnp.take(jnp.asarray(table, dtype), count, mode="clip")
    return table[count].item()


def _chosen(options: dict[int, jax.Array], rank: Any) -> jax.Array:
    if isinstance(rank, int):
        return options[rank]
    (_, first), *rest = options.items()
    return functools.reduce(
        lambda y, option: jnp.where(rank == option[0], option[1], y), rest, first
    )


def _over_cells(windows: Windows, step: Callable[..., Any], state: Any, *arrays: jax.Array) -> Any:
    """Fold `step(state, place, counts, *cells)` over the places of all windows at once."""
    geometry, last = windows.geometry, windows.geometry.axes[-1]
    passes = ceil_div(last.size, MOST_TAPS)
    width = ceil_div(last.size, passes)
    counted = np.reshape(windows.footprint or np.ones(geometry.sizes, bool), (-1, last.size))
    counted = np.pad(counted, ((0, 0), (0, passes * width - last.size))).reshape(-1, width)
    corners = np.array(
        list(itertools.product(*map(range, geometry.sizes[:-1]), range(0, last.size, width))),
        np.int32,
    )
    row = Geometry(tuple(replace(a, size=width if a is last else 1) for a in geometry.axes), 0)
    arrays = tuple(
        pad(x, last.position, 0, (passes * width - last.size) * last.dilation) for x in arrays
    )

    def one(state: Any, which: Any) -> Any:
        corner, first, counts = which
        parts = list(arrays)
        for axis, tap in zip(row.axes, corner, strict=True):
            parts = [
                lax.dynamic_slice_in_dim(
                    x, tap * axis.dilation, axis.reach, axis.position, allow_negative_indices=False
                )
                for x in parts
            ]
        parts = list(map(fence, parts))
        for j in range(width):
            state = step(state, first + j, counts[j], *(Windows(row).cell(x, j) for x in parts))
        return state, None

    return lax.scan(
        one,
        state,
        (corners, np.ravel_multi_index(corners.T, geometry.sizes).astype(np.int32), counted),
    )[0]


def _by_counting(windows: Windows, keys: jax.Array, rank: Any) -> jax.Array:
    """The largest key that has at most `rank` cells below it."""
    info, first = jnp.iinfo(keys.dtype), windows.cell(keys, 0)

    def settle(k: jax.Array, found: jax.Array) -> jax.Array:
        guess = fence(found + (keys.dtype.type(1) << (info.bits - 1 - k).astype(keys.dtype)))

        def count(below: jax.Array, _: Any, counts: jax.Array, cell: jax.Array) -> jax.Array:
            return below + ((cell < guess) & counts).astype(jnp.int32)

        return jnp.where(
            _over_cells(windows, count, lax.full_like(first, 0, jnp.int32), keys) <= rank,
            guess,
            found,
        )

    return lax.fori_loop(0, info.bits, settle, lax.full_like(first, info.min))


def _by_neighbours(how: Statistic, windows: Windows, keys: jax.Array, ranks: list[Any]) -> Any:
    """Long windows on one axis. The networks need the same ranks in every window.

    So missing cells are put below and above all others in turn, in the proportion of `q`, which
    leaves the answer within a rank or two of where it is in a full window.
    """
    (axis,), info = windows.geometry.axes, jnp.iinfo(keys.dtype)
    wanted, position, gap = (
        sorted(set(ranks)) if windows.present is None else [],
        axis.position,
        axis.dilation,
    )
    rows = ceil_div(axis.reach, gap)

    def laced(y: jax.Array) -> jax.Array:
        return jnp.moveaxis(
            split(cut(y, position, 0, rows * gap), position, rows, gap), position, -1
        )

    def unlaced(y: jax.Array) -> jax.Array:
        return windows.cell(lax.collapse(jnp.moveaxis(y, -1, position), position, position + 2), 0)

    length, keys = keys.shape[position], laced(keys)
    if (present := windows.present) is not None:
        present = jnp.broadcast_to(present, replaced(present.shape, position, length))
        share, missing = min(round(how.q * 2**32), 2**32 - 1), ~laced(present)
        turns = lax.cumsum(missing.astype(jnp.uint32), keys.ndim - 1) * np.uint32(share)
        low = missing & (
            turns < np.uint32(share)
        )  # where a running sum of `q` passes a whole number
        keys = where(~low, keys, info.min)
        every = Geometry(
            (
                replace(
                    axis,
                    position=keys.ndim - 1,
                    count=rows - axis.size + 1,
                    step=1,
                    dilation=1,
                    back=0,
                ),
            ),
            0,
        )
        lows = unlaced(Windows(every).reduce(pairwise(lax.add), low.astype(jnp.int32)).summary)
        ranks, absent = [rank + lows for rank in ranks], share * np.arange(axis.size)[::-1]
        sums = [
            table[1:] + (absent + up >> 32)
            for table in _ranks(how, axis.size)[0]
            for up in (0, 2**32 - 1)
        ]
        wanted = [rank for rank in np.unique(sums).tolist() if rank < axis.size]
    found = dict(
        zip(wanted, map(unlaced, networks.sliding_ranks(keys, axis.size, wanted)), strict=True)
    )
    return [_chosen(found, rank) for rank in ranks]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _picked(how: Statistic, geometry: Geometry, x: jax.Array, present: Any, ranks: Any) -> Any:
    """The cell of each of `ranks` in each window. None means those of a full window."""
    windows = Windows(geometry, how.footprint, present)
    ranks = ranks or sorted({int(table[-1]) for table in _ranks(how, windows.cells)[0]})
    keys = _keys(x)
    keys = fence(keys if present is None else where(present, keys, jnp.iinfo(keys.dtype).max))
    axis, *others = geometry.axes
    in_line = not (others or how.footprint or symbolic(*x.shape)) and 4 * axis.step <= axis.size
    # With cells missing, any rank may be wanted, so none of a network can be dropped.
    if windows.cells <= (MOST_WIRES // 3 if in_line and present is not None else MOST_WIRES):
        places = np.flatnonzero(how.footprint or [True] * windows.cells).tolist()
        order = dict(enumerate(networks.in_order([windows.cell(keys, place) for place in places])))
        found = [_chosen(order, rank) for rank in ranks]
    elif in_line:
        found = _by_neighbours(how, windows, keys, ranks)
    else:
        found = [_by_counting(windows, keys, rank) for rank in ranks]
    return [_values(y, x.dtype) for y in found]


def _nearest(windows: Windows, x: jax.Array, value: jax.Array) -> jax.Array:
    """The place of the first cell of each window that is nearest to `value`, so equal to it."""
    keys, target = _keys(x), _keys(value)
    far = unsigned(keys.dtype).type(jnp.iinfo(unsigned(keys.dtype)).max)
    here = [] if windows.present is None else [jnp.broadcast_to(windows.present, x.shape)]

    def step(best: Any, place: jax.Array, counts: jax.Array, cell: jax.Array, *present: Any) -> Any:
        gap = (lax.max(cell, target) - lax.min(cell, target)).astype(far.dtype)
        wins = functools.reduce(jnp.logical_and, present, counts & (gap < best[0]))
        return jnp.where(wins, gap, best[0]), jnp.where(wins, place, best[1])

    start = lax.full_like(target, far, far.dtype), lax.full_like(target, 0, jnp.int32)
    return _over_cells(windows, step, start, keys, *here)[1]


def _at(geometry: Geometry, x: jax.Array, places: jax.Array) -> jax.Array:
    """The cell of `x` at one place in each window."""
    dtype, ends = index_dtype(math.prod(geometry.lengths)), range(-len(geometry.axes), 0)
    cell, scale = jnp.zeros_like(places, dtype), 1
    for axis in reversed(geometry.axes):
        places, tap = jnp.divmod(places, axis.size)
        start = along(starts(axis, lax.iota(dtype, axis.count)), x.ndim, [axis.position])
        cell, scale = (
            cell + scale * (start + axis.dilation * tap.astype(dtype)),
            scale * x.shape[axis.position],
        )
    x, cell = (jnp.moveaxis(y, geometry.positions, ends) for y in (x, cell))
    row, index = (lax.collapse(y, y.ndim - len(ends)) for y in (x, cell))
    found = jnp.take_along_axis(row, index, -1, mode="promise_in_bounds")
    return jnp.moveaxis(found.reshape(cell.shape), ends, geometry.positions)


@_picked.defjvp
def _(how: Statistic, geometry: Geometry, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    (x, present, _), found = primals, _picked(how, geometry, *primals)
    windows, (x, values) = Windows(geometry, how.footprint, present), lax.stop_gradient((x, found))
    return found, [_at(geometry, tangents[0], _nearest(windows, x, y)) for y in values]


def _between(low: jax.Array, high: jax.Array, weight: Any, dtype: Any) -> jax.Array:
    """`low` and `high` mixed in `dtype`, where `weight` is that of `high`."""
    start, end = cast(low, dtype), cast(high, dtype)
    # XLA would take two constant halves out of the sum, which would then overflow.
    weight = lax.optimization_barrier(jnp.asarray(weight, dtype))
    mixed = (1 - weight) * start + weight * end
    if jnp.issubdtype(low.dtype, jnp.signedinteger):
        # As floats, large integers of opposite signs would cancel. Their own sum cannot overflow.
        opposite = (low < 0) & (high > 0) & (weight == 0.5)
        mixed = jnp.where(opposite, cast(low + high, dtype) / 2, mixed)
    return jnp.where((weight == 0) | (start == end), start, mixed)


def quantile(how: Statistic, windows: Windows, x: jax.Array) -> jax.Array:
    """The quantile of the cells that are present in each window."""
    count = windows.counts()
    # Only omitted padding repeats here, and that has no part.
    geometry = Geometry(tuple(replace(axis, repeats=(0, 0)) for axis in windows.geometry.axes), 0)
    windows, x = windows._replace(geometry=geometry), cast(x, accumulator(x.dtype))
    dtype = inexact(x.dtype) if how.interpolates else x.dtype
    if 0 in geometry.counts + x.shape:
        return cast(windows.cell(x, 0), dtype)
    tables, weights = _ranks(how, windows.cells)
    ranks = windows.present is not None and [_lookup(table, count, jnp.int32) for table in tables]
    picked = _picked(how, geometry, x, windows.present, ranks or None)
    if len(picked) == 1:
        result = cast(picked[0], dtype)
    else:
        result = _between(picked[0], picked[1], _lookup(weights, count, dtype), dtype)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return result
    spoilt = jnp.isnan(x) if windows.present is None else jnp.isnan(x) & windows.present
    whole = windows._replace(present=None)
    any_nan = whole.reduce(pairwise(lax.max), fence(spoilt.astype(jnp.uint8))).summary
    return where(any_nan == 0, result, np.nan)
