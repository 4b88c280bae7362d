"""Reducing the cells of each window that a footprint picks.

Each row of a footprint has unbroken stretches. Slide a run of each length along the last axis.
Then each stretch is one of those runs, shifted:

    . x .       a run of 1, from (0, 1)
    x x x       a run of 3, from (1, 0)
    . x .       a run of 1, from (2, 1)
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxshape._geometry.types import Geometry
from jaxshape._rolling.kernels.runs import Reduction, Run, Summary, in_each_window
from jaxshape._rolling.kernels.sliding import slide

# Stretches are merged so many to a pass. In one pass, sums over a disk of radius 15 take 1.7 times
# as long.
MOST_FUSED = 16


def at_place(x: jax.Array, geometry: Geometry, place: int) -> jax.Array:
    """The cell of `x` at `place` in each window. Places count a window's cells, row by row."""
    taps = np.unravel_index(place, geometry.sizes)
    for tap, axis in reversed(list(zip(taps, geometry.axes, strict=True))):
        x = in_each_window(x, axis, int(tap) * axis.dilation)
    return x


class _Stretch(NamedTuple):
    place: int  # of its first cell
    length: int


def _stretches(geometry: Geometry, footprint: Sequence[bool]) -> list[_Stretch]:
    """Each unbroken stretch of the footprint, row by row."""
    # A false cell after each row ends its last stretch.
    rows = np.pad(np.reshape(footprint, (-1, geometry.sizes[-1])), ((0, 0), (0, 1)))
    edges = np.flatnonzero(np.diff(rows.ravel(), prepend=False)).reshape(-1, 2).tolist()
    return [_Stretch(start - start // rows.shape[1], stop - start) for start, stop in edges]


def _in_powers_of_two(stretch: _Stretch) -> list[_Stretch]:
    """The same cells, from the longest power of two to the shortest."""
    found, place = [], stretch.place
    for bit in reversed(range(stretch.length.bit_length())):
        if stretch.length >> bit & 1:
            found.append(_Stretch(place, 2**bit))
            place += 2**bit
    return found


def reduce(
    how: Reduction[Summary], run: Run[Summary], geometry: Geometry, footprint: Sequence[bool]
) -> Run[Summary]:
    """Reduce the footprint of each window."""
    last, stretches = geometry.axes[-1], _stretches(geometry, footprint)
    # Each length of run is a whole array. If stretches have many lengths, as in a disk, there are
    # fewer powers of two. By lengths, sums over a radius of 30 take 1.7 times as long.
    lengths = {stretch.length for stretch in stretches}
    by_powers = len(lengths) > max(lengths).bit_length()
    if by_powers:
        stretches = [piece for stretch in stretches for piece in _in_powers_of_two(stretch)]

    @functools.cache
    def runs_of(length: int) -> Run[Summary]:
        if length == 1:
            return run
        count = last.reach - (length - 1) * last.dilation
        axis = replace(last, count=count, size=length, step=1, back=0)
        if by_powers:
            halves = replace(axis, size=2, dilation=length // 2 * last.dilation)
            return how.stored(slide(how, runs_of(length // 2), halves))
        return how.stored(slide(how, run, axis))

    parts: list[Run[Summary]] = []
    stops = [stretch.place for stretch in stretches[1:]] + [math.prod(geometry.sizes)]
    for stretch, stop in zip(stretches, stops, strict=True):
        if len(parts) == MOST_FUSED and not how.ends_passes:
            parts = [how.stored(how.merged(parts))]
        # A part's `cells` span the gap up to the next, so that they add up to places in the window.
        part = replace(runs_of(stretch.length), cells=stop - stretch.place)
        if not how.uniform:
            part = part.mapped(functools.partial(at_place, geometry=geometry, place=stretch.place))
        parts.append(part)
    return how.merged(parts)
