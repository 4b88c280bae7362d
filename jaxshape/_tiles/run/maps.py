"""A function of each window, a batch at a time."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut
from jaxshape._core.blocks import end_to_end, equal_blocks, scan_blocks
from jaxshape._core.carries import each_summed_wide, summed_wide
from jaxshape._geometry.types import Geometry
from jaxshape._jax import meshes
from jaxshape._sharding import entry
from jaxshape._tiles.kernels import batches
from jaxshape._tiles.on_mesh import Idle, shared_out
from jaxshape._types.dims import Dim, ceil_div, symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.values import Fill, Index, PyTree

# Pytrees of arrays.
Carry = TypeVar("Carry")
Result = TypeVar("Result")

# The default batch where a symbolic size hides how many windows would take the input's memory.
_BATCH_OF_SYMBOLS = 64


class MapInputs(NamedTuple):
    """An array or a dict of them, and what to pad each with."""

    x: PyTree
    fills: list[Fill]


def _source(x: jax.Array, geometry: Geometry, fill: Fill) -> Callable[[jax.Array], jax.Array]:
    """A function from the numbers of windows to those windows of `x`."""
    spec = meshes.whole_along(x, geometry.array_axes)
    x = entry.run_move(
        functools.partial(batches.deinterleaved, geometry), spec, x, fill, shares=True
    )
    take = functools.partial(batches.take, geometry)
    return summed_wide(x, functools.partial(entry.run_move, take, (None, *spec)))


def _on_each(fn: Callable[..., Result], windows: object) -> Result:
    """`fn` of each of a batch. One window is not vectorised, so a `cond` skips its other branch."""
    if jax.tree.leaves(windows)[0].shape[0] != 1:
        return jax.vmap(fn)(windows)
    result = fn(jax.tree.map(lambda y: lax.squeeze(y, (0,)), windows))
    return jax.tree.map(lambda y: lax.expand_dims(y, (0,)), result)


def on_batches(
    fn: Callable[..., Result], inputs: MapInputs, geometries: Sequence[Geometry], idle: Idle
) -> Callable[[jax.Array], Result]:
    """A function from the numbers of windows to `fn` of each. `idle` devices share them out."""
    arrays, tree = jax.tree.flatten(inputs.x)
    sources = list(map(_source, arrays, geometries, inputs.fills))
    same_fn = each_summed_wide(fn)

    def of_batch(numbers: jax.Array) -> Result:
        windows = jax.tree.unflatten(tree, [source(numbers) for source in sources])
        return shared_out(_on_each, idle, same_fn(), windows)

    return of_batch


class Turns(NamedTuple):
    """The `numbers` of one batch. If some may only be fillers, `is_genuine` tells."""

    numbers: jax.Array
    is_genuine: jax.Array | None


def in_batches(
    body: Callable[[Carry, Turns], tuple[Carry, Result]],
    carry: Carry,
    total: Dim,
    size: Dim,
    devices: int = 1,
) -> tuple[Carry, Result]:
    """Scan `body` over the numbers below `total`, `size` at a time, then over those left.

    The last number is repeated as a filler, until the `devices` that share a batch have as many
    each. A symbolic total may not fill even one batch, so it is filled up to whole ones.
    """
    # The gradient recomputes each batch. The jit is the workaround `checkify_fails_on_checkpoint`,
    # for every release.
    body = jax.checkpoint(jax.jit(body), prevent_cse=False)
    unit = size if symbolic(total) else devices
    filled = ceil_div(total, unit) * unit
    if not symbolic(total):
        size = max(min(size, filled), 1)
    dtype = index_dtype(filled)

    def step(count: Dim, before: Carry, first: Index) -> tuple[Carry, Result]:
        numbers = first + lax.iota(dtype, count)
        if unit == 1:
            return body(before, Turns(numbers, is_genuine=None))
        return body(before, Turns(jnp.minimum(numbers, total - 1), is_genuine=numbers < total))

    def without_fillers(*stacks: jax.Array) -> jax.Array:
        return cut(end_to_end(0, *stacks), 0, 0, total)

    def join(*stacks: jax.Array) -> jax.Array:
        return entry.run_move(without_fillers, meshes.spec_of(stacks[0])[1:], *stacks)

    carry, stacks = scan_blocks(step, carry, equal_blocks(filled, size), dtype)
    return carry, jax.tree.map(join, *stacks)


def map_windows(
    fn: Callable[..., Result], inputs: MapInputs, geometries: Sequence[Geometry], batch: int | None
) -> Result:
    """`fn` of each window, stacked. A batch has by default about the input's number of cells."""
    of_batch, geometry = on_batches(fn, inputs, geometries, Idle()), geometries[0]
    total, cells = math.prod(geometry.counts), math.prod(geometry.lengths)
    if batch is None:
        batch = _BATCH_OF_SYMBOLS if symbolic(total, cells) else ceil_div(cells, geometry.cells)
    _, results = in_batches(lambda _, turns: (None, of_batch(turns.numbers)), None, total, batch)
    return jax.tree.map(lambda y: y.reshape(geometry.counts + y.shape[1:]), results)
