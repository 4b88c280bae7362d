"""Finding the first cell of a computed view that attains its maximum or its minimum.

XLA may round a formula differently each time that it computes it, so one pass cannot look for the
value that another found. Instead each cell gets a key: a grade, which is less for a better cell,
and then its place. The least key is the winner's. For a maximum:

    cell     3    7    7    5
    grade   -3   -7   -7   -5
    place    0    1    2    3      the least key is (-7, 1)

A formula has one result, so the two are the parts of a complex number, which are compared in that
order. If a place is too large for its part, each pass finds some of its digits. An int32
is too long for a float32, so its last 8 bits go into the second part, above the place.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._contraction.types import Labels
from jaxshape._core.monoids import Extreme
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import DType, is_inexact, pair_of, widest
from jaxshape._views.run.cells import Cells
from jaxshape._views.run.formulas import reduce


class Winner(NamedTuple):
    """Its `place`, row by row, and its coordinate on each reduced label."""

    place: jax.Array  # which may wrap, unless the plan of an `argmax` has checked its range
    coordinates: list[jax.Array]


class _Digit(NamedTuple):
    """A digit of a place: the coordinate on `label`, over `unit`, modulo `radix`."""

    label: int
    unit: int
    radix: int


def _key_floats(dtype: DType) -> DType:
    """The floats that a key is made of, for values of `dtype`."""
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def _exact_bits(dtype: DType) -> int:
    """How many bits of a whole number each part of a key holds exactly."""
    return int(jnp.finfo(_key_floats(dtype)).nmant) + 1


def _low_bits(dtype: DType) -> int:
    """How many bits of an integer its grade has no room for."""
    if is_inexact(dtype):
        return 0
    return max(8 * dtype.itemsize - _exact_bits(dtype), 0)


def _room(dtype: DType) -> int:
    """How many places one pass can tell apart."""
    bits = _exact_bits(dtype) - _low_bits(dtype)
    return 1 << min(bits, 30)  # so that it is an int32


def _key(name: Extreme, value: jax.Array, *terms: jax.Array) -> jax.Array:
    """The key of a real `value`, whose place is the sum of `terms`."""
    place, room = functools.reduce(lax.add, terms), _room(value.dtype)
    if is_inexact(value.dtype):
        grade = value.astype(place.dtype)
        return lax.complex(grade if name == "min" else -grade, place)
    grade, low_bits = (value if name == "min" else ~value), _low_bits(value.dtype)
    high, low = grade >> low_bits, grade & (2**low_bits - 1)
    return lax.complex(high.astype(place.dtype), low.astype(place.dtype) * room + place)


def _passes(labels: Labels, room: int) -> list[list[_Digit]]:
    """The digits that each pass finds, from the highest."""
    digits = []
    for label in labels.reduced:
        size = labels.sizes[label]
        if symbolic(size) or size > room:
            digits += [_Digit(label, room, room), _Digit(label, 1, room)]
        else:
            digits.append(_Digit(label, 1, size))
    passes: list[list[_Digit]] = []
    for digit in digits:
        if not passes or math.prod(one.radix for one in passes[-1]) * digit.radix > room:
            passes.append([])
        passes[-1].append(digit)
    return passes


def _values_of(digit: _Digit, cells: Cells) -> jax.Array:
    """The digit, at each coordinate of its label."""
    return lax.iota(widest(), cells.labels.sizes[digit.label]) // digit.unit % digit.radix


def _one_pass(
    cells: Cells, name: Extreme, dtype: DType, digits: Sequence[_Digit]
) -> list[jax.Array]:
    """The winner's value of each of `digits`."""
    floats, radices = _key_floats(dtype), [digit.radix for digit in digits]
    strides = [math.prod(radices[k + 1 :]) for k in range(len(digits))]
    terms = [
        cells.along((digit.label,), (_values_of(digit, cells) * stride).astype(floats))
        for digit, stride in zip(digits, strides, strict=True)
    ]
    least = reduce(cells.map(functools.partial(_key, name), *terms), "least key", pair_of(floats))
    place = jnp.where(jnp.isfinite(least.imag), least.imag, 0)  # it is infinite with no cells
    place = place.astype(widest()) & (_room(dtype) - 1)
    return [place // stride % radix for stride, radix in zip(strides, radices, strict=True)]


def _distance(value: jax.Array, extreme: jax.Array) -> jax.Array:
    """0 where `value` attains the `extreme`, and never NaN."""
    attains = (value == extreme) | (jnp.isnan(value) & jnp.isnan(extreme))
    distance = jnp.abs(value - extreme)
    return jnp.where(attains, 0, jnp.where(jnp.isnan(distance), np.inf, distance))


def first(cells: Cells, name: Extreme, dtype: DType) -> Winner:
    """The first cell that attains the extreme of values of `dtype`."""
    if jnp.issubdtype(dtype, jnp.complexfloating):  # whose two parts are too much for a grade
        return nearest(cells, reduce(cells, name, dtype))
    labels, left = cells.labels, cells.map(lambda value: value.astype(dtype))
    place = jnp.zeros(labels.result_shape, widest())
    coordinates = dict.fromkeys(labels.reduced, place)
    for digits in _passes(labels, _room(dtype)):
        for digit, found in zip(digits, _one_pass(left, name, dtype, digits), strict=True):
            coordinates[digit.label] += found * digit.unit
            # Any later pass looks only among the cells that have this digit.
            own = cells.along((digit.label,), _values_of(digit, cells))
            left = left.only(jnp.equal, own, cells.along(cells.kept, found))
    for label, coordinate in coordinates.items():
        place = place * labels.sizes[label] + coordinate
    return Winner(place, list(coordinates.values()))


def nearest(cells: Cells, value: jax.Array) -> Winner:
    """The first cell of each group that has its `value`, or else is nearest to it."""
    distances = cells.map(_distance, cells.along(cells.kept, value))
    return first(distances, "min", jnp.finfo(value.dtype).dtype)


def only(winner: Winner, cells: Cells) -> Cells:
    """`cells`, with all left out but the `winner`."""
    for label, at in zip(cells.labels.reduced, winner.coordinates, strict=True):
        size = cells.labels.sizes[label]
        # In 32 bits, a GPU's scratch grows with the window: 9 times, for the gradient of 21x21.
        narrow = at.dtype if symbolic(size) else np.min_scalar_type(size - 1)
        own = cells.along((label,), lax.iota(narrow, size))
        cells = cells.only(jnp.equal, own, cells.along(cells.kept, at.astype(narrow)))
    return cells
