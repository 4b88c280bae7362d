"""Finding the first cell of a computed view that attains its maximum or its minimum.

XLA may round a formula differently each time that it computes it, so one pass cannot look for the
value that another found. Instead each cell gets a key: a grade, which is less for a better cell,
and then its place. The least key is the winner's. For a maximum:

    cell     3    7    7    5
    grade   -3   -7   -7   -5
    place    0    1    2    3      the least key is (-7, 1)

A formula has one result, so the two are the parts of a complex number, which are compared in that
order. If a place might overflow int32, each label takes a pass of its own. A cell that is too long
for the first part, such as an int32, is graded by its distance from the extreme.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._core.monoids import Extreme
from jaxshape._rolling.kernels.moments import difference
from jaxshape._rolling.kernels.ranks import keys_of, values_of
from jaxshape._types.dims import Axes, symbolic
from jaxshape._types.dtypes import (
    DType,
    accumulator,
    index_dtype,
    inexact,
    is_inexact,
    pair_of,
    widest,
)
from jaxshape._views.run.cells import Cells
from jaxshape._views.run.formulas import reduce


class Winner(NamedTuple):
    """Its `place`, row by row, and its coordinate on each reduced label."""

    place: jax.Array  # which may wrap, unless the plan of an `argmax` has checked its range
    coordinates: list[jax.Array]


def _as_float(place: jax.Array, floats: DType) -> jax.Array:
    """A float in the order of `place`. As a value, a float32 would tell only 2**24 apart."""
    key = place - 2**30  # half are negative, so none has the bits of an infinity
    least_normal = 2 ** jnp.finfo(floats).nmant  # as bits. A CPU takes any below it for 0.
    return values_of(key + jnp.sign(key) * least_normal, floats)


def _as_place(x: jax.Array) -> jax.Array:
    """The inverse."""
    key = keys_of(x)
    return key - jnp.sign(key) * 2 ** jnp.finfo(x.dtype).nmant + 2**30


def _one_pass(cells: Cells, name: Extreme, dtype: DType, labels: Axes) -> list[jax.Array]:
    """The winner's coordinate on each of `labels`."""
    sizes = [cells.labels.sizes[label] for label in labels]
    strides = [math.prod(sizes[k + 1 :]) for k in range(len(labels))]
    floats = np.promote_types(accumulator(inexact(dtype)), inexact(index_dtype(*sizes)))
    terms = [
        cells.along((label,), lax.iota(f"int{8 * floats.itemsize}", size) * stride)
        for label, size, stride in zip(labels, sizes, strides, strict=True)
    ]

    def key(value: jax.Array, *own: jax.Array) -> jax.Array:
        grade, place = value.astype(floats), functools.reduce(lax.add, own)
        return lax.complex(grade if name == "min" else -grade, _as_float(place, floats))

    least = reduce(cells.map(key, *terms), "least key", pair_of(floats)).imag
    place = jnp.where(jnp.isinf(least), 0, _as_place(least))  # infinite for a group with no cells
    return [place // stride % size for stride, size in zip(strides, sizes, strict=True)]


def _only_at(cells: Cells, label: int, at: jax.Array) -> Cells:
    """Those of `cells` that have their group's coordinate `at` on `label`."""
    size = cells.labels.sizes[label]
    # In 32 bits, a GPU's scratch grows with the window: 9 times, for the gradient of 21x21.
    narrow = at.dtype if symbolic(size) else np.min_scalar_type(size - 1)
    own = cells.along((label,), lax.iota(narrow, size))
    return cells.only(jnp.equal, own, cells.along(cells.kept, at.astype(narrow)))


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
    if labels.reduced and not symbolic(cells.group_size) and cells.group_size < 2**31:
        coordinates = _one_pass(left, name, dtype, labels.reduced)
    else:
        coordinates = []
        for label in labels.reduced:
            coordinates += _one_pass(left, name, dtype, (label,))
            left = _only_at(left, label, coordinates[-1])
    place = jnp.zeros(labels.result_shape, widest())
    for label, coordinate in zip(labels.reduced, coordinates, strict=True):
        place = place * labels.sizes[label] + coordinate.astype(place.dtype)
    return Winner(place, coordinates)


def nearest(cells: Cells, value: jax.Array) -> Winner:
    """The first cell of each group that has its `value`, or else is nearest to it."""
    distances = cells.map(_distance, cells.along(cells.kept, value))
    return first(distances, "min", jnp.finfo(inexact(value.dtype)).dtype)


def value_of(winner: Winner, cells: Cells, dtype: DType) -> jax.Array:
    """The `winner` of each group, as a sum that leaves out all others, and so has derivatives."""
    for label, at in zip(cells.labels.reduced, winner.coordinates, strict=True):
        cells = _only_at(cells, label, at)
    return reduce(cells, "sum", dtype)
