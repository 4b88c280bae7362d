"""Rules that `map_windows` and `map_tiles` share: the windows, and the user's function."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._core.call import Call
from jaxshape._core.inputs import STACKED, as_array, as_arrays, holds_arrays
from jaxshape._geometry.plan import windows
from jaxshape._geometry.plan.arguments import Windowing
from jaxshape._geometry.types import Geometry
from jaxshape._jax import meshes
from jaxshape._jax.functions.programs import Traced
from jaxshape._jax.meshes import ArrayType
from jaxshape._types.dims import Shape
from jaxshape._types.values import PyTree


class Mapped(NamedTuple):
    """A checked call of a map. `trace` traces `fn` on windows of any sizes."""

    call: Call
    asked: Windowing
    x: PyTree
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


def _as_data(call: Call, args: object) -> tuple[object, ...]:
    """`args` with their numbers as arrays. A module, like any other object, stays as it is."""
    if not isinstance(args, list | tuple):
        raise call.arg("args", args).error("must be a tuple of fn's further arguments", TypeError)

    def one(leaf: object) -> object:
        numeric = type(leaf) in (int, float, complex) or isinstance(leaf, np.ndarray | np.generic)
        return jnp.asarray(as_array(call.name, "args", leaf)) if numeric else leaf

    return jax.tree.map(
        one, tuple(args), is_leaf=lambda node: type(node) not in (dict, list, tuple)
    )


def mapped(
    name: str,
    fn: Callable[..., object],
    given: object,
    args: object,
    asked: Windowing,
    batch: object,
) -> Mapped:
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
        warnings.warn(f"{name}: {STACKED}", stacklevel=4)
    return checked


def _fitted(call: Call, asked: Windowing, tiles: Geometry) -> Windowing:
    """`asked`, with tiles no longer than an axis whose padding is omitted."""
    sizes = []
    for axis, padding in zip(tiles.axes, windows.asked_padding(call, asked, tiles), strict=True):
        omitted = axis.mode == "omit" and axis.pad != (0, 0)
        if omitted and (padding != (0, 0) or asked.tail != "shift" or axis.dilation != 1):
            raise call.arg("pad_mode", asked.pad_mode).error(
                f"would leave tiles of several sizes on axis {axis.array_axis}; it only serves an "
                "axis shorter than a tile, with tail='shift', no padding and no dilation"
            )
        sizes.append(axis.kept if omitted else axis.size)
    return asked if tuple(sizes) == tiles.sizes else asked._replace(size=tuple(sizes))


def _mapped(
    name: str, fn: Callable[..., object], x: PyTree, args: object, asked: Windowing, batch: object
) -> Mapped:
    leaves, tree = jax.tree.flatten(x)
    call = Call(name, leaves[0].shape)
    call.arg("fn", fn).check_callable("a function of one window")
    if not all(leaf.ndim for leaf in leaves):
        raise call.error("needs an input with at least one axis")
    batch_size = None if batch is None else call.arg("batch_size", batch).at_least(1)
    further = _as_data(call, args)
    tiles = name == "map_tiles"
    plan = functools.partial(windows.windows, omits=tiles, unit=1 if tiles else None)
    as_asked = plan(call, asked)
    asked = _fitted(call, asked, as_asked)
    geometries = windows.agreeing(name, x, functools.partial(plan, asked=asked))
    if not isinstance(leaves[0], ArrayType):  # a shape alone needs no positions
        windows.check_positions(call, geometries[0], always=True)
        call.arg("step", asked.step).check_fits(math.prod(geometries[0].counts))

    def trace(sizes: Shape) -> Traced:
        types = [
            meshes.window_type(leaf, geometry.put(leaf.shape, sizes), geometry.array_axes)
            for leaf, geometry in zip(leaves, geometries, strict=True)
        ]
        return Traced(fn, lambda window: fn(window, *further), jax.tree.unflatten(tree, types))

    traced = trace(geometries[0].sizes)
    if not tiles:
        for result in jax.tree.leaves(traced.results):
            call.result(geometries[0].counts + result.shape)
    return Mapped(call, asked, x, geometries, batch_size, traced, trace, as_asked.sizes)
