"""The mean and the variance of cells that cannot slide.

XLA may round a formula differently in each pass. So two sums that must agree are made in one, as
the parts of a complex number.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._core.division import at_least_one, inverse_scale, over
from jaxshape._core.means import ExactMean
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels.moments import difference
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import DType, accumulator, inexact, is_inexact, pair_of
from jaxshape._types.values import Count
from jaxshape._views.run.cells import Cells
from jaxshape._views.run.formulas import reduce

# So many cells can be added with no overflow, unless one of them is large.
_HEADROOM = 2.0**48
# Where a difference of two sums is under this share of them, it is their rounding error: the cells
# are equal, and only the centre is off. Adding 4,096 float32s in a row may lose that much.
_NOISE = 2.0**-12


def _sum_in_range(cells: Cells, dtype: DType) -> tuple[jax.Array, jax.Array]:
    """The sum of real floats, scaled where it would overflow; and what each cell counts as."""

    def both(value: jax.Array, unit: jax.Array) -> jax.Array:
        return lax.complex(value.astype(dtype), value.astype(dtype) * unit)

    unit = inverse_scale(int(_HEADROOM), dtype)
    sums = reduce(cells.map(both, cells.along((), unit)), "sum", pair_of(dtype))
    fits = jnp.isfinite(sums.real)
    return jnp.where(fits, sums.real, sums.imag), jnp.where(fits, 1, unit)


def _value_of_mean(_: Target, cells: Cells, count: Count, is_bare: bool = False) -> jax.Array:
    most = int(_HEADROOM) if symbolic(cells.group_size) else cells.group_size
    exact = ExactMean.of(cells.dtype, most)
    unit = None
    if limbs := exact.limbs:
        each = (cells.map(functools.partial(limbs.limb, k)) for k in range(limbs.number))
        sums = [reduce(one, "sum", np.dtype(np.int32)) for one in each]
    elif exact.scales:
        total, unit = _sum_in_range(cells, exact.dtype)
        sums = [total]
    else:
        sums = [reduce(cells, "sum", exact.dtype)]
    mean = exact.finish(sums, at_least_one(count), unit)
    if not (exact.compares and is_bare):  # a formula's passes may round a cell differently
        return mean
    low, high = reduce(cells, "min", exact.dtype), reduce(cells, "max", exact.dtype)
    return jnp.where(low == high, high, mean)


def _plain_mean(cells: Cells, count: Count) -> jax.Array:
    return over(reduce(cells, "sum", accumulator(cells.dtype)), count)


def _real_and_imaginary(cells: Cells) -> list[Cells]:
    return [cells.map(part, dtype=jnp.finfo(cells.dtype).dtype) for part in (jnp.real, jnp.imag)]


def mean(cells: Cells, count: Count) -> jax.Array:
    """The mean of `count` values, in 32 bits or more."""
    plain = _plain_mean if is_inexact(cells.dtype) else None
    exact = functools.partial(_value_of_mean, is_bare=cells.is_bare)
    if jnp.issubdtype(cells.dtype, jnp.complexfloating):
        means = (stand_in(plain, exact, part, count) for part in _real_and_imaginary(cells))
        return lax.complex(*means)
    return stand_in(plain, exact, cells, count)


def _from_largest(cells: Cells) -> Cells:
    """Integers as floats, once the largest has been taken from each, which loses no digit."""
    dtype = cells.number_dtype

    def offset(value: jax.Array, largest: jax.Array) -> jax.Array:
        return difference(value.astype(dtype), largest, inexact(dtype))

    largest = cells.along(cells.kept, reduce(cells, "max", dtype))
    return cells.map(offset, largest, dtype=inexact(dtype))


def _deviation_and_square(value: jax.Array, centre: jax.Array) -> jax.Array:
    deviation = value.astype(centre.dtype) - centre
    return lax.complex(deviation, jnp.square(deviation))


def _zero_where(is_noise: jax.Array, x: jax.Array) -> jax.Array:
    """`x`, or 0 where it `is_noise`. Its derivatives stay, since a variance's second is not 0."""
    return stand_in(lambda _, y: y, lambda _, drop, y: jnp.where(drop, 0, y), is_noise, x)


def variance(cells: Cells, count: Count, ddof: int) -> jax.Array:
    """The variance of `count` values, in 32 bits or more: the corrected two-pass algorithm.

    About any centre, the mean square is the variance plus the squared mean deviation. So the centre
    need only be near the mean, and takes no part in any derivative.
    """
    if jnp.issubdtype(cells.dtype, jnp.complexfloating):
        return lax.add(*(variance(part, count, ddof) for part in _real_and_imaginary(cells)))
    if not is_inexact(cells.dtype):
        cells = _from_largest(cells)
    cells = cells.rounding_alike()  # so that equal cells stay equal
    centre = stand_in(None, _value_of_mean, cells, count)
    about_centre = cells.map(_deviation_and_square, cells.along(cells.kept, centre))
    sums = reduce(about_centre, "sum", pair_of(centre.dtype))
    excess = sums.real * over(sums.real, count)
    squares = sums.imag - excess
    return over(_zero_where(squares <= _NOISE * excess, squares), count, ddof)
