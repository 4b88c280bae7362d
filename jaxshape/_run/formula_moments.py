"""The mean and the variance of a computed view, in as few passes as keep them exact.

Seven float32 cells of 0.1 add up exactly in float64, and no float32 can overflow there. So with a
wider dtype, a mean is one pass. With none, two more come first, for the extremes. A variance finds
a mean, and then adds up squares about it.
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
from jaxshape._kernels.basics.division import divide
from jaxshape._kernels.basics.means import Common, ExactMean
from jaxshape._kernels.statistics.moments import difference, like
from jaxshape._run.formulas import Cells, reduce
from jaxshape._types.dims import Dim, symbolic
from jaxshape._types.dtypes import DType, accumulator, index_dtype, inexact, is_inexact
from jaxshape._types.values import Count

# So many cells can be added with no overflow, unless one of them is large.
_HEADROOM = 2.0**48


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
    return jnp.where(count > 0, total / jnp.where(count > 0, like(count, total), 1), np.nan)


def _at_least_one(count: Count) -> Count:
    return jnp.maximum(count, 1) if isinstance(count, jax.Array) else max(count, 1)


def _plan(cells: Cells, dtype: DType) -> ExactMean:
    size = _size(cells)
    return ExactMean.of(dtype, int(_HEADROOM) if symbolic(size) else size)


class _Mean(NamedTuple):
    """A mean, as the `nearest` float to it and the `rest`."""

    nearest: jax.Array
    rest: jax.Array


def _has_doubles(target: Target, cells: Cells, dtype: DType) -> bool:
    """Whether floats of `dtype` can be added with twice their digits."""
    return (target.cpu or target.gpu) and dtype == np.float32 and cells.may_use_x64


def _mean_in_doubles(cells: Cells, count: Count) -> jax.Array:
    """x64 must be enabled."""
    total = reduce(cells, "sum", np.dtype(np.float64))
    return total / like(count, total)


def _mean_between_extremes(cells: Cells, count: Count, dtype: DType) -> jax.Array:
    """The mean of real floats. Their extremes show where they are equal, and where large."""
    low, high = reduce(cells, "min", dtype), reduce(cells, "max", dtype)
    is_large = jnp.maximum(-low, high) >= jnp.finfo(dtype).max / _HEADROOM
    unit = jnp.where(is_large, 1 / _HEADROOM, 1).astype(dtype)
    scaled = cells.map(lambda value, by: value.astype(dtype) * by, cells.along(cells.kept, unit))
    return Common(low == high, high).or_else(divide(reduce(scaled, "sum", dtype), count) / unit)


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
            found = _mean_in_doubles(cells, divisor).astype(exact.dtype)
    else:
        found = _mean_between_extremes(cells, divisor, exact.dtype)
    return jnp.where(count > 0, found, np.nan)


def _plain_mean(dtype: DType, cells: Cells) -> jax.Array:
    return _over(reduce(cells, "sum", accumulator(dtype)), _count(cells))


def mean(cells: Cells, dtype: DType) -> jax.Array:
    """The mean of values of `dtype`, in 32 bits or more."""
    if jnp.issubdtype(dtype, jnp.complexfloating):
        real = jnp.finfo(dtype).dtype
        return lax.complex(mean(cells.map(jnp.real), real), mean(cells.map(jnp.imag), real))
    plain = functools.partial(_plain_mean, dtype) if is_inexact(dtype) else None
    return stand_in(plain, functools.partial(_exact_mean, dtype), cells)


def _from_largest(cells: Cells, dtype: DType) -> tuple[jax.Array, Cells]:
    """The largest value, and each one's offset from it. Integers are subtracted as they are."""
    wide, largest = accumulator(inexact(dtype)), reduce(cells, "max", dtype)
    common = wide if is_inexact(dtype) else dtype

    def offset(value: jax.Array, origin: jax.Array) -> jax.Array:
        return difference(value.astype(common), origin.astype(common), wide)

    return largest, cells.map(offset, cells.along(cells.kept, largest))


def _centre(dtype: DType, target: Target, cells: Cells, count: Count) -> _Mean:
    """The mean of real floats, with enough digits for a variance of the closest of them."""
    exact, count = _plan(cells, dtype), _at_least_one(count)
    if not exact.compares:  # they are narrow, so float32 has digits to spare
        unit = 2.0 ** -(jnp.finfo(exact.dtype).nmant + 1)  # but no range, beside bfloat16
        scaled = cells.map(lambda value: value.astype(exact.dtype) * unit)
        nearest = divide(reduce(scaled, "sum", exact.dtype), count) / unit
        return _Mean(nearest, jnp.zeros_like(nearest))
    # A CPU's loops would keep arrays of doubles, past the bound on scratch.
    if target.gpu and _has_doubles(target, cells, exact.dtype):
        with jax.enable_x64():
            # Unless it is stored, XLA adds it up again for each of the two.
            double = lax.optimization_barrier(_mean_in_doubles(cells, count))
            # XLA would drop a cast there and back, as a needless loss of precision.
            nearest = lax.reduce_precision(double, exponent_bits=11, mantissa_bits=23)
            return _Mean(nearest.astype(exact.dtype), (double - nearest).astype(exact.dtype))
    # Offsets from one of the cells are small where the variance is, so their mean has more digits.
    largest, offsets = _from_largest(cells, dtype)
    origin = largest.astype(exact.dtype)
    offset = divide(reduce(offsets, "sum", exact.dtype), count)
    nearest = lax.optimization_barrier(origin + offset)  # or XLA may simplify the rest to 0
    return _Mean(nearest, (origin - nearest) + offset)


def _plain_centre(dtype: DType, cells: Cells, count: Count) -> _Mean:
    """Only its derivatives count: none for the nearest float, and the mean's for the rest."""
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
    excess = like(count, squares) * jnp.square(centre.rest)
    return _over(squares - excess, count - ddof)
