"""Sums of windows, with a faster gradient than JAX's own at a step of 1 and for blocks.

With the footprint [1 1 0 1], window i holds cells i, i + 1 and i + 3. So cell j gets the cotangents
of windows j - 3, j - 1 and j, which is the footprint [1 0 1 1] on the cotangent, padded by 3. JAX
would pad it for each term, and take 2 to 3.5 times as long over a disk.

Blocks are windows that just touch, as in pooling. Each cell gets the cotangent of its own block:
[a b] gives [a a b b]. JAX would add [a 0 b 0] and [0 a 0 b], and take up to 4 times as long.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import pad
from jaxshape._geometry.types import Geometry
from jaxshape._jax import ops
from jaxshape._jax.fences import seal
from jaxshape._jax.lowering import Target
from jaxshape._rolling.kernels.sliding import phases_on
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._rolling.types import Footprint
from jaxshape._types.dims import Shape
from jaxshape._types.dtypes import is_inexact
from jaxshape._windows.kernels.ops import fold


def _pull_dense(geometry: Geometry, footprint: Footprint, cotangent: jax.Array) -> jax.Array:
    axes = []
    for axis in geometry.axes:
        length = axis.length + axis.extent - 1
        cotangent = pad(cotangent, axis.array_axis, axis.extent - 1, axis.length - axis.count)
        axes.append(replace(axis, length=length, count=axis.length))
    geometry = Geometry(tuple(axes), geometry.taps_at)
    mirrored = None if footprint is None else footprint[::-1]
    gradient = ops.apply(WindowSum(geometry, mirrored), cotangent)
    return seal(gradient) if Windows(geometry, footprint).cells > 1 else gradient


def _pull_blocks(geometry: Geometry, cotangent: jax.Array) -> jax.Array:
    # With the taps right after the blocks, the fold of one axis is a reshape.
    geometry = replace(geometry, taps_at=max(geometry.array_axes) + 1)
    taps = range(geometry.taps_at, geometry.taps_at + len(geometry.axes))
    each = lax.expand_dims(cotangent, taps)
    return fold(geometry, jnp.broadcast_to(each, geometry.unfolded(cotangent.shape)))


@dataclass(frozen=True)
class WindowSum(ops.LinearOp):
    """The sum of windows that lie one cell apart, over any `footprint`; or of blocks."""

    geometry: Geometry
    footprint: Footprint

    def shape(self, shape: Shape) -> Shape:
        return self.geometry.put(shape, self.geometry.counts)

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return Windows(self.geometry, self.footprint, phases=phases_on(target)).total(x)

    def pull(self, operand: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        if all(axis.step == 1 for axis in self.geometry.axes):
            return _pull_dense(self.geometry, self.footprint, cotangent)
        return _pull_blocks(self.geometry, cotangent)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return ops.apply(WindowSum(self.geometry.batched(), self.footprint), x)


def total(windows: Windows, x: jax.Array) -> jax.Array:
    """`windows.total(x)`, with the faster gradient where there is one."""
    geometry, footprint = windows.geometry, windows.footprint
    are_dense = all(axis.step == 1 for axis in geometry.axes)
    are_blocks = all(axis.step == axis.size and axis.dilation == 1 for axis in geometry.axes)
    has_rule = geometry.cells > 1 and (are_dense or (are_blocks and footprint is None))
    is_regular = geometry.evenly_spaced and not geometry.repeats_cells
    if not (has_rule and is_regular and is_inexact(x.dtype)):
        return windows.total(x)
    axes = tuple(replace(axis, length=x.shape[axis.array_axis]) for axis in geometry.axes)
    return ops.apply(WindowSum(Geometry(axes, geometry.taps_at), footprint), x)
