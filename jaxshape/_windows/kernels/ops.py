"""Copying windows out, and adding them back: two linear ops, each the other's gradient.

With a size of 3 and a step of 2, `unfold` makes [[a b c], [c d e]] of [a b c d e], by `copying`.
`fold` makes [a b 2c d e] of that, by `overlap`.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxshape._core.arrays import where
from jaxshape._core.monoids import monoid
from jaxshape._geometry.kernels import pad_axes
from jaxshape._geometry.types import Geometry
from jaxshape._jax import ops
from jaxshape._jax.fences import before_reads
from jaxshape._jax.lowering import Target
from jaxshape._types.dims import Shape
from jaxshape._types.dtypes import accumulator, cast, is_inexact
from jaxshape._windows.kernels.copying import copy_out
from jaxshape._windows.kernels.coverage import coverage
from jaxshape._windows.kernels.overlap import overlap


def unfold(geometry: Geometry, x: jax.Array) -> jax.Array:
    """The windows of `x`, with zeros for any padding."""
    return ops.apply(Unfold(geometry), x)


def fold(geometry: Geometry, w: jax.Array) -> jax.Array:
    """The sum of the windows `w`, each in its place."""
    return ops.apply(Fold(geometry), w)


@dataclass(frozen=True)
class Unfold(ops.LinearOp):
    """The op behind `unfold`."""

    geometry: Geometry

    def shape(self, shape: Shape) -> Shape:
        return self.geometry.unfolded(shape)

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        x, geometry = pad_axes(x, self.geometry.axes), self.geometry.after_padding()
        # Unsigned words may stand for narrow floats, which `move` has fenced already.
        if not jnp.issubdtype(x.dtype, jnp.unsignedinteger):
            x = before_reads(x, geometry.reads)
        return copy_out(target, x, geometry)

    def pull(self, operand: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return fold(self.geometry, cotangent)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return unfold(self.geometry.batched(), x)


@dataclass(frozen=True)
class Fold(ops.LinearOp):
    """The op behind `fold`."""

    geometry: Geometry

    def shape(self, shape: Shape) -> Shape:
        return self.geometry.folded(shape)

    def run(self, target: Target, w: jax.Array, /, *_: jax.Array) -> jax.Array:
        if 0 in w.shape:
            return jnp.zeros(self.shape(w.shape), w.dtype)
        dtype = accumulator(w.dtype) if self.geometry.shares else w.dtype
        x = overlap(target, cast(w, dtype), self.geometry, monoid("sum", dtype))
        for axis in self.geometry.axes:
            if (axis.gapped or axis.sparse) and is_inexact(dtype):
                x = where(coverage(axis, x.ndim) > 0, x, 0)  # gaps hold -0.0 so far
        return cast(x, w.dtype)

    def pull(self, operand: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return unfold(self.geometry, cotangent)

    def batched(self, w: jax.Array, /, *_: jax.Array) -> jax.Array:
        return fold(self.geometry.batched(), w)
