"""Running a kernel over windows, along axes that may be split over devices.

An axis in one part is padded, and that is all. An axis in several has its edges exchanged, and the
kernel is mapped over the parts, so it sees one device's share and nothing else.

For sums of 3 on 8 cells in two parts, with "same" padding, (8,) becomes (2, 6). The kernel makes
(2, 4) of that, which is joined to (8,).
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxshape._core.arrays import iota
from jaxshape._geometry.kernels import pad_axes
from jaxshape._geometry.operands import Args, Windowed, each_windowed, windowed_in
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax import meshes
from jaxshape._sharding import halo
from jaxshape._sharding.halo import Partition
from jaxshape._types.dims import Shape, ceil_div, symbolic

Result = TypeVar("Result")

# A split that is only possible is not worth borrowing from more neighbours than this. On 32 devices
# that do not split the axis, a halo of 24 parts takes 25 times as long, and 37 times the arrays in
# scratch.
_MOST_HOPS = 16
# Nor is it worth parts of fewer cells. In 32 parts, 33 cells take 1.9 times as long.
_LEAST_CELLS = 4


def _part_count(axes: Sequence[Axis], shards: int, auto_devices: int) -> int:
    """Into how many parts to cut an axis. `axes` are its windows: the call's, then each operand's.

    It is in so many `shards` for certain, and the compiler may split each over `auto_devices`.
    """
    parts = shards * auto_devices
    if parts == 1 or any(symbolic(a.length, a.count) or a.sparse or a.length == 0 for a in axes):
        return 1
    if axes[0].count < 2:
        return 1
    if axes[0].length < _LEAST_CELLS * parts:
        parts = shards * math.gcd(ceil_div(axes[0].length, shards), auto_devices)
    # Only some of the Auto axes may split it. So if the windows are fewer than the parts, and fit
    # such a split, each gets a part: 4 windows on 8 devices get 4, and none is empty.
    if parts % axes[0].count == 0 and axes[0].count % shards == 0:
        parts = axes[0].count
    partitions = [Partition(axis, parts) for axis in axes]
    if all(sum(partition.halo) <= _MOST_HOPS * partition.chunk for partition in partitions):
        return parts
    return shards


def part_counts(
    geometry: Geometry, args: object, certain: Sequence[int] = (), elsewhere: int = 1
) -> Shape:
    """Into how many parts to cut each axis, so that devices exchange only edges.

    Inside `entry.run` all axes look Auto, so its caller tells the shards that are `certain`. If
    it gives any, the mesh is explicit, and the compiler splits no axis further. It also tells
    the shards `elsewhere`, such as a batch's, whose devices are not left to split these axes.
    """
    operands = windowed_in(args)
    auto_devices = meshes.auto_devices(*(x.value for x in operands)) // elsewhere
    counts = []
    for k, axis in enumerate(geometry.axes):
        varying = [(x.value, windows) for x in operands if (windows := x.axes[k])]
        axes = [axis, *(windows for _, windows in varying)]
        if any(shards > 1 for shards in certain):
            counts.append(_part_count(axes, certain[k], auto_devices=1))
        else:
            shards = [meshes.shards(x, windows.array_axis) for x, windows in varying]
            counts.append(_part_count(axes, max(shards, default=1), auto_devices))
    return tuple(counts)


def _padded(args: Args, parts: Shape) -> Args:
    """Make the padding that no part will make for itself."""

    def one(x: Windowed) -> Windowed:
        to_pad, axes = [], []
        for axis, count in zip(x.axes, parts, strict=True):
            if axis and (count == 1 or not Partition(axis, count).pads_itself):
                to_pad.append(axis)
                axis = axis.after_padding()
            axes.append(axis)
        return Windowed(pad_axes(x.value, to_pad, x.fill), tuple(axes), x.fill) if to_pad else x

    return each_windowed(one, args)


def with_even_spacing(axis: Axis, for_last: bool) -> Axis:
    """An even spacing, right for all windows but one that is shifted back, or `for_last` alone.

    Every part runs the same program, so none can place one window differently.
    """
    low, high = axis.pad
    mode = axis.mode if axis.copies else "constant"  # the last window reads none of what is added
    return replace(axis, back=0, pad=(low + axis.back if for_last else low, high), mode=mode)


def _in_parts(x: Windowed, partition: Partition) -> jax.Array:
    if x.marks_padding:
        return partition.inside(x.value.ndim + 1)
    return halo.fetch(x.value, partition, x.fill)


def over_parts(fn: Callable[[Args], Result], args: Args, k: int, parts: int, along: int) -> Result:
    """Map `fn` over the parts of each operand's `k`th axis. Its results stack on axis `along`."""
    values, mapped_axes = [], []
    for x in windowed_in(args):
        axis = x.axes[k]
        values.append(_in_parts(x, Partition(axis, parts)) if axis else x.value)
        mapped_axes.append(axis.array_axis if axis else None)

    def one(*local: jax.Array) -> Result:
        each = iter(local)
        return fn(each_windowed(lambda x: replace(x, value=next(each)), args))

    return jax.vmap(one, tuple(mapped_axes), along, axis_size=parts)(*values)


def _read(
    kernel: Callable[..., Result], geometry: Geometry, parts: Shape, k: int, args: Sequence[object]
) -> Result:
    """`read_parts`, once the axes before the `k`th are those of one part."""
    if k == len(parts):
        return kernel(geometry, *each_windowed(lambda x: x.value, args))
    axis = geometry.axes[k]
    if parts[k] == 1:
        return _read(kernel, geometry.with_axis(axis.after_padding()), parts, k + 1, args)
    local = geometry.with_axis(Partition(with_even_spacing(axis, for_last=False), parts[k]).local)

    def spaced(for_last: bool) -> Result:
        def respaced(x: Windowed) -> Windowed:
            axes = list(x.axes)
            if windows := axes[k]:
                axes[k] = with_even_spacing(windows, for_last)
            return replace(x, axes=tuple(axes))

        inner = functools.partial(_read, kernel, local, parts, k + 1)
        y = over_parts(inner, each_windowed(respaced, args), k, parts[k], axis.array_axis)
        return halo.joined(y, axis.array_axis, axis.count)

    def with_last(others: jax.Array, last: jax.Array) -> jax.Array:
        is_last = iota(others.ndim, axis.array_axis, axis.count) == axis.count - 1
        return jnp.where(is_last, last, others)

    if axis.back == 0:
        return spaced(for_last=False)
    return jax.tree.map(with_last, spaced(for_last=False), spaced(for_last=True))


def read_parts(
    kernel: Callable[..., Result], geometry: Geometry, parts: Shape, *args: object
) -> Result:
    """As `entry.read`, for a caller that is inside `entry.run`, and has the `part_counts`."""
    return _read(kernel, geometry, parts, 0, _padded(args, parts))
