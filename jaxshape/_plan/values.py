"""Rules of the window ops' other arguments: weights, fill values and values to write."""

import math
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxshape._jax.dispatch import Static
from jaxshape._jax.types import type_of
from jaxshape._plan.call import Call
from jaxshape._plan.inputs import as_array, dtype_of, on_host
from jaxshape._types.dims import Shape
from jaxshape._types.geometry import Geometry

FoldReduce: TypeAlias = Literal["sum", "mean", "max", "min"]
_WeightsName: TypeAlias = Literal["gaussian", "linear"]
Weights: TypeAlias = ArrayLike | _WeightsName | None


def check_numbers(name: str, x: Any) -> None:
    """Raise if `x` holds PRNG keys, for an op that does arithmetic."""
    if jnp.issubdtype(x.dtype, jax.dtypes.extended):
        problem = f"cannot combine values of dtype {x.dtype}; it needs numbers"
        raise Call(name, x.shape).error(problem, TypeError)


def as_weights(name: str, weights: Any) -> tuple[Any, Any]:
    """`weights` as part of a program's data, and their dtype."""
    if weights is None:
        return None, None
    if isinstance(weights, str):
        return Static(weights), np.dtype(np.float32)
    weights = as_array(name, "weights", weights)
    return weights, dtype_of(weights)


def check_weights(call: Call, sizes: Shape, weights: Any) -> None:
    """Raise unless `weights` is None or a name, or has one window's shape."""
    if isinstance(weights, str):
        call.arg("weights", weights).choice(*get_args(_WeightsName))
    elif weights is not None and np.shape(weights) != sizes:
        raise call.arg("weights", weights).error(
            f"has shape {np.shape(weights)}; it must have one window's shape, {sizes}"
        )


def check_fold_reduce(call: Call, geometry: Geometry, reduce: Any, weights: Any) -> None:
    """Raise unless `fold` can do `reduce` with `weights`."""
    arg = call.arg("reduce", reduce)
    if arg.choice(*get_args(FoldReduce)) in ("max", "min") and weights is not None:
        raise arg.error("takes no weights; only 'sum' and 'mean' do")
    check_weights(call, geometry.sizes, weights)


def _stays(value: Any, dtype: Any) -> bool:
    """Whether a number stays one in `dtype`. Some float8 types make NaN of a large one."""
    with np.errstate(all="ignore"):
        return bool(np.isnan(np.asarray(value).astype(dtype)) == math.isnan(value))


def check_fill(call: Call, fill_value: Any, dtype: Any = None) -> None:
    """Raise unless `fill_value` is a scalar that `dtype` can hold, rounding of floats aside."""
    arg = call.arg("fill_value", fill_value)
    if not isinstance(fill_value, jax.Array | np.ndarray | np.generic | int | float | complex):
        raise arg.error("must be a number", TypeError)
    if np.ndim(fill_value):
        raise arg.error("must be a scalar")
    if isinstance(fill_value, np.ndarray | np.generic):
        as_array(call.name, "fill_value", np.zeros((), fill_value.dtype))
        fill_value = on_host(arg, fill_value)  # type: ignore[arg-type]
    if dtype is None or jnp.issubdtype(dtype, jnp.complexfloating):
        return
    if jnp.issubdtype(dtype, jax.dtypes.extended):
        dtype = np.dtype(np.uint32)  # the words of a PRNG key
    if isinstance(fill_value, jax.Array):
        kinds = (jnp.bool_, jnp.integer, jnp.floating)
        fits = any(
            jnp.issubdtype(fill_value.dtype, narrow) and jnp.issubdtype(dtype, wide)
            for i, narrow in enumerate(kinds)
            for wide in kinds[i:]
        )
        if fits and dtype.itemsize == 1 and not isinstance(fill_value, jax.core.Tracer):
            fits = not jnp.issubdtype(dtype, jnp.floating) or _stays(fill_value, dtype)
    elif np.iscomplexobj(fill_value):
        fits = False
    elif jnp.issubdtype(dtype, jnp.floating):
        fits = _stays(fill_value, dtype)
    else:
        low, high = (0, 1) if dtype == jnp.bool_ else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
        whole = math.isfinite(fill_value) and int(fill_value) == fill_value
        fits = whole and low <= int(fill_value) <= high
    if not fits:
        raise arg.error(f"is not a value of dtype {dtype}; give one that is, or cast the input")


def fill(name: str, x: Any, fill_value: Any, dtype: Any = None) -> Any:
    """`fill_value` as an operand of `dtype`, or that of `x`. None is the default of 0, and free."""
    if type(fill_value) is int and fill_value == 0:
        return None
    dtype = dtype_of(x) if dtype is None else dtype
    check_fill(Call(name, x.shape), fill_value, dtype)
    dtype = np.uint32 if jnp.issubdtype(dtype, jax.dtypes.extended) else dtype
    if isinstance(fill_value, jax.Array):
        return fill_value.astype(dtype)
    with np.errstate(over="ignore"):
        return np.asarray(fill_value).astype(dtype)


def fills(name: str, x: Any, fill_value: Any) -> list[Any]:
    """`fill` for each leaf of `x`. `fill_value` is one for all, or has the structure of `x`."""
    leaves, tree = jax.tree.flatten(x)
    given = [fill_value] * len(leaves)
    if isinstance(fill_value, dict):
        own: Any
        given, own = jax.tree.flatten(fill_value)
        if own != tree:
            arg = Call(name, leaves[0].shape).arg("fill_value", fill_value)
            raise arg.error(f"must be one number, or have the structure of x, {tree}")
    return [fill(name, leaf, value) for leaf, value in zip(leaves, given, strict=True)]


def check_written(call: Call, values: Any, x: jax.Array, method: str) -> None:
    """Raise unless `values` broadcast to a view of `x`. Judge their dtype as `x.at[...]` does."""
    shape = np.shape(values)
    pairs = zip(reversed(shape), reversed(call.shape), strict=False)
    if len(shape) > call.rank or any(have not in (1, want) for have, want in pairs):
        raise call.error(
            f"values of shape {shape} cannot broadcast to the view's shape {call.shape}"
        )
    given = type_of(values)
    if given.dtype == x.dtype:
        return
    if any(jnp.issubdtype(dtype, jax.dtypes.extended) for dtype in (given.dtype, x.dtype)):
        raise call.error(f"values of dtype {given.dtype} cannot go into {x.dtype}", TypeError)
    if jnp.result_type(x, values) != x.dtype:  # JAX's own warning or error, on one abstract cell
        cells = (
            jax.ShapeDtypeStruct((), a.dtype, weak_type=a.weak_type) for a in (jax.typeof(x), given)
        )
        jax.eval_shape(lambda a, b: getattr(a[None].at[0], method)(b), *cells)
