"""Finding the first cell of a computed view that attains its maximum or its minimum.

XLA may round a formula differently each time that it computes it, so one pass cannot look for the
value that another found. Instead each cell gets a key: a grade, which is less for a better cell,
and then its place. The least key is the winner's. For a maximum:

    cell     3    7    7    5
    grade   -3   -7   -7   -5
    place    0    1    2    3      the least key is (-7, 1)

A formula has one result, so the two are the parts of a complex number, which are compared in that
order. If a place is too large for its part, each pass finds one of its digits. A cell that is too
long for the first part, such as an int32, is graded by its distance from the extreme.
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
from jaxshape._rolling.kernels.moments import difference
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import DType, accumulator, inexact, is_inexact, pair_of, widest
from jaxshape._views.run.cells import Cells
from jaxshape._views.run.formulas import reduce

# How many places one pass can tell apart: the whole numbers that a float32 holds.
_ROOM = 2**24


class Winner(NamedTuple):
    """Its `place`, row by row, and its coordinate on each reduced label."""

    place: jax.Array  # which may wrap, unless the plan of an `argmax` has checked its range
    coordinates: list[jax.Array]


class _Digit(NamedTuple):
    """A digit of a place: the coordinate on `label`, over `unit`, modulo `radix`."""

    label: int
    unit: int
    radix: int


def _key(name: Extreme, value: jax.Array, *terms: jax.Array) -> jax.Array:
    """The key of a real `value`, whose place is the sum of `terms`."""
    place = functools.reduce(lax.add, terms)
    grade = value.astype(place.dtype)
    return lax.complex(grade if name == "min" else -grade, place)


def _passes(labels: Labels) -> list[list[_Digit]]:
    """The digits that each pass finds, from the highest."""
    digits = []
    for label in labels.reduced:
        size = labels.sizes[label]
        if symbolic(size) or size > _ROOM:
            digits += [_Digit(label, _ROOM, _ROOM), _Digit(label, 1, _ROOM)]
        else:
            digits.append(_Digit(label, 1, size))
    fit_together = math.prod(digit.radix for digit in digits) <= _ROOM
    return [digits] if digits and fit_together else [[digit] for digit in digits]


def _values_of(digit: _Digit, cells: Cells) -> jax.Array:
    """The digit, at each coordinate of its label."""
    return lax.iota(widest(), cells.labels.sizes[digit.label]) // digit.unit % digit.radix


def _one_pass(
    cells: Cells, name: Extreme, dtype: DType, digits: Sequence[_Digit]
) -> list[jax.Array]:
    """The winner's value of each of `digits`."""
    floats, radices = accumulator(inexact(dtype)), [digit.radix for digit in digits]
    strides = [math.prod(radices[k + 1 :]) for k in range(len(digits))]
    terms = [
        cells.along((digit.label,), (_values_of(digit, cells) * stride).astype(floats))
        for digit, stride in zip(digits, strides, strict=True)
    ]
    least = reduce(cells.map(functools.partial(_key, name), *terms), "least key", pair_of(floats))
    # It is infinite for a group with no cells.
    place = jnp.where(jnp.isfinite(least.imag), least.imag, 0).astype(widest())
    return [place // stride % radix for stride, radix in zip(strides, radices, strict=True)]


def _distance(value: jax.Array, extreme: jax.Array) -> jax.Array:
    """0 where `value` attains the `extreme`, and never NaN."""
    attains = (value == extreme) | (jnp.isnan(value) & jnp.isnan(extreme))
    distance = jnp.abs(difference(value, extreme, inexact(value.dtype)))
    return jnp.where(attains, 0, jnp.where(jnp.isnan(distance), np.inf, distance))


def first(cells: Cells, name: Extreme, dtype: DType) -> Winner:
    """The first cell that attains the extreme of values of `dtype`."""
    is_long_integer = not is_inexact(dtype) and dtype.itemsize >= 4
    if is_long_integer or jnp.issubdtype(dtype, jnp.complexfloating):
        return nearest(cells, reduce(cells, name, dtype))
    labels, left = cells.labels, cells.map(lambda value: value.astype(dtype))
    place = jnp.zeros(labels.result_shape, widest())
    coordinates = dict.fromkeys(labels.reduced, place)
    for digits in _passes(labels):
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
    return first(distances, "min", jnp.finfo(inexact(value.dtype)).dtype)


def value_of(winner: Winner, cells: Cells, dtype: DType) -> jax.Array:
    """The `winner` of each group, as a sum that leaves out all others, and so has derivatives."""
    for label, at in zip(cells.labels.reduced, winner.coordinates, strict=True):
        size = cells.labels.sizes[label]
        # In 32 bits, a GPU's scratch grows with the window: 9 times, for the gradient of 21x21.
        narrow = at.dtype if symbolic(size) else np.min_scalar_type(size - 1)
        own = cells.along((label,), lax.iota(narrow, size))
        cells = cells.only(jnp.equal, own, cells.along(cells.kept, at.astype(narrow)))
    return reduce(cells, "sum", dtype)
