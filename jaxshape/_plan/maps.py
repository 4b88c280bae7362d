"""Rules of `map_windows` and `map_tiles`: the user's function, and where its results land."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._jax.dispatch import Static
from jaxshape._jax.functions import Traced
from jaxshape._jax.types import type_of
from jaxshape._plan import values, windows
from jaxshape._plan.call import Call
from jaxshape._plan.inputs import as_array, as_arrays
from jaxshape._plan.windows import Windowing
from jaxshape._sharding import mesh
from jaxshape._types.blend import Blend
from jaxshape._types.dims import Shape, ceil_div
from jaxshape._types.dtypes import inexact, weighted_dtype
from jaxshape._types.geometry import Axis, Geometry


class Mapped(NamedTuple):
    """A checked call of a map. `trace` traces `fn` on windows of any sizes."""

    call: Call
    x: Any
    geometries: tuple[Geometry, ...]
    batch: int | None
    fn: Traced
    trace: Callable[[Shape], Traced]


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
        return _mapped(name, fn, as_arrays(name, given), args, asked, batch)
    except (TypeError, ValueError, IndexError) as error:
        if isinstance(given, list | tuple) and any(getattr(row, "ndim", 0) for row in given):
            hint = "a list or a tuple is stacked into one array: give several arrays as a dict"
            if str(error).startswith(name):
                error.args = (f"{error}; {hint}",)
            else:
                error.add_note(f"{name}: {hint}")
        raise


def _mapped(name: str, fn: Any, x: Any, args: Any, asked: Windowing, batch: Any) -> Mapped:
    leaves, tree = jax.tree.flatten(x)
    call = Call(name, leaves[0].shape)
    if not callable(fn):
        raise call.arg("fn", fn).error("must be a function of one window", TypeError)
    if not all(leaf.ndim for leaf in leaves):
        raise call.error("needs an input with at least one axis")
    batch, args = _batch_size(call, batch), _as_data(call, args)
    plan = functools.partial(windows.windows, asked=asked, unit=int(name == "map_tiles"))
    geometries = windows.agreeing(name, x, plan)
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
    return Mapped(call, x, geometries, batch, traced, trace)


def _tiled_axes(mapped: Mapped, result: Any) -> Shape:
    """Where `result` has the tiled axes: as in an input of its rank, or else as in the first."""
    pairs = list(zip(jax.tree.leaves(mapped.x), mapped.geometries, strict=True))
    geometry = next((own for leaf, own in pairs if leaf.ndim == result.ndim), pairs[0][1])
    if result.ndim <= max(geometry.positions) or 0 in (result.shape[p] for p in geometry.positions):
        tile = pairs[0][1].put(mapped.call.shape, geometry.sizes)
        raise mapped.call.error(
            f"fn turned a tile of shape {tile} into {result.shape}; each result must keep axis "
            f"{geometry.positions} in its place"
        )
    return geometry.positions


def _scale(size: int, extent: int, doubled: int | None, crop: int) -> tuple[Fraction, int]:
    """How `fn` scales a tile, and the margin that it cuts off first.

    A tile of twice the size tells the two apart. Where `fn` takes none, the simpler ratio does.
    """
    if doubled and doubled > extent:
        scale = Fraction(doubled - extent, size)
        if (cut := (size - extent / scale) / 2).denominator == 1 and cut >= 0:
            return scale, int(cut)
    options = [(Fraction(extent, size - 2 * cut), cut) for cut in (0, crop) if size > 2 * cut]
    return min(options, key=lambda option: option[0].numerator * option[0].denominator)


def _scaled(call: Call, axis: Axis, own: Sequence[int], scale: Fraction, cut: int) -> Axis:
    """The tiles of a result, which lacks `cut` cells at each border that `own` padding does not."""
    if scale == 1 and cut == 0:
        return axis
    lacks = [jax.core.max_dim(cut - amount, 0) for amount in own]
    first = cut + axis.crop[0] - axis.pad[0] - lacks[0]
    step = axis.step if axis.count != 1 else scale.denominator
    if axis.dilation > 1 or any(n % scale.denominator != 0 for n in (first, step, axis.back)):
        raise call.error(
            f"fn scales axis {axis.position} by {scale}, so some tile would land between cells: "
            f"the step ({step}), the padding and, with tail='shift', the length ({axis.length}) "
            f"less the size ({axis.size}) must be multiples of {scale.denominator}, "
            "with no dilation"
        )

    def times(n: int) -> int:
        return ceil_div(n * scale.numerator, scale.denominator)

    length = times(axis.length - sum(lacks))
    call.arg("crop", cut).require(length, 0, f"is more than half of axis {axis.position}")
    crop = max(times(first), 0), times(axis.crop[1])
    new = Axis(
        axis.position, length, axis.count, times(axis.size - 2 * cut), times(step), crop=crop
    )
    new = replace(new, back=times(axis.back), pad=(max(-times(first), 0), 0))
    return replace(new, pad=(new.pad[0], jax.core.max_dim(new.reach - new.padded, 0))).simplified()


def _doubled(mapped: Mapped) -> list[Any] | None:
    """The results of `fn` on tiles of twice the size, if it takes them."""
    try:
        traced = mapped.trace(tuple(2 * size for size in mapped.geometries[0].sizes))
    except Exception:  # whatever a function of one fixed size may raise
        return None
    results = jax.tree.leaves(traced.results)
    ranks = ([y.ndim for y in jax.tree.leaves(own.results)] for own in (traced, mapped.fn))
    return results if operator.eq(*ranks) else None


def blends(
    mapped: Mapped, asked: Windowing, crop: Any, weights: Any, weights_dtype: Any
) -> tuple[tuple[Geometry, ...], tuple[Blend, ...]]:
    """The tiles of each input, and how each result's are put together."""
    call, sizes = mapped.call, mapped.geometries[0].sizes
    values.check_weights(
        call, mapped.geometries[0], weights.value if isinstance(weights, Static) else weights
    )
    arg = call.arg("crop", crop)
    crops = windows.per_axis(arg, len(sizes), least=0)
    results, doubled = jax.tree.leaves(mapped.fn.results), functools.cache(lambda: _doubled(mapped))
    found: list[list[tuple[int, Fraction, int]]] = []
    for k, result in enumerate(results):
        values.check_numbers(call.name, result)
        found.append([])
        for p, size, margin in zip(_tiled_axes(mapped, result), sizes, crops, strict=True):
            # A tile that keeps its size may yet have lost a margin, and then been enlarged.
            unsure = result.shape[p] != size or any(
                2 * n < size and size % (size - 2 * n) == 0 for n in range(1, margin + 1)
            )
            twice = unsure and (larger := doubled()) and larger[k].shape[p]
            found[-1].append((p, *_scale(size, result.shape[p], twice or None, margin)))
    # A short axis is padded again, now by whole cells of every result.
    unit = math.lcm(*(scale.denominator for axes in found for _, scale, _ in axes))
    geometries = windows.agreeing(
        call.name, mapped.x, functools.partial(windows.windows, asked=asked, unit=unit)
    )
    paddings, made = windows.own_padding(call, asked, geometries[0]), []
    for result, axes in zip(results, found, strict=True):
        scaled, margins = [], []
        for axis, own, margin, (p, scale, cut) in zip(
            geometries[0].axes, paddings, crops, axes, strict=True
        ):
            if cut > margin:
                raise arg.error(
                    f"is less than the {cut} cells that fn cuts off axis {p}; give crop={cut}"
                )
            scaled.append(new := _scaled(call, replace(axis, position=p), own, scale, cut))
            margins.append(math.ceil((margin - cut) * scale / axis.dilation))
            if margin and new.count != 1 and new.step > (new.size - 2 * margins[-1]) * new.dilation:
                most = (axis.size - 2 * ceil_div(margin, axis.dilation)) * axis.dilation
                raise arg.error(
                    f"leaves gaps between the tiles of axis {p}: with size {axis.size}, the step "
                    f"may be at most {most}, not {axis.step}"
                )
        geometry = Geometry(tuple(scaled), result.ndim)
        call.result(geometry.put(result.shape, geometry.lengths))
        dtype = inexact(weighted_dtype(result.dtype, weights_dtype))
        _, scales, cuts = zip(*axes, strict=True)
        made.append(Blend(geometry, dtype, tuple(margins), cuts, scales))
    return geometries, tuple(made)
