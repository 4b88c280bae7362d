"""Where 0 times NaN is NaN in a gradient, and where it is not.

Some runs are computed that no window uses, such as one that straddles the gap between two. So are
windows that are dropped, such as the fillers on a mesh. Their cotangent is 0, and must stay so even
where they hold a NaN, or have overflowed. So kernels multiply by `product_of_two`. Once those are
gone, `spreading_nan` gives the windows that are kept the gradient of built ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import where
from jaxshape._jax import ops
from jaxshape._jax.lowering import Target
from jaxshape._rolling.types import Statistic


@dataclass(frozen=True)
class _Pointwise(ops.LinearOp):
    """A `step` on two arrays of one shape, whose gradient is the step `back` on the cotangent."""

    step: Callable[[jax.Array, jax.Array], jax.Array]
    back: Callable[[jax.Array, jax.Array], jax.Array]

    def run(self, target: Target, /, *both: jax.Array) -> jax.Array:
        return self.step(*both)

    def pull(self, operand: int, cotangent: jax.Array, /, *other: jax.Array) -> jax.Array:
        return ops.apply(_Pointwise(self.back, self.back), cotangent, *other)

    def batched(self, /, *both: jax.Array) -> jax.Array:
        return ops.apply(self, *jnp.broadcast_arrays(*both))


_TIMES = _Pointwise(lax.mul, back=lambda x, y: where(x != 0, x * y, 0))
_SPREAD = _Pointwise(lambda x, _: x, back=lambda x, is_nan: where(~is_nan, x, jnp.nan))


def product_of_two(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x * y`, of one shape. Where its cotangent is 0, so is each gradient, even beside a NaN."""
    return ops.apply(_TIMES, x, y)


def spreading_nan(how: Statistic, result: jax.Array) -> jax.Array:
    """`result`. If `how` spreads a NaN, its cotangent is NaN wherever it is NaN itself."""
    return ops.apply(_SPREAD, result, jnp.isnan(result)) if how.reducer.spreads_nan else result
