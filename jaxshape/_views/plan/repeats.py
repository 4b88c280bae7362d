"""Whether a view shows some cell twice, which decides whether it may be written by `.set`.

Windows of 3 do if they lie 2 apart, and do not if they lie 3 apart.
"""

import math
from collections.abc import Sequence

import numpy as np

from jaxshape._core.call import Call
from jaxshape._strided.plan.collisions import shows_twice
from jaxshape._strided.types import row_major
from jaxshape._types.dims import symbolic
from jaxshape._types.values import fixed
from jaxshape._views.types.chain import Stage

# A padded view is searched cell by cell, unless it has over so many times its array's cells. So the
# search does not grow with the windows: for 100,000 of 400, it would take 140 times as long.
_MOST_SEARCHED = 4


def _one_stage_back(stage: Stage, cells: np.ndarray) -> np.ndarray:
    """From `cells` of what a stage gives, those of its array, with rows for each of its picks."""
    layout, is_constant = stage.layout, cells < 0
    coordinates = list(np.unravel_index(np.maximum(cells, 0), stage.padded_shape or (1,)))
    for axis in stage.padding:
        source = axis.source(coordinates[axis.array_axis])
        coordinates[axis.array_axis] = source.cell
        is_constant |= np.logical_not(source.inside)
    found = np.full(cells.shape, fixed(row_major(layout.base, layout.origin)))
    for coordinate, stride in zip(coordinates, layout.strides, strict=False):
        found += coordinate * row_major(layout.base, stride.steps)
    for pick in stage.picks:
        starts = np.arange(pick.span.limit - pick.span.length + 1)
        found = np.add.outer(starts * row_major(layout.base, pick.steps), found)
    return np.where(is_constant, -1, found).reshape(-1, cells.shape[-1])


def _shown_cells(stages: Sequence[Stage]) -> np.ndarray:
    """The cells that a view shows, -1 for a constant, in a row for each value of its indices."""
    cells = np.arange(math.prod(stages[-1].layout.shape))[None]
    for stage in reversed(stages):
        cells = _one_stage_back(stage, cells)
    return cells


def _may_repeat(stages: Sequence[Stage]) -> bool:
    """Whether the view shows a cell twice, or with some value of a traced index, may."""
    copies = any(axis.copies for stage in stages for axis in stage.padding)
    if not copies and not any(shows_twice(stage.layout) for stage in stages):
        return False
    dims = [n for stage in stages for n in (*stage.layout.base, *stage.layout.shape)]
    if len(stages) == 1 or symbolic(*dims):
        return True
    if 0 in dims:
        return False
    last = stages[-1].layout
    if math.prod(last.shape) > _MOST_SEARCHED * math.prod(last.base):
        return True
    # The repeats may all lie in constant padding, or in cells that a later stage leaves out.
    cells = np.sort(_shown_cells(stages))
    return bool(((cells[:, 1:] == cells[:, :-1]) & (cells[:, 1:] >= 0)).any())


def check_distinct(call: Call, stages: Sequence[Stage]) -> None:
    """Raise unless each cell is shown at most once."""
    if _may_repeat(stages):
        raise call.error(
            "the view shows some elements more than once, so the result would depend on the order "
            "of writes; use .add, which sums overlaps"
        )
