"""The one description of where windows lie. The plan builds it; kernels trust it."""

import math
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jaxshape._geometry.pad_modes import COPYING
from jaxshape._types.dims import Axes, Dim, Ends, Shape

Indices = TypeVar("Indices", jax.Array, np.ndarray)


class Source(NamedTuple, Generic[Indices]):
    """The `cell` of an axis that a padded one shows, if it is `inside` and shows no constant."""

    cell: Indices
    inside: Indices | bool


@dataclass(frozen=True)
class Axis:
    """Windows along one axis of an array.

    The axis is cropped, then padded, and window `i` starts at cell `i * step` of what results. With
    a length of 5, a pad of (1, 1), a size of 3 and a step of 2, where "." is padding:

        padded axis    . a b c d e .
        window 0       . a b
        window 1           b c d
        window 2               d e .
    """

    array_axis: int
    length: Dim  # before cropping and padding
    count: Dim  # of windows
    size: int = 1  # the cells, or taps, in a window
    step: int = 1
    dilation: int = 1  # the distance from one tap to the next
    crop: tuple[int, int] = (0, 0)
    pad: Ends = (0, 0)
    most_pad: tuple[int, int] = (0, 0)  # a fixed bound on `pad`, which may be symbolic
    mode: str = "constant"
    back: Dim = 0  # the last window starts this much earlier, to end at the edge

    # The rest keep the cost of vast padding down.
    sparse: bool = False  # the windows read so little of it that only their own cells are made
    # To a reduction, a window also holds its first `period` cells `repeats[0]` times more before
    # it, and its last cell `repeats[1]` times more after it.
    repeats: tuple[int, int] = (0, 0)
    period: int = 1

    @property
    def extent(self) -> int:
        """The distance that one window spans."""
        return (self.size - 1) * self.dilation + 1

    @property
    def cells(self) -> int:
        """The cells in a window, with those that repeat."""
        return self.size + self.repeats[0] * self.period + self.repeats[1]

    @property
    def kept(self) -> Dim:
        """The length after cropping."""
        return self.length - sum(self.crop)

    @property
    def padded(self) -> Dim:
        """The length after cropping and padding."""
        return self.kept + sum(self.pad)

    @property
    def even_count(self) -> Dim:
        """How many windows lie one step apart: all, or all but one that is shifted back."""
        return self.count if self.back == 0 else self.count - 1

    @property
    def last(self) -> Dim:
        """Where the last window starts."""
        return (self.count - 1) * self.step - self.back

    @property
    def reach(self) -> Dim:
        """Where the last window ends."""
        return self.last + self.extent

    @property
    def gapped(self) -> bool:
        """Whether cells before `reach` may lie in no window."""
        return self.dilation > 1 or self.step > self.size

    @property
    def overlapping(self) -> bool:
        """Whether a cell may lie in two windows."""
        return self.count != 1 and (self.step < self.extent or self.back != 0)

    @property
    def copies(self) -> bool:
        """Whether it has padding that shows cells of the array."""
        return self.pad != (0, 0) and self.mode in COPYING

    @property
    def ring(self) -> int | None:
        """After how many cells the padded axis repeats itself, if it does."""
        ring = COPYING[self.mode].ring if self.copies else None
        return ring(self.kept) if ring else None

    def starts(self, windows: Indices) -> Indices:
        """Where the windows with these numbers start."""
        if self.count == 1:
            return windows * 0
        evenly = windows * self.step
        return evenly if self.back == 0 else evenly.clip(max=self.last)

    def source(self, cells: Indices) -> "Source[Indices]":
        """Where `cells` come from, of the axis that `after_padding` describes."""
        if self.sparse:
            cells = self.starts(cells // self.size) + cells % self.size * self.dilation
        cells = cells - self.pad[0]
        if self.copies:
            return Source(COPYING[self.mode].source(cells, self.kept), True)
        return Source(cells.clip(0, self.kept - 1), (cells >= 0) & (cells < self.kept))

    def after_padding(self) -> "Axis":
        """The same windows, on an array that is cropped and padded already."""
        bare = replace(self, crop=(0, 0), pad=(0, 0), most_pad=(0, 0), sparse=False)
        if self.sparse:
            return replace(bare, length=self.count * self.size, step=self.size, dilation=1, back=0)
        return replace(bare.simplified(), length=self.padded)

    def simplified(self) -> "Axis":
        """The same windows, without a step or a dilation that is never taken, and may be huge."""
        axis = replace(self, dilation=1) if self.size == 1 else self
        if self.count == 2 and self.back != 0:
            return replace(axis, step=self.last, back=0)
        return replace(axis, step=axis.extent) if self.count == 1 else axis


@dataclass(frozen=True)
class Geometry:
    """Windows along `axes`. In the array of windows, the axes of taps start at `taps_at`."""

    axes: tuple[Axis, ...]
    taps_at: int = 0

    @property
    def sizes(self) -> Shape:
        """The shape of one window."""
        return tuple(axis.size for axis in self.axes)

    @property
    def cells(self) -> int:
        """The cells in one window, with those that repeat."""
        return math.prod(axis.cells for axis in self.axes)

    @property
    def counts(self) -> Shape:
        """The number of windows along each axis."""
        return tuple(axis.count for axis in self.axes)

    @property
    def lengths(self) -> Shape:
        """The array's length along each axis."""
        return tuple(axis.length for axis in self.axes)

    @property
    def array_axes(self) -> Axes:
        """The windowed axes."""
        return tuple(axis.array_axis for axis in self.axes)

    @property
    def shares(self) -> bool:
        """Whether the windows may show a cell of the array more than once."""
        return any(axis.overlapping or axis.copies for axis in self.axes)

    @property
    def evenly_spaced(self) -> bool:
        """Whether the windows lie one step apart on the padded array, with none shifted back."""
        return all(axis.back == 0 and not axis.sparse for axis in self.axes)

    @property
    def repeats_cells(self) -> bool:
        """Whether a window has `Axis.repeats`, or is a window of windows along one axis."""
        return self.cells != math.prod(self.sizes) or len(set(self.array_axes)) < len(self.axes)

    @property
    def reads(self) -> float:
        """About how many windows hold each cell."""
        return math.prod(axis.size / axis.step for axis in self.axes if axis.overlapping)

    def put(self, shape: Shape, dims: Shape) -> Shape:
        """`shape` with `dims` on the windowed axes."""
        new = dict(zip(self.array_axes, dims, strict=True))
        return tuple(new.get(axis, dim) for axis, dim in enumerate(shape))

    def has_taps_last(self, windows: Shape) -> bool:
        """Whether no channels lie behind the taps, in windows of this shape."""
        return math.prod(windows[self.taps_at + len(self.axes) :]) == 1

    def unfolded(self, shape: Shape) -> Shape:
        """The shape of the windows of an array of `shape`."""
        counted = self.put(shape, self.counts)
        return (*counted[: self.taps_at], *self.sizes, *counted[self.taps_at :])

    def folded(self, shape: Shape) -> Shape:
        """The shape of the array that has windows of `shape`."""
        return self.put(
            (*shape[: self.taps_at], *shape[self.taps_at + len(self.axes) :]), self.lengths
        )

    def after_padding(self) -> "Geometry":
        """The same windows, on an array that is cropped and padded already."""
        return Geometry(tuple(axis.after_padding() for axis in self.axes), self.taps_at)

    def with_axis(self, axis: Axis) -> "Geometry":
        """This geometry with `axis` in the place of the one along the same axis."""
        axes = tuple(axis if old.array_axis == axis.array_axis else old for old in self.axes)
        return Geometry(axes, self.taps_at)

    def batched(self) -> "Geometry":
        """The same windows, behind a new leading axis."""
        axes = tuple(replace(axis, array_axis=axis.array_axis + 1) for axis in self.axes)
        return Geometry(axes, self.taps_at + 1)
