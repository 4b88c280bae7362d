"""Copying windows out, and adding them back: two linear ops, each the other's gradient."""

import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax import linear
from jaxshape._jax.fence import fence, stored_for
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import cut, monoid, split, where
from jaxshape._kernels.windows.coverage import coverage
from jaxshape._kernels.windows.overlap import overlap
from jaxshape._kernels.windows.padding import pad_axes, starts
from jaxshape._types.dims import Dim, Shape, at_least, replaced
from jaxshape._types.dtypes import accumulator, cast, index_dtype
from jaxshape._types.geometry import Axis, Geometry


def unfold(geometry: Geometry, x: jax.Array) -> jax.Array:
    """The windows of `x`, with zeros for any padding."""
    return linear.apply(Unfold(geometry), x)


def fold(geometry: Geometry, w: jax.Array) -> jax.Array:
    """The sum of the windows `w`, each in its place."""
    return linear.apply(Fold(geometry), w)


@dataclass(frozen=True)
class Unfold(linear.LinearOp):
    """The op behind `unfold`."""

    geometry: Geometry

    def shape(self, shape: Shape) -> Shape:
        return self.geometry.unfolded(shape)

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        x, geometry = pad_axes(x, self.geometry.axes), self.geometry.after_padding()
        if not jnp.issubdtype(
            x.dtype, jnp.unsignedinteger
        ):  # `move` has fenced what these stand for
            x = stored_for(target, x, geometry.reads)
        return _copy_out(x, geometry, target)

    def pull(self, place: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return fold(self.geometry, cotangent)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return unfold(self.geometry.batched(), x)


@dataclass(frozen=True)
class Fold(linear.LinearOp):
    """The op behind `fold`."""

    geometry: Geometry

    def shape(self, shape: Shape) -> Shape:
        return self.geometry.folded(shape)

    def run(self, target: Target, w: jax.Array, /, *_: jax.Array) -> jax.Array:
        if 0 in w.shape:
            return jnp.zeros(self.shape(w.shape), w.dtype)
        dtype = accumulator(w.dtype) if self.geometry.shares else w.dtype
        x = overlap(target, cast(w, dtype), self.geometry, monoid("sum", dtype))
        for axis in self.geometry.axes:
            if (axis.gapped or axis.sparse) and jnp.issubdtype(dtype, jnp.inexact):
                x = where(coverage(axis, x.ndim) > 0, x, 0)  # gaps hold -0.0 so far
        return cast(x, w.dtype)

    def pull(self, place: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return unfold(self.geometry, cotangent)

    def batched(self, w: jax.Array, /, *_: jax.Array) -> jax.Array:
        return fold(self.geometry.batched(), w)


def _gather(x: jax.Array, axis: Axis, cell_by_cell: bool) -> jax.Array:
    """XLA fuses the iota, the gather and the transpose after it into one pass at a copy's speed."""
    position, dtype = axis.position, index_dtype(x.shape[axis.position])
    index = starts(axis, lax.iota(dtype, axis.count))[:, None]
    if cell_by_cell:
        index = (index + axis.dilation * lax.iota(dtype, axis.size)[None])[..., None]
    indexed = range(position, position + index.ndim - 1)
    numbers = lax.GatherDimensionNumbers(
        offset_dims=tuple(a for a in range(x.ndim + 1) if a not in indexed),
        collapsed_slice_dims=(position,) if cell_by_cell else (),
        start_index_map=(position,),
    )
    sizes = replaced(x.shape, position, 1 if cell_by_cell else axis.size)
    return lax.gather(x, index, numbers, sizes, mode="promise_in_bounds")


def _unfold_axis(x: jax.Array, axis: Axis, reshapes: bool, cell_by_cell: bool) -> jax.Array:
    """`x` with the axis as two: the windows, then each one's cells."""
    position, count, size = axis.position, axis.count, axis.size
    if count == 1:
        return lax.expand_dims(cut(x, position, 0, size, axis.dilation), (position,))
    if reshapes and not axis.overlapping and at_least(x.shape[position], count * axis.step):
        rows = split(cut(x, position, 0, count * axis.step), position, count, axis.step)
        return cut(rows, position + 1, 0, size, axis.dilation)
    return _gather(x, axis, cell_by_cell or axis.dilation > 1)


def _ordered(x: jax.Array, names: list[int], at: int) -> jax.Array:
    """Move the window axes, named -1, -2, ..., to `at`. The others are named by their place."""
    order = sorted(name for name in names if name >= 0)
    order[at:at] = sorted((name for name in names if name < 0), reverse=True)
    return lax.transpose(x, [names.index(name) for name in order])


def _short(row: int, behind: Dim, itemsize: int) -> bool:
    """Whether rows of `row` cells, `behind` apart, are gathered faster than they are transposed."""
    if behind == 1 and row % 16 == 0 and row * itemsize <= 64:
        return False  # whole vectors, within one cache line
    return 1 < row < (8 if at_least(behind, 16) else 33)


def _copy_out(x: jax.Array, geometry: Geometry, target: Target) -> jax.Array:
    """The windows of `x`, which is padded already."""
    shape, axes = geometry.unfolded(x.shape), geometry.axes
    if 0 in shape:
        return jnp.zeros(shape, x.dtype)
    # On a CPU, speed hangs on the innermost loop, which is this long if it runs over a window.
    innermost = (
        axes[-1].size if target.cpu and all(n == 1 for n in x.shape[geometry.at :]) else None
    )
    behind = math.prod(x.shape[axes[-1].position + 1 :])
    # Windows that just touch may be a reshape. A GPU gathers faster if a transpose would follow.
    if target.gpu:
        reshapes = len(axes) == 1 and geometry.at == axes[0].position + 1
    else:
        reshapes = not (innermost and len(axes) > 1 and _short(innermost, behind, x.dtype.itemsize))
    # LLVM unrolls a row of this length whole, and then copies it at half the speed.
    cell_by_cell = bool(innermost and 32 < innermost <= 96 and len(axes) == 1 and behind == 1)
    names = list(range(x.ndim))
    for done, axis in enumerate(axes):
        if innermost == 2 and axis.overlapping and 0 < done == len(axes) - 1:
            # Nested loops of two do not vectorise, so the last axis gets a pass of its own.
            x = fence(_ordered(x, names, geometry.at))
            names = [
                *range(geometry.at),
                *range(-1, -1 - done, -1),
                *range(geometry.at, x.ndim - done),
            ]
        position = names.index(axis.position)
        x = _unfold_axis(x, replace(axis, position=position), reshapes, cell_by_cell)
        names.insert(position + 1, -1 - done)
    return _ordered(x, names, geometry.at)
