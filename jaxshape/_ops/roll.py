"""`roll` and `roll_along_axis`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxshape._jax.dispatch import compiled, number, remembered
from jaxshape._kernels.basics import integers
from jaxshape._kernels.basics.arrays import positions, where
from jaxshape._plan import axes as plan
from jaxshape._plan import coordinates, values
from jaxshape._plan.call import Call
from jaxshape._plan.inputs import as_array
from jaxshape._sharding import mesh
from jaxshape._sharding import roll as sharded
from jaxshape._types.dims import Ints, Shape, symbolic


def roll(
    x: ArrayLike, shift: ArrayLike | Sequence[ArrayLike], axis: Ints | None = None
) -> jax.Array:
    """Move cells along axes; those that fall off one end come back at the other.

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
    axes, shifts = _turns(x.shape, shift, axis)
    return _roll((x, [number(x, amount) for amount in shifts]), axes)


@remembered
def _turns(shape: Shape, shift: Any, axis: Any) -> Any:
    return tuple(zip(*plan.roll(Call("roll", shape), shift, axis), strict=True))


@compiled
def _roll(data: Any, axes: tuple[Any, ...]) -> jax.Array:
    x, shifts = data
    devices = [sharded.devices_along(x, range(x.ndim) if a is None else [a]) for a in axes]

    def run(y: jax.Array, shifts: Sequence[Any]) -> jax.Array:
        if axes == (None,):
            return sharded.roll(y.ravel(), (0, shifts[0], devices[0])).reshape(y.shape)
        return sharded.roll(y, *zip(axes, shifts, devices, strict=True))

    return mesh.run_move(run, mesh.spec_of(x), x, shifts)


def roll_along_axis(
    x: ArrayLike,
    shifts: ArrayLike | Sequence[Any],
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
        fill_value: If given, cells that fall off are lost, and vacated cells hold this value.

    Examples:
        >>> js.roll_along_axis(jnp.arange(8).reshape(2, 4), [1, 2], 1).tolist()
        [[3, 0, 1, 2], [6, 7, 4, 5]]
        >>> js.roll_along_axis(jnp.array([7, 8, 9, 10]), -1, 0, fill_value=0).tolist()
        [8, 9, 10, 0]
    """
    x = as_array("roll_along_axis", "x", x)
    call, given, fills = Call("roll_along_axis", x.shape), shifts, fill_value is not None
    if not symbolic(given):
        shifts = coordinates.integers(call.name, "shifts", given, call.shape)
    position = plan.roll_along_axis(call, shifts, axis)
    if not symbolic(given):
        modulus = None if fills else call.shape[position]
        shifts = coordinates.narrowed(call.arg("shifts", given), shifts, modulus)
    if not isinstance(shifts, jax.Array) and not np.ndim(shifts):
        shifts = number(x, shifts if symbolic(shifts) else int(shifts))  # type: ignore[arg-type]
    fill = values.fill(call.name, x, fill_value) if fills else None
    return _roll_along_axis((x, shifts, fill), position, fills)


@compiled
def _roll_along_axis(data: Any, axis: int, fills: bool) -> jax.Array:
    x = data[0]
    length, devices = x.shape[axis], sharded.devices_along(x, [axis])

    def run(y: jax.Array, shifts: Any, fill: Any) -> jax.Array:
        if np.ndim(shifts):
            shifts = jnp.expand_dims(shifts, axis)
        y = sharded.roll(y, (axis, shifts, devices))
        if not fills:
            return y
        shifts = integers.saturate(jnp.asarray(shifts), length)
        cell = positions(y.ndim, axis, length).astype(shifts.dtype)
        return where((cell >= shifts) & (cell - length < shifts), y, 0 if fill is None else fill)

    return mesh.run_move(run, mesh.spec_of(x), *data)
