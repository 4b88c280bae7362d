"""`fold` along axes that may be split over devices.

Each part folds its own windows, and hands the edges of its state to the parts that own them.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxshape._core.arrays import iota, where
from jaxshape._geometry.operands import Windowed, one_each
from jaxshape._geometry.types import Geometry
from jaxshape._sharding import halo
from jaxshape._sharding.halo import Partition
from jaxshape._sharding.windows import over_parts, part_counts, with_even_spacing
from jaxshape._types.dims import Shape
from jaxshape._windows.kernels.coverage import covered
from jaxshape._windows.kernels.writers import Part, State, Writer


class _Written(NamedTuple):
    genuine: tuple[Windowed | None, ...]  # for each axis, None or the array of `Part.genuine`
    windows: Windowed
    weights: jax.Array | None


def _write(
    writer: Writer[State], geometry: Geometry, parts: Shape, k: int, args: _Written
) -> State:
    """The state of all windows, once the axes before the `k`th are those of one part."""
    if k == len(parts):
        masks = [None if mask is None else mask.value for mask in args.genuine]
        return writer.state(Part(geometry, masks), args.windows.value, args.weights)
    axis = geometry.axes[k]
    if parts[k] == 1:
        return _write(writer, geometry, parts, k + 1, args)

    def spaced(for_last: bool) -> State:
        partition, masks = (
            Partition(with_even_spacing(axis, for_last), parts[k]),
            list(args.genuine),
        )
        if axis.back or axis.count % parts[k]:
            is_last = iota(1, 0, axis.count) == axis.count - 1
            keep = is_last == for_last if axis.back else jnp.ones_like(is_last)
            axes = tuple(one_each(axis, 0) if j == k else None for j in range(len(parts)))
            masks[k] = Windowed(keep, axes)  # which is padded with False, to fill the parts
        inner = functools.partial(_write, writer, geometry.with_axis(partition.local), parts, k + 1)
        states = over_parts(
            inner, args._replace(genuine=tuple(masks)), k, parts[k], axis.array_axis
        )
        return halo.deposit(states, partition, writer.join, writer.identities())

    if axis.back == 0:
        return spaced(for_last=False)
    return writer.join(spaced(for_last=False), spaced(for_last=True))


def _one_entry_each(geometry: Geometry, w: jax.Array) -> Windowed:
    return Windowed(w, tuple(one_each(axis, axis.array_axis) for axis in geometry.axes))


def parts_of(geometry: Geometry, w: jax.Array) -> Shape | None:
    """Into how many parts to cut each axis of the windows `w`, or None if all stay whole."""
    parts = part_counts(geometry, _one_entry_each(geometry, w))
    return parts if max(parts) > 1 else None


def state(
    geometry: Geometry, parts: Shape, writer: Writer[State], w: jax.Array, weights: jax.Array | None
) -> State:
    """The state of all windows."""
    written = _Written((None,) * len(parts), _one_entry_each(geometry, w), weights)
    found = _write(writer, geometry, parts, 0, written)
    # A cell beyond every part's windows holds the identity so far.
    return jax.tree.map(lambda y: where(covered(geometry, y.ndim), y, 0), found)
