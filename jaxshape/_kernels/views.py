"""Reading and writing through the stages of a view."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._kernels import diagonals, strided
from jaxshape._kernels.arrays import where
from jaxshape._kernels.padding import pad_axes
from jaxshape._kernels.slices import locate
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.layout import Layout, Place, Stage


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


def get(stages: Sequence[Stage], x: jax.Array, places: Sequence[Place], blank: Any) -> jax.Array:
    """What `stages` show of `x`. An index out of range shows `blank`."""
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
