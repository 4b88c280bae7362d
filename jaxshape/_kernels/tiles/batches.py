"""Taking a batch of windows from a padded array, and blending one back. Windows keep its axes.

The array is laced first: along a dilated axis, cells that are a dilation apart become neighbours.
So every window is a plain slice, whatever it spans.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import end_pass
from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import ANYWHERE, Target
from jaxshape._kernels.basics import means
from jaxshape._kernels.basics.arrays import Monoid, along, cut, monoid, split, where
from jaxshape._kernels.windows.fold import weighted
from jaxshape._kernels.windows.overlap import overlap
from jaxshape._kernels.windows.padding import pad_axes, starts, unpad_axis
from jaxshape._types.blend import Ends
from jaxshape._types.dims import Dim, Shape, ceil_div
from jaxshape._types.dtypes import cast, index_dtype
from jaxshape._types.geometry import Axis, Geometry


def _rows(axis: Axis) -> Dim:
    """How many cells lie a dilation apart. If there is no window, room to trace `fn` on one."""
    axis = axis.after_padding()
    return axis.size if axis.count == 0 else ceil_div(axis.length, axis.dilation)


def laced_shape(geometry: Geometry, shape: Shape) -> Shape:
    """The shape of an array once it is padded and laced."""
    return geometry.put(shape, tuple(_rows(a) * a.after_padding().dilation for a in geometry.axes))


def _swapped(x: jax.Array, position: int, outer: Dim, inner: Dim) -> jax.Array:
    if 1 in (outer, inner):
        return x
    x = split(x, position, outer, inner).swapaxes(position, position + 1)
    return lax.collapse(x, position, position + 2)


def laced(geometry: Geometry, x: jax.Array, fill: Any) -> jax.Array:
    """`x`, padded and laced."""
    x = pad_axes(x, geometry.axes, fill)
    for axis in geometry.axes:
        rows, gap = _rows(axis), axis.after_padding().dilation
        x = _swapped(cut(x, axis.position, 0, rows * gap), axis.position, rows, gap)
    return x


def _unlaced(geometry: Geometry, x: jax.Array, op: Monoid) -> jax.Array:
    for axis in sorted(geometry.axes, key=lambda axis: axis.sparse):
        x = _swapped(x, axis.position, axis.after_padding().dilation, _rows(axis))
        if axis.sparse:
            windows = split(x, axis.position, axis.count, axis.size)
            # Sparse windows take one form on every target, and JAX can differentiate it.
            x = overlap(ANYWHERE, windows, Geometry((axis,), axis.position + 1), op)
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


def _corners(geometry: Geometry, numbers: jax.Array) -> jax.Array:
    columns, dtype = [], index_dtype(*geometry.after_padding().lengths)
    for axis, index in zip(geometry.axes, indices(geometry, numbers), strict=True):
        start, gap = starts(bare := axis.after_padding(), index.astype(dtype)), bare.dilation
        columns.append(start if gap == 1 else start % gap * _rows(axis) + start // gap)
    return end_pass(jnp.stack(columns, axis=1))  # or this is worked out again for each cell


def take(geometry: Geometry, x: jax.Array, numbers: jax.Array) -> jax.Array:
    """The windows of laced `x` that have `numbers`, on a new leading axis."""
    dims = lax.GatherDimensionNumbers(tuple(range(1, x.ndim + 1)), (), geometry.positions)
    sizes = geometry.put(x.shape, geometry.sizes)
    corners, single = _corners(geometry, numbers), numbers.size == 1
    return lax.gather(x, corners, dims, sizes, unique_indices=single, mode="promise_in_bounds")


def _one_by_one(
    geometry: Geometry,
    update: Callable[..., jax.Array],
    x: jax.Array,
    numbers: jax.Array,
    *batches: jax.Array,
) -> jax.Array:
    """Laced `x`, with `update(cells, *entries)` in each window in turn, given its `batches`."""

    def one(y: jax.Array, window: Any) -> tuple[jax.Array, None]:
        corner, entries = window
        at = geometry.put((corner.dtype.type(0),) * y.ndim, tuple(corner))
        sizes = geometry.put(y.shape, geometry.sizes)
        # No corner is negative, but XLA:GPU only updates in place if that is allowed for.
        new = update(lax.dynamic_slice(y, at, sizes), *entries)
        return lax.dynamic_update_slice(y, new, at), None

    return lax.scan(one, x, (_corners(geometry, numbers), batches))[0]


def add(geometry: Geometry, x: jax.Array, windows: jax.Array, numbers: jax.Array) -> jax.Array:
    """Laced `x`, with `windows` added in order where those that have `numbers` lie."""
    single = numbers.size == 1

    def scattered(x: jax.Array, windows: jax.Array, numbers: jax.Array) -> jax.Array:
        dims = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim + 1)), (), geometry.positions)
        corners = _corners(geometry, numbers)
        return lax.scatter_add(
            x, corners, windows, dims, unique_indices=single, mode="promise_in_bounds"
        )

    def in_order(target: Target, x: jax.Array, windows: jax.Array, numbers: jax.Array) -> jax.Array:
        # A CPU scatters in order. A GPU adds atomically, in any order, and slowly even for one.
        if target.cpu:
            return scattered(x, windows, numbers)
        return _one_by_one(geometry, lax.add, x, numbers, windows)

    if single or any(axis.overlapping for axis in geometry.axes):
        return stand_in(scattered, in_order, x, windows, numbers)
    return scattered(x, windows, numbers)


def add_weighted(
    geometry: Geometry, x: jax.Array, tiles: jax.Array, weights: jax.Array, numbers: jax.Array
) -> jax.Array:
    """As `add`, for `tiles` times `weights`."""
    dtype = x.dtype

    def product(tiles: jax.Array, weights: jax.Array) -> jax.Array:
        return weighted(cast(tiles, dtype), weights)

    def at_once(
        x: jax.Array, tiles: jax.Array, weights: jax.Array, numbers: jax.Array
    ) -> jax.Array:
        return add(geometry, x, product(tiles, weights), numbers)

    def update(old: jax.Array, tile: jax.Array, weights: jax.Array) -> jax.Array:
        return old + product(tile, weights)

    def in_turn(
        _: Target, x: jax.Array, tiles: jax.Array, weights: jax.Array, numbers: jax.Array
    ) -> jax.Array:
        # A scatter would store the products first, as a second batch.
        return _one_by_one(geometry, update, x, numbers, tiles, weights)

    if any(axis.overlapping for axis in geometry.axes):
        return stand_in(at_once, in_turn, x, tiles, weights, numbers)
    return at_once(x, tiles, weights, numbers)


def mark(geometry: Geometry, *operands: jax.Array) -> jax.Array:
    """As `add_weighted`, for the marks that tell where all tiles agree."""

    def agree(old: jax.Array, tile: jax.Array, weights: jax.Array) -> jax.Array:
        return means.AGREE.combine(old, means.marks(cast(tile, old.dtype), weights != 0))

    def real(_: Any, x: jax.Array, tiles: jax.Array, weights: jax.Array, numbers: Any) -> Any:
        return _one_by_one(geometry, agree, x, numbers, tiles, weights)

    return stand_in(None, real, *operands)


def cropped(
    geometry: Geometry, margins: Sequence[Ends], weights: jax.Array, numbers: jax.Array
) -> jax.Array:
    """`weights` for each tile that has one of `numbers`: 0 in a margin that faces another tile."""
    weights = jnp.broadcast_to(weights, (numbers.size, *weights.shape))
    tiles = indices(geometry, numbers)
    for axis, (low, high), index in zip(geometry.axes, margins, tiles, strict=True):
        if low or high:
            cell, index = lax.iota(jnp.int32, axis.size)[None], index[:, None]
            keep = (cell >= low) | (index == 0)
            keep &= (cell < axis.size - high) | (index == axis.count - 1)
            weights = where(along(keep, weights.ndim, [0, axis.position + 1]), weights, 0)
    return weights


def mean(geometry: Geometry, dtype: Any, sums: Sequence[jax.Array], fill: Any) -> jax.Array:
    """The blend, from the laced sum, sum of weights and marks."""
    ops = monoid("sum", sums[0].dtype), monoid("sum", sums[0].dtype), means.AGREE
    total, weight, marks = map(functools.partial(_unlaced, geometry), sums, ops)
    result = stand_in(
        lambda t, w, _: t / w,
        # A weight for each channel, or XLA would store the map's reciprocal as a second one.
        lambda _, t, w, m: means.agreed(m, means.divide(t, jnp.where(jnp.isnan(t), 1, w))),
        *(total, where(weight != 0, weight, 1), marks),
    )
    return where(weight != 0, cast(result, dtype), 0 if fill is None else fill)
