"""A view with no diagonal, taken one axis of its array at a time.

Along each axis of the array, the view's own axes make a line of steps. Most lines are a slice or a
reshape in disguise. What is left when those are factored out is windows.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax import lax

from jaxshape._kernels.basics.arrays import cut, split
from jaxshape._kernels.windows.unfold import unfold
from jaxshape._types.dims import Dim, at_least, symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.geometry import Axis, Geometry
from jaxshape._types.layout import Layout


class Leg(NamedTuple):
    """The view's axis at `place`, as `size` cells a positive `step` apart."""

    place: int
    size: Dim
    step: int


class Line(NamedTuple):
    """The cells that `legs`, from the longest step to the shortest, reach from `start`."""

    start: Any
    legs: tuple[Leg, ...]

    @property
    def extent(self) -> Dim:
        """The distance that it spans."""
        return 1 + sum((leg.size - 1) * leg.step for leg in self.legs)


def has_lines(layout: Layout) -> bool:
    """Whether lines can describe `layout`."""
    for axis in layout.axes:
        if len(axis.moved) > 1 or symbolic(*axis.steps):
            return False
        others = (other for other in layout.axes if other is not axis)
        if symbolic(axis.size) and any(
            symbolic(o.size) and o.moved == axis.moved != [] for o in others
        ):
            return False
    return True


def lines_of(layout: Layout, origin: Sequence[Any]) -> tuple[list[Line], list[int]]:
    """The line along each axis of the array, and the view's axes that run against theirs."""
    lines, backward = [], []
    for along, start in enumerate(origin):
        legs = []
        for place, axis in enumerate(layout.axes):
            if along in axis.moved:
                legs.append(Leg(place, axis.size, abs(step := axis.steps[along])))
                if step < 0:
                    start += (axis.size - 1) * step
                    backward.append(place)
        lines.append(Line(start, tuple(sorted(legs, key=lambda leg: -leg.step))))
    return lines, backward


def _near(x: jax.Array, axis: int, line: Line) -> tuple[jax.Array, Line]:
    """Drop what is far from `line`. Whole rows stay, since a cut inside one would cost a pass."""
    row = line.legs[0].step if len(line.legs) > 1 else 1
    first, stop = line.start - line.start % row, line.start + line.extent
    if at_least(x.shape[axis], stop + row - 1):
        stop += row - 1
    elif not symbolic(x.shape[axis]):
        stop = x.shape[axis]
    return cut(x, axis, first, stop - first), Line(line.start - first, line.legs)


def _as_rows(x: jax.Array, axis: int, line: Line) -> tuple[jax.Array, list[Line]] | None:
    """Reshape the axis into two, if the line's shorter steps stay within a row of the longer."""
    for count in range(1, len(line.legs)):
        row = math.gcd(*(leg.step for leg in line.legs[:count]))
        outer = Line(0, tuple(leg._replace(step=leg.step // row) for leg in line.legs[:count]))
        inner = Line(0, line.legs[count:])
        if at_least(row, inner.extent):
            column = min(line.start % row, row - inner.extent)
            spare = (x.shape[axis] - line.start + column) // row
            rows = spare if at_least(spare, outer.extent) else outer.extent
            x = split(cut(x, axis, line.start - column, rows * row), axis, rows, row)
            return x, [outer, inner._replace(start=column)]
    return None


def _as_fewer_legs(x: jax.Array, axis: int, line: Line) -> tuple[jax.Array, list[Line]] | None:
    """Take apart a line of three legs or more, which no reshape can."""
    if len(line.legs) < 3:
        return None
    outer, inner = line.legs[0], Line(0, line.legs[1:])
    x = cut(x, axis, line.start, line.extent)
    if not symbolic(inner.extent) and inner.extent <= math.prod(
        leg.size for leg in inner.legs
    ):  # windows of windows
        windows = Axis(axis, line.extent, outer.size, inner.extent, outer.step)
        return unfold(Geometry((windows,), axis + 1), x), [
            Line(0, (outer._replace(step=1),)),
            inner,
        ]
    sizes, dtype = [leg.size for leg in line.legs], index_dtype(line.extent)
    index = sum(lax.broadcasted_iota(dtype, sizes, k) * leg.step for k, leg in enumerate(line.legs))
    x = x.at[(slice(None),) * axis + (index,)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )
    return x, [Line(0, (leg._replace(step=1),)) for leg in line.legs]


def factored(
    x: jax.Array, lines: Sequence[Line], build: bool = False, unfolds: bool = False
) -> tuple[jax.Array, list[Line]]:
    """Do the slices and reshapes in `lines`, so each axis is one whole leg, or starts windows.

    With `build`, no line is left with more than two legs. If it `unfolds`, a line of two is left
    as windows even where they do not overlap.
    """
    todo: list[Line] = []
    done: list[Line] = []
    for axis, line in enumerate(lines):
        x, line = _near(x, axis, line)
        todo.append(line)
    while todo:
        axis, line = len(done), todo.pop(0)
        rows = None if unfolds and len(line.legs) == 2 else _as_rows(x, axis, line)
        if parts := rows or (build and _as_fewer_legs(x, axis, line)):
            x, todo[:0] = parts
        elif not line.legs:
            x = lax.squeeze(cut(x, axis, line.start, 1), (axis,))
        elif len(line.legs) == 1:
            x = cut(x, axis, line.start, line.legs[0].size, line.legs[0].step)
            done.append(Line(0, (line.legs[0]._replace(step=1),)))
        else:
            x = cut(x, axis, line.start, x.shape[axis] - line.start)
            done.append(Line(0, line.legs))
    return x, done


def shown(
    x: jax.Array, lines: Sequence[Line], unfolds: bool = False
) -> tuple[jax.Array, list[int]]:
    """The cells of `lines`, which have fixed starts, and the place of each axis in the view."""
    x, lines = factored(x, lines, build=True, unfolds=unfolds)
    lines = [
        Line(0, tuple(sorted(line.legs, key=lambda leg: not symbolic(leg.size)))) for line in lines
    ]
    places = [line.legs[0].place for line in lines]
    pairs = [(axis, *line.legs) for axis, line in enumerate(lines) if len(line.legs) == 2]
    if pairs:  # all windows at once, with their own axes as near as can be to their places
        axes = tuple(Axis(a, x.shape[a], n.size, tap.size, n.step, tap.step) for a, n, tap in pairs)
        taps = [tap.place for _, _, tap in pairs]
        at = max(axes[-1].position + 1, sum(place < taps[0] for place in places))
        x, places[at:at] = unfold(Geometry(axes, at), x), taps
    return lax.transpose(x, sorted(range(x.ndim), key=places.__getitem__)), sorted(places)
