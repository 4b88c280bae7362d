"""Ways to combine cells in any order, each with the value that changes nothing.

Padding with that identity lets a kernel treat an edge like the middle: max([3, 5, -inf]) is 5.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxshape._types.dtypes import DType


@dataclass(frozen=True)
class Monoid:
    """How to `combine` two arrays, and the `identity`."""

    combine: Callable[[jax.Array, jax.Array], jax.Array]
    identity: ArrayLike


def _range(dtype: DType) -> tuple[complex, complex]:
    """The lowest value of `dtype`, and the highest."""
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype).min, jnp.iinfo(dtype).max
    high = complex(math.inf, math.inf) if jnp.dtype(dtype).kind == "c" else math.inf
    if np.isnan(np.asarray(high).astype(dtype)):  # some float8 types have no infinity
        high = float(jnp.finfo(dtype).max)
    return -high, high


def monoid(reduce: str, dtype: DType) -> Monoid:
    """The monoid of "sum", "max" or "min". For a sum of floats only -0.0 changes nothing."""
    if dtype == jnp.bool_:
        return Monoid(lax.bitwise_and, True) if reduce == "min" else Monoid(lax.bitwise_or, False)
    if reduce == "sum":
        return Monoid(lax.add, -jnp.dtype(dtype).type(0))
    low, high = _range(dtype)
    return Monoid(jnp.maximum, low) if reduce == "max" else Monoid(jnp.minimum, high)
