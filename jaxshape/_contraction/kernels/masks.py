"""Leaving cells out of a formula's reduction, and out of its gradient.

The sum of log([1, NaN, 2]) without the NaN is that of [0, 0, 0.69]. But the gradient of a mask on
the values alone is 0 times the derivative, which is NaN there. So the inputs are masked too.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxshape._core.arrays import iota, where
from jaxshape._jax import ynnpack
from jaxshape._types.dtypes import DType, index_dtype, is_inexact


class Masked(NamedTuple):
    """One `value` of a formula. It counts if it is `present`, or if that is None."""

    value: jax.Array
    present: jax.Array | None = None


@jax.custom_jvp
def with_gradient_where(keep: jax.Array, x: jax.Array) -> jax.Array:
    """Floats `x`. Unless they are to `keep`, their gradient is 0, even beside an infinite one."""
    return x


with_gradient_where.defjvps(None, lambda tangent, _, keep, x: where(keep, tangent, 0))


def of_scalars(
    fn: Callable[..., Masked], identity: ArrayLike, dtype: DType, *cells: jax.Array
) -> jax.Array:
    """The value of `fn` in `dtype`, or the `identity` if that is left out."""
    value, present = fn(*cells)
    if present is None:
        return lax.convert_element_type(value, dtype)
    value, _ = fn(*(with_gradient_where(present, x) if is_inexact(x.dtype) else x for x in cells))
    return where(present, lax.convert_element_type(value, dtype), identity)


def _first(present: jax.Array) -> jax.Array:
    """True at just the first cell that is `present`, if any is."""
    dtype, places = index_dtype(present.size), jnp.zeros((), jnp.int32)
    for axis, length in enumerate(present.shape):
        places = places + iota(present.ndim, axis, length) * math.prod(present.shape[axis + 1 :])
    return places == jnp.where(present, places, present.size).astype(dtype).min()


def of_blocks(fn: Partial, identity: ArrayLike, dtype: DType, *blocks: jax.Array) -> jax.Array:
    """As `of_scalars`, for arrays of cells that broadcast together, where `fn` may hold arrays.

    The gradient of those is summed inside `fn`, beyond the reach of any mask. So a cell that is
    left out takes the inputs of one that is not, whose derivative counts anyway.
    """

    def each(part: Callable[[Masked], jax.Array | None], fn: Partial, *xs: jax.Array) -> jax.Array:
        return ynnpack.out_of_reach(jnp.vectorize(lambda *cells: part(fn(*cells))), *xs)

    scalars = (jax.ShapeDtypeStruct((), x.dtype) for x in blocks)
    if jax.eval_shape(fn, *scalars).present is None:
        return lax.convert_element_type(each(lambda one: one.value, fn, *blocks), dtype)
    present = each(lambda one: one.present, fn, *blocks)
    is_first = _first(present)

    def replaced(x: jax.Array) -> jax.Array:
        of_first = jnp.where(is_first, lax.stop_gradient(x), jnp.zeros_like(x)).sum(dtype=x.dtype)
        return jnp.where(present, x, of_first)

    # If the block has no cell to take from, its arrays get no gradient at all.
    fn = jax.tree.map(lambda x: jnp.where(present.any(), x, lax.stop_gradient(x)), fn)
    values = each(lambda one: one.value, fn, *map(replaced, blocks))
    return where(present, lax.convert_element_type(values, dtype), identity)
