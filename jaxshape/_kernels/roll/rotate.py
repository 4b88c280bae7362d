"""Rotating axes. Shifts lie in `0..length`, and arrays of them have the rank of `x`."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax import linear
from jaxshape._jax.fence import fence
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import along, cut, positions
from jaxshape._types.dims import Dim, Shape, replaced, symbolic
from jaxshape._types.dtypes import index_dtype


@dataclass(frozen=True)
class Roll(linear.LinearOp):
    """Roll each of `axes` by its shift, or if that is None, by the next operand."""

    axes: tuple[int, ...]
    shifts: tuple[Dim | None, ...]
    backward: bool = False

    def shape(self, shape: Shape) -> Shape:
        return shape

    def run(self, target: Target, x: jax.Array, /, *operands: jax.Array) -> jax.Array:
        traced = iter(operands)
        for turn, (axis, fixed) in enumerate(zip(self.axes, self.shifts, strict=True)):
            shift = next(traced) if fixed is None else fixed
            x = self.turn(target, x, x.shape[axis] - shift if self.backward else shift, turn)
        return x

    def turn(self, target: Target, x: jax.Array, shift: Any, turn: int) -> jax.Array:
        """Roll the axis numbered `turn`."""
        if target.gpu and math.prod(np.shape(shift)[self.axes[turn] :]) != 1:
            return _roll_by_index(x, shift, self.axes[turn])
        last = turn == len(self.axes) - 1
        return (_roll_on_cpu if target.cpu and last else _roll)(x, shift, self.axes[turn])

    def pull(self, place: int, cotangent: jax.Array, /, *shifts: jax.Array) -> jax.Array:
        return linear.apply(replace(self, backward=not self.backward), cotangent, *shifts)

    def batched(self, x: jax.Array, /, *shifts: jax.Array) -> jax.Array:
        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, *(y.shape for y in shifts)))
        return linear.apply(replace(self, axes=tuple(a + 1 for a in self.axes)), x, *shifts)


def _roll(x: jax.Array, shift: Any, axis: int) -> jax.Array:
    """Roll by one shift, or by one for each row."""
    for row, count in enumerate(getattr(shift, "shape", ())):
        if count != 1:
            each = functools.partial(_roll, axis=axis - (row < axis))
            return jax.vmap(each, row, row)(x, shift)
    # XLA fuses a slice of the axis broadcast twice into one pass. It would build a concatenation.
    length = x.shape[axis]
    twice = jnp.broadcast_to(jnp.expand_dims(x, axis), replaced(x.shape, axis, 2, length))
    start = length - (shift.reshape(()) if isinstance(shift, jax.Array) else shift)
    twice = lax.collapse(twice, axis, axis + 2)
    return lax.dynamic_slice_in_dim(twice, start, length, axis, allow_negative_indices=False)


def _roll_by_index(x: jax.Array, shift: jax.Array, axis: int) -> jax.Array:
    """Look up each cell. Where neighbouring cells have different shifts, this saves a transpose."""
    length = x.shape[axis]
    cells = positions(x.ndim, axis, length)
    source = cells - shift.astype(cells.dtype)
    source = jnp.where(source < 0, source + length, source)
    return jnp.take_along_axis(x, source, axis, mode="promise_in_bounds")


def _roll_cells(x: jax.Array, shift: Any, axis: int) -> jax.Array:
    """Roll the innermost axis, where `_roll` may take a remainder for each cell."""
    length, traced = x.shape[axis], isinstance(shift, jax.Array)
    cells = lax.iota(index_dtype(length), length)
    if traced and 16 < length < 512:
        return jnp.take(
            x, fence((cells - shift.reshape(()).astype(cells.dtype)) % length), axis, mode="clip"
        )
    if not traced and 512 <= length < 8192:
        ahead = along(cells < shift, x.ndim, [axis])
        return jnp.where(ahead, cut(x, axis, length - shift, length), cut(x, axis, -shift, length))
    piece = next((n for n in range(min(length // 8, 4096), 255, -1) if length % n == 0), None)
    if piece is None or not (traced or x.size == length):
        return _roll(x, shift, axis)
    # Copy whole pieces, then mend the one that crosses the end.
    whole, rest = jnp.divmod(jnp.reshape(shift, ()).astype(index_dtype(length)) % length, piece)
    starts = (piece * (lax.iota(whole.dtype, length // piece) - whole) - rest) % length

    def take(y: jax.Array, start: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(y, start, piece, axis, allow_negative_indices=False)

    pieces = fence(jax.vmap(take, (None, 0), axis)(x, fence(starts)))
    ends = lax.concatenate([cut(x, axis, length - piece, piece), cut(x, axis, 0, piece)], axis)
    seam = lax.expand_dims(take(ends, piece - rest), (axis,))
    return fence(lax.dynamic_update_slice_in_dim(pieces, seam, whole, axis)).reshape(x.shape)


def _roll_on_cpu(x: jax.Array, shift: Any, axis: int) -> jax.Array:
    """As `_roll`, with rows of 17 to 95 cells split: LLVM unrolls them, then gathers across."""
    row = math.prod(x.shape[axis + 1 :])
    if row == 1 and np.size(shift) == 1 and not symbolic(x.shape[axis], shift):
        return _roll_cells(x, shift, axis)
    if symbolic(row) or not 16 < row < 96 or row % 8 or math.prod(np.shape(shift)[axis:]) != 1:
        return _roll(x, shift, axis)
    if isinstance(shift, jax.Array):
        shift = shift.reshape(*shift.shape[:axis], 1, 1, 1)
    return fence(_roll(x.reshape(*x.shape[: axis + 1], row // 8, 8), shift, axis)).reshape(x.shape)
