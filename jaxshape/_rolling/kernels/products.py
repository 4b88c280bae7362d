"""Products of sliding windows, and the logarithms of their sums of exponentials."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._core.arrays import where
from jaxshape._jax.fences import end_pass
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels.nans import guarded_product
from jaxshape._rolling.kernels.runs import Reduction, Run
from jaxshape._rolling.kernels.windows import Windows


def product(windows: Windows, x: jax.Array) -> jax.Array:
    """The product of each window of `x`, which is 1 where a cell is missing."""

    def merge(parts: Sequence[Run[jax.Array]]) -> jax.Array:
        # All at once: by pairs, the gradient would store each partial product.
        return guarded_product(*(part.summary for part in parts))

    return windows.reduce(Reduction(merge), x)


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
    # A NaN reaches the tangents of its own windows from here.
    nan_or_one = jnp.where(jnp.isnan(largest), largest, 1).astype(x.dtype)
    logarithm = jnp.log(where(total != 0, total, 1))
    return guarded_product(logarithm, nan_or_one) + largest.astype(x.dtype)
