"""`diag_embed`, in one pass. Writing through a view of zeros takes a GPU three."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxshape._core.arrays import iota, pad, where
from jaxshape._jax import ops
from jaxshape._jax.lowering import Target
from jaxshape._ports.plan import Matrices
from jaxshape._strided.api import diagonal
from jaxshape._types.dims import Shape


@dataclass(frozen=True)
class _Embed(ops.LinearOp):
    """(..., n) as (..., side, side). JAX's own gradient would add up every row."""

    offset: int

    def shape(self, shape: Shape) -> Shape:
        side = shape[-1] + abs(self.offset)
        return *shape[:-1], side, side

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        by_column = pad(x, x.ndim - 1, max(self.offset, 0), max(-self.offset, 0))
        row, column = (iota(x.ndim + 1, k, by_column.shape[-1]) for k in (x.ndim - 1, x.ndim))
        each_row = jnp.broadcast_to(by_column[..., None, :], self.shape(x.shape))
        return where(column - row == self.offset, each_row, 0)

    def pull(self, operand: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return diagonal(cotangent, self.offset, -2, -1)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return ops.apply(self, x)


def embedded(matrices: Matrices, x: jax.Array) -> jax.Array:
    """Zeros, with the last axis of `x` on a diagonal."""
    return jnp.moveaxis(ops.apply(_Embed(matrices.offset), x), (-2, -1), matrices.axes)
