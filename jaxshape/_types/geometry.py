"""The one description of where windows lie. The plan builds it; kernels trust it."""

import math
from dataclasses import dataclass, replace

from jaxshape._types.dims import Dim, Shape


@dataclass(frozen=True)
class Axis:
    """Windows along one axis.

    Of the axis's `length` cells, `crop` are cut from the two ends, then `pad` are added by `mode`.
    Window `i` starts at cell `i * step` of what results, except the last, which starts `back`
    earlier. `pad` can be symbolic when `length` is; `most_pad` is then a fixed bound on it.

    Two fields keep the cost of vast padding down. If `sparse`, the windows read so little of the
    padded axis that only their own cells are made. And to a reduction, a window also holds its
    first `period` cells `repeats[0]` times more before it, and its last `repeats[1]` more after.
    """

    position: int
    length: Dim
    count: Dim
    size: int = 1
    step: int = 1
    dilation: int = 1
    crop: tuple[int, int] = (0, 0)
    pad: tuple[Dim, Dim] = (0, 0)
    most_pad: tuple[int, int] = (0, 0)
    mode: str = "constant"
    back: Dim = 0
    sparse: bool = False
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
        return self.pad != (0, 0) and self.mode not in ("constant", "omit")

    @property
    def ring(self) -> int:
        """After how many cells reflected or wrapped padding repeats itself."""
        return max(
            {"reflect": 2 * self.kept - 2, "symmetric": 2 * self.kept}.get(self.mode, self.kept), 1
        )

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
    """Windows along `axes`. In the array of windows, their own axes start at position `at`."""

    axes: tuple[Axis, ...]
    at: int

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
    def positions(self) -> tuple[int, ...]:
        """The windowed axes."""
        return tuple(axis.position for axis in self.axes)

    @property
    def shares(self) -> bool:
        """Whether the windows may show a cell of the array more than once."""
        return any(axis.overlapping or axis.copies for axis in self.axes)

    @property
    def evenly_spaced(self) -> bool:
        """Whether the windows lie one step apart on the padded array, with none shifted back."""
        return all(axis.back == 0 and not axis.sparse for axis in self.axes)

    @property
    def reads(self) -> float:
        """About how many windows hold each cell."""
        return math.prod(axis.size / axis.step for axis in self.axes if axis.overlapping)

    def put(self, shape: Shape, dims: Shape) -> Shape:
        """`shape` with `dims` on the windowed axes."""
        new = dict(zip(self.positions, dims, strict=True))
        return tuple(new.get(position, dim) for position, dim in enumerate(shape))

    def unfolded(self, shape: Shape) -> Shape:
        """The shape of the windows of an array of `shape`."""
        counted = self.put(shape, self.counts)
        return (*counted[: self.at], *self.sizes, *counted[self.at :])

    def folded(self, shape: Shape) -> Shape:
        """The shape of the array that has windows of `shape`."""
        return self.put((*shape[: self.at], *shape[self.at + len(self.axes) :]), self.lengths)

    def after_padding(self) -> "Geometry":
        """The same windows, on an array that is cropped and padded already."""
        return Geometry(tuple(axis.after_padding() for axis in self.axes), self.at)

    def with_axis(self, axis: Axis) -> "Geometry":
        """This geometry with `axis` in the place of the one at its position."""
        axes = tuple(axis if old.position == axis.position else old for old in self.axes)
        return Geometry(axes, self.at)

    def batched(self) -> "Geometry":
        """The same windows, behind a new leading axis."""
        axes = tuple(replace(axis, position=axis.position + 1) for axis in self.axes)
        return Geometry(axes, self.at + 1)
