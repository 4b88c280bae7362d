"""Overlap-add as one reduction, for a compiler that fuses a gather into the sum that reads it.

Cut each window into pieces of one step. Piece `j` of window `i` lands on row `i + j` of the result,
so skew the pieces, and add them up. For windows a, b and c, of three pieces each:

    row        0    1    2    3    4
    piece 0    a0   b0   c0   .    .
    piece 1    .    a1   b1   c1   .
    piece 2    .    .    a2   b2   c2

XLA:GPU makes one kernel of the padding, the skew, the sum and whatever made the windows, however
many axes they have. So the windows need never be stored, and nothing is scattered.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._kernels.basics.arrays import Monoid, cut, pad, scalar
from jaxshape._kernels.windows.padding import unpad_axis
from jaxshape._types.contraction import rough
from jaxshape._types.dims import Dim, ceil_div, symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.geometry import Axis, Geometry

# The table above may have so many times the windows' cells, along one axis. The rest are blanks.
MOST_GROWTH = 4


class Skew(NamedTuple):
    """How one axis's windows become the table above."""

    swapped: bool  # the windows and the taps change parts, which gives fewer pieces
    rows: Dim
    pieces: int
    width: int  # of a piece
    lag: int  # how many rows further on each piece lands
    tap_spacing: int  # blanks go between the taps, where a dilation is out of step
    cell_spacing: int  # only every so many cells of the result are in any window


def _skew(axis: Axis) -> Skew:
    axis = axis.simplified()
    gap = math.gcd(axis.step, axis.dilation)

    def plan(swapped: bool, count: Dim, step: int, size: int, dilation: int) -> Skew:
        if step == 1:  # each tap is a piece, so a dilation needs no blanks
            pieces, lag, tap_spacing = size, dilation, 1
        else:
            pieces, lag, tap_spacing = ceil_div((size - 1) * dilation + 1, step), 1, dilation
        return Skew(
            swapped=swapped,
            rows=count + (pieces - 1) * lag,
            pieces=pieces,
            width=step,
            lag=lag,
            tap_spacing=tap_spacing,
            cell_spacing=gap,
        )

    step, dilation = axis.step // gap, axis.dilation // gap
    straight = plan(False, axis.count, step, axis.size, dilation)
    if symbolic(axis.count):
        return straight
    return min(straight, plan(True, axis.size, dilation, axis.count, step), key=_cells)


def _cells(skew: Skew) -> int:
    return rough(skew.rows) * skew.pieces * skew.width


def suits(geometry: Geometry) -> bool:
    """Whether the windows are evenly spaced, and close enough that little of the table is blank."""
    return geometry.evenly_spaced and all(
        _cells(_skew(axis)) <= MOST_GROWTH * rough(axis.count) * axis.size for axis in geometry.axes
    )


def _skewed(w: jax.Array, rows: int, taps: int, skew: Skew, blank: Any) -> jax.Array:
    """`w` with its axes `rows` and `taps` as the table's rows and width. The pieces come last."""
    halo = (skew.pieces - 1) * skew.lag
    w = pad(w, taps, 0, 0, blank, gap=skew.tap_spacing - 1)
    w = cut(w, taps, 0, skew.pieces * skew.width, value=blank)
    w = pad(w, rows, halo, halo, blank)  # (..., halo + count + halo, ..., pieces * width, ...)

    # Each piece is one slice of (rows, width). Its corner is a first row and a first tap.
    piece = lax.broadcasted_iota(index_dtype(*w.shape), (skew.pieces, 1), 0)
    corners = lax.concatenate([halo - piece * skew.lag, piece * skew.width], 1)
    sizes = list(w.shape)
    sizes[rows], sizes[taps] = skew.rows, skew.width
    numbers = lax.GatherDimensionNumbers(tuple(range(w.ndim)), (), (rows, taps))
    return lax.gather(w, corners, numbers, sizes, mode="promise_in_bounds")


def overlap(w: jax.Array, geometry: Geometry, op: Monoid, summed: Sequence[int] = ()) -> jax.Array:
    """The windows `w` of a geometry that `suits`, combined in their places, with no padding.

    Any axes that are `summed` too come after the geometry's own. Gaps hold the identity.
    """
    rank = w.ndim
    skews = [_skew(axis) for axis in geometry.axes]
    for taps, (axis, skew) in enumerate(zip(geometry.axes, skews, strict=True), geometry.at):
        w = jnp.swapaxes(w, axis.position, taps) if skew.swapped else w
        w = _skewed(w, axis.position, taps, skew, op.identity)
    # Given lax.add itself, JAX would start from +0.0, and lose the sign of a -0.0.
    start, pieces = scalar(w, op.identity), range(rank, w.ndim)
    x = lax.reduce(w, start, lambda a, b: op.combine(a, b), [*summed, *pieces])

    for axis, skew in zip(geometry.axes, skews, strict=True):
        # (..., rows, ..., width, ...) becomes (..., rows * width, ...).
        x = jnp.moveaxis(x, geometry.at, axis.position + 1)
        x = lax.collapse(x, axis.position, axis.position + 2)
        x = pad(x, axis.position, 0, 0, op.identity, gap=skew.cell_spacing - 1)
        x = cut(cut(x, axis.position, 0, axis.reach), axis.position, 0, axis.padded)
        x = unpad_axis(x, axis)
    return x
