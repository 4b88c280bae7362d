"""Whether some layouts take the same windows, and of which cells.

Ten windows of 4, one cell apart, are read from 13 cells. If they lie 50 apart, from (10, 4). Where
all operands of a formula take the same windows, it need only be computed for each of those cells.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from jaxshape._strided.types import Layout, Stride
from jaxshape._types.dims import Dim, at_least

# The labels that run along one axis of the cells, with the step of each.
_Steps: TypeAlias = dict[int, int]


class Shared(NamedTuple):
    """Each layout as two: its `cells` show a small array, of which `reading` takes the windows.

    All those arrays have one shape. An operand that does not vary along an axis is broadcast there.
    """

    cells: list[Layout]
    reading: Layout

    def shows(self, layouts: Sequence[Layout]) -> bool:
        """Whether it truly is those `layouts`, as it is not if they take different windows."""
        found = (stride for own in self.cells for stride in self.reading.through(own).strides)
        given = (stride for layout in layouts for stride in layout.strides)
        return all(a.size == 1 or a == b for a, b in zip(given, found, strict=True))


def _length(line: _Steps, layout: Layout) -> Dim:
    return 1 + sum((layout.shape[label] - 1) * abs(step) for label, step in line.items())


def _lines(layout: Layout) -> list[_Steps]:
    """In the array's order: labels whose windows overlap or touch together, and others alone."""
    lines = []
    for along in range(len(layout.base)):
        labels = [k for k, stride in enumerate(layout.strides) if stride.array_axes[:1] == [along]]
        steps = {k: layout.strides[k].steps[along] for k in labels}
        straight = [k for k in labels if len(layout.strides[k].array_axes) == 1]  # no diagonals
        unit = math.gcd(*(steps[k] for k in straight))  # only every so many cells are read
        line = {k: steps[k] // unit for k in straight}
        shown = math.prod(layout.shape[k] for k in line)
        if line and not at_least(_length(line, layout), shown + 1):
            lines.append(line)
            labels = [k for k in labels if k not in line]
        lines += [{k: 1} for k in sorted(labels, key=lambda k: -abs(steps[k]))]
    return lines


def _cells(layout: Layout, lines: Sequence[_Steps], reading: Layout) -> Layout:
    """The cells of which `layout` is `reading`, if it is. One label tells where each line runs."""
    strides = []
    for line, length, before in zip(lines, reading.base, reading.origin, strict=True):
        label, units = next(iter(line.items()))
        steps = tuple(step // units for step in layout.strides[label].steps)
        strides.append(Stride(length, steps))
        if before != 0:
            layout = layout.advanced(steps, -before)
    return layout.with_strides(strides)


def shared(layouts: Sequence[Layout]) -> Shared:
    """For one layout, or several of one shape that take the same windows. No step is symbolic."""
    each = sorted(map(_lines, layouts), key=len, reverse=True)
    windows = {label: line for own in each for line in own if len(line) > 1 for label in line}
    lines: list[_Steps] = []
    # A label that is alone in one operand takes the line of another that has windows there.
    for line in (windows.get(min(line), line) for own in each for line in own):
        if line not in lines:
            lines.append(line)
    sizes = layouts[0].shape
    strides = (Stride(n, tuple(line.get(k, 0) for line in lines)) for k, n in enumerate(sizes))
    origin = (sum((sizes[k] - 1) * max(-step, 0) for k, step in line.items()) for line in lines)
    base = (_length(line, layouts[0]) for line in lines)
    reading = Layout(tuple(base), tuple(strides), tuple(origin))  # with an axis for each line
    return Shared([_cells(layout, lines, reading) for layout in layouts], reading)
