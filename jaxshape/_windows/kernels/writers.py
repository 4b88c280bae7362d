"""What `fold` makes of the windows that meet at a cell. Here is the sum.

The windows [1 2 3] and [10 20 30], one cell apart, sum to [1 12 23 30]. If each is on a device of
its own, one makes the state [1 2 3 0] and the other [0 10 20 30], and those are joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxshape._core.arrays import spread, where
from jaxshape._core.monoids import Monoid, monoid
from jaxshape._geometry.types import Geometry
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._types.dtypes import DType, accumulator, cast
from jaxshape._types.values import Fill
from jaxshape._windows.kernels.coverage import covered
from jaxshape._windows.kernels.ops import fold
from jaxshape._windows.kernels.overlap import overlap
from jaxshape._windows.kernels.weights import weighted

# An array, or a pytree of them, with the lengths of the folded array.
State = TypeVar("State")


class Part(NamedTuple):
    """The windows that one device folds.

    Parts are of equal size, so some windows may only fill one up. For each axis, `genuine` is a
    mask of those that do not, or None if all are genuine.
    """

    geometry: Geometry
    genuine: Sequence[jax.Array | None]

    @classmethod
    def whole(cls, geometry: Geometry) -> "Part":
        """All windows, as one part."""
        return cls(geometry, [None] * len(geometry.axes))

    def only_genuine(self, w: jax.Array, otherwise: ArrayLike) -> jax.Array:
        """The windows `w`, with `otherwise` in those that are not genuine."""
        for along, keep in zip(self.geometry.array_axes, self.genuine, strict=True):
            if keep is not None:
                w = where(spread(keep, w.ndim, [along]), w, otherwise)
        return w

    def total(self, w: jax.Array) -> jax.Array:
        """The sum of the genuine windows, each in its place."""
        return fold(self.geometry, self.only_genuine(w, monoid("sum", w.dtype).identity))

    def combined(self, op: Monoid, w: jax.Array) -> jax.Array:
        """As `total`, by any `op`. It has no derivative."""
        geometry = self.geometry  # nothing traced may be closed over
        w = self.only_genuine(w, op.identity)
        return stand_in(None, lambda target, y: overlap(target, y, geometry, op), w)


class Writer(Protocol[State]):
    """How windows are combined into an array."""

    def state(self, part: Part, w: jax.Array, weights: jax.Array | None) -> State:
        """What one part's windows give."""

    def join(self, a: State, b: State) -> State:
        """The state of two parts' windows together."""

    def identities(self) -> list[ArrayLike]:
        """For each leaf of a state, its value where there is no window."""

    def finish(self, state: State, fill: Fill) -> jax.Array:
        """The result, from the state of all windows."""

    def at_once(
        self, target: Target, w: jax.Array, weights: jax.Array | None, fill: Fill
    ) -> jax.Array | None:
        """The result where all windows are one part, if there is a faster way than by a state."""
        return None


def on_taps(geometry: Geometry, values: jax.Array, w: jax.Array) -> jax.Array:
    """`values` of one window's shape, to broadcast against the windows `w`."""
    taps = range(geometry.taps_at, geometry.taps_at + values.ndim)
    return spread(values.astype(w.dtype), w.ndim, taps)


def repeated(geometry: Geometry, weights: jax.Array) -> jax.Array:
    """`weights` that are `on_taps`, with a copy for each window."""
    shape = geometry.unfolded(geometry.folded(weights.shape))
    # The barrier stops XLA from folding constant weights into a table as long as the array.
    return jnp.broadcast_to(lax.optimization_barrier(weights), shape)


@dataclass(frozen=True)
class SumWriter(Writer[jax.Array]):
    """The sum, in `dtype`, of all windows of `geometry`."""

    geometry: Geometry
    dtype: DType

    def state(self, part: Part, w: jax.Array, weights: jax.Array | None) -> jax.Array:
        only_moves = weights is None and not self.geometry.shares
        w = cast(w, self.dtype if only_moves else accumulator(self.dtype))
        if weights is not None:
            w = weighted(w, on_taps(part.geometry, weights, w))
        return part.total(w)

    def join(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return monoid("sum", self.dtype).combine(a, b)

    def identities(self) -> list[ArrayLike]:
        return [monoid("sum", accumulator(self.dtype)).identity]

    def finish(self, state: jax.Array, fill: Fill) -> jax.Array:
        total = cast(state, self.dtype)
        return total if fill is None else where(covered(self.geometry, total.ndim), total, fill)
