"""Taking a batch of windows from a padded array. Each window keeps the array's axes.

The array is deinterleaved first, so that every window is a plain slice, whatever it spans. With a
dilation of 2, [a b c d e f] becomes [a c e b d f], in which the window [b d] starts at cell 3.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, split
from jaxshape._core.monoids import Monoid
from jaxshape._geometry.kernels import pad_axes, unpad_axis
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax.fences import end_pass
from jaxshape._jax.lowering import ANYWHERE
from jaxshape._types.dims import Dim, Shape, ceil_div
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.values import Fill
from jaxshape._windows.kernels.overlap import overlap


def _rows(axis: Axis) -> Dim:
    """How many cells lie a dilation apart. If there is no window, room to trace `fn` on one."""
    axis = axis.after_padding()
    return axis.size if axis.count == 0 else ceil_div(axis.length, axis.dilation)


def deinterleaved_shape(geometry: Geometry, shape: Shape) -> Shape:
    """The shape of an array once it is padded and deinterleaved."""
    return geometry.put(shape, tuple(_rows(a) * a.after_padding().dilation for a in geometry.axes))


def _transposed(x: jax.Array, along: int, outer: Dim, inner: Dim) -> jax.Array:
    """`x`, with one axis read as (outer, inner) and written as (inner, outer)."""
    if 1 in (outer, inner):
        return x
    x = split(x, along, outer, inner).swapaxes(along, along + 1)
    return lax.collapse(x, along, along + 2)


def deinterleaved(geometry: Geometry, x: jax.Array, fill: Fill) -> jax.Array:
    """`x`, padded and deinterleaved."""
    x = pad_axes(x, geometry.axes, fill)
    for axis in geometry.axes:
        along, rows, dilation = axis.array_axis, _rows(axis), axis.after_padding().dilation
        x = _transposed(cut(x, along, 0, rows * dilation), along, rows, dilation)
    return x


def restored(geometry: Geometry, x: jax.Array, op: Monoid) -> jax.Array:
    """The inverse of `deinterleaved`. `op` combines a cell's copies in sparse windows."""
    for axis in sorted(geometry.axes, key=lambda axis: axis.sparse):
        along = axis.array_axis
        x = _transposed(x, along, axis.after_padding().dilation, _rows(axis))
        if axis.sparse:
            windows = split(x, along, axis.count, axis.size)
            # Sparse windows take one form on every target, and JAX can differentiate it.
            x = overlap(ANYWHERE, windows, Geometry((axis,), taps_at=along + 1), op)
        else:
            x = unpad_axis(x, axis)
    return x


def indices(geometry: Geometry, numbers: jax.Array) -> list[jax.Array]:
    """Along each axis, the index of the windows that have `numbers` in row-major order."""
    found = []
    for axis in reversed(geometry.axes):
        count = jnp.asarray(1 if axis.count == 0 else axis.count, numbers.dtype)
        found.append(lax.rem(numbers, count))
        numbers = lax.div(numbers, count)
    return found[::-1]


def corners(geometry: Geometry, numbers: jax.Array) -> jax.Array:
    """Where the windows that have `numbers` start in a deinterleaved array, as (windows, axes)."""
    columns, dtype = [], index_dtype(*geometry.after_padding().lengths)
    for axis, index in zip(geometry.axes, indices(geometry, numbers), strict=True):
        padded = axis.after_padding()
        start = padded.starts(index.astype(dtype))
        if padded.dilation != 1:
            start = start % padded.dilation * _rows(axis) + start // padded.dilation
        columns.append(start)
    # Fused, this is worked out again for each cell: tiles of 128^3 take 3 times as long.
    return end_pass(jnp.stack(columns, axis=1))


def take(geometry: Geometry, x: jax.Array, numbers: jax.Array) -> jax.Array:
    """The windows of deinterleaved `x` that have `numbers`, on a new leading axis."""
    return lax.gather(
        x,
        corners(geometry, numbers),
        lax.GatherDimensionNumbers(tuple(range(1, x.ndim + 1)), (), geometry.array_axes),
        geometry.put(x.shape, geometry.sizes),
        unique_indices=numbers.size == 1,
        mode="promise_in_bounds",
    )


def scatter_dims(geometry: Geometry, x: jax.Array) -> lax.ScatterDimensionNumbers:
    """Those that scatter a batch of windows to their `corners` in `x`."""
    return lax.ScatterDimensionNumbers(tuple(range(1, x.ndim + 1)), (), geometry.array_axes)


def put(geometry: Geometry, x: jax.Array, numbers: jax.Array, windows: jax.Array) -> jax.Array:
    """`x`, with `windows` in the places of those that have `numbers`, which do not overlap."""
    at, dims = corners(geometry, numbers), scatter_dims(geometry, x)
    return lax.scatter(x, at, windows, dims, unique_indices=True, mode="promise_in_bounds")
