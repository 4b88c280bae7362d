"""Dense attention within a block: a matrix product, edits of its scores, a softmax, and a product.

Scores and weights are (batch, heads, queries, keys). Each edit is a function of those, and of where
they lie. Queries, keys and values are (batch, heads, positions, features).
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxshape as js
from jaxshape._jax import ynnpack
from jaxshape._jax.fences import end_pass
from jaxshape._jax.functions.retyping import unvarying
from jaxshape._jax.stand_in import stand_in
from jaxshape.nn._attention.kernels.positions import Block
from jaxshape.nn._attention.plan.axis import AttentionAxis
from jaxshape.nn._attention.types import Asked


class Scoring(NamedTuple):
    """What all blocks share. The floats are in the dtype of the scores."""

    scale: jax.Array
    bias: jax.Array | None
    sinks: jax.Array | None
    score_fn: Callable[..., jax.Array] | None  # a pytree. Each position is an argument of its own.
    dropout_seed: jax.Array | None  # two random words
    examples: jax.Array  # the number of each of the batch


def _bias(table: jax.Array, axes: Sequence[AttentionAxis], block: Block) -> jax.Array:
    """The bias of a block, as (heads, queries, keys). Each query's is a window of the table."""
    for k, (axis, offset) in enumerate(zip(axes, block.offsets, strict=True), 1):
        offsets = offset + jnp.arange(1 - axis.block, axis.most_span, dtype=jnp.int32)
        # An offset that the table lacks is in no window, so any entry will do for it.
        table = jnp.take(table, offsets + table.shape[k] // 2, k, mode="clip")
    along = tuple(range(1, table.ndim))
    windows = js.view(table).unfold(along, [axis.most_span for axis in axes])
    by_query = windows.flip(along).get()  # (heads, *block, *span); the last has the lowest offsets
    fitted = by_query[(..., *(slice(axis.span) for axis in axes))]
    return fitted.reshape(len(table), math.prod(axis.block for axis in axes), -1)


def _dropped(
    weights: jax.Array, rate: float, seed: jax.Array, coordinates: Sequence[jax.Array]
) -> jax.Array:
    """The weights after dropout. It hashes their coordinates, so any blocks give the same draw.

    Each round steps by the golden ratio, as SplitMix does, and ends in MurmurHash3's finaliser.
    """
    bits, salt = seed
    for coordinate in coordinates:
        bits = (bits ^ salt) + coordinate.astype(jnp.uint32) * np.uint32(0x9E3779B9)
        bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
        bits ^= bits >> 16
    return jnp.where(bits >= np.uint32(rate * 2**32), weights / (1 - rate), 0)


def _product(subscripts: str, x: jax.Array, y: jax.Array, **options: Any) -> jax.Array:
    """An `einsum`. Where a head of `y` serves several of `x`, their queries are one matrix."""
    batch, heads, queries, _ = x.shape
    shared = x.reshape(batch, y.shape[1], heads // y.shape[1] * queries, x.shape[-1])
    result = jnp.einsum(subscripts, shared, y, **options)
    return result.reshape(batch, heads, queries, result.shape[-1])


def _raw_scores(options: Asked, query: jax.Array, key: jax.Array) -> jax.Array:
    """The first product, in float32 or wider. Narrow factors stay narrow in its gradient too."""
    product = functools.partial(_product, "bhqf,bhkf->bhqk", precision=options.precision)
    if query.dtype.itemsize > 2:
        return product(query, key)
    unrounded = functools.partial(product, preferred_element_type=jnp.float32)
    return stand_in(
        lambda *xs: product(*xs).astype(jnp.float32), lambda _, *xs: unrounded(*xs), query, key
    )


def attend(
    axes: Sequence[AttentionAxis],
    options: Asked,
    scoring: Scoring,
    block: Block,
    vectors: Sequence[jax.Array],
    seen: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Each query's result, and the logsumexp of its scores. With none, they are 0 and -inf."""
    query, key, value = vectors
    batch = scoring.examples[:, None, None, None]
    head = lax.iota(jnp.int32, query.shape[1])[None, :, None, None]
    positions = [position[None, None, :, None] for position in block.query_positions]
    positions += [position[None, None, None, :] for position in block.key_positions]

    scores = _raw_scores(options, query, key) * scoring.scale
    if options.soft_cap is not None:
        scores = float(options.soft_cap) * jnp.tanh(scores / float(options.soft_cap))
    if scoring.bias is not None:
        scores += _bias(scoring.bias, axes, block)[None]
    if scoring.score_fn is not None:
        args = scoring.score_fn, scores, batch, head, *positions
        edited = unvarying(lambda fn, *xs: ynnpack.out_of_reach(jnp.vectorize(fn), *xs), *args)
        scores = edited.astype(scores.dtype)
    # They are stored, or a CPU would edit them once for the maximum, and again for the weights.
    scores = end_pass(jnp.where(seen, scores, -jnp.inf), of="value")

    sink = -jnp.inf if scoring.sinks is None else scoring.sinks[None, :, None, None]
    largest = lax.stop_gradient(jnp.maximum(scores.max(-1, keepdims=True), sink))
    shift = jnp.where(largest == -jnp.inf, 0, largest)
    weights = jnp.exp(scores - shift)
    total = weights.sum(-1, keepdims=True) + jnp.exp(sink - shift)
    total = jnp.where(total == 0, 1, total)
    residual = (largest + jnp.log(total))[..., 0]

    if scoring.dropout_seed is not None:
        coordinates = positions if options.broadcast_dropout else [batch, head, *positions]
        weights = _dropped(weights, float(options.dropout_rate), scoring.dropout_seed, coordinates)
    mix = functools.partial(_product, "bhqk,bhkf->bhqf", precision=options.precision)
    if value.dtype == weights.dtype:  # dividing the result costs less than dividing each weight
        return mix(weights, value) / total, residual
    return mix((weights / total).astype(value.dtype), value), residual
