"""Slicing, padding and masking, mostly along one axis.

`cut` is a slice that may reach past the array: `cut([1, 2, 3], axis=0, start=-1, count=3)` is
[0, 1, 2]. So a kernel can shift an array without a case for each edge.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxshape._jax import ops, releases
from jaxshape._jax.lowering import Target
from jaxshape._types.dims import Dim, Shape, replaced, symbolic
from jaxshape._types.dtypes import cast, index_dtype
from jaxshape._types.values import Fill, Index, Mask


def scalar(x: jax.Array, value: ArrayLike) -> jax.Array:
    """`value` with the dtype and the weak type of `x`."""
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    return lax.full_like(x, array.astype(x.dtype), shape=())


@dataclass(frozen=True)
class _MoveEnd(ops.LinearOp):
    """Add `amount` zeros at the high end of `axis`, or crop it if `amount` is negative.

    JAX transposes `lax.pad` once, or a slice twice, to a pad that crops. If that leaves each shard
    its size, XLA's partitioner takes the result for the operand, and then fails to verify its own
    program. Here padding and slicing transpose to each other, so no such pad arises. Concatenating
    would avoid it too, but the partitioner gathers the whole axis for that.

    This is the workaround `partitioner_mistakes_crops`, for every release:
    github.com/jax-ml/jax/issues/39301.
    """

    axis: int
    amount: int

    def shape(self, shape: Shape) -> Shape:
        return replaced(shape, self.axis, shape[self.axis] + self.amount)

    def run(self, target: Target, x: jax.Array, *_: jax.Array) -> jax.Array:
        if self.amount < 0:
            return lax.slice_in_dim(x, 0, x.shape[self.axis] + self.amount, axis=self.axis)
        return _pad(x, self.axis, 0, self.amount, 0, gap=0)

    def pull(self, operand: int, cotangent: jax.Array, *_: jax.Array) -> jax.Array:
        return ops.apply(_MoveEnd(self.axis, -self.amount), cotangent)

    def batched(self, x: jax.Array, *_: jax.Array) -> jax.Array:
        return ops.apply(_MoveEnd(self.axis + 1, self.amount), x)


def _pad(x: jax.Array, axis: int, low: Dim, high: Dim, value: ArrayLike, gap: int) -> jax.Array:
    if low == 0 and high == 0 and gap == 0:
        return x
    config = [(low, high, gap) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    return lax.pad(x, scalar(x, value), config)


def pad(
    x: jax.Array, axis: int, low: Dim, high: Dim, value: ArrayLike = 0, gap: int = 0
) -> jax.Array:
    """Add `low` and `high` cells at the ends of `axis`, or crop, and `gap` between cells."""
    only_high = low == 0 and high != 0 and not symbolic(high)
    # Other values are the identities of reductions. Kernels add those only where JAX transposes
    # nothing, or along an axis that no mesh splits.
    zeros = isinstance(value, int) and value == 0
    if only_high and (zeros or high < 0):
        return ops.apply(_MoveEnd(axis, high), _pad(x, axis, 0, 0, value, gap))
    return _pad(x, axis, low, high, value, gap)


def cut(
    x: jax.Array, axis: int, start: Dim, count: Dim, step: int = 1, value: ArrayLike = 0
) -> jax.Array:
    """`count` cells of `axis`, `step` apart, from `start`. Cells outside `x` hold `value`."""
    length = x.shape[axis]
    step = 1 if count == 1 else step
    stop = start if count == 0 else start + (count - 1) * step + 1

    def thinned(y: jax.Array) -> jax.Array:
        return y if step == 1 else lax.slice_in_dim(y, 0, y.shape[axis], step, axis)

    if symbolic(start, stop, length):  # lax.pad crops without asking for proof of the bounds
        return thinned(pad(x, axis, -start, stop - length, value))
    if count == 0:
        return lax.slice_in_dim(x, 0, 0, step, axis)
    low, high = max(start, 0), min(stop, length)  # the part that lies inside `x`
    if low >= high:
        return jnp.broadcast_to(scalar(x, value), replaced(x.shape, axis, count))
    if start == 0:
        return thinned(pad(x, axis, 0, stop - length, value))
    if (low, high) == (start, stop):
        return lax.slice_in_dim(x, start, stop, step, axis)
    inside = cut(x, axis, low, high - low)  # first, or XLA would pad all of `x`, and build that
    return thinned(pad(inside, axis, low - start, stop - high, value))


def _sliced(sizes: Shape, x: jax.Array, *corner: jax.Array) -> jax.Array:
    return lax.dynamic_slice(x, corner, sizes, allow_negative_indices=False)


@dataclass(frozen=True)
class _IntegerSlice(ops.LinearOp):
    """`dynamic_box` of integers, from an array of the shape `base`.

    Adding through a view transposes its read, which needs this where
    `releases.INTEGER_SLICES_DO_NOT_TRANSPOSE`.
    """

    base: Shape
    sizes: Shape

    def shape(self, shape: Shape) -> Shape:
        return self.sizes

    def run(self, target: Target, x: jax.Array, *corner: jax.Array) -> jax.Array:
        return _sliced(self.sizes, x, *corner)

    def pull(self, operand: int, cotangent: jax.Array, *corner: jax.Array) -> jax.Array:
        zeros = lax.full_like(cotangent, 0, shape=self.base)
        return lax.dynamic_update_slice(zeros, cotangent, corner, allow_negative_indices=False)

    def batched(self, x: jax.Array, *corner: jax.Array) -> jax.Array:
        if all(start.shape == (1,) for start in corner):  # the whole batch has one corner
            shared = [start[0] for start in corner]
            return dynamic_box(x, [0, *shared], (x.shape[0], *self.sizes))
        # This is a gather, which JAX does transpose.
        starts = jnp.broadcast_arrays(*corner)
        if x.shape[0] == 1:
            return jax.vmap(functools.partial(_sliced, self.sizes, x[0]))(*starts)
        return jax.vmap(functools.partial(_sliced, self.sizes))(x, *starts)


def dynamic_box(x: jax.Array, corner: Sequence[Index], sizes: Shape) -> jax.Array:
    """The box of `sizes` from a traced `corner`. All its cells lie inside `x`."""
    starts = [jnp.asarray(start, index_dtype(*x.shape)) for start in corner]
    if jnp.issubdtype(x.dtype, jnp.integer) and releases.INTEGER_SLICES_DO_NOT_TRANSPOSE:
        return ops.apply(_IntegerSlice(x.shape, tuple(sizes)), x, *starts)
    return _sliced(sizes, x, *starts)


def dynamic_cut(x: jax.Array, axis: int, start: Index, count: Dim) -> jax.Array:
    """As `cut`, from a traced `start`. All the cells lie inside `x`."""
    corner = [start if along == axis else 0 for along in range(x.ndim)]
    return dynamic_box(x, corner, replaced(x.shape, axis, count))


def take(x: jax.Array, axis: int, cells: jax.Array) -> jax.Array:
    """The `cells` of `axis`, all of which lie inside `x`."""
    index = (slice(None),) * axis + (cells,)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def split(x: jax.Array, axis: int, outer: Dim, inner: Dim) -> jax.Array:
    """`x` with `axis` as two."""
    return lax.reshape(x, replaced(x.shape, axis, outer, inner))


def iota(rank: int, axis: int, length: Dim) -> jax.Array:
    """`0, 1, ...` along `axis`, in a shape that broadcasts against an array of `rank` axes."""
    return lax.broadcasted_iota(index_dtype(length), replaced((1,) * rank, axis, length), axis)


def where(keep: Mask, x: jax.Array, value: ArrayLike | Fill) -> jax.Array:
    """`x` where `keep`, and elsewhere `value`: a scalar, or an array that broadcasts to `x`."""
    if keep is True:
        return x
    value = 0 if value is None else value
    # An array is cast only once it is broadcast, so that its gradient adds up in its own dtype.
    fill = jnp.broadcast_to(value if np.ndim(value) else scalar(x, value), x.shape)
    return lax.select(jnp.broadcast_to(keep, x.shape), x, cast(fill, x.dtype))


def spread(values: jax.Array, rank: int, axes: Sequence[int]) -> jax.Array:
    """`values` with its axes at `axes` among `rank`, to broadcast along the rest."""
    values = lax.expand_dims(values, range(values.ndim, rank))
    return jnp.moveaxis(values, range(len(axes)), axes)


def root(x: jax.Array) -> jax.Array:
    """The square root of `x`, which is not negative. Its derivative is 0 at 0, and 1 at a NaN."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), jnp.where(x == 0, 0, x))
