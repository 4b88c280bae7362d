"""Local attention with no dilation, as dense attention within blocks.

Each block of queries meets a span of keys, under a mask. For windows of 3, the block of rows 4 and
5 meets rows 3 to 6:

    key        3  4  5  6
    query 4    x  x  x  .
    query 5    .  x  x  x

That is two matrix products, which suit every back end. Each trip of a loop takes a few blocks, and
the gradient computes each again, so no score outlives its trip. For a very long window, an inner
loop takes several spans, and merges what they give.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import PrecisionLike

import jaxshape as js
from jaxshape._jax.stand_in import stand_in
from jaxshape._types.dims import Dim
from jaxshape._types.dtypes import accumulator
from jaxshape.nn._attention.kernels import softmax
from jaxshape.nn._attention.kernels.parts import padded
from jaxshape.nn._attention.kernels.softmax import Weighted
from jaxshape.nn._attention.plan.axis import AttentionAxis
from jaxshape.nn._attention.plan.blocks import Attention

_Numbers: TypeAlias = Sequence[jax.Array]  # of a block or a span, on each axis
_computed_again = functools.partial(jax.checkpoint, prevent_cse=False)  # for the gradient


class Place(NamedTuple):
    """Where some arrays lie along one axis. Their keys begin a halo before their queries."""

    first_query: jax.Array  # its row in the whole sequence
    length: jax.Array  # of that sequence, in rows


class Keys(NamedTuple):
    """What each key has."""

    key: jax.Array
    value: jax.Array
    where: jax.Array | None


class Scoring(NamedTuple):
    """What turns a query and a key into a score."""

    scale: jax.Array
    bias: jax.Array | None
    precision: PrecisionLike


class _KeySpan(NamedTuple):
    """The keys that one block meets at a time, along one axis."""

    start: jax.Array  # in the arrays at hand
    offset: jax.Array  # of the first key from the first query
    seen: jax.Array  # (block, span): which keys are in each query's window


def _window(axis: AttentionAxis, row: jax.Array, length: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first row of each query's window, and the row past its last."""
    # The queries of one step share the window of their leader.
    leads_at = axis.step - 1 if axis.causal else axis.step // 2
    leader = jnp.minimum(row - row % axis.step + leads_at, length - 1)
    start = leader - axis.before
    if axis.shifts:
        start = jnp.maximum(jnp.minimum(start, length - axis.size), 0)
    stop = row + 1 if axis.causal else start + axis.size
    return jnp.maximum(start, 0), jnp.minimum(stop, length)


def _span(
    axis: AttentionAxis, place: Place, block_number: jax.Array, span_number: jax.Array
) -> _KeySpan:
    """One span of one block."""
    queries = place.first_query + block_number * axis.block + lax.iota(jnp.int32, axis.block)
    starts, stops = _window(axis, queries, place.length)
    first_key = place.first_query - axis.halo.before
    # A span that would pass the end moves back, and leaves out what the one before it had.
    wanted = starts[0] + span_number * axis.span
    start = jnp.clip(wanted - first_key, 0, axis.key_rows - axis.fitted_span)
    keys = first_key + start + lax.iota(jnp.int32, axis.fitted_span)
    seen = (keys[None] >= jnp.maximum(starts, wanted)[:, None]) & (keys[None] < stops[:, None])
    return _KeySpan(start, keys[0] - queries[0], seen)


def _seen(spans: Sequence[_KeySpan]) -> jax.Array:
    """The mask of a block on all axes, as (queries, keys)."""

    def joined(a: jax.Array, b: jax.Array) -> jax.Array:
        return (a[:, None, :, None] & b[None, :, None, :]).reshape(len(a) * len(b), -1)

    return functools.reduce(joined, (span.seen for span in spans))


def _bias(table: jax.Array, axes: Sequence[AttentionAxis], spans: Sequence[_KeySpan]) -> jax.Array:
    """The bias of a block, as (heads, queries, keys). Each query's is a window of the table."""
    for k, (axis, span) in enumerate(zip(axes, spans, strict=True), 1):
        offsets = span.offset + jnp.arange(1 - axis.block, axis.span, dtype=jnp.int32)
        # An offset that the table lacks is in no window, so any entry will do for it.
        entries = jnp.clip(offsets + table.shape[k] // 2, 0, table.shape[k] - 1)
        table = jnp.take(table, entries, k, mode="clip")
    along = tuple(range(1, table.ndim))
    windows = js.view(table).unfold(along, [axis.span for axis in axes])  # (heads, *block, *span)
    by_query = windows.flip(along).get()  # since the last query has the lowest offsets
    fitted = by_query[(..., *(slice(axis.fitted_span) for axis in axes))]
    return fitted.reshape(len(table), math.prod(axis.block for axis in axes), -1)


def _in_spans(x: jax.Array, axes: Sequence[AttentionAxis], spans: Sequence[_KeySpan]) -> jax.Array:
    """A block's cells of (batch, heads, *rows, ...), as (batch, heads, keys, ...)."""
    view = js.view(x)
    for k, (axis, span) in enumerate(zip(axes, spans, strict=True), 2):
        view = view.narrow(k, span.start, axis.fitted_span, mode="clip")
    return lax.collapse(view.get(), 2, 2 + len(axes))


def _widened(values: jax.Array, wide: jax.Array) -> jax.Array:
    """The value that both hold, read from `values`, but with the type and derivative of `wide`."""
    return stand_in(lambda _, y: y, lambda _, x, y: x.astype(y.dtype), values, wide)


def _reader(x: jax.Array, plan: Attention) -> Callable[[Sequence[_KeySpan]], jax.Array]:
    """A function from spans to their cells of `x`, for a loop to call. Floats come out wide."""
    # Values are read from this. If it had an axis of length 1, XLA:CPU might copy the array, only
    # to lay that out.
    held = x.reshape([n for n in x.shape if n != 1])

    def read(cells: jax.Array, spans: Sequence[_KeySpan]) -> jax.Array:
        return _in_spans(cells.reshape(x.shape), plan.axes, spans)

    if x.dtype == jnp.bool_:
        return functools.partial(read, held)
    # Gradients go to this, and add up in its type. No value depends on it, so XLA never makes it.
    # It keeps its shape: across a reshape, XLA would add a whole array for each span.
    wide = x.astype(accumulator(plan.dtype))
    return lambda spans: _widened(read(lax.stop_gradient(held), spans), read(wide, spans))


def _of_span(
    plan: Attention, scoring: Scoring, spans: Sequence[_KeySpan], query: jax.Array, keys: Keys
) -> Weighted:
    """What one span on each axis gives a `query` of (batch, heads, queries, features).

    `keys` are those of the spans alone.
    """

    product = functools.partial(jnp.einsum, precision=scoring.precision)
    key, value, where = keys
    batch, heads, queries, features = query.shape
    # Where a head of the keys serves several of the query's, their queries are one matrix.
    shared = batch, key.shape[1], heads // key.shape[1] * queries
    scores = product("bhqf,bhkf->bhqk", query.astype(key.dtype).reshape(*shared, features), key)
    scores = scores.reshape(batch, heads, queries, key.shape[2]) * scoring.scale
    if scoring.bias is not None:
        scores += _bias(scoring.bias, plan.axes, spans)[None]
    seen = _seen(spans)[None, None]
    if where is not None:
        seen &= where[:, :, None]

    def mix(weights: jax.Array) -> jax.Array:
        mixed = product("bhqk,bhkf->bhqf", weights.reshape(*shared, key.shape[2]), value)
        return mixed.reshape(batch, heads, queries, value.shape[-1])

    return softmax.weighted(jnp.where(seen, scores, -jnp.inf), mix)


def _tiled(query: jax.Array, axes: Sequence[AttentionAxis]) -> jax.Array:
    """(batch, heads, *rows, features) as (blocks, batch, heads, queries, features)."""
    rank, (batch, heads, *_, features) = len(axes), query.shape
    for along, axis in enumerate(axes, 2):
        query = padded(query, along, (0, axis.blocks * axis.block - axis.rows))
    pairs = [n for axis in axes for n in (axis.blocks, axis.block)]
    tiled = query.reshape(batch, heads, *pairs, features).transpose(_blocks_first(rank))
    return lax.collapse(lax.collapse(tiled, 0, rank), 3, 3 + rank)


def _untiled(results: jax.Array, axes: Sequence[AttentionAxis]) -> jax.Array:
    """The inverse of `_tiled`."""
    _, batch, heads, _, features = results.shape
    counts, sizes = [axis.blocks for axis in axes], [axis.block for axis in axes]
    tiled = results.reshape(*counts, batch, heads, *sizes, features)
    paired = tiled.transpose(np.argsort(_blocks_first(len(axes))))
    whole = paired.reshape(batch, heads, *map(operator.mul, counts, sizes), features)
    for along, axis in enumerate(axes, 2):
        whole = padded(whole, along, (0, axis.rows - axis.blocks * axis.block))
    return whole


def _blocks_first(rank: int) -> list[int]:
    """The order of `_tiled`'s axes, in (batch, heads, blocks, block, ..., features)."""
    features = 2 + 2 * rank
    return [*range(2, features, 2), 0, 1, *range(3, features, 2), features]


def _numbers(counts: Sequence[Dim]) -> _Numbers:
    """Those of every cell of a grid, in one row."""
    return jnp.unravel_index(lax.iota(jnp.int32, math.prod(counts)), counts)


def _over_spans(of_span: Callable[[_Numbers], Weighted], axes: Sequence[AttentionAxis]) -> Weighted:
    """What all the spans of a block give."""
    first = of_span([jnp.int32(0)] * len(axes))
    if all(axis.span_count == 1 for axis in axes):
        return first

    @_computed_again
    def with_one_more(so_far: Weighted, numbers: _Numbers) -> tuple[Weighted, None]:
        return softmax.merged(so_far, of_span(numbers)), None

    # The loop takes every span, so `first` only gives the types here, and is never computed.
    every = _numbers([axis.span_count for axis in axes])
    return lax.scan(with_one_more, softmax.empty_like(first), every)[0]


def attend(
    plan: Attention, scoring: Scoring, query: jax.Array, keys: Keys, places: Sequence[Place]
) -> jax.Array:
    """The result for each query. The arrays are (batch, heads, *rows, ...)."""
    readers = jax.tree.map(lambda x: _reader(x, plan), keys)

    def of_span(queries: jax.Array, block_numbers: _Numbers, span_numbers: _Numbers) -> Weighted:
        spans = list(map(_span, plan.axes, places, block_numbers, span_numbers))
        in_spans = jax.tree.map(lambda read: read(spans), readers)
        return _of_span(plan, scoring, spans, queries, in_spans)

    @_computed_again
    def of_block(tile: tuple[jax.Array, _Numbers]) -> jax.Array:
        every = _over_spans(functools.partial(of_span, *tile), plan.axes)
        return every.result().astype(plan.dtype)

    tiles = _tiled(query, plan.axes), _numbers([axis.blocks for axis in plan.axes])
    batch_size = None if plan.blocks_per_trip == 1 else plan.blocks_per_trip
    return _untiled(lax.map(of_block, tiles, batch_size=batch_size), plan.axes)
