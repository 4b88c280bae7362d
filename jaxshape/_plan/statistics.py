"""Rules of `reduce_windows`: the statistic, its settings, and the user's own function."""

import functools
import inspect
import itertools
import warnings
from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._jax.functions import Traced
from jaxshape._jax.types import type_of
from jaxshape._plan import values, windows
from jaxshape._plan.call import Call
from jaxshape._plan.inputs import STACKED, as_array, as_arrays, holds_arrays, on_host
from jaxshape._plan.windows import Windowing
from jaxshape._sharding import mesh
from jaxshape._types.dims import Shape, ceil_div, symbolic
from jaxshape._types.dtypes import statistic_dtype
from jaxshape._types.geometry import Geometry
from jaxshape._types.statistic import Statistic

NAME = "reduce_windows"
Name: TypeAlias = Literal[
    "sum",
    "mean",
    "min",
    "max",
    "var",
    "std",
    "argmax",
    "argmin",
    "median",
    "quantile",
    "cov",
    "corr",
]
NAMES = get_args(Name)
Method: TypeAlias = Literal["linear", "midpoint", "lower", "higher", "nearest"]


def inputs(x: Any, reduce: Any) -> Any:
    """The arrays to reduce: a pair for "cov" and "corr", perhaps a dict for a function, or one."""
    if isinstance(reduce, str) and reduce in ("cov", "corr"):
        if not isinstance(x, list | tuple) or len(x) != 2:
            arg = Call(NAME, getattr(x, "shape", ())).arg("reduce", reduce)
            raise arg.error("needs x to be a pair of arrays, as in (a, b)", TypeError)
        return tuple(as_array(NAME, "x", one) for one in x)
    if isinstance(x, dict) and not callable(reduce):
        arg = Call(NAME, ()).arg("reduce", reduce)
        raise arg.error("takes one array; only a function combines a dict of them", TypeError)
    arrays = as_arrays(NAME, x)
    if holds_arrays(x):
        warnings.warn(f"{NAME}: except for 'cov' and 'corr', {STACKED}", stacklevel=3)
    return arrays


def from_end(call: Call, axis: Any) -> bool:
    """Whether `axis` counts from the end, so that arrays of different ranks line up there."""
    return call.arg("axis", axis).integers()[0] < 0


def aligned(arrays: list[jax.Array], where: Any, axis: Any) -> tuple[list[jax.Array], Any]:
    """`arrays` and their mask at one rank, in which `axis` names the same positions in all."""
    shapes = [x.shape for x in arrays]
    rank, arg = max(1, *map(len, shapes)), Call(NAME, shapes[0]).arg("axis", axis)
    signs = {a < 0 for a in arg.integers()}
    if len(signs) > 1 and len(set(map(len, shapes))) > 1:
        raise arg.error(f"must count from one end, since the arrays have shapes {shapes}")

    def one(x: jax.Array, own: int) -> jax.Array:
        before = (rank if True in signs else own) - x.ndim
        return x.reshape((1,) * before + x.shape + (1,) * (rank - before - x.ndim))

    lowest = min(map(len, shapes))  # which the mask broadcasts to
    return [one(x, x.ndim) for x in arrays], None if where is None else one(where, lowest)


def geometries(x: Any, asked: Windowing, reduce: Any, footprint: Any) -> tuple[Geometry, ...]:
    """The windows of each array in `x`."""
    leaves = jax.tree.leaves(x)
    ranks = isinstance(reduce, str) and reduce in ("median", "quantile")
    # Order needs every cell laid out, but for omitted padding, which is as well not there.
    whole = footprint is not None or (ranks and np.any(np.asarray(asked.pad_mode) != "omit"))
    plan = functools.partial(windows.windows, asked=asked, omits=True, whole=bool(whole))
    found = windows.agreeing(NAME, x, plan)
    call = Call(NAME, leaves[0].shape)
    if isinstance(x, tuple) and x[0].shape != x[1].shape:
        raise call.error(
            f"x is a pair of shapes {x[0].shape} and {x[1].shape}, which must be equal"
        )
    for leaf, own in zip(leaves, found, strict=True):
        call.result(own.put(leaf.shape, own.counts))
    return found


def _footprint(call: Call, geometry: Geometry, footprint: Any) -> tuple[bool, ...] | None:
    arg = call.arg("footprint", footprint)
    if footprint is None:
        return None
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(footprint)):
        raise arg.error(
            "is traced, but must be known at compile time: make `footprint` static, with NumPy",
            TypeError,
        )
    cells = on_host(arg, np.asanyarray(footprint))
    if cells.dtype.kind not in "biu" or not np.isin(cells, (0, 1)).all():
        raise arg.error("must hold booleans", TypeError)
    if cells.shape != geometry.sizes:
        raise arg.error(f"has shape {cells.shape}; it must have one window's, {geometry.sizes}")
    if not cells.any():
        raise arg.error("has no true cell; it needs at least one")
    return None if cells.all() else tuple(cells.astype(bool).ravel().tolist())


def _fraction(call: Call, name: str, q: Any) -> float:
    arg = call.arg("q", q)
    if name != "quantile":
        if q is not None:
            raise arg.error("is only for reduce='quantile'")
        return 0.5
    if isinstance(q, jax.core.Tracer):
        raise arg.error("is traced, but must be known at compile time: make `q` static", TypeError)
    if q is None or np.ndim(q) or np.asarray(q).dtype.kind not in "iuf":
        raise arg.error("must be one number from 0 to 1", TypeError)
    if not 0 <= float(q) <= 1:
        raise arg.error("is out of range: it must be from 0 to 1")
    return float(q)


def statistic(call: Call, geometry: Geometry, reduce: Any, *settings: Any) -> Statistic:
    """What to compute, from `reduce` and the settings in the order of `Statistic`'s."""
    footprint, min_count, ddof, q, method = settings
    name = "fn" if callable(reduce) else call.arg("reduce", reduce).choice(*NAMES)
    for argument, value in ("min_count", 0 if min_count is None else min_count), ("ddof", ddof):
        arg = call.arg(argument, value)
        arg.bounded(arg.integer(), 0)
    if ddof and name not in ("var", "std", "cov"):
        raise call.arg("ddof", ddof).error("is only for reduce='var', 'std' and 'cov'")
    arg = call.arg("method", method)
    if arg.choice(*get_args(Method)) != "linear" and name not in ("median", "quantile"):
        raise arg.error("is only for reduce='median' and 'quantile'")
    cells, q = _footprint(call, geometry, footprint), _fraction(call, name, q)
    least = None if min_count is None else int(min_count)
    return Statistic("quantile" if name == "median" else name, cells, least, int(ddof), q, method)


def check_data(
    call: Call, how: Statistic, geometry: Geometry, arrays: list[Any], dtypes: list[Any], where: Any
) -> None:
    """Raise unless `arrays`, in `dtypes`, have the statistic, and it can show too few cells."""
    for array in arrays:
        values.check_numbers(NAME, array)
    if where is not None:
        check_where(call, where, [array.shape for array in arrays])
    if where is not None or "arg" in how.name or any(a.mode == "omit" for a in geometry.axes):
        call.arg("size", tuple(axis.cells for axis in geometry.axes)).check_fits(geometry.cells)
    unordered = how.name in ("argmax", "argmin", "quantile", "cov", "corr")
    if unordered and any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in dtypes):
        raise call.error(f"reduce={how.name!r} needs real numbers, not {dtypes[0]}", TypeError)
    if how.min_count is not None and "arg" not in how.name:
        keeps = how.name == "fn" or not how.interpolates
        for dtype in dtypes if keeps else [statistic_dtype(how.name, *dtypes)]:
            if not jnp.issubdtype(dtype, jnp.inexact):
                raise call.arg("min_count", how.min_count).error(
                    f"needs a result that can be NaN, not {dtype}; cast the input to a float"
                )


def check_where(call: Call, where: Any, shapes: list[Shape]) -> None:
    """Raise unless `where` is booleans that broadcast to the array of the lowest rank."""
    arg, rank = call.arg("where", where), min(map(len, shapes))
    if where.dtype != bool:
        raise arg.error(f"has dtype {where.dtype}; it must hold booleans", TypeError)
    for shape in shapes:
        pairs = zip(reversed(where.shape), reversed(shape), strict=False)
        if where.ndim > rank or (len(shape) == rank and any(n not in (1, m) for n, m in pairs)):
            raise arg.error(f"has shape {where.shape}; it must broadcast to {shape}")


def combining(fn: Any, x: Any, axis: Any, dtypes: Any = None) -> Traced:
    """The user's function, traced on one cell of each window. Its results give the dtypes."""
    leaves, tree = jax.tree.flatten(x)
    arg = Call(NAME, leaves[0].shape).arg("reduce", fn)
    name = str(getattr(fn, "__name__", "")).removeprefix("nan")
    name = {"amax": "max", "amin": "min", "average": "mean"}.get(name, name)
    if name in NAMES and "numpy" in str(getattr(fn, "__module__", "")).split("."):
        raise arg.error(f"is a function of one array, not two; pass reduce={name!r}", TypeError)
    with mesh.kernel_context(*leaves):
        types = []
        for k, leaf in enumerate(leaves):
            positions = Call(NAME, leaf.shape).arg("axis", axis).axes(max(leaf.ndim, 1))
            shape = tuple(1 if a in positions else n for a, n in enumerate(leaf.shape or (1,)))
            types.append(mesh.kernel_type(type_of(leaf), shape, dtypes and dtypes[k]))
        cell = jax.tree.unflatten(tree, types)
        try:
            inspect.signature(fn).bind(cell, cell)
        except TypeError:
            raise arg.error(
                f"must take two arrays; for a statistic, pass one of {NAMES}", TypeError
            ) from None
        except ValueError:  # it has no signature to check
            pass
        traced = Traced(fn, fn, cell, cell)
    returned: Any
    results, returned = jax.tree.flatten(traced.results)
    if returned != tree or any(r.shape != t.shape for r, t in zip(results, types, strict=True)):
        raise arg.error("must combine two arrays cell by cell, and return one array of their shape")
    if all(r.dtype == t.dtype for r, t in zip(results, types, strict=True)):
        return traced
    if dtypes:
        raise arg.error(f"must return the dtype that it is given, {dtypes}", TypeError)
    return combining(fn, x, axis, [result.dtype for result in results])


def pieces(how: Statistic, geometry: Geometry, x: jax.Array, where: Any) -> list[Geometry]:
    """The windows in up to three stretches, so that few of them pay for omitted padding."""
    axis, *others = geometry.axes
    cheap = how.name in ("sum", "max", "min") or where is not None or axis.mode != "omit"
    split = mesh.shards(x, axis.position) * mesh.auto_devices(x) > 1
    if (
        cheap
        or others
        or split
        or symbolic(axis.count)
        or axis.sparse
        or axis.back
        or any(axis.repeats)
    ):
        return [geometry]
    first = ceil_div(axis.pad[0], axis.step)
    stop = min((axis.pad[0] + axis.kept - axis.extent) // axis.step + 1, axis.count)
    if stop - first < max(3 * axis.count // 4, 256):
        return [geometry]
    found = []
    for begin, end in itertools.pairwise(sorted({0, first, stop, axis.count})):
        low = begin * axis.step - axis.pad[0]
        high = axis.kept - low - (end - begin - 1) * axis.step - axis.extent
        crop = axis.crop[0] + max(low, 0), axis.crop[1] + max(high, 0)
        own = replace(axis, count=end - begin, crop=crop, pad=(max(-low, 0), max(-high, 0)))
        found.append(geometry.with_axis(own.simplified()))
    return found
