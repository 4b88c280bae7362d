"""`view`: chains of stride arithmetic that end in one read, write or reduction."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxshape._jax.dispatch import compiled, number
from jaxshape._jax.types import weakly
from jaxshape._kernels.views.stages import place
from jaxshape._plan import axes as axis_plan
from jaxshape._plan import einsum as einsum_plan
from jaxshape._plan import slices, values, windows
from jaxshape._plan import views as plan
from jaxshape._plan.call import Call
from jaxshape._plan.inputs import as_array
from jaxshape._plan.windows import Padding, PadMode, ViewTail, WindowAxis, Windowing
from jaxshape._sharding import labelled
from jaxshape._sharding import views as sharded
from jaxshape._types.contraction import ProductDtypes
from jaxshape._types.dims import Ints, Shape
from jaxshape._types.dtypes import accumulator, cast, working_dtype
from jaxshape._types.layout import Layout, Stage, Stride, Viewed
from jaxshape._types.span import Mode, Span
from jaxshape._types.stages import built_cells, cropped, read_cells
from jaxshape._types.statistic import Statistic


def view(x: ArrayLike) -> "View":
    """A lazy view of `x`, to chain and then to compute on, read or write through.

    Like `x.at[...]` it is pure: a write returns a new array, which `jit` makes in place when `x`
    is donated or no longer needed.

    Examples:
        >>> js.view(jnp.zeros((3, 3), int)).diagonal(1).set(7).tolist()
        [[0, 7, 0], [0, 0, 7], [0, 0, 0]]
        >>> js.view(jnp.arange(1_000_000)).unfold(0, 3).select(0, 500).get().tolist()
        [500, 501, 502]
    """
    array = jnp.asarray(as_array("view", "x", x))
    return View(array, (Stage(_whole(array.shape)),), _fresh=True)


def _whole(shape: Shape) -> Layout:
    return Layout.whole(shape) if shape else Layout.flat(1, (), (), 0)


def _reads_many_windows(stages: Sequence[Stage]) -> bool:
    """Whether the view reads more cells of padded windows than its array has."""
    cells = math.prod(stages[0].layout.base)
    return built_cells(stages) != 0 and read_cells(stages[-1].layout) > cells


@dataclass(frozen=True, repr=False, eq=False)
class View:
    """What [`view`][jaxshape.view] returns; not to be built directly.

    Each method that returns a view takes the arguments of the function of its name, raises its
    errors, and touches no data.
    """

    _x: jax.Array
    _stages: tuple[Stage, ...]
    _starts: tuple[Any, ...] = ()  # of every stage's moves
    _fills: tuple[Any, ...] = ()  # of every stage but the last
    _fresh: bool = False

    @property
    def shape(self) -> Shape:
        """The shape of the values."""
        return self._layout.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values."""
        return self._x.dtype

    @property
    def strides(self) -> Shape:
        """The step of each axis, in elements of the row-major array. A padded view has none."""
        plan.check_unpadded(self._call("strides"), self._stages)
        return tuple(self._layout.row_major(axis.steps) for axis in self._layout.axes)

    @property
    def offset(self) -> int | jax.Array:
        """The first value's place in the row-major array. It is an array if an index was one."""
        plan.check_unpadded(self._call("offset"), self._stages)
        layout = self._layout
        return layout.row_major(place(self._stages[0], layout.origin, self._starts, None).origin)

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
    ) -> "View":
        """Sliding windows, as in [`unfold`][jaxshape.unfold], but for `tail="shift"`.

        Padding costs one padded copy of the array when the view is used. Padding an axis of
        earlier overlapping windows also builds those near its ends. A write to constant padding is
        dropped, and one to any other goes to the cell that it shows.
        """
        call = self._call("unfold")
        call.arg("tail", tail).choice(*get_args(ViewTail))
        fill = values.fill(call.name, self, fill_value)
        asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
        geometry, line = windows.windows(call, asked), self if self.shape else self.expand_dims(0)
        stages = plan.unfolded(line._stages[-1], geometry)
        fills = self._fills + (fill,) * (len(stages) - 1)
        unfolded = replace(self, _stages=(*self._stages[:-1], *stages), _fills=fills, _fresh=False)
        return unfolded if self.shape else unfolded.squeeze(0)

    def select(self, axis: int, index: ArrayLike, *, mode: Mode = None) -> "View":
        """One slice, as in [`select`][jaxshape.select]. Where that fills, a write is dropped."""
        span, start = slices.select(self._call("select"), axis, index, mode)
        return self._spanning(span, start).squeeze(span.axis)

    def narrow(self, axis: int, start: ArrayLike, length: int, *, mode: Mode = None) -> "View":
        """Some entries, as in [`narrow`][jaxshape.narrow]. No view can wrap around the edge."""
        span, first = slices.narrow(call := self._call("narrow"), axis, start, length, mode)
        if mode == "wrap":
            plan.check_unwrapped(call, span, start, first)
        return self._spanning(span, first)

    def __getitem__(self, index: Any) -> "View":
        """NumPy's basic indexing: integers, which may be traced, slices, `None` and `...`.

        Examples:
            >>> js.view(jnp.arange(12).reshape(3, 4))[1:, ::-2].get().tolist()
            [[7, 5], [11, 9]]
        """
        call, result = self._call("__getitem__"), self._with(self._layout)
        items, axis = plan.index_items(call, index), self.ndim
        for item in reversed(items):  # so that each axis keeps its number until its turn
            axis -= item is not None
            if item is None:
                result = result.expand_dims(axis)
            elif isinstance(item, slice):
                first, count, step = plan.sliced(call, item, self.shape[axis])
                result = result._with(result._layout.sliced(axis, first, count, step))
            else:
                result = result._spanning(*slices.select(call, axis, item, None)).squeeze(axis)
        return result

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "View":
        """A diagonal, as in [`diagonal`][jaxshape.diagonal]."""
        line = slices.diagonal(self._call("diagonal"), offset, axis1, axis2)
        return self._with(self._layout.diagonal(line.axes, line.starts, line.shape[-1]))

    def expand_dims(self, axis: Ints) -> "View":
        """New axes of length 1, as in [`expand_dims`][jaxshape.expand_dims]."""
        axes = list(self._layout.axes)
        for position in axis_plan.expand_dims(self._call("expand_dims"), axis):
            axes.insert(position, Stride(1, (0,) * len(self._layout.base)))
        return self._with(self._layout.with_axes(axes))

    def squeeze(self, axis: Ints | None = None) -> "View":
        """Without axes of length 1, as in [`squeeze`][jaxshape.squeeze]."""
        dropped = axis_plan.squeeze(self._call("squeeze"), axis)
        return self._picking(tuple(a for a in range(len(self.shape)) if a not in dropped))

    def transpose(self, axes: Ints | None = None) -> "View":
        """The axes in the order `axes`; reversed, if that is `None`."""
        return self._picking(axis_plan.transpose(self._call("transpose"), axes))

    def flip(self, axis: Ints | None = None) -> "View":
        """Reversed along an axis or several; along all, if `axis` is `None`."""
        return self._with(self._layout.flipped(axis_plan.flip(self._call("flip"), axis)))

    def as_strided(self, shape: Ints, strides: Ints, offset: int = 0) -> "View":
        """Any strides, as in [`as_strided`][jaxshape.as_strided]. It must come first in a chain."""
        plan.check_first(call := self._call("as_strided"), self._fresh)
        placed = slices.as_strided(call, shape, strides, offset)
        return self._with(Layout.flat(self.size, *placed))

    def broadcast_to(self, shape: Ints) -> "View":
        """Repeated to `shape`, as in `jnp.broadcast_to`."""
        return self._with(plan.broadcast(self._call("broadcast_to"), self._layout, shape))

    def reshape(self, shape: Ints, *more: int) -> "View":
        """The same values in `shape`, which may hold one -1, where strides can describe that."""
        stage = plan.reshaped(
            self._call("reshape"), self._stages[-1], (shape, *more) if more else shape
        )
        return replace(self, _stages=(*self._stages[:-1], stage), _fresh=False)

    def get(self) -> jax.Array:
        """The values. It costs what this view holds, whatever the steps before it would.

        Examples:
            >>> js.view(jnp.arange(6).reshape(2, 3)).flip(1).transpose().get().tolist()
            [[2, 5], [1, 4], [0, 3]]
        """
        return _get(*self._parts())

    def set(self, values: ArrayLike) -> jax.Array:
        """A new array with `values` in the viewed cells. Raises if a cell is shown twice.

        `values` broadcast to `shape`, and their dtype is treated as `x.at[...].set` treats it.

        Examples:
            >>> js.view(jnp.arange(5)).narrow(0, 1, 2).set(0).tolist()
            [0, 0, 0, 3, 4]
        """
        plan.check_distinct(self._call("set"), self._stages)
        return self._written("set", values)

    def add(self, values: ArrayLike) -> jax.Array:
        """A new array with `values` added to the viewed cells. Overlaps sum.

        Narrow floats add in float32. Integers wrap as `+` does, so cast to a wider type first.

        Examples:
            >>> js.view(jnp.zeros(5, int)).unfold(0, 3).add(1).tolist()
            [1, 2, 3, 2, 1]
        """
        return self._written("add", values)

    def add_einsum(
        self, subscripts: str, *operands: "ArrayLike | View", precision: Any = None
    ) -> jax.Array:
        """`add` of what [`einsum`][jaxshape.einsum] would give, which is never built.

        Through windows this is a transposed convolution, or splatting. `precision` is `einsum`'s.

        Examples:
            >>> windows = js.view(jnp.zeros(5, int)).unfold(0, 3, 2)
            >>> windows.add_einsum("i,t->it", jnp.array([1, 10]), jnp.array([1, 2, 3])).tolist()
            [1, 2, 13, 20, 30]
        """
        return _add_einsum(
            *operands_of("view.add_einsum", (self, *operands)), subscripts, precision
        )

    def apply(self, fn: Callable[[jax.Array], ArrayLike]) -> jax.Array:
        """A new array with the viewed cells set to `fn(values)`. Raises if a cell is shown twice.

        Examples:
            >>> js.view(jnp.arange(4)).unfold(0, 1, 2).apply(lambda v: v + 10).tolist()
            [10, 1, 12, 3]
        """
        plan.check_distinct(call := self._call("apply"), self._stages)
        plan.check_function(call, fn)
        return self._written("apply", fn(_get(*self._parts(), False)))

    def sum(self, axis: Ints | None = None, *, keepdims: bool = False) -> jax.Array:
        """The sum over `axis`, or over all. Like the other reductions, it builds no windows.

        Examples:
            >>> js.view(jnp.arange(6)).unfold(0, 3).sum(-1).tolist()
            [3, 6, 9, 12]
        """
        return self._reduced("sum", axis, keepdims)

    def mean(self, axis: Ints | None = None, *, keepdims: bool = False) -> jax.Array:
        """The mean over `axis`, as exact as that of [`reduce_windows`][jaxshape.reduce_windows]."""
        return self._reduced("mean", axis, keepdims)

    def max(self, axis: Ints | None = None, *, keepdims: bool = False) -> jax.Array:
        """The maximum over `axis`. Its gradient goes to the first cell that attains it."""
        return self._reduced("max", axis, keepdims)

    def min(self, axis: Ints | None = None, *, keepdims: bool = False) -> jax.Array:
        """The minimum over `axis`. Its gradient goes to the first cell that attains it."""
        return self._reduced("min", axis, keepdims)

    def var(self, axis: Ints | None = None, *, keepdims: bool = False, ddof: int = 0) -> jax.Array:
        """The variance over `axis`, which divides by the number of cells less `ddof`."""
        return self._reduced("var", axis, keepdims, ddof)

    def std(self, axis: Ints | None = None, *, keepdims: bool = False, ddof: int = 0) -> jax.Array:
        """The root of `var`. Its gradient is 0 where all cells are equal."""
        return self._reduced("std", axis, keepdims, ddof)

    def __repr__(self) -> str:
        where = "padded"
        if len(self._stages) == 1:
            offset = "<traced>" if isinstance(at := self.offset, jax.core.Tracer) else at
            where = f"strides={self.strides}, offset={offset}"
        return f"View(shape={self.shape}, dtype={self.dtype}, {where}, of shape {self._x.shape})"

    def _not_an_array(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self!r} is lazy, and not an array: call .get() for its values")

    __array__ = __jax_array__ = __iter__ = __neg__ = _not_an_array
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = _not_an_array
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = __rpow__ = _not_an_array

    @property
    def _layout(self) -> Layout:
        return self._stages[-1].layout

    def _call(self, method: str) -> Call:
        return Call(f"view.{method}", self.shape)

    def _with(self, layout: Layout) -> "View":
        stages = (*self._stages[:-1], self._stages[-1]._replace(layout=layout))
        return replace(self, _stages=stages, _fresh=False)

    def _picking(self, positions: Shape) -> "View":
        return self._with(self._layout.with_axes([self._layout.axes[p] for p in positions]))

    def _spanning(self, span: Span, start: Any) -> "View":
        if span.mode is None and start is not None:
            return self._with(self._layout.sliced(span.axis, start, span.length, 1))
        layout, moves, _ = self._stages[-1]
        moves = (*moves, (span, layout.axes[span.axis].steps))
        stage = Stage(layout.sliced(span.axis, 0, span.length, 1), moves)
        return replace(
            self, _stages=(*self._stages[:-1], stage), _starts=(*self._starts, start), _fresh=False
        )

    def _parts(self) -> tuple[Any, tuple[Stage, ...]]:
        """The view as a program's data, and its stages. An origin that could differ is data."""
        origins, stages = [], []
        for stage in self._stages:
            layout = stage.layout
            free = [layout.bounds(a)[1] != n for a, n in enumerate(layout.base)]
            if stage is self._stages[-1] and _reads_many_windows(self._stages):
                free = [False] * len(free)  # it tells which of them read padding
            origins.append(
                [
                    number(self._x, at) if may else None
                    for at, may in zip(layout.origin, free, strict=True)
                ]
            )
            fixed = tuple(0 if may else at for at, may in zip(layout.origin, free, strict=True))
            stages.append(stage._replace(layout=replace(layout, origin=fixed)))
        starts = [number(self._x, start) for start in self._starts]
        return (self._x, origins, starts, self._fills), tuple(stages)

    def _written(self, method: str, given: Any) -> jax.Array:
        call, adds = self._call(method), method == "add"
        if adds:
            values.check_numbers(call.name, self)
        array = as_array(call.name, "values", given)
        values.check_written(call, array, self._x, "add" if adds else "set")
        data, stages = self._parts()
        return _write((data, array), stages, adds)

    def _reduced(self, name: str, axis: Any, keepdims: bool, ddof: Any = 0) -> jax.Array:
        values.check_numbers((call := self._call(name)).name, self)
        return _reduce(*self._parts(), *plan.statistic(call, name, axis, ddof), bool(keepdims))


def operands_of(name: str, operands: Sequence[Any]) -> tuple[Any, Any]:
    """Arrays and views, as a program's data and their stages."""
    views = (x if isinstance(x, View) else view(as_array(name, "operands", x)) for x in operands)
    parts = [one._parts() for one in views]
    return [data for data, _ in parts], [stages for _, stages in parts]


def viewed(data: Any, stages: tuple[Stage, ...]) -> Viewed:
    """Inside a program, the view that `_parts` took apart."""
    x, origins, starts, fills = data
    places, each = [], iter(starts)
    for stage, free, fill in zip(stages, origins, (*fills, None), strict=True):
        origin = [
            fixed if at is None else at for at, fixed in zip(free, stage.layout.origin, strict=True)
        ]
        places.append(place(stage, origin, [next(each) for _ in stage.moves], fill))
    return Viewed(x, stages, places)


@compiled
def _get(data: Any, stages: tuple[Stage, ...], fills: bool = True) -> jax.Array:
    """Unless it `fills`, an index out of range shows the nearest cells."""
    shown = cropped(viewed(data, stages))
    Call("view.get", shown.x.shape).result(shown.shape)
    return sharded.get(
        shown if fills else shown._replace(places=[p._replace(ok=True) for p in shown.places])
    )


@compiled
def _write(data: Any, stages: tuple[Stage, ...], adds: bool) -> jax.Array:
    shown, given = viewed(data[0], stages), data[1]
    x, crowded = shown.x, stages[-1].layout.crowded
    if 0 in shown.shape + x.shape or any(p.ok is False for p in shown.places):
        return x
    if not adds:
        return weakly(sharded.write(shown, cast(given, x.dtype)), x)
    dtype, spread = jnp.result_type(x, given), given.shape != shown.shape
    if len(stages) > 1 or (crowded and spread):  # which would build the windows to add them
        labels = einsum_plan.labels("view.add", "...->...", [given.shape], shown.shape)
        operand = Viewed.of(given := cast(given, dtype), _whole(given.shape))
        wide = working_dtype(dtype)
        total = labelled.add_einsum(shown, [operand], labels, ProductDtypes(wide, wide), None)
    else:
        dtype = accumulator(dtype) if crowded or spread else dtype
        total = sharded.add(shown._replace(x=cast(x, dtype)), cast(given, dtype))
    return weakly(cast(total, x.dtype), x)


@compiled
def _add_einsum(data: Any, stages: Any, subscripts: str, precision: Any) -> jax.Array:
    shown, *operands = map(viewed, data, stages)
    call, arrays = Call("view.add_einsum", shown.shape), [one.x for one in operands]
    labels = einsum_plan.labels(call.name, subscripts, [one.shape for one in operands], shown.shape)
    values.check_numbers(call.name, shown.x)
    product = einsum_plan.result_type(call, arrays, precision, None)
    values.check_written(call, product, shown.x, "add")
    dtypes = einsum_plan.added_dtypes(shown.x.dtype, arrays)
    total = labelled.add_einsum(shown, operands, labels, dtypes, precision)
    return weakly(cast(total, shown.x.dtype), shown.x)


@compiled
def _reduce(
    data: Any, stages: tuple[Stage, ...], how: Statistic, axes: Shape, keeps: bool
) -> jax.Array:
    shown = viewed(data, stages)
    kept = tuple(n for a, n in enumerate(shown.shape) if a not in axes)
    Call(f"view.{how.name}", shown.shape).result(kept)
    return lax.expand_dims(labelled.reduce(shown, how, axes), axes * keeps)


# jit and the jnp functions flatten their arguments first, so this is where they meet a view.
jax.tree_util.register_pytree_node(View, View._not_an_array, View._not_an_array)
