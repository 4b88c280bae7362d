"""The part of `View` that rearranges: its properties, and the steps that give another view."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxshape._axes import plan as axis_plan
from jaxshape._core import fills
from jaxshape._core.call import Call, methods_hint_at_torch
from jaxshape._geometry.plan import windows
from jaxshape._geometry.plan.arguments import Padding, PadMode, ViewTail, WindowAxis, Windowing
from jaxshape._geometry.types import Geometry
from jaxshape._slices import plan
from jaxshape._slices.kernels import blank_value
from jaxshape._strided.plan import checks
from jaxshape._strided.types import Layout, row_major
from jaxshape._types.dims import Ints, Shape
from jaxshape._types.dtypes import DType
from jaxshape._types.values import Fill, Mode
from jaxshape._views.kernels.indices import settled
from jaxshape._views.plan import indexing, orders, packing, steps
from jaxshape._views.plan.packing import Packed
from jaxshape._views.run import computed, evaluation
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import Expression, Number


@methods_hint_at_torch
class ViewSteps:
    """An expression, and the steps that rearrange its elements."""

    __slots__ = ("__weakref__", "_fresh", "_held")

    def __init__(self, held: Expression | Packed, fresh: bool = False) -> None:
        self._held = held  # which is packed if the view has come through a transform
        self._fresh = fresh  # no step has been taken yet

    @property
    def shape(self) -> Shape:
        """The shape of the values."""
        return self._expression.shape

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
        return self._expression.type.dtype

    @property
    def strides(self) -> Shape:
        """The step of each axis, in elements of the row-major array.

        A view has none if it is padded, indexed by arrays, or computed.
        """
        layout = steps.strided(self._call("strides"), self._expression).layout
        return tuple(row_major(layout.base, stride.steps) for stride in layout.strides)

    @property
    def offset(self) -> int | jax.Array:
        """The first value's place in the row-major array. It is an array if an index was one."""
        layout = settled(steps.strided(self._call("offset"), self._expression)).layout
        return row_major(layout.base, layout.origin)

    @property
    def T(self) -> Self:
        """The axes in reverse order."""
        return self.transpose()

    def __len__(self) -> int:
        """The length of the first axis."""
        return steps.first_length(self._call("__len__"))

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
        """Sliding windows, as in [`unfold`][jaxshape.unfold]. Strides cannot do `tail="shift"`.

        Padding costs one padded copy of the array when the view is used. A write to constant
        padding is dropped, and one to any other goes to the element that it shows.

        Padding an axis of earlier overlapping windows builds those near its ends, in up to about 25
        times the memory of the arrays and the result. If over half of the new windows read padding,
        or a traced start follows, all are built, a block at a time, and a mesh may exchange more
        than edges. With symbolic sizes they are built whole.
        """
        call = self._call("unfold")
        call.arg("tail", tail).choice(*get_args(ViewTail))
        fill = fills.fill(call, fill_value, self.dtype)
        asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
        geometry = windows.windows(call, asked)
        if not self.shape:  # it counts as one cell, which has one window
            return self.expand_dims(0)._unfolded(geometry, fill).squeeze(0)
        return self._unfolded(geometry, fill)

    def select(self, axis: int, index: ArrayLike, *, mode: Mode = None) -> Self:
        """One slice, as in [`select`][jaxshape.select]. Where that fills, a write is dropped."""
        call = self._call("select")
        located = plan.select(call, axis, index, mode)
        return self._indexed(call, lambda c: c.with_last(steps.selected(c.stages[-1], located)))

    def narrow(self, axis: int, start: ArrayLike, length: int, *, mode: Mode = None) -> Self:
        """Some entries, as in [`narrow`][jaxshape.narrow]. No view can wrap around the edge."""
        call = self._call("narrow")
        located = plan.narrow(call, axis, start, length, mode)
        if mode == "wrap":
            steps.check_unwrapped(call, located, start)
        return self._indexed(call, lambda c: c.with_last(steps.narrowed(c.stages[-1], located)))

    def __getitem__(self, index: object) -> Self:
        """NumPy's indexing: integers and arrays of them, traced or not, slices, `None` and `...`.

        Arrays pick windows at places that the data decides. Using such a view costs one gather of
        what they pick, in blocks if that is much, or one scatter; adding through it builds all that
        they pick. An index out of range acts as in [`select`][jaxshape.select].

        Examples:
            >>> js.view(jnp.arange(12).reshape(3, 4))[1:, ::-2].get().tolist()
            [[7, 5], [11, 9]]
            >>> js.view(jnp.arange(10)).unfold(0, 3)[jnp.array([6, 1])].get().tolist()
            [[6, 7, 8], [1, 2, 3]]
        """
        call = self._call("__getitem__")
        parsed = indexing.parse(call, index)
        return self._indexed(call, lambda chain: indexing.indexed(call, chain, parsed))

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Self:
        """A diagonal, as in [`diagonal`][jaxshape.diagonal]."""
        found = checks.diagonal(self._call("diagonal"), offset, axis1, axis2)
        return self._laid_out(lambda old: old.diagonal(found.axes, found.starts, found.shape[-1]))

    def expand_dims(self, axis: Ints) -> Self:
        """New axes of length 1, as in [`expand_dims`][jaxshape.expand_dims]."""
        added = axis_plan.expand_dims(self._call("expand_dims"), axis)
        return self._laid_out(lambda old: steps.expanded(old, added))

    def squeeze(self, axis: Ints | None = None) -> Self:
        """Without axes of length 1, as in [`squeeze`][jaxshape.squeeze]."""
        dropped = axis_plan.squeeze(self._call("squeeze"), axis)
        return self._laid_out(lambda old: steps.squeezed(old, dropped))

    def transpose(self, axes: Ints | None = None, *more: int) -> Self:
        """The axes in the order `axes`, which may be separate arguments. By default, reversed."""
        order = orders.transpose(self._call("transpose"), (axes, *more) if more else axes)
        return self._laid_out(lambda old: old.picking(order))

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """With two axes in each other's places."""
        order = orders.swapaxes(self._call("swapaxes"), axis1, axis2)
        return self._laid_out(lambda old: old.picking(order))

    def flip(self, axis: Ints | None = None) -> Self:
        """Reversed along an axis or several; along all, if `axis` is `None`."""
        axes = orders.flip(self._call("flip"), axis)
        return self._laid_out(lambda old: old.flipped(axes))

    def as_strided(self, shape: Ints, strides: Ints, offset: int = 0) -> Self:
        """Any strides, as in [`as_strided`][jaxshape.as_strided]. It must come first in a chain."""
        call = self._call("as_strided")
        steps.check_first(call, self._fresh)
        layout = checks.as_strided(call, shape, strides, offset)
        return self._laid_out(lambda _: layout)

    def broadcast_to(self, shape: Ints) -> Self:
        """Repeated to `shape`, as in `jnp.broadcast_to`."""
        sizes = steps.broadcast_shape(self._call("broadcast_to"), shape)
        return self._laid_out(lambda old: steps.broadcast(old, sizes))

    def reshape(self, shape: Ints, *more: int) -> Self:
        """The same values in `shape`, which may hold one -1, where strides can describe that.

        Where they cannot, a computed view is built first, and any other raises.
        """
        call, wanted = self._call("reshape"), (shape, *more) if more else shape
        try:
            moved = self._each(lambda c: c.with_last(steps.reshaped(call, c.stages[-1], wanted)))
        except steps.UnevenError:
            if self._expression.is_bare:
                raise
            built = computed.of_built(call, evaluation.get(self._expression))
            return type(self)(built).reshape(shape, *more)
        return type(self)(moved)

    @property
    def _expression(self) -> Expression:
        return packing.unpacked(self._held) if isinstance(self._held, Packed) else self._held

    def _call(self, method: str) -> Call:
        return Call(f"view.{method}", self.shape)

    def _each(self, step: Callable[[Viewed], Viewed]) -> Expression:
        """The expression, with `step` taken on each operand."""
        expression = self._expression
        return replace(expression, operands=tuple(map(step, expression.operands)))

    def _laid_out(self, step: Callable[[Layout], Layout]) -> Self:
        return type(self)(self._each(lambda chain: chain.with_layout(step(chain.layout))))

    def _indexed(self, call: Call, step: Callable[[Viewed], Viewed]) -> Self:
        """After a step whose index may be out of range."""
        moved = self._each(step)
        if moved.is_bare:
            return type(self)(moved)
        flag = step(computed.new_flag(self.shape))
        if indexing.may_be_blank(flag):  # where it shows the blank, and not a formula of blanks
            shown = Number.as_array(np.asarray(blank_value(self.dtype)).astype(self.dtype).flat[0])
            # The function then meets only genuine cells, so its arrays' gradient stays finite.
            nearest = self._each(lambda chain: indexing.clipped(step(chain), before=chain))
            moved = computed.guarded(call, nearest, flag, shown)
        return type(self)(moved)

    def _unfolded(self, geometry: Geometry, fill: Fill) -> Self:
        def with_fill(chain: Viewed, constant: Fill) -> Viewed:
            return chain.with_last(*steps.unfolded(chain.stages[-1], geometry, constant))

        call, expression = self._call("unfold"), self._expression
        if expression.is_bare:
            return type(self)(self._each(lambda chain: with_fill(chain, fill)))
        shows_fill = any(axis.pad != (0, 0) and not axis.copies for axis in geometry.axes)
        if shows_fill and expression.constants:  # whose gradient must never meet the padding
            built = computed.of_built(call, evaluation.get(expression))
            return type(self)(built)._unfolded(geometry, fill)
        moved = self._each(lambda c: c.with_last(*steps.unfolded_operand(c.stages[-1], geometry)))
        if shows_fill:  # and not the formula of it
            flag = with_fill(computed.new_flag(self.shape), None)
            zero = Number.as_array(self.dtype.type(0))
            moved = computed.guarded(call, moved, flag, zero if fill is None else jnp.asarray(fill))
        return type(self)(moved)
