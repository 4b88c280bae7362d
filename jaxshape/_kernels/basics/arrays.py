"""Small steps that the kernels share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax import linear
from jaxshape._jax.target import Target
from jaxshape._types.dims import Dim, Shape, replaced, symbolic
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


@dataclass(frozen=True)
class _MoveEnd(linear.LinearOp):
    """Add `amount` zeros at the high end of `axis`, or crop it if `amount` is negative.

    JAX transposes `lax.pad` once, or a slice twice, to a pad that crops. If that leaves each shard
    its size, XLA's partitioner takes the result for the operand, and then fails to verify its own
    program. Here padding and slicing transpose to each other, so no such pad arises. Concatenating
    would avoid it too, but the partitioner gathers the whole axis for that.
    """

    axis: int
    amount: int

    def shape(self, shape: Shape) -> Shape:
        return replaced(shape, self.axis, shape[self.axis] + self.amount)

    def run(self, target: Target, x: jax.Array, *_: jax.Array) -> jax.Array:
        if self.amount < 0:
            return lax.slice_in_dim(x, 0, x.shape[self.axis] + self.amount, axis=self.axis)
        return _pad(x, self.axis, 0, self.amount, 0, gap=0)

    def pull(self, place: int, cotangent: jax.Array, *_: jax.Array) -> jax.Array:
        return linear.apply(_MoveEnd(self.axis, -self.amount), cotangent)

    def batched(self, x: jax.Array, *_: jax.Array) -> jax.Array:
        return linear.apply(_MoveEnd(self.axis + 1, self.amount), x)


def _pad(x: jax.Array, axis: int, low: Dim, high: Dim, value: Any, gap: int) -> jax.Array:
    if low == 0 and high == 0 and gap == 0:
        return x
    config = [(low, high, gap) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    return lax.pad(x, scalar(x, value), config)


def pad(x: jax.Array, axis: int, low: Dim, high: Dim, value: Any = 0, gap: int = 0) -> jax.Array:
    """Add `low` and `high` cells at the ends of `axis`, or crop, and `gap` between cells."""
    only_high = low == 0 and high != 0 and not symbolic(high)
    # Other values are the identities of reductions. Kernels add those only where JAX transposes
    # nothing, or along an axis that no mesh splits.
    zeros = isinstance(value, int) and value == 0
    if only_high and (zeros or high < 0):
        return linear.apply(_MoveEnd(axis, high), _pad(x, axis, 0, 0, value, gap))
    return _pad(x, axis, low, high, value, gap)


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
