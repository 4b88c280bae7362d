"""The one form from which `get`, the writes, `einsum` and the reductions all start.

It is an array, its padding, and for each of its axes the labels that run along it. For
`view(x).unfold(1, 3, 2, padding=1)`, with `x` of shape (4, 9), it prints as:

    the array, of shape (4, 9)
    axis 0: label 0 (4 by 1)
    axis 1: padded by (1, 1), constant; label 1 (5 by 2), label 2 (3 by 1)

A view that has no such form over its own array has one over a smaller array, which is made first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxshape._geometry.types import Axis
from jaxshape._strided.plan.lines import bounding_box, has_lines
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Shape, symbolic
from jaxshape._types.values import Fill, Mask, fixed
from jaxshape._views.plan.sharing import shared
from jaxshape._views.plan.stages import windows_to_build
from jaxshape._views.types.chain import Stage

# Earlier windows are gathered, and not built, if there are this many times more than are read.
# Built, the wrapped ends of windows of windows take 10 times as long, and 25 times the arrays.
_LEAST_SPARED = 2


@dataclass(frozen=True)
class NormalForm:
    """An array of `shape`, its `padding`, and the `layout` of the labels on the padded array."""

    shape: Shape
    layout: Layout
    padding: tuple[Axis, ...] = ()
    fill: Fill = None
    in_range: Mask = True  # if not, every cell is the blank
    source: tuple[Stage, ...] = ()  # the view that makes the array, unless that is the user's own
    gathered: bool = False  # whether `source` is read by one gather, and not stage by stage

    @property
    def is_direct(self) -> bool:
        """Whether the labels run along the user's own array, so that a write can go through."""
        return not self.source and not self.padding

    def windows(self, label: int, if_longest: bool = True) -> Axis | None:
        """The windows that `label` is the position of, if it has at most one tap, and runs forward.

        A label with no tap has windows of one cell. With `if_longest`, one that is shorter than its
        tap has none. The form must be `in_place`.
        """
        layout, position = self.layout, self.layout.strides[label]
        if len(position.array_axes) != 1:
            return None
        (along,) = position.array_axes
        taps = [layout.strides[other] for other in layout.running_along(along) if other != label]
        if len(taps) > 1 or position.steps[along] < 0:
            return None
        size, dilation = (taps[0].size, abs(taps[0].steps[along])) if taps else (1, 1)
        bounds, length = layout.bounds(along), self.shape[along]
        first = fixed(layout.origin[along]) - bounds.before
        if symbolic(position.size, size, bounds.extent, first, length):
            return None
        if if_longest and size > position.size:
            return None
        unpadded = Axis(along, length, count=0, crop=(first, 0))
        axis = next((axis for axis in self.padding if axis.array_axis == along), unpadded)
        if first != axis.crop[0]:  # the windows start some way into the padded axis
            return None
        step = position.steps[along]
        return replace(axis, count=position.size, size=size, step=step, dilation=dilation)

    def _describe_axis(self, along: int) -> str:
        words = [f"padded by {a.pad}, {a.mode}" for a in self.padding if a.array_axis == along]
        start = self.layout.origin[along]
        if not isinstance(start, int):
            words.append("from a start that is not fixed")
        elif start != 0:
            words.append(f"from {start}")
        strides = {label: self.layout.strides[label] for label in self.layout.running_along(along)}
        labels = [f"label {k} ({axis.size} by {axis.steps[along]})" for k, axis in strides.items()]
        return f"axis {along}: " + "; ".join([*words, ", ".join(labels) or "one cell"])

    def __str__(self) -> str:
        array = "the array"
        if self.source:
            array = "a gather" if self.gathered else "a copy"
        axes = map(self._describe_axis, range(len(self.layout.base)))
        return "\n".join([f"{array}, of shape {self.shape}", *axes])


def cells_read(layout: Layout) -> int:
    """How many cells must be gathered for `layout` to be read from them."""
    return math.prod(shared([layout]).reading.base)


def _over_copy(stages: Sequence[Stage], cells: Layout, layout: Layout) -> NormalForm:
    """`layout` over a copy of `cells`, which is a layout in the place of the last stage's."""
    source = (*stages[:-1], replace(stages[-1], layout=cells))
    return NormalForm(cells.shape, layout, source=source)


def lower(stages: Sequence[Stage]) -> NormalForm:
    """The normal form of a view whose picks are settled."""
    *earlier, last = stages
    if not earlier:
        return NormalForm(last.layout.base, last.layout, in_range=last.in_range)
    built = windows_to_build(stages)
    if built != 0 and built >= _LEAST_SPARED * cells_read(last.layout):
        (cells,), reading = shared([last.layout])
        return replace(_over_copy(stages, cells, reading), gathered=True)
    padder = earlier[-1]
    pads_the_array = len(earlier) == 1 and padder.is_whole
    return NormalForm(
        shape=padder.layout.shape,
        layout=last.layout,
        padding=padder.padding,
        fill=padder.fill,
        in_range=last.in_range,
        source=() if pads_the_array else (*earlier[:-1], replace(padder, padding=(), fill=None)),
    )


def in_place(stages: Sequence[Stage]) -> NormalForm:
    """As `lower`, for a kernel that reads the array in place, and leaves the padding to devices.

    The origin is then fixed and in range, and each label runs along at most one axis.
    """
    form = lower(stages)
    layout = form.layout
    is_fixed = not layout.is_traced and form.in_range is True
    reshaped = len(stages) > 1 and not form.gathered and layout.base != stages[-2].padded_shape
    sparse = any(axis.sparse for axis in form.padding)
    if is_fixed and has_lines(layout) and 0 not in layout.base and not reshaped and not sparse:
        return form
    flat = layout.without_diagonals()
    if has_lines(flat) and not layout.is_empty:
        box = bounding_box(flat)
        return _over_copy(stages, box.cells, box.inside)
    cells = layout.without_broadcasts()
    labels = tuple(label for label, stride in enumerate(layout.strides) if stride.array_axes)
    return _over_copy(stages, cells, Layout.whole(cells.shape).relabelled(labels, layout.shape))


def copies_cells(stages: Sequence[Stage]) -> bool:
    """Whether cells are copied on the way to a kernel, so that their gradients add there."""
    padding = [axis for stage in stages for axis in stage.padding]
    return (
        any(stage.layout.crowded for stage in stages[:-1])
        or any(axis.copies or axis.sparse for axis in padding)
        or any(stage.fill is not None for stage in stages)
        or not has_lines(stages[-1].layout.without_diagonals())
    )
