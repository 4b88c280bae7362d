"""Each named reduction of a computed view, as one or more passes that each reduce a formula.

No pass stores a cell. A later one computes them again, beside the earlier one's result: so
`logsumexp` is a maximum m, and then the sum of exp(value - m).
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax import shardings
from jaxshape._jax.stand_in import stand_in
from jaxshape._kernels.basics.division import divide, times
from jaxshape._kernels.basics.means import Common, ExactMean
from jaxshape._kernels.basics.monoids import HEADROOM, found_large, survey_of
from jaxshape._kernels.statistics.moments import difference
from jaxshape._kernels.statistics.named import root
from jaxshape._kernels.statistics.of_views import VARIANCE_BLOCKS
from jaxshape._run import parts, winners
from jaxshape._run.formulas import Cells, reduce
from jaxshape._types.dims import Dim, symbolic
from jaxshape._types.dtypes import (
    DType,
    accumulator,
    cast,
    index_dtype,
    inexact,
    is_inexact,
    statistic_dtype,
)
from jaxshape._types.statistic import Statistic
from jaxshape._types.values import Count
from jaxshape._types.view import Viewed

_BYTE = np.dtype(np.uint8)  # a kernel's booleans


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


def _surveyed_mean(cells: Cells, count: Count, dtype: DType) -> jax.Array:
    """The mean of floats. A first pass finds where they are equal, and where they are large."""
    entering = cells.map(lambda value: survey_of(value.astype(dtype)))
    survey = reduce(entering, "survey", dtype)
    unit = jnp.where(found_large(survey), 1 / HEADROOM, 1).astype(jnp.finfo(dtype).dtype)
    scaled = cells.map(lambda v, by: times(v.astype(dtype), by), cells.along(cells.kept, unit))
    mean = times(divide(reduce(scaled, "sum", dtype), count), 1 / unit)
    return Common.of(survey).or_else(mean)


def _exact_mean(cells: Cells, dtype: DType) -> jax.Array:
    size, count = _size(cells), _count(cells)
    exact = ExactMean.of(dtype, int(HEADROOM) if symbolic(size) else size)
    divisor = jnp.maximum(count, 1) if isinstance(count, jax.Array) else max(count, 1)
    if limbs := exact.limbs:

        def limb(k: int, value: jax.Array) -> jax.Array:
            return limbs.split(value)[k]

        each = (cells.map(functools.partial(limb, k)) for k in range(limbs.number))
        sums = [reduce(one, "sum", np.dtype(np.int32)) for one in each]
        mean = limbs.mean(sums, divisor, exact.dtype)
    elif exact.scales:
        mean = _surveyed_mean(cells, divisor, exact.dtype)
    else:
        mean = divide(reduce(cells, "sum", exact.dtype), divisor)
    return jnp.where(count > 0, mean, np.nan)


def _with_twin(
    plain: Callable[[Cells], jax.Array], real: Callable[[Cells], jax.Array], cells: Cells
) -> jax.Array:
    """`real(cells)`, with the derivatives of `plain(cells)`."""
    return stand_in(plain, lambda _, given: real(given), cells)


def _mean(cells: Cells, dtype: DType) -> jax.Array:
    def plain(given: Cells) -> jax.Array:
        return _over(reduce(given, "sum", accumulator(dtype)), _count(given))

    exact = functools.partial(_exact_mean, dtype=dtype)
    return _with_twin(plain, exact, cells) if is_inexact(dtype) else exact(cells)


def _variance(cells: Cells, dtype: DType, ddof: int) -> jax.Array:
    """Cells are measured from the largest, so a flat window gives 0, and none loses digits."""
    wide, count = accumulator(inexact(dtype)), _count(cells)
    exact = wide if is_inexact(dtype) else dtype  # integers are subtracted as they are

    def offset(value: jax.Array, largest: jax.Array) -> jax.Array:
        return difference(value.astype(exact), largest.astype(exact), wide)

    offsets = cells.map(offset, cells.along(cells.kept, reduce(cells, "max", dtype)))
    mean = offsets.along(cells.kept, _over(reduce(offsets, "sum", wide), count))

    def square(value: jax.Array, centre: jax.Array) -> jax.Array:
        return ((value - centre) * (value - centre).conj()).real

    return _over(reduce(offsets.map(square, mean), "sum", jnp.finfo(wide).dtype), count - ddof)


def _spread(how: Statistic, cells: Cells, dtype: DType, result: DType) -> jax.Array:
    """A variance or a deviation.

    Its passes keep three wide arrays, which is too much beside narrow ones. So those go in blocks,
    unless that might cut across devices.
    """

    def of_block(operands: Sequence[Viewed], _: object) -> jax.Array:
        variance = _variance(replace(cells, operands=tuple(operands)), dtype, how.ddof)
        return cast(root(variance) if how.name == "std" else variance, result)

    devices = shardings.open_devices(*(view.x for view in cells.operands))
    if dtype.itemsize >= 4 or devices > 1:
        return of_block(cells.operands, cells.labels)
    return parts.in_blocks(of_block, cells.operands, cells.labels, VARIANCE_BLOCKS)


def _logsumexp(cells: Cells, dtype: DType) -> jax.Array:
    wide = accumulator(inexact(dtype))
    cells = cells.map(lambda value: value.astype(wide))
    largest = reduce(cells.map(jnp.real), "max", jnp.finfo(wide).dtype)
    shift = jnp.where(jnp.isfinite(largest), largest, 0).astype(wide)
    powers = cells.map(lambda value, by: jnp.exp(value - by), cells.along(cells.kept, shift))
    return jnp.log(reduce(powers, "sum", wide)) + shift


def _extreme(cells: Cells, name: winners.Extreme, dtype: DType) -> jax.Array:
    def at_winner(given: Cells) -> jax.Array:
        return reduce(winners.only_first(given, name, dtype), "sum", dtype)

    by_monoid = functools.partial(reduce, reduction=name, dtype=dtype)
    return _with_twin(at_winner, by_monoid, cells) if is_inexact(dtype) else by_monoid(cells)


def statistic(how: Statistic, cells: Cells, dtype: DType) -> jax.Array:
    """`how` of `cells`, whose values have `dtype`. "get" reduces no label."""
    result = statistic_dtype(how.name, dtype)
    number = _BYTE if dtype == jnp.bool_ else dtype
    match how.name:
        case "get":
            found = reduce(cells, "sum", number)
        case "sum" | "prod":
            found = reduce(cells, how.name, accumulator(result))
        case "any" | "all":
            truths = cells.map(lambda value: value.astype(bool))
            found = reduce(truths, "max" if how.name == "any" else "min", _BYTE)
        case "max" | "min":
            found = _extreme(cells, how.name, number)
        case "argmax" | "argmin":
            found = winners.first(cells, "max" if how.name == "argmax" else "min", number).place
        case "mean":
            found = _mean(cells, dtype)
        case "var" | "std":
            found = _spread(how, cells, number, result)
        case name:
            assert name == "logsumexp"
            found = _logsumexp(cells, dtype)
    return lax.convert_element_type(found, result)
