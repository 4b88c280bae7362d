"""Running a kernel that only moves values, bit for bit, in every dtype."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import stored_for
from jaxshape._jax.stand_in import arrays_of, stand_in
from jaxshape._jax.target import Target
from jaxshape._jax.types import is_key, weakly
from jaxshape._types.dtypes import accumulator, unsigned


def _widened_on_cpu(dtype: Any) -> bool:
    """Whether XLA:CPU pads and selects by way of a wider float, which rewrites a NaN's payload."""
    if dtype == jnp.bfloat16:
        return bool(jax.__version_info__ < (0, 12))
    return bool(jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).bits == 8)


def move(fn: Callable[..., jax.Array], *args: Any, shares: bool = False) -> jax.Array:
    """`fn(*args)`, whose first array gives the dtype.

    `fn` may get another dtype in the place of that one, so any value that it puts in the result,
    but for 0, must come from `args`. If it `shares` a cell out to several, the gradient of narrow
    floats is added in float32.
    """
    arrays, call = arrays_of(fn, *args)
    dtype = arrays[0].dtype
    if is_key(arrays[0]):  # word by word
        axes = tuple(-1 if is_key(x) else None for x in arrays)
        words = jax.vmap(call, axes, -1)(
            *(jax.random.key_data(x) if is_key(x) else x for x in arrays)
        )
        return jnp.asarray(jax.random.wrap_key_data(words, impl=jax.random.key_impl(arrays[0])))
    wide = accumulator(dtype) if shares else dtype
    if wide == dtype and not _widened_on_cpu(dtype):
        return call(*arrays)

    def through(convert: Any, other: Any, *xs: jax.Array) -> Any:
        return convert(call(*(convert(x, other) if x.dtype == dtype else x for x in xs)), dtype)

    def real(target: Target, *xs: jax.Array) -> Any:
        if target.cpu and _widened_on_cpu(dtype):
            xs = (stored_for(target, xs[0], 2 if shares else 1), *xs[1:])
            return through(lax.bitcast_convert_type, unsigned(dtype), *xs)
        return call(*xs)

    plain = call if wide == dtype else lambda *xs: through(lax.convert_element_type, wide, *xs)
    return weakly(stand_in(plain, real, *arrays), arrays[0])
