"""Rules that `map_windows` and `map_tiles` share: the windows, and the user's function."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._jax.functions import Traced
from jaxshape._jax.types import type_of
from jaxshape._plan import windows
from jaxshape._plan.call import Call
from jaxshape._plan.inputs import STACKED, as_array, as_arrays, holds_arrays
from jaxshape._plan.windows import Windowing
from jaxshape._sharding import mesh
from jaxshape._types.dims import Shape
from jaxshape._types.geometry import Geometry


class Mapped(NamedTuple):
    """A checked call of a map. `trace` traces `fn` on windows of any sizes."""

    call: Call
    asked: Windowing
    x: Any
    geometries: tuple[Geometry, ...]
    batch: int | None
    fn: Traced
    trace: Callable[[Shape], Traced]
    full_size: Shape  # of a window, before `pad_mode="omit"` shortens it

    @property
    def shortened(self) -> list[bool]:
        """For each axis, whether the one tile is all of an axis that is shorter than asked."""
        sizes = zip(self.geometries[0].sizes, self.full_size, strict=True)
        return [size < full for size, full in sizes]


def _as_data(call: Call, args: Any) -> Any:
    """`args` with their numbers as arrays. A module, like any other object, stays as it is."""
    if not isinstance(args, list | tuple):
        raise call.arg("args", args).error("must be a tuple of fn's further arguments", TypeError)

    def one(leaf: Any) -> Any:
        numeric = type(leaf) in (int, float, complex) or isinstance(leaf, np.ndarray | np.generic)
        return jnp.asarray(as_array(call.name, "args", leaf)) if numeric else leaf

    return jax.tree.map(
        one, tuple(args), is_leaf=lambda node: type(node) not in (dict, list, tuple)
    )


def _batch_size(call: Call, size: Any) -> int | None:
    if size is None:
        return None
    arg = call.arg("batch_size", size)
    return arg.bounded(arg.integer(), 1)


def mapped(name: str, fn: Any, given: Any, args: Any, asked: Windowing, batch: Any) -> Mapped:
    """Check a call of either map on `given`, whose arrays may be only types."""
    try:
        checked = _mapped(name, fn, as_arrays(name, given), args, asked, batch)
    except (TypeError, ValueError, IndexError) as error:
        if holds_arrays(given):
            if str(error).startswith(name):
                error.args = (f"{error}; {STACKED}",)
            else:
                error.add_note(f"{name}: {STACKED}")
        raise
    if holds_arrays(given):
        warnings.warn(f"{name}: {STACKED}", stacklevel=3)
    return checked


def _fitted(call: Call, asked: Windowing, tiles: Geometry) -> Windowing:
    """`asked`, with tiles no longer than an axis whose padding is omitted."""
    sizes = []
    for axis, padding in zip(tiles.axes, windows.own_padding(call, asked, tiles), strict=True):
        omitted = axis.mode == "omit" and axis.pad != (0, 0)
        if omitted and (padding != (0, 0) or asked.tail != "shift" or axis.dilation != 1):
            raise call.arg("pad_mode", asked.pad_mode).error(
                f"would leave tiles of several sizes on axis {axis.position}; it only serves an "
                "axis shorter than a tile, with tail='shift', no padding and no dilation"
            )
        sizes.append(axis.kept if omitted else axis.size)
    return asked if tuple(sizes) == tiles.sizes else asked._replace(size=tuple(sizes))


def _mapped(name: str, fn: Any, x: Any, args: Any, asked: Windowing, batch: Any) -> Mapped:
    leaves, tree = jax.tree.flatten(x)
    call = Call(name, leaves[0].shape)
    if not callable(fn):
        raise call.arg("fn", fn).error("must be a function of one window", TypeError)
    if not all(leaf.ndim for leaf in leaves):
        raise call.error("needs an input with at least one axis")
    batch, args = _batch_size(call, batch), _as_data(call, args)
    tiles = name == "map_tiles"
    plan = functools.partial(windows.windows, omits=tiles, unit=int(tiles))
    as_asked = plan(call, asked)
    asked = _fitted(call, asked, as_asked)
    geometries = windows.agreeing(name, x, functools.partial(plan, asked=asked))
    if not isinstance(leaves[0], jax.core.ShapedArray):  # a shape alone needs no positions
        windows.check_positions(call, geometries[0], always=True)
        call.arg("step", asked.step).check_fits(math.prod(geometries[0].counts))

    def trace(sizes: Shape) -> Traced:
        types = [
            mesh.window_type(type_of(leaf), geometry.put(leaf.shape, sizes), geometry.positions)
            for leaf, geometry in zip(leaves, geometries, strict=True)
        ]
        return Traced(fn, lambda window: fn(window, *args), jax.tree.unflatten(tree, types))

    traced = trace(geometries[0].sizes)
    for result in jax.tree.leaves(traced.results) if name == "map_windows" else ():
        call.result(geometries[0].counts + result.shape)
    return Mapped(call, asked, x, geometries, batch, traced, trace, as_asked.sizes)
