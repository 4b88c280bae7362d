"""The shape of each op's result, with no data.

Each function takes the op's own arguments, with a shape in the array's place, and raises the op's
own errors: both run the same rules. Symbolic dimensions from `jax.export` work.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import PrecisionLike
from jax.typing import ArrayLike, DTypeLike

from jaxshape._axes import plan as axes
from jaxshape._contraction.plan.subscripts import labels
from jaxshape._coordinates.plan import checks as coordinates
from jaxshape._core import fills
from jaxshape._core.call import Call, hints_at_torch, is_sequence, parse_mode
from jaxshape._core.host import as_integers
from jaxshape._core.inputs import as_array
from jaxshape._geometry.plan.arguments import (
    Padding,
    PadMode,
    PadModeOrOmit,
    Tail,
    WindowAxis,
    Windowing,
)
from jaxshape._jax.meshes import ArrayType
from jaxshape._ports import plan as ports
from jaxshape._roll import plan as rolls
from jaxshape._rolling.plan import statistics
from jaxshape._rolling.table import ReducerName
from jaxshape._rolling.types import Interpolation
from jaxshape._slices import plan as slices
from jaxshape._strided.plan import checks as strided
from jaxshape._tiles.plan import maps, tiles
from jaxshape._types.dims import Ints, Shape, replaced
from jaxshape._types.values import Mode, PyTree
from jaxshape._windows.plan import checks as windows
from jaxshape._windows.plan.checks import FoldReduce, check_fold_reduce
from jaxshape._windows.plan.weights import Weights, as_weights

__all__ = [
    "as_strided",
    "diag_embed",
    "diagonal",
    "einsum",
    "expand_dims",
    "fold",
    "map_tiles",
    "map_windows",
    "narrow",
    "ravel_multi_index",
    "reduce_windows",
    "roll",
    "roll_along_axis",
    "select",
    "sliding_window_view",
    "squeeze",
    "unfold",
    "unravel_index",
]


def _floats(name: str, shape: PyTree, fill_value: object) -> PyTree:
    """The type of a float32 array of `shape`, or a dict of them."""
    if isinstance(shape, dict):
        return {key: _floats(name, entry, fill_value) for key, entry in shape.items()}
    call = Call.parse(name, shape)
    for value in jax.tree.leaves(fill_value) if isinstance(fill_value, dict) else [fill_value]:
        fills.check_fill(call, value)
    return ArrayType(call.shape, jnp.dtype(jnp.float32))


@hints_at_torch
def unfold(
    input_shape: Sequence[int],
    axis: Ints,
    size: Ints,
    step: Ints = 1,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    fill_value: ArrayLike = 0,
    tail: Tail = "drop",
    window_axis: WindowAxis = "last",
) -> Shape:
    """The shape that [`unfold`][jaxshape.unfold] returns.

    Examples:
        >>> js.shapes.unfold((8, 16000), 1, 400, 160)
        (8, 98, 400)
    """
    call = Call.parse("unfold", input_shape)
    fills.check_fill(call, fill_value)
    asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
    return windows.unfold(call, asked).unfolded(call.shape)


@hints_at_torch
def fold(
    input_shape: Sequence[int],
    axis: Ints,
    length: Ints,
    step: Ints = 1,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    fill_value: ArrayLike = 0,
    tail: Tail = "drop",
    window_axis: WindowAxis = "last",
    reduce: FoldReduce = "sum",
    weights: Weights = None,
) -> Shape:
    """The shape that [`fold`][jaxshape.fold] returns.

    Examples:
        >>> js.shapes.fold((8, 98, 400), 1, 16000, 160)
        (8, 16000)
    """
    call = Call.parse("fold", input_shape)
    asked = Windowing(axis, (), step, dilation, padding, "constant", tail, window_axis)
    geometry = windows.fold(call, length, asked)
    check_fold_reduce(call, geometry, reduce, weights)
    fills.check_fill(call, fill_value)
    return geometry.folded(call.shape) if call.rank > 1 else ()


@hints_at_torch
def reduce_windows(
    input_shape: Any,
    axis: Ints,
    size: Ints,
    step: Ints = 1,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadModeOrOmit | None = None,
    fill_value: object = None,
    tail: Tail = "drop",
    window_axis: WindowAxis = "last",
    reduce: ReducerName | Callable[[Any, Any], Any] = "sum",
    where: ArrayLike | None = None,
    footprint: ArrayLike | None = None,
    min_count: int | None = None,
    ddof: int = 0,
    q: float | None = None,
    method: Interpolation = "linear",
) -> Any:
    """The shape that [`reduce_windows`][jaxshape.reduce_windows] returns, or a dict of shapes.

    For `"cov"` and `"corr"`, `input_shape` is the shape of both arrays, or a pair of shapes.

    Examples:
        >>> js.shapes.reduce_windows((8, 32, 32), (1, 2), 2, 2, reduce="max")
        (8, 16, 16)
    """
    name, takes_pair = statistics.NAME, statistics.record_of(reduce).takes_pair
    pad_mode, fill_value = statistics.padded_with(pad_mode, fill_value, reduce, min_count)
    if takes_pair:
        is_pair = len(input_shape) == 2 and all(map(is_sequence, input_shape))
        shapes = input_shape if is_pair else [input_shape] * 2
        x = statistics.inputs([_floats(name, shape, fill_value) for shape in shapes], reduce)
    else:
        x = statistics.inputs(_floats(name, input_shape, fill_value), reduce)
    leaves, tree = jax.tree.flatten(x)
    call = Call(name, leaves[0].shape)
    asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
    geometries = statistics.geometries(x, asked, reduce, footprint)
    options = statistics.StatisticOptions(footprint, min_count, ddof, q, method)
    statistics.statistic(call, geometries[0], reduce, options)
    if where is not None:
        mask, shapes = as_array(name, "where", where), [y.shape for y in leaves]
        statistics.check_where(call.arg("where", mask), mask.dtype, mask.shape, shapes)
    pairs = zip(leaves, geometries, strict=True)
    results = [geometry.put(y.shape, geometry.counts) for y, geometry in pairs]
    return results[0] if takes_pair else jax.tree.unflatten(tree, results)


@hints_at_torch
def map_windows(
    fn: Callable[..., object],
    input_shape: Sequence[int] | Mapping[str, object],
    axis: Ints,
    size: Ints,
    step: Ints = 1,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    fill_value: ArrayLike = 0,
    tail: Tail = "drop",
    window_axis: WindowAxis = "last",
    batch_size: int | None = None,
    args: Sequence[object] = (),
) -> Any:
    """The shape that [`map_windows`][jaxshape.map_windows] returns, or a pytree of shapes.

    `fn` is traced on one float32 window.

    Examples:
        >>> js.shapes.map_windows(lambda w: w.sum(0), (100, 3), 0, 10, 5)
        (19, 3)
    """
    asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
    x = _floats("map_windows", input_shape, fill_value)
    mapped = maps.mapped("map_windows", fn, x, args, asked, batch_size)
    return jax.tree.map(lambda y: mapped.geometries[0].counts + y.shape, mapped.fn.results)


@hints_at_torch
def map_tiles(
    fn: Callable[..., object],
    input_shape: Sequence[int] | Mapping[str, object],
    axis: Ints,
    size: Ints,
    step: Ints,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadModeOrOmit = "constant",
    fill_value: ArrayLike = 0,
    tail: Tail = "shift",
    window_axis: WindowAxis = "last",
    weights: Weights = None,
    crop: tiles.Crop = 0,
    batch_size: int | None = None,
    args: Sequence[object] = (),
) -> Any:
    """The shape that [`map_tiles`][jaxshape.map_tiles] returns, or a pytree of shapes.

    `fn` is traced on one float32 tile.

    Examples:
        >>> js.shapes.map_tiles(lambda t: t[..., :1], (300, 400, 3), (0, 1), 128, 96)
        (300, 400, 1)
    """
    asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
    x = _floats("map_tiles", input_shape, fill_value)
    mapped = maps.mapped("map_tiles", fn, x, args, asked, batch_size)
    blends = tiles.tiling(mapped, crop, *as_weights("map_tiles", weights)).blends
    results, tree = jax.tree.flatten(mapped.fn.results)
    pairs = zip(results, (blend.geometry for blend in blends), strict=True)
    return jax.tree.unflatten(tree, [placed.put(y.shape, placed.lengths) for y, placed in pairs])


def einsum(
    subscripts: str,
    *input_shapes: Sequence[int],
    optimize: str | bool | list[tuple[int, ...]] = "auto",
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: object = None,
) -> Shape:
    """The shape that [`einsum`][jaxshape.einsum] returns, given the shape of each operand.

    Examples:
        >>> js.shapes.einsum("bhwcij,ijc->bhwc", (2, 56, 56, 96, 7, 7), (7, 7, 96))
        (2, 56, 56, 96)
    """
    shapes = [Call.parse("einsum", shape).shape for shape in input_shapes]
    return labels(subscripts, shapes).result_shape


@hints_at_torch
def diagonal(input_shape: Sequence[int], offset: int = 0, axis1: int = 0, axis2: int = 1) -> Shape:
    """The shape that [`diagonal`][jaxshape.diagonal] returns.

    Examples:
        >>> js.shapes.diagonal((4, 6, 2), 3)
        (2, 3)
    """
    return strided.diagonal(Call.parse("diagonal", input_shape), offset, axis1, axis2).shape


@hints_at_torch
def diag_embed(
    input_shape: Sequence[int], offset: int = 0, axis1: int = -2, axis2: int = -1
) -> Shape:
    """The shape that [`diag_embed`][jaxshape.diag_embed] returns.

    Examples:
        >>> js.shapes.diag_embed((5, 3), 1)
        (5, 4, 4)
    """
    return ports.diag_embed(Call.parse("diag_embed", input_shape), offset, axis1, axis2).shape


@hints_at_torch
def sliding_window_view(
    input_shape: Sequence[int], window_shape: Ints, axis: Ints | None = None
) -> Shape:
    """The shape of what [`sliding_window_view`][jaxshape.sliding_window_view] returns.

    Examples:
        >>> js.shapes.sliding_window_view((5, 8), 3, 1)
        (5, 6, 3)
    """
    call = Call.parse("sliding_window_view", input_shape)
    return ports.sliding_window_view(call, window_shape, axis).shape


@hints_at_torch
def as_strided(input_shape: Sequence[int], shape: Ints, strides: Ints, offset: int = 0) -> Shape:
    """The shape that [`as_strided`][jaxshape.as_strided] returns.

    Examples:
        >>> js.shapes.as_strided((10,), (4, 3), (2, 1))
        (4, 3)
    """
    return strided.as_strided(Call.parse("as_strided", input_shape), shape, strides, offset).shape


@hints_at_torch
def select(input_shape: Sequence[int], axis: int, index: ArrayLike, *, mode: Mode = None) -> Shape:
    """The shape that [`select`][jaxshape.select] returns.

    Examples:
        >>> js.shapes.select((4, 6, 2), 1, -1)
        (4, 2)
    """
    call = Call.parse("select", input_shape)
    return replaced(call.shape, slices.select(call, axis, index, mode).span.axis)


@hints_at_torch
def narrow(
    input_shape: Sequence[int], axis: int, start: ArrayLike, length: int, *, mode: Mode = None
) -> Shape:
    """The shape that [`narrow`][jaxshape.narrow] returns.

    Examples:
        >>> js.shapes.narrow((4, 6, 2), 1, 2, 3)
        (4, 3, 2)
    """
    call = Call.parse("narrow", input_shape)
    span = slices.narrow(call, axis, start, length, mode).span
    return replaced(call.shape, span.axis, span.length)


@hints_at_torch
def roll(
    input_shape: Sequence[int], shift: ArrayLike | Sequence[ArrayLike], axis: Ints | None = None
) -> Shape:
    """The shape that [`roll`][jaxshape.roll] returns.

    Examples:
        >>> js.shapes.roll((4, 6), (1, 2), (0, 1))
        (4, 6)
    """
    call = Call.parse("roll", input_shape)
    rolls.roll(call, shift, axis)
    return call.shape


@hints_at_torch
def roll_along_axis(
    input_shape: Sequence[int],
    shifts: ArrayLike | Sequence[object],
    axis: int,
    *,
    fill_value: ArrayLike | None = None,
) -> Shape:
    """The shape that [`roll_along_axis`][jaxshape.roll_along_axis] returns.

    Examples:
        >>> js.shapes.roll_along_axis((2, 6), [1, 2], 1)
        (2, 6)
    """
    call = Call.parse("roll_along_axis", input_shape)
    rolls.roll_along_axis(call, as_integers(call.name, "shifts", shifts, call.shape), axis)
    if fill_value is not None:
        fills.check_fill(call, fill_value)
    return call.shape


@hints_at_torch
def expand_dims(input_shape: Sequence[int], axis: Ints) -> Shape:
    """The shape that [`expand_dims`][jaxshape.expand_dims] returns.

    Examples:
        >>> js.shapes.expand_dims((4, 6), (0, -1))
        (1, 4, 6, 1)
    """
    call = Call.parse("expand_dims", input_shape)
    shape = list(call.shape)
    for added in axes.expand_dims(call, axis):
        shape.insert(added, 1)
    return tuple(shape)


@hints_at_torch
def squeeze(input_shape: Sequence[int], axis: Ints | None = None) -> Shape:
    """The shape that [`squeeze`][jaxshape.squeeze] returns.

    Examples:
        >>> js.shapes.squeeze((1, 4, 1, 6))
        (4, 6)
    """
    call = Call.parse("squeeze", input_shape)
    dropped = axes.squeeze(call, axis)
    return tuple(dim for a, dim in enumerate(call.shape) if a not in dropped)


def unravel_index(
    input_shape: Sequence[int], shape: ArrayLike | Sequence[ArrayLike], *, mode: Mode = None
) -> Shape:
    """The shape that [`unravel_index`][jaxshape.unravel_index] returns.

    Examples:
        >>> js.shapes.unravel_index((10,), (4, 6, 2))
        (3, 10)
    """
    call = Call.parse("unravel_index", input_shape)
    parse_mode(call, mode)
    return (len(coordinates.sizes(call, shape)), *call.shape)


def ravel_multi_index(
    input_shape: Sequence[int], shape: ArrayLike | Sequence[ArrayLike], *, mode: Mode = None
) -> Shape:
    """The shape that [`ravel_multi_index`][jaxshape.ravel_multi_index] returns.

    `input_shape` is that of the stacked coordinates.

    Examples:
        >>> js.shapes.ravel_multi_index((3, 10), (4, 6, 2))
        (10,)
    """
    call = Call.parse("ravel_multi_index", input_shape)
    parse_mode(call, mode)
    coordinates.check_count(call, shape, coordinates.sizes(call, shape))
    return call.shape[1:]
