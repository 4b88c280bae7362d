"""Where to cut a computation on padded windows of windows, so that it gathers few at a time.

Take 1,000 windows of 50 cells, and then windows of 5 of those, padded by 2 at each end. Positions 2
to 997 read no padding, so they are a plain view. Each end gathers just 4 windows of 50. If the ends
are long, or their place is traced, a loop takes the view in blocks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxshape._types import stages
from jaxshape._types.contraction import Labels
from jaxshape._types.dims import ceil_div, symbolic
from jaxshape._types.layout import Layout, Viewed

# The ends are cut off if they are at most this share of their axis.
_MOST_PADDED_SHARE = 1 / 2
# Neighbouring blocks both gather the windows that they share. A block is not halved if a half would
# gather more than this share of its cells.
_MOST_LEFT_BY_HALVING = 3 / 4
# The blocks of a reduced label each store a result until they are merged. So many may always do so.
# More than fit the budget go by loops within loops.
_LEAST_STACKED = 8


class Blocks(NamedTuple):
    """A `number` of neighbouring blocks of `size` entries each, from the entry `first`."""

    first: int
    size: int
    number: int = 1


class Cut(NamedTuple):
    """The entries of `label`, in `parts`."""

    label: int
    parts: list[Blocks]


def _at_ends(view: Viewed, labels: Labels, own: Sequence[int]) -> Cut | None:
    """Cut the entries that read padding from those between them. `own` labels the view's axes."""
    overhangs = [read for read in stages.overhangs(view) or () if read.low or read.high]
    if not overhangs:
        return None
    axis, low, high = overhangs[0].axis, overhangs[0].low, overhangs[0].high
    layout = view.stages[-1].layout.labelled(tuple(own), labels.sizes)
    running = layout.longest_first(layout.running_along(axis.position))
    if not running:
        return None
    size, step = layout.axes[running[0]].size, layout.axes[running[0]].steps[axis.position]
    head, tail = ceil_div(low, abs(step)), ceil_div(high, abs(step))
    if step < 0:
        head, tail = tail, head
    if head + tail > size * _MOST_PADDED_SHARE:
        return None
    parts = Blocks(0, head), Blocks(head, size - head - tail), Blocks(size - tail, tail)
    return Cut(running[0], [part for part in parts if part.size])


def _block_size(layout: Layout, label: int, budget: int, most_blocks: float) -> int:
    """How many entries of `label` gather at most `budget` cells, if so few are worth it."""

    def cells(size: int) -> int:
        return stages.read_cells(layout.sliced(label, 0, size, 1))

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
) -> Cut | None:
    """Cut one of `candidates` into equal blocks and a remainder: that which gathers the least."""
    sizes = {label: _block_size(layout, label, budget, most_blocks) for label in candidates}

    def gathered(label: int) -> float:
        block = stages.read_cells(layout.sliced(label, 0, sizes[label], 1))
        return block * layout.shape[label] / sizes[label]

    shorter = [label for label in candidates if sizes[label] < layout.shape[label]]
    if not shorter:
        return None
    label = min(shorter, key=gathered)
    count, left = divmod(layout.shape[label], sizes[label])
    parts = Blocks(0, sizes[label], count), Blocks(count * sizes[label], left)
    return Cut(label, [part for part in parts if part.size])


def reduced_before(labels: Labels, label: int) -> list[int]:
    """The labels before `label` that the result lacks, and that have more than one value."""
    return [k for k in range(label) if k not in labels.result and labels.sizes[k] > 1]


def find(operands: Sequence[Viewed], labels: Labels, ties: bool = False) -> Cut | None:
    """How to cut a computation on `operands`, if it would gather more than its arrays hold.

    If `ties` go to the first cell, a label's parts must be merged before any earlier label is
    reduced. So the cut leaves room for a result that still has those labels.
    """
    if symbolic(*labels.sizes) or any(symbolic(*view.x.shape) for view in operands):
        return None
    arrays = max(stages.MOST_BUILT_CELLS, *(view.x.size for view in operands))
    result = max(math.prod(labels.shape), 1)
    budget = max(arrays, result)

    def fits(label: int) -> bool:
        waiting = math.prod(labels.sizes[k] for k in reduced_before(labels, label))
        return not ties or label in labels.result or waiting * result <= budget

    reduced = [k for k in range(len(labels.sizes)) if k not in labels.result and fits(k)]
    for view, own in zip(operands, labels.operands, strict=True):
        layout = view.stages[-1].layout.labelled(own, labels.sizes)
        if not stages.built_cells(view.stages) or stages.read_cells(layout) <= arrays:
            continue
        ends = _at_ends(view, labels, own)
        if ends and fits(ends.label):
            return ends
        most_stacked = max(budget // result, _LEAST_STACKED)
        cut = _in_blocks(layout, labels.result, budget)
        cut = cut or _in_blocks(layout, reduced, budget, most_stacked)
        if cut:
            return cut
    return None
