"""Reading and writing through a `Layout`.

Slices, transposes, broadcasts, flips and windows follow a recipe, inside the box that bounds them.
So `x[i : i + 6 : 2]`, for a traced `i`, is a dynamic slice of 5 cells, and then every second of
those. Diagonals and symbolic strides go by `rows`.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, dynamic_box
from jaxshape._strided.kernels.recipes import follow
from jaxshape._strided.kernels.rows import Rows
from jaxshape._strided.plan.lines import backward_labels, bounding_box, has_lines, lines_of
from jaxshape._strided.plan.recipes import reading
from jaxshape._strided.types import Layout
from jaxshape._types.dims import at_least
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.values import Mask, fixed

# An add passes over its whole box, unless that has over so many times its cells. Then it scatters.
# Scattered, every second column takes 75 times as long. In its box, every 64th row takes 6.
MOST_BOX_GROWTH = 4
# It passes over the whole array, if that is at most so many times the box. In the box, all but the
# border takes 2.3 times as long.
MOST_ARRAY_GROWTH = 2


def has_plain_origin(layout: Layout) -> bool:
    """Whether the origin is neither traced nor symbolic."""
    return all(type(start) is int for start in layout.origin)


def _corner(box: Layout) -> list[jax.Array]:
    return [jnp.asarray(start, index_dtype(*box.base)) for start in box.origin]


def _take(x: jax.Array, box: Layout) -> jax.Array:
    """The cells of `x` in `box`."""
    if box.is_traced:
        return dynamic_box(x, box.origin, box.shape)
    for axis, start in enumerate(box.origin):
        x = cut(x, axis, fixed(start), box.shape[axis])
    return x


def _put(x: jax.Array, box: Layout, cells: jax.Array, in_range: Mask) -> jax.Array:
    """`x` with `cells` in `box`, if `in_range`."""
    if in_range is True:
        return lax.dynamic_update_slice(x, cells, _corner(box), allow_negative_indices=False)
    return Rows(box).scatter(lax.scatter, x, cells, in_range)


def _as_box(values: jax.Array, inside: Layout) -> jax.Array:
    """The inverse of reading `inside`, which shows each cell of its box once."""
    order = [label.number for line in lines_of(inside) for label in line.labels]
    of_one_cell = [label for label in range(values.ndim) if label not in order]
    forward = lax.rev(values, backward_labels(inside))
    return forward.transpose(order + of_one_cell).reshape(inside.base)


def read(x: jax.Array, layout: Layout) -> jax.Array:
    """What `layout` shows of `x`."""
    if layout.is_empty:
        return lax.full_like(x, 0, shape=layout.shape)
    if not has_lines(layout):
        return Rows(layout).gather(x)
    box = bounding_box(layout)
    if has_plain_origin(box.cells):
        return follow(reading(layout), x)
    return follow(reading(box.inside), _take(x, box.cells))


def transposed_read(values: jax.Array, layout: Layout, like: jax.Array) -> jax.Array:
    """Zeros `like` the array, with `values` added to the cells that `layout` shows."""
    (total,) = jax.linear_transpose(lambda x: read(x, layout), like)(values)
    return total


def write(x: jax.Array, layout: Layout, values: jax.Array, in_range: Mask) -> jax.Array:
    """`x` with `values` in the cells of `layout`, which shows none twice, if `in_range`."""
    if has_lines(layout):
        box = bounding_box(layout)
        if math.prod(box.cells.shape) == values.size:
            return _put(x, box.cells, _as_box(values, box.inside), in_range)
    return Rows(layout).scatter(lax.scatter, x, values, in_range)


def add(x: jax.Array, layout: Layout, values: jax.Array, in_range: Mask) -> jax.Array:
    """`x` with `values` added to the cells of `layout`, if `in_range`."""
    if x.dtype == jnp.bool_:
        return Rows(layout).scatter(lax.scatter_max, x, values, in_range)
    box = bounding_box(layout) if has_lines(layout) else None
    if box is None or not at_least(MOST_BOX_GROWTH * values.size, math.prod(box.cells.shape)):
        return Rows(layout).scatter(lax.scatter_add, x, values, in_range)
    # Cells between the view's get +0.0, and only subtracting that leaves -0.0 as it is.
    is_most_of_array = at_least(MOST_ARRAY_GROWTH * math.prod(box.cells.shape), x.size)
    if is_most_of_array and in_range is True and has_plain_origin(box.cells):
        return x - transposed_read(-values, layout, x)
    cells = _take(x, box.cells)
    return _put(x, box.cells, cells - transposed_read(-values, box.inside, cells), in_range)
