"""Reducing sliding windows along one axis, in O(n log size) and without building the windows.

This is a windowed scan by recursive doubling. A pass merges a few shifted copies of the array into
runs, and the next merges those into longer ones. For windows of 9 cells:

    pass 1    threes[i] = x[i] + x[i + 1] + x[i + 2]
    pass 2    result[i] = threes[i] + threes[i + 3] + threes[i + 6]

Nothing is ever subtracted, so a sum is as exact as a pairwise one, and a NaN stays in the windows
that hold it.

Each pass writes the whole array again, which is what a GPU pays for, as does a CPU in float64.
There, long windows that lie one cell apart may go by phases: aligned blocks are reduced once, and
all later passes but the last are over those alone.
"""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, iota, split
from jaxshape._geometry.types import Axis
from jaxshape._jax.lowering import Target
from jaxshape._rolling.kernels.runs import Reduction, Run, Summary
from jaxshape._types.dims import at_least, ceil_div, replaced
from jaxshape._types.values import Count

# A window of up to this many runs is merged in one pass. With no limit, sums of 64 take 4 times as
# long.
MOST_MERGED = 8
# A longer one merges about this many to a pass. By twos, sums of 1,024 take 1.5 times as long.
BEST_MERGED = 4
# A number that divides the size is preferred even if it is this much further from the best.
# Otherwise, the gradient of deviations of 750 takes 1.6 times as long.
_WORTH_OF_DIVIDING = 2
# Blocks at least this long, which no window splits, are reduced as an axis of their own. Otherwise,
# maxima of 256 by 256 take 1.7 times as long.
LONG_BLOCK = 16
# The length of a block, by phases: a power of two. With none, a CPU's means of 499 with gaps take
# twice as long, and XLA's estimate for sums of 250 on an H100 is 1.5 times as long.
PHASES = 4
# So many windows make two blocks. An axis of length 1 is taken not to vary.
_LEAST_WINDOWS = 2 * PHASES
# Up to this size there are none. By phases, XLA's estimate for the gradient of 9x9 maxima on an
# H100 is 1.6 times as long.
MOST_REREADS = 32


def phases_on(target: Target) -> int:
    """The `Reduction.phases` of a summary in 32 bits."""
    return PHASES if target.gpu else 1


def _group_size(size: int, step: int) -> int:
    """How many runs one pass merges: if it can be, a factor of the step."""

    def merit(group: int) -> tuple[int, int]:
        bonus = _WORTH_OF_DIVIDING if size % group == 0 else 0
        return math.gcd(group, step), bonus - abs(group - BEST_MERGED)

    return max(range(MOST_MERGED, 1, -1), key=merit)


def _run_length(size: int, step: int) -> int:
    """How many taps make each of the equal runs from which a window is merged."""
    group = _group_size(size, step)
    # A factor of the step shortens the array, so it is merged first. Merged last, sums of 100 by 4
    # take 2.8 times as long.
    if math.gcd(group, step) > 1:
        return group
    # A few long runs, as in Horner's rule: no pass is kept for the sake of its leftover taps.
    return size // group


def has_long_blocks(axis: Axis) -> bool:
    """Whether each window is some whole blocks, of `LONG_BLOCK` cells or more."""
    return axis.dilation == 1 and math.gcd(axis.size, axis.step) >= LONG_BLOCK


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


def suits_phases(*axes: Axis) -> bool:
    """Whether any of `axes` has many windows, one cell apart, and too long for one pass."""
    long = [axis for axis in axes if axis.step == axis.dilation == 1 and axis.size > MOST_REREADS]
    return any(at_least(axis.count, _LEAST_WINDOWS) for axis in long)


def _by_phases(how: Reduction[Summary], run: Run[Summary], axis: Axis) -> Run[Summary]:
    """Merge each window from a middle of whole blocks, and a few loose cells, in any order.

    Its phase, where it starts in a block, says which of those lie before it. For a size of 12:

        phase 0    0 1 2  [3 4 5 6   7 8 9 10]  11
        phase 1      1 2  [3 4 5 6   7 8 9 10]  11 12
        phase 2        2  [3 4 5 6   7 8 9 10]  11 12 13
        phase 3           [3 4 5 6   7 8 9 10]  11 12 13 14
    """
    along, phases = axis.array_axis, how.phases
    most_before = phases - 1
    whole = (axis.size - most_before) // phases  # how many blocks a middle has
    rows = ceil_div(axis.count, phases)  # how many middles there are
    each_block = replace(axis, count=rows + whole - 1, step=phases)
    blocks = how.merged([how.take(run, each_block, most_before + k) for k in range(phases)])
    middles = how.stored(slide(how, how.stored(blocks), replace(axis, count=rows, size=whole)))

    def for_each_phase(x: jax.Array) -> jax.Array:
        if how.uniform or x.shape[along] == 1:  # it does not vary here
            return x
        return cut(jnp.repeat(x, phases, along), along, 0, axis.count)

    def loose(cell: int) -> Run[Summary]:
        def pick(early: Count, late: Count) -> Count:
            if early is late:
                return early
            phase = iota(jnp.ndim(early), along, axis.count) & (phases - 1)
            return jnp.where(phase + cell < most_before, early, late)

        before, after = (how.take(run, axis, cell + skip) for skip in (0, whole * phases))
        if cell >= most_before:
            return after
        summary = jax.tree.map(pick, before.summary, after.summary)
        return Run(summary, pick(before.count, after.count), run.cells)

    cells = map(loose, range(axis.size - whole * phases))
    return how.merged([middles.mapped(for_each_phase), *cells])


def slide(how: Reduction[Summary], run: Run[Summary], axis: Axis) -> Run[Summary]:
    """Reduce evenly spaced windows of runs."""
    size, dilation = axis.size, axis.dilation

    def taps_from(first: int) -> list[Run[Summary]]:
        return [how.take(run, axis, tap * dilation) for tap in range(first, size)]

    if how.merge_axis and run.present is None and has_long_blocks(axis):
        block = math.gcd(size, axis.step)
        of_blocks = replace(axis, size=size // block, step=axis.step // block)
        return slide(how, _blocks(how, run, axis, block), of_blocks)
    if how.phases > 1 and suits_phases(axis):
        return _by_phases(how, run, axis)
    if size <= MOST_MERGED:
        return how.merged(taps_from(0))

    # A window is `count` runs of `length` taps each, and any taps left over.
    length = _run_length(size, axis.step)
    count = size // length
    apart = math.gcd(axis.step, length * dilation)  # only runs this far apart are ever read
    outer = replace(axis, size=count, step=axis.step // apart, dilation=length * dilation // apart)
    inner = replace(axis, count=outer.reach, size=length, step=apart)
    runs = how.stored(slide(how, run, inner))
    return how.merged([slide(how, runs, outer), *taps_from(count * length)])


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
