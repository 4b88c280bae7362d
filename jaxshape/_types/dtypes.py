"""Which dtype to compute in, and which to return."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._types.dims import Dim, symbolic

DType: TypeAlias = np.dtype[Any]


def cast(x: jax.Array, dtype: DType) -> jax.Array:
    """`x` in `dtype`; still weakly typed if it was in `dtype` already."""
    return x if x.dtype == dtype else x.astype(dtype)


def is_inexact(dtype: DType) -> bool:
    """Whether it is a real or a complex float."""
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def accumulator(dtype: DType) -> DType:
    """The dtype to add in: float32 for narrower floats."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).bits < 32
    return jnp.dtype(jnp.float32) if narrow else dtype


def product_accumulator(dtype: DType) -> DType:
    """The dtype in which an accelerator's matrix product adds: 32 bits at least.

    Other sums need only `accumulator`, since a narrow integer wraps to the same value either way.
    """
    if jnp.issubdtype(dtype, jnp.integer) and jnp.iinfo(dtype).bits < 32:
        return jnp.dtype(jnp.int32)
    return accumulator(dtype)


def working_dtype(*dtypes: DType) -> DType:
    """One dtype in which to multiply and add, for operands and a result of `dtypes`."""
    wide = list(map(accumulator, dtypes))
    # JAX promotes no integer of under 8 bits. Each fits in whatever else there is.
    whole_bytes = [
        dtype for dtype in wide if dtype != jnp.bool_ and jax.dtypes.itemsize_bits(dtype) >= 8
    ]
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*whole_bytes) if whole_bytes else jnp.dtype(jnp.int32)


def inexact(dtype: DType) -> DType:
    """The dtype of a mean, as in `jnp.mean`."""
    if is_inexact(dtype):
        return dtype
    return jnp.dtype(jnp.float64 if jnp.dtype(dtype).itemsize == 8 else jnp.float32)


def pair_of(real: DType) -> DType:
    """The complex dtype whose parts are floats of `real`, which has 32 bits or more."""
    return np.result_type(real, np.complex64)


def index_dtype(*lengths: Dim) -> DType:
    """A signed integer type that holds each of `lengths`."""
    largest = max((n for n in lengths if not symbolic(n)), default=0)
    if largest >= 2**31 and widest() == jnp.int32:  # the plan sees most of these, and says more
        raise ValueError(f"jaxshape: positions reach {largest}, which overflows int32: enable x64")
    return jnp.dtype(jnp.int32 if largest < 2**31 else jnp.int64)


def unsigned(dtype: DType) -> DType:
    """The unsigned integer type of the same width."""
    return jnp.dtype(f"uint{jax.dtypes.itemsize_bits(dtype)}")


def widest() -> DType:
    """The widest signed integer that is enabled."""
    return jnp.dtype(jax.dtypes.canonicalize_dtype(jnp.int64))
