"""Division that is correctly rounded, and sums that are scaled so as not to overflow.

XLA computes `x / 7` as `x * 0.14285715`, so 21 / 7 is 3.0000002. `divide` mends that: the
workaround `divides_by_reciprocal`, for every release.

Three cells of 3e38 have a mean, but no sum, in float32. Their scaled sum is the sum over 4, which
is the `scale` of 3. A power of two rounds nothing, and the mean is the scaled sum over 3 / 4.
"""

import functools
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._types.dtypes import DType, unsigned
from jaxshape._types.values import Count

_Float = TypeVar("_Float", jax.Array, np.floating)


def _cleared(x: _Float, bits: int) -> _Float:
    """`x` with its last `bits` bits 0. Unlike arithmetic, this is nothing that XLA may rewrite."""
    word = unsigned(x.dtype)
    return (x.view(word) & ~word.type(2**bits - 1)).view(x.dtype)


def _halves(x: _Float) -> list[_Float]:
    """Parts that add up to `x`, each so short that a product of two is exact."""
    high = _cleared(x, (jnp.finfo(x.dtype).nmant + 2) // 2)
    return [high, x - high]


def _divide_complex(total: jax.Array, count: float | jax.Array) -> jax.Array:
    if isinstance(count, jax.Array):
        count = count.astype(total.dtype)
    by_real = lax.complex(divide(total.real, count.real), divide(total.imag, count.real))
    return jnp.where(count.imag == 0, by_real, total / count)


def divide(total: jax.Array, count: float | jax.Array) -> jax.Array:
    """`total / count`, correctly rounded: XLA's quotient, mended by its exact remainder.

    This is Markstein's correction, with Dekker's exact product in the place of a multiply-add.
    """
    if jnp.iscomplexobj(total):
        return _divide_complex(total, count)
    divisor = count.astype(total.dtype) if isinstance(count, jax.Array) else total.dtype.type(count)
    inverse = 1 / divisor
    estimate = _cleared(total * inverse, 1)
    remainder = total
    for half in _halves(estimate):
        for factor in _halves(divisor):
            remainder -= half * factor
    return jnp.where(jnp.abs(remainder) > 0, estimate + remainder * inverse, estimate)


def at_least_one(count: Count) -> Count:
    """`count`, or 1 for an empty group, whose result is not used."""
    return jnp.maximum(count, 1) if isinstance(count, jax.Array) else max(count, 1)


def over(total: jax.Array, count: Count, ddof: int = 0) -> jax.Array:
    """The plain `total / (count - ddof)`, which has derivatives. It divides by at least 1."""
    return total / jnp.maximum(jnp.asarray(count, total.real.dtype) - ddof, 1).astype(total.dtype)


def scale(count: Count, dtype: DType) -> float | jax.Array:
    """The least power of two that is at least `count`. For an array, 0 stays 0."""
    if not isinstance(count, jax.Array):
        return 2.0 ** (count - 1).bit_length()
    real = jnp.finfo(dtype)
    word = unsigned(real.dtype)
    # Any set bit of the fraction carries into the exponent.
    bits = lax.bitcast_convert_type(count.astype(real.dtype), word) + word.type(2**real.nmant - 1)
    return _cleared(lax.bitcast_convert_type(bits, real.dtype), real.nmant)


def inverse_scale(count: Count, dtype: DType) -> jax.Array:
    """`1 / scale(count)`, exactly."""
    real = jnp.finfo(dtype).dtype
    word = unsigned(real)
    if not isinstance(count, jax.Array):
        # Workaround `takes_constants_out_of_sums`, for every release: the sum would overflow.
        return lax.optimization_barrier(real.type(1 / scale(count, real)))
    # Mirror the exponent about that of 1.
    one = np.ones((), real).view(word)
    bits = lax.bitcast_convert_type(scale(count, real), word)
    return lax.bitcast_convert_type(word.type(2) * one - bits, real)


def times(x: jax.Array, factor: jax.Array) -> jax.Array:
    """`x` times a real `factor`. A complex product would turn an infinity into NaN."""
    if jnp.iscomplexobj(x):
        return lax.complex(x.real * factor, x.imag * factor)
    return x * factor


def scaled_sum(sums: Sequence[jax.Array], counts: Sequence[Count], count: Count) -> jax.Array:
    """The scaled sum of `count` cells, from several scaled `sums`, which are of `counts` cells.

    A term that is within a few times the least normal number may be flushed to 0.
    """
    dtype = sums[0].dtype
    shrink = inverse_scale(count, dtype)
    factors = [shrink * scale(cells, dtype) for cells in counts]
    return functools.reduce(lax.add, map(times, sums, factors))


def scaled_count(count: Count, dtype: DType) -> float | jax.Array:
    """`count` over its scale: what a scaled sum is divided by, for the mean."""
    if not isinstance(count, jax.Array):
        return count / scale(count, dtype)
    return count.astype(jnp.finfo(dtype).dtype) * inverse_scale(count, dtype)
