"""The exact mean, which `reduce_windows`, `fold`, tiles and views share. Each has its way to add.

A sum over a count can be wrong in three ways. `ExactMean` says which apply, and mends each:

- Large integers lose digits as floats. So they are cut into limbs, which add exactly in int32:
  with limbs of 4 bits, 0x12 + 0x2F is (1 + 2) * 16 + (2 + 15).
- Large floats overflow. So they are scaled as they are added: see `division`.
- Seven cells of 0.1 do not add up to 7 * 0.1. So where all cells are equal, their value, which is
  their consensus, is the mean.

None of this has a derivative: the plain quotient stands in for it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._core import division
from jaxshape._core.arrays import where
from jaxshape._core.integers import widen
from jaxshape._core.monoids import Monoid
from jaxshape._types.dims import ceil_div
from jaxshape._types.dtypes import DType, accumulator, cast, inexact, is_inexact
from jaxshape._types.values import Count

# From cells to the sum of each group of them, such as a window.
Adder: TypeAlias = Callable[[jax.Array], jax.Array]


def _may_overflow(dtype: DType) -> bool:
    """Whether a sum of cells of `dtype` may overflow in its accumulator."""
    return is_inexact(dtype) and jnp.finfo(dtype).maxexp >= jnp.finfo(accumulator(dtype)).maxexp


def _may_round(dtype: DType, most: int) -> bool:
    """Whether a sum of up to `most` equal cells of `dtype` may be rounded, in its accumulator."""
    if is_inexact(dtype):
        digits = jnp.finfo(dtype).nmant + 1
    elif dtype == jnp.bool_:
        digits = 1
    else:
        digits = jnp.iinfo(dtype).bits
    room = jnp.finfo(accumulator(inexact(dtype))).nmant + 1
    return bool(digits + (most - 1).bit_length() > room)


class Limbs(NamedTuple):
    """Integers of `dtype`, each cut into a `number` of limbs that have so many `bits`."""

    dtype: DType
    bits: int
    number: int

    def limb(self, k: int, x: jax.Array) -> jax.Array:
        """The `k`th of `x`, from the lowest. The last keeps the sign."""
        shifted, is_last = widen(x) >> self.bits * k, k == self.number - 1
        return (shifted if is_last else shifted & (2**self.bits - 1)).astype(jnp.int32)

    def mean(self, sums: Sequence[jax.Array], count: Count, dtype: DType) -> jax.Array:
        """The mean, by long division of the limbs' `sums`."""
        digits, count = list(sums), jnp.asarray(count).astype(jnp.int32)
        for k in range(self.number - 1):  # carry
            digits[k + 1] += digits[k] >> self.bits
            digits[k] &= 2**self.bits - 1
        work = widen(jnp.zeros((), self.dtype)).dtype
        whole, rest = jnp.zeros((), work), jnp.zeros((), jnp.int32)
        for digit in reversed(digits):
            quotient, rest = jnp.divmod((rest << self.bits) + digit, count)
            whole = (whole << self.bits) + quotient.astype(work)
        whole, rest, count = (y.astype(dtype) for y in (whole, rest, count))
        sum_is_exact = jnp.abs(whole + 1) * count < 2.0 ** (jnp.finfo(dtype).nmant + 1) - count
        rounded_once = division.divide(whole * count + rest, count)
        return jnp.where(sum_is_exact, rounded_once, whole + rest / count)


def limbs(dtype: DType, most: int) -> Limbs | None:
    """How to add up to `most` integers of `dtype` exactly, if floats could not."""
    bits = 31 - most.bit_length()
    if not jnp.issubdtype(dtype, jnp.integer) or not _may_round(dtype, most) or bits < 1:
        return None
    return Limbs(dtype, bits, ceil_div(jnp.iinfo(dtype).bits, bits))


def _agree(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where((a == b) | (b == np.inf), a, where(a == np.inf, b, np.nan))


# The consensus of some cells is their value if they are equal, NaN if they are not, and infinity if
# there are none. This combines that of two groups.
CONSENSUS = Monoid(_agree, np.inf)


def consensus(x: jax.Array, present: jax.Array | None) -> jax.Array:
    """The consensus of each cell by itself."""
    x = where(x != np.inf, x, np.nan)
    return x if present is None else where(present, x, np.inf)


def consensus_or(agreed: jax.Array, mean: jax.Array) -> jax.Array:
    """The value on which each group's cells have `agreed`, or else their `mean`."""
    return jnp.where(jnp.isfinite(agreed), agreed, mean)


class ExactMean(NamedTuple):
    """What an exact mean takes."""

    dtype: DType  # in which it is worked out
    limbs: Limbs | None = None
    scales: bool = False  # its sum is scaled
    compares: bool = False  # where cells are equal, their value must replace what `finish` gives

    @classmethod
    def of(cls, given: DType, most: int) -> "ExactMean":
        """The plan for groups of up to `most` cells of the dtype `given`."""
        dtype = accumulator(inexact(given))
        if found := limbs(given, most):
            return cls(dtype, found)
        rounds = _may_round(given, most)
        return cls(dtype, scales=rounds or _may_overflow(given), compares=rounds)

    def sums(self, x: jax.Array, add: Adder, add_scaled: Adder) -> list[jax.Array]:
        """The one sum of each group of cells, or one for each limb."""
        if self.limbs:
            return [add(self.limbs.limb(k, x)) for k in range(self.limbs.number)]
        x = cast(x, self.dtype)
        return [add_scaled(x) if self.scales else add(x)]

    def finish(
        self, sums: Sequence[jax.Array], count: Count, unit: float | jax.Array | None = None
    ) -> jax.Array:
        """The mean of `count` cells, at least 1; or of cells whose weights add up to that.

        In a scaled sum each cell counts as `unit`, a power of two. By default that is 1 over the
        scale of the sum's own count.
        """
        if self.limbs:
            return self.limbs.mean(sums, count, self.dtype)
        (total,) = sums
        if not self.scales:
            return division.divide(total, count)
        if unit is None:
            return division.divide(total, division.scaled_count(count, self.dtype))
        return division.divide(total, jnp.asarray(count, self.dtype) * unit)
