"""Rules of a window's geometry, which every window op shares."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

import jax

from jaxshape._plan.call import Arg, Call, is_sequence
from jaxshape._sharding import mesh
from jaxshape._types.dims import Dim, Ints, Shape, at_least, ceil_div, symbolic
from jaxshape._types.geometry import Axis, Geometry

_Named: TypeAlias = (
    Literal["valid", "same", "centered", "causal", "same_lower"]
    | Literal["VALID", "SAME", "CENTERED", "CAUSAL", "SAME_LOWER"]
)
_Mode: TypeAlias = Literal["constant", "reflect", "symmetric", "edge", "wrap"]
Padding: TypeAlias = _Named | int | Sequence[_Named | int | Sequence[int]]
PadMode: TypeAlias = _Mode | Sequence[_Mode]
PadModeOrOmit: TypeAlias = _Mode | Literal["omit"] | Sequence[_Mode | Literal["omit"]]
ViewTail: TypeAlias = Literal["drop", "pad", "error"]
Tail: TypeAlias = ViewTail | Literal["shift"]
WindowAxis: TypeAlias = Literal["last", "adjacent"]


class Windowing(NamedTuple):
    """The windows that a call asks for, as the user wrote them. `fold` gives no `size`."""

    axis: Ints
    size: Ints
    step: Ints
    dilation: Ints
    padding: Padding
    pad_mode: PadModeOrOmit
    tail: Tail
    window_axis: WindowAxis


def _each(arg: Arg, count: int, what: str) -> tuple[object, ...]:
    values = arg.items() * (1 if is_sequence(arg.value) else count)
    if len(values) != count:
        raise arg.error(f"has {len(values)} entries; give one {what}, or one per axis ({count})")
    return values


def per_axis(arg: Arg, count: int, *, least: int = 1, symbols: bool = False) -> Shape:
    """One integer, at least `least`, for each of `count` axes."""
    arg.integers(symbols=symbols)
    values = tuple(arg.parse(item, symbols=symbols) for item in _each(arg, count, "integer"))
    return tuple(arg.bounded(value, least) for value in values)


def each_axis(arg: Arg, count: int, lone_axis: bool, kinds: str) -> tuple[Any, ...]:
    """An entry for each of `count` axes, which is a (low, high) pair or one of `kinds`.

    Beside a `lone_axis`, two values are the pair of that axis.
    """
    entries = arg.items() if is_sequence(arg.value) else (arg.value,) * count
    if lone_axis and len(entries) == 2:
        entries = (entries,)
    if len(entries) != count or any(is_sequence(entry) and len(entry) != 2 for entry in entries):
        raise arg.error(f"must be {kinds} or (low, high) pair per axis ({count})")
    return entries


def ends(arg: Arg, entry: Any) -> tuple[int, int]:
    """An integer or a pair, from `each_axis`, as the amounts at the two ends."""
    low, high = entry if is_sequence(entry) else (entry, entry)
    return arg.parse(low), arg.parse(high)


def _named_padding(arg: Arg, name: str) -> str:
    """Names have any letter case, and `lax`'s own are taken too."""
    name = {"same_lower": "centered"}.get(name.lower(), name.lower())
    return arg.pick(name, "valid", "same", "centered", "causal")


def _paddings(arg: Arg, count: int, lone_axis: bool) -> list[str | tuple[int, int]]:
    entries = each_axis(arg, count, lone_axis, "a string, an integer, or one string, integer")
    return [
        _named_padding(arg, entry) if isinstance(entry, str) else ends(arg, entry)
        for entry in entries
    ]


def _amounts(
    padding: str | tuple[int, int], length: Dim, extent: int, step: int
) -> tuple[tuple[int, int], tuple[Dim, Dim]]:
    """How much to crop, and how much to pad, at each end."""
    if not isinstance(padding, str):
        low, high = padding
        return (max(-low, 0), max(-high, 0)), (max(low, 0), max(high, 0))
    if padding in ("same", "centered"):
        total = jax.core.max_dim((ceil_div(length, step) - 1) * step + extent - length, 0)
        low = total // 2 if padding == "same" else total - total // 2
        return (0, 0), (low, total - low)
    return (0, 0), (extent - 1 if padding == "causal" else 0, 0)


def _axis(
    call: Call, asked: Windowing, blame: Arg, plain: Axis, padding: str | tuple[int, int], unit: int
) -> Axis:
    """Complete `plain` with its padding and its count of windows.

    Given a `unit`, an axis too short to shift a window on is padded at both ends, by a multiple of
    that at the low one.
    """
    length, extent, step, where = plain.length, plain.extent, plain.step, f"axis {plain.position}"
    crop, (low, high) = _amounts(padding, length, extent, step)
    padding = "same" if padding == "centered" else padding  # they count windows alike
    call.arg("padding", asked.padding).require(
        length, sum(crop), f"crops more than the {length} cells of {where}"
    )
    padded = length - sum(crop) + low + high
    if unit and asked.tail == "shift" and length != 0 and at_least(extent - 1, padded):
        more = (extent - padded) // 2 // unit * unit
        low, high, padded = low + more, high + extent - padded - more, extent
    # Fixed bounds on the padding, for lengths that are symbolic.
    most = (extent // 2, extent // 2) if padding == "same" else (low, high)
    count: Dim
    back: Dim = 0
    if (padding == "same" and length == 0) or (asked.tail == "pad" and padded == 0):
        count, low, high = 0, 0, 0
    elif padding == "same" and step <= extent:
        count = ceil_div(length, step)
    elif asked.tail == "pad":
        count = ceil_div(jax.core.max_dim(padded - extent, 0), step) + 1
        high += (count - 1) * step + extent - padded
        most = (most[0], most[1] + max(step - 1, 0 if at_least(padded, extent) else extent - 1))
    elif padding == "same" and asked.tail == "drop":
        count = ceil_div(length, step)
    else:
        blame.require(
            padded,
            extent,
            f"does not fit: a window spans {extent} cells, and {where} has {padded}"
            f"{' with its padding' * (padded != length)}, which is the most that it may span",
        )
        count, left = (padded - extent) // step + 1, (padded - extent) % step
        if left != 0 and asked.tail == "error":
            hint = f", or add the constraint 'mod({padded - extent}, {step}) == 0'" * symbolic(left)
            raise call.arg("tail", asked.tail).error(
                f"forbids the {left} cells left after the last window of {where}; use "
                f"tail='drop', 'pad' or 'shift'{hint}"
            )
        if left != 0 and asked.tail == "shift":
            count = ceil_div(padded - extent, step) + 1
            back = (count - 1) * step + extent - padded
    return replace(plain, count=count, crop=crop, pad=(low, high), most_pad=most, back=back)


def _check_pad_source(arg: Arg, axis: Axis) -> None:
    """Modes other than "constant" copy from the axis, so it needs cells to copy."""
    if not axis.copies:
        return
    needed = 1
    if symbolic(axis.kept) and axis.mode != "edge":
        needed = max(axis.most_pad) + (axis.mode == "reflect")
    arg.require(axis.kept, needed, f"has no cells to copy on axis {axis.position}; use 'constant'")


def _place(call: Call, asked: Windowing, rank: int) -> tuple[tuple[int, ...], int]:
    """The windowed axes among `rank`, and the position of the first window axis."""
    arg = call.arg("axis", asked.axis)
    positions = arg.distinct_axes(max(rank, 1))
    if not positions:
        raise arg.error("names no axis; give at least one")
    last = call.arg("window_axis", asked.window_axis).choice("last", "adjacent") == "last"
    return positions, max(rank, 1) if last else max(positions) + 1


def _axes(
    call: Call,
    asked: Windowing,
    blame: Arg,
    positions: Shape,
    lengths: Shape,
    sizes: Shape,
    unit: int = 0,
) -> list[Axis]:
    count = len(positions)
    steps = per_axis(call.arg("step", asked.step), count)
    dilations = per_axis(call.arg("dilation", asked.dilation), count)
    paddings = _paddings(call.arg("padding", asked.padding), count, not is_sequence(asked.axis))
    call.arg("tail", asked.tail).choice("drop", "pad", "shift", "error")
    return [
        _axis(call, asked, blame, Axis(position, length, 0, size, step, dilation), padding, unit)
        for position, length, size, step, dilation, padding in zip(
            positions, lengths, sizes, steps, dilations, paddings, strict=True
        )
    ]


def _without_repeats(axis: Axis) -> Axis:
    """`axis` with the taps that only repeat padding counted in `repeats`, and not laid out."""
    (low, high), size, gap, kept = axis.pad, axis.size, axis.dilation, axis.kept
    if symbolic(axis.count, low, high, kept) or axis.count == 0 or axis.extent <= 4 * kept + 64:
        return axis
    if axis.copies and axis.mode != "edge":
        ring = axis.ring
        period = ring // math.gcd(ring, gap)
        before = max(size // period - 1, 0)
        short = replace(axis, size=size - before * period, repeats=(before, 0), period=period)
        return replace(short, pad=(low % ring, max(short.reach - low % ring - kept, 0)))
    # These taps lie in the padding in every window. One at each end stays, to show what it holds.
    before = max(min(ceil_div(low - axis.last, gap), size) - 1, 0)
    after = max(min(size - ceil_div(low + kept, gap), size - before) - 1, 0)
    pad = low - before * gap, high - after * gap
    return replace(axis, size=size - before - after, repeats=(before, after), pad=pad)


def _settled(call: Call, blame: Arg, axes: Sequence[Axis], at: int) -> Geometry:
    """The geometry that kernels get, with no padding that is never read."""
    axes = [axis.simplified() for axis in axes]
    if any(symbolic(axis.count, axis.padded) for axis in axes):
        return Geometry(tuple(axes), at)
    for k, axis in enumerate(axes):
        needed = max(axis.reach - axis.pad[0] - axis.kept, 0)
        axes[k] = axis = replace(axis, pad=(axis.pad[0], min(axis.pad[1], needed)))
        if axis.pad != (0, 0):
            blame.check_fits(axis.padded)
    read, given = (
        math.prod(ns) for ns in zip(*((a.count * a.size, a.kept) for a in axes), strict=True)
    )
    if math.prod(axis.padded for axis in axes) > 4 * (read + given) + 1024:
        axes = [replace(a, sparse=a.count > 0 and a.padded > 2 * a.count * a.size) for a in axes]
    return Geometry(tuple(axes), at)


def windows(
    call: Call, asked: Windowing, *, omits: bool = False, whole: bool = True, unit: int = 0
) -> Geometry:
    """The windows to take from the input. A 0-d input counts as one cell.

    Only a call that `omits` takes `pad_mode="omit"`. Unless it needs them `whole`, they may
    repeat. With a `unit`, a short axis grows to hold one window.
    """
    positions, at = _place(call, asked, call.rank)
    blame, mode = call.arg("size", asked.size), call.arg("pad_mode", asked.pad_mode)
    lengths = tuple((call.shape or (1,))[position] for position in positions)
    axes = _axes(call, asked, blame, positions, lengths, per_axis(blame, len(positions)), unit)
    modes = ["constant", "reflect", "symmetric", "edge", "wrap"] + ["omit"] * omits
    for k, entry in enumerate(_each(mode, len(axes), "string")):
        axes[k] = replace(axes[k], mode=mode.pick(entry, *modes))
        _check_pad_source(mode, axes[k])
    if not call.shape and axes[0].count != 1:
        raise call.arg("padding", asked.padding).error("makes several windows of a 0-d input")
    axes = axes if whole else list(map(_without_repeats, axes))
    return _settled(call, call.arg("padding", asked.padding), axes, at)


def own_padding(call: Call, asked: Windowing, geometry: Geometry) -> list[tuple[Dim, Dim]]:
    """The padding that the user asked for on each axis, before any that a tail needs."""
    count = len(geometry.axes)
    paddings = _paddings(call.arg("padding", asked.padding), count, not is_sequence(asked.axis))
    steps = per_axis(call.arg("step", asked.step), count)
    each = zip(paddings, geometry.axes, steps, strict=True)
    return [_amounts(padding, axis.length, axis.extent, step)[1] for padding, axis, step in each]


def agreeing(name: str, x: Any, plan: Callable[[Call], Geometry]) -> tuple[Geometry, ...]:
    """What `plan` gives for each array in `x`, all of which must have the same windows."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(x)]
    geometries = tuple(plan(Call(name, shape)) for shape in shapes)
    if any(geometry.lengths != geometries[0].lengths for geometry in geometries):
        raise Call(name, shapes[0]).error(
            f"the arrays of x have shapes {shapes}; their lengths along axis must agree"
        )
    return geometries


def unfold(call: Call, asked: Windowing) -> Geometry:
    """As `windows`, for a call that returns them."""
    geometry = windows(call, asked)
    call.result(geometry.unfolded(call.shape))
    return geometry


def fold(call: Call, length: Ints, asked: Windowing) -> Geometry:
    """The windows that the input holds. The one window of a 0-d array has no axis of counts."""
    arg = call.arg("axis", asked.axis)
    count = len(arg.integers())
    shape = (1, *call.shape) if call.rank == 1 and length == 1 else call.shape
    if len(shape) < 2 * count:
        raise arg.error(
            f"needs windows with at least {2 * count} axes: a count and a size for each"
        )
    positions, at = _place(call, asked, len(shape) - count)
    sizes = shape[at : at + count]
    if symbolic(*sizes) or 0 in sizes:
        raise call.error(f"windows have size {sizes}; each size must be fixed, and at least 1")
    blame = call.arg("length", length)
    lengths = per_axis(blame, count, least=0, symbols=True)
    axes = _axes(call, asked, blame, positions, lengths, sizes)
    for axis in axes:
        if axis.count != (given := shape[axis.position]):
            fits = (given - 1) * axis.step + axis.extent - (axis.padded - axis.length)
            fixed = asked.tail != "pad" and not any(
                n in str(asked.padding).lower() for n in ("same", "cent")
            )
            raise blame.error(
                f"disagrees with the windows: axis {axis.position} holds {given}, but that length "
                f"has {axis.count} of size {axis.size} and step {axis.step}"
                + f"; a length of {fits} agrees"
                * fixed
            )
    geometry = _settled(call, call.arg("padding", asked.padding), axes, at)
    call.result(geometry.folded(shape))
    return geometry


def check_positions(call: Call, geometry: Geometry, always: bool = False) -> None:
    """Raise unless the device can number the cells, where windows that overlap need it to."""
    for axis in geometry.axes:
        if always or axis.overlapping or axis.gapped:
            call.arg("axis", axis.position).check_fits(jax.core.max_dim(axis.padded, axis.length))


def check_even(call: Call, geometry: Geometry, x: jax.Array, folds: bool = False) -> None:
    """Raise unless the windows, or what they fold to, split evenly over an explicit mesh."""
    for axis in geometry.axes:
        parts, low = mesh.shards(x, axis.position), axis.pad[0] - axis.crop[0]
        have = axis.length if folds else axis.count
        if parts == 1 or have % parts == 0:
            continue
        even = ceil_div(have, parts) * parts
        if folds:
            raise call.error(
                f"length={have} on axis {axis.position} does not split evenly over its {parts} "
                f"devices; length={even} with padding=({low}, {axis.reach - even - low}) "
                "on that axis does"
            )
        high = (even - 1) * axis.step + axis.extent - axis.length - low
        raise call.error(
            f"the {have} windows of axis {axis.position} do not split evenly over its "
            f"{parts} devices; padding=({low}, {high}) on that axis gives {even}, which do"
        )
