"""Ways to combine cells in any order, each with the value that changes nothing.

Padding with that identity lets a kernel treat an edge like the middle: max([3, 5, -inf]) is 5.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxshape._jax import releases, ynnpack
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import DType

MonoidName: TypeAlias = Literal["sum", "prod", "max", "min", "least key"]
Extreme: TypeAlias = Literal["max", "min"]


@dataclass(frozen=True)
class Monoid:
    """How to `combine` two arrays, and the `identity`."""

    combine: Callable[[jax.Array, jax.Array], jax.Array]
    identity: ArrayLike
    wide: DType | None = None  # in which `overlap` combines, if not in the cells' own dtype

    def widened(self, x: jax.Array) -> jax.Array:
        """`x`, ready to be combined."""
        return x if self.wide is None else x.astype(self.wide)

    def reduce(self, x: jax.Array, axes: Sequence[int]) -> jax.Array:
        """`x`, combined along `axes`."""
        if not axes:
            return x
        # Workaround `symbolic_product_has_no_gradient`, for every release.
        is_fixed = not symbolic(*(x.shape[axis] for axis in axes))
        if self.combine is lax.mul and symbolic(*x.shape) and is_fixed:
            return lax.squeeze(functools.reduce(self._by_halves, axes, x), axes)
        start = np.asarray(self.identity).astype(x.dtype)
        if self.combine is _lesser_key:  # workaround `no_collective_for_complex`, for every release
            least = lax.reduce((x.real, x.imag), (start.real, start.imag), _lesser_pair, axes)
            return lax.complex(*least)

        def plainly(y: jax.Array) -> jax.Array:
            return lax.reduce(y, start, self.combine, axes)

        def with_nan(y: jax.Array) -> jax.Array:
            return jnp.where(jnp.isnan(y).any(tuple(axes)), y.dtype.type(np.nan), plainly(y))

        is_extreme = self.combine in (jnp.maximum, jnp.minimum)
        if releases.WRONG_REDUCTIONS and is_extreme and jnp.issubdtype(x.dtype, jnp.floating):
            return lax.platform_dependent(x, cpu=with_nan, default=plainly)
        return plainly(ynnpack.before_sum(x) if self.combine is lax.add else x)

    def _by_halves(self, x: jax.Array, axis: int) -> jax.Array:
        while x.shape[axis] > 1:
            half = x.shape[axis] // 2
            low, high, odd = lax.split(x, [half, half, x.shape[axis] % 2], axis)
            x = lax.concatenate([self.combine(low, high), odd], axis)
        return x


def _lesser_pair(a: Sequence[jax.Array], b: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """The (grade, place) whose grade is less, or is NaN. In a tie, that whose place is less."""
    (a_grade, a_place), (b_grade, b_place) = a, b
    a_is_least = (a_grade <= b_grade) | jnp.isnan(a_grade)
    b_is_least = (b_grade <= a_grade) | jnp.isnan(b_grade)
    takes_a = a_is_least & (~b_is_least | (a_place < b_place))
    return jnp.where(takes_a, a_grade, b_grade), jnp.where(takes_a, a_place, b_place)


def _lesser_key(a: jax.Array, b: jax.Array) -> jax.Array:
    """The same, of complex numbers' parts. With `jnp.minimum`, a CPU takes 9 times as long."""
    return lax.complex(*_lesser_pair((a.real, a.imag), (b.real, b.imag)))


def _range(dtype: DType) -> tuple[complex, complex]:
    """The lowest value of `dtype`, and the highest."""
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype).min, jnp.iinfo(dtype).max
    high = complex(math.inf, math.inf) if jnp.dtype(dtype).kind == "c" else math.inf
    if np.isnan(np.asarray(high).astype(dtype)):  # some float8 types have no infinity
        high = float(jnp.finfo(dtype).max)
    return -high, high


def monoid(reduce: str, dtype: DType) -> Monoid:
    """The monoid that has a `MonoidName`. For a sum of floats only -0.0 changes nothing."""
    if reduce == "prod":
        return Monoid(lax.mul, 1)
    if dtype == jnp.bool_:
        return Monoid(lax.bitwise_and, True) if reduce == "min" else Monoid(lax.bitwise_or, False)
    if reduce == "sum":
        return Monoid(lax.add, -jnp.dtype(dtype).type(0))
    low, high = _range(dtype)
    if reduce == "least key":
        return Monoid(_lesser_key, high)
    return Monoid(jnp.maximum, low) if reduce == "max" else Monoid(jnp.minimum, high)


def from_zero(reduce: str, dtype: DType) -> Monoid:
    """As `monoid`, but a sum starts from +0.0, as `jnp.sum` does."""
    return Monoid(lax.add, 0) if reduce == "sum" else monoid(reduce, dtype)
