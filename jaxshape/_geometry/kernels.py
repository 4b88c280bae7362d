"""Padding an array for its windows: with a constant, or with the copies of `pad_modes.py`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, iota, pad, spread, take, where
from jaxshape._geometry.pad_modes import Copied, copied_ends
from jaxshape._geometry.types import Axis
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._types.dims import ceil_div, replaced, symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.values import Fill


def _gathered(x: jax.Array, axis: Axis, fill: Fill = None) -> jax.Array:
    """The padded axis, with each cell looked up. A sparse one is each window's cells in turn."""
    along, length = axis.array_axis, axis.after_padding().length
    found = axis.source(lax.iota(index_dtype(axis.padded, 2 * axis.kept, length), length))
    if axis.kept == 0:  # so there is nothing to read
        cells = lax.full_like(x, 0, shape=replaced(x.shape, along, length))
    else:
        cells = take(x, along, found.cell)
    if found.inside is True:
        return cells
    return where(spread(jnp.asarray(found.inside), x.ndim, [along]), cells, fill)


def _copy(x: jax.Array, along: int, copied: Copied) -> jax.Array:
    """One stretch of padding."""
    first, cells, step = copied
    if step == 0:
        return jnp.broadcast_to(cut(x, along, first, 1), replaced(x.shape, along, cells))
    if step > 0:
        return cut(x, along, first, cells, step)
    return lax.rev(cut(x, along, first + (cells - 1) * step, cells, -step), (along,))


def _concatenated(x: jax.Array, axis: Axis, low: int, high: int) -> jax.Array:
    """`x`, between slices of itself."""
    ends = copied_ends(axis.mode, axis.kept, low, high)
    before, after = ([_copy(x, axis.array_axis, copied) for copied in end] for end in ends)
    return lax.concatenate([*before, x, *after], axis.array_axis)


def _in_laps(x: jax.Array, axis: Axis, ring: int) -> jax.Array:
    """The padded axis, which goes around its `ring` as often as it takes."""
    along, start = axis.array_axis, -axis.pad[0] % ring
    lap = lax.expand_dims(_concatenated(x, axis, 0, ring - axis.kept), (along,))
    laps = jnp.broadcast_to(lap, replaced(lap.shape, along, ceil_div(start + axis.padded, ring)))
    return cut(lax.collapse(laps, along, along + 2), along, start, axis.padded)


def _with_copies(x: jax.Array, axis: Axis) -> jax.Array:
    if symbolic(axis.kept, *axis.pad):  # symbolic amounts are padded to their bound, and cut back
        low, high = axis.most_pad if symbolic(*axis.pad) else axis.pad
        x = _concatenated(x, axis, low, high)
        return cut(x, axis.array_axis, low - axis.pad[0], axis.padded)
    if axis.ring and max(axis.pad) >= axis.kept:
        return _in_laps(x, axis, axis.ring)

    def plain(y: jax.Array) -> jax.Array:
        return _concatenated(y, axis, *axis.pad)

    def on_target(target: Target, y: jax.Array) -> jax.Array:
        # XLA:GPU stores a concatenation, where it fuses a gather. That doubles its estimate.
        return _gathered(y, axis) if target.gpu and target.local else plain(y)

    # A stand-in has no transpose for integers, which `add_einsum` may ask for.
    return plain(x) if jnp.issubdtype(x.dtype, jnp.integer) else stand_in(plain, on_target, x)


def _with_constant(x: jax.Array, axis: Axis, fill: Fill) -> jax.Array:
    low, high = axis.pad
    x = pad(x, axis.array_axis, low, high)
    if fill is None or axis.pad == (0, 0):
        return x
    # Workaround `pad_value_spreads_nan`, for every release: lax.pad finds its value's gradient by
    # subtracting two sums.
    cell = iota(x.ndim, axis.array_axis, axis.padded)
    return where((cell >= low) & (cell < low + axis.kept), x, fill)


def _pad_axis(x: jax.Array, axis: Axis, fill: Fill) -> jax.Array:
    """Crop `x`, then pad it, to give the array that `axis.after_padding()` describes."""
    x = cut(x, axis.array_axis, axis.crop[0], axis.kept)
    if axis.sparse:
        return _gathered(x, axis, fill)
    if not axis.copies or 0 in x.shape:
        return _with_constant(x, axis, fill)
    return _with_copies(x, axis)


def pad_axes(x: jax.Array, axes: Sequence[Axis], fill: Fill = None) -> jax.Array:
    """`x`, cropped and then padded along each of `axes`. Those that shrink go first.

    Unless one is sparse, `fill` may be an array that varies along the others.
    """
    for axis in sorted(axes, key=lambda axis: not axis.sparse):
        x = _pad_axis(x, axis, fill)
    return x


def unpad_axis(x: jax.Array, axis: Axis) -> jax.Array:
    """The adjoint of padding with zeros: drop the padding, and put zeros for what was cropped."""
    x = cut(x, axis.array_axis, axis.pad[0], axis.kept)
    return cut(x, axis.array_axis, -axis.crop[0], axis.length)
