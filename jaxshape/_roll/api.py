"""`roll` and `roll_along_axis`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxshape._core import fills, integers
from jaxshape._core.arrays import iota, where
from jaxshape._core.call import Call, hints_at_torch
from jaxshape._core.host import as_integers, fitted_to_device
from jaxshape._core.inputs import as_array
from jaxshape._jax import meshes, ops
from jaxshape._jax.dispatch import compiled, number, remembered, static
from jaxshape._roll import plan
from jaxshape._roll.kernels import Roll
from jaxshape._roll.on_mesh import SplitRoll
from jaxshape._sharding import entry
from jaxshape._types.dims import Axes, Dim, Ints, symbolic
from jaxshape._types.values import Fill, Index


@hints_at_torch
def roll(
    x: ArrayLike, shift: ArrayLike | Sequence[ArrayLike], axis: Ints | None = None
) -> jax.Array:
    """Move elements along axes; those that fall off one end come back at the other.

    The gradient is the opposite roll.

    Args:
        x: The array.
        shift: One integer for all axes, or one per axis. It may be traced, and is exact in any
            integer dtype. Shifts on a repeated axis add up.
        axis: An axis or several. `None` or `()` rolls the flattened array, and restores the shape.

    Examples:
        >>> js.roll(jnp.arange(5), 2).tolist()
        [3, 4, 0, 1, 2]
        >>> js.roll(jnp.arange(6).reshape(2, 3), (1, -1), (0, 1)).tolist()
        [[4, 5, 3], [1, 2, 0]]
    """
    x = as_array("roll", "x", x)
    found = _shifts(x.shape, shift, axis)
    return _roll((x, [number(x, amount) for amount in found.amounts]), found.axes)


_shifts = remembered(lambda shape, *rest: plan.roll(Call("roll", shape), *rest))


@compiled
def _roll(data: tuple[jax.Array, list[Index]], axes: Axes) -> jax.Array:
    x, shifts = data
    if not axes:
        all_devices = _devices_along(x, range(x.ndim))

        def flat(y: jax.Array, shift: Index) -> jax.Array:
            return _turned(y.ravel(), _Turn(0, shift, all_devices)).reshape(y.shape)

        return entry.run_move(flat, meshes.spec_of(x), x, *shifts)
    devices = [_devices_along(x, [axis]) for axis in axes]

    def run(y: jax.Array, *shifts: Index) -> jax.Array:
        return _turned(y, *map(_Turn, axes, shifts, devices))

    return entry.run_move(run, meshes.spec_of(x), x, *shifts)


@hints_at_torch
def roll_along_axis(
    x: ArrayLike,
    shifts: ArrayLike | Sequence[object],
    axis: int,
    *,
    fill_value: ArrayLike | None = None,
) -> jax.Array:
    """Roll each row of `x` by its own shift.

    Args:
        x: The array.
        shifts: A scalar, or an array of rank `x.ndim - 1` that broadcasts to the shape of `x`
            without `axis`. It may be traced.
        axis: The axis that rows run along.
        fill_value: If given, elements that fall off are lost, and vacated elements hold this value.

    Examples:
        >>> js.roll_along_axis(jnp.arange(8).reshape(2, 4), [1, 2], 1).tolist()
        [[3, 0, 1, 2], [6, 7, 4, 5]]
        >>> js.roll_along_axis(jnp.array([7, 8, 9, 10]), -1, 0, fill_value=0).tolist()
        [8, 9, 10, 0]
    """
    x = as_array("roll_along_axis", "x", x)
    call, has_fill = Call("roll_along_axis", x.shape), fill_value is not None
    amounts: object
    if symbolic(shifts):
        along, amounts = plan.roll_along_axis(call, shifts, axis), static(shifts)
    else:
        array = as_integers(call.name, "shifts", shifts, call.shape)
        along = plan.roll_along_axis(call, array, axis)
        modulus = None if has_fill else call.shape[along]
        array = fitted_to_device(call.arg("shifts", shifts), array, modulus)
        is_number = not isinstance(array, jax.Array) and array.ndim == 0
        amounts = number(x, int(array)) if is_number else array
    fill = fills.fill_of(call.name, x, fill_value) if has_fill else None
    return _roll_along_axis((x, amounts, fill), along, has_fill)


@compiled
def _roll_along_axis(data: tuple[jax.Array, Index, Fill], axis: int, has_fill: bool) -> jax.Array:
    x, shifts, fill = data
    length, devices = x.shape[axis], _devices_along(x, [axis])

    def run(y: jax.Array, shifts: Index, fill: Fill) -> jax.Array:
        if np.ndim(shifts):
            shifts = jnp.expand_dims(shifts, axis)
        y = _turned(y, _Turn(axis, shifts, devices))
        if not has_fill:
            return y
        shifts = integers.saturate(jnp.asarray(shifts), length)
        cell = iota(y.ndim, axis, length).astype(shifts.dtype)
        return where((cell >= shifts) & (cell - length < shifts), y, fill)

    return entry.run_move(run, meshes.spec_of(x), x, shifts, fill)


class _Turn(NamedTuple):
    """Roll `axis`, which may be split over so many `devices`."""

    axis: int
    shift: Index  # any integer, or an array of the rolled array's rank
    devices: int


def _devices_along(x: jax.Array, axes: Sequence[int]) -> int:
    """Over how many devices `axes` of `x`, taken together, may be split."""
    return math.prod(meshes.shards(x, axis) for axis in axes) * meshes.auto_devices(x)


def _turned(x: jax.Array, *turns: _Turn) -> jax.Array:
    """`x`, after each of `turns`."""
    if 0 in x.shape:
        return x
    axes, devices, operands = [], [], []
    shifts: list[Dim | None] = []
    for turn in sorted(turns, key=lambda turn: turn.axis):
        length = x.shape[turn.axis]
        if isinstance(turn.shift, jax.Array):
            shift = integers.remainder(turn.shift, length)
            shift = integers.widen(shift, 2 * length)  # the kernel lays the axis out twice
            operands.append(shift.reshape(shift.shape or (1,) * x.ndim))
            shifts.append(None)
        elif turn.shift % length == 0:
            continue
        else:
            shifts.append(turn.shift % length)
        axes.append(turn.axis)
        devices.append(turn.devices)
    if not axes:
        return x
    if max(devices) == 1:
        return ops.apply(Roll(tuple(axes), tuple(shifts)), x, *operands)
    return ops.apply(SplitRoll(tuple(axes), tuple(shifts), devices=tuple(devices)), x, *operands)
