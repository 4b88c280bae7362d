"""Flat indices to coordinates and back: numbers in a mixed radix.

In the shape (3, 4), the index 7 is 1 * 4 + 3, so its digits are (1, 3).

Sizes are integers or traced scalars. The work is unsigned, with signs kept apart: a negative `n` is
held as `~n`, which is `-1 - n`, so its digits are the complements of those that wrap it.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxshape._coordinates.plan.checks import Dtypes
from jaxshape._core import integers
from jaxshape._core.integers import widen
from jaxshape._types.dtypes import DType
from jaxshape._types.values import Index, Mask, Mode


def _all_positive(sizes: Sequence[Index]) -> jax.Array:
    return functools.reduce(jnp.logical_and, (size > 0 for size in sizes), jnp.asarray(True))


def _radix(size: Index, work: DType) -> Index:
    """`size`, or 1 in the place of one that is not positive."""
    return jnp.maximum(size, 1).astype(work) if isinstance(size, jax.Array) else max(size, 1)


def _largest_digit(radix: Index, work: DType) -> ArrayLike:
    if isinstance(radix, jax.Array):
        return radix - 1
    return work.type(min(radix - 1, jnp.iinfo(work).max))


class _Digits(NamedTuple):
    digits: list[jax.Array]
    has_more: jax.Array  # where the number is too large for them


def _digits(number: jax.Array, radices: Sequence[Index]) -> _Digits:
    """Each digit is found on its own, in one short loop."""
    top = number.dtype.type(jnp.iinfo(number.dtype).max)
    digits: list[jax.Array] = []
    unit: Index = 1  # the value of a 1 in this digit
    fits: Mask = True  # whether that is below `top`. If not, the digit is 0.
    for radix in reversed(radices):
        quotient, _ = _divmod(number, unit)
        _, digit = _divmod(jnp.where(fits, quotient, 0), radix)
        digits.insert(0, digit)
        known_unit = unit if isinstance(unit, int) else 1
        if isinstance(radix, int) and radix * known_unit > top:
            unit, fits = 1, False
        elif isinstance(radix, int) and isinstance(unit, int):
            unit *= radix
        else:
            unit, radix = jnp.asarray(unit, top.dtype), jnp.asarray(radix, top.dtype)
            fits = fits & (unit <= top // radix)
            unit = jnp.where(fits, unit * radix, 1)
    return _Digits(digits, fits & (number >= jnp.asarray(unit, top.dtype)))


def _digits_of_bits(bits: jax.Array, radices: Sequence[Index], work: DType) -> _Digits:
    """As `_digits`, for numbers of any width: double the digits, and add a bit, for each bit."""

    def push(before: _Digits, carry: jax.Array) -> tuple[_Digits, None]:
        digits: list[jax.Array] = []
        for digit, radix in zip(reversed(before.digits), reversed(radices), strict=True):
            room = _largest_digit(radix, work) - digit
            added = digit + carry.astype(work)
            carry = added > room
            digits.insert(0, jnp.where(carry, added - room - 1, digit + added))
        return _Digits(digits, before.has_more | carry), None

    zeros = jnp.zeros(bits.shape[1:], work)
    found, _ = lax.scan(push, _Digits([zeros] * len(radices), zeros > 0), bits)
    return found


def unravel(
    index: jax.Array, sizes: Sequence[Index], mode: Mode, dtypes: Dtypes
) -> tuple[jax.Array, jax.Array]:
    """Stacked coordinates, and which are valid.

    A boolean `index` stacks a sign and then a magnitude's bits, from the highest.
    """
    work, highest = dtypes.work, jnp.iinfo(dtypes.result).max
    radices = [_radix(size, work) for size in sizes]
    if index.dtype == jnp.bool_:
        negative = index[0]
        found = _digits_of_bits(index[1:], radices, work)
    else:
        number, negative = magnitude(index, work)
        found = _digits(number, radices)
    if mode in ("clip", "wrap"):
        valid = jnp.broadcast_to(_all_positive(sizes), found.has_more.shape)
    else:
        valid = _all_positive(sizes) & ~negative & ~found.has_more
    digits = [
        integers.settle(digit, _largest_digit(radix, work), negative, found.has_more, mode)
        for digit, radix in zip(found.digits, radices, strict=True)
    ]
    for digit, size in zip(digits, sizes, strict=True):
        if isinstance(size, jax.Array) and jnp.iinfo(size.dtype).max > highest:
            valid &= digit <= work.type(highest)
    rows = [jnp.where(valid, digit.astype(dtypes.result), -1) for digit in digits]
    return jnp.stack(rows) if rows else jnp.zeros((0, *valid.shape), dtypes.result), valid


class Ravelled(NamedTuple):
    """Flat indices, which of them had coordinates `in_range`, and whether each `fits` its dtype."""

    flat: jax.Array
    in_range: jax.Array
    fits: jax.Array


def ravel(
    coords: Sequence[jax.Array], sizes: Sequence[Index], mode: Mode, dtypes: Dtypes
) -> Ravelled:
    """The flat index of each set of coordinates."""
    work = dtypes.work
    flat, in_range, fits = jnp.zeros((), work), _all_positive(sizes), jnp.asarray(True)
    top = work.type(jnp.iinfo(dtypes.result).max)
    is_traced = any(isinstance(size, jax.Array) for size in sizes)  # or else the plan has checked
    for coordinate, size in zip(coords, sizes, strict=True):
        radix = _radix(size, work)
        radix = jnp.asarray(
            min(radix, jnp.iinfo(work).max) if isinstance(radix, int) else radix, work
        )
        digit, negative = magnitude(coordinate, work)
        too_large = digit >= radix
        if mode == "wrap":
            digit %= radix
        digit = integers.settle(digit, radix - 1, negative, too_large, mode)
        if mode not in ("clip", "wrap"):
            in_range = in_range & ~negative & ~too_large
        if is_traced:
            fits = fits & (flat <= top // radix) & (digit <= top) & (flat * radix + digit <= top)
        flat = flat * radix + digit
    return Ravelled(flat.astype(dtypes.result), in_range, fits)


def magnitude(x: jax.Array, dtype: DType) -> tuple[jax.Array, jax.Array]:
    """`x`, or `~x` where it is negative, in the unsigned `dtype`; and where it is."""
    x = widen(x)
    return jnp.where(x < 0, ~x, x).astype(dtype), x < 0


def _divmod(x: jax.Array, divisor: Index) -> tuple[jax.Array, jax.Array]:
    """The quotient and the remainder of unsigned `x` by a positive scalar."""
    if not isinstance(divisor, jax.Array) and divisor > jnp.iinfo(x.dtype).max:
        return jnp.zeros_like(x), x
    divisor = jnp.asarray(divisor, x.dtype)
    quotient = lax.div(x, divisor)
    return quotient, x - quotient * divisor
