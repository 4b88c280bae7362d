"""Local attention as dense attention within blocks.

Each block of queries gathers a span of keys, and meets it under a mask. For windows of 3, the block
of rows 4 and 5 meets rows 3 to 6:

    key        3  4  5  6
    query 4    x  x  x  .
    query 5    .  x  x  x

That is two matrix products, which suit every back end. Each trip of a loop takes some blocks, and
the gradient computes each again, so no score outlives its trip.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut
from jaxshape._core.carries import each_summed_wide, summed_wide
from jaxshape._core.moves import move
from jaxshape._jax.fences import end_pass
from jaxshape._types.dims import ceil_div
from jaxshape.nn._attention.kernels import positions, scores
from jaxshape.nn._attention.kernels.positions import Block, Place
from jaxshape.nn._attention.kernels.scores import Scoring
from jaxshape.nn._attention.plan.axis import AttentionAxis
from jaxshape.nn._attention.plan.blocks import Schedule
from jaxshape.nn._attention.types import Asked, Keys, Queries


def _take(x: jax.Array, index: jax.Array) -> jax.Array:
    return jnp.take(x, index, 1, mode="clip")


def _seen(block: Block, queries: Queries, keys: Keys) -> jax.Array:
    """Which keys each query of a block sees. It broadcasts to the scores."""
    seen = block.seen[None, None]
    if keys.where is not None:
        seen &= _take(keys.where, block.key_index)[:, None, None, :]
    if keys.segment_ids is not None:
        own, other = (_take(keys.segment_ids, at) for at in (block.own_index, block.key_index))
        seen &= own[:, None, :, None] == other[:, None, None, :]
    if queries.mask is not None:
        at = queries.mask.at[:, block.query_index[:, None], :, block.key_positions[0][None]]
        seen &= at.get(mode="clip").transpose(2, 3, 0, 1)  # it has the indexed axes first
    return seen


def _untiled(axes: Sequence[AttentionAxis], stack: jax.Array) -> jax.Array:
    """(blocks, batch, queries, ...) as (batch, *positions, ...)."""
    rank, (_, batch, _, *rest) = len(axes), stack.shape
    counts = [count for axis in axes for count in (axis.blocks, axis.sequences)]
    tiled = stack.reshape(*counts, batch, *(axis.block for axis in axes), *rest)
    # On each axis, a position counts the block, then the row in that, and then the sequence.
    of_axes = [along for k in range(rank) for along in (2 * k, 2 * rank + 1 + k, 2 * k + 1)]
    x = tiled.transpose(2 * rank, *of_axes, *range(3 * rank + 1, tiled.ndim))
    for along, axis in enumerate(axes, 1):
        x = cut(lax.collapse(x, along, along + 3), along, 0, axis.per_part)
    return x


def attend(
    plan: Schedule,
    options: Asked,
    scoring: Scoring,
    queries: Queries,
    keys: Keys,
    places: Sequence[Place],
) -> list[jax.Array]:
    """The result for the arrays at hand, and its residual if that is wanted."""
    rank, dtype = len(plan.axes), jnp.result_type(queries.query, keys.key, keys.value)
    queries, keys = jax.tree.map(lambda x: lax.collapse(x, 1, 1 + rank), (queries, keys))

    def vectors(x: jax.Array, index: jax.Array) -> jax.Array:
        heads_first = move(_take, x, index, shares=False).swapaxes(1, 2).astype(plan.factor_dtype)
        return end_pass(heads_first, of="value")  # or a CPU's gradient would copy them twice

    key_at, value_at = summed_wide(keys.key, vectors), summed_wide(keys.value, vectors)
    same_scoring = each_summed_wide(scoring)

    def of_block(number: jax.Array) -> list[jax.Array]:
        block = positions.block(plan.axes, places, number)
        key, value = key_at(block.key_index), value_at(block.key_index)
        if keys.where is not None:  # a weight of 0 would not keep a NaN out
            is_kept = _take(keys.where, block.key_index)[:, None, :, None]
            key, value = jnp.where(is_kept, key, 0), jnp.where(is_kept, value, 0)
        own = vectors(queries.query, block.query_index), key, value
        seen = _seen(block, queries, keys)
        result, residual = scores.attend(plan.axes, options, same_scoring(), block, own, seen)
        results = [result.astype(dtype).swapaxes(1, 2)]
        return [*results, residual.swapaxes(1, 2)] if options.return_residual else results

    count, together = math.prod(a.blocks * a.sequences for a in plan.axes), plan.blocks_per_trip
    # The last block is repeated, to fill the last trip.
    numbers = jnp.minimum(lax.iota(jnp.int32, ceil_div(count, together) * together), count - 1)
    recomputed = jax.checkpoint(of_block, prevent_cse=False)
    stacks = lax.map(recomputed, numbers, batch_size=together if together > 1 else None)
    return [_untiled(plan.axes, cut(y, 0, 0, count)) for y in stacks]
