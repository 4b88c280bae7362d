"""Rules of `reduce_windows`: its inputs, the statistic and its options."""

import functools
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxshape._core import fills
from jaxshape._core.call import Arg, Call
from jaxshape._core.inputs import STACKED, as_array, as_arrays, holds_arrays, on_host
from jaxshape._geometry.plan import windows
from jaxshape._geometry.plan.arguments import PadModeOrOmit, Windowing
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax import meshes
from jaxshape._jax.meshes import Typed
from jaxshape._rolling.table import FUNCTION, REDUCERS
from jaxshape._rolling.types import Footprint, Interpolation, Reducer, Statistic
from jaxshape._types.dims import Ints, Shape, broadcasts, ceil_div, symbolic
from jaxshape._types.dtypes import DType, is_inexact
from jaxshape._types.values import PyTree

NAME = "reduce_windows"

# The windows that hold no omitted padding go by themselves, with no counts to keep, if they are at
# least so many, and this share of all. Otherwise, causal deviations of 20 take 2.4 times as long.
LEAST_INNER_WINDOWS, _LEAST_INNER_SHARE = 256, 3 / 4


class StatisticOptions(NamedTuple):
    """The arguments that go with `reduce`, as the user wrote them."""

    footprint: ArrayLike | None
    min_count: int | None
    ddof: int
    q: float | None
    method: Interpolation


def record_of(reduce: object) -> Reducer:
    """That of a name, or else of a function. A bad name is reported later, with the shape."""
    return REDUCERS.get(reduce, FUNCTION) if isinstance(reduce, str) else FUNCTION


def padded_with(
    pad_mode: PadModeOrOmit | None, fill_value: object, reduce: object, min_count: int | None
) -> tuple[PadModeOrOmit, object]:
    """`pad_mode` and `fill_value`, with the default of each that is None."""
    if pad_mode is None:
        # As in a convolution, and in the `avg_pool` of Flax and torch.
        pads_zeros = record_of(reduce).is_linear and min_count is None
        pad_mode = "constant" if pads_zeros or fill_value is not None else "omit"
    return pad_mode, 0 if fill_value is None else fill_value


def inputs(x: object, reduce: object) -> PyTree:
    """The arrays to reduce: a pair for "cov" and "corr", perhaps a dict for a function, or one."""
    if record_of(reduce).takes_pair:
        if not isinstance(x, list | tuple) or len(x) != 2:
            arg = Call(NAME, getattr(x, "shape", ())).arg("reduce", reduce)
            raise arg.error("needs x to be a pair of arrays, as in (a, b)", TypeError)
        return tuple(as_array(NAME, "x", one) for one in x)
    if isinstance(x, dict) and not callable(reduce):
        arg = Call(NAME, ()).arg("reduce", reduce)
        raise arg.error("takes one array; only a function combines a dict of them", TypeError)
    arrays = as_arrays(NAME, x)
    if holds_arrays(x):
        warnings.warn(f"{NAME}: except for 'cov' and 'corr', {STACKED}", stacklevel=4)
    return arrays


def from_end(arrays: Sequence[Typed], axis: Ints) -> bool:
    """Whether `axis` counts from the end, so that arrays of different ranks line up there."""
    shapes = [x.shape for x in arrays]
    arg = Call(NAME, shapes[0]).arg("axis", axis)
    negative = [a < 0 for a in arg.integers()]
    if any(negative) and not all(negative) and len(set(map(len, shapes))) > 1:
        raise arg.error(f"must count from one end, since the arrays have shapes {shapes}")
    return any(negative)


def geometries(
    x: PyTree, asked: Windowing, reduce: object, footprint: object
) -> tuple[Geometry, ...]:
    """The windows of each array in `x`."""
    leaves = jax.tree.leaves(x)
    # Order needs every cell laid out, but for omitted padding, which is as well not there.
    has_padding = bool(np.any(np.asarray(asked.pad_mode) != "omit"))
    orders_padding = record_of(reduce).sorts and has_padding
    whole = footprint is not None or orders_padding
    plan = functools.partial(windows.windows, asked=asked, omits=True, whole=whole)
    found = windows.agreeing(NAME, x, plan)
    call = Call(NAME, leaves[0].shape)
    if isinstance(x, tuple) and x[0].shape != x[1].shape:
        raise call.error(
            f"x is a pair of shapes {x[0].shape} and {x[1].shape}, which must be equal"
        )
    for leaf, geometry in zip(leaves, found, strict=True):
        call.result(geometry.put(leaf.shape, geometry.counts))
    return found


def _footprint(call: Call, geometry: Geometry, footprint: ArrayLike | None) -> Footprint:
    if footprint is None:
        return None
    arg = call.arg("footprint", footprint)
    arg.check_static(footprint, "NumPy")
    cells = on_host(arg, np.asanyarray(footprint))
    if cells.dtype.kind not in "biu" or not np.isin(cells, (0, 1)).all():
        raise arg.error("must hold booleans", TypeError)
    if cells.shape != geometry.sizes:
        raise arg.error(f"has shape {cells.shape}; it must have one window's, {geometry.sizes}")
    if not cells.any():
        raise arg.error("has no true element; it needs at least one")
    return None if cells.all() else tuple(cells.astype(bool).ravel().tolist())


def _fraction(arg: Arg, q: float | None) -> float:
    arg.check_static(q, "a Python number")
    if q is None or np.ndim(q) or np.asarray(q).dtype.kind not in "iuf":
        raise arg.error("must be one number from 0 to 1", TypeError)
    if not 0 <= float(q) <= 1:
        raise arg.error("is out of range: it must be from 0 to 1")
    return float(q)


def _check_takes(call: Call, reducer: Reducer, option: str, value: object) -> None:
    if option not in reducer.options:
        *others, last = (repr(one.name) for one in REDUCERS.values() if option in one.options)
        names = f"{', '.join(others)} and {last}" if others else last
        raise call.arg(option, value).error(f"is only for reduce={names}")


def with_settings(
    call: Call, reducer: Reducer, ddof: object, q: float | None, method: object
) -> Statistic:
    """`reducer`, with the options that a view has too."""
    how = Statistic(
        reducer,
        ddof=call.arg("ddof", ddof).at_least(0),
        method=call.arg("method", method).choice(*get_args(Interpolation)),
    )
    if how.ddof:
        _check_takes(call, reducer, "ddof", ddof)
    if how.method != "linear":
        _check_takes(call, reducer, "method", method)
    if q is not None:
        _check_takes(call, reducer, "q", q)
    return how._replace(q=_fraction(call.arg("q", q), q)) if "q" in reducer.options else how


def statistic(
    call: Call, geometry: Geometry, reduce: object, options: StatisticOptions
) -> Statistic:
    """What to compute."""
    if not callable(reduce):
        call.arg("reduce", reduce).choice(*REDUCERS)
    how = with_settings(call, record_of(reduce), options.ddof, options.q, options.method)
    if options.min_count is not None:
        how = how._replace(min_count=call.arg("min_count", options.min_count).at_least(0))
    return how._replace(footprint=_footprint(call, geometry, options.footprint))


def check_data(
    call: Call,
    how: Statistic,
    geometry: Geometry,
    arrays: Sequence[Typed],
    dtypes: Sequence[DType],
    where: Typed | None,
) -> None:
    """Raise unless `arrays`, in `dtypes`, have the statistic, and it can show too few cells."""
    for array in arrays:
        fills.check_numbers(Call(NAME, array.shape), array.dtype)
    if where is not None:
        check_where(call.arg("where", where), where.dtype, where.shape, [x.shape for x in arrays])
    counts_cells = where is not None or any(axis.mode == "omit" for axis in geometry.axes)
    reducer = how.reducer
    if counts_cells or reducer.gives_places or reducer.counts:
        call.arg("size", tuple(axis.cells for axis in geometry.axes)).check_fits(geometry.cells)
    if reducer.needs_reals and any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in dtypes):
        raise call.error(f"reduce={reducer.name!r} needs real numbers, not {dtypes[0]}", TypeError)
    if how.min_count is None or reducer.gives_places:
        return
    for dtype in map(how.dtype, dtypes):
        if not is_inexact(dtype):
            cast_helps = is_inexact(how.dtype(jnp.dtype(jnp.float32)))
            masking = "leave it out, and mask the result where reduce='count' is too low"
            advice = "cast the input to a float" if cast_helps else masking
            problem = f"needs a result that can be NaN, not {dtype}; {advice}"
            raise call.arg("min_count", how.min_count).error(problem)


def check_where(arg: Arg, dtype: DType, shape: Shape, shapes: Sequence[Shape]) -> None:
    """Raise unless a mask is booleans that broadcast to the `shapes` of the lowest rank."""
    if dtype != jnp.bool_:
        raise arg.error(f"has dtype {dtype}; it must hold booleans, such as `x > 0`", TypeError)
    for wanted in shapes:
        if len(wanted) == min(map(len, shapes)) and not broadcasts(shape, wanted):
            raise arg.error(f"has shape {shape}; it must broadcast to {wanted}")


def _windows_between(axis: Axis, first: int, stop: int) -> Axis:
    """Those from `first` to `stop`, with no cell and no padding that they do not read."""
    # The cells before the first window, and after the last. They are negative in the padding.
    before = first * axis.step - axis.pad[0]
    after = axis.kept - before - (stop - first - 1) * axis.step - axis.extent
    crop = axis.crop[0] + max(before, 0), axis.crop[1] + max(after, 0)
    pad = max(-before, 0), max(-after, 0)
    return replace(axis, count=stop - first, crop=crop, pad=pad).simplified()


def stretches(how: Statistic, geometry: Geometry, x: Typed, has_mask: bool) -> list[Geometry]:
    """The windows in up to three stretches, so that few of them pay for omitted padding."""
    axis = geometry.axes[0]
    pays = axis.mode == "omit" and how.reducer.empty is not None and not has_mask
    plain = geometry.evenly_spaced and not symbolic(axis.count) and axis.repeats == (0, 0)
    split = meshes.shards(x, axis.array_axis) * meshes.auto_devices(x) > 1
    if not pays or not plain or split or len(geometry.axes) > 1:
        return [geometry]
    first = ceil_div(axis.pad[0], axis.step)
    stop = min((axis.pad[0] + axis.kept - axis.extent) // axis.step + 1, axis.count)
    if stop - first < max(int(_LEAST_INNER_SHARE * axis.count), LEAST_INNER_WINDOWS):
        return [geometry]
    edges = itertools.pairwise(sorted({0, first, stop, axis.count}))
    return [geometry.with_axis(_windows_between(axis, *edge)) for edge in edges]
