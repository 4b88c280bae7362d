"""Products of sliding windows, and the logarithms of their sums of exponentials.

Some runs are computed that no window uses, such as one that straddles the gap between two. So are
windows that are dropped, such as the fillers on a mesh. Their cotangent is 0, and must stay so even
where they hold a NaN, or have overflowed.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._core.arrays import where
from jaxshape._jax import ops
from jaxshape._jax.fences import end_pass
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels.runs import Reduction, Run, pairwise
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._rolling.types import Statistic


@dataclass(frozen=True)
class _Times(ops.LinearOp):
    """The product of two arrays. If it `is_pulled`, the first is a cotangent, whose 0s stay 0."""

    is_pulled: bool = False

    def run(self, target: Target, x: jax.Array, /, *others: jax.Array) -> jax.Array:
        (y,) = others
        return where(x != 0, x * y, 0) if self.is_pulled else x * y

    def pull(self, operand: int, cotangent: jax.Array, /, *others: jax.Array) -> jax.Array:
        return ops.apply(_Times(is_pulled=True), cotangent, *others)

    def batched(self, x: jax.Array, /, *others: jax.Array) -> jax.Array:
        return ops.apply(self, *jnp.broadcast_arrays(x, *others))


def product_of_two(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x * y`, of one shape. Where its cotangent is 0, so is each gradient, even beside a NaN."""
    return ops.apply(_Times(), x, y)


@dataclass(frozen=True)
class _WithNanGradient(ops.LinearOp):
    """The first array. Its gradient is NaN wherever the second is true."""

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return x

    def pull(self, operand: int, cotangent: jax.Array, /, *is_nan: jax.Array) -> jax.Array:
        return cotangent * jnp.where(is_nan[0], np.nan, 1).astype(cotangent.dtype)

    def batched(self, x: jax.Array, /, *is_nan: jax.Array) -> jax.Array:
        return ops.apply(self, *jnp.broadcast_arrays(x, *is_nan))


def spreading_nan(how: Statistic, result: jax.Array) -> jax.Array:
    """The `result` of the windows that are kept, where 0 times NaN is NaN, as on built ones."""
    spreads = how.reducer.spreads_nan
    return ops.apply(_WithNanGradient(), result, jnp.isnan(result)) if spreads else result


def product(windows: Windows, x: jax.Array) -> jax.Array:
    """The product of each window of `x`, which is 1 where a cell is missing."""
    return windows.reduce(pairwise(product_of_two), x)


class _Exponentials(NamedTuple):
    """As in the online softmax of Milakov and Gimelshein. For [0 log(2)], log(2) and 1.5."""

    largest: jax.Array  # which has no derivative
    total: jax.Array  # of the exponentials of each cell less that


def _merge(parts: Sequence[Run[_Exponentials]]) -> _Exponentials:
    summaries = [part.summary for part in parts]
    largest = functools.reduce(jnp.maximum, (summary.largest for summary in summaries))

    def rescaled(summary: _Exponentials) -> jax.Array:
        # Between two infinities or beside a NaN this is 1, so no gradient meets a NaN here.
        share = where(summary.largest < largest, jnp.exp(summary.largest - largest), 1)
        return summary.total * share.astype(summary.total.dtype)

    return _Exponentials(largest, functools.reduce(lax.add, map(rescaled, summaries)))


def logsumexp(windows: Windows, x: jax.Array) -> jax.Array:
    """That of each window of `x`, which is -inf where a cell is missing."""
    own = lax.stop_gradient(x.real)
    excess = where(~jnp.isinf(own), x - own.astype(x.dtype), 0)  # an infinity has no derivative
    # This is 1, even for a NaN, with the derivatives of the exponential.
    one = jnp.exp(stand_in(lambda y: y, lambda _, y: where(~jnp.isnan(y), y, 0), excess))
    # Unless it is stored, windows of 5 take 1.7 times as long.
    cells = _Exponentials(own, end_pass(where(own != -np.inf, one, 0)))
    largest, total = windows.reduce(Reduction(_merge), cells)
    # A NaN reaches the gradient of its own windows from here.
    nan_or_one = jnp.where(jnp.isnan(largest), largest, 1).astype(x.dtype)
    logarithm = jnp.log(where(total != 0, total, 1))
    return product_of_two(logarithm, nan_or_one) + largest.astype(x.dtype)
