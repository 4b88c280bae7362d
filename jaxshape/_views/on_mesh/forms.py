"""Running a kernel on the normal forms of views, on any mesh.

A label that is the position of some windows is one that `read_parts` can split, with its padding.
So devices exchange edges, and the kernel sees plain layouts of one device's padded arrays.

For 8 windows of 3 on two devices, each kernel gets 6 cells, and a layout of 4 windows on those.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._geometry.kernels import pad_axes
from jaxshape._geometry.operands import Windowed
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax import meshes
from jaxshape._sharding.windows import part_counts, read_parts
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes, Shape
from jaxshape._views.plan.normal_form import NormalForm

# From the layouts of the operands, and their padded arrays, to an array.
Kernel: TypeAlias = Callable[[Sequence[Layout], Sequence[jax.Array]], jax.Array]
# Combines, along some axes, the results of the parts of a label that is reduced.
Merge: TypeAlias = Callable[[jax.Array, Sequence[int]], jax.Array]
# For each label that may be split, its windows in each operand, or None where that lacks it.
_Positions: TypeAlias = dict[int, list[Axis | None]]


class Loaded(NamedTuple):
    """A normal form that is `in_place`, and its array."""

    form: NormalForm
    array: jax.Array


def _positions(
    forms: Sequence[NormalForm], candidates: Sequence[int], if_longest: bool
) -> _Positions:
    """Those of `candidates` that slide windows, at most one along any axis of any operand."""
    found: _Positions = {}
    taken: set[tuple[int, int]] = set()  # operands, with an axis of each
    for label in candidates:
        windows = [form.windows(label, if_longest) for form in forms]
        pairs = zip(windows, forms, strict=True)
        if any(axis is None and form.layout.strides[label].array_axes for axis, form in pairs):
            continue  # it runs along some operand in a way that has no halo
        axes = {(k, axis.array_axis) for k, axis in enumerate(windows) if axis}
        if taken.isdisjoint(axes) and any(axis and axis.size > 1 for axis in windows):
            found[label] = windows
            taken |= axes
    return found


def _shards_elsewhere(forms: Sequence[NormalForm], positions: _Positions, shards: Shape) -> int:
    """The shards of the labels that are neither positions nor their taps, such as a batch."""
    sliding: set[int] = set()
    for windows in positions.values():
        for form, axis in zip(forms, windows, strict=True):
            if axis:
                sliding.update(form.layout.running_along(axis.array_axis))
    return math.prod(count for label, count in enumerate(shards) if label not in sliding)


def _operand(loaded: Loaded, axes: tuple[Axis | None, ...]) -> Windowed:
    """The array, padded along all but `axes`, which its parts may pad for themselves."""
    form, split = loaded.form, {axis.array_axis for axis in axes if axis}
    padding = [axis for axis in form.padding if axis.array_axis not in split]
    return Windowed(pad_axes(loaded.array, padding, form.fill), axes, form.fill)


def _local_layout(
    layout: Layout, operand: Windowed, counts: dict[int, int], shape: Shape
) -> Layout:
    """`layout` on one part's array, of `shape`, in which each split label has its `counts`."""
    origin = list(layout.origin)
    for axis in filter(None, operand.axes):  # a part starts where its first window does
        origin[axis.array_axis] = layout.bounds(axis.array_axis).before
    for label, count in counts.items():
        layout = layout.sliced(label, 0, count)
    return Layout(shape, layout.strides, tuple(origin))


def run(
    kernel: Kernel,
    operands: Sequence[Loaded],
    result: Axes,
    shards: Shape,
    merge: Merge | None,
) -> jax.Array:
    """`kernel` of `operands`, inside `entry.run`. It gives an axis for each label of `result`.

    Only with a `merge` may the other labels be split. `shards` are each label's for certain.
    """
    forms = [operand.form for operand in operands]
    if meshes.mesh_of(*(operand.array for operand in operands)).empty:
        arrays = [pad_axes(one.array, one.form.padding, one.form.fill) for one in operands]
        return kernel([form.layout for form in forms], arrays)

    sizes = forms[0].layout.shape
    candidates = [label for label in range(len(sizes)) if merge or label in result]
    # With no merge a tap cannot be split, so its position is, however short.
    positions = {} if 0 in sizes else _positions(forms, candidates, if_longest=merge is not None)

    # Each part gives one entry of a label that is summed, on an axis after the result's own.
    order = [*result, *(label for label in positions if label not in result)]
    summed = range(len(result), len(order))
    axes = tuple(Axis(order.index(label), sizes[label], sizes[label]) for label in positions)
    geometry = Geometry(axes, taps_at=len(order))
    windowed = [
        _operand(loaded, tuple(windows[k] for windows in positions.values()))
        for k, loaded in enumerate(operands)
    ]
    certain = [shards[label] for label in positions]
    elsewhere = _shards_elsewhere(forms, positions, shards)
    parts = list(part_counts(geometry, windowed, certain, elsewhere))
    for k, label in enumerate(positions):
        if label not in result and sizes[label] % parts[k] != 0:  # what fills a part would be added
            parts[k] = 1

    def of_part(local: Geometry, *arrays: jax.Array) -> jax.Array:
        counts = dict(zip(positions, local.counts, strict=True))
        layouts = [
            _local_layout(form.layout, operand, counts, x.shape)
            for form, operand, x in zip(forms, windowed, arrays, strict=True)
        ]
        return jnp.expand_dims(kernel(layouts, arrays), summed)

    found = read_parts(of_part, geometry, tuple(parts), *windowed)
    if merge is None or all(found.shape[axis] == 1 for axis in summed):
        return lax.squeeze(found, summed)
    return merge(found, summed)
