"""Where a view's padding goes: into a stage of its own, and out again where none of it is read.

Strides cannot pad an axis of windows that overlap, so its stage builds those windows. To build few,
a consumer takes the view in `pieces`: the middle needs no padding, and the ends need few windows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax

from jaxshape._types.dims import Dim, Shape, ceil_div, symbolic
from jaxshape._types.geometry import Axis, Geometry
from jaxshape._types.layout import Layout, Place, Stage, Stride, Viewed

# A stage may build its windows if they are no larger than its array, or have so few cells.
MOST_BUILT_CELLS = 2**12
# A view is cut into pieces if at most this share of an axis reads padding. Beyond that, the ends
# would still build most of the windows.
_MOST_PADDED_SHARE = 1 / 4


class _InnerAxis(NamedTuple):
    """An axis of the stage that pads. It is one of the view's, or of the array's passed on."""

    along: int  # the axis of the array that it runs along
    view_axis: int | None  # None if it is passed on
    stride: Stride
    start: Dim = 0  # where the view begins on it


def _entangled(layout: Layout, axes: set[int]) -> tuple[set[int], set[int]]:
    """`axes` with all that share the array's axes with them, however indirectly; and the latter."""
    while True:
        taken = {along for place in axes for along in layout.axes[place].moved}
        sharing = {place for place, axis in enumerate(layout.axes) if taken & set(axis.moved)}
        if sharing <= axes:
            return axes, taken
        axes = axes | sharing


def padded(stage: Stage, padding: Sequence[Axis]) -> tuple[Stage, Layout]:
    """Split `stage` into one that pads, and the same view of its padded result.

    The first gives an axis of its own to each padded axis of the view, and to any that shares an
    axis of the array with one. It passes the array's other axes on, with their windows unbuilt.
    """
    layout = stage.layout
    own, taken = _entangled(layout, {axis.position for axis in padding})
    whole, origin = Layout.whole(layout.base).axes, list(layout.origin)
    inner = []
    for place in sorted(own):
        axis = layout.axes[place]
        along = next((a for a, step in enumerate(axis.steps) if step != 0), 0)
        inner.append(_InnerAxis(along, place, axis))
    for along in set(range(len(whole))) - taken:
        before, extent = layout.bounds(along)
        origin[along] -= before
        if extent != 1 or any(along in axis.moved for axis in layout.axes):
            size = extent if layout.base[along] != 0 else 0
            inner.append(_InnerAxis(along, None, Stride(size, whole[along].steps), before))
    inner.sort(key=lambda entry: entry.along)

    places = [entry.view_axis for entry in inner]
    padding = [replace(axis, position=places.index(axis.position)) for axis in padding]
    first = Layout(layout.base, tuple(entry.stride for entry in inner), tuple(origin))
    lengths = tuple(axis.after_padding().length for axis in padding)
    base = Geometry(tuple(padding), 0).put(first.shape, lengths)

    def steps(place: int, axis: Stride) -> Shape:
        if place in own:
            return tuple(int(other == place) for other in places)
        return tuple(axis.steps[entry.along] if entry.view_axis is None else 0 for entry in inner)

    axes = tuple(Stride(axis.size, steps(place, axis)) for place, axis in enumerate(layout.axes))
    second = Layout(base, axes, tuple(entry.start for entry in inner))
    return Stage(first, stage.moves, tuple(padding)), second


def builds_windows(stages: Sequence[Stage]) -> bool:
    """Whether the stage before the last, in order to pad, builds more cells than its array has."""
    if len(stages) < 2:
        return False
    built, last = stages[-2].layout, stages[-1].layout
    if symbolic(*built.shape, *built.base, *last.shape) or 0 in last.shape:
        return False
    return math.prod(built.shape) > max(math.prod(built.base), MOST_BUILT_CELLS)


def _can_be_cropped(view: Viewed) -> bool:
    """Whether it `builds_windows`, and which of them the last stage reads is known."""
    if not builds_windows(view.stages):
        return False
    stage, place = view.stages[-2], view.places[-1]
    lengths = tuple(axis.padded for axis in stage.padding)
    unreshaped = view.stages[-1].layout.base == Geometry(stage.padding, 0).put(
        stage.layout.shape, lengths
    )
    fixed = place.ok is True and not any(isinstance(at, jax.Array) for at in place.origin)
    return unreshaped and fixed and not any(axis.sparse for axis in stage.padding)


def _placed(view: Viewed, stage: int) -> Layout:
    """The layout of a stage, from the origin that its place gives."""
    return replace(view.stages[stage].layout, origin=tuple(view.places[stage].origin))


def _staged(layout: Layout, place: Place, padding: tuple[Axis, ...] = ()) -> tuple[Stage, Place]:
    """The inverse of `_placed`. A traced origin may only be in the place."""
    fixed = replace(layout, origin=(0,) * len(layout.base))
    return Stage(fixed, padding=padding), place._replace(origin=layout.origin)


def sliced(view: Viewed, axis: int, first: int, count: int) -> Viewed:
    """`count` entries of one axis of `view`, from `first`."""
    stage, place = _staged(_placed(view, -1).sliced(axis, first, count, 1), view.places[-1])
    return Viewed(view.x, [*view.stages[:-1], stage], [*view.places[:-1], place])


def _composed(outer: Layout, inner: Layout) -> Layout:
    """`outer`, which is a view of what `inner` shows, as a view of the array of `inner`."""

    def through(steps: Shape) -> Shape:
        return tuple(
            sum(step * axis.steps[along] for step, axis in zip(steps, inner.axes, strict=True))
            for along in range(len(inner.base))
        )

    for at, axis in zip(outer.origin, inner.axes, strict=True):
        inner = inner.advanced(axis.steps, at)
    return inner.with_axes([Stride(axis.size, through(axis.steps)) for axis in outer.axes])


def _cells_read(last: Layout, axis: Axis) -> tuple[int, int]:
    """The range that `last` reads of a padded axis, counted from the end of the low padding."""
    before, extent = last.bounds(axis.position)
    start = last.origin[axis.position] - before - axis.pad[0]
    return start, start + extent


def cropped(view: Viewed) -> Viewed:
    """The same view, with no window built that it does not read, and no padding either."""
    if not _can_be_cropped(view):
        return view
    windows, last, padding = _placed(view, -2), _placed(view, -1), []
    origin = list(last.origin)
    for axis in view.stages[-2].padding:
        start, stop = _cells_read(last, axis)
        low, high = max(-start, 0), max(stop - axis.length, 0)
        # Keep the cells that a reflection copies: n cells of padding need n + 1 at that edge.
        first = max(min(start, axis.length - 1 - high), 0)
        end = min(max(stop, low + 1), axis.length)
        if axis.mode == "wrap" and (low or high):
            first, end = 0, axis.length
        windows = windows.sliced(axis.position, first, end - first, 1)
        origin[axis.position] += low - first - axis.pad[0]
        if low or high:
            padding.append(replace(axis, length=end - first, pad=(low, high), most_pad=(low, high)))
    last = replace(last, origin=tuple(origin))

    if padding:
        stage, windows = padded(Stage(windows), padding)
        ending = [
            _staged(stage.layout, view.places[-2], stage.padding),
            _staged(_composed(last, windows), view.places[-1]),
        ]
    else:
        ending = [_staged(_composed(last, windows), view.places[-2]._replace(fill=None))]
    stages, places = zip(*ending, strict=True)
    shorter = Viewed(view.x, [*view.stages[:-2], *stages], [*view.places[:-2], *places])
    return shorter if padding else cropped(shorter)


class Pieces(NamedTuple):
    """One `axis` of a view, cut into `spans`. Each is its first entry and their number."""

    axis: int
    spans: list[tuple[int, int]]


def pieces(view: Viewed) -> Pieces | None:
    """How to cut a `cropped` view so that most of it needs no windows built, if there is a way."""
    if not _can_be_cropped(view):
        return None
    last = _placed(view, -1)
    for axis in view.stages[-2].padding:
        along = last.longest_first(last.running_along(axis.position))
        if not along or axis.mode == "wrap":  # whose ends would each need both ends of the axis
            continue
        size, step = last.shape[along[0]], last.axes[along[0]].steps[axis.position]
        start, stop = _cells_read(last, axis)
        # How many entries at each end read padding.
        ends = [ceil_div(max(cells, 0), abs(step)) for cells in (-start, stop - axis.length)]
        head, tail = ends if step > 0 else ends[::-1]
        if 0 < head + tail <= size * _MOST_PADDED_SHARE:
            spans = (0, head), (head, size - head - tail), (size - tail, tail)
            return Pieces(along[0], [(first, count) for first, count in spans if count])
    return None
