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
        return layout.with_layout_constraint(x, layout.Layout(tuple(range(x.ndim))))
    trips = lax.optimization_barrier(jnp.int32(0))
    return lax.fori_loop(jnp.int32(0), trips, lambda _, y: lax.full_like(y, 0), x)


def stored_for(target: Target, x: jax.Array, reads: float) -> jax.Array:
    """`x`, stored if that beats making it again for each of so many `reads` of a cell.

    XLA's own choice is only known to be poor on a CPU, where it repeats an activation for each.
    """
    return stored(target, x) if target.cpu and reads >= (1.5 if target.local else 4) else x


@dataclass(frozen=True)
class _Fence:
    forward: bool
    backward: bool
    reads: float | None = None

    def shape(self, shape: Shape) -> Shape:
        return shape

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        if not self.forward:
            return x
        return stored(target, x) if self.reads is None else stored_for(target, x, self.reads)

    def pull(self, place: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return linear.apply(_Fence(self.backward, self.forward, self.reads), cotangent)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return linear.apply(self, x)


def fence(x: jax.Array) -> jax.Array:
    """`x`, written to memory before anything reads it. So is its gradient."""
    return linear.apply(_Fence(True, True), x)


def fence_input(x: jax.Array, reads: float | None = None) -> jax.Array:
    """As `fence`, for a kernel's input, whose gradient is free to fuse into what made it.

    Given the `reads` of each cell, it is only for speed, and so only where that pays.
    """
    return linear.apply(_Fence(True, False, reads), x)
