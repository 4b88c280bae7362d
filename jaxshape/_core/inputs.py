"""Turning what the user passed as data into arrays."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._core.call import Arg, Call
from jaxshape._jax.meshes import ArrayType, Typed
from jaxshape._types.dtypes import DType
from jaxshape._types.values import Array, PyTree

STACKED = (
    "a list or a tuple is stacked into one array, whose axis 0 counts its entries: give several "
    "arrays as a dict, or stack them yourself"
)


def holds_arrays(value: object) -> bool:
    """Whether `value` is a list or a tuple that may have been meant as several inputs."""
    return isinstance(value, list | tuple) and any(getattr(row, "ndim", 0) for row in value)


def on_host(arg: Arg, array: np.ndarray) -> np.ndarray:
    """A plain NumPy array in this machine's byte order. A masked cell is refused."""
    if np.ma.is_masked(array):
        raise arg.error(
            "has masked elements, which JAX would read as data: pass `.filled(value)`, or give "
            "reduce_windows `x.data` and `where=~x.mask`"
        )
    return np.asarray(array, None if array.dtype.isnative else array.dtype.newbyteorder("="))


def _from_host(name: str, argument: str, value: object) -> np.ndarray:
    """Python or NumPy numbers, as an array that jit takes with no change but to its width."""
    try:
        array = np.asanyarray(value)
    except ValueError:  # ragged
        array = np.asarray(None)
    arg = Call(name, array.shape).arg(argument, value)
    array = on_host(arg, array)
    is_number = jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool
    if not is_number or array.dtype.kind in "mM":  # NumPy counts timedeltas as numbers
        raise arg.error("is not an array of numbers", TypeError)
    if array.dtype.char in "gG":
        raise arg.error(f"has dtype {array.dtype}, which JAX lacks; cast it to 64 bits", TypeError)
    if array.dtype.kind in "iu" and array.size:
        narrow = jax.dtypes.canonicalize_dtype(array.dtype)
        if narrow != array.dtype and not np.array_equal(array.astype(narrow), array):
            for extreme in int(array.min()), int(array.max()):
                arg.check_fits(extreme)
    return array


def as_array(name: str, argument: str, value: object) -> Array:
    """`value` as a JAX array, or as a NumPy one that jit takes with no change but to its width."""
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, ArrayType):  # `shapes` passes types, which go no further
        return cast(Array, value)
    if isinstance(value, list | tuple):
        arg, rows = Call(name, (len(value),)).arg(argument, value), jax.tree.leaves(value)
        for row in filter(np.ma.isMaskedArray, rows):
            on_host(arg, row)
        if any(isinstance(row, jax.Array) for row in rows):
            try:
                return jnp.asarray(value)
            except (TypeError, ValueError) as error:
                raise arg.error(f"does not stack into one array: {error}", TypeError) from None
    if hasattr(value, "__jax_array__"):
        return value.__jax_array__()
    array = _from_host(name, argument, value)
    return jnp.asarray(value) if type(value) in (bool, int, float, complex) else array  # weak


def as_arrays(name: str, value: object) -> PyTree:
    """A dict of arrays, which may nest, or else one array."""
    if not isinstance(value, dict):
        return as_array(name, "x", value)
    if not value:
        raise Call(name, ()).arg("x", value).error("holds no array")
    return jax.tree.map(
        lambda leaf: as_arrays(name, leaf), value, is_leaf=lambda leaf: leaf is not value
    )


def dtype_of(x: Typed) -> DType:
    """The dtype that `x`, from `as_array`, has on the device."""
    return jax.dtypes.canonicalize_dtype(x.dtype) if isinstance(x, np.ndarray) else x.dtype
