"""Reading a padded view with no stage built: follow each cell back to its source.

Take windows of 3 on 9 cells, and wrap their 7 positions by 1. Row 0 of that is position 6, so its
tap 2 is cell 8. Here that arithmetic runs on arrays of indices, and one gather ends it.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxshape._kernels.basics.arrays import iota, where
from jaxshape._kernels.views.rows import Rows
from jaxshape._kernels.windows.padding import source
from jaxshape._types.dims import Shape, replaced
from jaxshape._types.dtypes import DType, index_dtype
from jaxshape._types.layout import Layout, Stride, row_major
from jaxshape._types.values import Fill, Index
from jaxshape._types.view import Stage


def _coordinate(layout: Layout, along: int, dtype: DType) -> jax.Array:
    """Where each cell of the view lies on one axis of the array, in a shape that broadcasts."""
    rank = len(layout.strides)
    at = jnp.zeros((1,) * rank, dtype) + jnp.asarray(layout.origin[along]).astype(dtype)
    for label in layout.running_along(along):
        stride = layout.strides[label]
        at += iota(rank, label, stride.size).astype(dtype) * stride.steps[along]
    return at


def _at_coordinate(layout: Layout, along: int, coordinate: jax.Array) -> Layout:
    """`layout`, with each cell at its own `coordinate` on one axis of the array."""
    strides = tuple(
        Stride(stride.size, replaced(stride.steps, along, 0)) for stride in layout.strides
    )
    origin = list(layout.origin)
    origin[along] = coordinate
    return Layout(layout.base, strides, tuple(origin))


def _unreshaped(layout: Layout, shape: Shape, dtype: DType) -> Layout:
    """`layout`, whose base is a reshape of `shape`, as a view of an array of `shape`."""
    wide = index_dtype(math.prod(shape))  # which raises if that needs x64
    coordinates: list[Index] = [_coordinate(layout, a, wide) for a in range(len(layout.base))]
    origin = jnp.unravel_index(row_major(layout.base, coordinates), shape)
    strides = tuple(Stride(size, (0,) * len(shape)) for size in layout.shape)
    return Layout(shape, strides, tuple(at.astype(dtype) for at in origin))


def gather(stages: Sequence[Stage], x: jax.Array, blank: Fill) -> jax.Array:
    """What `stages` show of `x`. An index out of range shows `blank`."""
    dtype = index_dtype(*(n for stage in stages for n in stage.layout.base))
    layout = stages[-1].layout
    # From the last stage to the first: where the view shows a cell, and what it shows elsewhere.
    masks = [(stages[-1].in_range, blank)]
    for stage in reversed(stages[:-1]):
        if layout.base != stage.padded_shape:
            layout = _unreshaped(layout, stage.padded_shape, dtype)
        for axis in stage.padding:
            found = source(axis, _coordinate(layout, axis.array_axis, dtype))
            layout = _at_coordinate(layout, axis.array_axis, found.cell)
            masks.append((found.inside, stage.fill))
        layout = layout.through(stage.layout)
        masks.append((stage.in_range, blank))
    y = Rows(layout).gather(x.reshape(layout.base))
    for shown, otherwise in reversed(masks):
        y = where(shown, y, otherwise)
    return y
