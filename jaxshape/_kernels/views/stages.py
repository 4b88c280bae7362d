"""Reading and writing through the stages of a view."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._kernels.basics.arrays import positions, where
from jaxshape._kernels.views import diagonals, strided
from jaxshape._kernels.views.slices import locate
from jaxshape._kernels.windows.padding import pad_axes, source
from jaxshape._types.dims import Shape, replaced
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.layout import Layout, Place, Stage, Stride
from jaxshape._types.stages import composed, gathers, placed


def place(stage: Stage, origin: Sequence[Any], starts: Sequence[Any], fill: Any) -> Place:
    """Where a stage lies, once its `moves` have gone to `starts` from `origin`."""
    dtype = index_dtype(*stage.layout.base)

    def typed(index: Any) -> Any:
        return index.astype(dtype) if isinstance(index, jax.Array) else index

    origin, valid = tuple(map(typed, origin)), True
    for (span, steps), start in zip(stage.moves, starts, strict=True):
        first, ok = locate(span, start)
        pairs = zip(origin, steps, strict=True)
        origin = tuple(at if step == 0 else at + typed(first) * step for at, step in pairs)
        valid = ok if valid is True else valid & ok
    return Place(origin, valid, fill)


def _read(x: jax.Array, layout: Layout, origin: Sequence[Any]) -> jax.Array:
    if all(type(start) is int for start in origin):
        fixed = replace(layout, origin=tuple(origin))
        if diagonals.suits(fixed):
            return diagonals.read(fixed, x)
    return strided.read(x, layout, origin)


def _coordinate(layout: Layout, along: int) -> jax.Array:
    """Where each cell of the view lies on one axis of the array, in a shape that broadcasts."""
    rank = len(layout.axes)
    dtype = index_dtype(*layout.base)
    at = jnp.zeros((1,) * rank, dtype) + jnp.asarray(layout.origin[along]).astype(dtype)
    for place in layout.running_along(along):
        axis = layout.axes[place]
        at += positions(rank, place, axis.size).astype(dtype) * axis.steps[along]
    return at


def _pinned(layout: Layout, along: int, coordinate: Any) -> Layout:
    """`layout`, with each cell at its own `coordinate` on one axis of the array."""
    axes = tuple(Stride(axis.size, replaced(axis.steps, along, 0)) for axis in layout.axes)
    return Layout(layout.base, axes, replaced(layout.origin, along, coordinate))


def _unreshaped(layout: Layout, shape: Shape) -> Layout:
    """`layout`, whose base is a reshape of `shape`, as a view of an array of `shape`."""
    if layout.base == shape:
        return layout
    dtype = index_dtype(math.prod(shape))
    coordinates: Any = [_coordinate(layout, a).astype(dtype) for a in range(len(layout.base))]
    origin: Any = jnp.unravel_index(layout.row_major(coordinates), shape)
    still = tuple(Stride(size, (0,) * len(shape)) for size in layout.shape)
    return Layout(shape, still, origin)


def _gather(
    stages: Sequence[Stage], x: jax.Array, places: Sequence[Place], blank: Any
) -> jax.Array:
    """As `get`, with no stage built: follow each cell back through the stages to its source."""
    layout = placed(stages[-1], places[-1])
    # From the last stage to the first: where the view shows a cell, and what it shows elsewhere.
    masks = [(places[-1].ok, blank)]
    for stage, place in zip(stages[-2::-1], places[-2::-1], strict=True):
        layout = _unreshaped(layout, stage.padded_shape)
        for axis in stage.padding:
            cell, inside = source(axis, _coordinate(layout, axis.position))
            layout = _pinned(layout, axis.position, cell)
            masks.append((inside, 0 if place.fill is None else place.fill))
        layout = composed(layout, placed(stage, place))
        masks.append((place.ok, blank))
    y = strided.Rows(layout, layout.origin).gather(x.reshape(layout.base))
    for shown, otherwise in reversed(masks):
        if shown is not True:
            y = where(shown, y, otherwise)
    return y


def get(stages: Sequence[Stage], x: jax.Array, places: Sequence[Place], blank: Any) -> jax.Array:
    """What `stages` show of `x`. An index out of range shows `blank`."""
    if gathers(stages, math.prod(stages[-1].layout.shape)):
        return _gather(stages, x, places, blank)
    for (layout, _, padding), (origin, ok, fill) in zip(stages, places, strict=True):
        x = _read(x.reshape(layout.base), layout, origin)
        x = pad_axes(x if ok is True else where(ok, x, blank), padding, fill)
    return x


def write(
    stages: Sequence[Stage], dtype: Any, x: jax.Array, values: jax.Array, places: Sequence[Place]
) -> jax.Array:
    """`x` with `values` in the view's cells, each shown at most once. They stand for `dtype`'s."""
    layout, (origin, ok, _) = stages[-1].layout, places[-1]
    values = jnp.broadcast_to(values, layout.shape)
    if len(stages) == 1:
        as_bits = jnp.issubdtype(dtype, jnp.floating) and jnp.issubdtype(x.dtype, jnp.integer)
        return strided.write(x.reshape(layout.base), layout, origin, values, ok, as_bits).reshape(
            x.shape
        )
    # Padding is not affine, so ask the view itself which cell it shows where.
    dtype = index_dtype(x.size + values.size)
    none = jnp.asarray(-1, dtype)
    cells = get(
        stages, lax.iota(dtype, x.size), [p._replace(fill=none) for p in places], none
    ).ravel()
    cells = jnp.where(cells < 0, x.size + lax.iota(dtype, cells.size), cells)
    return (
        x.ravel().at[cells].set(values.ravel(), mode="drop", unique_indices=True).reshape(x.shape)
    )
