"""The half of `View` that touches no data: its properties, and the steps that give another view."""

import math
from dataclasses import dataclass, replace
from typing import Self, get_args

import jax
from jax.typing import ArrayLike

from jaxshape._kernels.views.indices import settled
from jaxshape._plan import axes as axis_plan
from jaxshape._plan import slices, values, windows
from jaxshape._plan.call import Call
from jaxshape._plan.views import steps
from jaxshape._plan.windowing import Padding, PadMode, ViewTail, WindowAxis, Windowing
from jaxshape._types.dims import Ints, Shape
from jaxshape._types.dtypes import DType
from jaxshape._types.layout import Layout, row_major
from jaxshape._types.span import Mode
from jaxshape._types.view import Stage, Viewed


@dataclass(frozen=True, repr=False, eq=False)
class ViewSteps:
    """An array, and the steps that have been taken from it."""

    _view: Viewed
    _fresh: bool = False  # no step has been taken yet

    @property
    def shape(self) -> Shape:
        """The shape of the values."""
        return self._view.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return self._view.x.dtype

    @property
    def strides(self) -> Shape:
        """The step of each axis, in elements of the row-major array. A padded view has none."""
        steps.check_unpadded(self._call("strides"), self._view.stages)
        return tuple(row_major(self._layout.base, stride.steps) for stride in self._layout.strides)

    @property
    def offset(self) -> int | jax.Array:
        """The first value's place in the row-major array. It is an array if an index was one."""
        steps.check_unpadded(self._call("offset"), self._view.stages)
        layout = settled(self._view).layout
        return row_major(layout.base, layout.origin)

    def unfold(
        self,
        axis: Ints,
        size: Ints,
        step: Ints = 1,
        *,
        dilation: Ints = 1,
        padding: Padding = "valid",
        pad_mode: PadMode = "constant",
        fill_value: ArrayLike = 0,
        tail: ViewTail = "drop",
        window_axis: WindowAxis = "last",
    ) -> Self:
        """Sliding windows, as in [`unfold`][jaxshape.unfold], but for `tail="shift"`.

        Padding costs one padded copy of the array when the view is used. Padding an axis of
        earlier overlapping windows also builds those near its ends. A write to constant padding is
        dropped, and one to any other goes to the cell that it shows.
        """
        call = self._call("unfold")
        call.arg("tail", tail).choice(*get_args(ViewTail))
        fill = values.fill(call, fill_value, self.dtype)
        asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
        geometry = windows.windows(call, asked)
        if not self.shape:  # it counts as one cell, which has one window
            line = self.expand_dims(0)
            return line._with_stages(*steps.unfolded(line._stage, geometry, fill)).squeeze(0)
        return self._with_stages(*steps.unfolded(self._stage, geometry, fill))

    def select(self, axis: int, index: ArrayLike, *, mode: Mode = None) -> Self:
        """One slice, as in [`select`][jaxshape.select]. Where that fills, a write is dropped."""
        located = slices.select(self._call("select"), axis, index, mode)
        return self._with_stages(steps.selected(self._stage, located))

    def narrow(self, axis: int, start: ArrayLike, length: int, *, mode: Mode = None) -> Self:
        """Some entries, as in [`narrow`][jaxshape.narrow]. No view can wrap around the edge."""
        call = self._call("narrow")
        located = slices.narrow(call, axis, start, length, mode)
        if mode == "wrap":
            steps.check_unwrapped(call, located, start)
        return self._with_stages(steps.narrowed(self._stage, located))

    def __getitem__(self, index: object) -> Self:
        """NumPy's basic indexing: integers, which may be traced, slices, `None` and `...`.

        Examples:
            >>> js.view(jnp.arange(12).reshape(3, 4))[1:, ::-2].get().tolist()
            [[7, 5], [11, 9]]
        """
        return self._with_stages(steps.indexed(self._call("__getitem__"), self._stage, index))

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Self:
        """A diagonal, as in [`diagonal`][jaxshape.diagonal]."""
        found = slices.diagonal(self._call("diagonal"), offset, axis1, axis2)
        return self._with(self._layout.diagonal(found.axes, found.starts, found.shape[-1]))

    def expand_dims(self, axis: Ints) -> Self:
        """New axes of length 1, as in [`expand_dims`][jaxshape.expand_dims]."""
        added = axis_plan.expand_dims(self._call("expand_dims"), axis)
        return self._with(steps.expanded(self._layout, added))

    def squeeze(self, axis: Ints | None = None) -> Self:
        """Without axes of length 1, as in [`squeeze`][jaxshape.squeeze]."""
        dropped = axis_plan.squeeze(self._call("squeeze"), axis)
        return self._with(steps.squeezed(self._layout, dropped))

    def transpose(self, axes: Ints | None = None) -> Self:
        """The axes in the order `axes`; reversed, if that is `None`."""
        return self._with(self._layout.picking(axis_plan.transpose(self._call("transpose"), axes)))

    def flip(self, axis: Ints | None = None) -> Self:
        """Reversed along an axis or several; along all, if `axis` is `None`."""
        return self._with(self._layout.flipped(axis_plan.flip(self._call("flip"), axis)))

    def as_strided(self, shape: Ints, strides: Ints, offset: int = 0) -> Self:
        """Any strides, as in [`as_strided`][jaxshape.as_strided]. It must come first in a chain."""
        call = self._call("as_strided")
        steps.check_first(call, self._fresh)
        return self._with(slices.as_strided(call, shape, strides, offset))

    def broadcast_to(self, shape: Ints) -> Self:
        """Repeated to `shape`, as in `jnp.broadcast_to`."""
        return self._with(steps.broadcast(self._call("broadcast_to"), self._layout, shape))

    def reshape(self, shape: Ints, *more: int) -> Self:
        """The same values in `shape`, which may hold one -1, where strides can describe that."""
        wanted = (shape, *more) if more else shape
        return self._with_stages(steps.reshaped(self._call("reshape"), self._stage, wanted))

    @property
    def _stage(self) -> Stage:
        return self._view.stages[-1]

    @property
    def _layout(self) -> Layout:
        return self._view.layout

    def _call(self, method: str) -> Call:
        return Call(f"view.{method}", self.shape)

    def _with_stages(self, *stages: Stage) -> Self:
        return replace(self, _view=self._view.with_last(*stages), _fresh=False)

    def _with(self, layout: Layout) -> Self:
        return replace(self, _view=self._view.with_layout(layout), _fresh=False)
