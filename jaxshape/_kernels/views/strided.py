"""Reading and writing through a `Layout`.

Slices, transposes, broadcasts, flips and windows are recognised and run as those. Diagonals and
irregular strides gather and scatter, a row at a time where they can. `origin` is the layout's,
with any traced indices added.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._kernels.basics.arrays import along, cut
from jaxshape._kernels.views.lines import has_lines, lines_of, shown
from jaxshape._types.dims import Shape, at_least
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.layout import Layout


class Box:
    """A layout that has lines, inside the box that bounds it."""

    def __init__(self, layout: Layout, origin: Sequence[Any]) -> None:
        self.shape, self.index_dtype = layout.shape, index_dtype(*layout.base)
        self.lines, self.backward = lines_of(layout, origin)
        self.corner = [line.start for line in self.lines]
        self.extents: Shape = tuple(line.extent for line in self.lines)
        self.static = all(type(start) is int for start in self.corner)

    def _traced_corner(self) -> list[jax.Array]:
        return [jnp.asarray(start, self.index_dtype) for start in self.corner]

    def take(self, x: jax.Array) -> jax.Array:
        """The box's part of `x`."""
        if any(isinstance(start, jax.Array) for start in self.corner):
            return lax.dynamic_slice(
                x, self._traced_corner(), self.extents, allow_negative_indices=False
            )
        for axis, (start, extent) in enumerate(zip(self.corner, self.extents, strict=True)):
            x = cut(x, axis, start, extent)
        return x

    def put(self, x: jax.Array, part: jax.Array, ok: Any) -> jax.Array:
        """`x` with `part` in the box, if `ok`."""
        if ok is True:
            return lax.dynamic_update_slice(
                x, part, self._traced_corner(), allow_negative_indices=False
            )
        layout = replace(Layout.whole(self.extents), base=x.shape)
        return Rows(layout, self.corner).scatter(lax.scatter, x, part, ok)

    def merge(self, x: jax.Array, part: jax.Array, ok: Any) -> jax.Array:
        """As `put`, in one pass over all of `x`, for where that is being copied anyway."""
        for axis, (start, extent) in enumerate(zip(self.corner, self.extents, strict=True)):
            if extent != x.shape[axis]:
                at = lax.iota(self.index_dtype, x.shape[axis]) - start
                ok &= along((at >= 0) & (at < extent), x.ndim, [axis])
                part = (
                    part if extent == 1 else jnp.take(part, jnp.maximum(at, 0), axis, mode="clip")
                )
        return jnp.where(ok, part, x)

    def show(self, x: jax.Array, whole: bool = False) -> jax.Array:
        """The view of `x`, which is the box's part or, if the corner is static, may be `whole`."""
        x, places = shown(
            x, self.lines if whole else [line._replace(start=0) for line in self.lines]
        )
        return lax.rev(lax.broadcast_in_dim(x, self.shape, places), self.backward)

    def unshow(self, values: jax.Array) -> jax.Array:
        """The inverse of `show`, for a view that shows each cell of the box once."""
        order = [leg.place for line in self.lines for leg in line.legs]
        rest = [place for place in range(values.ndim) if place not in order]
        return lax.rev(values, self.backward).transpose(order + rest).reshape(self.extents)


class Rows:
    """Any layout as a gather or a scatter. Axes that step by one cell are whole slices.

    An entry of `origin` may be an array that broadcasts to the view, and so moves each cell.
    """

    def __init__(self, layout: Layout, origin: Sequence[Any]) -> None:
        sliced: dict[int, int] = {}
        uneven = {p for at in origin for p, n in enumerate(getattr(at, "shape", ())) if n != 1}
        for position, axis in enumerate(layout.axes):
            for own in axis.moved if len(axis.moved) == 1 and position not in uneven else ():
                if axis.steps[own] == 1 and at_least(layout.base[own], axis.size):
                    sliced[own] = position
        indexed = [p for p in range(len(layout.axes)) if p not in sliced.values()]
        counts = [layout.shape[position] for position in indexed]
        self.order = indexed + [sliced[own] for own in sorted(sliced)]
        self.sizes = [
            layout.shape[sliced[a]] if a in sliced else 1 for a in range(len(layout.base))
        ]
        self.slices = tuple(range(len(indexed), len(self.order)))
        self.dropped = tuple(a for a in range(len(layout.base)) if a not in sliced)
        self.placed = tuple(
            a for a, length in enumerate(layout.base) if a not in sliced or self.sizes[a] != length
        ) or (0,)
        dtype = index_dtype(*layout.base)
        columns = []
        for own in self.placed:
            start = origin[own]
            if getattr(start, "ndim", 0):
                start = start.reshape([start.shape[position] for position in indexed] + [1])
            column = jnp.full((*counts, 1), start, dtype)
            for k, axis in enumerate(layout.axes[position] for position in indexed):
                if own in axis.moved:
                    column += lax.broadcasted_iota(dtype, column.shape, k) * axis.steps[own]
            columns.append(column)
        self.index = lax.concatenate(columns, len(counts))
        self.unique = not uneven and not layout.repeats()

    def gather(self, x: jax.Array) -> jax.Array:
        """The view of `x`."""
        numbers = lax.GatherDimensionNumbers(self.slices, self.dropped, self.placed)
        rows = lax.gather(
            x, self.index, numbers, self.sizes, unique_indices=self.unique, mode="promise_in_bounds"
        )
        return jnp.moveaxis(rows, range(rows.ndim), self.order)

    def scatter(
        self, how: Callable[..., jax.Array], x: jax.Array, values: jax.Array, ok: Any
    ) -> jax.Array:
        """`x` updated through the view by `how`, one of `lax`'s scatters, if `ok`."""
        numbers = lax.ScatterDimensionNumbers(self.slices, self.dropped, self.placed)
        index, mode = self.index, "promise_in_bounds"
        if ok is not True:  # StableHLO drops updates cell by cell, so all must fall outside
            longest = functools.reduce(jax.core.max_dim, x.shape)
            index, mode = jnp.where(ok, index, -longest), "drop"
        return how(
            x, index, values.transpose(self.order), numbers, unique_indices=self.unique, mode=mode
        )


def read(x: jax.Array, layout: Layout, origin: Sequence[Any]) -> jax.Array:
    """What `layout` shows of `x`."""
    if 0 in layout.shape or 0 in layout.base:
        return lax.full_like(x, 0, shape=layout.shape)
    if not has_lines(layout):
        return Rows(layout, origin).gather(x)
    box = Box(layout, origin)
    return box.show(x, whole=True) if box.static else box.show(box.take(x))


def write(
    x: jax.Array, layout: Layout, origin: Sequence[Any], values: jax.Array, ok: Any, copies: bool
) -> jax.Array:
    """`x` with `values` in the cells of `layout`, which shows none twice, if `ok`.

    If the caller `copies` all of `x` in any case, the write joins that pass.
    """
    if has_lines(layout) and math.prod((box := Box(layout, origin)).extents) == values.size:
        return (box.merge if copies else box.put)(x, box.unshow(values), ok)
    return Rows(layout, origin).scatter(lax.scatter, x, values, ok)


def add(
    x: jax.Array, layout: Layout, origin: Sequence[Any], values: jax.Array, ok: Any
) -> jax.Array:
    """`x` with `values` added to the cells of `layout`, if `ok`."""
    if x.dtype == jnp.bool_:
        return Rows(layout, origin).scatter(lax.scatter_max, x, values, ok)
    if has_lines(layout):
        box = Box(layout, origin)
        if at_least(4 * values.size, math.prod(box.extents)):
            whole = ok is True and box.static and at_least(2 * math.prod(box.extents), x.size)
            part = x if whole else box.take(x)
            spread = jax.linear_transpose(lambda y: box.show(y, bool(whole)), part)
            # Cells between the view's get +0.0, and only subtracting that leaves -0.0 as it is.
            part = part - spread(-values)[0]
            return part if whole else box.put(x, part, ok)
    return Rows(layout, origin).scatter(lax.scatter_add, x, values, ok)
