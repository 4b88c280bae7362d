"""How to read a layout by slices, reshapes and windows: a list of steps, which can be printed.

Every second cell of the rows of a (4, 5) array, last row first, takes two:

    Slice(axis=1, start=0, length=3, step=2)
    Reverse(axes=(0,))

Only a line of three labels or more, with gaps between them, needs a `Gather`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from jaxshape._geometry.types import Axis, Geometry
from jaxshape._strided.plan.lines import Line, backward_labels, lines_of
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes, Dim, Shape, at_least, replaced, symbolic


class Slice(NamedTuple):
    """Take `length` cells of `axis`. Any that lie outside it are 0."""

    axis: int
    start: Dim
    length: Dim
    step: int = 1


class Reshape(NamedTuple):
    """Give the same cells another shape."""

    shape: Shape


class Squeeze(NamedTuple):
    """Drop an axis of length 1."""

    axis: int


class BuildWindows(NamedTuple):
    """Build windows."""

    geometry: Geometry


class Gather(NamedTuple):
    """Replace `axis` by one for each of `sizes`, whose cells lie `steps` apart on it."""

    axis: int
    sizes: Shape
    steps: Shape


class Transpose(NamedTuple):
    """Put the axes in this order."""

    order: Axes


class Broadcast(NamedTuple):
    """Repeat the array to `shape`, of which it has the `axes`."""

    shape: Shape
    axes: Axes


class Reverse(NamedTuple):
    """Flip some axes."""

    axes: Axes


Step: TypeAlias = (
    Slice | Reshape | Squeeze | BuildWindows | Gather | Transpose | Broadcast | Reverse
)


@dataclass
class Recipe:
    """Some `steps`, and the `shape` that they leave. Each method adds one, unless it is idle."""

    shape: Shape
    steps: list[Step] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(map(repr, self.steps))

    def _add(self, step: Step, shape: Shape) -> None:
        self.steps.append(step)
        self.shape = shape

    def slice(self, axis: int, start: Dim, length: Dim, step: int = 1) -> None:
        if start != 0 or length != self.shape[axis] or step != 1:
            self._add(Slice(axis, start, length, step), replaced(self.shape, axis, length))

    def reshape(self, shape: Shape) -> None:
        if shape != self.shape:
            self._add(Reshape(shape), shape)

    def squeeze(self, axis: int) -> None:
        self._add(Squeeze(axis), replaced(self.shape, axis))

    def unfold(self, geometry: Geometry) -> None:
        self._add(BuildWindows(geometry), geometry.unfolded(self.shape))

    def gather(self, axis: int, sizes: Shape, steps: Shape) -> None:
        self._add(Gather(axis, sizes, steps), replaced(self.shape, axis, *sizes))

    def transpose(self, order: Sequence[int]) -> None:
        if list(order) != sorted(order):
            self._add(Transpose(tuple(order)), tuple(self.shape[axis] for axis in order))

    def broadcast(self, shape: Shape, axes: Sequence[int]) -> None:
        if shape != self.shape:
            self._add(Broadcast(shape, tuple(axes)), shape)

    def reverse(self, axes: Sequence[int]) -> None:
        if axes:
            self._add(Reverse(tuple(axes)), self.shape)


def _drop_far_cells(recipe: Recipe, axis: int, line: Line) -> Line:
    """Slice the axis to `line`. Whole rows stay, since a cut inside one would cost a pass."""
    row, length = line.labels[0].step if len(line.labels) > 1 else 1, recipe.shape[axis]
    first, stop = line.start - line.start % row, line.start + line.extent
    if at_least(length, stop + row - 1):
        stop += row - 1
    elif not symbolic(length):
        stop = length
    recipe.slice(axis, first, stop - first)
    return line._replace(start=line.start - first)


def _split_into_rows(recipe: Recipe, axis: int, line: Line) -> list[Line] | None:
    """Reshape the axis into two, if the line's shorter steps stay within a row of the longer."""
    for count in range(1, len(line.labels)):
        row = math.gcd(*(label.step for label in line.labels[:count]))
        outer, inner = Line(line.labels[:count]).in_units_of(row), Line(line.labels[count:])
        if at_least(row, inner.extent):
            column = min(line.start % row, row - inner.extent)
            available = (recipe.shape[axis] - line.start + column) // row
            rows = available if at_least(available, outer.extent) else outer.extent
            recipe.slice(axis, line.start - column, rows * row)
            recipe.reshape(replaced(recipe.shape, axis, rows, row))
            return [outer, inner._replace(start=column)]
    return None


def _take_apart(recipe: Recipe, axis: int, line: Line) -> list[Line]:
    """Build the outermost of three labels or more, which no reshape can split from the others."""
    outer, inner = line.labels[0], Line(line.labels[1:])
    recipe.slice(axis, line.start, line.extent)
    inner_cells = math.prod(label.size for label in inner.labels)
    if not symbolic(inner.extent) and inner.extent <= inner_cells:  # windows of windows
        windows = Axis(axis, line.extent, count=outer.size, size=inner.extent, step=outer.step)
        recipe.unfold(Geometry((windows,), taps_at=axis + 1))
        return [Line((outer._replace(step=1),)), inner]
    sizes = tuple(label.size for label in line.labels)
    recipe.gather(axis, sizes, steps=tuple(label.step for label in line.labels))
    return [Line((label._replace(step=1),)) for label in line.labels]


def factor(
    recipe: Recipe, lines: Sequence[Line], *, builds: bool = False, keeps_pairs: bool = False
) -> list[Line]:
    """Add the slices and reshapes in `lines`, so each axis is one whole label, or starts windows.

    If it `builds`, no line is left with more than two labels. If it `keeps_pairs`, a line of two is
    left as windows even where they do not overlap.
    """
    todo = [_drop_far_cells(recipe, axis, line) for axis, line in enumerate(lines)]
    done: list[Line] = []
    while todo:
        axis, line = len(done), todo.pop(0)
        is_kept = keeps_pairs and len(line.labels) == 2
        if not is_kept and (rows := _split_into_rows(recipe, axis, line)):
            todo = rows + todo
        elif builds and len(line.labels) > 2:
            todo = _take_apart(recipe, axis, line) + todo
        elif not line.labels:
            recipe.slice(axis, line.start, 1)
            recipe.squeeze(axis)
        elif len(line.labels) == 1:
            (label,) = line.labels
            recipe.slice(axis, line.start, label.size, label.step)
            done.append(line.in_units_of(label.step))
        else:
            recipe.slice(axis, line.start, recipe.shape[axis] - line.start)
            done.append(Line(line.labels))
    return done


def build(recipe: Recipe, lines: Sequence[Line], keeps_pairs: bool = False) -> list[int]:
    """Add the steps that give each label of `lines` an axis. Return those labels, in order."""
    labels, windows, taps = [], [], []
    for axis, line in enumerate(factor(recipe, lines, builds=True, keeps_pairs=keeps_pairs)):
        # Only the number of windows may be symbolic, so such a label is the position.
        position, *rest = sorted(line.labels, key=lambda label: not symbolic(label.size))
        labels.append(position.number)
        for tap in rest:
            length = recipe.shape[axis]
            slid = Axis(axis, length, count=position.size, step=position.step)
            windows.append(replace(slid, size=tap.size, dilation=tap.step))
            taps.append(tap.number)
    if windows:  # all at once, with the taps as near as can be to where they belong
        earlier = len([label for label in labels if label < taps[0]])
        taps_at = max(windows[-1].array_axis + 1, earlier)
        recipe.unfold(Geometry(tuple(windows), taps_at))
        labels[taps_at:taps_at] = taps
    recipe.transpose([labels.index(label) for label in sorted(labels)])
    return sorted(labels)


def reading(layout: Layout, keeps_pairs: bool = False) -> Recipe:
    """From the array to what `layout` shows of it. That has lines, and an origin that is fixed."""
    recipe = Recipe(layout.base)
    labels = build(recipe, lines_of(layout), keeps_pairs)
    recipe.broadcast(layout.shape, labels)
    recipe.reverse(backward_labels(layout))
    return recipe
