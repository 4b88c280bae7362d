"""A layout with no diagonal, read one axis of its array at a time.

Along each axis, some labels make a line. On 12 cells, a label of 3 by 4 and one of 2 by 1 reach
[0 1] [4 5] [8 9]: a reshape to (3, 4), and a slice. Labels of 5 by 2 and 3 by 1 overlap: windows.
"""

from dataclasses import replace
from typing import NamedTuple

from jaxshape._strided.types import Layout
from jaxshape._types.dims import Dim, at_least, symbolic
from jaxshape._types.values import fixed


class Label(NamedTuple):
    """The label with this `number` takes `size` cells of a line, a positive `step` apart."""

    number: int
    size: Dim
    step: int


class Line(NamedTuple):
    """The cells that `labels`, from the longest step to the shortest, reach from `start`."""

    labels: tuple[Label, ...]
    start: Dim = 0

    @property
    def extent(self) -> Dim:
        """The distance that it spans."""
        return 1 + sum((label.size - 1) * label.step for label in self.labels)

    @property
    def has_holes(self) -> bool:
        """Whether it may skip a cell of its extent."""
        reaches = (Line(self.labels[k + 1 :]).extent for k in range(len(self.labels)))
        return not all(map(at_least, reaches, (label.step for label in self.labels)))

    def in_units_of(self, unit: int) -> "Line":
        """The same labels from 0, on an axis that has only every `unit`th cell."""
        return Line(tuple(label._replace(step=label.step // unit) for label in self.labels))


def has_lines(layout: Layout) -> bool:
    """Whether no label is a diagonal, no step is symbolic, and no line has two symbolic sizes."""
    if any(len(stride.array_axes) > 1 or symbolic(*stride.steps) for stride in layout.strides):
        return False
    of_symbols = [
        along for stride in layout.strides if symbolic(stride.size) for along in stride.array_axes
    ]
    return len(of_symbols) == len(set(of_symbols))


def _labels(layout: Layout, along: int) -> tuple[Label, ...]:
    labels = [
        Label(number, layout.strides[number].size, abs(layout.strides[number].steps[along]))
        for number in layout.running_along(along)
    ]
    return tuple(sorted(labels, key=lambda label: -label.step))


def _before(layout: Layout, along: int) -> Dim:
    """How far the labels that run backward reach before the origin."""
    strides = [layout.strides[number] for number in layout.running_along(along)]
    return sum(
        (stride.size - 1) * -stride.steps[along] for stride in strides if stride.steps[along] < 0
    )


def lines_of(layout: Layout) -> list[Line]:
    """The line along each axis of the array. The origin is not traced."""
    return [
        Line(_labels(layout, along), fixed(start) - _before(layout, along))
        for along, start in enumerate(layout.origin)
    ]


def backward_labels(layout: Layout) -> list[int]:
    """The labels that run against their lines."""
    return [
        number
        for along in range(len(layout.base))
        for number in layout.running_along(along)
        if layout.strides[number].steps[along] < 0
    ]


class Box(NamedTuple):
    """The `cells` of the box that bounds a view, and the same view of those, `inside` it."""

    cells: Layout
    inside: Layout


def bounding_box(layout: Layout) -> Box:
    """The box around a layout that has lines. Only the origin of its `cells` may be traced."""
    axes = range(len(layout.base))
    extents = tuple(Line(_labels(layout, along)).extent for along in axes)
    befores = tuple(_before(layout, along) for along in axes)
    pairs = zip(layout.origin, befores, strict=True)
    corner = tuple(start if before == 0 else start - before for start, before in pairs)
    cells = replace(Layout.whole(extents), base=layout.base, origin=corner)
    return Box(cells, inside=Layout(extents, layout.strides, befores))
