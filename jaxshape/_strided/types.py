"""Which cells of an array a strided view shows: integer arithmetic, with no data.

The view's axes are its labels, numbered from 0, so as not to be confused with the array's. Windows
of 3, a step of 2 apart, along the rows of a (4, 7) array have three labels:

    label    size    steps
    0        4       (1, 0)    the row
    1        3       (0, 2)    the position: which window
    2        3       (0, 1)    the tap: which cell of it
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import jax

from jaxshape._types.dims import Axes, Dim, Shape, symbolic
from jaxshape._types.values import Index

Amount = TypeVar("Amount", Dim, Index)
Mark = TypeVar("Mark")  # of an axis, such as the mesh axes that split it


class Stride(NamedTuple):
    """One label of a view: `size` cells, each `steps` from the last along the array's axes."""

    size: Dim
    steps: Shape

    @property
    def array_axes(self) -> list[int]:
        """The array's axes that it runs along: two or more for a diagonal, none for a broadcast."""
        return [axis for axis, step in enumerate(self.steps) if step != 0 and self.size != 1]

    def scaled(self, size: Dim, factor: Dim) -> "Stride":
        """`size` cells along the same line, `factor` times as far apart."""
        return Stride(size, tuple(factor * step for step in self.steps))


class Bounds(NamedTuple):
    """The cells that a view spans along one axis of its array."""

    before: Dim  # how many lie before its first cell
    extent: Dim


def row_major(shape: Shape, steps: Sequence[Amount]) -> Amount:
    """The distance that `steps` make in a flattened array of `shape`."""
    distance: Amount = 0
    for length, step in zip(shape, steps, strict=True):
        distance = distance * length + step
    return distance


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layout:
    """A view of an array of shape `base`, whose first cell is at `origin`.

    Steps are kept for each axis of the array, not summed into one stride, so that the array is
    never flattened: axes that the view leaves alone keep their sharding.
    """

    base: Shape = field(metadata={"static": True})
    strides: tuple[Stride, ...] = field(metadata={"static": True})  # one for each label
    origin: tuple[Index, ...]

    @classmethod
    def whole(cls, shape: Shape) -> "Layout":
        """The view that shows an array as it is."""
        strides = (Stride(size, unit_step(len(shape), axis)) for axis, size in enumerate(shape))
        return cls(shape, tuple(strides), (0,) * len(shape))

    @classmethod
    def having(cls, labels: Axes, sizes: Shape) -> "Layout":
        """A view with a label for each of `sizes`, of an array whose axes are just `labels`."""
        return cls.whole(tuple(sizes[label] for label in labels)).relabelled(labels, sizes)

    @classmethod
    def flat(cls, total: Dim, shape: Shape, strides: Shape, offset: Index) -> "Layout":
        """A view of a flattened array."""
        each = (Stride(size, (stride,)) for size, stride in zip(shape, strides, strict=True))
        return cls((total,), tuple(each), (offset,))

    @property
    def shape(self) -> Shape:
        """The view's shape: the size of each label."""
        return tuple(stride.size for stride in self.strides)

    @property
    def is_empty(self) -> bool:
        """Whether the view or its array has no cells."""
        return 0 in self.shape or 0 in self.base

    @property
    def is_traced(self) -> bool:
        """Whether only the device knows the origin."""
        return any(isinstance(start, jax.Array) for start in self.origin)

    @property
    def crowded(self) -> bool:
        """Whether two labels run along one axis of the array, or one runs along none."""
        each = [stride.array_axes for stride in self.strides if stride.size != 1]
        every = [along for array_axes in each for along in array_axes]
        return [] in each or len(every) > len(set(every))

    def running_along(self, along: int) -> list[int]:
        """The labels that run along one axis of the array."""
        return [label for label, stride in enumerate(self.strides) if along in stride.array_axes]

    def label_of_whole(self, along: int) -> int | None:
        """The label that shows one axis of the array as it is, if any does."""
        whole = Layout.whole(self.base).strides[along]
        return self.strides.index(whole) if whole in self.strides else None

    def inherited(
        self, shape: Shape, marks: Sequence[Mark], heir: Callable[[int], int | None]
    ) -> list[Mark | None]:
        """For each label, the one of `marks` that it has as the `heir` of an axis of an array."""
        found: list[Mark | None] = [None] * len(self.strides)
        if self.base == shape:  # or else the array is reshaped first
            for along, mark in enumerate(marks):
                if (label := heir(along)) is not None:
                    found[label] = mark
        return found

    def longest_first(self, labels: Iterable[int]) -> list[int]:
        """Some labels by their sizes, and in their order where those are equal.

        A symbol counts as longer than any number.
        """

        def length(label: int) -> float:
            size = self.strides[label].size
            return math.inf if symbolic(size) else size

        return sorted(sorted(labels), key=length, reverse=True)

    def bounds(self, along: int) -> Bounds:
        """What the view spans along one axis of the array."""
        strides = [self.strides[label] for label in self.running_along(along)]
        distances = [(one.size - 1) * one.steps[along] for one in strides if one.size != 0]
        before = -sum(jax.core.min_dim(distance, 0) for distance in distances)
        return Bounds(before, extent=1 + sum(distances) + 2 * before)

    def still(self, size: Dim) -> Stride:
        """A label of `size` that repeats one cell."""
        return Stride(size, (0,) * len(self.base))

    def with_strides(self, strides: Sequence[Stride]) -> "Layout":
        """The view with other labels, from the same first cell."""
        return replace(self, strides=tuple(strides))

    def picking(self, labels: Iterable[int]) -> "Layout":
        """The view with only `labels`, in their order."""
        return self.with_strides([self.strides[label] for label in labels])

    def without_broadcasts(self) -> "Layout":
        """The view without the labels that run along no axis of the array."""
        return self.with_strides([stride for stride in self.strides if stride.array_axes])

    def advanced(self, steps: Shape, count: Index) -> "Layout":
        """The view with its first cell moved `count` times by `steps`."""
        pairs = zip(self.origin, steps, strict=True)
        origin = tuple(start if step == 0 else start + count * step for start, step in pairs)
        return replace(self, origin=origin)

    def batched(self, length: Dim, size: Dim) -> "Layout":
        """The view with a new first label of `size`, on a new first axis of that length or of 1."""
        strides = (Stride(stride.size, (0, *stride.steps)) for stride in self.strides)
        new = Stride(size, (1 if length == size else 0, *(0,) * len(self.base)))
        return Layout((length, *self.base), (new, *strides), (0, *self.origin))

    def sliced(self, label: int, first: Index, count: Dim, step: int = 1) -> "Layout":
        """The view with `count` cells of `label`, `step` apart from `first`."""
        strides = list(self.strides)
        strides[label] = self.strides[label].scaled(count, step)
        return self.advanced(self.strides[label].steps, first).with_strides(strides)

    def flipped(self, labels: Sequence[int]) -> "Layout":
        """The view with `labels` reversed."""
        layout = self
        for label in labels:
            size = self.strides[label].size
            layout = layout.sliced(label, jax.core.max_dim(size - 1, 0), size, step=-1)
        return layout

    def diagonal(self, labels: tuple[int, int], starts: tuple[Dim, Dim], size: Dim) -> "Layout":
        """The view with two labels replaced by their diagonal, which goes last."""
        one, other = (self.strides[label].steps for label in labels)
        rest = [stride for label, stride in enumerate(self.strides) if label not in labels]
        both = Stride(size, tuple(map(operator.add, one, other)))
        return self.advanced(one, starts[0]).advanced(other, starts[1]).with_strides([*rest, both])

    def collapsed(self, first: int, stop: int) -> "Layout":
        """The same view, of the array with its axes from `first` to `stop` as one."""

        def merged(steps: tuple[Amount, ...]) -> tuple[Amount, ...]:
            entries = list(steps)
            entries[first:stop] = [row_major(self.base[first:stop], steps[first:stop])]
            return tuple(entries)

        base = (*self.base[:first], math.prod(self.base[first:stop]), *self.base[stop:])
        strides = tuple(Stride(stride.size, merged(stride.steps)) for stride in self.strides)
        return Layout(base, strides, merged(self.origin))

    def without_diagonals(self) -> "Layout":
        """The same view, with the array's axes merged where one label runs along several."""
        for stride in self.strides:
            if len(along := stride.array_axes) > 1:
                return self.collapsed(along[0], along[-1] + 1).without_diagonals()
        return self

    def relabelled(self, labels: Axes, sizes: Shape) -> "Layout":
        """The view with a label for each of `sizes`, among which its own become `labels`."""
        strides = [self.still(size) for size in sizes]
        for label, stride in zip(labels, self.strides, strict=True):
            if stride.array_axes:  # a repeated label is a diagonal
                steps = tuple(map(operator.add, strides[label].steps, stride.steps))
                strides[label] = Stride(stride.size, steps)
        return self.with_strides(strides)

    def through(self, inner: "Layout") -> "Layout":
        """This view, which is of what `inner` shows, as a view of the array of `inner`."""

        def composed(steps: Shape) -> Shape:
            return tuple(
                sum(
                    step * stride.steps[along]
                    for step, stride in zip(steps, inner.strides, strict=True)
                )
                for along in range(len(inner.base))
            )

        moved = inner
        for start, stride in zip(self.origin, inner.strides, strict=True):
            moved = moved.advanced(stride.steps, start)
        return moved.with_strides(
            [Stride(stride.size, composed(stride.steps)) for stride in self.strides]
        )


def unit_step(rank: int, axis: int) -> Shape:
    """The steps that move by one cell along `axis`."""
    return tuple(1 if other == axis else 0 for other in range(rank))
