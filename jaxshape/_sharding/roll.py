"""Rolling axes that may be split over devices."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax import linear
from jaxshape._jax.target import Target
from jaxshape._kernels.basics import integers
from jaxshape._kernels.basics.arrays import split
from jaxshape._kernels.roll.rotate import Roll
from jaxshape._sharding import mesh
from jaxshape._sharding.halo import rotate
from jaxshape._types.dims import Shape, symbolic


@dataclass(frozen=True)
class SplitRoll(Roll):
    """A `Roll` whose axes may each be split over so many `devices`."""

    devices: Shape = ()

    def turn(self, target: Target, x: jax.Array, shift: Any, turn: int) -> jax.Array:
        axis = self.axes[turn]
        if self.devices[turn] == 1 or symbolic(x.shape[axis], shift) or np.size(shift) != 1:
            return super().turn(target, x, shift, turn)
        if not isinstance(shift, jax.Array):
            return rotate(x, axis, shift)
        # A permute's partners are fixed, so move whole parts by each power of two in the shift.
        parts = math.gcd(x.shape[axis], self.devices[turn])
        chunk = x.shape[axis] // parts
        whole, rest = jnp.divmod(shift.reshape(()), chunk)
        x = split(x, axis, parts, chunk)
        for bit in range((parts - 1).bit_length()):
            move = functools.partial(rotate, axis=axis, shift=1 << bit)
            x = lax.cond((whole % parts >> bit) & 1 == 1, move, lambda y: y, x)
        both = lax.concatenate([rotate(x, axis, 1), x], axis + 1)
        x = lax.dynamic_slice_in_dim(
            both, chunk - rest, chunk, axis + 1, allow_negative_indices=False
        )
        return lax.collapse(x, axis, axis + 2)


def devices_along(x: jax.Array, axes: Sequence[int]) -> int:
    """Over how many devices `axes` of `x`, taken together, may be split."""
    return math.prod(mesh.shards(x, axis) for axis in axes) * mesh.auto_devices(x)


def roll(x: jax.Array, *turns: tuple[int, Any, int]) -> jax.Array:
    """Roll by each (axis, shift, devices). A shift is any integer, or an array of `x`'s rank."""
    if 0 in x.shape:
        return x
    kept: list[tuple[int, Any, int]] = []
    operands = []
    for axis, shift, devices in sorted(turns, key=lambda turn: turn[0]):
        if isinstance(shift, jax.Array):
            kept.append((axis, None, devices))
            shift = integers.remainder(shift, x.shape[axis])
            operands.append(shift.reshape(shift.shape or (1,) * x.ndim))
        elif shift % x.shape[axis] != 0:
            kept.append((axis, shift % x.shape[axis], devices))
    if not kept:
        return x
    axes, shifts, devices = zip(*kept, strict=True)
    op = Roll(axes, shifts) if max(devices) == 1 else SplitRoll(axes, shifts, devices=devices)
    return linear.apply(op, x, *operands)
