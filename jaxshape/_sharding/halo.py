"""The edges that the parts of a split axis exchange.

The axis is reshaped to (parts, cells). Each part borrows its halo from its neighbours, by rotating
thin slices along the axis of parts, which XLA compiles to collective permutes. For windows of 3 on
8 cells in two parts, with "same" padding:

    part 0    . [0 1 2 3] 4
    part 1    3 [4 5 6 7] .
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxshape._core.arrays import cut, dynamic_cut, iota, split, where
from jaxshape._geometry.pad_modes import CopiedEnds, copied_ends
from jaxshape._geometry.types import Axis
from jaxshape._jax import ops
from jaxshape._jax.lowering import Target
from jaxshape._types.dims import Shape, ceil_div, replaced
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.values import Fill

# An array, or a pytree of them.
State = TypeVar("State")


@dataclass(frozen=True)
class _Rotate(ops.LinearOp):
    """A static roll, written as the pattern that XLA's partitioner turns into one permute."""

    axis: int
    shift: int

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        seam = -self.shift % x.shape[self.axis]
        pieces = cut(x, self.axis, seam, x.shape[self.axis] - seam), cut(x, self.axis, 0, seam)
        return lax.concatenate(pieces, self.axis)

    def pull(self, operand: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return rotate(cotangent, self.axis, -self.shift)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return rotate(x, self.axis + 1, self.shift)


def rotate(x: jax.Array, axis: int, shift: int) -> jax.Array:
    """Roll an axis that may be split over devices."""
    return x if shift % x.shape[axis] == 0 else ops.apply(_Rotate(axis, shift), x)


@dataclass(frozen=True)
class _Drift(ops.LinearOp):
    """From each part `t` along `axis`, the `width` cells from `offset + t * drift` of `length`.

    JAX's own gradient would be a scatter. This one is the opposite drift.
    """

    axis: int
    offset: int
    drift: int
    width: int
    length: int

    def shape(self, shape: Shape) -> Shape:
        return replaced(shape, self.axis + 1, self.width)

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        def one(part: jax.Array, start: jax.Array) -> jax.Array:
            return dynamic_cut(part, self.axis, start, self.width)

        starts = self.offset + self.drift * lax.iota(index_dtype(self.length), x.shape[self.axis])
        return jax.vmap(one, (self.axis, 0), self.axis)(x, starts)

    def pull(self, operand: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return _drifting(cotangent, self.axis, -self.offset, -self.drift, self.length)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return ops.apply(replace(self, axis=self.axis + 1), x)


def _drifting(
    x: jax.Array, axis: int, start: int, drift: int, width: int, value: ArrayLike = 0
) -> jax.Array:
    """From each part `t` along `axis`, `width` cells from `start + t * drift`."""
    spread = (x.shape[axis] - 1) * drift
    low, length = start + min(spread, 0), width + abs(spread)
    x = cut(x, axis + 1, low, length, value=value)
    return x if drift == 0 else ops.apply(_Drift(axis, start - low, drift, width, length), x)


class _Neighbour(NamedTuple):
    """From the part that is `hop` further on, `cells` cells from `start`."""

    hop: int
    start: int
    cells: int


@dataclass(frozen=True)
class Partition:
    """`axis` as `parts` parts. Each holds `chunk` cells and `count` windows, which span `width`."""

    axis: Axis
    parts: int

    @property
    def chunk(self) -> int:
        return ceil_div(self.axis.length, self.parts)

    @property
    def count(self) -> int:
        return ceil_div(self.axis.count, self.parts)

    @property
    def width(self) -> int:
        return (self.count - 1) * self.axis.step + self.axis.extent

    @property
    def drift(self) -> int:
        """How much further each part's windows start from its own cells than the last one's."""
        return self.count * self.axis.step - self.chunk

    @property
    def first(self) -> int:
        """The cell, negative in the padding, at which the first window starts."""
        return self.axis.crop[0] - self.axis.pad[0]

    @property
    def overhang(self) -> int:
        """How far the last window ends past the last cell."""
        return max(self.first + self.axis.reach - self.axis.length, 0)

    @property
    def padding(self) -> CopiedEnds:
        """The cells that the windows' padding copies."""
        return copied_ends(self.axis.mode, self.axis.length, self.axis.pad[0], self.overhang)

    @property
    def halo(self) -> tuple[int, int]:
        """How many cells before and after its own a part needs."""
        offsets = self.first, self.first + (self.parts - 1) * self.drift
        return max(-min(offsets), 0), max(max(offsets) + self.width - self.chunk, 0)

    def neighbours(self, before: int, after: int) -> Iterator[_Neighbour]:
        """What a part needs of each, itself too, for so many cells around its own."""
        for hop in range(-ceil_div(before, self.chunk), ceil_div(after, self.chunk) + 1):
            start = max(-before - hop * self.chunk, 0)
            stop = min(after + (1 - hop) * self.chunk, self.chunk)
            yield _Neighbour(hop, start, stop - start)

    def cells(self, rank: int) -> jax.Array:
        """For each part, the cell of the whole axis at each of its `width` cells."""
        along = self.axis.array_axis
        dtype = index_dtype(self.parts * self.count * self.axis.step + self.width)
        part = iota(rank, along, self.parts).astype(dtype) * (self.count * self.axis.step)
        return self.first + part + iota(rank, along + 1, self.width).astype(dtype)

    def inside(self, rank: int) -> jax.Array:
        """Which of `cells` are not padding."""
        cells = self.cells(rank)
        return (cells >= self.axis.crop[0]) & (cells < self.axis.length - self.axis.crop[1])

    @property
    def local(self) -> Axis:
        """The windows of one part."""
        return replace(self.axis.after_padding(), length=self.width, count=self.count)

    @property
    def wraps(self) -> bool:
        """Whether the padding is the other end of the axis, which a rotation brings by itself."""
        return self.axis.ring == self.axis.length and self.axis.length % self.parts == 0

    @property
    def pads_itself(self) -> bool:
        """Whether parts can make the padding from what they borrow."""
        axis = self.axis
        if not axis.copies:
            return True
        low, high = axis.pad[0] + axis.back, axis.pad[1] + axis.back
        if max(low, high) >= axis.length or axis.crop != (0, 0):
            return False
        if axis.ring == axis.length:
            return self.wraps
        # Each end must repeat one cell, or be a mirror image.
        ends = copied_ends(axis.mode, axis.length, low, high)
        return all(len(end) <= 1 and all(one.step in (0, -1) for one in end) for end in ends)


def _with_copied_ends(
    x: jax.Array, frame: jax.Array, before: int, partition: Partition
) -> jax.Array:
    """Each part's cells `x`, with the padding that repeats or mirrors an end of the axis.

    `frame` holds each part's own cells and its halo, of which `before` cells come first.

    From one part to the next, the frame moves on by a chunk, and the windows by a chunk and the
    drift. Their mirror image moves as far the other way. So in the reversed frame it drifts by two
    chunks and the drift. An end cell stays put, so in the frame it drifts back by a chunk.
    """
    axis, along = partition.axis, partition.axis.array_axis
    padding, cells = partition.padding, partition.cells(x.ndim)
    for end, start_of_end, outside in (
        (padding.before, -axis.pad[0], cells < 0),
        (padding.after, axis.length, cells >= axis.length),
    ):
        if not end:
            continue
        (copied,) = end  # whose first cell lies at `start_of_end`
        if copied.step == 0:
            copies = _drifting(frame, along, before + copied.first, -partition.chunk, 1)
        else:
            # Cell c shows cell `mirror - c`, so read the reversed frame.
            mirror = copied.first + start_of_end
            start = frame.shape[along + 1] - 1 - (before + mirror - partition.first)
            drift = partition.drift + 2 * partition.chunk
            copies = _drifting(lax.rev(frame, (along + 1,)), along, start, drift, partition.width)
        x = jnp.where(outside, copies, x)
    return x


def fetch(x: jax.Array, partition: Partition, fill: Fill) -> jax.Array:
    """The padded cells that each part's windows span."""
    axis, chunk, parts = partition.axis, partition.chunk, partition.parts
    along, low, high = axis.array_axis, axis.pad[0], partition.overhang
    before, after = partition.halo
    copies_ends = axis.copies and not partition.wraps
    if copies_ends:  # the end parts also need the cells that the padding copies
        for copied in partition.padding.before:
            after = max(after, copied.first + 1 - chunk)
        for copied in partition.padding.after:
            lowest = copied.first + (copied.cells - 1) * copied.step
            before = max(before, (parts - 1) * chunk - lowest)
    x = split(cut(x, along, 0, parts * chunk), along, parts, chunk)
    borrowed = [
        rotate(cut(x, along + 1, neighbour.start, neighbour.cells), along, -neighbour.hop)
        for neighbour in partition.neighbours(before, after)
    ]
    frame = lax.concatenate(borrowed, along + 1)  # (..., parts, before + chunk + after, ...)
    x = _drifting(frame, along, before + partition.first, partition.drift, partition.width)
    if copies_ends:
        return _with_copied_ends(x, frame, before, partition)
    if not axis.copies and (low or high or axis.crop[1]):
        if fill is not None and fill.ndim:  # it varies along other axes, so needs one for the parts
            fill = lax.expand_dims(fill, [along])
        return where(partition.inside(x.ndim), x, fill)
    return x


def deposit(
    state: State,
    partition: Partition,
    join: Callable[[State, State], State],
    identities: Sequence[ArrayLike],
) -> State:
    """The adjoint of `fetch`: hand the edges of each part's `state` to the parts that own them.

    They `join` them to their own. Where a part has nothing, each leaf holds its identity.
    """
    along, chunk = partition.axis.array_axis, partition.chunk
    before, after = partition.halo
    leaves, tree = jax.tree.flatten(state)

    def framed(y: jax.Array, identity: ArrayLike) -> jax.Array:
        y = where(partition.inside(y.ndim), y, identity)
        start, width = -before - partition.first, before + chunk + after
        return _drifting(y, along, start, -partition.drift, width, identity)

    def sent(to: _Neighbour, frame: jax.Array, identity: ArrayLike) -> jax.Array:
        edge = cut(frame, along + 1, before + to.hop * chunk + to.start, to.cells)
        return cut(rotate(edge, along, to.hop), along + 1, -to.start, chunk, value=identity)

    frames = list(map(framed, leaves, identities))
    received = [
        jax.tree.unflatten(tree, map(functools.partial(sent, neighbour), frames, identities))
        for neighbour in partition.neighbours(before, after)
    ]
    return joined(functools.reduce(join, received), along, partition.axis.length)


def joined(x: State, along: int, length: int) -> State:
    """In each leaf of `x`, the axis of parts and the next as one, of at most `length`."""

    def one(y: jax.Array) -> jax.Array:
        y = lax.collapse(y, along, along + 2)
        return cut(y, along, 0, min(length, y.shape[along]))

    return jax.tree.map(one, x)
