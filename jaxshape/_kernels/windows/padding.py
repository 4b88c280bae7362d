"""Padding an array for its windows."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import cut, pad, positions, where
from jaxshape._types.dims import Dim, ceil_div, replaced, symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.geometry import Axis


def starts(axis: Axis, index: jax.Array) -> jax.Array:
    """Where the windows numbered `index` start."""
    if axis.count == 1:
        return jnp.zeros_like(index)
    if axis.back == 0:
        return index * axis.step
    return jnp.where(index == axis.count - 1, axis.last, index * axis.step)


def _round(x: jax.Array, axis: Axis) -> jax.Array:
    """The cells that reflected or wrapped padding goes through, again and again."""
    if axis.mode == "wrap":
        return x
    skip = int(axis.mode == "reflect" and axis.kept != 1)
    back = cut(lax.rev(x, (axis.position,)), axis.position, skip, axis.kept - 2 * skip)
    return lax.concatenate([x, back], axis.position)


def _ring(x: jax.Array, position: int, start: int, count: Dim) -> jax.Array:
    """`count` cells from `start`, around the axis as often as it takes."""
    start %= x.shape[position]
    laps = ceil_div(start + count, x.shape[position])
    x = jnp.broadcast_to(
        lax.expand_dims(x, (position,)), replaced(x.shape, position, laps, x.shape[position])
    )
    return cut(lax.collapse(x, position, position + 2), position, start, count)


def _window_cells(x: jax.Array, axis: Axis, fill: Any) -> jax.Array:
    """The cells of each window in turn, with no padded array between."""
    dtype = index_dtype(axis.padded)
    taps = axis.dilation * lax.iota(dtype, axis.size)[None]
    cells = (starts(axis, lax.iota(dtype, axis.count))[:, None] + taps).ravel() - axis.pad[0]
    if axis.copies and axis.mode != "edge":
        x = _round(x, axis)
        cells %= x.shape[axis.position]
    x = x if axis.kept else pad(x, axis.position, 0, 1)
    picked = jnp.take(x, jnp.clip(cells, 0, x.shape[axis.position] - 1), axis.position, mode="clip")
    if axis.copies:
        return picked
    inside = ((cells >= 0) & (cells < axis.kept)).reshape(
        replaced((1,) * x.ndim, axis.position, -1)
    )
    return where(inside, picked, 0 if fill is None else fill)


def source(axis: Axis, padded: jax.Array) -> tuple[jax.Array, jax.Array | bool]:
    """The cell that each of the `padded` axis's shows, and whether it does show one, not a fill."""
    if axis.sparse:
        padded = starts(axis, padded // axis.size) + padded % axis.size * axis.dilation
    cell = padded - axis.pad[0]
    if not axis.copies:
        return jnp.clip(cell, 0, axis.kept - 1), (cell >= 0) & (cell < axis.kept)
    if axis.mode == "edge":
        return jnp.clip(cell, 0, axis.kept - 1), True
    cell %= axis.ring
    mirror = axis.ring - 1 if axis.mode == "symmetric" else axis.ring
    return jnp.where(cell < axis.kept, cell, mirror - cell), True


def _sources(axis: Axis, low: int, high: int) -> jax.Array:
    """The cell that each padded cell copies. Only "edge" padding may be as long as the axis."""
    length = low + axis.kept + high
    cells = lax.iota(index_dtype(2 * length), length) - low
    last = axis.kept - 1
    # By mode: the cell that is copied before the axis, and the one after it.
    copied: dict[str, tuple[ArrayLike, ArrayLike]] = {
        "edge": (0, last),
        "wrap": (cells + axis.kept, cells - axis.kept),
        "reflect": (-cells, 2 * last - cells),
        "symmetric": (-cells - 1, 2 * last - cells + 1),
    }
    before, after = copied[axis.mode]
    return jnp.where(cells < 0, before, jnp.where(cells > last, after, cells))


def _ends(x: jax.Array, axis: Axis, low: int, high: int) -> tuple[jax.Array, jax.Array]:
    """The padding before `x` and after it. Only "edge" padding may be longer than the axis."""
    position, length = axis.position, axis.kept

    def repeated(cell: Dim, times: int) -> jax.Array:
        return jnp.broadcast_to(cut(x, position, cell, 1), replaced(x.shape, position, times))

    if axis.mode == "edge":
        return repeated(0, low), repeated(length - 1, high)
    if axis.mode == "wrap":
        return cut(x, position, length - low, low), cut(x, position, 0, high)
    skip = int(axis.mode == "reflect")
    before, after = cut(x, position, skip, low), cut(x, position, length - skip - high, high)
    return lax.rev(before, (position,)), lax.rev(after, (position,))


def _with_copies(x: jax.Array, axis: Axis, amounts: tuple[int, int]) -> jax.Array:
    """`x`, padded along one axis. XLA:GPU stores a concatenation, where it would fuse a gather."""

    def joined(y: jax.Array) -> jax.Array:
        before, after = _ends(y, axis, *amounts)
        pieces = [y]
        if amounts[0]:
            pieces.insert(0, before)
        if amounts[1]:
            pieces.append(after)
        return lax.concatenate(pieces, axis.position)

    def fused(target: Target, y: jax.Array) -> jax.Array:
        if not (target.gpu and target.local):
            return joined(y)
        index = (slice(None),) * axis.position + (_sources(axis, *amounts),)
        return y.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    # A stand-in has no transpose for integers, which `add_einsum` may ask for.
    if symbolic(axis.kept) or not jnp.issubdtype(x.dtype, jnp.inexact):
        return joined(x)
    return stand_in(joined, fused, x)


def pad_axis(x: jax.Array, axis: Axis, fill: Any = None) -> jax.Array:
    """Crop `x`, then pad it, to give the array that `axis.after_padding()` describes."""
    position, (low, high) = axis.position, axis.pad
    x = cut(x, position, axis.crop[0], axis.kept)
    if axis.sparse:
        return _window_cells(x, axis, fill)
    if not axis.copies or 0 in x.shape:
        x = pad(x, position, low, high)
        if fill is None or axis.pad == (0, 0):
            return x
        # lax.pad finds the gradient of its value by subtracting two sums, which spreads NaN.
        cell = positions(x.ndim, position, axis.padded)
        return where((cell >= low) & (cell < low + axis.kept), x, fill)
    most = axis.most_pad if symbolic(low, high) else axis.pad
    if axis.mode != "edge" and not symbolic(axis.kept) and max(most) >= axis.kept:
        x = _ring(_round(x, axis), position, -most[0], axis.kept + sum(most))
    else:
        x = _with_copies(x, axis, most)
    return cut(x, position, most[0] - low, axis.padded)


def pad_axes(x: jax.Array, axes: tuple[Axis, ...], fill: Any = None) -> jax.Array:
    """`pad_axis` on each of `axes`. Those that shrink go first."""
    for axis in sorted(axes, key=lambda axis: not axis.sparse):
        x = pad_axis(x, axis, fill)
    return x


def unpad_axis(x: jax.Array, axis: Axis) -> jax.Array:
    """The adjoint of padding with zeros: drop the padding, and put zeros for what was cropped."""
    x = cut(x, axis.position, axis.pad[0], axis.kept)
    return cut(x, axis.position, -axis.crop[0], axis.length)
