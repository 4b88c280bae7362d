"""Means that are exact wherever they can be.

The mean of equal cells is their value, and that of whole numbers with an exact sum is correctly
rounded. None of this has a derivative: the plain quotient stands in for it.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._kernels.basics.arrays import Monoid, where
from jaxshape._kernels.basics.integers import widen
from jaxshape._types.dtypes import accumulator, inexact, unsigned


def _cleared(x: Any, bits: int) -> Any:
    """`x` with its last `bits` bits 0. Unlike arithmetic, this is nothing that XLA may rewrite."""
    word = unsigned(x.dtype)
    mask = ~word.type(2**bits - 1)
    if isinstance(x, np.generic):
        return (x.view(word) & mask).view(x.dtype)
    return lax.bitcast_convert_type(lax.bitcast_convert_type(x, word) & mask, x.dtype)


def _halves(x: Any) -> list[Any]:
    """Parts that add up to `x`, each so short that a product of two is exact."""
    high = _cleared(x, (jnp.finfo(x.dtype).nmant + 2) // 2)
    return [high] if isinstance(x, np.generic) and high == x else [high, x - high]


def _is_short(count: Any) -> bool:
    return isinstance(count, jax.Array) and count.dtype == jnp.uint8


def divide(total: jax.Array, count: Any, *, short: bool = False) -> jax.Array:
    """`total / count`, correctly rounded: XLA's quotient, mended by its exact remainder.

    XLA multiplies by the rounded reciprocal of a constant, and a GPU's division is approximate.
    A `short` count has at most 8 significant bits.
    """
    if jnp.iscomplexobj(total):
        count = count.astype(total.dtype) if isinstance(count, jax.Array) else count
        real = lax.complex(divide(total.real, count.real), divide(total.imag, count.real))
        return jnp.where(count.imag == 0, real, total / count)
    # A short count times half a float is exact already, so that count need not be halved.
    short = short or _is_short(count)
    count = count.astype(total.dtype) if isinstance(count, jax.Array) else total.dtype.type(count)
    factors = [count] if short else _halves(count)
    inverse = 1 / count
    rough = _cleared(total * inverse, 1)
    rest = total
    for part in _halves(rough):
        for factor in factors:
            rest -= part * factor
    return jnp.where(jnp.abs(rest) > 0, rough + rest * inverse, rough)


def scale(count: Any, dtype: Any) -> Any:
    """The least power of two that is at least `count`. For an array, 0 stays 0."""
    if not isinstance(count, jax.Array):
        return 2.0 ** (count - 1).bit_length()
    real, word = jnp.finfo(dtype), unsigned(jnp.finfo(dtype).dtype)
    # Any set bit of the fraction carries into the exponent.
    bits = lax.bitcast_convert_type(count.astype(real.dtype), word) + word.type(2**real.nmant - 1)
    return _cleared(lax.bitcast_convert_type(bits, real.dtype), real.nmant)


def inverse_scale(count: Any, dtype: Any) -> Any:
    """`1 / scale(count)`, exactly."""
    real, word = jnp.finfo(dtype).dtype, unsigned(jnp.finfo(dtype).dtype)
    if not isinstance(count, jax.Array):
        # XLA would take a constant power of two out of a sum, which would then overflow.
        return lax.optimization_barrier(real.type(1 / scale(count, real)))
    one = np.ones((), real).view(word)
    bits = lax.bitcast_convert_type(scale(count, real), word)
    return lax.bitcast_convert_type(word.type(2) * one - bits, real)


def _times(x: jax.Array, factor: Any) -> jax.Array:
    """`x` times a real `factor`. A complex product would turn an infinity into NaN."""
    if jnp.iscomplexobj(x):
        return lax.complex(x.real * factor, x.imag * factor)
    return x * factor


def scaled_sum(sums: Sequence[jax.Array], counts: Sequence[Any], count: Any = None) -> jax.Array:
    """The sum of several sums, where it and each of them is over the `scale` of its count.

    `count` is that of the result, by default the sum of `counts`.
    """
    dtype = sums[0].dtype
    if len(sums) == 1 and count is None:
        return sums[0]
    shrink = inverse_scale(sum(counts[1:], counts[0]) if count is None else count, dtype)
    factors = (shrink * scale(own, dtype) for own in counts)
    return functools.reduce(lax.add, map(_times, sums, factors))


def unscaled_mean(total: jax.Array, count: Any) -> jax.Array:
    """The mean of `count` cells, at least 1, from their `scaled_sum`."""
    if not isinstance(count, jax.Array):
        return divide(total, count / scale(count, total.dtype))
    # The count over its scale has the same fraction, and lies above 1/2 and at most at 1.
    real = jnp.finfo(total.dtype)
    word, half = unsigned(real.dtype), real.dtype.type(0.5)
    below = lax.bitcast_convert_type(count.astype(real.dtype), word) - 1
    fraction = below & word.type(2**real.nmant - 1)
    shrunk = lax.bitcast_convert_type(fraction + (half.view(word) + 1), real.dtype)
    return divide(total, shrunk, short=_is_short(count))


def may_overflow(dtype: Any) -> bool:
    """Whether a sum of cells of `dtype` may overflow in its accumulator."""
    if not jnp.issubdtype(dtype, jnp.inexact):
        return False
    return bool(jnp.finfo(dtype).maxexp >= jnp.finfo(accumulator(dtype)).maxexp)


def may_round(dtype: Any, most: int) -> bool:
    """Whether a sum of up to `most` equal cells of `dtype` may be rounded, in its accumulator."""
    if jnp.issubdtype(dtype, jnp.inexact):
        digits = jnp.finfo(dtype).nmant + 1
    else:
        digits = 1 if dtype == jnp.bool_ else jnp.iinfo(dtype).bits
    room = jnp.finfo(accumulator(inexact(dtype))).nmant + 1
    return bool(digits + (most - 1).bit_length() > room)


def _agree(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where((a == b) | (b == np.inf), a, where(a == np.inf, b, np.nan))


# The mark of some cells is their value if they agree, NaN if not, and infinity if there are none.
AGREE = Monoid(_agree, np.inf)


def marks(x: jax.Array, present: jax.Array | None = None) -> jax.Array:
    """The mark of each cell."""
    x = where(x != np.inf, x, np.nan)
    return x if present is None else where(present, x, np.inf)


def agreed(mark: jax.Array, mean: jax.Array) -> jax.Array:
    """The cells' own value where they agree, and elsewhere `mean`."""
    return jnp.where(jnp.isfinite(mark), mark, mean)


class Limbs(NamedTuple):
    """Integers of `dtype` cut into so many `pieces` of `bits`, whose sums in int32 are exact."""

    dtype: Any
    bits: int
    pieces: int

    def split(self, x: jax.Array) -> list[jax.Array]:
        """The pieces, from the lowest. The last keeps the sign."""
        shifted = [widen(x) >> self.bits * k for k in range(self.pieces)]
        pieces = [y & (2**self.bits - 1) for y in shifted[:-1]] + shifted[-1:]
        return [piece.astype(jnp.int32) for piece in pieces]

    def mean(self, sums: Sequence[jax.Array], count: Any, dtype: Any) -> jax.Array:
        """The mean, by long division of the pieces' `sums`."""
        digits, count = list(sums), jnp.asarray(count).astype(jnp.int32)
        for k in range(self.pieces - 1):
            digits[k + 1] += digits[k] >> self.bits
            digits[k] &= 2**self.bits - 1
        work = widen(jnp.zeros((), self.dtype)).dtype
        whole, rest = jnp.zeros((), work), jnp.zeros((), jnp.int32)
        for digit in reversed(digits):
            quotient, rest = jnp.divmod((rest << self.bits) + digit, count)
            whole = (whole << self.bits) + quotient.astype(work)
        whole, rest, count = (y.astype(dtype) for y in (whole, rest, count))
        small = jnp.abs(whole + 1) * count < 2.0 ** (jnp.finfo(dtype).nmant + 1) - count
        return jnp.where(small, divide(whole * count + rest, count), whole + rest / count)


def limbs(dtype: Any, most: int) -> Limbs | None:
    """How to add up to `most` integers of `dtype` exactly, if floats could not."""
    bits = 31 - most.bit_length()
    if not jnp.issubdtype(dtype, jnp.integer) or not may_round(dtype, most) or bits < 1:
        return None
    return Limbs(dtype, bits, -(-jnp.iinfo(dtype).bits // bits))
