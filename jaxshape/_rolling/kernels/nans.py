"""Where 0 times NaN is NaN in a gradient, and where it is not.

Some runs are computed that no window uses, such as one that straddles the gap between two. So are
windows that are dropped, such as the fillers on a mesh. Their cotangent is 0, and must stay so even
where they hold a NaN, or have overflowed. So kernels multiply by `guarded_product`. Once those are
gone, `spreading_nan` gives the windows that are kept the gradient of built ones.

The gradient of the product of [0 NaN 2] is [NaN 0 NaN]: a NaN reaches all cells but its own, even
past a 0. So each window that is kept tells its cells how many NaNs it holds. The message travels as
the gradient of a sum, though it is none: it ignores the cotangent, and has no gradient of its own.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import where
from jaxshape._jax import ops
from jaxshape._jax.lowering import Target
from jaxshape._rolling.table import REDUCERS
from jaxshape._rolling.types import Statistic
from jaxshape._types.dtypes import is_inexact

_Elementwise: TypeAlias = Callable[..., jax.Array]


@dataclass(frozen=True)
class _Pointwise(ops.LinearOp):
    """A `step` on arrays of one shape, whose gradient is the step `back` on the cotangent."""

    step: _Elementwise
    back: _Elementwise
    forth: _Elementwise | None = None  # the gradient of `back`, unless that is `back` again

    def run(self, target: Target, /, *arrays: jax.Array) -> jax.Array:
        return self.step(*arrays)

    def pull(self, operand: int, cotangent: jax.Array, /, *others: jax.Array) -> jax.Array:
        return ops.apply(_Pointwise(self.back, self.forth or self.back), cotangent, *others)

    def batched(self, /, *arrays: jax.Array) -> jax.Array:
        return ops.apply(self, *jnp.broadcast_arrays(*arrays))


def _times(*factors: jax.Array) -> jax.Array:
    return functools.reduce(lax.mul, factors)


def _zeros(x: jax.Array, _: jax.Array) -> jax.Array:
    return jnp.zeros_like(x)


def _sent(_: jax.Array, count: jax.Array) -> jax.Array:
    """What a window tells its cells: its `count` of NaNs if that is 0 or 1, and else NaN."""
    return where(count.real <= 1, count, jnp.nan)


def _received(total: jax.Array, is_nan: jax.Array) -> jax.Array:
    """From the `total` that a cell was sent: NaN if another in its windows is, and else 0."""
    return where(is_nan | (total == 0), 0 * total, jnp.nan)


_TIMES = _Pointwise(_times, back=lambda x, *others: where(x != 0, _times(x, *others), 0))
_SPREAD = _Pointwise(lambda x, _: x, back=lambda x, is_nan: where(~is_nan, x, jnp.nan))
_SEND, _RECEIVE = (_Pointwise(_zeros, back, forth=_zeros) for back in (_sent, _received))


def guarded_product(*factors: jax.Array) -> jax.Array:
    """Of factors of one shape. Where its cotangent is 0, so is each gradient, even beside a NaN."""
    return ops.apply(_TIMES, *factors)


def _one_if_nan(x: jax.Array) -> jax.Array:
    is_nan = jnp.isnan(x)
    return is_nan.astype(x.dtype) + ops.apply(_RECEIVE, x, is_nan)


def spreading_nan(how: Statistic, reduce: Callable[[Statistic], jax.Array]) -> jax.Array:
    """`reduce(how)`, in whose windows a NaN cell reaches the same gradients as in built ones."""
    result, spreads = reduce(how), how.reducer.spreads_nan
    if not spreads or not is_inexact(result.dtype):
        return result
    if spreads == "to all":
        return ops.apply(_SPREAD, result, jnp.isnan(result))
    counts = reduce(how._replace(reducer=REDUCERS["sum"]._replace(prepare=_one_if_nan)))
    return result - ops.apply(_SEND, counts, lax.stop_gradient(counts))  # less 0, -0.0 stays
