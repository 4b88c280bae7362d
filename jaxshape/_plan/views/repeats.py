"""Whether a view shows some cell twice, which decides whether it may be written by `.set`."""

import math
from collections.abc import Sequence

import numpy as np

from jaxshape._plan.call import Call
from jaxshape._types.dims import at_least, symbolic
from jaxshape._types.geometry import Axis
from jaxshape._types.layout import Layout, Stride, row_major
from jaxshape._types.values import fixed
from jaxshape._types.view import Stage

# A padded view is searched cell by cell, unless it has over so many times its array's cells.
_MOST_SEARCHED = 4


def _nested(layout: Layout, axes: Sequence[Stride]) -> bool:
    """Whether `axes` have an order in which each strides past all before it."""
    left = [Stride(axis.size, (row_major(layout.base, axis.steps),)) for axis in axes]
    span = 0
    while left:
        strides = [axis.steps[0] for axis in left]
        for axis, stride in zip(left, strides, strict=True):
            if at_least(stride, span + 1) and all(at_least(other, stride) for other in strides):
                span += (axis.size - 1) * stride
                left.remove(axis)
                break
        else:
            return False
    return True


def _collides(axes: Sequence[Stride]) -> bool:
    """Solve for two equal cells exactly, with NumPy's test for shared memory on unread views."""
    steps = np.array([axis.steps for axis in axes], dtype=np.int64)
    # A collision that needs a symbolic size to be large shows at this size already.
    large = int(abs(steps).sum()) * (1 + sum(a.size for a in axes if not symbolic(a.size))) + 2
    sizes = np.array([large if symbolic(axis.size) else axis.size for axis in axes])
    extents = (sizes - 1) @ abs(steps) + 1
    strides = abs(steps @ (np.cumprod(extents[::-1])[::-1] // extents))
    order = np.argsort(-strides)
    cells = np.lib.stride_tricks.as_strided(np.zeros(1, np.int8), sizes[order], strides[order])
    while cells.ndim:
        if np.shares_memory(cells[:1], cells[1:]):
            return True
        cells = cells[0, ...]
    return False


def shows_twice(layout: Layout) -> bool:
    """Whether some cell is shown twice; with symbolic sizes, whether that may be so."""
    if 0 in layout.shape:
        return False
    axes = [axis for axis in layout.axes if axis.size != 1]

    def runs_alone(axis: Stride) -> bool:
        every = [along for other in axes for along in other.array_axes]
        return any(every.count(along) == 1 for along in axis.array_axes)

    # A label that alone runs along some axis of the array tells its own cells apart.
    while alone := next(filter(runs_alone, axes), None):
        axes.remove(alone)
    if any(symbolic(*axis.steps) for axis in axes):
        return not _nested(layout, axes)
    return bool(axes) and _collides(axes)


def _padded_cells(axis: Axis) -> np.ndarray:
    """The cell that each of a padded axis's shows, or -1 for a constant."""
    if axis.sparse:
        at = np.add.outer(axis.step * np.arange(axis.count), axis.dilation * np.arange(axis.size))
    else:
        at = np.arange(axis.padded)
    cells = at.ravel() - axis.pad[0]
    if not axis.copies:
        return np.where((cells >= 0) & (cells < axis.kept), cells, -1)
    if axis.mode == "edge":
        return np.clip(cells, 0, axis.kept - 1)
    cells %= axis.ring
    mirror = axis.ring - 1 if axis.mode == "symmetric" else axis.ring
    return np.where(cells < axis.kept, cells, mirror - cells)


def _shown_cells(stages: Sequence[Stage]) -> np.ndarray:
    """The cells that a view shows, -1 for a constant, in a row for each value of its indices."""
    cells = np.arange(math.prod(stages[0].layout.base))[None]
    for stage in stages:
        layout = stage.layout
        choices = [Stride(p.span.limit - p.span.length + 1, p.steps) for p in stage.picks]
        axes = [*choices, *layout.axes]
        rows = np.ascontiguousarray(cells).reshape(len(cells), -1)
        cells = np.lib.stride_tricks.as_strided(
            rows[:, fixed(row_major(layout.base, layout.origin)) :],
            (len(rows), *(axis.size for axis in axes)),
            (rows.strides[0], *(rows.itemsize * row_major(layout.base, a.steps) for a in axes)),
        ).reshape(-1, *layout.shape)
        for axis in stage.padding:
            cells = np.insert(cells, axis.kept, -1, axis.array_axis + 1)
            cells = cells.take(_padded_cells(axis), axis.array_axis + 1)
    return cells.reshape(len(cells), -1)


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
            "the view shows some cells more than once, so the result would depend on the order of "
            "writes; use .add, which sums overlaps"
        )
