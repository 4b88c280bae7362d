"""Which cells of an array a strided view shows: integer arithmetic, with no data."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxshape._types.dims import Dim, Shape, at_least, symbolic
from jaxshape._types.geometry import Axis, Geometry
from jaxshape._types.span import Span


class Stride(NamedTuple):
    """One axis of a view: `size` cells, each `steps` from the last along the array's axes."""

    size: Dim
    steps: Shape

    @property
    def moved(self) -> list[int]:
        """The array's axes that it runs along: two or more for a diagonal, none for a broadcast."""
        return [axis for axis, step in enumerate(self.steps) if step != 0 and self.size != 1]

    def scaled(self, size: Dim, factor: Dim) -> "Stride":
        """`size` cells along the same line, `factor` times as far apart."""
        return Stride(size, tuple(factor * step for step in self.steps))


@dataclass(frozen=True)
class Layout:
    """A view of an array of shape `base`, whose first cell is at `origin`.

    Steps are kept for each axis of the array, not summed into one stride, so that the array is
    never flattened: axes that the view leaves alone keep their sharding.
    """

    base: Shape
    axes: tuple[Stride, ...]
    origin: Shape

    @classmethod
    def whole(cls, shape: Shape) -> "Layout":
        """The view that shows an array as it is."""
        rank = len(shape)
        axes = (
            Stride(n, tuple(int(a == axis) for a in range(rank))) for axis, n in enumerate(shape)
        )
        return cls(shape, tuple(axes), (0,) * rank)

    @classmethod
    def flat(cls, total: Dim, shape: Shape, strides: Shape, offset: Dim) -> "Layout":
        """A view of a flattened array."""
        axes = (Stride(size, (stride,)) for size, stride in zip(shape, strides, strict=True))
        return cls((total,), tuple(axes), (offset,))

    @property
    def shape(self) -> Shape:
        """The view's shape."""
        return tuple(axis.size for axis in self.axes)

    def row_major(self, steps: Shape) -> Dim:
        """The distance that `steps` make in the flattened array."""
        distance = 0
        for length, step in zip(self.base, steps, strict=True):
            distance = distance * length + step
        return distance

    def with_axes(self, axes: Sequence[Stride]) -> "Layout":
        """The view with other axes, from the same first cell."""
        return replace(self, axes=tuple(axes))

    def advanced(self, steps: Shape, count: Dim) -> "Layout":
        """The view with its first cell moved `count` times by `steps`."""
        pairs = zip(self.origin, steps, strict=True)
        return replace(
            self, origin=tuple(at if step == 0 else at + count * step for at, step in pairs)
        )

    def batched(self, length: Dim, size: Dim) -> "Layout":
        """The view with a new leading axis of `size`, of an array with one of `length`, or of 1."""
        axes = (Stride(axis.size, (0, *axis.steps)) for axis in self.axes)
        new = Stride(size, (int(length == size), *(0,) * len(self.base)))
        return Layout((length, *self.base), (new, *axes), (0, *self.origin))

    def sliced(self, position: int, first: Dim, count: Dim, step: int) -> "Layout":
        """The view with `count` cells of the axis at `position`, `step` apart from `first`."""
        axes = list(self.axes)
        axes[position] = self.axes[position].scaled(count, step)
        return self.advanced(self.axes[position].steps, first).with_axes(axes)

    def flipped(self, positions: Sequence[int]) -> "Layout":
        """The view with the axes at `positions` reversed."""
        layout, axes = self, list(self.axes)
        for position in positions:
            axis = axes[position]
            layout = layout.advanced(axis.steps, jax.core.max_dim(axis.size - 1, 0))
            axes[position] = axis.scaled(axis.size, -1)
        return layout.with_axes(axes)

    def diagonal(self, positions: tuple[int, int], starts: Shape, size: Dim) -> "Layout":
        """The view with two axes replaced by their diagonal, which goes last."""
        one, other = (self.axes[position].steps for position in positions)
        rest = [axis for position, axis in enumerate(self.axes) if position not in positions]
        both = Stride(size, tuple(a + b for a, b in zip(one, other, strict=True)))
        return self.advanced(one, starts[0]).advanced(other, starts[1]).with_axes([*rest, both])

    def collapsed(self, first: int, stop: int) -> "Layout":
        """The same view, of the array with its axes from `first` to `stop` as one."""

        def merged(steps: Shape) -> Shape:
            distance = Layout(self.base[first:stop], (), ()).row_major(steps[first:stop])
            return (*steps[:first], distance, *steps[stop:])

        base = (*self.base[:first], math.prod(self.base[first:stop]), *self.base[stop:])
        axes = tuple(Stride(axis.size, merged(axis.steps)) for axis in self.axes)
        return Layout(base, axes, merged(self.origin))

    def without_diagonals(self) -> "Layout":
        """The same view, with the array's axes merged where one of its own runs along several."""
        for axis in self.axes:
            if len(axis.moved) > 1:
                return self.collapsed(axis.moved[0], axis.moved[-1] + 1).without_diagonals()
        return self

    def labelled(self, labels: Shape, sizes: Shape) -> "Layout":
        """The view with an axis for each of `sizes`, to which `labels` assign its own."""
        axes = [Stride(size, (0,) * len(self.base)) for size in sizes]
        for label, axis in zip(labels, self.axes, strict=True):
            if axis.moved:  # a repeated label is a diagonal
                axes[label] = Stride(
                    axis.size, tuple(map(operator.add, axes[label].steps, axis.steps))
                )
        return self.with_axes(axes)

    def running_along(self, along: int) -> list[int]:
        """The view's axes that run along one of the array's."""
        return [place for place, axis in enumerate(self.axes) if along in axis.moved]

    def longest_first(self, places: Iterable[int]) -> list[int]:
        """Some of the view's axes by their sizes, and in their order where those are equal.

        A symbol counts as longer than any number.
        """

        def length(place: int) -> float:
            size = self.axes[place].size
            return math.inf if symbolic(size) else size

        return sorted(sorted(places), key=length, reverse=True)

    def bounds(self, along: int) -> tuple[Dim, Dim]:
        """How far before its first cell it reaches on an axis of the array, and its extent."""
        moves = [(axis.size - 1) * axis.steps[along] for axis in self.axes if along in axis.moved]
        before = -sum(jax.core.min_dim(move, 0) for move in moves)
        return before, 1 + sum(moves) + 2 * before

    @property
    def crowded(self) -> bool:
        """Whether two of its axes run along one of the array's, or one runs along none."""
        moved = [axis.moved for axis in self.axes if axis.size != 1]
        return [] in moved or sum(map(len, moved)) > len({along for m in moved for along in m})

    def repeats(self) -> bool:
        """Whether some cell is shown twice; with symbolic sizes, whether that may be so."""
        if 0 in self.shape:
            return False
        axes = [axis for axis in self.axes if axis.size != 1]
        # An axis that alone runs along some axis of the array tells its own cells apart.
        while alone := [
            axis
            for axis in axes
            if any(sum(moved in other.moved for other in axes) == 1 for moved in axis.moved)
        ]:
            axes.remove(alone[0])
        if any(symbolic(*axis.steps) for axis in axes):
            return not _nested([(axis.size, self.row_major(axis.steps)) for axis in axes])
        return bool(axes) and _collides(axes)


def _nested(axes: list[tuple[Dim, Dim]]) -> bool:
    """Whether the (size, stride) pairs have an order in which each strides past all before it."""
    span = 0
    while axes:
        clear = [axis for axis in axes if at_least(axis[1], span + 1)]
        inner = [a for a in clear if all(at_least(b[1], a[1]) for b in axes)]
        if not inner:
            return False
        axes.remove(inner[0])
        span += (inner[0][0] - 1) * inner[0][1]
    return True


def _collides(axes: Sequence[Stride]) -> bool:
    """Solve for two equal cells exactly, with NumPy's test for shared memory on unread views."""
    steps = np.array([axis.steps for axis in axes], dtype=np.int64)
    # A collision that needs a symbolic size to be large shows at this size already.
    large = int(abs(steps).sum()) * (1 + sum(a.size for a in axes if not symbolic(a.size))) + 2
    sizes = np.array([large if symbolic(axis.size) else axis.size for axis in axes])
    extents = (sizes - 1) @ abs(steps) + 1
    strides = abs(steps @ (np.cumprod(extents[::-1])[::-1] // extents))
    order = np.argsort(-strides)
    cells = np.lib.stride_tricks.as_strided(np.zeros(1, np.int8), sizes[order], strides[order])
    while cells.ndim:
        if np.shares_memory(cells[:1], cells[1:]):
            return True
        cells = cells[0, ...]
    return False


class Stage(NamedTuple):
    """One step of a view: what `layout` shows, with any `padding`, is the next one's array.

    Each of `moves` is an index that only the device can settle, with the steps of its axis. The
    values that go with a stage are its `Place`.
    """

    layout: Layout
    moves: tuple[tuple[Span, Shape], ...] = ()
    padding: tuple[Axis, ...] = ()

    @property
    def padded_shape(self) -> Shape:
        """The shape of the array that it gives the next stage."""
        lengths = tuple(axis.after_padding().length for axis in self.padding)
        return Geometry(self.padding, 0).put(self.layout.shape, lengths)


class Place(NamedTuple):
    """A stage's first cell, whether its indices are in range, and the value to pad with."""

    origin: Any
    ok: Any
    fill: Any


class Viewed(NamedTuple):
    """An array, and a view of it."""

    x: jax.Array
    stages: Sequence[Stage]
    places: Sequence[Place]

    @classmethod
    def of(cls, x: jax.Array, layout: Layout) -> "Viewed":
        """The view that has one stage."""
        return cls(x, [Stage(layout)], [Place(layout.origin, True, None)])

    @property
    def shape(self) -> Shape:
        """The view's shape."""
        return self.stages[-1].layout.shape

    @property
    def certain(self) -> bool:
        """Whether every index is known to be in range."""
        return all(place.ok is True for place in self.places)

    @property
    def plain(self) -> bool:
        """Whether it shows the array as it is."""
        layout = self.stages[0].layout
        whole = layout.axes == Layout.whole(self.x.shape).axes and layout.base == (
            self.x.shape or (1,)
        )
        return len(self.stages) == 1 and self.certain and whole
