"""Ending a fused loop where a kernel needs it to end.

XLA fuses each pass of a kernel into the next when it can. That repeats work, and puts the edge
cases of both passes in the innermost loop, which then runs 3 to 30 times slower. It may also round
each repeat differently.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import layout

from jaxshape._jax import linear
from jaxshape._jax.target import Target
from jaxshape._types.dims import Shape


def stored(target: Target, x: jax.Array) -> jax.Array:
    """`x`, written to memory before anything reads it."""
    if not target.cpu:
        return lax.optimization_barrier(x)
    # XLA:CPU may fuse across a barrier, but not across a fixed layout, nor across a loop, even
    # of no trips. Only the loop can be partitioned and exported, but it copies an argument.
    if target.local and jax.dtypes.itemsize_bits(x.dtype) >= 8:
        return layout.with_layout_constraint(x, layout.Layout(tuple(range(x.ndim))))  # type: ignore[no-any-return]
    trips = lax.optimization_barrier(jnp.int32(0))
    return lax.fori_loop(jnp.int32(0), trips, lambda _, y: lax.full_like(y, 0), x)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Fence:
    forward: bool
    backward: bool
    everywhere: bool = True

    def shape(self, shape: Shape) -> Shape:
        return shape

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return stored(target, x) if self.forward and (self.everywhere or target.cpu) else x

    def pull(self, place: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return linear.apply(_Fence(self.backward, self.forward, self.everywhere), cotangent)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return linear.apply(self, x)


def fence(x: jax.Array) -> jax.Array:
    """`x`, written to memory before anything reads it. So is its gradient."""
    return linear.apply(_Fence(True, True), x)


def fence_input(x: jax.Array, everywhere: bool = True) -> jax.Array:
    """As `fence`, for a kernel's input, whose gradient is free to fuse into what made it.

    A fence that is only for speed need not be `everywhere`: XLA's own choice is only known to be
    poor on a CPU, where it would repeat an activation for each cell of a window.
    """
    return linear.apply(_Fence(True, False, everywhere), x)
