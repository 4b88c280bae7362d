"""A function of each window, a batch at a time. The devices of a mesh share tiles out."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.types import weakly
from jaxshape._kernels.basics.arrays import along, cut, where
from jaxshape._kernels.tiles import batches
from jaxshape._kernels.windows.fold import shrunk, weights_of
from jaxshape._sharding import mesh
from jaxshape._types.blend import Blend
from jaxshape._types.dims import Dim, ceil_div, symbolic
from jaxshape._types.dtypes import accumulator, index_dtype
from jaxshape._types.geometry import Geometry


def _summed_wide(x: jax.Array, use: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """`use(x, ...)`, for a loop to call. Over its calls, the gradient of `x` adds in float32."""
    if accumulator(x.dtype) == x.dtype:
        return functools.partial(use, x)
    wide = x.astype(accumulator(x.dtype))
    return lambda *args: stand_in(
        lambda y, z: z.astype(y.dtype), lambda _, y, z: y, use(x, *args), use(wide, *args)
    )


def _source(x: jax.Array, geometry: Geometry, fill: Any) -> Callable[[jax.Array], jax.Array]:
    """A function from the numbers of windows to those windows of `x`."""
    spec = mesh.whole_along(x, geometry.positions)
    x = mesh.run_move(functools.partial(batches.laced, geometry), spec, x, fill, shares=True)
    take = functools.partial(batches.take, geometry)
    return _summed_wide(x, functools.partial(mesh.run_move, take, (None, *spec)))


def _on_each(fn: Any, windows: Any) -> Any:
    """`fn` of each of a batch. One window is not vectorised, so a `cond` skips its other branch."""
    if jax.tree.leaves(windows)[0].shape[0] != 1:
        return jax.vmap(fn)(windows)
    result = fn(jax.tree.map(lambda y: lax.squeeze(y, (0,)), windows))
    return jax.tree.map(lambda y: lax.expand_dims(y, (0,)), result)


def _on_batches(
    fn: Any, x: Any, fills: Sequence[Any], geometries: Sequence[Geometry], axes: Any = ()
) -> Any:
    """A function from the numbers of windows to `fn` of each. The mesh's `axes` share them out."""
    (leaves, tree), (arrays, fn_tree) = jax.tree.flatten(x), jax.tree.flatten(fn)
    sources = list(map(_source, leaves, geometries, fills))
    constants = [_summed_wide(array, lambda y: y) for array in arrays]

    def run(numbers: jax.Array) -> Any:
        windows = jax.tree.unflatten(tree, [source(numbers) for source in sources])
        each = jax.tree.unflatten(fn_tree, [constant() for constant in constants])
        return mesh.shared_out(_on_each, axes, each, windows)

    return run


def _in_batches(body: Callable[[Any, jax.Array], Any], carry: Any, total: Dim, size: Dim) -> Any:
    """Scan `body` over the numbers below `total`, `size` at a time, then over those left."""
    # The gradient recomputes each batch. checkify needs the jit, to see into the checkpoint.
    body = jax.checkpoint(jax.jit(body), prevent_cse=False)
    size, dtype = size if symbolic(total) else max(min(size, total), 1), index_dtype(total)
    full, left = total // size, total % size

    def step(carry: Any, first: jax.Array) -> Any:
        return body(carry, first + lax.iota(dtype, size))

    carry, results = lax.scan(step, carry, size * lax.iota(dtype, full))
    results = jax.tree.map(lambda y: lax.collapse(y, 0, 2), results)
    if left == 0:
        return carry, results
    carry, rest = body(carry, full * size + lax.iota(dtype, left))

    def join(*parts: jax.Array) -> jax.Array:
        spec = mesh.spec_of(parts[0])
        return mesh.run_move(lambda *ys: cut(lax.concatenate(ys, 0), 0, 0, total), spec, *parts)

    return carry, jax.tree.map(join, results, rest)


def map_windows(fn: Any, data: Any, geometries: Sequence[Geometry], batch: int | None) -> Any:
    """`fn` of each window, stacked. A batch has by default about the input's number of cells."""
    run, counts = _on_batches(fn, data[0], data[1], geometries), geometries[0].counts
    total = math.prod(counts)
    if batch is None:
        given = math.prod(geometries[0].lengths)
        batch = 64 if symbolic(total, given) else ceil_div(given, geometries[0].cells)
    _, results = _in_batches(lambda _, numbers: (None, run(numbers)), None, total, batch)
    return jax.tree.map(lambda y: y.reshape(counts + y.shape[1:]), results)


def _weights_for(blend: Blend, weights: Any, rank: int) -> jax.Array:
    """The weights of an input's tile, at the nearest cell to each of a result's."""
    geometry, wide = blend.geometry, accumulator(blend.dtype)
    if weights is None:
        return jnp.ones(geometry.put((1,) * rank, geometry.sizes), wide)
    for k, (size, first, scale) in enumerate(
        zip(geometry.sizes, blend.cuts, blend.scales, strict=True)
    ):
        if first != 0 or scale != 1:
            middles = first + (np.arange(size, dtype=object) + Fraction(1, 2)) / scale
            weights = jnp.take(weights, middles.astype(int), k, mode="clip")
    return along(weights.astype(wide), rank, geometry.positions)


def map_tiles(
    fn: Any,
    data: Any,
    geometries: Sequence[Geometry],
    batch: int | None,
    blends: Sequence[Blend],
    calls_back: bool,
) -> Any:
    """`fn` of each tile, blended. `calls_back` tells whether `fn` holds a callback."""
    x, fills, weights, blanks = data
    total, leaves = math.prod(geometries[0].counts), jax.tree.leaves(x)
    axes, devices = mesh.idle_axes(leaves, geometries, jax.tree.leaves(fn))
    # Sharing tiles out vectorises `fn` over the devices, which a callback may not allow.
    if symbolic(total) or total < 2 or (calls_back and (batch or 1) == 1):
        axes, devices = (), 1
    run = _on_batches(fn, x, fills, geometries, axes)
    traced, shapes = jax.make_jaxpr(run, return_shape=True)(jnp.zeros(devices, index_dtype(total)))
    if blends:
        weights = weights_of(weights, geometries[0].sizes, blends[0].dtype)
    if blends and weights is not None:  # a tile that was shortened takes the middle ones
        for k, size in enumerate(geometries[0].sizes):
            weights = cut(weights, k, (weights.shape[k] - size) // 2, size)
    each, sums, specs = [], [], []
    for blend, tiles in zip(blends, traced.out_avals, strict=True):
        geometry, wide, shape = blend.geometry, accumulator(blend.dtype), tiles.shape[1:]
        each.append(own := shrunk(_weights_for(blend, weights, len(shape)), geometry))
        specs.append(spec := mesh.whole_along(tiles, [1 + p for p in geometry.positions])[1:])
        zeros = mesh.zeros(batches.laced_shape(geometry, shape), wide, spec, tiles, own)
        weight = mesh.zeros(batches.laced_shape(geometry, own.shape), wide, (), tiles, own)
        # The sums start from -0.0. XLA:GPU would share an array of +0.0 with the zeros that
        # `batches.mean` selects, and so keep a copy of it through the whole loop.
        sums.append((-zeros, -weight, zeros + np.inf))

    # The last tile is repeated, with no weight, to fill every device or a batch of unknown size.
    unit = (batch or 1) if symbolic(total) else devices

    def body(sums: Any, numbers: jax.Array) -> tuple[Any, None]:
        real, numbers = numbers < total, jnp.minimum(numbers, total - 1)
        new = []
        for blend, spec, own, old, tiles in zip(
            blends, specs, each, sums, jax.tree.leaves(run(numbers)), strict=True
        ):
            geometry = blend.geometry
            own = batches.cropped(geometry, blend.margins, own, numbers)
            own = own if unit == 1 else where(along(real, own.ndim, [0]), own, 0)
            new.append(
                (
                    mesh.run(
                        functools.partial(batches.add_weighted, geometry),
                        spec,
                        old[0],
                        tiles,
                        own,
                        numbers,
                    ),
                    mesh.run(functools.partial(batches.add, geometry), (), old[1], own, numbers),
                    mesh.run(
                        functools.partial(batches.mark, geometry), spec, old[2], tiles, own, numbers
                    ),
                )
            )
        return new, None

    sums, _ = _in_batches(body, sums, ceil_div(total, unit) * unit, (batch or 1) * devices)
    results = [
        weakly(mesh.run(functools.partial(batches.mean, *blend[:2]), spec, state, blank), *leaves)
        for blend, spec, state, blank in zip(blends, specs, sums, blanks, strict=True)
    ]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
