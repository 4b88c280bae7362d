"""A blend that is right after each tile, so that it needs no consensus and no last division.

After the tile [1 2], with weights of 1, the mean is [1 2 _] and the weight [1 1 0]. The tile [4 6],
a cell further, makes the mean [1 (2 + 4) / 2 6]. A cell that equals the mean leaves it as it is.

None of this has a derivative: the sums of `blending.py` stand in for it.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import cut, spread
from jaxshape._kernels.tiles.batches import corners
from jaxshape._kernels.tiles.blending import (
    Batch,
    cells_at,
    one_by_one,
    updated_at,
    without_margins,
)
from jaxshape._kernels.windows.weights import Factors
from jaxshape._types.blend import Blend
from jaxshape._types.dims import Shape, ceil_div, symbolic
from jaxshape._types.dtypes import cast
from jaxshape._types.geometry import Geometry

# Rows whose length is a multiple of this fall on few of a cache's sets. So those of the weight get
# a cache line more. Without it, 256^3 in tiles of 96^3 takes 1.1 times as long.
CLASHING_ROW, _CACHE_LINE = 256, 16
# LLVM unrolls a row of up to so many cells whole, and a CPU then fetches the next rows early. So a
# row of up to twice that is blended in two strips. Whole, tiles of 160^3 take 1.6 times as long.
UNROLLED_ROW = 112
# But only in tiles of so many cells, which outgrow a core's cache. In strips, tiles of 200 on one
# axis take over twice as long.
LARGE_TILE = 2**18


class Running(NamedTuple):
    """The `mean` of the tiles so far, which starts as 0, and the `weight` of all but the last.

    So a tile first adds the weights of the one before, and then reads them. If it read the weight
    and then changed it, XLA would copy the whole map for each tile.
    """

    mean: jax.Array
    weight: jax.Array


class Counted(NamedTuple):
    """Some `tiles` and their `numbers`. If some may only be fillers, `is_real` tells."""

    tiles: jax.Array
    numbers: jax.Array
    is_real: jax.Array | None


class _Step(NamedTuple):
    """One tile of a batch, where it starts, and where the one before it does."""

    counted: Counted
    corner: jax.Array
    earlier_corner: jax.Array


class _Strip(NamedTuple):
    """Some columns of a tile: its cells from `start` along the array's last axis, or else all."""

    geometry: Geometry  # whose windows have the strip's shape
    start: int

    def corner(self, of_tile: jax.Array, rank: int) -> jax.Array:
        """Where it starts, in an array of `rank`."""
        offsets = [self.start if axis == rank - 1 else 0 for axis in self.geometry.array_axes]
        return of_tile + jnp.array(offsets, of_tile.dtype)

    def of(self, tile: jax.Array) -> jax.Array:
        """Its cells of `tile`."""
        width = self.geometry.put(tile.shape, self.geometry.sizes)[-1]
        return cut(tile, tile.ndim - 1, self.start, width)


def _strips(target: Target, geometry: Geometry, rank: int) -> list[_Strip]:
    """Those in which a tile is blended into an array of `rank`."""
    row = next((axis for axis in geometry.axes if axis.array_axis == rank - 1), None)
    is_large = target.cpu and geometry.cells >= LARGE_TILE
    if not is_large or row is None or not UNROLLED_ROW < row.size <= 2 * UNROLLED_ROW:
        return [_Strip(geometry, 0)]
    middle = ceil_div(row.size, 2 * _CACHE_LINE) * _CACHE_LINE
    left, right = replace(row, size=middle), replace(row, size=row.size - middle)
    return [_Strip(geometry.with_axis(left), 0), _Strip(geometry.with_axis(right), middle)]


def weight_shape(geometry: Geometry, shape: Shape) -> Shape:
    """That of a weight that has room for `shape`. No tile reaches the cells that are added."""
    *others, innermost = sorted(geometry.array_axes)
    if not others or symbolic(*shape) or shape[innermost] % CLASHING_ROW != 0:
        return shape
    # With one more row, the planes of a volume do not clash either.
    added = {others[-1]: 1, innermost: _CACHE_LINE}
    return tuple(length + added.get(axis, 0) for axis, length in enumerate(shape))


def _joined(
    target: Target, mean: jax.Array, so_far: jax.Array, tile: jax.Array, weights: jax.Array
) -> jax.Array:
    """The mean of cells that have the weight `so_far`, and of `tile`, whose weights are not 0."""
    # Two divisions keep both shares accurate, however small one is. All channels use the same.
    total = so_far + weights
    mixed = mean * (so_far / total) + tile * (weights / total)
    takes_tile = tile == mean
    # A cell's first tile has a share of exactly 1, unless division is approximate, as on a GPU.
    # And a complex infinity times 1 has a NaN.
    if not target.cpu or jnp.iscomplexobj(tile):
        takes_tile |= so_far == 0
    return jnp.where(takes_tile, tile, mixed)


def add(blend: Blend, running: Running, batch: Counted, factors: Factors) -> Running:
    """With the tiles of `batch`, whose weights are the product of `factors`."""
    geometry, rank, dtype = blend.geometry, running.mean.ndim, running.mean.dtype
    has_zeros = batch.is_real is not None or any(map(any, blend.margins))

    def weights_of(factors: Factors, number: jax.Array) -> jax.Array:
        """Those of the tile that has `number`, or zeros if that is negative."""
        # Since the factors now depend on the tile, XLA makes no table of their product before the
        # loop. That is bound by memory, and would take 1.2 times as long if it read one.
        product = factors.times((number >= 0).astype(factors.least.dtype)).product()
        whole = spread(product.astype(dtype), rank, geometry.array_axes)
        return without_margins(blend, whole, number[None])[0]

    def with_strip(
        target: Target, strip: _Strip, running: Running, step: _Step, weights: jax.Array
    ) -> Running:
        """With one strip of a tile that has `weights`. `running` has all the earlier weights."""
        corner = strip.corner(step.corner, rank)
        so_far = cells_at(strip.geometry, running.weight, corner)
        tile, own = cast(strip.of(step.counted.tiles), dtype), strip.of(weights)

        def update(old: jax.Array) -> jax.Array:
            new = _joined(target, old, so_far, tile, own)
            # This choice alone may make a CPU take twice as long.
            return jnp.where(own == 0, old, new) if has_zeros else new

        return running._replace(mean=updated_at(strip.geometry, running.mean, corner, update))

    def with_tile(
        target: Target, factors: Factors, before: Running, step: _Step
    ) -> tuple[Running, None]:
        _, number, is_real = step.counted
        earlier = weights_of(factors, number - 1)
        weight = updated_at(geometry, before.weight, step.earlier_corner, lambda old: old + earlier)
        own = weights_of(factors, number if is_real is None else jnp.where(is_real, number, -1))
        after = Running(before.mean, weight)
        for strip in _strips(target, geometry, rank):
            after = with_strip(target, strip, after, step, own)
        return after, None

    def in_turn(target: Target, running: Running, batch: Counted, factors: Factors) -> Running:
        earlier_corners = corners(geometry, jnp.maximum(batch.numbers - 1, 0))
        steps = _Step(batch, corners(geometry, batch.numbers), earlier_corners)
        return lax.scan(functools.partial(with_tile, target, factors), running, steps)[0]

    return stand_in(None, in_turn, running, batch, factors)


def place(geometry: Geometry, values: jax.Array, batch: Batch) -> jax.Array:
    """`values`, with the cells of `batch` that have a weight. No other tile has one there."""

    def update(old: jax.Array, tile: jax.Array, weights: jax.Array) -> jax.Array:
        return jnp.where(weights != 0, cast(tile, old.dtype), old)

    def in_turn(_: Target, values: jax.Array, batch: Batch) -> jax.Array:
        return one_by_one(geometry, update, values, batch.numbers, batch.tiles, batch.weights)

    return stand_in(None, in_turn, values, batch)
