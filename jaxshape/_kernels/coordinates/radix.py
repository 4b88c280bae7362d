"""Flat indices to coordinates and back: numbers in a mixed radix.

Sizes are integers or traced scalars. The work is unsigned, with signs kept apart: a negative `n` is
held as `~n`, which is `-1 - n`, so its digits are the complements of those that wrap it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import fence
from jaxshape._kernels.basics import integers


def _radices(sizes: Sequence[Any], work: Any) -> tuple[list[Any], jax.Array]:
    """Each size, at least 1, and whether all were positive."""
    positive = functools.reduce(jnp.logical_and, (size > 0 for size in sizes), jnp.asarray(True))
    radices = [
        jnp.maximum(size, 1).astype(work) if isinstance(size, jax.Array) else max(size, 1)
        for size in sizes
    ]
    return radices, positive


def _largest_digit(radix: Any, work: Any) -> Any:
    return (
        radix - 1
        if isinstance(radix, jax.Array)
        else work.type(min(radix - 1, jnp.iinfo(work).max))
    )


def _digits(number: jax.Array, radices: Sequence[Any]) -> tuple[list[jax.Array], jax.Array]:
    """The digits, and where `number` has more. Each is found on its own, in one short loop."""
    top = number.dtype.type(jnp.iinfo(number.dtype).max)
    digits: list[jax.Array] = []
    place: Any = 1
    fits: Any = True  # whether the value of the place is below `top`
    for radix in reversed(radices):
        quotient = jnp.where(fits, integers.divide(number, place)[0], 0)
        digits.insert(0, integers.divide(quotient, radix)[1])
        if isinstance(radix, int) and radix * (place if isinstance(place, int) else 1) > top:
            place, fits = 1, False
        elif isinstance(radix, int) and isinstance(place, int):
            place *= radix
        else:
            place, radix = jnp.asarray(place, top.dtype), jnp.asarray(radix, top.dtype)
            fits = fence(fits & (place <= top // radix))
            place = fence(jnp.where(fits, place * radix, 1))
    return digits, fits & (number >= jnp.asarray(place, top.dtype))


def _digits_of_bits(bits: jax.Array, radices: Sequence[Any], work: Any) -> tuple[Any, jax.Array]:
    """As `_digits`, for numbers of any width: double the digits, and add a bit, for each bit."""

    def push(state: tuple[list[jax.Array], jax.Array], carry: jax.Array) -> Any:
        digits: list[jax.Array] = []
        for digit, radix in reversed(list(zip(state[0], radices, strict=True))):
            room = _largest_digit(radix, work) - digit
            added = digit + carry.astype(work)
            carry = added > room
            digits.insert(0, jnp.where(carry, added - room - 1, digit + added))
        return (digits, state[1] | carry), None

    zeros = jnp.zeros(bits.shape[1:], work)
    return lax.scan(push, ([zeros] * len(radices), zeros > 0), bits)[0]


def unravel(
    index: jax.Array, sizes: Sequence[Any], mode: Any, work: Any, dtype: Any
) -> tuple[jax.Array, jax.Array]:
    """Stacked coordinates, and which are valid.

    A boolean `index` stacks a sign and then a magnitude's bits, from the highest.
    """
    radices, ok = _radices(sizes, work)
    if index.dtype == jnp.bool_:
        (digits, over), negative = _digits_of_bits(index[1:], radices, work), index[0]
    else:
        number, negative = integers.magnitude(index, work)
        digits, over = _digits(number, radices)
    ok = jnp.broadcast_to(ok, over.shape) if mode in ("clip", "wrap") else ok & ~negative & ~over
    digits = [
        integers.settle(digit, _largest_digit(radix, work), negative, over, mode)
        for digit, radix in zip(digits, radices, strict=True)
    ]
    for digit, size in zip(digits, sizes, strict=True):
        if isinstance(size, jax.Array) and jnp.iinfo(size.dtype).max > jnp.iinfo(dtype).max:
            ok &= digit <= work.type(jnp.iinfo(dtype).max)
    rows = [jnp.where(ok, digit.astype(dtype), -1) for digit in digits]
    return jnp.stack(rows) if rows else jnp.zeros((0, *over.shape), dtype), ok


def ravel(
    coords: Sequence[jax.Array], sizes: Sequence[Any], mode: Any, work: Any, dtype: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Flat indices, which had coordinates in range, and which fit `dtype`."""
    radices, ok = _radices(sizes, work)
    flat, fits = jnp.zeros((), work), jnp.asarray(True)
    top, traced = work.type(jnp.iinfo(dtype).max), any(isinstance(s, jax.Array) for s in sizes)
    for coordinate, radix in zip(coords, radices, strict=True):
        radix = jnp.asarray(
            min(radix, jnp.iinfo(work).max) if isinstance(radix, int) else radix, work
        )
        digit, negative = integers.magnitude(coordinate, work)
        over = digit >= radix
        digit = integers.settle(
            digit % radix if mode == "wrap" else digit, radix - 1, negative, over, mode
        )
        if mode not in ("clip", "wrap"):
            ok = ok & ~negative & ~over
        if traced:
            fits = fits & (flat <= top // radix) & (digit <= top) & (flat * radix + digit <= top)
        flat = flat * radix + digit
    return flat.astype(dtype), ok, fits
