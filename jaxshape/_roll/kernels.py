"""Rotating axes. Shifts lie in `0..length`, and arrays of them have the rank of `x`.

A roll is a slice of the axis laid out twice. [a b c] by 1 is the cells 2 to 4 of [a b c a b c].
"""

import functools
import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax import ops
from jaxshape._jax.fences import fence
from jaxshape._jax.lowering import Target
from jaxshape._types.dims import Axes, Dim, replaced, symbolic
from jaxshape._types.values import Index

# On a CPU, that slice may take a remainder for each cell of the innermost axis. So a long one is
# copied in pieces of such a length, if there are so many. As one slice, a million cells take 3.1
# times as long.
PIECE_LENGTHS, _LEAST_PIECES = range(256, 4097), 8
# LLVM unrolls rows of so many cells behind the axis, and then gathers across them. So they are
# split into shorter ones. Whole, rows of 32 or 64 take 1.7 to 2.3 times as long.
SPLIT_ROWS, _SPLIT_INTO = range(17, 96), 8


@dataclass(frozen=True)
class Roll(ops.LinearOp):
    """Roll each of `axes` by its shift, or if that is None, by the next operand."""

    axes: Axes
    shifts: tuple[Dim | None, ...]
    backward: bool = False

    def run(self, target: Target, x: jax.Array, /, *operands: jax.Array) -> jax.Array:
        traced = iter(operands)
        for k, (axis, known) in enumerate(zip(self.axes, self.shifts, strict=True)):
            shift = next(traced) if known is None else known
            x = self.roll_axis(target, x, x.shape[axis] - shift if self.backward else shift, k)
        return x

    def roll_axis(self, target: Target, x: jax.Array, shift: Index, k: int) -> jax.Array:
        """Roll the `k`th of the axes."""
        axis = self.axes[k]
        if target.gpu and _varies_behind(shift, axis):
            return _roll_by_index(x, jnp.asarray(shift), axis)
        if target.cpu and k == len(self.axes) - 1:
            return _roll_on_cpu(x, shift, axis)
        return _roll(x, shift, axis)

    def pull(self, operand: int, cotangent: jax.Array, /, *shifts: jax.Array) -> jax.Array:
        return ops.apply(replace(self, backward=not self.backward), cotangent, *shifts)

    def batched(self, x: jax.Array, /, *shifts: jax.Array) -> jax.Array:
        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, *(y.shape for y in shifts)))
        return ops.apply(replace(self, axes=tuple(a + 1 for a in self.axes)), x, *shifts)


def _varies_behind(shift: Index, axis: int) -> bool:
    """Whether neighbouring cells in memory have different shifts."""
    return math.prod(np.shape(shift)[axis:]) != 1


def _slice_from(x: jax.Array, start: Index, count: Dim, axis: int) -> jax.Array:
    return lax.dynamic_slice_in_dim(x, start, count, axis, allow_negative_indices=False)


def _roll(x: jax.Array, shift: Index, axis: int) -> jax.Array:
    """Roll by one shift, or by one for each row."""
    for rows, count in enumerate(getattr(shift, "shape", ())):
        if count != 1:
            one_row = functools.partial(_roll, axis=axis - 1 if rows < axis else axis)
            return jax.vmap(one_row, rows, rows)(x, shift)
    # XLA fuses a slice of the axis broadcast twice into one pass. It would build a concatenation.
    length = x.shape[axis]
    twice = jnp.broadcast_to(jnp.expand_dims(x, axis), replaced(x.shape, axis, 2, length))
    twice = lax.collapse(twice, axis, axis + 2)
    start = length - (shift.reshape(()) if isinstance(shift, jax.Array) else shift)
    if isinstance(start, int) and not symbolic(length):
        return lax.slice_in_dim(twice, start, start + length, axis=axis)
    return _slice_from(twice, start, length, axis)


def _roll_by_index(x: jax.Array, shift: jax.Array, axis: int) -> jax.Array:
    """Look up each cell. This saves a transpose, which triples XLA's estimate, or worse."""
    length = x.shape[axis]
    source = lax.broadcasted_iota(shift.dtype, replaced(shift.shape, axis, length), axis) - shift
    source = jnp.where(source < 0, source + length, source)
    return jnp.take_along_axis(x, source, axis, mode="promise_in_bounds")


def _piece_length(x: jax.Array, shift: Index, axis: int) -> int | None:
    """That for `_roll_in_pieces`, where it pays."""
    length, is_innermost = x.shape[axis], math.prod(x.shape[axis + 1 :]) == 1
    if not is_innermost or np.size(shift) != 1 or symbolic(length, shift) or length >= 2**31:
        return None
    if not isinstance(shift, jax.Array) and x.size != length:  # several rows, by a fixed shift
        return None
    fitting = (n for n in PIECE_LENGTHS if length % n == 0 and length // n >= _LEAST_PIECES)
    return max(fitting, default=None)


def _roll_in_pieces(x: jax.Array, shift: Index, axis: int, piece: int) -> jax.Array:
    """Copy whole pieces of the axis, then mend the one that crosses its end."""
    length = x.shape[axis]
    whole, rest = jnp.divmod(jnp.reshape(shift, ()).astype(jnp.int32) % length, piece)
    starts = (piece * (lax.iota(whole.dtype, length // piece) - whole) - rest) % length
    take = functools.partial(_slice_from, count=piece, axis=axis)
    # Without these fences, it takes twice as long before a tanh.
    pieces = fence(jax.vmap(take, (None, 0), axis)(x, starts))
    ends = [lax.slice_in_dim(x, start, start + piece, axis=axis) for start in (length - piece, 0)]
    seam = lax.expand_dims(take(lax.concatenate(ends, axis), piece - rest), (axis,))
    return fence(lax.dynamic_update_slice_in_dim(pieces, seam, whole, axis)).reshape(x.shape)


def _roll_on_cpu(x: jax.Array, shift: Index, axis: int) -> jax.Array:
    if piece := _piece_length(x, shift, axis):
        return _roll_in_pieces(x, shift, axis, piece)
    row = math.prod(x.shape[axis + 1 :])
    splits_well = not symbolic(row) and row in SPLIT_ROWS and row % _SPLIT_INTO == 0
    if not splits_well or _varies_behind(shift, axis):
        return _roll(x, shift, axis)
    if isinstance(shift, jax.Array):
        shift = shift.reshape(*shift.shape[:axis], 1, 1, 1)
    short_rows = x.reshape(*x.shape[: axis + 1], row // _SPLIT_INTO, _SPLIT_INTO)
    # Without the fence, XLA would join the two axes again.
    return fence(_roll(short_rows, shift, axis)).reshape(x.shape)
