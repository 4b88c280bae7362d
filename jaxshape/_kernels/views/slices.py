"""Taking a span of one axis. JAX's own gradient of a slice is already the best one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax import linear
from jaxshape._jax.report import report
from jaxshape._jax.types import is_key
from jaxshape._kernels.basics import integers
from jaxshape._kernels.basics.arrays import cut, scalar, where
from jaxshape._kernels.roll.rotate import Roll
from jaxshape._types.dims import at_least, symbolic
from jaxshape._types.span import Span


def locate(span: Span, start: Any) -> tuple[Any, Any]:
    """Where `span` starts, from the front and in range, and whether it shows data, not fill."""
    if span.mode is None:
        return (0, False) if start is None else (start, True)
    start = given = jnp.asarray(start)
    if span.limit == 0 and (span.length != 0 or span.mode == "wrap"):
        first, ok = 0 * start, jnp.full_like(start, span.length == 0, bool)
    elif span.mode == "wrap":
        return integers.remainder(start, span.limit), True
    else:
        start, last = integers.saturate(start, span.limit), span.limit - span.length
        start = jnp.where(start < 0, start + span.limit, start)
        first = integers.settle(start, last, start < 0, start > last, "clip")
        if span.mode == "clip":
            return first, True
        ok = first == start
    return first, report(ok, ok, given, span.complaint)


def fill_for(x: jax.Array, ok: Any) -> jax.Array | None:
    """What `jnp.take` would fill `x` with, unless `ok` is certain."""
    if ok is True:
        return None
    if is_key(x):
        return jnp.uint32(2**32 - 1)
    if jnp.issubdtype(x.dtype, jnp.integer):
        return scalar(x, jnp.iinfo(x.dtype).min or jnp.iinfo(x.dtype).max)
    return scalar(x, np.nan)  # which casts to True


def take(span: Span, ring: bool, x: jax.Array, first: Any, ok: Any, fill: Any) -> jax.Array:
    """The cells of `span` from `first`, or `fill` unless `ok`. On a `ring` they may wrap around."""
    axis, limit, length = span[:3]
    if limit == 0:
        x = cut(x, axis, 0, length)
    elif ring and at_least(limit, 4 * length):
        cells = first - limit + lax.iota(jnp.result_type(first), length)
        x = x.at[(slice(None),) * axis + (cells,)].get(mode="promise_in_bounds")
    elif ring:
        back = jnp.reshape(limit - first, (1,) * x.ndim)
        x = cut(linear.apply(Roll((axis,), (None,)), x, back), axis, 0, length)
    elif isinstance(first, jax.Array) or symbolic(first):
        x = lax.dynamic_slice_in_dim(x, first, length, axis, allow_negative_indices=False)
    else:
        x = cut(x, axis, first, length)
    return x if fill is None else where(ok, x, fill)
