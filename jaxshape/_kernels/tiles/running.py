"""A blend that is right after each tile, so that it needs no consensus and no last division.

After the tile [1 2], with weights of 1, the mean is [1 2 _] and the weight [1 1 0]. The tile [4 6],
a cell further, makes the mean [1 (2 + 4) / 2 6]. A cell that equals the mean leaves it as it is.

None of this has a derivative: the sums of `blending.py` stand in for it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.tiles.batches import corners
from jaxshape._kernels.tiles.blending import Batch, cells_at, one_by_one, updated_at
from jaxshape._types.dtypes import cast
from jaxshape._types.geometry import Geometry


class Running(NamedTuple):
    """The `mean` of the tiles so far, and the `weight` of all but the last.

    So a tile first adds the weights of the one before, and then reads them. If it read the weight
    and then changed it, XLA would copy the whole map for each tile.
    """

    mean: jax.Array
    weight: jax.Array


class Earlier(NamedTuple):
    """For each tile of a batch, the `weights` and the number of the one before."""

    weights: jax.Array
    numbers: jax.Array


class _Step(NamedTuple):
    tile: jax.Array
    weights: jax.Array
    corner: jax.Array
    earlier_weights: jax.Array
    earlier_corner: jax.Array


def _joined(mean: jax.Array, so_far: jax.Array, tile: jax.Array, weights: jax.Array) -> jax.Array:
    """The mean of cells that have the weight `so_far`, and of `tile`, whose weights are not 0."""
    mixed = (mean * so_far + tile * weights) / (so_far + weights)
    return jnp.where((so_far == 0) | (tile == mean), tile, mixed)


def add(
    geometry: Geometry, running: Running, batch: Batch, earlier: Earlier, has_zeros: bool
) -> Running:
    """With the tiles of `batch`. Their weights are positive, unless some are 0: it `has_zeros`."""

    def one(before: Running, step: _Step) -> tuple[Running, None]:
        weight = updated_at(
            geometry, before.weight, step.earlier_corner, lambda old: old + step.earlier_weights
        )
        so_far, tile = cells_at(geometry, weight, step.corner), cast(step.tile, weight.dtype)

        def update(old: jax.Array) -> jax.Array:
            new = _joined(old, so_far, tile, step.weights)
            # This choice alone may make a CPU take twice as long.
            return jnp.where(step.weights == 0, old, new) if has_zeros else new

        mean = updated_at(geometry, before.mean, step.corner, update)
        return Running(mean, weight), None

    def in_turn(_: Target, running: Running, batch: Batch, earlier: Earlier) -> Running:
        steps = _Step(
            tile=batch.tiles,
            weights=batch.weights,
            corner=corners(geometry, batch.numbers),
            earlier_weights=earlier.weights,
            earlier_corner=corners(geometry, earlier.numbers),
        )
        return lax.scan(one, running, steps)[0]

    return stand_in(None, in_turn, running, batch, earlier)


def place(geometry: Geometry, values: jax.Array, batch: Batch) -> jax.Array:
    """`values`, with the cells of `batch` that have a weight. No other tile has one there."""

    def update(old: jax.Array, tile: jax.Array, weights: jax.Array) -> jax.Array:
        return jnp.where(weights != 0, cast(tile, old.dtype), old)

    def in_turn(_: Target, values: jax.Array, batch: Batch) -> jax.Array:
        return one_by_one(geometry, update, values, batch.numbers, batch.tiles, batch.weights)

    return stand_in(None, in_turn, values, batch)
