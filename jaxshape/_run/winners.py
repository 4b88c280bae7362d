"""Finding the first cell of a computed view that attains its maximum or its minimum.

XLA may round a formula differently each time that it computes it, so one pass cannot look for the
value that another found. Instead each cell gets a key. Its high bits hold a grade, which is less
for a better cell, and its low bits hold its place. The least key is the winner's. For a maximum:

    cell     3    7    7    5
    grade    4    0    0    2
    place    0    1    2    3      the least key has grade 0 and place 1

Usually the key has 64 bits, the grade is the cell's own, and one pass does. Otherwise, a first pass
finds the extreme, the grade is a cell's distance from that, and each further pass finds 16 bits.
"""

import functools
import math
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._kernels.statistics.moments import difference
from jaxshape._run.formulas import Cells, reduce
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import DType, accumulator, widest

Extreme: TypeAlias = Literal["max", "min"]

_WORD, _TWO_WORDS = np.dtype(np.uint32), np.dtype(np.uint64)
_SIGN, _INFINITY = np.uint32(2**31), np.float32(np.inf).view(np.uint32)
_DIGIT_BITS = 16


class Winner(NamedTuple):
    """Its `place`, row by row, and its coordinate on each reduced label."""

    place: jax.Array  # which may wrap, unless the plan of an `argmax` has checked its range
    coordinates: list[jax.Array]


def _own_grade(name: Extreme, value: jax.Array) -> jax.Array:
    """A word that is less for a better `value`, of at most 32 bits. NaN is best, as in NumPy."""
    if jnp.issubdtype(value.dtype, jnp.floating):
        wide = value.astype(jnp.float32)
        size = lax.bitcast_convert_type(jnp.abs(wide), _WORD)  # so -0.0 is 0.0
        is_worse = wide <= 0 if name == "max" else wide >= 0
        # Every NaN must have one size, and that is just above infinity's.
        return jnp.where(is_worse, _SIGN + size, _SIGN - jnp.minimum(size, _INFINITY + 1))
    rising = value.astype(_WORD)
    if jnp.issubdtype(value.dtype, jnp.signedinteger):
        rising ^= _SIGN
    return ~rising if name == "max" else rising


def _in_one_pass(cells: Cells, name: Extreme) -> Winner:
    sizes, reduced, place_dtype = cells.labels.sizes, cells.labels.reduced, widest()
    strides = {k: math.prod(sizes[later] for later in reduced if later > k) for k in reduced}

    def key(value: jax.Array, *place: jax.Array) -> jax.Array:
        return functools.reduce(lax.add, place, _own_grade(name, value).astype(_TWO_WORDS) << 32)

    def coordinate(place: jax.Array, label: int) -> jax.Array:
        narrowest = np.min_scalar_type(sizes[label] - 1)  # since a gradient stores it
        return (place // strides[label] % sizes[label]).astype(narrowest)

    def find(_: object, given: Cells) -> Winner:
        with jax.enable_x64():
            offsets = {k: lax.iota(_TWO_WORDS, sizes[k]) * strides[k] for k in reduced}
            parts = (given.along((k,), offsets[k]) for k in reduced)
            place = reduce(given.map(key, *parts), "min", _TWO_WORDS) & (2**32 - 1)
            return Winner(place.astype(place_dtype), [coordinate(place, k) for k in reduced])

    return stand_in(None, find, cells)  # so no transform sees the 64 bits


def _key_by_distance(value: jax.Array, extreme: jax.Array, digit: jax.Array) -> jax.Array:
    """A key whose grade is 0 only where `value` attains the `extreme`."""
    value, extreme = (y.astype(accumulator(extreme.dtype)) for y in (value, extreme))
    attains = (value == extreme) | (jnp.isnan(value) & jnp.isnan(extreme))
    distance = jnp.abs(difference(value, extreme, np.dtype(np.float32))).astype(jnp.float32)
    # The bits of a positive float are in its order. Its sign bit leaves room to add 1.
    grade = 1 + (lax.bitcast_convert_type(distance, _WORD) >> _DIGIT_BITS)
    return jnp.where(attains, 0, grade) << _DIGIT_BITS | digit


def _digit_by_digit(cells: Cells, name: Extreme, dtype: DType) -> Winner:
    extreme, base = cells.along(cells.kept, reduce(cells, name, dtype)), 2**_DIGIT_BITS
    place, coordinates = jnp.zeros(cells.labels.result_shape, widest()), []
    for label in cells.labels.reduced:
        size, coordinate = cells.labels.sizes[label], jnp.zeros((), _WORD)
        for unit in [base, 1] if symbolic(size) or size > base else [1]:
            digits = cells.along((label,), lax.iota(_WORD, size) // unit % base)
            found = reduce(cells.map(_key_by_distance, extreme, digits), "min", _WORD) % base
            cells = cells.only(jnp.equal, digits, cells.along(cells.kept, found))
            coordinate += found * unit
        coordinates.append(coordinate)
        place = place * size + coordinate.astype(place.dtype)
    return Winner(place, coordinates)


def first(cells: Cells, name: Extreme, dtype: DType) -> Winner:
    """The first cell that attains the extreme of values of `dtype`."""
    labels = cells.labels
    places = math.prod(labels.sizes[k] for k in labels.reduced)
    if cells.may_use_x64 and dtype.itemsize <= 4 and places <= 2**32:
        return _in_one_pass(cells, name)
    return _digit_by_digit(cells, name, dtype)


def only_first(cells: Cells, name: Extreme, dtype: DType) -> Cells:
    """`cells`, with all left out but the `first`."""
    for label, at in zip(cells.labels.reduced, first(cells, name, dtype).coordinates, strict=True):
        own = lax.iota(at.dtype, cells.labels.sizes[label])
        cells = cells.only(jnp.equal, cells.along((label,), own), cells.along(cells.kept, at))
    return cells
