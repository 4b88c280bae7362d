"""From the windows that a call asks for to their `Geometry`, which every window op shares."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax

from jaxshape._core.call import Arg, Call
from jaxshape._geometry import pad_modes
from jaxshape._geometry.plan import padding as pads
from jaxshape._geometry.plan.arguments import (
    AxisPadding,
    Windowing,
    integer_per_axis,
    paddings,
    per_axis,
)
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax import meshes
from jaxshape._types.dims import Axes, Ends, Shape, at_least, ceil_div, symbolic
from jaxshape._types.values import PyTree


def _grown_to_one_window(axis: Axis, unit: int) -> Axis:
    """An axis shorter than a window, padded at both ends: the low one by a multiple of `unit`."""
    low, high = axis.pad
    lacking = axis.extent - axis.padded
    before = lacking // 2 // unit * unit
    return replace(axis, pad=(low + before, high + lacking - before))


def _padded_to_cover(axis: Axis) -> Axis:
    """`axis` with the fewest windows that cover it, and the padding that the last one needs."""
    count = ceil_div(jax.core.max_dim(axis.padded - axis.extent, 0), axis.step) + 1
    more = (count - 1) * axis.step + axis.extent - axis.padded
    holds_a_window = at_least(axis.padded, axis.extent)
    most = axis.step - 1 if holds_a_window else max(axis.step, axis.extent) - 1
    pad, most_pad = (axis.pad[0], axis.pad[1] + more), (axis.most_pad[0], axis.most_pad[1] + most)
    return replace(axis, count=count, pad=pad, most_pad=most_pad)


def _whole_windows(axis: Axis, tail: Arg, must_fit: Arg) -> Axis:
    """`axis` with the windows that fit, and what `tail` does with any cells left over."""
    where, spare = f"axis {axis.array_axis}", axis.padded - axis.extent
    note = "" if axis.padded == axis.length else " with its padding"
    must_fit.require(
        axis.padded,
        axis.extent,
        f"does not fit: a window spans {axis.extent} elements, and {where} has "
        f"{axis.padded}{note}, which is the most that it may span",
    )
    left = spare % axis.step
    if left != 0 and tail.value == "error":
        hint = f", or add the constraint 'mod({spare}, {axis.step}) == 0'" if symbolic(left) else ""
        raise tail.error(
            f"forbids the {left} elements left after the last window of {where}; use "
            f"tail='drop', 'pad' or 'shift'{hint}"
        )
    if left != 0 and tail.value == "shift":
        steps = ceil_div(spare, axis.step)
        return replace(axis, count=steps + 1, back=steps * axis.step - spare)
    return replace(axis, count=spare // axis.step + 1)


def _counted(
    asked: Windowing, must_fit: Arg, axis: Axis, padding: AxisPadding, unit: int | None
) -> Axis:
    """Complete `axis` with its padding and its count of windows.

    `must_fit` is the argument to name if no window does. Given a `unit`, a short axis grows.
    """
    call, length, crop = must_fit.call, axis.length, pads.crops(padding)
    call.arg("padding", asked.padding).require(
        length, sum(crop), f"crops more than the {length} elements of axis {axis.array_axis}"
    )
    axis = replace(axis, crop=crop, pad=pads.amounts(padding, length, axis.extent, axis.step))
    if unit and asked.tail == "shift" and length != 0 and at_least(axis.extent - 1, axis.padded):
        axis = _grown_to_one_window(axis, unit)
    same = padding in ("same", "centered")  # which count windows alike
    axis = replace(axis, most_pad=(axis.extent // 2, axis.extent // 2) if same else axis.pad)

    if (same and length == 0) or (asked.tail == "pad" and axis.padded == 0):
        return replace(axis, count=0, pad=(0, 0))
    if same and (axis.step <= axis.extent or asked.tail == "drop"):
        return replace(axis, count=ceil_div(length, axis.step))
    if asked.tail == "pad":
        return _padded_to_cover(axis)
    return _whole_windows(axis, call.arg("tail", asked.tail), must_fit)


def _check_pad_source(arg: Arg, axis: Axis) -> None:
    """Modes other than "constant" copy from the axis, so it needs cells to copy."""
    if not axis.copies:
        return
    needed = pad_modes.least_length(axis.mode, *axis.most_pad) if symbolic(axis.kept) else 1
    problem = f"has no elements to copy on axis {axis.array_axis}; use 'constant'"
    arg.require(axis.kept, needed, problem)


def windowed_axes(call: Call, asked: Windowing, rank: int) -> tuple[Axes, int]:
    """The windowed axes among `rank`, and where the axes of taps go."""
    arg, rank = call.arg("axis", asked.axis), max(rank, 1)
    along = arg.distinct_axes(rank)
    if not along:
        raise arg.error("names no axis; give at least one")
    last = call.arg("window_axis", asked.window_axis).choice("last", "adjacent") == "last"
    return along, rank if last else max(along) + 1


def counted_axes(
    asked: Windowing, must_fit: Arg, along: Axes, lengths: Shape, sizes: Shape, unit: int | None
) -> list[Axis]:
    call, count = must_fit.call, len(along)
    steps = integer_per_axis(call.arg("step", asked.step), count)
    dilations = integer_per_axis(call.arg("dilation", asked.dilation), count)
    each_padding = paddings(call, asked, count)
    call.arg("tail", asked.tail).choice("drop", "pad", "shift", "error")
    axes = []
    for k, padding in enumerate(each_padding):
        axis = Axis(
            along[k], lengths[k], count=0, size=sizes[k], step=steps[k], dilation=dilations[k]
        )
        axes.append(_counted(asked, must_fit, axis, padding, unit))
    return axes


def for_kernels(call: Call, asked: Windowing, axes: Sequence[Axis], taps_at: int) -> Geometry:
    """The geometry that kernels get, with no padding that is never read."""
    axes = [axis.simplified() for axis in axes]
    if any(symbolic(axis.count, axis.padded) for axis in axes):
        return Geometry(tuple(axes), taps_at)
    axes = list(map(pads.without_unread, axes))
    for axis in axes:
        if axis.pad != (0, 0):
            call.arg("padding", asked.padding).check_fits(axis.padded)
    return Geometry(tuple(pads.sparse_if_vast(axes)), taps_at)


def windows(
    call: Call,
    asked: Windowing,
    *,
    omits: bool = False,
    whole: bool = True,
    unit: int | None = None,
) -> Geometry:
    """The windows to take from the input. A 0-d input counts as one cell.

    Only a call that `omits` takes `pad_mode="omit"`. Unless it needs them `whole`, they may have
    `Axis.repeats`. With a `unit`, a short axis grows to hold one window.
    """
    along, taps_at = windowed_axes(call, asked, call.rank)
    size, pad_mode = call.arg("size", asked.size), call.arg("pad_mode", asked.pad_mode)
    lengths = tuple((call.shape or (1,))[axis] for axis in along)
    axes = counted_axes(asked, size, along, lengths, integer_per_axis(size, len(along)), unit)
    modes = ["constant", *pad_modes.COPYING]
    if omits:
        modes.append("omit")
    for k, entry in enumerate(per_axis(pad_mode, len(axes), "string")):
        if isinstance(entry, str) and entry in pad_modes.TORCHS:
            raise pad_mode.error(f"has torch's spelling; write {pad_modes.TORCHS[entry]!r}")
        axes[k] = replace(axes[k], mode=pad_mode.pick(entry, *modes))
        _check_pad_source(pad_mode, axes[k])
    if not call.shape and axes[0].count != 1:
        raise call.arg("padding", asked.padding).error("makes several windows of a 0-d input")
    if not whole:
        axes = list(map(pads.with_repeats, axes))
    return for_kernels(call, asked, axes, taps_at)


def asked_padding(call: Call, asked: Windowing, geometry: Geometry) -> list[Ends]:
    """The padding that the user asked for on each axis, before any that a tail needs."""
    count = len(geometry.axes)
    steps = integer_per_axis(call.arg("step", asked.step), count)
    each = zip(paddings(call, asked, count), geometry.axes, steps, strict=True)
    return [pads.amounts(padding, axis.length, axis.extent, step) for padding, axis, step in each]


def agreeing(name: str, x: PyTree, plan: Callable[[Call], Geometry]) -> tuple[Geometry, ...]:
    """What `plan` gives for each array in `x`, all of which must have the same windows."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(x)]
    geometries = tuple(plan(Call(name, shape)) for shape in shapes)
    if any(geometry.lengths != geometries[0].lengths for geometry in geometries):
        raise Call(name, shapes[0]).error(
            f"the arrays of x have shapes {shapes}; their lengths along axis must agree"
        )
    return geometries


def check_positions(call: Call, geometry: Geometry, always: bool = False) -> None:
    """Raise unless the device can number the cells, where windows that overlap need it to."""
    for axis in geometry.axes:
        if always or axis.overlapping or axis.gapped:
            call.arg("axis", axis.array_axis).check_fits(jax.core.max_dim(axis.padded, axis.length))


def check_even(call: Call, asked: Windowing, geometry: Geometry, x: jax.Array) -> None:
    """Raise unless the windows of `x` split evenly over an explicit mesh."""
    # An axis with few windows has been `simplified`, and may have lost its step.
    steps = integer_per_axis(call.arg("step", asked.step), len(geometry.axes))
    for axis, step in zip(geometry.axes, steps, strict=True):
        parts = meshes.shards(x, axis.array_axis)
        if parts == 1 or axis.count % parts == 0:
            continue
        even, low = ceil_div(axis.count, parts) * parts, axis.pad[0] - axis.crop[0]
        high = (even - 1) * step + axis.extent - axis.length - low
        raise call.error(
            f"the {axis.count} windows of axis {axis.array_axis} do not split evenly over its "
            f"{parts} devices; padding=({low}, {high}) on that axis gives {even}, which do"
        )
