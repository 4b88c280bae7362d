"""The weights of a blend, for `fold` and `map_tiles`.

For a window of 3 cells, "linear" is [0.5, 1, 0.5]. A weight of 0 keeps even a NaN out.
"""

import functools
import math
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxshape._core.arrays import spread, where
from jaxshape._core.division import inverse_scale
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax.stand_in import stand_in
from jaxshape._types.dims import Shape, ceil_div, symbolic
from jaxshape._types.dtypes import DType, accumulator, is_inexact, unsigned

_LEAST_GAUSSIAN = 1e-3  # as in MONAI


class Factors(NamedTuple):
    """Named weights: the product of a row for each axis, but no less than `least`."""

    rows: list[jax.Array]
    least: jax.Array

    def times(self, scale: ArrayLike) -> "Factors":
        """Those of weights that are `scale` times as large. It must not be negative."""
        first, *others = self.rows
        return Factors([first * scale, *others], self.least * scale)

    def product(self) -> jax.Array:
        """The weights."""
        rows = (spread(row, len(self.rows), [axis]) for axis, row in enumerate(self.rows))
        product = functools.reduce(operator.mul, rows)
        # Positive floats have the order of their bits, whose maximum is a single step. With that of
        # floats, which looks for NaN, tiles of 32^3 take over twice as long to blend.
        bits = unsigned(product.dtype)
        return jnp.maximum(product.view(bits), self.least.view(bits)).view(product.dtype)


def factors_of(name: str, sizes: Shape, dtype: DType) -> Factors:
    """Those of the weights that a name stands for, none of which is 0."""
    real = jnp.finfo(accumulator(dtype)).dtype
    rows = []
    for size in sizes:
        from_middle = jnp.abs(lax.iota(real, size) - (size - 1) / 2)
        if name == "gaussian":  # with a sigma of an eighth of the size
            row = jnp.exp(-32 * (from_middle / size) ** 2)
        else:
            row = (size + 1 - 2 * from_middle) / (size + 1)  # whose difference is exact
        rows.append(row)
    return Factors(rows, jnp.asarray(_LEAST_GAUSSIAN if name == "gaussian" else 0, real))


def weights_of(weights: ArrayLike | str, sizes: Shape, dtype: DType) -> jax.Array:
    """The weights that a name stands for, or `weights` themselves."""
    if isinstance(weights, str):
        return factors_of(weights, sizes, dtype).product()
    return jnp.asarray(weights)


def weighted(x: jax.Array, weights: jax.Array) -> jax.Array:
    """`x * weights`, where a weight of 0 keeps even a NaN out."""
    if is_inexact(x.dtype):  # a finite cell still tells its weight's gradient
        finite = stand_in(None, lambda _, y: where(jnp.isfinite(y), y, 0), x)
        x = jnp.where(weights != 0, x, finite)
    return x * weights


def most_per_cell(geometry: Geometry) -> int:
    """A bound on how many windows hold any one cell."""

    def along_axis(axis: Axis) -> int:
        shifted = 0 if axis.back == 0 else 1
        most = min(axis.size, ceil_div(axis.extent, axis.step) + shifted)
        return most if symbolic(axis.count) else max(min(most, axis.count), 1)

    return math.prod(map(along_axis, geometry.axes))


def shrunk(weights: jax.Array, geometry: Geometry) -> jax.Array:
    """`weights` times a power of two, so that those at a cell add up to at most 1.

    The mean is the same, bit for bit, but the weighted sum cannot overflow.
    """
    largest = jnp.abs(lax.stop_gradient(weights)).max()
    # Weights of 0 stay so, and the extremes of the range are left to overflow.
    limit = 2.0 ** (jnp.finfo(largest.dtype).maxexp - 2)
    total = jnp.clip(largest * most_per_cell(geometry), 1 / limit, limit)
    factor = stand_in(None, lambda _, y: inverse_scale(y, y.dtype), total)
    return weights * factor.astype(weights.dtype)
