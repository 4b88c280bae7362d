"""The table that `kernels/skew.py` makes of windows, in order to add them in one sum.

Windows of 5 cells with a step of 2 have 3 pieces of width 2. So 10 of them give a table of 12 rows.
"""

import math
from typing import NamedTuple

from jaxshape._geometry.types import Axis, Geometry
from jaxshape._types.dims import Dim, ceil_div, rough, symbolic

# The table may have so many times the windows' cells, along one axis. The rest are empty. With no
# limit, XLA's estimate for windows of 64, by 7 and dilated by 100, goes from 50 to 273 µs.
MOST_TABLE_GROWTH = 4


class Skew(NamedTuple):
    """How one axis's windows become the table."""

    swapped: bool  # the windows and the taps change roles, which gives fewer pieces
    rows: Dim
    pieces: int
    width: int  # of a piece
    lag: int  # how many rows further on each piece lands
    tap_spacing: int  # empty cells go between the taps, where a dilation is out of step
    cell_spacing: int  # only every so many cells of the result are in any window


def skew_of(axis: Axis) -> Skew:
    """The smaller of the two tables for `axis`."""
    axis = axis.simplified()
    gap = math.gcd(axis.step, axis.dilation)

    def plan(swapped: bool, count: Dim, step: int, size: int, dilation: int) -> Skew:
        if step == 1:  # each tap is a piece, so a dilation needs no empty cells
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
    """Whether the windows are evenly spaced, and close enough that little of the table is empty."""
    return geometry.evenly_spaced and all(
        _cells(skew_of(axis)) <= MOST_TABLE_GROWTH * rough(axis.count) * axis.size
        for axis in geometry.axes
    )
