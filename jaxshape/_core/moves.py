"""Running a kernel that only moves values, bit for bit, in every dtype.

Such a kernel does not care what the bits mean. So PRNG keys of shape (5,) go through it as words of
shape (5, 2), and on a CPU, float8 goes through as uint8.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax import releases
from jaxshape._jax.dispatch import arrays_of
from jaxshape._jax.fences import end_pass
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.weak_types import weakly
from jaxshape._types.dtypes import DType, accumulator, unsigned


def is_key(x: object) -> bool:
    """Whether `x` is an array of PRNG keys."""
    return isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _widened_on_cpu(dtype: DType) -> bool:
    """Whether XLA:CPU pads and selects by way of a wider float, which rewrites a NaN's payload."""
    if dtype == jnp.bfloat16:
        return releases.WIDENS_BFLOAT16
    # Workaround `widens_float8`, for every release.
    return bool(jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).bits == 8)


def _word_by_word(fn: Callable[..., jax.Array], arrays: list[jax.Array]) -> jax.Array:
    """`fn` of arrays of which some, the first among them, hold PRNG keys."""
    axes = tuple(-1 if is_key(x) else None for x in arrays)
    words = [jax.random.key_data(x) if is_key(x) else x for x in arrays]
    moved = jax.vmap(fn, axes, -1)(*words)
    return jnp.asarray(jax.random.wrap_key_data(moved, impl=jax.random.key_impl(arrays[0])))


def move(fn: Callable[..., jax.Array], *args: object, shares: bool) -> jax.Array:
    """`fn(*args)`, whose first array gives the dtype.

    `fn` may get another dtype in the place of that one, so any value that it puts in the result,
    but for 0, must come from `args`. If it `shares` a cell out to several, the gradient of narrow
    floats is added in float32.
    """
    arrays, call = arrays_of(fn, *args)
    dtype = arrays[0].dtype
    if is_key(arrays[0]):
        return _word_by_word(call, arrays)
    wide = accumulator(dtype) if shares else dtype
    if wide == dtype and not _widened_on_cpu(dtype):
        return call(*arrays)

    def through(convert: Callable[..., jax.Array], other: DType, *xs: jax.Array) -> jax.Array:
        converted = [convert(x, other) if x.dtype == dtype else x for x in xs]
        return convert(call(*converted), dtype)

    def plain(*xs: jax.Array) -> jax.Array:
        return call(*xs) if wide == dtype else through(lax.convert_element_type, wide, *xs)

    def on_target(target: Target, x: jax.Array, *others: jax.Array) -> jax.Array:
        if target.cpu and _widened_on_cpu(dtype):
            x = end_pass(x) if shares else x
            return through(lax.bitcast_convert_type, unsigned(dtype), x, *others)
        return call(x, *others)

    return weakly(stand_in(plain, on_target, *arrays), arrays[0])
