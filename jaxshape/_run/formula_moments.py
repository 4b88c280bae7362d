"""The mean and the variance of a computed view, in as few passes as keep them exact.

Seven float32 cells of 0.1 add up exactly in float64, and no float32 can overflow there. So on a GPU
a mean is one pass, and elsewhere it is two. A variance is one more, of squares about that mean.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.division import divide, times
from jaxshape._kernels.basics.means import Common, ExactMean, consensus
from jaxshape._kernels.basics.monoids import HEADROOM, LARGE
from jaxshape._kernels.statistics.moments import difference
from jaxshape._run.formulas import Cells, reduce
from jaxshape._types.dims import Dim, symbolic
from jaxshape._types.dtypes import DType, accumulator, index_dtype, inexact, is_inexact
from jaxshape._types.values import Count


def _size(cells: Cells) -> Dim:
    """How many cells there are for each result, present or not."""
    return math.prod(cells.labels.sizes[label] for label in cells.labels.reduced)


def _count(cells: Cells) -> Count:
    """How many cells are present for each result."""
    size = _size(cells)
    if cells.masked:
        return reduce(cells.map(lambda _: jnp.asarray(True)), "sum", index_dtype(size))
    return jnp.asarray(size) if symbolic(size) else size


def _over(total: jax.Array, count: Count) -> jax.Array:
    """`total / count`, and NaN with no gradient unless the count is positive."""
    number = count.astype(total.dtype) if isinstance(count, jax.Array) else float(count)
    return jnp.where(count > 0, total / jnp.where(count > 0, number, 1), np.nan)


def _at_least_one(count: Count) -> Count:
    return jnp.maximum(count, 1) if isinstance(count, jax.Array) else max(count, 1)


def _plan(cells: Cells, dtype: DType) -> ExactMean:
    size = _size(cells)
    return ExactMean.of(dtype, int(HEADROOM) if symbolic(size) else size)


class _Mean(NamedTuple):
    """A mean, as the `nearest` float to it and the `rest`."""

    nearest: jax.Array
    rest: jax.Array


def _has_doubles(target: Target, cells: Cells, dtype: DType) -> bool:
    """Whether to add floats of `dtype` with twice their digits. A CPU would store too many."""
    return target.gpu and jnp.finfo(dtype).bits == 32 and cells.may_use_x64


def _mean_in_doubles(cells: Cells, count: Count, dtype: DType) -> jax.Array:
    """x64 must be enabled."""
    total = reduce(cells, "sum", np.result_type(dtype, np.float64))
    return times(total, 1 / jnp.asarray(count).astype(np.float64))


def _surveyed_mean(cells: Cells, count: Count, dtype: DType) -> jax.Array:
    """The mean of floats. A first pass finds where they are equal, and where they are large."""
    entering = cells.map(lambda value: consensus(value.astype(dtype), infinite=LARGE))
    survey = reduce(entering, "survey", dtype)
    unit = jnp.where(survey == LARGE, 1 / HEADROOM, 1).astype(jnp.finfo(dtype).dtype)
    scaled = cells.map(lambda v, by: times(v.astype(dtype), by), cells.along(cells.kept, unit))
    mean = times(divide(reduce(scaled, "sum", dtype), count), 1 / unit)
    return Common.of(survey).or_else(mean)


def _exact_mean(dtype: DType, target: Target, cells: Cells) -> jax.Array:
    exact, count = _plan(cells, dtype), _count(cells)
    divisor = _at_least_one(count)
    if limbs := exact.limbs:

        def limb(k: int, value: jax.Array) -> jax.Array:
            return limbs.split(value)[k]

        each = (cells.map(functools.partial(limb, k)) for k in range(limbs.number))
        sums = [reduce(one, "sum", np.dtype(np.int32)) for one in each]
        found = limbs.mean(sums, divisor, exact.dtype)
    elif not exact.scales:
        found = divide(reduce(cells, "sum", exact.dtype), divisor)
    elif _has_doubles(target, cells, exact.dtype):
        with jax.enable_x64():
            found = _mean_in_doubles(cells, divisor, exact.dtype).astype(exact.dtype)
    else:
        found = _surveyed_mean(cells, divisor, exact.dtype)
    return jnp.where(count > 0, found, np.nan)


def _plain_mean(dtype: DType, cells: Cells) -> jax.Array:
    return _over(reduce(cells, "sum", accumulator(dtype)), _count(cells))


def mean(cells: Cells, dtype: DType) -> jax.Array:
    """The mean of values of `dtype`, in 32 bits or more."""
    plain = functools.partial(_plain_mean, dtype) if is_inexact(dtype) else None
    return stand_in(plain, functools.partial(_exact_mean, dtype), cells)


def _from_largest(cells: Cells, dtype: DType) -> tuple[jax.Array, Cells]:
    """The largest value, and each one's offset from it. Integers are subtracted as they are."""
    wide, largest = accumulator(inexact(dtype)), reduce(cells, "max", dtype)
    exact = wide if is_inexact(dtype) else dtype

    def offset(value: jax.Array, origin: jax.Array) -> jax.Array:
        return difference(value.astype(exact), origin.astype(exact), wide)

    return largest, cells.map(offset, cells.along(cells.kept, largest))


def _centre(dtype: DType, target: Target, cells: Cells, count: Count) -> _Mean:
    """The mean of real floats, with enough digits for a variance of the closest of them."""
    exact, count = _plan(cells, dtype), _at_least_one(count)
    if not exact.compares:  # they are narrow, so float32 has digits to spare
        nearest = divide(reduce(cells, "sum", exact.dtype), count)
        return _Mean(nearest, jnp.zeros_like(nearest))
    if _has_doubles(target, cells, exact.dtype):
        with jax.enable_x64():
            # Unless it is stored, XLA adds it up again for each of the two.
            double = lax.optimization_barrier(_mean_in_doubles(cells, count, exact.dtype))
            # XLA would drop a cast there and back, as a needless loss of precision.
            nearest = lax.reduce_precision(double, exponent_bits=11, mantissa_bits=23)
            return _Mean(nearest.astype(exact.dtype), (double - nearest).astype(exact.dtype))
    largest, offsets = _from_largest(cells, dtype)
    origin = largest.astype(exact.dtype)
    offset = divide(reduce(offsets, "sum", exact.dtype), count)
    nearest = lax.optimization_barrier(origin + offset)
    return _Mean(nearest, (origin - nearest) + offset)


def _plain_centre(dtype: DType, cells: Cells, count: Count) -> _Mean:
    """What has the derivatives of `_centre`. The nearest float is just some constant."""
    rest = _over(reduce(cells, "sum", accumulator(dtype)), count)
    return _Mean(jnp.zeros_like(rest), rest)


def _squared_distance(value: jax.Array, centre: jax.Array) -> jax.Array:
    value = value.astype(centre.dtype)
    apart = value - centre
    # A fused multiply-add would leave a product's rounding error, where a flat window must give 0.
    return jnp.square(apart - lax.stop_gradient(jnp.where(value == centre, apart, 0)))


def variance(cells: Cells, dtype: DType, ddof: int) -> jax.Array:
    """The variance of values of `dtype`, in 32 bits or more.

    About any c, the mean square is the variance plus (mean - c)^2. No cell is nearer to the mean
    than the nearest float is. So about that, the second term is the lesser, and no digits cancel.
    """
    if jnp.issubdtype(dtype, jnp.complexfloating):
        of_part = functools.partial(variance, dtype=jnp.finfo(dtype).dtype, ddof=ddof)
        return of_part(cells.map(jnp.real)) + of_part(cells.map(jnp.imag))
    if not is_inexact(dtype):
        _, cells = _from_largest(cells, dtype)
        dtype = inexact(dtype)
    plain, real = (functools.partial(fn, dtype) for fn in (_plain_centre, _centre))
    count = _count(cells)
    centre = stand_in(plain, real, cells, count)
    nearest = cells.along(cells.kept, lax.stop_gradient(centre.nearest))
    squares = reduce(cells.map(_squared_distance, nearest), "sum", accumulator(dtype))
    excess = jnp.asarray(count).astype(squares.dtype) * jnp.square(centre.rest)
    return _over(squares - excess, count - ddof)
