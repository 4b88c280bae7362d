"""Copying windows out of a padded array, in the form that its target runs fastest.

As a rule, that is one gather of slices for each axis, or a reshape where windows only touch.
"""

import itertools
import math
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, split
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax.lowering import Target
from jaxshape._types.dims import Dim, at_least, replaced, symbolic
from jaxshape._types.dtypes import index_dtype

# The thresholds here are for a CPU, where speed hangs on the innermost loop. That runs over a row:
# the taps of the last windowed axis.

# Windows that just touch are a reshape and a transpose. Rows shorter than this are gathered.
# Transposed, 7x7 patches take 3.4 times as long. Gathered, 64x64 take twice as long.
SHORT_ROW = 33
# That is so with up to this many channels, which make too short a loop. Transposed, 8x8 patches of
# RGB take 8 times as long.
FEW_CHANNELS = 16
# LLVM unrolls rows of these lengths whole, and then copies them slowly. So they are gathered cell
# by cell. Otherwise, windows of 64 take 2.1 times as long.
UNROLLED_ROWS = range(33, 97)


def _gather(x: jax.Array, axis: Axis, cell_by_cell: bool) -> jax.Array:
    """XLA fuses the iota, the gather and the transpose after it into one pass at a copy's speed."""
    along, dtype = axis.array_axis, index_dtype(x.shape[axis.array_axis])
    index = axis.starts(lax.iota(dtype, axis.count))[:, None]
    if cell_by_cell:
        index = (index + axis.dilation * lax.iota(dtype, axis.size)[None])[..., None]
    indexed = range(along, along + index.ndim - 1)
    numbers = lax.GatherDimensionNumbers(
        offset_dims=tuple(a for a in range(x.ndim + 1) if a not in indexed),
        collapsed_slice_dims=(along,) if cell_by_cell else (),
        start_index_map=(along,),
    )
    sizes = replaced(x.shape, along, 1 if cell_by_cell else axis.size)
    return lax.gather(x, index, numbers, sizes, mode="promise_in_bounds")


def _unfold_axis(x: jax.Array, axis: Axis, reshapes: bool, cell_by_cell: bool) -> jax.Array:
    """`x` with the axis as two: the windows, then each one's cells."""
    along, count, size = axis.array_axis, axis.count, axis.size
    if reshapes and not axis.overlapping and at_least(x.shape[along], count * axis.step):
        rows = split(cut(x, along, 0, count * axis.step), along, count, axis.step)
        return cut(rows, along + 1, 0, size, axis.dilation)
    return _gather(x, axis, cell_by_cell or axis.dilation > 1)


def _behind(x: jax.Array, geometry: Geometry) -> Dim:
    """How many cells of `x` lie behind the last windowed axis, as channels do."""
    return math.prod(x.shape[geometry.axes[-1].array_axis + 1 :])


def _stacks_well(geometry: Geometry, behind: Dim, taps_are_last: bool) -> bool:
    """Whether the windows are pairs on every axis, of a kind that is fastest `_stacked`."""
    if set(geometry.sizes) != {2} or not geometry.evenly_spaced or symbolic(*geometry.lengths):
        return False
    if len(geometry.axes) == 2:  # gathered, their maximum takes over 10 times as long
        return taps_are_last
    # Gathered, the segments of a path in 3-D take 2.4 times as long.
    ends_in_few_channels = bool(at_least(FEW_CHANNELS, behind)) and not taps_are_last
    return len(geometry.axes) == 1 and geometry.shares and ends_in_few_channels


def _stacked(x: jax.Array, geometry: Geometry) -> jax.Array:
    """The windows, as a strided slice of `x` for each tap."""

    def cells_of(tap: tuple[int, ...]) -> jax.Array:
        cells = x
        for axis, j in zip(geometry.axes, tap, strict=True):
            cells = cut(cells, axis.array_axis, j * axis.dilation, axis.count, axis.step)
        return cells

    taps = itertools.product(*map(range, geometry.sizes))
    # Stacked straight at `taps_at`, and not moved there, segments take three times as long.
    stack = jnp.stack([cells_of(tap) for tap in taps], axis=-1)
    return jnp.moveaxis(stack, -1, geometry.taps_at).reshape(geometry.unfolded(x.shape))


def _axis_by_axis(
    x: jax.Array, geometry: Geometry, reshapes: bool, cell_by_cell: bool = False
) -> jax.Array:
    """The windows, by a gather for each axis. If it `reshapes`, not where they do not overlap."""
    # Each axis of taps first appears right after its own axis. One transpose then orders them all.
    names = [f"axis {k}" for k in range(x.ndim)]
    taps = [f"taps {k}" for k in range(len(geometry.axes))]
    wanted = [*names[: geometry.taps_at], *taps, *names[geometry.taps_at :]]
    for k, axis in enumerate(geometry.axes):
        along = names.index(f"axis {axis.array_axis}")
        x = _unfold_axis(x, replace(axis, array_axis=along), reshapes, cell_by_cell)
        names.insert(along + 1, taps[k])
    return lax.transpose(x, [names.index(name) for name in wanted])


def _on_cpu(x: jax.Array, geometry: Geometry) -> jax.Array:
    row, behind = geometry.axes[-1].size, _behind(x, geometry)
    taps_are_last = geometry.has_taps_last(geometry.unfolded(x.shape))
    if _stacks_well(geometry, behind, taps_are_last):
        return _stacked(x, geometry)
    if len(geometry.axes) == 1:
        is_unrolled = taps_are_last and behind == 1 and row in UNROLLED_ROWS
        return _axis_by_axis(x, geometry, reshapes=True, cell_by_cell=is_unrolled)
    # With more channels, a gather alone may be faster too. But XLA fuses a transpose into a
    # reduction that follows, which after a gather takes two to four times as long.
    gathers = 1 < row < SHORT_ROW and at_least(FEW_CHANNELS, behind)
    return _axis_by_axis(x, geometry, reshapes=not gathers)


def copy_out(target: Target, x: jax.Array, geometry: Geometry) -> jax.Array:
    """The windows of `x`, which is padded already."""
    shape, axes = geometry.unfolded(x.shape), geometry.axes
    if 0 in shape:
        return jnp.zeros(shape, x.dtype)
    if target.cpu:
        return _on_cpu(x, geometry)
    # A GPU gathers if a transpose would follow the reshape, for which XLA estimates up to 8 times
    # as long.
    needs_no_transpose = len(axes) == 1 and geometry.taps_at == axes[0].array_axis + 1
    return _axis_by_axis(x, geometry, reshapes=needs_no_transpose or not target.gpu)
