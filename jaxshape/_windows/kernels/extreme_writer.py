"""`fold` by a maximum or a minimum. Windows that tie share the gradient.

The windows [1 5 3] and [5 2 4], one cell apart, have the maximum [1 5 3 4]. Each 5 gets half of
that cell's gradient.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxshape._core.arrays import where
from jaxshape._core.monoids import monoid
from jaxshape._geometry.types import Geometry
from jaxshape._jax.fences import fence
from jaxshape._types.dtypes import DType, accumulator, cast
from jaxshape._types.values import Fill
from jaxshape._windows.kernels.coverage import covered
from jaxshape._windows.kernels.ops import fold, unfold
from jaxshape._windows.kernels.writers import Part, Writer


class _Best(NamedTuple):
    value: jax.Array
    ties: jax.Array  # how many windows attain it. Only derivatives read this, so XLA may drop it.


def _winners(part: Part, name: str, w: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Which cells of the windows attain the extreme, and how many do for each cell of the array."""
    wide = accumulator(w.dtype)
    # XLA might compute a cell twice and round it differently, so that it lost to itself.
    candidates = cast(fence(lax.stop_gradient(w)), wide)
    attains = unfold(part.geometry, part.combined(monoid(name, wide), candidates)) == candidates
    won = part.only_genuine(attains | jnp.isnan(candidates), False)
    return won, fold(part.geometry, won.astype(wide))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _extreme(
    geometry: Geometry, name: str, genuine: Sequence[jax.Array | None], w: jax.Array
) -> _Best:
    part, wide = Part(geometry, genuine), accumulator(w.dtype)
    _, ties = _winners(part, name, w)
    return _Best(part.combined(monoid(name, wide), cast(w, wide)), ties)


@_extreme.defjvp
def _(
    geometry: Geometry,
    name: str,
    primals: tuple[Sequence[jax.Array | None], jax.Array],
    tangents: tuple[object, jax.Array],
) -> tuple[_Best, _Best]:
    genuine, w = primals
    _, dw = tangents
    won, ties = _winners(Part(geometry, genuine), name, w)
    derivative = fold(geometry, where(won, cast(dw, ties.dtype), 0)) / jnp.maximum(ties, 1)
    best = _extreme(geometry, name, genuine, w).value
    return _Best(best, ties), _Best(derivative, lax.full_like(derivative, 0))


def _wins(side: _Best, best: jax.Array) -> jax.Array:
    """How many windows of one `side` attain the `best` of both."""
    return where((side.value == best) | jnp.isnan(side.value), side.ties, 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _joined(name: str, a: _Best, b: _Best) -> _Best:
    """`_extreme` of two sets of windows, from that of each."""
    best = monoid(name, a.value.dtype).combine(a.value, b.value)
    return _Best(best, _wins(a, best) + _wins(b, best))


@_joined.defjvp
def _(name: str, primals: Sequence[_Best], tangents: Sequence[_Best]) -> tuple[_Best, _Best]:
    best, ties = _joined(name, *primals)
    wins = [_wins(side, best) for side in primals]
    shares = [
        where(count > 0, tangent.value, 0) * (count / jnp.maximum(ties, 1))
        for count, tangent in zip(wins, tangents, strict=True)
    ]
    return _Best(best, ties), _Best(lax.add(*shares), lax.full_like(best, 0))


@dataclass(frozen=True)
class ExtremeWriter(Writer[_Best]):
    """The "max" or the "min", in `dtype`, of all windows of `geometry`."""

    geometry: Geometry
    dtype: DType
    name: str

    def state(self, part: Part, w: jax.Array, weights: jax.Array | None) -> _Best:
        return _extreme(part.geometry, self.name, part.genuine, w)

    def join(self, a: _Best, b: _Best) -> _Best:
        return _joined(self.name, a, b)

    def identities(self) -> list[ArrayLike]:
        return [monoid(self.name, accumulator(self.dtype)).identity, 0]

    def finish(self, state: _Best, fill: Fill) -> jax.Array:
        best = cast(state.value, self.dtype)
        return where(covered(self.geometry, best.ndim), best, fill)
