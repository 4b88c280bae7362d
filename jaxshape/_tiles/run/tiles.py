"""`map_tiles`: the loop of `maps`, with each batch of results blended as it comes."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._core.arrays import cut, spread, where
from jaxshape._geometry.types import Geometry
from jaxshape._jax import meshes
from jaxshape._jax.functions.traces import result_types
from jaxshape._jax.meshes import ArrayType, Spec
from jaxshape._jax.weak_types import weakly
from jaxshape._sharding import entry
from jaxshape._tiles.kernels import blending, running
from jaxshape._tiles.kernels.batches import deinterleaved_shape
from jaxshape._tiles.kernels.blending import Batch, Sums
from jaxshape._tiles.kernels.order import numbers_at
from jaxshape._tiles.kernels.running import Numbered, Running
from jaxshape._tiles.on_mesh import Idle, idle_axes
from jaxshape._tiles.plan.order import ONE_BY_ONE, tile_order
from jaxshape._tiles.run.maps import MapInputs, Result, Turns, in_batches, on_batches
from jaxshape._tiles.types import Blend
from jaxshape._types.dims import Shape, symbolic
from jaxshape._types.dtypes import accumulator, index_dtype
from jaxshape._types.values import Array, Fill
from jaxshape._windows.kernels.weights import Factors, factors_of, shrunk


class TilesData(NamedTuple):
    """The arrays of a call."""

    inputs: MapInputs
    weights: Array | str | None
    fills: list[Fill]  # for each result, where no weight lands


def _of_shortened(weights: jax.Array, sizes: Shape) -> jax.Array:
    """A tile that was shortened to `sizes` takes the middle ones of the `weights`."""
    for axis, size in enumerate(sizes):
        weights = cut(weights, axis, (weights.shape[axis] - size) // 2, size)
    return weights


def _nearest(blend: Blend, k: int, weights: jax.Array, along: int) -> jax.Array:
    """On tiled axis `k`, the input's weights that are nearest the cells of a result's tile."""
    size, offset, scale = blend.geometry.sizes[k], blend.offsets[k], blend.scales[k]
    if offset == 0 and scale == 1:
        return weights
    middles = offset + (np.arange(size, dtype=object) + Fraction(1, 2)) / scale
    return jnp.take(weights, middles.astype(int), along, mode="clip")


def _resampled(blend: Blend, weights: jax.Array | None, rank: int) -> jax.Array:
    """The weights of a result's tile, from those of an input's."""
    geometry, wide = blend.geometry, accumulator(blend.dtype)
    if weights is None:
        return jnp.ones(geometry.put((1,) * rank, geometry.sizes), wide)
    for k in range(weights.ndim):
        weights = _nearest(blend, k, weights, along=k)
    return spread(weights.astype(wide), rank, geometry.array_axes)


def _resampled_factors(blend: Blend, factors: Factors) -> Factors:
    """As `_resampled`, for named weights."""
    rows = [_nearest(blend, k, row, along=0) for k, row in enumerate(factors.rows)]
    return Factors(rows, factors.least)


class _Blended(NamedTuple):
    """What the tiles so far have left. XLA drops what no value and no derivative needs."""

    sums: Sums
    # By the blend's method: the cells that were placed, the running mean, or the consensus.
    values: jax.Array
    weight: jax.Array  # of the running mean


class _Output(NamedTuple):
    """One leaf of the function's results."""

    blend: Blend
    tiles: ArrayType  # the type of a batch of them
    weights: jax.Array  # of one tile
    factors: Factors | None  # of named weights, which are not shrunk: for the running mean

    @classmethod
    def of(
        cls, blend: Blend, tiles: ArrayType, given: Array | str | None, sizes: Shape
    ) -> "_Output":
        """For the weights that the user has `given`, of input tiles of `sizes`."""
        geometry, weights, factors = blend.geometry, None, None
        if isinstance(given, str):
            named = factors_of(given, sizes, blend.dtype)
            weights, factors = named.product(), _resampled_factors(blend, named)
        elif given is not None:
            weights = _of_shortened(jnp.asarray(given), sizes)
        weights = shrunk(_resampled(blend, weights, tiles.ndim - 1), geometry)
        return cls(blend, tiles, weights, factors)

    @property
    def spec(self) -> Spec:
        tiled = [1 + axis for axis in self.blend.geometry.array_axes]
        return meshes.whole_along(self.tiles, tiled)[1:]

    def _run(self, kernel: Callable[..., Result], spec: Spec, *args: object) -> Result:
        return entry.run(functools.partial(kernel, self.blend), spec, *args)

    def no_tiles(self) -> _Blended:
        def zeros(shape: Shape, spec: Spec) -> jax.Array:
            return entry.zeros(shape, self.weights.dtype, spec, self.tiles, self.weights)

        geometry = self.blend.geometry
        total = zeros(deinterleaved_shape(geometry, self.tiles.shape[1:]), self.spec)
        weight = zeros(deinterleaved_shape(geometry, self.weights.shape), ())
        # The sums start from -0.0. XLA:GPU would share an array of +0.0 with the zeros that
        # `blending.mean` selects, and so keep a copy of it through the whole loop.
        sums = Sums(-total, -weight)
        # Infinity is the consensus of no tiles. A running mean must start finite, since its first
        # tile multiplies it by 0.
        values = total + np.inf if self.blend.method == "sums" else -total
        return _Blended(sums, values, weight)

    def _weights_of(self, numbers: jax.Array, is_genuine: jax.Array | None) -> jax.Array:
        """The weights of the tiles that have `numbers`. A filler's are 0."""
        each = blending.without_margins(self.blend, self.weights, numbers)
        return each if is_genuine is None else where(spread(is_genuine, each.ndim, [0]), each, 0)

    def _with_running(self, before: Running, batch: Numbered) -> Running:
        def add(before: Running, batch: Numbered, factors: Factors) -> list[jax.Array]:
            return list(running.add(self.blend, before, batch, factors))

        return Running(*entry.run(add, [jax.P(*self.spec), jax.P()], before, batch, self.factors))

    def with_batch(self, blended: _Blended, given: Numbered) -> _Blended:
        """With some more tiles."""
        batch = Batch(given.tiles, self._weights_of(given.numbers, given.is_genuine), given.numbers)
        sums = Sums(
            total=self._run(blending.add_weighted, self.spec, blended.sums.total, batch),
            weight=self._run(blending.add, (), blended.sums.weight, batch.weights, batch.numbers),
        )
        if self.blend.method == "running":
            before = Running(blended.values, blended.weight)
            after = self._with_running(before, given)
            return _Blended(sums, after.mean, after.weight)
        kernel = running.place if self.blend.method == "placed" else blending.add_votes
        return _Blended(sums, self._run(kernel, self.spec, blended.values, batch), blended.weight)

    def mean(self, blended: _Blended, fill: Fill) -> jax.Array:
        if self.blend.method == "sums":
            return self._run(blending.mean, self.spec, blended.sums, blended.values, fill)
        return self._run(blending.with_derivatives, self.spec, blended.sums, blended.values)


def map_tiles(
    fn: Callable[..., Result],
    data: TilesData,
    geometries: Sequence[Geometry],
    batch_size: int,
    blends: Sequence[Blend],
    calls_back: bool,
) -> Result:
    """`fn` of each tile, blended. `calls_back` tells whether `fn` holds a callback."""
    arrays, sizes = jax.tree.leaves(data.inputs.x), geometries[0].sizes
    total = math.prod(geometries[0].counts)
    # Sharing tiles out vectorises `fn` over the devices, which a callback may not allow.
    if symbolic(total) or total < 2 or (calls_back and batch_size == 1):
        idle = Idle()
    else:
        idle = idle_axes(arrays, geometries, jax.tree.leaves(fn))
    of_batch = on_batches(fn, data.inputs, geometries, idle)
    one_each = jnp.zeros(idle.devices, index_dtype(total))
    results = result_types(of_batch, one_each)

    order = tile_order(blends, batch_size) if idle.devices == 1 else ONE_BY_ONE
    outputs = [
        _Output.of(blend._replace(together=order.together), tiles, data.weights, sizes)
        for blend, tiles in zip(blends, jax.tree.leaves(results), strict=True)
    ]

    def blend_batch(before: list[_Blended], turns: Turns) -> tuple[list[_Blended], None]:
        numbers = numbers_at(order, turns.numbers)
        each = zip(outputs, before, jax.tree.leaves(of_batch(numbers)), strict=True)
        after = [
            output.with_batch(blended, Numbered(tiles, numbers, turns.is_genuine))
            for output, blended, tiles in each
        ]
        return after, None

    start = [output.no_tiles() for output in outputs]
    end, _ = in_batches(blend_batch, start, total, batch_size * idle.devices, idle.devices)
    means = map(_Output.mean, outputs, end, data.fills)
    return jax.tree.unflatten(jax.tree.structure(results), [weakly(y, *arrays) for y in means])
