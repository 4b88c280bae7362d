"""A blend that is right after each tile, so that it needs no consensus and no last division.

After the tile [1 2], with weights of 1, the mean is [1 2 _] and the weight [1 1 0]. The tile [4 6],
a cell further, makes the mean [1 (2 + 4) / 2 6]. A cell that equals the mean leaves it as it is.

None of this has a derivative: the sums of `blending.py` stand in for it.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import spread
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
from jaxshape._types.dims import Shape, symbolic
from jaxshape._types.dtypes import cast
from jaxshape._types.geometry import Geometry

# Rows whose length is a multiple of this fall on few of a cache's sets. So those of the weight get
# a cache line more. Without it, 256^3 in tiles of 96^3 takes 1.15 times as long.
CLASHING_ROW, _CACHE_LINE = 256, 16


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
    geometry, dtype = blend.geometry, running.mean.dtype
    has_zeros = batch.is_real is not None or any(map(any, blend.margins))

    def weights_of(factors: Factors, number: jax.Array) -> jax.Array:
        """Those of the tile that has `number`, or zeros if that is negative."""
        # Since the factors now depend on the tile, XLA makes no table of their product before the
        # loop. That is bound by memory, and would take 1.2 times as long if it read one.
        product = factors.times((number >= 0).astype(factors.least.dtype)).product()
        whole = spread(product.astype(dtype), running.mean.ndim, geometry.array_axes)
        return without_margins(blend, whole, number[None])[0]

    def with_tile(
        target: Target, factors: Factors, before: Running, step: _Step
    ) -> tuple[Running, None]:
        tile, number, is_real = step.counted
        earlier = weights_of(factors, number - 1)
        weight = updated_at(geometry, before.weight, step.earlier_corner, lambda old: old + earlier)
        so_far = cells_at(geometry, weight, step.corner)
        own = weights_of(factors, number if is_real is None else jnp.where(is_real, number, -1))

        def update(old: jax.Array) -> jax.Array:
            new = _joined(target, old, so_far, cast(tile, dtype), own)
            # This choice alone may make a CPU take twice as long.
            return jnp.where(own == 0, old, new) if has_zeros else new

        return Running(updated_at(geometry, before.mean, step.corner, update), weight), None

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
