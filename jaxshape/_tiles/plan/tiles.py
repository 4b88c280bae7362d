"""Rules of `map_tiles`: where the tiles of each result land, and which of their cells count."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import jax

from jaxshape._core import fills
from jaxshape._core.call import Arg, Call, is_sequence
from jaxshape._geometry.plan import arguments, windows
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._tiles.plan.maps import Mapped
from jaxshape._tiles.plan.scalings import Scaling, scalings
from jaxshape._tiles.types import Blend, BlendMethod
from jaxshape._types.dims import Dim, Ends, ceil_div, symbolic
from jaxshape._types.dtypes import DType, inexact
from jaxshape._windows.plan.weights import Weights, check_weights, weighted_dtype

Crop: TypeAlias = int | Sequence[int | Sequence[int]]


def _crops(arg: Arg, count: int, lone_axis: bool) -> list[Ends]:
    """The margin at the low end and at the high end of each of `count` axes."""
    entries = arguments.pair_per_axis(arg, count, lone_axis, "an integer, or one integer")
    pairs = (arguments.ends(arg, entry) for entry in entries)
    return [(arg.bounded(low, 0), arg.bounded(high, 0)) for low, high in pairs]


def _cuts(arg: Arg, scaling: Scaling, crop: Ends) -> tuple[Fraction, Fraction]:
    """The cells that `fn` cuts off each end of a tile. They are in the proportion of `crop`."""
    lost, (low, high) = scaling.lost, crop
    if lost > low + high:
        cells = math.ceil(lost)
        advice = f"crop={cells // 2} if both ends lose alike, or " if cells % 2 == 0 else ""
        raise arg.error(
            f"is less than the {lost} elements that fn cuts off axis {scaling.axis}; give "
            f"{advice}(low, high) for that axis, such as ({cells}, 0) if fn is causal"
        )
    if lost == 0:
        return lost, lost
    return lost * low / (low + high), lost * high / (low + high)


def _scaled(
    call: Call, axis: Axis, padding: Sequence[Dim], scale: Fraction, cuts: Sequence[Fraction]
) -> Axis:
    """The tiles of a result, from those of the input's `axis`, which `fn` `cuts` and then scales.

    The user's own `padding` makes up for the cuts. What they take beyond it, the result lacks at
    that border, as a valid convolution's does.
    """
    if scale == 1 and not any(cuts):
        return axis
    # A cut may be a fraction of a cell, so lengths here are in ticks, of which a cell has so many.
    ticks = math.lcm(*(cut.denominator for cut in cuts))
    low, high = (int(cut * ticks) for cut in cuts)
    per_tick = scale / ticks
    lacks = [
        jax.core.max_dim(cut - ticks * given, 0)
        for cut, given in zip((low, high), padding, strict=True)
    ]
    first = low + ticks * (axis.crop[0] - axis.pad[0]) - lacks[0]
    step, back = axis.step, axis.back
    if axis.count == 1:
        step = scale.denominator  # a lone tile takes no step, so pick one that lands on a cell
    offsets = first, ticks * step, ticks * back
    if axis.dilation > 1 or any(offset % per_tick.denominator != 0 for offset in offsets):
        raise call.error(
            f"fn scales axis {axis.array_axis} by {scale}, so some tile would land between "
            f"elements: the step ({step}), the padding and, with tail='shift', the length "
            f"({axis.length}) less the size ({axis.size}) must be multiples of "
            f"{scale.denominator}, with no dilation"
        )

    def cells(amount: Dim) -> Dim:
        """So many ticks of the input's cells, in cells of the result."""
        return ceil_div(amount * per_tick.numerator, per_tick.denominator)

    length = cells(ticks * axis.length - sum(lacks))
    call.arg("size", axis.size).require(
        length,
        0,
        f"lets fn cut {sum(cuts)} elements off axis {axis.array_axis}, which has only "
        f"{axis.length}",
    )
    new = Axis(
        axis.array_axis,
        length,
        axis.count,
        size=cells(ticks * axis.size - low - high),
        step=cells(ticks * step),
        crop=(max(cells(first), 0), cells(ticks * axis.crop[1])),
        pad=(max(-cells(first), 0), 0),
        back=cells(ticks * back),
    )
    return replace(new, pad=(new.pad[0], jax.core.max_dim(new.reach - new.padded, 0))).simplified()


def _covers_all(axis: Axis) -> bool:
    """Whether each cell is sure to lie in some tile, and to have just one place in the blend."""
    if symbolic(axis.length, axis.count) or axis.count == 0 or axis.sparse:
        return False
    reaches_end = axis.reach >= axis.pad[0] + axis.length
    return reaches_end and axis.crop == (0, 0) and not axis.simplified().gapped


def _method(axes: Sequence[Axis], margins: Sequence[Ends], weights: Weights | str) -> BlendMethod:
    """The cheapest that is as exact as the data allow."""
    # An array of weights may add up to 0, at some cell or on the way.
    if not (weights is None or isinstance(weights, str)) or not all(map(_covers_all, axes)):
        return "sums"
    if all(
        axis.count == 1 or (axis.back == 0 and axis.step == axis.size - sum(ends))
        for axis, ends in zip(axes, margins, strict=True)
    ):
        return "placed"
    # A running mean is rounded at each tile, where whole numbers could have an exact sum.
    return "sums" if weights is None else "running"


def _blend(
    mapped: Mapped,
    tiles: Geometry,
    arg: Arg,
    crops: list[Ends],
    found: list[Scaling],
    rank: int,
    dtype: DType,
    weights: Weights | str,
) -> Blend:
    """How the `tiles` of one result, whose axes follow them as `found`, are put together."""
    paddings = windows.asked_padding(mapped.call, mapped.asked, tiles)
    axes, margins, low_cuts = [], [], []
    for axis, padding, crop, scaling in zip(tiles.axes, paddings, crops, found, strict=True):
        cuts = _cuts(arg, scaling, crop)
        new = _scaled(
            mapped.call, replace(axis, array_axis=scaling.axis), padding, scaling.scale, cuts
        )
        low, high = (
            math.ceil((margin - cut) * scaling.scale / axis.dilation)
            for margin, cut in zip(crop, cuts, strict=True)
        )
        widest = (new.size - low - high) * new.dilation
        if any(crop) and new.count != 1 and new.step > widest:
            raise arg.error(
                f"leaves gaps between the tiles of axis {scaling.axis}: with size {axis.size}, the "
                f"step may be at most {math.floor(widest / scaling.scale)}, not {axis.step}"
            )
        axes.append(new)
        margins.append((low, high))
        low_cuts.append(cuts[0])
    scales = tuple(scaling.scale for scaling in found)
    geometry, method = Geometry(tuple(axes), rank), _method(axes, margins, weights)
    return Blend(geometry, dtype, method, tuple(margins), tuple(low_cuts), scales)


class Tiling(NamedTuple):
    """The tiles of each input, and how each result's are put together."""

    geometries: tuple[Geometry, ...]
    blends: tuple[Blend, ...]


def tiling(
    mapped: Mapped, crop: Crop, weights: Weights | str, weights_dtype: DType | None
) -> Tiling:
    """The plan of a checked call."""
    call, results = mapped.call, jax.tree.leaves(mapped.fn.results)
    check_weights(call, mapped.full_size, weights)
    arg = call.arg("crop", crop)
    crops = _crops(arg, len(mapped.full_size), not is_sequence(mapped.asked.axis))
    for result in results:
        fills.check_numbers(Call(call.name, result.shape), result.dtype)
    found = scalings(mapped, crops)

    # An axis shorter than a tile is planned again, with padding in a `unit` that makes whole cells
    # of every result. If fn halves its tile, the unit is 2.
    unit = math.lcm(
        *(
            scaling.scale.denominator
            for axes in found
            for scaling, one_tile in zip(axes, mapped.shortened, strict=True)
            if not one_tile
        )
    )
    plan = functools.partial(windows.windows, asked=mapped.asked, omits=True, unit=unit)
    geometries = windows.agreeing(call.name, mapped.x, plan)
    made = []
    for result, axes in zip(results, found, strict=True):
        dtype = inexact(weighted_dtype(result.dtype, weights_dtype))
        blend = _blend(mapped, geometries[0], arg, crops, axes, result.ndim, dtype, weights)
        call.result(blend.geometry.put(result.shape, blend.geometry.lengths))
        made.append(blend)
    return Tiling(geometries, tuple(made))
