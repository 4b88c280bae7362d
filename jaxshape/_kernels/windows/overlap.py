"""Overlap-add with no scatter and no loop.

Each window is cut into a few pieces, and the pieces are added with a shift of whole windows. That
leaves shorter windows with the same step. Once they are one step long, they are the result. A pass
reads its input once, in order, so the cost is about one read of the windows, and the program grows
with the logarithm of `size / step`.

A GPU does it all in one kernel: with a term for each cell of a small window, or else by `skew`.
"""

import functools
import itertools
import math
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import end_pass
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import Monoid, along, cut, pad, scalar, split, where
from jaxshape._kernels.basics.integers import times
from jaxshape._kernels.windows import skew
from jaxshape._kernels.windows.padding import unpad_axis
from jaxshape._types.dims import Dim, at_least, ceil_div, replaced, symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.geometry import Axis, Geometry

# How many pieces a pass adds. Single cells share cache lines, so they may be twice as many.
MOST_PIECES = 16
# Windows one cell apart, and longer than this, are first added to so many neighbours.
LONG_WINDOW, NEIGHBOURS = 256, 8
# Rows at least this long are transposed faster on their own than while they are added.
LONG_ROW = 16
# On a GPU, windows of so few cells are added tap by tap. That takes no transpose, as `skew` may.
FEW_TAPS = 32


def _add_pieces(
    w: jax.Array, rows: int, taps: int, width: int, lag: int, op: Monoid, woven: bool = False
) -> jax.Array:
    """Cut axis `taps` into pieces of `width`, and add piece `j` moved by `j * lag` along `rows`.

    A piece is a run of cells. If `woven`, the pieces take the cells in turns instead.
    """
    count, pieces = w.shape[rows], ceil_div(w.shape[taps], width)
    halo, (apart, stride) = (pieces - 1) * lag, (1, pieces) if woven else (width, 1)

    def band(start: Dim, length: Dim) -> jax.Array:
        moved = (cut(w, rows, start - j * lag, length, value=op.identity) for j in range(pieces))
        terms = (cut(y, taps, j * apart, width, stride, op.identity) for j, y in enumerate(moved))
        return functools.reduce(op.combine, terms)

    if halo == 0 or not at_least(count, halo):
        return band(0, count + halo)
    # Between the edges every piece is present, so the hot loop has no bounds to test.
    return lax.concatenate([band(0, halo), band(halo, count - halo), band(count, halo)], rows)


def _long(count: Dim, size: int, step: int) -> bool:
    """Whether windows too many for one pass are also long, for their number or their step."""
    if symbolic(count) or count <= MOST_PIECES:
        return False
    return count < ceil_div(size, step) or (step == 1 and size > LONG_WINDOW)


def _regular(w: jax.Array, axis: Axis, taps: int, op: Monoid) -> jax.Array:
    """Overlap evenly spaced windows. Cell `j` of window `i` lands at `i * step + j * dilation`.

    One of the step and the dilation divides the other.
    """
    rows = axis.position
    dilation = axis.dilation if axis.size > 1 else 1
    step = axis.step if axis.count != 1 else axis.size * dilation
    gap = math.gcd(step, dilation)
    step, dilation = step // gap, dilation // gap
    # Add long windows to their neighbours first: such small shifts leave most of a row edge-free.
    while dilation == 1 and _long(count := w.shape[rows], w.shape[taps], step):
        width = ceil_div(count, NEIGHBOURS)
        w = end_pass(_add_pieces(w, taps, rows, width, step, op, woven=True))
        step *= ceil_div(count, width)
    # The two axes play the same part, so cut up whichever gives fewer pieces.
    count, size = w.shape[rows], w.shape[taps]
    if not symbolic(count) and ceil_div(count, dilation) < ceil_div(size, step):
        rows, taps, step, dilation = taps, rows, dilation, step
    most = 2 * MOST_PIECES if step == 1 else MOST_PIECES
    while (blocks := ceil_div(w.shape[taps], step)) > most:
        per_piece = ceil_div(blocks, most)
        w = end_pass(_add_pieces(w, rows, taps, per_piece * step, per_piece * dilation, op))
    w = _add_pieces(w, rows, taps, step, dilation, op)
    between = w.shape[min(rows, taps) + 1 : max(rows, taps)]
    short = step < LONG_ROW and any(length != 1 for length in between)
    alone = taps < rows if step == 1 else not short
    w = end_pass(w) if blocks > 1 and alone else w
    w = jnp.moveaxis(w, (rows, taps), (axis.position, axis.position + 1))
    w = lax.collapse(w, axis.position, axis.position + 2)
    w = end_pass(w) if blocks > 1 and not alone else w
    return pad(w, axis.position, 0, 0, op.identity, gap - 1)


def _interlaced(axis: Axis) -> bool:
    """Whether the gaps in and between windows are best not made: they are vast, or out of step."""
    axis = axis.simplified()
    gap = math.gcd(axis.step, axis.dilation)
    return axis.sparse or (axis.count != 1 and gap not in (axis.step, axis.dilation))


def _by_remainders(w: jax.Array, axis: Axis, taps: int, op: Monoid) -> jax.Array:
    """Overlap evenly spaced windows at any step and dilation, and give the `kept` cells alone.

    With no common factor in the two, cells meet only where windows are a multiple of the dilation
    apart, and taps the same multiple of the step. So those multiples overlap as plain windows do.
    Then each cell of the result looks up the one pair of remainders that can reach it.
    """
    axis, rows = axis.simplified(), axis.position
    gap = math.gcd(axis.step, axis.dilation)
    step, dilation = axis.step // gap, axis.dilation // gap
    few_rows = dilation if symbolic(axis.count) else min(dilation, axis.count)
    few_taps = min(step, axis.size)
    count, size = ceil_div(axis.count, few_rows), ceil_div(axis.size, few_taps)
    w = split(cut(w, taps, 0, size * few_taps, value=op.identity), taps, size, few_taps)
    w = split(cut(w, rows, 0, count * few_rows, value=op.identity), rows, count, few_rows)
    w = _regular(w, Axis(rows, count + size - 1, count, size), taps + 1, op)
    w = lax.collapse(jnp.moveaxis(w, taps + 1, rows + 2), rows, rows + 3)

    cell = lax.iota(index_dtype(axis.padded), axis.kept) + axis.pad[0]
    row = times(cell // gap % dilation, pow(step, -1, dilation), dilation)
    rest = (cell // gap - jnp.minimum(row, few_rows - 1) * step) // dilation
    block, tap = rest // step, rest % step
    hit = (cell % gap == 0) & (row < few_rows) & (tap < few_taps)
    hit &= (block >= 0) & (block < count + size - 1)
    index = jnp.where(hit, (block * few_rows + row) * few_taps + tap, 0)
    return where(along(hit, w.ndim, [rows]), jnp.take(w, index, rows, mode="clip"), op.identity)


def _overlap_axis(w: jax.Array, axis: Axis, taps: int, op: Monoid) -> jax.Array:
    """The `kept` cells of an interlaced axis; of any other, the padded ones up to its reach."""
    position, interlaced = axis.position, _interlaced(axis)
    evenly = _by_remainders if interlaced else _regular
    if axis.back == 0:
        return evenly(w, axis, taps, op)
    even, single = replace(axis, count=axis.count - 1, back=0), replace(axis, count=1, back=0)
    body = evenly(cut(w, position, 0, even.count), even, taps, op)
    w = cut(w, position, even.count, 1)
    if interlaced:
        moved = replace(single, pad=(axis.pad[0] - axis.last, axis.pad[1] + axis.last))
        return op.combine(body, evenly(w, moved, taps, op))
    return op.combine(
        cut(body, position, 0, axis.reach, value=op.identity),
        cut(evenly(w, single, taps, op), position, -axis.last, axis.reach, value=op.identity),
    )


def _by_taps(w: jax.Array, geometry: Geometry, op: Monoid) -> jax.Array:
    """Overlap evenly spaced windows on every axis at once, with a term for each of their cells."""

    def term(tap: tuple[int, ...]) -> jax.Array:
        cells = w[(slice(None),) * geometry.at + tap]
        config = [(0, 0, 0)] * cells.ndim
        for axis, j in zip(geometry.axes, tap, strict=True):
            before, after = j * axis.dilation, (axis.size - 1 - j) * axis.dilation
            config[axis.position] = (before, after, axis.simplified().step - 1)
        return lax.pad(cells, scalar(cells, op.identity), config)

    return functools.reduce(op.combine, map(term, itertools.product(*map(range, geometry.sizes))))


def _abutting(w: jax.Array, geometry: Geometry) -> jax.Array:
    """Lay windows that just touch side by side, in one transpose."""
    at, rank = geometry.at, len(geometry.axes)
    taps = {position: [at + index] for index, position in enumerate(geometry.positions)}
    outer = [*range(at), *range(at + rank, w.ndim)]
    groups = [[a, *taps.get(position, [])] for position, a in enumerate(outer)]
    shape = [math.prod(w.shape[a] for a in group) for group in groups]
    return lax.reshape(end_pass(lax.transpose(w, list(itertools.chain(*groups)))), shape)


def _growth(axis: Axis) -> float:
    """How many times larger overlapping along `axis` makes the array, if it does."""
    if symbolic(axis.count, axis.kept):
        return 1
    return max((axis.kept if _interlaced(axis) else axis.reach) / (axis.count * axis.size), 1)


def _axis_by_axis(w: jax.Array, geometry: Geometry, op: Monoid) -> jax.Array:
    """Overlap each axis in turn, and last of all those that make the array larger."""
    left = list(geometry.axes)
    for axis in reversed(sorted(geometry.axes, key=lambda axis: -_growth(axis))):  # noqa: C413
        w = _overlap_axis(w, axis, geometry.at + left.index(axis), op)
        left.remove(axis)
    return w


def _has_few_taps(target: Target, geometry: Geometry) -> bool:
    """Whether `_by_taps` is the fastest way."""
    axes = geometry.axes
    if not geometry.evenly_spaced:
        return False
    if target.gpu:
        return geometry.cells <= FEW_TAPS and not any(map(_interlaced, axes))
    return len(axes) > 1 and all(axis.step == 1 and axis.size <= 2 for axis in axes)


def _abuts(w: jax.Array, geometry: Geometry) -> bool:
    """Whether `_abutting` is the fastest way."""
    axes = geometry.axes
    touching = all(axis.step == axis.size and axis.dilation == 1 for axis in axes)
    innermost = math.prod(w.shape[geometry.at + len(axes) :]) == 1
    # Rows of 1, 2 or 4 cells are interleaved faster than they are transposed.
    rows = innermost and axes[-1].size not in (1, 2, 4)
    return len(axes) > 1 and geometry.evenly_spaced and touching and rows


def overlap(target: Target, w: jax.Array, geometry: Geometry, op: Monoid) -> jax.Array:
    """Combine windows, and drop the padding. A cell in no window gets the identity, or 0."""
    if _has_few_taps(target, geometry):
        w = _by_taps(w, geometry, op)
    elif target.gpu and geometry.shares and skew.suits(geometry):
        return skew.overlap(w, geometry, op)
    elif _abuts(w, geometry):
        w = _abutting(w, geometry)
    else:
        w = _axis_by_axis(w, geometry, op)
    for axis in geometry.axes:
        if _interlaced(axis):
            w = cut(w, axis.position, -axis.crop[0], axis.length)
        else:
            w = unpad_axis(_ended(w, axis), axis)
    return w


def _ended(x: jax.Array, axis: Axis) -> jax.Array:
    """`x` at its padded length, with 0 past the last window: written in place if it can be."""
    position, spare = axis.position, axis.padded - axis.reach
    if symbolic(spare, x.shape[position]) or spare == 0 or x.shape[position] != axis.padded:
        return cut(cut(x, position, 0, axis.reach), position, 0, axis.padded)
    zeros = jnp.zeros(replaced(x.shape, position, spare), x.dtype)
    return lax.dynamic_update_slice_in_dim(x, zeros, axis.reach, position)
