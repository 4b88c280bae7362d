"""Reducing sliding windows along one axis, in O(n log size) and without building the windows.

This is a windowed scan by recursive doubling. A pass merges a few shifted copies of the array into
runs, and the next merges those into longer ones. For windows of 9 cells:

    pass 1    threes[i] = x[i] + x[i + 1] + x[i + 2]
    pass 2    result[i] = threes[i] + threes[i + 3] + threes[i + 6]

Nothing is ever subtracted, so a sum is as exact as a pairwise one, and a NaN stays in the windows
that hold it.

Each pass writes the whole array again, which is what a GPU pays for. There, long windows that lie
one cell apart may go by phases: aligned blocks are reduced once, and all later passes but the last
are over those alone.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, split
from jaxshape._geometry.types import Axis
from jaxshape._rolling.kernels.runs import Reduction, Run, Summary
from jaxshape._types.dims import at_least, ceil_div, replaced
from jaxshape._types.values import Count

# A window of up to this many runs is merged in one pass. In two, sums of 8 take 1.2 times as long.
# In one, sums of 64 take over 15.
MOST_MERGED = 8
# A longer one merges about this many to a pass. By eights, means of 1,000 take 1.6 times as long.
BEST_MERGED = 4
# A number that divides the size is preferred even if it is this much further from the best.
# Otherwise, means of 1,000 take 1.5 times as long, and twice the scratch.
_WORTH_OF_DIVIDING = 2
# Blocks at least this long, which no window splits, are reduced as an axis of their own. Otherwise,
# maxima of 256 by 256 take 1.7 times as long.
LONG_BLOCK = 16
# The length of a block, by phases. At 2, 4 and 8, XLA's estimates for sums of 250 on an H100 are
# 338, 319 and 358 µs.
PHASES = 4
# Each phase needs so many windows, since an axis of length 1 is taken not to vary.
_LEAST_ROWS = 2
# Up to this size, a GPU does without phases, and reads each cell again from its cache. Phases halve
# XLA's estimate for sums of 250. For sums of 20 they take it from 328 to 234 µs, so this may be too
# high.
MOST_REREADS = 32


def _group_size(size: int, step: int) -> int:
    """How many runs to merge next. A factor of the step also shortens the array."""

    def merit(group: int) -> tuple[int, int]:
        bonus = _WORTH_OF_DIVIDING if size % group == 0 else 0
        return math.gcd(group, step), bonus - abs(group - BEST_MERGED)

    return max(range(MOST_MERGED, 1, -1), key=merit)


def _leaves_taps(size: int) -> bool:
    """Whether some pass leaves taps over, in windows that lie one cell apart."""
    group = _group_size(size, step=1)
    return size > MOST_MERGED and (size % group != 0 or _leaves_taps(size // group))


def _blocks(how: Reduction[Summary], run: Run[Summary], axis: Axis, block: int) -> Run[Summary]:
    """Reduce the first blocks of `run`, as many as the windows of `axis` reach."""
    assert how.merge_axis
    along = axis.array_axis

    def in_blocks(x: jax.Array) -> jax.Array:
        # XLA copies a slice before it reduces it, so spare blocks are cheaper kept than cut.
        count = (x.shape[along] if x.shape[along] % block == 0 else axis.reach) // block
        return split(cut(x, along, 0, count * block), along, count, block)

    summary = how.merge_axis(run.mapped(in_blocks).summary, along + 1)
    return how.stored(Run(summary, run.count * block, run.cells * block))


def has_phases(axis: Axis) -> bool:
    """Whether there are many windows, one cell apart, and too long for one pass."""
    dense = axis.step == 1 and axis.dilation == 1
    return dense and axis.size > MOST_REREADS and bool(at_least(axis.count, _LEAST_ROWS * PHASES))


def _interleaved(phases: Sequence[Run[Summary]], axis: Axis) -> Run[Summary]:
    """A run for each window of `axis`, taken from each of `phases` in turn."""
    along = axis.array_axis

    def in_turn(*parts: Count) -> Count:
        if not isinstance(parts[0], jax.Array) or parts[0].shape[along] == 1:
            return parts[0]  # it does not vary here
        return cut(
            lax.collapse(jnp.stack(parts, along + 1), along, along + 2), along, 0, axis.count
        )

    summary = jax.tree.map(in_turn, *(phase.summary for phase in phases))
    return Run(summary, in_turn(*(phase.count for phase in phases)), phases[0].cells)


def _by_phases(how: Reduction[Summary], run: Run[Summary], axis: Axis) -> Run[Summary]:
    """Merge each window from a few cells, a middle of whole blocks, and a few more cells.

    Its phase, where it starts in a block, says how many go first. For windows of 11:

        blocks     [0 1 2 3] [4 5 6 7] [8 9 10 11] [12 13 14 15]
        phase 0    [0 1 2 3   4 5 6 7]  8 9 10
        phase 1       1 2 3  [4 5 6 7   8 9 10 11]
        phase 2         2 3  [4 5 6 7   8 9 10 11]  12
        phase 3           3  [4 5 6 7   8 9 10 11]  12 13
    """
    whole = (axis.size - (PHASES - 1)) // PHASES  # how many blocks follow the longest head
    rows = ceil_div(axis.count, PHASES)  # how many windows each phase has
    blocks = slide(how, run, replace(axis, count=rows + whole, size=PHASES, step=PHASES))
    middles = slide(how, how.stored(blocks), replace(axis, count=rows + 1, size=whole))
    middles = how.stored(middles)

    def cells(start: int, stop: int) -> list[Run[Summary]]:
        each = replace(axis, count=rows, step=PHASES)
        return [how.take(run, each, cell) for cell in range(start, stop)]

    def windows(phase: int) -> Run[Summary]:
        block = ceil_div(phase, PHASES)
        head = cells(phase, block * PHASES)
        middle = how.take(middles, replace(axis, count=rows), block)
        tail = cells((block + whole) * PHASES, phase + axis.size)
        return how.merged([*head, middle, *tail])

    if how.uniform:
        return windows(0)
    return _interleaved([windows(phase) for phase in range(PHASES)], axis)


def slide(how: Reduction[Summary], run: Run[Summary], axis: Axis) -> Run[Summary]:
    """Reduce evenly spaced windows of runs."""
    size, dilation = axis.size, axis.dilation

    def taps_from(first: int) -> list[Run[Summary]]:
        return [how.take(run, axis, tap * dilation) for tap in range(first, size)]

    block = math.gcd(size, axis.step)
    if how.merge_axis and run.present is None and dilation == 1 and block >= LONG_BLOCK:
        of_blocks = replace(axis, size=size // block, step=axis.step // block)
        return slide(how, _blocks(how, run, axis, block), of_blocks)
    if how.phased and has_phases(axis):
        return _by_phases(how, run, axis)
    if size <= MOST_MERGED:
        return how.merged(taps_from(0))

    # A window is a `group` of equal runs, and any taps left over.
    group = _group_size(size, axis.step)
    length = size // group
    if axis.step == 1 and _leaves_taps(size):
        # As in Horner's rule, each pass reads just the one before, and the cells themselves. The
        # other way round, means of 499 with gaps take 1.2 times as long, and lose to numbagg.
        inner = replace(axis, count=axis.count + (group - 1) * length * dilation, size=length)
        runs = how.stored(slide(how, run, inner))
        whole = [how.take(runs, axis, k * length * dilation) for k in range(group)]
    else:
        apart = math.gcd(axis.step, group * dilation)  # only runs this far apart are ever read
        outer = replace(axis, size=length, step=axis.step // apart)
        outer = replace(outer, dilation=group * dilation // apart)
        inner = replace(axis, count=outer.reach, size=group, step=apart)
        whole = [slide(how, how.stored(slide(how, run, inner)), outer)]
    return how.merged([*whole, *taps_from(length * group)])


def _with_repeats(how: Reduction[Summary], run: Run[Summary], axis: Axis) -> Run[Summary]:
    """Reduce windows that also hold the `Axis.repeats` of their ends."""
    bare = replace(axis, repeats=(0, 0))
    before, after = axis.repeats
    parts = [along_axis(how, run, bare)]
    if before:
        first = along_axis(how, run, replace(bare, size=axis.period))
        parts.insert(0, how.repeated(first, before))
    if after:
        parts.append(how.repeated(how.take(run, axis, axis.extent - 1), after))
    return how.merged(parts)


def along_axis(how: Reduction[Summary], run: Run[Summary], axis: Axis) -> Run[Summary]:
    """Reduce the windows of `axis`, wherever they lie."""
    if axis.repeats != (0, 0):
        return _with_repeats(how, run, axis)
    even = slide(how, run, replace(axis, count=axis.even_count, back=0))
    if axis.back == 0 or how.uniform:
        return even
    along = axis.array_axis
    cells_of_last = how.take(run, Axis(along, axis.length, axis.extent), axis.last)
    last = slide(how, cells_of_last, replace(axis, count=1, back=0))

    def join(body: Count, tail: Count) -> Count:
        if not isinstance(body, jax.Array) or not isinstance(tail, jax.Array):
            return body
        body = jnp.broadcast_to(body, replaced(body.shape, along, axis.even_count))
        return lax.concatenate([body, tail], along)

    summary = jax.tree.map(join, even.summary, last.summary)
    return Run(summary, join(even.count, last.count), even.cells)
