"""Small steps that the kernels share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._types.dims import Dim, replaced, symbolic
from jaxshape._types.dtypes import index_dtype


class Monoid(NamedTuple):
    """How to combine two arrays or pytrees, and the value that changes nothing."""

    combine: Callable[[Any, Any], Any]
    identity: Any


def monoid(reduce: str, dtype: Any) -> Monoid:
    """The monoid of "sum", "max" or "min". For a sum of floats only -0.0 changes nothing."""
    if dtype == jnp.bool_:
        return Monoid(lax.bitwise_and, True) if reduce == "min" else Monoid(lax.bitwise_or, False)
    if reduce == "sum":
        return Monoid(lax.add, -jnp.dtype(dtype).type(0))
    low: complex
    high: complex
    if jnp.issubdtype(dtype, jnp.integer):
        low, high = jnp.iinfo(dtype).min, jnp.iinfo(dtype).max
    else:
        high = complex(math.inf, math.inf) if jnp.dtype(dtype).kind == "c" else math.inf
        if np.isnan(np.asarray(high).astype(dtype)):  # some float8 types have no infinity
            high = float(jnp.finfo(dtype).max)
        low = -high
    return Monoid(jnp.maximum, low) if reduce == "max" else Monoid(jnp.minimum, high)


def scalar(x: jax.Array, value: Any) -> jax.Array:
    """`value` with the dtype and the weak type of `x`."""
    if isinstance(value, jax.Array):
        value = value.astype(x.dtype)
    else:
        value = np.asarray(value).astype(x.dtype)
    return lax.full_like(x, value, shape=())


def _with_end_moved(x: jax.Array, axis: int, amount: int, value: Any) -> jax.Array:
    """`x` with `amount` more cells at the high end of `axis`, or fewer.

    Transposing `lax.pad` once, or a slice twice, gives a pad that crops. If that leaves each shard
    its size, XLA's partitioner takes the result for the operand, and then fails to verify its own
    program. Joining and splitting transpose to each other, so no such pad arises.
    """
    if amount > 0:
        end = jnp.broadcast_to(scalar(x, value), replaced(x.shape, axis, amount))
        return lax.concatenate([x, end], axis)
    kept = x.shape[axis] + amount
    if jnp.issubdtype(x.dtype, jnp.inexact):
        return lax.split(x, (kept, -amount), axis)[0]
    # Integers are transposed too, by an add. JAX would join `float0` to them for the unused part.
    return lax.slice_in_dim(x, 0, kept, axis=axis)


def pad(x: jax.Array, axis: int, low: Dim, high: Dim, value: Any = 0, gap: int = 0) -> jax.Array:
    """Add `low` and `high` cells at the ends of `axis`, or crop, and `gap` between cells."""
    if low == 0 and high == 0 and gap == 0:
        return x
    if low == 0 and high != 0 and not symbolic(high):
        return _with_end_moved(pad(x, axis, 0, 0, value, gap), axis, high, value)
    config = [(low, high, gap) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    return lax.pad(x, scalar(x, value), config)


def cut(
    x: jax.Array, axis: int, start: Dim, count: Dim, step: int = 1, value: Any = 0
) -> jax.Array:
    """`count` cells of `axis`, `step` apart, from `start`. Cells outside `x` hold `value`."""
    length, step = x.shape[axis], 1 if count == 1 else step
    stop = start + (count - 1) * step + 1 if count != 0 else start
    if symbolic(start, stop, length):  # lax.pad crops without asking for proof of the bounds
        x = pad(x, axis, -start, stop - length, value)
    elif (low := max(start, 0)) >= (high := min(stop, length)) and count != 0:
        return jnp.broadcast_to(scalar(x, value), replaced(x.shape, axis, count))
    elif start == 0 and count != 0:
        x = pad(x, axis, 0, stop - length, value)
    elif (low, high) == (start, stop) != (0, length) or count == 0:
        return lax.slice_in_dim(x, *((start, stop) if count else (0, 0)), step, axis)
    else:  # slicing first, or XLA would pad all of `x`, and build that
        x = pad(
            cut(x, axis, low, high - low) if high - low < length else x,
            axis,
            low - start,
            stop - high,
            value,
        )
    return x if step == 1 else lax.slice_in_dim(x, 0, x.shape[axis], step, axis)


def split(x: jax.Array, axis: int, outer: Dim, inner: Dim) -> jax.Array:
    """`x` with `axis` as two."""
    return lax.reshape(x, replaced(x.shape, axis, outer, inner))


def positions(rank: int, axis: int, length: Dim) -> jax.Array:
    """`0, 1, ...` along `axis`, in a shape that broadcasts against an array of `rank` axes."""
    return lax.broadcasted_iota(index_dtype(length), replaced((1,) * rank, axis, length), axis)


def where(keep: jax.Array, x: jax.Array, value: Any) -> jax.Array:
    """`x` where `keep`, and the scalar `value` elsewhere."""
    fill = jnp.broadcast_to(scalar(x, value), x.shape)
    return lax.select(jnp.broadcast_to(keep, x.shape), x, fill)


def along(values: jax.Array, rank: int, axes: Sequence[int]) -> jax.Array:
    """`values` with its axes at the positions `axes` among `rank`, to broadcast along the rest."""
    values = lax.expand_dims(values, range(values.ndim, rank))
    return jnp.moveaxis(values, range(len(axes)), axes)
