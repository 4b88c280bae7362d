"""The arrays that a kernel reads by windows, and running that kernel on one device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import jax

from jaxshape._geometry.kernels import pad_axes
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._types.values import Fill

Result = TypeVar("Result")
# A kernel's arguments: any pytree, of which some leaves are `Windowed`.
Args = TypeVar("Args")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windowed:
    """An array that a kernel reads by windows. On a mesh, all parts share any other argument.

    `axes` has, for each axis of the call's geometry, the array's own windows, or None if it does
    not vary there. Windows of one cell split it with no halo: so an array of positions tells a
    kernel where its part lies.
    """

    value: jax.Array
    axes: tuple[Axis | None, ...] = field(metadata={"static": True})
    fill: Fill = None
    # `value` is all true, and its padding false. So a part makes its own share, and needs no halo.
    marks_padding: bool = field(default=False, metadata={"static": True})


def one_each(axis: Axis, along: int) -> Axis:
    """The axis `along` of an array that has one entry for each window of `axis`."""
    return Axis(along, axis.count, axis.count)


def _is_windowed(leaf: object) -> bool:
    return isinstance(leaf, Windowed)


def windowed_in(args: object) -> list[Windowed]:
    """Those leaves of `args` that are read by windows."""
    return list(filter(_is_windowed, jax.tree.leaves(args, is_leaf=_is_windowed)))


def each_windowed(fn: Callable[[Windowed], object], args: Args) -> Args:
    """`args`, with `fn` of each such leaf in its place."""
    return jax.tree.map(lambda x: fn(x) if _is_windowed(x) else x, args, is_leaf=_is_windowed)


def read_whole(kernel: Callable[..., Result], geometry: Geometry, *args: object) -> Result:
    """`kernel(geometry, *args)`, once the arrays are padded."""

    def padded(x: Windowed) -> jax.Array:
        return pad_axes(x.value, [axis for axis in x.axes if axis], x.fill)

    return kernel(geometry.after_padding(), *each_windowed(padded, args))
