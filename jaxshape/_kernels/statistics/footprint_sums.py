"""Sums over a footprint, whose gradient is the sum over the mirrored footprint.

With the footprint [1 1 0 1], window i holds cells i, i + 1 and i + 3. So cell j gets the cotangents
of windows j - 3, j - 1 and j, which is the footprint [1 0 1 1] on the cotangent, padded by 3. JAX's
own gradient would pad a copy of the cotangent for each stretch, and take ten times as long.
"""

from dataclasses import dataclass, replace

import jax

from jaxshape._jax import linear
from jaxshape._jax.fence import fence_input
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import pad
from jaxshape._kernels.statistics.windows import Windows
from jaxshape._types.dims import Shape
from jaxshape._types.dtypes import is_inexact
from jaxshape._types.geometry import Geometry


@dataclass(frozen=True)
class FootprintSum(linear.LinearOp):
    """The sum over `footprint` of windows that lie one cell apart."""

    geometry: Geometry
    footprint: tuple[bool, ...]

    def shape(self, shape: Shape) -> Shape:
        return self.geometry.put(shape, self.geometry.counts)

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return Windows(self.geometry, self.footprint).total(x)

    def pull(self, operand: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        axes = []
        for axis in self.geometry.axes:
            length = axis.length + axis.extent - 1
            cotangent = pad(cotangent, axis.array_axis, axis.extent - 1, axis.length - axis.count)
            axes.append(replace(axis, length=length, count=axis.length))
        mirrored = FootprintSum(Geometry(tuple(axes), self.geometry.taps_at), self.footprint[::-1])
        return linear.apply(mirrored, fence_input(cotangent, None))

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return linear.apply(FootprintSum(self.geometry.batched(), self.footprint), x)


def total(windows: Windows, x: jax.Array) -> jax.Array:
    """`windows.total(x)`, with the faster gradient where there is one."""
    geometry, footprint = windows.geometry, windows.footprint
    dense = geometry.evenly_spaced and all(axis.step == 1 for axis in geometry.axes)
    if footprint is None or not dense or not is_inexact(x.dtype):
        return windows.total(x)
    axes = tuple(replace(axis, length=x.shape[axis.array_axis]) for axis in geometry.axes)
    return linear.apply(
        FootprintSum(Geometry(axes, geometry.taps_at), footprint), windows.masked(x, 0)
    )
