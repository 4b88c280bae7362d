"""Overlap-add with no scatter and no loop.

Cut each window into pieces of one step. Piece `j` of window `i` lands on row `i + j` of the result,
so add the pieces with a shift of whole rows. For windows a, b and c, of two pieces each:

    a0   b0   c0   .
    .    a1   b1   c1

Longer windows take several such passes, each of which leaves shorter windows with the same step. A
pass reads its input once, in order, so the cost is about one read of the windows, and the program
grows with the logarithm of `size / step`.

A GPU does it all in one kernel: with a term for each cell of a small window, or else by `skew`.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import end_pass, in_plain_loop
from jaxshape._jax.seal import seal
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import cut, pad, scalar, split, spread, where
from jaxshape._kernels.basics.integers import times
from jaxshape._kernels.basics.monoids import Monoid
from jaxshape._kernels.windows import skew
from jaxshape._kernels.windows.padding import unpad_axis
from jaxshape._plan import skew as skew_plan
from jaxshape._types.dims import Dim, at_least, ceil_div, replaced, symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.geometry import Axis, Geometry

# How many pieces a pass adds. Single cells share cache lines, so they may be twice as many. At 4,
# windows of 16 steps take 1.3 times as long. But at 64, those of 64 steps take 0.7.
MOST_PIECES = 16
# A window of more steps than this is long. `_adds_neighbours_first` says when groups of so many
# neighbours are added first. Otherwise, windows of 200, one cell apart, take 2.2 times as long.
LONG_WINDOW, NEIGHBOURS = 32, 8
# With fewer long windows than this for each step of their length, the edges cost more than the rows
# between. Without their neighbours, 168 windows of 128 steps take 2.6 times as long.
LEAST_WINDOWS_PER_STEP = 16
# Rows at least this long are transposed on their own, and not while they are added. The other way
# takes 0.9 of the time for rows of 32 with 16 channels, so this may be too low.
LONG_ROW = 16
# Rows of these lengths, in windows that just touch, are interleaved faster than transposed.
# Transposed, 2x2 patches take 2.8 times as long.
INTERLEAVED_ROWS = (1, 2, 4)
# Such windows may leave a tail on the last axis. If a row's length is a multiple of this, a CPU
# then uses `_axis_by_axis`, in which XLA pads as it transposes. By `_abutting`, 8x8 patches take
# 1.4 times as long. For odd rows, which way is faster differs with the release of JAX.
PADDED_ROW = 2
# On a GPU, windows of so few cells are added tap by tap. That takes no transpose, as `skew` may.
# XLA's estimates by taps and by `skew` are 108 and 102 µs for 3x3, and 463 and 380 for 7x7.
FEW_TAPS = 32
# So are windows on a CPU, one cell apart, with so few taps along each of several axes.
# Axis by axis, 2x2 windows take 1.4 times as long.
FEW_TAPS_ON_CPU = 2
# On a CPU, windows of so few steps, with channels behind their one axis, are added, transposed and
# padded in one loop. In separate passes, windows of 2 steps take 1.8 times as long.
MOST_PIECES_IN_ONE_LOOP = 2
# With no channels, that one loop only pays for windows of this size and step. In separate passes
# they take twice as long.
ONE_LOOP_WITHOUT_CHANNELS = (3, 2)


class _Pass(NamedTuple):
    """Cut axis `taps` into pieces of `width`, and add piece `j` moved by `j * lag` along `rows`.

    Two pieces of [a b c d] are [a b] and [c d], or `in_turns`, [a c] and [b d].
    """

    rows: int
    taps: int
    width: int
    lag: int
    op: Monoid
    in_turns: bool = False

    def pieces(self, w: jax.Array) -> int:
        return ceil_div(w.shape[self.taps], self.width)

    def band(self, w: jax.Array, start: Dim, length: Dim) -> jax.Array:
        """So many rows of the sum."""
        pieces, identity = self.pieces(w), self.op.identity

        def piece(j: int) -> jax.Array:
            shifted = cut(w, self.rows, start - j * self.lag, length, value=identity)
            if self.in_turns:
                return cut(shifted, self.taps, j, self.width, pieces, identity)
            return cut(shifted, self.taps, j * self.width, self.width, 1, identity)

        # Each piece is widened by itself. XLA:CPU would store a cast that many pieces share.
        return functools.reduce(self.op.combine, (self.op.widened(piece(j)) for j in range(pieces)))

    def in_bands(self, w: jax.Array, band: Callable[[Dim, Dim], jax.Array]) -> jax.Array:
        """All rows, from `band(start, length)`."""
        count, margin = w.shape[self.rows], (self.pieces(w) - 1) * self.lag
        if margin == 0 or not at_least(count, margin):
            return band(0, count + margin)
        # Between the edges every piece is present, so the hot loop has no bounds to test.
        bands = band(0, margin), band(margin, count - margin), band(count, margin)
        return lax.concatenate(bands, self.rows)

    def added(self, w: jax.Array) -> jax.Array:
        return self.in_bands(w, functools.partial(self.band, w))


def _adds_neighbours_first(count: Dim, size: int, step: int) -> bool:
    """Whether that pays: if pieces of whole windows would be mostly edges, or single cells."""
    if symbolic(count) or count <= MOST_PIECES:  # one pass takes so few
        return False
    steps = ceil_div(size, step)
    if steps <= LONG_WINDOW:
        return count < steps
    return step == 1 or count < LEAST_WINDOWS_PER_STEP * steps


def _regular(w: jax.Array, axis: Axis, taps: int, op: Monoid) -> jax.Array:
    """Overlap evenly spaced windows. Cell `j` of window `i` lands at `i * step + j * dilation`.

    One of the step and the dilation divides the other.
    """
    rows = axis.array_axis
    dilation = axis.dilation if axis.size > 1 else 1
    step = axis.step if axis.count != 1 else axis.size * dilation
    gap = math.gcd(step, dilation)
    step, dilation = step // gap, dilation // gap
    # Add long windows to their neighbours first: such small shifts leave most of a row edge-free.
    while dilation == 1 and _adds_neighbours_first(w.shape[rows], w.shape[taps], step):
        count = w.shape[rows]
        width = ceil_div(count, NEIGHBOURS)
        w = end_pass(_Pass(taps, rows, width, step, op, in_turns=True).added(w))
        step *= ceil_div(count, width)
    # The two axes play the same part, so cut up whichever gives fewer pieces.
    count, size = w.shape[rows], w.shape[taps]
    if not symbolic(count) and ceil_div(count, dilation) < ceil_div(size, step):
        rows, taps, step, dilation = taps, rows, dilation, step
    most = 2 * MOST_PIECES if step == 1 else MOST_PIECES
    while (pieces := ceil_div(w.shape[taps], step)) > most:
        steps_per_piece = ceil_div(pieces, most)
        w = _Pass(rows, taps, steps_per_piece * step, steps_per_piece * dilation, op).added(w)
        w = end_pass(w)
    last = _Pass(rows, taps, step, dilation, op)
    x = _end_to_end(last.added(w), last, axis.array_axis, has_added=pieces > 1)
    return pad(x, axis.array_axis, 0, 0, op.identity, gap - 1)


def _end_to_end(w: jax.Array, last: _Pass, along: int, has_added: bool) -> jax.Array:
    """Join the rows that the `last` pass left, one step long each: in it, or in one more pass."""
    rows, taps, step = last.rows, last.taps, last.width
    if step == 1:
        own_pass = taps < rows
    else:
        between = w.shape[min(rows, taps) + 1 : max(rows, taps)]
        own_pass = step >= LONG_ROW or all(length == 1 for length in between)
    if has_added and own_pass:
        w = end_pass(w)
    w = _joined(w, last, along)
    return end_pass(w) if has_added and not own_pass else w


def _joined(w: jax.Array, last: _Pass, along: int) -> jax.Array:
    """The rows that the `last` pass left, as the one axis `along`."""
    w = jnp.moveaxis(w, (last.rows, last.taps), (along, along + 1))
    return lax.collapse(w, along, along + 2)


def _is_scattered(axis: Axis) -> bool:
    """Whether the gaps in and between windows are best not made: they are vast, or out of step."""
    axis = axis.simplified()
    gap = math.gcd(axis.step, axis.dilation)
    return axis.sparse or (axis.count != 1 and gap not in (axis.step, axis.dilation))


def _by_remainders(w: jax.Array, axis: Axis, taps: int, op: Monoid) -> jax.Array:
    """Overlap evenly spaced windows at any step and dilation, and give the `kept` cells alone.

    With no common factor in the two, cells meet only where windows are a multiple of the dilation
    apart, and taps the same multiple of the step. So those multiples overlap as plain windows do.
    Then each cell of the result looks up the one pair of remainders that can reach it.

    With a step of 2 and a dilation of 3, cell 6 is tap 2 of window 0, and tap 0 of window 3. Both
    have the remainders (0, 0): the window's by 3, and the tap's by 2.
    """
    axis, rows = axis.simplified(), axis.array_axis
    gap = math.gcd(axis.step, axis.dilation)
    step, dilation = axis.step // gap, axis.dilation // gap
    few_rows = dilation if symbolic(axis.count) else min(dilation, axis.count)
    few_taps = min(step, axis.size)
    count, size = ceil_div(axis.count, few_rows), ceil_div(axis.size, few_taps)
    w = split(cut(w, taps, 0, size * few_taps, value=op.identity), taps, size, few_taps)
    w = split(cut(w, rows, 0, count * few_rows, value=op.identity), rows, count, few_rows)
    w = _regular(w, Axis(rows, count + size - 1, count, size), taps + 1, op)
    # (..., blocks, few_rows, ..., few_taps, ...) becomes (..., blocks * few_rows * few_taps, ...).
    w = lax.collapse(jnp.moveaxis(w, taps + 1, rows + 2), rows, rows + 3)

    # Solve cell = gap * (row * step + tap * dilation + block * step * dilation).
    cell = lax.iota(index_dtype(axis.padded), axis.kept) + axis.pad[0]
    row = times(cell // gap % dilation, pow(step, -1, dilation), dilation)
    rest = (cell // gap - jnp.minimum(row, few_rows - 1) * step) // dilation
    block, tap = rest // step, rest % step
    hit = (cell % gap == 0) & (row < few_rows) & (tap < few_taps)
    hit &= (block >= 0) & (block < count + size - 1)
    index = jnp.where(hit, (block * few_rows + row) * few_taps + tap, 0)
    return where(spread(hit, w.ndim, [rows]), jnp.take(w, index, rows, mode="clip"), op.identity)


def _overlap_axis(w: jax.Array, axis: Axis, taps: int, op: Monoid) -> jax.Array:
    """The `kept` cells of a scattered axis; of any other, the padded ones up to its reach."""
    along, scattered = axis.array_axis, _is_scattered(axis)
    evenly = _by_remainders if scattered else _regular
    if axis.back == 0:
        return evenly(w, axis, taps, op)
    even, single = replace(axis, count=axis.count - 1, back=0), replace(axis, count=1, back=0)
    body = evenly(cut(w, along, 0, even.count), even, taps, op)
    w = cut(w, along, even.count, 1)
    if scattered:
        moved = replace(single, pad=(axis.pad[0] - axis.last, axis.pad[1] + axis.last))
        return op.combine(body, evenly(w, moved, taps, op))
    return op.combine(
        cut(body, along, 0, axis.reach, value=op.identity),
        cut(evenly(w, single, taps, op), along, -axis.last, axis.reach, value=op.identity),
    )


def _by_taps(w: jax.Array, geometry: Geometry, op: Monoid) -> jax.Array:
    """Overlap evenly spaced windows on every axis at once, with a term for each of their cells."""

    def term(tap: tuple[int, ...]) -> jax.Array:
        cells = w[(slice(None),) * geometry.taps_at + tap]
        config = [(0, 0, 0)] * cells.ndim
        for axis, j in zip(geometry.axes, tap, strict=True):
            before, after = j * axis.dilation, (axis.size - 1 - j) * axis.dilation
            config[axis.array_axis] = (before, after, axis.simplified().step - 1)
        return op.widened(lax.pad(cells, scalar(cells, op.identity), config))

    taps = itertools.product(*map(range, geometry.sizes))
    combined = functools.reduce(op.combine, map(term, taps))
    return seal(combined) if geometry.cells > 1 else combined


def _abutting(w: jax.Array, geometry: Geometry) -> jax.Array:
    """Lay windows that just touch side by side, in one transpose."""
    at, rank = geometry.taps_at, len(geometry.axes)
    taps = {along: [at + index] for index, along in enumerate(geometry.array_axes)}
    outer = [*range(at), *range(at + rank, w.ndim)]
    groups = [[a, *taps.get(along, [])] for along, a in enumerate(outer)]
    shape = [math.prod(w.shape[a] for a in group) for group in groups]
    return lax.reshape(end_pass(lax.transpose(w, list(itertools.chain(*groups)))), shape)


def _in_one_loop(w: jax.Array, geometry: Geometry, op: Monoid) -> jax.Array:
    """Overlap along the only axis, up to its padded length, with no array between."""
    (axis,) = geometry.axes
    only = _Pass(axis.array_axis, geometry.taps_at, axis.step, 1, op)
    x = _joined(only.added(w), only, axis.array_axis)
    return end_pass(cut(x, axis.array_axis, 0, axis.padded))


def _growth(axis: Axis) -> float:
    """How many times larger overlapping along `axis` makes the array, if it does."""
    if symbolic(axis.count, axis.kept):
        return 1
    return max((axis.kept if _is_scattered(axis) else axis.reach) / (axis.count * axis.size), 1)


def _axis_by_axis(w: jax.Array, geometry: Geometry, op: Monoid) -> jax.Array:
    """Overlap each axis in turn, and last of all those that make the array larger."""
    left = list(geometry.axes)
    for axis in sorted(reversed(geometry.axes), key=_growth):  # noqa: C414
        w = _overlap_axis(w, axis, geometry.taps_at + left.index(axis), op)
        left.remove(axis)
    return w


def _has_few_taps(target: Target, geometry: Geometry) -> bool:
    """Whether `_by_taps` is the fastest way."""
    axes = geometry.axes
    if not geometry.evenly_spaced:
        return False
    if target.gpu:
        return geometry.cells <= FEW_TAPS and not any(map(_is_scattered, axes))
    return len(axes) > 1 and all(axis.step == 1 and axis.size <= FEW_TAPS_ON_CPU for axis in axes)


def _are_patches(geometry: Geometry) -> bool:
    """Whether the windows just touch, on several axes."""
    touching = all(axis.step == axis.size and axis.dilation == 1 for axis in geometry.axes)
    return len(geometry.axes) > 1 and geometry.evenly_spaced and touching


def _has_taps_last(w: jax.Array, geometry: Geometry) -> bool:
    return math.prod(w.shape[geometry.taps_at + len(geometry.axes) :]) == 1


def _may_be_tiled(w: jax.Array, geometry: Geometry) -> bool:
    """Whether patches with channels after their taps need only a transpose, which XLA may tile."""
    leaves_no_tail = all(axis.reach == axis.padded for axis in geometry.axes)  # to be padded
    return _are_patches(geometry) and leaves_no_tail and not _has_taps_last(w, geometry)


def _abuts(target: Target, w: jax.Array, geometry: Geometry) -> bool:
    """Whether `_abutting` is the fastest way."""
    if not (_are_patches(geometry) and _has_taps_last(w, geometry)):
        return False
    last = geometry.axes[-1]
    has_tail = at_least(last.padded, last.reach + 1)
    if target.cpu and has_tail and last.size % PADDED_ROW == 0:
        return False
    return last.size not in INTERLEAVED_ROWS


def _suits_one_loop(w: jax.Array, geometry: Geometry) -> bool:
    """Whether `_in_one_loop` is a CPU's fastest way: as a rule, with channels to loop over."""
    if (
        len(geometry.axes) > 1
        or not geometry.evenly_spaced
        or symbolic(*w.shape, *geometry.lengths)
    ):
        return False
    (axis,) = geometry.axes
    if axis.dilation > 1 or not axis.overlapping:
        return False
    if axis.count <= MOST_PIECES:  # so few windows are mostly edges, which do not vectorise
        return False
    channels = math.prod(geometry.folded(w.shape)[axis.array_axis + 1 :])
    if channels == 1:
        return (axis.size, axis.step) == ONE_LOOP_WITHOUT_CHANNELS
    return ceil_div(axis.size, axis.step) <= MOST_PIECES_IN_ONE_LOOP


def overlap(target: Target, w: jax.Array, geometry: Geometry, op: Monoid) -> jax.Array:
    """Combine windows, and drop the padding. A cell in no window gets the identity, or 0."""
    if _has_few_taps(target, geometry):
        w = _by_taps(w, geometry, op)
    elif target.gpu and geometry.shares and skew_plan.suits(geometry):
        return skew.overlap(op.widened(w), geometry, op)
    elif _abuts(target, w, geometry):
        w = op.widened(_abutting(w, geometry))
    elif target.cpu and _suits_one_loop(w, geometry):
        w = _in_one_loop(w, geometry, op)
    elif _may_be_tiled(w, geometry):
        # If XLA tiles this loop, 16x16 patches of RGB take 9 times as long. The price is that a sum
        # over the channels straight after it takes up to 3 times as long.
        w = _axis_by_axis(in_plain_loop(target, w), geometry, op)
    else:
        w = _axis_by_axis(w, geometry, op)
    for axis in geometry.axes:
        if _is_scattered(axis):
            w = cut(w, axis.array_axis, -axis.crop[0], axis.length)
        else:
            w = unpad_axis(_ended(w, axis), axis)
    return w


def takes_one_pass(axis: Axis) -> bool:
    """Whether its windows are evenly spaced, and of few pieces. It must have no gaps."""
    return axis.back == 0 and ceil_div(axis.size, axis.step) <= min(MOST_PIECES, axis.count)


def _overlap_of_repeated(target: Target, w: jax.Array, geometry: Geometry, op: Monoid) -> jax.Array:
    """The `overlap` of windows that are all the same, on one axis with no gaps.

    Between the edges it repeats at each step. So it takes only as many windows as cover one cell.
    """
    (axis,) = geometry.axes
    along, step, pieces = axis.array_axis, axis.step, ceil_div(axis.size, axis.step)
    if axis.back != 0 or axis.count <= pieces:
        return overlap(target, w, geometry, op)
    edge = (pieces - 1) * step
    few = Axis(along, edge + axis.size, pieces, axis.size, step)
    x = overlap(target, cut(w, along, 0, pieces), geometry.with_axis(few), op)
    start, one_step, end = jnp.split(x, [edge, edge + step], along)
    middle = jnp.tile(one_step, replaced((1,) * x.ndim, along, axis.count - pieces + 1))
    return unpad_axis(_ended(lax.concatenate([start, middle, end], along), axis), axis)


def overlap_with_weights(
    target: Target,
    w: jax.Array,
    weights: jax.Array,
    geometry: Geometry,
    op: Monoid,
    join: Callable[[jax.Array, jax.Array], jax.Array],
) -> jax.Array:
    """`join` of the `overlap` of `w` and that of `weights`, which are `repeated` for each window.

    There is one axis, with no gaps. Where it takes just one pass, `join` is a part of that pass.
    """
    (axis,) = geometry.axes
    if not takes_one_pass(axis):
        return join(
            overlap(target, w, geometry, op), _overlap_of_repeated(target, weights, geometry, op)
        )
    only = _Pass(axis.array_axis, geometry.taps_at, axis.step, 1, op)
    pieces = only.pieces(w)

    def band(start: Dim, length: Dim) -> jax.Array:
        # Between the edges all rows have the same weight, so one row of it will do.
        is_inside = start >= pieces - 1 and start + length <= axis.count
        weight = only.band(weights, start, 1 if is_inside else length)
        return join(only.band(w, start, length), weight)

    x = _end_to_end(only.in_bands(w, band), only, axis.array_axis, has_added=pieces > 1)
    return unpad_axis(_ended(x, axis), axis)


def _ended(x: jax.Array, axis: Axis) -> jax.Array:
    """`x` at its padded length, with 0 past the last window: written in place if it can be."""
    along, spare = axis.array_axis, axis.padded - axis.reach
    if symbolic(spare, x.shape[along]) or spare == 0 or x.shape[along] != axis.padded:
        return cut(cut(x, along, 0, axis.reach), along, 0, axis.padded)
    zeros = jnp.zeros(replaced(x.shape, along, spare), x.dtype)
    # A Python int would be 64 bits wide in `mean_in_doubles`, which `vmap` lowers without x64.
    start = jnp.asarray(axis.reach, index_dtype(axis.padded))
    return lax.dynamic_update_slice_in_dim(x, zeros, start, along)
