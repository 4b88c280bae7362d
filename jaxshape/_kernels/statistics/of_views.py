"""Reducing a view's axes: each is a sliding reduction of the array, along that axis's line."""

import functools
import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import cut, positions, where
from jaxshape._kernels.statistics.named import root, statistic
from jaxshape._kernels.views.lines import Line, factored, has_lines, shown
from jaxshape._kernels.views.strided import Box, read
from jaxshape._types.dims import Shape, ceil_div, replaced, symbolic
from jaxshape._types.dtypes import cast, index_dtype
from jaxshape._types.geometry import Axis, Geometry
from jaxshape._types.layout import Layout
from jaxshape._types.statistic import Statistic

# In so many pieces, a narrow variance keeps within 3 times its arrays, with room for their padding.
PIECES = 4


def _built(how: Statistic, x: jax.Array, axes: Shape) -> jax.Array:
    """The same of an array, by `jnp`: for axes that are empty, or whose length is a symbol."""
    if how.name in ("sum", "mean"):
        return getattr(jnp, how.name)(x, axes)
    if how.name in ("var", "std"):
        variance = jnp.var(x, axes, ddof=how.ddof)
        return root(variance) if how.name == "std" else variance
    for axis in reversed(axes):
        first = getattr(jnp, "arg" + how.name)(x, axis, keepdims=True)
        x = where(positions(x.ndim, axis, x.shape[axis]) == first.astype(jnp.int32), x, 0).sum(
            axis, x.dtype
        )
    return x


def _without(lines: list[Line], place: int) -> Axis:
    """Take the leg at `place` out of its line, and return the windows that reduce it."""
    (position,) = (
        k for k, line in enumerate(lines) if any(leg.place == place for leg in line.legs)
    )
    (tap,) = (leg for leg in lines[position].legs if leg.place == place)
    rest = [leg for leg in lines[position].legs if leg is not tap]
    length, step = (
        lines[position].extent,
        math.gcd(*(leg.step for leg in rest)) or tap.size * tap.step,
    )
    lines[position] = Line(0, tuple(leg._replace(step=leg.step // step) for leg in rest))
    return Axis(position, length, lines[position].extent, tap.size, step, tap.step)


def reduce(how: Statistic, axes: Shape, layout: Layout, x: jax.Array) -> jax.Array:
    """`how` over `axes`, which are in order, of what `layout` shows of `x`."""
    flat = layout.without_diagonals()
    if (
        0 in layout.shape + layout.base
        or symbolic(*(layout.shape[a] for a in axes))
        or not has_lines(flat)
    ):
        return _built(how, read(x, layout, layout.origin), axes)
    box = Box(flat, flat.origin)
    x, lines = factored(
        box.take(x.reshape(flat.base)), [line._replace(start=0) for line in box.lines]
    )
    for position, line in enumerate(lines):
        x = cut(x, position, 0, line.extent)
    # An axis that is only broadcast repeats the one cell of a new last axis.
    moving = [place for place in axes if flat.axes[place].moved]
    repeats = math.prod(flat.shape[place] for place in axes if place not in moving)
    x, slides = x[..., None], [_without(lines, place) for place in reversed(moving)][::-1]
    still = Axis(x.ndim - 1, 1, 1, repeats=(repeats - 1, 0))
    if how.name in ("max", "min"):  # an axis at a time, each in its own direction, for ties' sake
        for place, axis in zip(moving[::-1], slides[::-1], strict=True):
            back = [axis.position] * (place in box.backward)
            x = lax.rev(statistic(how, Geometry((axis,), 0), [lax.rev(x, back)])[0], back)
    else:
        x = statistic(how, Geometry((still, *slides), 0), [x])[0]
    x, places = shown(x[..., 0], lines)
    kept = [place for place in range(len(flat.axes)) if place not in axes]
    x = lax.broadcast_in_dim(x, [flat.shape[p] for p in kept], [kept.index(p) for p in places])
    return lax.rev(x, [k for k, place in enumerate(kept) if place in box.backward])


def _skipped(size: int) -> int:
    """How many of `size` windows lie outside each of the `PIECES`."""
    return size - ceil_div(size, PIECES)


def _axis_to_divide(layout: Layout, axes: Shape) -> int | None:
    """The kept axis of the view whose pieces leave out the largest share of the array."""

    def share(place: int) -> float:
        axis = layout.axes[place]
        return _skipped(axis.size) * sum(axis.steps) / layout.base[axis.moved[0]]

    if symbolic(*layout.shape, *layout.base) or 0 in layout.shape or not has_lines(layout):
        return None
    kept = [place for place, axis in enumerate(layout.axes) if place not in axes and axis.moved]
    return max((place for place in kept if share(place) > 0), key=share, default=None)


def narrow_variance(
    how: Statistic, axes: Shape, layout: Layout, x: jax.Array, dtype: Any
) -> jax.Array:
    """As `reduce`, for an `x` that was widened from `dtype`, to which the result will be rounded.

    From one axis to the next, two pairs of wide arrays are live: four times the narrow input and
    result. A GPU, whose memory is scarce, therefore takes the windows a piece at a time. This must
    be a loop, or XLA would fuse the pieces again.
    """
    whole = functools.partial(reduce, how, axes, layout)
    place = _axis_to_divide(layout, axes) if len(axes) > 1 else None
    if place is None:
        return whole(x)
    axis = layout.axes[place]
    along, skipped = axis.moved[0], _skipped(axis.size)
    count, step = axis.size - skipped, axis.steps[along]
    length = layout.base[along] - skipped * step
    piece = replace(layout.sliced(place, 0, count, 1), base=replaced(layout.base, along, length))
    firsts = np.minimum(np.arange(0, axis.size, count), skipped)  # the last two may overlap
    kept = [k for k in range(len(layout.axes)) if k not in axes]

    def in_pieces(target: Target, wide: jax.Array) -> jax.Array:
        if not (target.gpu and target.local):
            return whole(wide)
        narrow = cast(wide, dtype)

        def write(result: jax.Array, first: jax.Array) -> tuple[jax.Array, None]:
            cells = lax.dynamic_slice_in_dim(narrow, first * step, length, along)
            part = cast(reduce(how, axes, piece, cast(cells, wide.dtype)), dtype)
            return lax.dynamic_update_slice_in_dim(result, part, first, kept.index(place)), None

        blank = lax.full_like(narrow, 0, shape=[layout.shape[k] for k in kept])
        result, _ = lax.scan(write, blank, jnp.asarray(firsts, index_dtype(*layout.base)))
        return cast(result, wide.dtype)

    return stand_in(whole, in_pieces, x)
