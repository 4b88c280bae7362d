"""Where to part a computation on padded windows of windows, so that it builds few at a time.

Take 10,000 windows of 50 cells, and then windows of 5 of those, padded by 2 at each end. Positions
2 to 9,997 read no padding, so they are a plain view. Each end builds just 4 windows of 50. If the
ends are long, or their place is traced, a loop takes the view in equal blocks. So it does where
arrays have picked many windows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxshape._contraction.types import Labels
from jaxshape._core.blocks import Blocks, equal_blocks
from jaxshape._strided.types import Layout
from jaxshape._types.dims import ceil_div, symbolic
from jaxshape._views.plan import stages
from jaxshape._views.plan.normal_form import cells_read
from jaxshape._views.types.chain import Stage

# The ends are parted from the middle if they are at most this share of their label. In equal blocks
# instead, windows of 5 of those of 50 take over 30 times as long.
_MOST_PADDED_SHARE = 1 / 2
# Neighbouring blocks both build the windows that they share. A block is not halved if a half would
# build more than this share of its cells. At 0.99, windows of 1,000 of those of 250 take 13 times
# as long.
_MOST_LEFT_BY_HALVING = 3 / 4
# Each block of a reduced label stores a result until all are merged. This many blocks are allowed
# even if their results pass the budget. Any more go by loops within loops. At 1, a sum of picked
# windows of 512 is not parted at all, and its scratch is 256 times its arrays, where it is 13.
_LEAST_STACKED = 8


class Parting(NamedTuple):
    """All values of `label`, in `parts`."""

    label: int
    parts: list[Blocks]


def _at_ends(view: Sequence[Stage], layout: Layout) -> Parting | None:
    """Part the values that read one axis's padding from those between. Parts are parted again."""
    reach = next((r for r in stages.reaches(view) or () if r.low or r.high), None)
    if reach is None or not layout.running_along(reach.axis.array_axis):
        return None
    label = layout.longest_first(layout.running_along(reach.axis.array_axis))[0]
    size, step = layout.strides[label].size, layout.strides[label].steps[reach.axis.array_axis]
    head, tail = ceil_div(reach.low, abs(step)), ceil_div(reach.high, abs(step))
    if step < 0:
        head, tail = tail, head
    if head + tail > size * _MOST_PADDED_SHARE:
        return None
    parts = Blocks(0, head), Blocks(head, size - head - tail), Blocks(size - tail, tail)
    return Parting(label, [part for part in parts if part.size])


def _block_size(layout: Layout, label: int, budget: int, most_blocks: float) -> int:
    """Halve `label` until a block builds at most `budget` cells, or halving stops paying."""

    def cells(size: int) -> int:
        return cells_read(layout.sliced(label, 0, size))

    size = layout.shape[label]
    while cells(size) > budget:
        half = ceil_div(size, 2)
        if cells(half) > _MOST_LEFT_BY_HALVING * cells(size):
            break
        if layout.shape[label] // half > most_blocks:
            break
        size = half
    return size


def _in_blocks(
    layout: Layout, candidates: Sequence[int], budget: int, most_blocks: float = math.inf
) -> Parting | None:
    """Part one of `candidates` into equal blocks and a remainder: that which builds the least."""
    sizes = {label: _block_size(layout, label, budget, most_blocks) for label in candidates}

    def built_in_all(label: int) -> float:
        block = cells_read(layout.sliced(label, 0, sizes[label]))
        return block * layout.shape[label] / sizes[label]

    shorter = [label for label in candidates if sizes[label] < layout.shape[label]]
    if not shorter:
        return None
    label = min(shorter, key=built_in_all)
    return Parting(label, equal_blocks(layout.shape[label], sizes[label]))


def find(views: Sequence[Sequence[Stage]], labels: Labels) -> Parting | None:
    """How to part a computation on `views`, if it would build more cells than its arrays hold."""
    shapes = [view[0].layout.base for view in views]
    if not any(map(stages.builds_windows, views)) or symbolic(*labels.sizes, *sum(shapes, ())):
        return None
    array_cells = max(stages.MOST_BUILT_CELLS, *map(math.prod, shapes))
    result_cells = max(math.prod(labels.result_shape), 1)
    budget = max(array_cells, result_cells)

    for view, view_labels in zip(views, labels.operands, strict=True):
        layout = view[-1].layout.relabelled(view_labels, labels.sizes)
        if not stages.builds_windows(view) or cells_read(layout) <= array_cells:
            continue
        if ends := _at_ends(view, layout):
            return ends
        if of_result := _in_blocks(layout, labels.result, budget):  # which need no merging
            return of_result
        most_stacked = max(budget // result_cells, _LEAST_STACKED)
        if merged := _in_blocks(layout, labels.reduced, budget, most_stacked):
            return merged
    return None
