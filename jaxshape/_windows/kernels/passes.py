"""Overlap-add along one axis, with no scatter and no loop.

Cut each window into pieces of one step. Piece `j` of window `i` lands on row `i + j` of the result,
so add the pieces with a shift of whole rows. For windows a, b and c, of two pieces each:

    a0   b0   c0   .
    .    a1   b1   c1

Longer windows take several such passes, each of which leaves shorter windows with the same step. A
pass reads its input once, in order, so the cost is about one read of the windows, and the program
grows with the logarithm of `size / step`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, pad, split, spread, where
from jaxshape._core.monoids import Monoid
from jaxshape._geometry.types import Axis
from jaxshape._jax.fences import end_pass
from jaxshape._types.dims import Dim, at_least, ceil_div, rough, symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._windows.kernels.coverage import modular_product

# How many pieces a pass adds. At 4, windows of 16 steps take 1.5 times as long. With no limit,
# those of 256 steps take 3 times.
MOST_PIECES = 16
# A window of more steps than this is long. `_adds_neighbours_first` says when groups of so many
# neighbours are added first. Otherwise, windows of 200, one cell apart, take 2.2 times as long.
LONG_WINDOW, NEIGHBOURS = 32, 8
# With fewer long windows than this for each step of their length, the edges cost more than the rows
# between. Without their neighbours, 168 windows of 128 steps take 2.6 times as long.
LEAST_WINDOWS_PER_STEP = 16
# Rows at least this long are transposed on their own, and not while they are added. Otherwise,
# windows of 512 by 256, with 64 channels, take 2.9 times as long.
LONG_ROW = 16
# But not two pieces of fewer cells than this, channels included, which stay in a cache. Transposed
# on their own, windows of 32 by 16, with 128 channels, take twice as long.
LARGE_PIECE = 2**13


class _Pieces(NamedTuple):
    """Cut axis `taps` into pieces of `width`, and add piece `j` moved by `j * lag` along `rows`.

    Two pieces of [a b c d] are [a b] and [c d], or `in_turns`, [a c] and [b d].
    """

    rows: int
    taps: int
    width: int
    lag: int
    monoid: Monoid
    in_turns: bool = False

    def pieces(self, w: jax.Array) -> int:
        return ceil_div(w.shape[self.taps], self.width)

    def rows_of_sum(self, w: jax.Array, start: Dim, length: Dim) -> jax.Array:
        """So many rows of the sum."""
        pieces, identity = self.pieces(w), self.monoid.identity

        def piece(j: int) -> jax.Array:
            shifted = cut(w, self.rows, start - j * self.lag, length, value=identity)
            if self.in_turns:
                return cut(shifted, self.taps, j, self.width, pieces, identity)
            return cut(shifted, self.taps, j * self.width, self.width, 1, identity)

        # Each piece is widened by itself. XLA:CPU would store a cast that many pieces share.
        widened = (self.monoid.widened(piece(j)) for j in range(pieces))
        return functools.reduce(self.monoid.combine, widened)

    def stretches(self, w: jax.Array) -> list[tuple[Dim, Dim]]:
        """The start and the length of each stretch of the sum's rows that goes by itself."""
        count, margin = w.shape[self.rows], (self.pieces(w) - 1) * self.lag
        if margin == 0 or not at_least(count, margin):
            return [(0, count + margin)]
        # Between the edges every piece is present, so the hot loop has no bounds to test. In one
        # stretch, windows of 16 take 1.8 times as long.
        return [(0, margin), (margin, count - margin), (count, margin)]

    def added(self, w: jax.Array) -> jax.Array:
        """The whole sum."""
        return lax.concatenate([self.rows_of_sum(w, *one) for one in self.stretches(w)], self.rows)


def _adds_neighbours_first(count: Dim, size: int, step: int) -> bool:
    """Whether that pays: if pieces of whole windows would be mostly edges, or single cells."""
    if symbolic(count) or count <= MOST_PIECES:  # one pass takes so few
        return False
    steps = ceil_div(size, step)
    if steps <= LONG_WINDOW:
        return count < steps
    return step == 1 or count < LEAST_WINDOWS_PER_STEP * steps


def _joins_in_own_pass(w: jax.Array, rows: int, taps: int, pieces: int) -> bool:
    """Whether the rows of a sum are laid end to end once it is stored, and not as it is made."""
    row = w.shape[taps]
    if row == 1:
        return taps < rows
    between = math.prod(w.shape[min(rows, taps) + 1 : max(rows, taps)])
    if between == 1:  # so nothing is transposed
        return True
    stays_in_cache = pieces == 2 and not at_least(row * between, LARGE_PIECE)
    return bool(at_least(row, LONG_ROW)) and not stays_in_cache


def _end_to_end(
    w: jax.Array, last: _Pieces, pieces: int, axis: Axis, length: Dim, gap: int = 1
) -> jax.Array:
    """The rows that the `last` pass left, one step long each, as `length` cells, `gap` apart."""
    along = axis.array_axis
    is_stored = pieces > 1 and _joins_in_own_pass(w, last.rows, last.taps, pieces)
    if is_stored:
        w = end_pass(w)
    x = lax.collapse(jnp.moveaxis(w, (last.rows, last.taps), (along, along + 1)), along, along + 2)
    x = pad(x, along, 0, 0, last.monoid.identity, gap - 1)
    x = cut(cut(x, along, 0, axis.reach), along, 0, length)
    # With no fixed layout, XLA:CPU copies the sum of a mono signal, and takes twice as long.
    return end_pass(x) if pieces > 1 and not is_stored else x


def _regular(w: jax.Array, axis: Axis, taps: int, monoid: Monoid, length: Dim) -> jax.Array:
    """Overlap evenly spaced windows. Cell `j` of window `i` lands at `i * step + j * dilation`.

    One of the step and the dilation divides the other. The result has `length` cells, of which
    those past the last window are 0.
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
        w = end_pass(_Pieces(taps, rows, width, step, monoid, in_turns=True).added(w))
        step *= ceil_div(count, width)
    # The two axes have the same role, so cut up whichever gives fewer pieces.
    count, size = w.shape[rows], w.shape[taps]
    if not symbolic(count) and ceil_div(count, dilation) < ceil_div(size, step):
        rows, taps, step, dilation = taps, rows, dilation, step
    while (pieces := ceil_div(w.shape[taps], step)) > MOST_PIECES:
        steps_per_piece = ceil_div(pieces, MOST_PIECES)
        w = _Pieces(rows, taps, steps_per_piece * step, steps_per_piece * dilation, monoid).added(w)
        w = end_pass(w)
    last = _Pieces(rows, taps, step, dilation, monoid)
    return _end_to_end(last.added(w), last, pieces, axis, length, gap)


def in_one_pass(axis: Axis) -> bool:
    """Whether the windows overlap evenly, with no gaps, and are of few pieces."""
    is_plain = axis.back == 0 and axis.dilation == 1 and axis.overlapping
    return is_plain and ceil_div(axis.size, axis.step) <= min(MOST_PIECES, rough(axis.count))


def with_weights(
    join: Callable[[jax.Array, jax.Array], jax.Array],
    w: jax.Array,
    weights: jax.Array,
    axis: Axis,
    taps: int,
    monoid: Monoid,
) -> jax.Array:
    """`join` of the padded overlaps of `w` and of `weights`, for an axis that goes `in_one_pass`.

    All windows have the same weights. Joined afterwards, a mean of frames takes 1.7 times as long.
    """
    only = _Pieces(axis.array_axis, taps, axis.step, 1, monoid)
    stretches, found = only.stretches(w), []
    for k, (start, length) in enumerate(stretches):
        is_between_edges = k == 1  # where all rows have the same weight, so one will do
        weight = only.rows_of_sum(weights, start, 1 if is_between_edges else length)
        found.append(join(only.rows_of_sum(w, start, length), weight))
    return _end_to_end(lax.concatenate(found, only.rows), only, only.pieces(w), axis, axis.padded)


def is_scattered(axis: Axis) -> bool:
    """Whether the gaps in and between windows are best not made: they are vast, or out of step."""
    axis = axis.simplified()
    gap = math.gcd(axis.step, axis.dilation)
    return axis.sparse or (axis.count != 1 and gap not in (axis.step, axis.dilation))


def _by_remainders(w: jax.Array, axis: Axis, taps: int, monoid: Monoid) -> jax.Array:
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
    w = split(cut(w, taps, 0, size * few_taps, value=monoid.identity), taps, size, few_taps)
    w = split(cut(w, rows, 0, count * few_rows, value=monoid.identity), rows, count, few_rows)
    blocks = count + size - 1
    w = _regular(w, Axis(rows, blocks, count, size), taps + 1, monoid, blocks)
    # (..., blocks, few_rows, ..., few_taps, ...) becomes (..., blocks * few_rows * few_taps, ...).
    w = lax.collapse(jnp.moveaxis(w, taps + 1, rows + 2), rows, rows + 3)

    # Solve cell = gap * (row * step + tap * dilation + block * step * dilation).
    cell = lax.iota(index_dtype(axis.padded), axis.kept) + axis.pad[0]
    row = modular_product(cell // gap % dilation, pow(step, -1, dilation), dilation)
    rest = (cell // gap - jnp.minimum(row, few_rows - 1) * step) // dilation
    block, tap = rest // step, rest % step
    hit = (cell % gap == 0) & (row < few_rows) & (tap < few_taps)
    hit &= (block >= 0) & (block < blocks)
    index = jnp.where(hit, (block * few_rows + row) * few_taps + tap, 0)
    return where(
        spread(hit, w.ndim, [rows]), jnp.take(w, index, rows, mode="clip"), monoid.identity
    )


def overlap_axis(w: jax.Array, axis: Axis, taps: int, monoid: Monoid) -> jax.Array:
    """The `kept` cells of a scattered axis, and the padded ones of any other."""
    along, scattered = axis.array_axis, is_scattered(axis)
    if axis.back == 0:
        if scattered:
            return _by_remainders(w, axis, taps, monoid)
        return _regular(w, axis, taps, monoid, axis.padded)
    even, single = replace(axis, count=axis.count - 1, back=0), replace(axis, count=1, back=0)
    body, last = cut(w, along, 0, even.count), cut(w, along, even.count, 1)
    if scattered:
        moved = replace(single, pad=(axis.pad[0] - axis.last, axis.pad[1] + axis.last))
        return monoid.combine(
            _by_remainders(body, even, taps, monoid), _by_remainders(last, moved, taps, monoid)
        )
    body = _regular(body, even, taps, monoid, even.reach)
    last = _regular(last, single, taps, monoid, single.reach)
    return monoid.combine(  # the last window ends at the edge
        cut(body, along, 0, axis.padded, value=monoid.identity),
        cut(last, along, -axis.last, axis.padded, value=monoid.identity),
    )
