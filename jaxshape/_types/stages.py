"""Where a view's padding goes: into a stage of its own, and out again where none of it is read.

Strides cannot pad an axis of windows that overlap, so a stage that does would build those windows.
So a consumer has them `cropped` to what it reads, or gathers just that, and `cuts` keeps it small.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax

from jaxshape._types.dims import Dim, Shape, symbolic
from jaxshape._types.geometry import Axis, Geometry
from jaxshape._types.layout import Layout, Place, Stage, Stride, Viewed

# A stage may build its windows if they are no larger than its array, or have so few cells.
MOST_BUILT_CELLS = 2**16
# Windows are gathered, and not built, if there are this many times more than are read.
_LEAST_SPARED = 2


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


def built_cells(stages: Sequence[Stage]) -> int:
    """The most cells that any stage would build in order to pad, or 0 if none builds windows."""
    *earlier, last = stages
    dims = [n for stage in stages for n in (*stage.layout.base, *stage.layout.shape)]
    if not earlier or symbolic(*dims) or 0 in dims:
        return 0
    layouts = [stage.layout for stage in earlier]
    if all(math.prod(a.shape) <= max(math.prod(a.base), MOST_BUILT_CELLS) for a in layouts):
        return 0
    return max(math.prod(shape) for shape in (*(a.shape for a in layouts), last.layout.base))


def gathers(stages: Sequence[Stage], read: int) -> bool:
    """Whether to gather the `read` cells that are wanted, and not to build every stage."""
    built = built_cells(stages)
    return built != 0 and built >= _LEAST_SPARED * read


class Compact(NamedTuple):
    """A layout as two: `cells` shows a small array, and `reading` shows the same values of that."""

    cells: Layout
    reading: Layout


def compact(layout: Layout) -> Compact:
    """`layout`, with overlapping windows left for `reading`. Its sizes are not symbolic."""
    cells = layout.with_axes([])
    # For each axis of `cells`: the step that each axis of the view takes along it.
    columns: list[dict[int, int]] = []
    for along in range(len(layout.base)):
        places = [place for place, axis in enumerate(layout.axes) if axis.moved[:1] == [along]]
        steps = {p: layout.axes[p].steps[along] for p in places if len(layout.axes[p].moved) == 1}
        unit = math.gcd(*steps.values())
        reach = [(layout.shape[place] - 1) * step // unit for place, step in steps.items()]
        length = 1 + sum(map(abs, reach))
        if length < math.prod(layout.shape[place] for place in steps):  # windows that overlap
            line = Layout.whole(layout.base).axes[along].scaled(length, unit)
            cells = cells.advanced(line.steps, sum(min(distance, 0) for distance in reach))
            cells = cells.with_axes([*cells.axes, line])
            columns.append({place: step // unit for place, step in steps.items()})
            places = [place for place in places if place not in steps]
        for place in places:
            cells = cells.with_axes([*cells.axes, layout.axes[place]])
            columns.append({place: 1})
    axes = tuple(
        Stride(size, tuple(column.get(place, 0) for column in columns))
        for place, size in enumerate(layout.shape)
    )
    unplaced = Layout(cells.shape, axes, (0,) * len(columns))
    origin = tuple(unplaced.bounds(along)[0] for along in range(len(columns)))
    return Compact(cells, replace(unplaced, origin=origin))


def read_cells(layout: Layout) -> int:
    """How many cells a consumer of `layout` gathers."""
    return math.prod(compact(layout).cells.shape)


def placed(stage: Stage, place: Place) -> Layout:
    """The layout of a stage, from the origin that its place gives."""
    return replace(stage.layout, origin=tuple(place.origin))


def with_last(view: Viewed, layout: Layout) -> Viewed:
    """`view` with another last layout, whose origin may be traced."""
    stage = Stage(replace(layout, origin=(0,) * len(layout.base)))
    place = view.places[-1]._replace(origin=layout.origin)
    return Viewed(view.x, [*view.stages[:-1], stage], [*view.places[:-1], place])


def last_of(view: Viewed) -> Layout:
    """The last layout of `view`, whose origin may be traced."""
    return placed(view.stages[-1], view.places[-1])


def composed(outer: Layout, inner: Layout) -> Layout:
    """`outer`, which is a view of what `inner` shows, as a view of the array of `inner`."""

    def through(steps: Shape) -> Shape:
        return tuple(
            sum(step * axis.steps[along] for step, axis in zip(steps, inner.axes, strict=True))
            for along in range(len(inner.base))
        )

    for at, axis in zip(outer.origin, inner.axes, strict=True):
        inner = inner.advanced(axis.steps, at)
    return inner.with_axes([Stride(axis.size, through(axis.steps)) for axis in outer.axes])


class Overhang(NamedTuple):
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


def overhangs(view: Viewed) -> list[Overhang] | None:
    """What a view of built windows reads of each padded axis, or None where that is not known."""
    if not built_cells(view.stages):
        return None
    stage, last = view.stages[-2], last_of(view)
    if last.base != stage.padded_shape:  # it was reshaped
        return None
    found = []
    for axis in stage.padding:
        if axis.sparse or isinstance(last.origin[axis.position], jax.Array):
            return None
        before, extent = last.bounds(axis.position)
        start = last.origin[axis.position] - before - axis.pad[0]
        found.append(Overhang(axis, start, start + extent))
    return found


def _sources(read: Overhang) -> range:
    """The cells of an axis that must stay, for what is `read` to show the same."""
    length = read.axis.length
    if read.axis.mode == "wrap" and (read.low or read.high):
        return range(length)
    # A reflection of n cells copies from the n + 1 at that edge.
    first = max(min(read.start, length - 1 - read.high), 0)
    return range(first, min(max(read.stop, read.low + 1), length))


def cropped(view: Viewed) -> Viewed:
    """The same view, with no windows built beyond those that it reads, and no padding either."""
    reads = overhangs(view)
    if reads is None:
        return view
    windows, last = placed(view.stages[-2], view.places[-2]), last_of(view)
    origin, padding = list(last.origin), []
    for along in set(range(len(origin))) - {read.axis.position for read in reads}:
        before, extent = last.bounds(along)
        if extent != last.base[along]:
            windows = windows.sliced(along, origin[along] - before, extent, 1)
        origin[along] = before
    for read in reads:
        axis, kept, ends = read.axis, _sources(read), (read.low, read.high)
        windows = windows.sliced(axis.position, kept.start, len(kept), 1)
        origin[axis.position] += read.low - kept.start - axis.pad[0]
        if any(ends):
            padding.append(replace(axis, length=len(kept), pad=ends, most_pad=ends))
    last = replace(last, origin=tuple(origin))

    shorter = Viewed(view.x, view.stages[:-1], view.places[:-1])
    if not padding:
        place = view.places[-2]._replace(ok=view.places[-2].ok & view.places[-1].ok, fill=None)
        shorter = shorter._replace(places=[*view.places[:-2], place])
        return cropped(with_last(shorter, composed(last, windows)))
    stage, windows = padded(Stage(windows), padding)
    shorter = with_last(shorter, stage.layout)
    stages = [*shorter.stages[:-1], shorter.stages[-1]._replace(padding=stage.padding)]
    whole = Viewed(view.x, [*stages, view.stages[-1]], [*shorter.places, view.places[-1]])
    return with_last(whole, composed(last, windows))
