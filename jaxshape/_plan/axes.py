"""Rules of the ops that add, drop or rotate whole axes."""

import math
import warnings
from typing import Any

import jax

from jaxshape._plan.call import Arg, Call, is_sequence
from jaxshape._types.dims import Dim, Shape, replaced, symbolic


def _some_axes(arg: Arg) -> tuple[int, ...]:
    if arg.value is None or not (axes := arg.integers()):
        raise arg.error("names no axis; give at least one")
    return axes


def _warn_if_repeated(arg: Arg, axes: tuple[int, ...]) -> None:
    if len(set(axes)) < len(axes):
        warnings.warn(str(arg.error("has a repeated axis, which counts once")), stacklevel=4)


def expand_dims(call: Call, axis: Any) -> tuple[int, ...]:
    """The positions of the new axes in the result, in order."""
    arg = call.arg("axis", axis)
    given = _some_axes(arg)
    written = set(given)
    positions = {arg.position(a, call.rank + len(written)) for a in written}
    if len(positions) < len(written):
        raise arg.error(
            "writes one position both as a positive and as a negative number, which leaves the "
            "result's rank ambiguous; write each position once"
        )
    _warn_if_repeated(arg, given)
    return tuple(sorted(positions))


def squeeze(call: Call, axis: Any) -> tuple[int, ...]:
    """The axes to drop, in order."""
    arg = call.arg("axis", axis)
    if axis is None:
        for length in filter(symbolic, call.shape):
            arg.require(length, 2, "cannot tell whether a symbolic length is 1; name the axes")
        return tuple(a for a, length in enumerate(call.shape) if length == 1)
    axes = tuple(arg.position(a, call.rank) for a in _some_axes(arg))
    for a in axes:
        if call.shape[a] != 1:
            raise arg.error(
                f"names an axis of length {call.shape[a]}; only length 1 can be dropped"
            )
    _warn_if_repeated(arg, axes)
    return tuple(sorted(set(axes)))


def transpose(call: Call, axes: Any) -> tuple[int, ...]:
    """The permutation; None reverses the axes."""
    if axes is None:
        return tuple(reversed(range(call.rank)))
    arg = call.arg("axes", axes)
    order = arg.distinct_axes(call.rank)
    if len(order) != call.rank:
        raise arg.error(f"must list each of the {call.rank} axes once")
    return order


def flip(call: Call, axis: Any) -> tuple[int, ...]:
    """The axes to reverse; None is all of them."""
    if axis is None:
        return tuple(range(call.rank))
    return call.arg("axis", axis).distinct_axes(call.rank)


def roll(call: Call, shift: Any, axis: Any) -> list[tuple[int | None, Dim | jax.Array]]:
    """Each axis with its shift; the axis None is the flattened array."""
    named = () if axis is None else call.arg("axis", axis).axes(call.rank)
    axes = named or (None,)
    arg = call.arg("shift", shift)
    shifts = arg.items() if is_sequence(shift) else (shift,) * len(axes)
    if len(shifts) != len(axes) or any(map(is_sequence, shifts)):
        raise arg.error(
            f"does not match axis={axis!r}: give one integer, or one per axis ({len(axes)}). For a "
            "different shift in each row, use roll_along_axis"
        )
    turns = []
    for a, given in zip(axes, shifts, strict=True):
        length, amount = math.prod(call.shape) if a is None else call.shape[a], arg.operand(given)
        if isinstance(amount, jax.Array):
            arg.check_fits(length)
        turns.append(
            (a, amount if isinstance(amount, jax.Array) or length == 0 else amount % length)
        )
    return turns


def roll_along_axis(call: Call, shifts: Any, axis: Any) -> int:
    """The axis. `shifts` is a static integer or an array."""
    position = call.arg("axis", axis).axis(call.rank)
    arg = call.arg("shifts", shifts)
    if not is_sequence(shifts):
        arg.operand(shifts)
        return position
    arg.check_integers(shifts)
    arg.check_fits(call.shape[position])
    rows: Shape = replaced(call.shape, position)
    if shifts.ndim != len(rows) or any(
        have not in (1, want) for have, want in zip(shifts.shape, rows, strict=True)
    ):
        raise arg.error(
            f"has shape {shifts.shape}; it must be a scalar, or have rank {len(rows)} and "
            f"broadcast to {rows}, the input's shape without axis {axis}"
        )
    return position
