"""Where a view's padding goes: into a stage of its own, and out again where none of it is read.

Most padding is of the array itself. But take windows of 3 on 100 cells, and then pad the axis of
their 98 positions. The tap runs along the same axis of the array, so the stage that pads has to
build all (98, 3) cells. Where there are far more of them than here, a consumer has such windows
`cropped` to what it reads.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax

from jaxshape._geometry.pad_modes import pads_alike
from jaxshape._geometry.types import Axis
from jaxshape._strided.types import Layout, Stride, unit_step
from jaxshape._types.dims import Dim, Shape, symbolic
from jaxshape._views.types.chain import Stage

# A stage may build its windows if they are no larger than its array, or have so few cells: 256 KiB
# of float32. Built, 131,072 windows of 50 take 29 times as long, and 50 times their array. In
# parts, the 5x5 patches of 28x28 take 2.7 times as long, and 17 times as long to compile.
MOST_BUILT_CELLS = 2**16


class _PaddedAxis(NamedTuple):
    """An axis of the array that a stage pads. It is a label of the view, or an axis passed on."""

    along: int  # the axis of the stage's own array that it runs along
    label: int | None  # None if it is passed on
    stride: Stride
    start: Dim = 0  # where the view begins on it


def _entangled(layout: Layout, labels: set[int]) -> set[int]:
    """`labels`, with all that share an axis of the array with them, however indirectly."""
    while True:
        axes = {along for label in labels for along in layout.strides[label].array_axes}
        sharing = {label for along in axes for label in layout.running_along(along)}
        if sharing <= labels:
            return labels
        labels = labels | sharing


def padded(stage: Stage, padding: Sequence[Axis]) -> list[Stage]:
    """Split `stage` into one that pads some of its labels, and the same view of what that makes.

    A padded label needs an axis of its own, and so does any that is `_entangled` with it. The
    array's other axes are passed on, with any windows along them unbuilt. So to pad the rows of
    (rows, windows of columns, taps), the first stage shows just (rows, columns).
    """
    layout, rank = stage.layout, len(stage.layout.base)
    built = _entangled(layout, {axis.array_axis for axis in padding})
    origin, axes = list(layout.origin), []
    for label in sorted(built):
        stride = layout.strides[label]
        # This only orders the axes, so any will do for a broadcast.
        along = next((a for a, step in enumerate(stride.steps) if step != 0), 0)
        axes.append(_PaddedAxis(along, label, stride))
    taken = {along for label in built for along in layout.strides[label].array_axes}
    for along in set(range(rank)) - taken:
        bounds = layout.bounds(along)
        origin[along] -= bounds.before
        if bounds.extent != 1 or layout.running_along(along):  # or else an index has dropped it
            size = 0 if layout.base[along] == 0 else bounds.extent
            axes.append(
                _PaddedAxis(along, None, Stride(size, unit_step(rank, along)), bounds.before)
            )
    axes.sort(key=lambda axis: axis.along)

    labels = [axis.label for axis in axes]
    first = replace(
        stage,
        layout=Layout(layout.base, tuple(axis.stride for axis in axes), tuple(origin)),
        padding=tuple(replace(axis, array_axis=labels.index(axis.array_axis)) for axis in padding),
    )

    def steps(label: int, stride: Stride) -> Shape:
        if label in built:
            return unit_step(len(axes), labels.index(label))
        return tuple(stride.steps[axis.along] if axis.label is None else 0 for axis in axes)

    strides = (
        Stride(stride.size, steps(label, stride)) for label, stride in enumerate(layout.strides)
    )
    second = Layout(first.padded_shape, tuple(strides), tuple(axis.start for axis in axes))
    return [first, Stage(second)]


def windows_to_build(stages: Sequence[Stage]) -> int:
    """The most cells that any stage would build to pad or to pick, if some build many windows.

    Otherwise it is 0. Symbolic sizes cannot be compared, so they give 0 too, and are built.
    """
    *earlier, last = (stage.layout for stage in stages)
    dims = (
        [n for layout in (*earlier, last) for n in (*layout.base, *layout.shape)] if earlier else []
    )
    if symbolic(*dims) or 0 in dims:
        return 0
    if all(math.prod(a.shape) <= max(math.prod(a.base), MOST_BUILT_CELLS) for a in earlier):
        return 0
    return max(math.prod(last.base), *(math.prod(layout.shape) for layout in earlier))


def builds_windows(stages: Sequence[Stage]) -> bool:
    """Whether some stage would build many windows, in order to pad or to pick."""
    return windows_to_build(stages) != 0


class Reach(NamedTuple):
    """A view reads the cells of `axis` from `start` to `stop`, which may lie in its padding."""

    axis: Axis
    start: int
    stop: int

    @property
    def low(self) -> int:
        """How many cells of the low padding it reads."""
        return max(-self.start, 0)

    @property
    def high(self) -> int:
        """How many cells of the high padding it reads."""
        return max(self.stop - self.axis.length, 0)

    @property
    def sources(self) -> range:
        """The cells of the axis that it reads, or that the padding which it reads copies."""
        axis, length = self.axis, self.axis.length
        # As a rule, n cells of padding copy from no more than the n + 1 at that edge.
        first = max(min(self.start, length - 1 - self.high), 0)
        near = range(first, min(max(self.stop, self.low + 1), length))
        if axis.copies and not pads_alike(axis.mode, length, near, self.low, self.high):
            return range(length)
        return near


def reaches(stages: Sequence[Stage]) -> list[Reach] | None:
    """What the last stage reads of each axis that the one before pads, or None if unknown."""
    if len(stages) == 1 or symbolic(*stages[-1].layout.base, *stages[-1].layout.shape):
        return None
    windows, last = stages[-2], stages[-1].layout
    is_reshaped = last.base != windows.padded_shape
    if is_reshaped or windows.picked:
        return None
    found = []
    for axis in windows.padding:
        first, bounds = last.origin[axis.array_axis], last.bounds(axis.array_axis)
        if axis.sparse or isinstance(first, jax.Array):
            return None
        start = first - bounds.before - axis.pad[0]
        found.append(Reach(axis, start, start + bounds.extent))
    return found


def cropped(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """The same view, with only the windows built, and the padding made, that it reads.

    Say that many windows are padded by 2 at each end. A view of the first 5 positions keeps 3
    windows and the low padding. A view of the next 5 keeps no padding, so it needs no stage for it.
    """
    found = reaches(stages) if builds_windows(stages) else None  # for others, this costs a copy
    if found is None:
        return stages
    *earlier, padder, reader = stages
    windows, origin = padder.layout, list(reader.layout.origin)

    # Crop each axis of the windows, and move the reader's origin to match.
    for along in set(range(len(origin))) - {reach.axis.array_axis for reach in found}:
        bounds = reader.layout.bounds(along)
        if bounds.extent != reader.layout.base[along]:
            windows = windows.sliced(along, origin[along] - bounds.before, bounds.extent)
        origin[along] = bounds.before
    padding = []
    for reach in found:
        axis, kept, ends = reach.axis, reach.sources, (reach.low, reach.high)
        windows = windows.sliced(axis.array_axis, kept.start, len(kept))
        origin[axis.array_axis] += reach.low - axis.pad[0] - kept.start
        if any(ends):
            padding.append(replace(axis, length=len(kept), pad=ends, most_pad=ends))
    moved = replace(reader.layout, origin=tuple(origin))

    if not padding:  # the two stages are one, which may in turn read no padding of the one before
        merged = Stage(moved.through(windows), in_range=padder.in_range & reader.in_range)
        return cropped((*earlier, merged))
    # Axes that have lost their padding need not be built any more.
    padder, whole = padded(replace(padder, layout=windows), padding)
    return (*earlier, padder, replace(reader, layout=moved.through(whole.layout)))
