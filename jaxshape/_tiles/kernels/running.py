"""A blend that is right after each tile, so that it needs no consensus and no last division.

After the tile [1 2], with weights of 1, the mean is [1 2 _] and the weight [1 1 0]. The tile [4 6],
a cell further, makes the mean [1 (2 + 4) / 2 6]. A cell that equals the mean leaves it as it is.
This is West's incremental weighted mean, as a mix of the two values.

None of this has a derivative: the sums of `blending.py` stand in for it.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, spread
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax.fences import fence
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._tiles.kernels.batches import corners, put, take
from jaxshape._tiles.kernels.blending import (
    Batch,
    cells_at,
    update_each,
    updated_at,
    without_margins,
)
from jaxshape._tiles.kernels.order import goes_in_groups, in_groups
from jaxshape._tiles.types import Blend
from jaxshape._types.dims import Shape, ceil_div
from jaxshape._types.dtypes import cast
from jaxshape._windows.kernels.weights import Factors

# LLVM unrolls the blend of a row of up to so many cells, and a CPU then fetches later rows early.
# So a row of up to twice that goes in two strips. Whole, tiles of 160^3 take 1.6 times as long.
WIDEST_STRIP = 112
# But only in tiles of so many cells, which outgrow a core's cache. In strips, tiles of 200 on one
# axis take over twice as long.
LARGE_TILE = 2**18
_CELLS_PER_LINE = 16  # of a cache, at which a strip ends


class Running(NamedTuple):
    """The `mean` of the tiles so far, which starts as 0, and their `weight`.

    Where tiles go one by one, that weight lacks the last tile's. So a tile first adds the weights
    of the one before, and then reads them. If it read the weight and then changed it, XLA would
    copy the whole map for each tile. A filler spoils the weight, but no genuine tile follows one.
    """

    mean: jax.Array
    weight: jax.Array


class Numbered(NamedTuple):
    """Some `tiles` and their `numbers`. If some may only be fillers, `is_genuine` tells."""

    tiles: jax.Array
    numbers: jax.Array
    is_genuine: jax.Array | None


class _TileStep(NamedTuple):
    """One tile of a batch, where it starts, and where the one before it does."""

    tile: jax.Array
    number: jax.Array
    is_genuine: jax.Array | None
    corner: jax.Array
    earlier_corner: jax.Array


class _Strip(NamedTuple):
    """A band of a tile, from `start` along its innermost tiled axis. It may be the whole tile."""

    geometry: Geometry  # whose windows have the strip's shape
    start: int

    def corner(self, of_tile: jax.Array) -> jax.Array:
        """Where it starts in the array."""
        axes = self.geometry.array_axes
        offsets = [self.start if axis == max(axes) else 0 for axis in axes]
        return of_tile + jnp.array(offsets, of_tile.dtype)

    def of(self, tile: jax.Array) -> jax.Array:
        """Its cells of `tile`."""
        row = _innermost(self.geometry)
        return cut(tile, row.array_axis, self.start, row.size)


def _innermost(geometry: Geometry) -> Axis:
    return max(geometry.axes, key=lambda axis: axis.array_axis)


def _strips(target: Target, geometry: Geometry, shape: Shape) -> list[_Strip]:
    """Those in which a tile is blended into an array of `shape`."""
    row = _innermost(geometry)
    has_channels_behind = math.prod(shape[row.array_axis + 1 :]) != 1
    is_large = geometry.cells >= LARGE_TILE and WIDEST_STRIP < row.size <= 2 * WIDEST_STRIP
    if not target.cpu or has_channels_behind or not is_large:
        return [_Strip(geometry, 0)]
    middle = ceil_div(row.size, 2 * _CELLS_PER_LINE) * _CELLS_PER_LINE
    left, right = replace(row, size=middle), replace(row, size=row.size - middle)
    return [_Strip(geometry.with_axis(left), 0), _Strip(geometry.with_axis(right), middle)]


def _joined(
    target: Target, mean: jax.Array, so_far: jax.Array, tile: jax.Array, weights: jax.Array
) -> jax.Array:
    """The mean of cells that have the weight `so_far`, and of `tile`, whose weights are not 0."""
    # Two divisions keep both shares accurate, however small one is. All channels share them.
    total = so_far + weights
    mixed = mean * (so_far / total) + tile * (weights / total)
    takes_tile = tile == mean
    # A cell's first tile has a share of exactly 1, unless division is approximate, as on a GPU.
    # And a complex infinity times 1 has a NaN.
    if not target.cpu or jnp.iscomplexobj(tile):
        takes_tile |= so_far == 0
    return jnp.where(takes_tile, tile, mixed)


def _tile_weights(blend: Blend, factors: Factors, number: jax.Array, mean: jax.Array) -> jax.Array:
    """Those of the tile that has `number`, or zeros if that is negative, to go with `mean`."""
    # This scale also ties the factors to the tile, so XLA cannot store their product before the
    # loop. The loop is bound by memory, and would take 1.2 times as long if it read that table.
    product = factors.times((number >= 0).astype(factors.least.dtype)).product()
    whole = spread(product.astype(mean.dtype), mean.ndim, blend.geometry.array_axes)
    return without_margins(blend, whole, number[None])[0]


def _with_tile(
    target: Target, blend: Blend, factors: Factors, before: Running, step: _TileStep
) -> Running:
    geometry, mean = blend.geometry, before.mean
    earlier = _tile_weights(blend, factors, step.number - 1, mean)
    weight = updated_at(geometry, before.weight, step.earlier_corner, lambda old: old + earlier)
    number = step.number if step.is_genuine is None else jnp.where(step.is_genuine, step.number, -1)
    own = _tile_weights(blend, factors, number, mean)
    has_zeros = step.is_genuine is not None or any(map(any, blend.margins))

    def update(strip: _Strip, old: jax.Array) -> jax.Array:
        so_far = cells_at(strip.geometry, weight, strip.corner(step.corner))
        tile, weights = cast(strip.of(step.tile), old.dtype), strip.of(own)
        new = _joined(target, old, so_far, tile, weights)
        # This choice alone may make a CPU take twice as long.
        return jnp.where(weights == 0, old, new) if has_zeros else new

    for strip in _strips(target, geometry, mean.shape):
        corner = strip.corner(step.corner)
        mean = updated_at(strip.geometry, mean, corner, functools.partial(update, strip))
    return Running(mean, weight)


def _with_group(
    target: Target, blend: Blend, factors: Factors, before: Running, group: Numbered
) -> Running:
    """With some tiles that do not overlap, of which none is a filler."""
    geometry, numbers = blend.geometry, group.numbers
    own = jax.vmap(lambda number: _tile_weights(blend, factors, number, before.mean))(numbers)
    # Unless this is stored first, XLA copies the whole map, in order to read it and to change it.
    so_far = fence(take(geometry, before.weight, numbers))
    old = take(geometry, before.mean, numbers)
    new = _joined(target, old, so_far, cast(group.tiles, old.dtype), own)
    mean = put(geometry, before.mean, numbers, jnp.where(own == 0, old, new))
    return Running(mean, put(geometry, before.weight, numbers, so_far + own))


def add(blend: Blend, running: Running, batch: Numbered, factors: Factors) -> Running:
    """With the tiles of `batch`, whose weights are the product of `factors`."""

    def in_order(target: Target, running: Running, batch: Numbered, factors: Factors) -> Running:
        if goes_in_groups(target, blend):
            with_group = functools.partial(_with_group, target, blend, factors)
            return in_groups(with_group, running, batch, blend.together)

        def one(before: Running, step: _TileStep) -> tuple[Running, None]:
            return _with_tile(target, blend, factors, before, step), None

        steps = _TileStep(
            tile=batch.tiles,
            number=batch.numbers,
            is_genuine=batch.is_genuine,
            corner=corners(blend.geometry, batch.numbers),
            earlier_corner=corners(blend.geometry, jnp.maximum(batch.numbers - 1, 0)),
        )
        return lax.scan(one, running, steps)[0]

    return stand_in(None, in_order, running, batch, factors)


def place(blend: Blend, values: jax.Array, batch: Batch) -> jax.Array:
    """`values`, with the cells of `batch` that have a weight. No other tile has one there."""

    def update(old: jax.Array, tile: jax.Array, weights: jax.Array) -> jax.Array:
        return jnp.where(weights != 0, cast(tile, old.dtype), old)

    def in_order(target: Target, values: jax.Array, batch: Batch) -> jax.Array:
        return update_each(target, blend, update, values, batch.numbers, batch.tiles, batch.weights)

    return stand_in(None, in_order, values, batch)
