"""Blending batches of tiles into a weighted mean, in arrays that are deinterleaved.

The tiles [1 2] and [4 6], one cell apart and with weights of 1, give the total [1 6 6] and the
weight [1 2 1]. Their consensus [1 NaN 6] tells where the mean needs no division to be exact.

Where `running.py` gives the values, the total and the weight serve only the derivatives.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxshape._core.arrays import spread, where
from jaxshape._core.means import CONSENSUS, ExactMean, consensus, consensus_or
from jaxshape._core.monoids import monoid
from jaxshape._geometry.types import Geometry
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._tiles.kernels.batches import corners, indices, put, restored, scatter_dims, take
from jaxshape._tiles.kernels.order import goes_in_groups, in_groups
from jaxshape._tiles.types import Blend
from jaxshape._types.dtypes import cast
from jaxshape._types.values import Fill
from jaxshape._windows.kernels.weights import weighted


class Sums(NamedTuple):
    """What the tiles so far add up to."""

    total: jax.Array
    weight: jax.Array


class Batch(NamedTuple):
    """Some `tiles`, each with its `weights`, and their `numbers` in row-major order."""

    tiles: jax.Array
    weights: jax.Array
    numbers: jax.Array


def cells_at(geometry: Geometry, x: jax.Array, corner: jax.Array) -> jax.Array:
    """The window of `x` that starts at `corner`."""
    return lax.dynamic_slice(x, _start(geometry, x, corner), geometry.put(x.shape, geometry.sizes))


def _start(geometry: Geometry, x: jax.Array, corner: jax.Array) -> Sequence[ArrayLike]:
    return geometry.put((corner.dtype.type(0),) * x.ndim, tuple(corner))


def updated_at(
    geometry: Geometry, x: jax.Array, corner: jax.Array, update: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """`x`, with `update` of that window in its place."""
    # No corner is negative, but XLA:GPU only updates in place if that is allowed for.
    new = update(cells_at(geometry, x, corner))
    return lax.dynamic_update_slice(x, new, _start(geometry, x, corner))


def update_each(
    target: Target,
    blend: Blend,
    update: Callable[..., jax.Array],
    x: jax.Array,
    numbers: jax.Array,
    *batches: jax.Array,
) -> jax.Array:
    """`x`, with `update(cells, *entries)` in each window in turn, given its entry of `batches`."""
    geometry = blend.geometry

    def of_group(y: jax.Array, group: tuple[jax.Array, Sequence[jax.Array]]) -> jax.Array:
        own, entries = group
        return put(geometry, y, own, jax.vmap(update)(take(geometry, y, own), *entries))

    def of_one(y: jax.Array, one: tuple[jax.Array, Sequence[jax.Array]]) -> tuple[jax.Array, None]:
        corner, entries = one
        return updated_at(geometry, y, corner, lambda cells: update(cells, *entries)), None

    if goes_in_groups(target, blend):
        return in_groups(of_group, x, (numbers, batches), blend.together)
    updated, _ = lax.scan(of_one, x, (corners(geometry, numbers), batches))
    return updated


def add(blend: Blend, x: jax.Array, windows: jax.Array, numbers: jax.Array) -> jax.Array:
    """`x`, with `windows` added in order where those that have `numbers` lie."""
    geometry, single = blend.geometry, numbers.size == 1

    def scattered(
        x: jax.Array, windows: jax.Array, numbers: jax.Array, are_apart: bool = single
    ) -> jax.Array:
        at, dims = corners(geometry, numbers), scatter_dims(geometry, x)
        return lax.scatter_add(
            x, at, windows, dims, unique_indices=are_apart, mode="promise_in_bounds"
        )

    def of_group(y: jax.Array, group: tuple[jax.Array, jax.Array]) -> jax.Array:
        return scattered(y, *group, are_apart=True)

    def in_order(target: Target, x: jax.Array, windows: jax.Array, numbers: jax.Array) -> jax.Array:
        # A CPU scatters in order. A GPU adds in any order, so it gets windows that lie apart.
        if target.cpu:
            return scattered(x, windows, numbers)
        if goes_in_groups(target, blend):
            return in_groups(of_group, x, (windows, numbers), blend.together)
        return update_each(target, blend, lax.add, x, numbers, windows)

    if single or any(axis.overlapping for axis in geometry.axes):
        return stand_in(scattered, in_order, x, windows, numbers)
    return scattered(x, windows, numbers)


def add_weighted(blend: Blend, total: jax.Array, batch: Batch) -> jax.Array:
    """As `add`, for tiles times their weights."""
    products = weighted(cast(batch.tiles, total.dtype), batch.weights)
    return add(blend, total, products, batch.numbers)


def add_votes(blend: Blend, agreed: jax.Array, batch: Batch) -> jax.Array:
    """The consensus, once the tiles of `batch` have joined it."""

    def update(old: jax.Array, tile: jax.Array, weights: jax.Array) -> jax.Array:
        return CONSENSUS.combine(old, consensus(cast(tile, old.dtype), weights != 0))

    def in_order(target: Target, agreed: jax.Array, batch: Batch) -> jax.Array:
        return update_each(target, blend, update, agreed, batch.numbers, batch.tiles, batch.weights)

    return stand_in(None, in_order, agreed, batch)


def without_margins(blend: Blend, weights: jax.Array, numbers: jax.Array) -> jax.Array:
    """`weights` for each tile that has one of `numbers`: 0 in a margin that faces another tile."""
    weights = jnp.broadcast_to(weights, (numbers.size, *weights.shape))
    each_axis = zip(
        blend.geometry.axes, blend.margins, indices(blend.geometry, numbers), strict=True
    )
    for axis, (low, high), index in each_axis:
        if low or high:
            cell, tile = lax.iota(jnp.int32, axis.size)[None], index[:, None]
            keep = (cell >= low) | (tile == 0)
            keep &= (cell < axis.size - high) | (tile == axis.count - 1)
            weights = where(spread(keep, weights.ndim, [0, axis.array_axis + 1]), weights, 0)
    return weights


def _plain_mean(sums: Sums, _: jax.Array) -> jax.Array:
    return sums.total / sums.weight


def _exact_mean(_: Target, sums: Sums, agreed: jax.Array) -> jax.Array:
    # Unless each channel has its own, XLA stores the weights' reciprocals as a second map.
    weight = jnp.where(jnp.isnan(sums.total), 1, sums.weight)
    return consensus_or(agreed, ExactMean(sums.total.dtype).finish([sums.total], weight))


def _restored(geometry: Geometry, sums: Sums) -> Sums:
    return Sums(*(restored(geometry, x, monoid("sum", x.dtype)) for x in sums))


def mean(blend: Blend, sums: Sums, agreed: jax.Array, fill: Fill) -> jax.Array:
    """The blend of all tiles, given their consensus, or `fill` where no weight lands."""
    total, weight = _restored(blend.geometry, sums)
    divisible = Sums(total, where(weight != 0, weight, 1))
    agreed = restored(blend.geometry, agreed, CONSENSUS)
    found = stand_in(_plain_mean, _exact_mean, divisible, agreed)
    return where(weight != 0, cast(found, blend.dtype), fill)


def with_derivatives(blend: Blend, sums: Sums, values: jax.Array) -> jax.Array:
    """The blend of all tiles, whose `values` are known, where some weight lands on each cell."""
    values = restored(blend.geometry, values, monoid("sum", values.dtype))
    whole = _restored(blend.geometry, sums)
    return cast(stand_in(_plain_mean, lambda _, __, known: known, whole, values), blend.dtype)
