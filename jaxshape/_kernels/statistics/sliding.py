"""Reductions over sliding windows, in O(n log size) and without building the windows.

A pass combines a few shifted copies of the array into runs of a few cells. The next pass combines
those into longer runs. Nothing is ever subtracted, so a sum is as exact as a pairwise one, and a
NaN stays in the windows that hold it. Each run counts the cells that are present in it, which is
all that any reduction knows of missing ones.

Each such pass writes the whole array again, which is what a GPU pays for. There, long windows that
lie one cell apart may go by phases: aligned blocks are reduced once, and all later passes but the
last are over those alone.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.fence import end_pass
from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import cut, split, where
from jaxshape._types.dims import Dim, at_least, ceil_div, symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.geometry import Axis, Geometry
from jaxshape._types.statistic import Footprint

# A window of up to this many runs is merged in one pass. A longer one is fastest by fours.
MOST_TERMS, BEST_TERMS = 8, 4
# The stretches of a footprint are merged so many to a pass.
MOST_FUSED = 16
# Blocks at least this long, which no window splits, are reduced as an axis of their own.
LONG_BLOCK = 16
# The length of a block, by phases. Of 2, 4 and 8, this has the lowest estimates on an H100.
PHASES = 4
# Up to this size, a GPU is faster in one pass that reads each cell again from its cache.
MOST_REREADS = 32


class Run(NamedTuple):
    """At each place, the `summary` (a pytree) of a run of `cells`, of which `count` are present.

    `count` is an integer if no cell is missing.
    """

    summary: Any
    count: Any
    cells: int

    @property
    def present(self) -> jax.Array | None:
        """Where it holds any cell, unless that is everywhere."""
        return self.count > 0 if isinstance(self.count, jax.Array) else None


class Reduction(NamedTuple):
    """How to `merge` the summaries of runs, in their order.

    `along` reduces a whole axis of a run, if there is a faster way. `store` ends a pass. Unless
    it `moves`, every cell of a window is its first. `Windows.reduce` sets `phased` from its own,
    which says whether long windows go by phases.
    """

    merge: Callable[[Sequence[Run]], Any]
    along: Callable[[Run, int, int], Any] | None = None
    store: Callable[[Any], Any] = functools.partial(jax.tree.map, end_pass)
    moves: bool = True
    phased: bool = False
    ends_passes: bool = False  # `merge` does so itself, so it takes any number of runs


def pairwise(combine: Callable[[Any, Any], Any]) -> Reduction:
    """The reduction by a function of two summaries, for which missing cells hold an identity."""
    return Reduction(lambda parts: functools.reduce(combine, (part.summary for part in parts)))


SUM = pairwise(lax.add)._replace(along=lambda run, axis, _: lax.reduce_sum(run.summary, (axis,)))


def _each(fn: Callable[[jax.Array], jax.Array], run: Run) -> Run:
    summary, count = jax.tree.map(lambda x: fn(x) if isinstance(x, jax.Array) else x, run[:2])
    return Run(summary, count, run.cells)


def _take(how: Reduction, run: Run, axis: Axis, start: Dim) -> Run:
    """The run at `start` in each window."""

    def one(x: jax.Array) -> jax.Array:
        if x.shape[axis.position] == 1 and axis.count != 0:  # it does not vary here
            return x
        if axis.back == 0:
            return cut(x, axis.position, start, axis.count, axis.step)
        even = cut(x, axis.position, start, axis.count - 1, axis.step)
        return lax.concatenate([even, cut(x, axis.position, start + axis.last, 1)], axis.position)

    return _each(one, run) if how.moves else run


def _at(how: Reduction, run: Run, geometry: Geometry, place: int) -> Run:
    """The run at the row-major `place` in each window."""
    taps = np.unravel_index(place, geometry.sizes)
    starts = [int(tap) * axis.dilation for tap, axis in zip(taps, geometry.axes, strict=True)]

    def axis_by_axis(x: jax.Array) -> jax.Array:
        for axis, start in reversed(list(zip(geometry.axes, starts, strict=True))):
            x = _take(how, Run(x, 1, 1), axis, start).summary
        return x

    def one(x: jax.Array) -> jax.Array:
        # The gradient of a slice is a pad. Axis by axis, XLA would store the first pad for other
        # places to share, so slice all axes at once.
        plain = how.moves and all(starts) and geometry.evenly_spaced
        if not plain or symbolic(*x.shape) or min(x.shape[a] for a in geometry.positions) <= 1:
            return axis_by_axis(x)
        index = [slice(None)] * x.ndim
        for axis, start in zip(geometry.axes, starts, strict=True):
            index[axis.position] = slice(start, start + axis.last + 1, axis.step)
        return x[tuple(index)]

    return _each(one, run)


def _merged(how: Reduction, parts: Sequence[Run]) -> Run:
    if len(parts) == 1:
        return parts[0]
    count = functools.reduce(operator.add, (part.count for part in parts))
    return Run(how.merge(parts), count, sum(part.cells for part in parts))


def _stored(how: Reduction, run: Run) -> Run:
    if not how.moves:
        return run
    count = end_pass(run.count) if isinstance(run.count, jax.Array) else run.count
    return Run(how.store(run.summary), count, run.cells)


def _repeated(how: Reduction, run: Run, times: int) -> Run:
    """`run`, so many `times` in a row."""
    if times == 1:
        return run
    half = _stored(how, _repeated(how, run, times // 2))
    return _merged(how, [half, half] + [run] * (times % 2))


def _terms(size: int, step: int) -> int:
    """How many runs to merge next. A factor of the step also shortens the array."""

    def merit(terms: int) -> tuple[int, int]:
        # What a pass leaves over is merged at the end, which keeps its input in memory.
        return math.gcd(terms, step), 2 * (size % terms == 0) - abs(terms - BEST_TERMS)

    return max(range(MOST_TERMS, 1, -1), key=merit)


def _blocks(how: Reduction, run: Run, axis: Axis, block: int) -> Run:
    """Reduce the first blocks of `run`, as many as the windows of `axis` reach."""
    assert how.along
    x, position = run.summary, axis.position
    if how.moves:
        # XLA copies a slice before it reduces it, so spare blocks are cheaper kept than cut.
        count = (x.shape[position] if x.shape[position] % block == 0 else axis.reach) // block
        x = split(cut(x, position, 0, count * block), position, count, block)
    summary = how.along(run._replace(summary=x), position + 1, block)
    return _stored(how, Run(summary, run.count * block, run.cells * block))


def _has_phases(axis: Axis) -> bool:
    """Whether there are many windows, one cell apart, and too long for one pass."""
    dense = axis.step == 1 and axis.dilation == 1
    return dense and axis.size > MOST_REREADS and bool(at_least(axis.count, 2 * PHASES))


def _interleaved(phases: Sequence[Run], axis: Axis) -> Run:
    """A run for each window of `axis`, taken from each of `phases` in turn."""
    position = axis.position

    def weave(*parts: Any) -> Any:
        if not isinstance(parts[0], jax.Array) or parts[0].shape[position] == 1:
            return parts[0]  # it does not vary here
        woven = lax.collapse(jnp.stack(parts, position + 1), position, position + 2)
        return cut(woven, position, 0, axis.count)

    summary = jax.tree.map(weave, *(phase.summary for phase in phases))
    return Run(summary, weave(*(phase.count for phase in phases)), phases[0].cells)


def _by_phases(how: Reduction, run: Run, axis: Axis) -> Run:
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
    blocks = _slide(how, run, replace(axis, count=rows + whole, size=PHASES, step=PHASES))
    middles = _slide(how, _stored(how, blocks), replace(axis, count=rows + 1, size=whole))
    middles = _stored(how, middles)

    def cells(start: int, stop: int) -> list[Run]:
        each = replace(axis, count=rows, step=PHASES)
        return [_take(how, run, each, cell) for cell in range(start, stop)]

    def windows(phase: int) -> Run:
        block = ceil_div(phase, PHASES)
        head = cells(phase, block * PHASES)
        middle = _take(how, middles, replace(axis, count=rows), block)
        tail = cells((block + whole) * PHASES, phase + axis.size)
        return _merged(how, [*head, middle, *tail])

    if not how.moves:
        return windows(0)
    return _interleaved([windows(phase) for phase in range(PHASES)], axis)


def _slide(how: Reduction, run: Run, axis: Axis) -> Run:
    """Reduce evenly spaced windows of runs."""
    size, dilation = axis.size, axis.dilation
    block = math.gcd(size, axis.step)
    if how.along and run.present is None and dilation == 1 and block >= LONG_BLOCK:
        outer = replace(axis, size=size // block, step=axis.step // block)
        return _slide(how, _blocks(how, run, axis, block), outer)
    if how.phased and _has_phases(axis):
        return _by_phases(how, run, axis)
    parts, done = [], 0
    if size > MOST_TERMS:
        terms = _terms(size, axis.step)
        groups = size // terms
        step = math.gcd(axis.step, terms * dilation)
        outer = replace(
            axis, size=groups, step=axis.step // step, dilation=terms * dilation // step
        )
        inner = replace(axis, count=outer.reach, size=terms, step=step)
        parts, done = [_slide(how, _stored(how, _slide(how, run, inner)), outer)], groups * terms
    return _merged(how, parts + [_take(how, run, axis, j * dilation) for j in range(done, size)])


def _along_axis(how: Reduction, run: Run, axis: Axis) -> Run:
    if axis.repeats != (0, 0):
        bare, (before, after) = replace(axis, repeats=(0, 0)), axis.repeats
        parts = [_along_axis(how, run, bare)]
        if before:
            first = _along_axis(how, run, replace(bare, size=axis.period))
            parts.insert(0, _repeated(how, first, before))
        if after:
            parts.append(_repeated(how, _take(how, run, axis, axis.extent - 1), after))
        return _merged(how, parts)
    even = _slide(how, run, replace(axis, count=axis.count - (axis.back != 0), back=0))
    if axis.back == 0 or not how.moves:
        return even
    end = _take(how, run, Axis(axis.position, axis.length, axis.extent), axis.last)
    last = _slide(how, end, replace(axis, count=1, back=0))

    def join(body: Any, tail: Any) -> Any:
        if not isinstance(body, jax.Array):
            return body
        body = jnp.broadcast_to(body, Geometry((axis,), 0).put(body.shape, (axis.count - 1,)))
        return lax.concatenate([body, tail], axis.position)

    summary, count = jax.tree.map(join, even[:2], last[:2])
    return Run(summary, count, even.cells)


def _stretches(geometry: Geometry, footprint: Sequence[bool]) -> list[tuple[int, int]]:
    """The first cell and the length of each unbroken stretch of the footprint, row by row."""
    rows = np.pad(np.reshape(footprint, (-1, geometry.sizes[-1])), ((0, 0), (0, 1)))
    edges = np.flatnonzero(np.diff(rows.ravel(), prepend=False)).reshape(-1, 2)
    return [(int(a - a // rows.shape[1]), int(b - a)) for a, b in edges]


def _powers_of_two(size: int) -> list[int]:
    """Those that add up to `size`, from the largest."""
    return [2**bit for bit in reversed(range(size.bit_length())) if size >> bit & 1]


def _by_stretches(how: Reduction, run: Run, geometry: Geometry, footprint: Sequence[bool]) -> Run:
    """Slide runs along the last axis, then merge each stretch of the footprint from those.

    Each length of run is a whole array. So if stretches have many lengths, as in a disk, they are
    made up of powers of two.
    """
    last, found = geometry.axes[-1], _stretches(geometry, footprint)
    lengths = {size for _, size in found}
    by_powers = len(lengths) > max(lengths).bit_length()

    @functools.cache
    def slid(size: int) -> Run:
        if size == 1:
            return run
        count = last.reach - (size - 1) * last.dilation
        axis = replace(last, count=count, size=size, step=1, back=0)
        if by_powers:
            halves = replace(axis, size=2, dilation=size // 2 * last.dilation)
            return _stored(how, _slide(how, slid(size // 2), halves))
        return _stored(how, _slide(how, run, axis))

    pieces = []
    for start, size in found:
        for length in _powers_of_two(size) if by_powers else [size]:
            pieces.append((start, length))
            start += length
    parts: list[Run] = []
    for (start, size), (stop, _) in itertools.pairwise([*pieces, (math.prod(geometry.sizes), 0)]):
        # A part's `cells` span the gap up to the next, so that they add up to places in the window.
        part = _at(how, slid(size)._replace(cells=stop - start), geometry, start)
        full = len(parts) == MOST_FUSED and not how.ends_passes
        parts = [_stored(how, _merged(how, parts)), part] if full else [*parts, part]
    return _merged(how, parts)


class Windows(NamedTuple):
    """The windows of a padded array, and which of their cells count."""

    geometry: Geometry
    footprint: Footprint = None
    present: jax.Array | None = None
    phased: bool = False

    @property
    def cells(self) -> int:
        """How many cells a window holds when none is missing."""
        return sum(self.footprint) if self.footprint else self.geometry.cells

    @property
    def start(self) -> int:
        """The place in a window of its first cell that counts."""
        return self.footprint.index(True) if self.footprint else 0

    def cell(self, x: jax.Array, place: int) -> jax.Array:
        """The cell of `x` at the row-major `place` in each window."""
        return _at(pairwise(lax.add), Run(x, 1, 1), self.geometry, place).summary

    def reduce(self, how: Reduction, summary: Any) -> Run:
        """Reduce each window of `summary`, in row-major order."""
        how, run = how._replace(phased=self.phased), Run(summary, 1, 1)
        if self.present is not None:
            small = jnp.uint8 if self.cells < 2**8 else jnp.uint16
            count = self.present.astype(small if self.cells < 2**16 else index_dtype(self.cells))
            run = run._replace(count=count)
        if self.footprint:
            return _by_stretches(how, run, self.geometry, self.footprint)
        for axis in reversed(self.geometry.axes):
            run = _along_axis(how, _stored(how, run) if run.cells > 3 else run, axis)
        return run

    def masked(self, x: jax.Array, value: Any) -> jax.Array:
        """`x`, with `value` where a cell is missing."""
        return x if self.present is None else where(self.present, x, value)

    def total(self, x: jax.Array) -> jax.Array:
        """The sum of the cells of `x` that are present in each window."""
        return self.reduce(SUM, self.masked(x, 0)).summary

    def counts(self) -> Any:
        """How many cells are present in each window."""
        return self.reduce(Reduction(lambda parts: None), None).count

    def phased_on_gpu(self, work: Callable[..., Any], *arrays: Any) -> Any:
        """`work(self, *arrays)`, by phases where they pay."""
        # A stand-in has no transpose for integers, which `jax.linear_transpose` may ask for.
        floats = all(jnp.issubdtype(x.dtype, jnp.inexact) for x in jax.tree.leaves(arrays))
        if not floats or not any(map(_has_phases, self.geometry.axes)):
            return work(self, *arrays)
        geometry, footprint = self.geometry, self.footprint  # nothing traced may be closed over

        def plain(present: jax.Array | None, *given: Any) -> Any:
            return work(Windows(geometry, footprint, present), *given)

        def real(target: Target, present: jax.Array | None, *given: Any) -> Any:
            return work(Windows(geometry, footprint, present, phased=target.gpu), *given)

        return stand_in(plain, real, self.present, *arrays, transposes=True)
