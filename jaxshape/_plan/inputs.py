"""Turning what the user passed as data into arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._plan.call import Arg, Call

STACKED = (
    "a list or a tuple is stacked into one array, whose axis 0 counts its entries: give several "
    "arrays as a dict, or stack them yourself"
)


def holds_arrays(value: Any) -> bool:
    """Whether `value` is a list or a tuple that may have been meant as several inputs."""
    return isinstance(value, list | tuple) and any(getattr(row, "ndim", 0) for row in value)


def on_host(arg: Arg, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A plain NumPy array in this machine's byte order. A masked cell is refused."""
    if np.ma.is_masked(array):
        raise arg.error(
            "has masked cells, which JAX would read as data: pass `.filled(value)`, or give "
            "reduce_windows `x.data` and `where=~x.mask`"
        )
    return np.asarray(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None)


def as_array(name: str, argument: str, value: Any) -> Any:
    """`value` as a JAX array, or as a NumPy one that jit takes with no change but to its width."""
    if isinstance(value, jax.Array | jax.core.ShapedArray):  # `shapes` passes types
        return value
    rows = jax.tree.leaves(value) if isinstance(value, list | tuple) else []
    arg = Call(name, getattr(value, "shape", (len(value),) if rows else ())).arg(argument, value)
    for row in filter(np.ma.isMaskedArray, rows):
        on_host(arg, row)
    if any(isinstance(leaf, jax.Array) for leaf in rows):
        try:
            return jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise arg.error(f"does not stack into one array: {error}", TypeError) from None
    if hasattr(value, "__jax_array__"):
        return value.__jax_array__()
    try:
        array = np.asanyarray(value)
    except ValueError:  # ragged
        array = np.asarray(None)
    arg = Call(name, array.shape).arg(argument, value)
    array = on_host(arg, array)
    if array.dtype.kind in "mM" or not (
        jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool
    ):
        raise arg.error("is not an array of numbers", TypeError)
    if array.dtype.char in "gG":
        raise arg.error(f"has dtype {array.dtype}, which JAX lacks; cast it to 64 bits", TypeError)
    if array.dtype.kind in "iu" and array.size:
        narrow = jax.dtypes.canonicalize_dtype(array.dtype)
        if narrow != array.dtype and not np.array_equal(array.astype(narrow), array):
            for extreme in int(array.min()), int(array.max()):
                arg.check_fits(extreme)
    return jnp.asarray(value) if type(value) in (bool, int, float, complex) else array


def as_arrays(name: str, value: Any) -> Any:
    """A dict of arrays, which may nest, or else one array."""
    if not isinstance(value, dict):
        return as_array(name, "x", value)
    if not value:
        raise Call(name, ()).arg("x", value).error("holds no array")
    return jax.tree.map(
        lambda leaf: as_arrays(name, leaf), value, is_leaf=lambda leaf: leaf is not value
    )


def dtype_of(x: Any) -> Any:
    """The dtype that `x`, from `as_array`, has on the device."""
    return jax.dtypes.canonicalize_dtype(x.dtype) if isinstance(x, np.ndarray) else x.dtype
