"""The edges that the parts of a split axis exchange.

The axis is reshaped to (parts, cells). Each part borrows what it needs from its neighbours, by
rotating thin slices along the axis of parts, which XLA compiles to collective permutes.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax import linear
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import Monoid, cut, positions, split, where
from jaxshape._types.dims import Shape, ceil_div, replaced
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.geometry import Axis


@dataclass(frozen=True)
class _Rotate(linear.LinearOp):
    """A static roll, written as the pattern that XLA's partitioner turns into one permute."""

    axis: int
    shift: int

    def shape(self, shape: Shape) -> Shape:
        return shape

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        seam = -self.shift % x.shape[self.axis]
        pieces = cut(x, self.axis, seam, x.shape[self.axis] - seam), cut(x, self.axis, 0, seam)
        return lax.concatenate(pieces, self.axis)

    def pull(self, place: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return rotate(cotangent, self.axis, -self.shift)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return rotate(x, self.axis + 1, self.shift)


def rotate(x: jax.Array, axis: int, shift: int) -> jax.Array:
    """Roll an axis that may be split over devices."""
    return x if shift % x.shape[axis] == 0 else linear.apply(_Rotate(axis, shift), x)


@dataclass(frozen=True)
class _Skew(linear.LinearOp):
    """From each part `t` along `axis`, the `width` cells from `offset + t * drift` of `length`.

    JAX's own gradient would be a scatter. This one is the opposite skew.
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
            return lax.dynamic_slice_in_dim(
                part, start, self.width, self.axis, allow_negative_indices=False
            )

        starts = self.offset + self.drift * lax.iota(index_dtype(self.length), x.shape[self.axis])
        return jax.vmap(one, (self.axis, 0), self.axis)(x, starts)

    def pull(self, place: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return _skew(cotangent, self.axis, -self.offset, -self.drift, self.length)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return linear.apply(replace(self, axis=self.axis + 1), x)


def _skew(x: jax.Array, axis: int, start: int, drift: int, width: int, value: Any = 0) -> jax.Array:
    """From each part `t` along `axis`, `width` cells from `start + t * drift`."""
    spread = (x.shape[axis] - 1) * drift
    low, length = start + min(spread, 0), width + abs(spread)
    x = cut(x, axis + 1, low, length, value=value)
    return x if drift == 0 else linear.apply(_Skew(axis, start - low, drift, width, length), x)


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
    def halo(self) -> tuple[int, int]:
        """How many cells before and after its own a part needs."""
        offsets = self.first, self.first + (self.parts - 1) * self.drift
        return max(-min(offsets), 0), max(max(offsets) + self.width - self.chunk, 0)

    def neighbours(self, before: int, after: int) -> Iterator[tuple[int, int, int]]:
        """Each distance to a part, with the start and the length of what is needed from it."""
        for hop in range(-ceil_div(before, self.chunk), ceil_div(after, self.chunk) + 1):
            start = max(-before - hop * self.chunk, 0)
            yield hop, start, min(after + (1 - hop) * self.chunk, self.chunk) - start

    def cells(self, rank: int) -> jax.Array:
        """For each part, the cell of the whole axis at each of its `width` positions."""
        position = self.axis.position
        dtype = index_dtype(self.parts * self.count * self.axis.step + self.width)
        part = positions(rank, position, self.parts).astype(dtype) * (self.count * self.axis.step)
        return self.first + part + positions(rank, position + 1, self.width).astype(dtype)

    def inside(self, rank: int) -> jax.Array:
        """Which of `cells` are not padding."""
        cells = self.cells(rank)
        return (cells >= self.axis.crop[0]) & (cells < self.axis.length - self.axis.crop[1])

    @property
    def local(self) -> Axis:
        """The windows of one part."""
        return replace(self.axis.after_padding(), length=self.width, count=self.count)

    @property
    def pads_itself(self) -> bool:
        """Whether parts can make the padding from what they borrow."""
        axis = self.axis
        if not axis.copies:
            return True
        short = max(axis.pad) + axis.back < axis.length and axis.crop == (0, 0)
        return short and (axis.mode != "wrap" or axis.length % self.parts == 0)


def fetch(x: jax.Array, partition: Partition, fill: Any) -> jax.Array:
    """The padded cells that each part's windows span."""
    axis, chunk, parts = partition.axis, partition.chunk, partition.parts
    position, length, low, high = axis.position, axis.length, axis.pad[0], partition.overhang
    (before, after), mode = partition.halo, axis.mode
    copied = axis.copies and mode != "wrap"
    if copied:  # the end parts also need the cells that the padding copies
        before = max(before, (parts - 1) * chunk - (length - 1 - high))
        after = max(after, low + 1 - chunk)
    x = split(cut(x, position, 0, parts * chunk), position, parts, chunk)
    pieces = [
        rotate(cut(x, position + 1, start, count), position, -hop)
        for hop, start, count in partition.neighbours(before, after)
    ]
    frame = lax.concatenate(pieces, position + 1)
    x = _skew(frame, position, before + partition.first, partition.drift, partition.width)
    if not axis.copies and (low or high or axis.crop[1]):
        return where(partition.inside(x.ndim), x, 0 if fill is None else fill)
    if not copied:
        return x
    cells = partition.cells(x.ndim)
    for end, outside, side in (0, cells < 0, -1), (length - 1, cells >= length, 1):
        if mode == "edge":
            source = _skew(frame, position, before + end, -chunk, 1)
        else:
            # Cell c shows cell `mirror - c`, so read the reversed frame.
            mirror = 2 * end + side * (mode == "symmetric")
            start = frame.shape[position + 1] - 1 - (before + mirror - partition.first)
            flipped = lax.rev(frame, (position + 1,))
            source = _skew(flipped, position, start, partition.drift + 2 * chunk, partition.width)
        x = jnp.where(outside, source, x)
    return x


def deposit(x: Any, partition: Partition, op: Monoid) -> Any:
    """The adjoint of `fetch`, on a pytree: hand each part's edges to the parts that own them."""
    position, chunk = partition.axis.position, partition.chunk
    before, after = partition.halo

    def framed(y: jax.Array, identity: Any) -> jax.Array:
        y, start = where(partition.inside(y.ndim), y, identity), -before - partition.first
        return _skew(y, position, start, -partition.drift, before + chunk + after, identity)

    def sent(hop: int, start: int, count: int, frame: jax.Array, identity: Any) -> jax.Array:
        edge = rotate(cut(frame, position + 1, before + hop * chunk + start, count), position, hop)
        return cut(edge, position + 1, -start, chunk, value=identity)

    frames = jax.tree.map(framed, x, op.identity)
    pieces = (
        jax.tree.map(functools.partial(sent, *neighbour), frames, op.identity)
        for neighbour in partition.neighbours(before, after)
    )
    return joined(functools.reduce(op.combine, pieces), position, partition.axis.length)


def joined(x: Any, position: int, length: int) -> Any:
    """The parts at `position` as one axis, of at most `length`, in each leaf of `x`."""

    def one(y: jax.Array) -> jax.Array:
        y = lax.collapse(y, position, position + 2)
        return cut(y, position, 0, min(length, y.shape[position]))

    return jax.tree.map(one, x)
