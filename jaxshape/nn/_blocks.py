"""Local attention with no dilation, as dense attention within blocks.

Each block of queries meets one span of keys, under a mask. For windows of 3, the block of rows 4
and 5 meets rows 3 to 6:

    key        3  4  5  6
    query 4    x  x  x  .
    query 5    .  x  x  x

That is two matrix products, which suit every back end. A loop takes a group of blocks at a time,
and the gradient computes each again, so no score outlives its group.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import PrecisionLike

import jaxshape as js
from jaxshape._plan.attention import Attention, AttentionAxis


class Rows(NamedTuple):
    """Along one axis: the row of the `first` query at hand, and the `total` number of keys."""

    first: jax.Array
    total: jax.Array


class Grid(NamedTuple):
    """Arrays of (batch, *rows, ...). Along each axis, the keys begin a halo before the queries."""

    query: jax.Array
    key: jax.Array
    value: jax.Array
    where: jax.Array | None
    rows: tuple[Rows, ...]


class Scoring(NamedTuple):
    """What turns the product of a query and a key into a score."""

    scale: jax.Array
    bias: jax.Array | None


class _Span(NamedTuple):
    """The keys of one block, along one axis."""

    start: jax.Array  # in the grid's arrays
    offset: jax.Array  # of the first key from the first query
    seen: jax.Array  # (block, span): which keys are in each query's window


def _window(axis: AttentionAxis, row: jax.Array, total: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first row of each query's window, and the row past its last."""
    place_of_leader = axis.step - 1 if axis.causal else axis.step // 2
    leader = jnp.minimum(row - row % axis.step + place_of_leader, total - 1)
    start = leader - axis.before
    if axis.shifts:
        start = jnp.maximum(jnp.minimum(start, total - axis.size), 0)
    stop = row + 1 if axis.causal else start + axis.size
    return jnp.maximum(start, 0), jnp.minimum(stop, total)


def _span(axis: AttentionAxis, rows: Rows, number: jax.Array) -> _Span:
    """That of the block with this `number` along `axis`."""
    queries = rows.first + number * axis.block + lax.iota(jnp.int32, axis.block)
    starts, stops = _window(axis, queries, rows.total)
    origin = rows.first - axis.halo.before  # the row with which the arrays of keys begin
    start = jnp.clip(starts[0] - origin, 0, axis.key_rows - axis.span)
    keys = (origin + start + lax.iota(jnp.int32, axis.span))[None]
    return _Span(
        start, keys[0, 0] - queries[0], (keys >= starts[:, None]) & (keys < stops[:, None])
    )


def _seen(spans: Sequence[_Span]) -> jax.Array:
    """The mask of a block on all axes, as (queries, keys)."""

    def joined(a: jax.Array, b: jax.Array) -> jax.Array:
        return (a[:, None, :, None] & b[None, :, None, :]).reshape(len(a) * len(b), -1)

    return functools.reduce(joined, (span.seen for span in spans))


def _bias(table: jax.Array, axes: Sequence[AttentionAxis], spans: Sequence[_Span]) -> jax.Array:
    """The bias of a block, as (heads, queries, keys). Each query's is a window of the table."""
    for k, (axis, span) in enumerate(zip(axes, spans, strict=True), 1):
        offsets = span.offset + jnp.arange(1 - axis.block, axis.span, dtype=jnp.int32)
        table = jnp.take(table, jnp.maximum(offsets + table.shape[k] // 2, 0), k, mode="clip")
    along = tuple(range(1, table.ndim))
    windows = js.view(table).unfold(along, [axis.span for axis in axes]).flip(along).get()
    return windows.reshape(len(table), math.prod(axis.block for axis in axes), -1)


def _keys_of(x: jax.Array, axes: Sequence[AttentionAxis], spans: Sequence[_Span]) -> jax.Array:
    """A block's cells of (batch, heads, *rows, ...), as (batch, heads, keys, ...)."""
    view = js.view(x)
    for k, (axis, span) in enumerate(zip(axes, spans, strict=True), 2):
        view = view.narrow(k, span.start, axis.span, mode="clip")
    return lax.collapse(view.get(), 2, 2 + len(axes))


def _one_block(
    plan: Attention,
    precision: PrecisionLike,
    scoring: Scoring,
    grid: Grid,
    numbers: jax.Array,
    query: jax.Array,
) -> jax.Array:
    """The result for a `query` of (batch, heads, queries, features), at `numbers` on each axis."""
    spans = list(map(_span, plan.axes, grid.rows, numbers))
    key, value = (_keys_of(x, plan.axes, spans).astype(plan.dtype) for x in (grid.key, grid.value))
    # XLA:GPU may fail to compile a matrix product into which it has fused a span of odd sizes.
    key, value = lax.optimization_barrier((key, value))
    product = functools.partial(
        jnp.einsum, precision=precision, preferred_element_type=grid.key.dtype
    )
    batch, heads, queries, features = query.shape
    # Each head h of the keys serves a group g of the query's.
    grouped = query.reshape(batch, key.shape[1], heads // key.shape[1], queries, features)
    scores = product("bhgqf,bhkf->bhgqk", grouped, key) * scoring.scale
    if scoring.bias is not None:
        scores += _bias(scoring.bias, plan.axes, spans).reshape(1, *scores.shape[1:])
    seen = _seen(spans)[None, None, None]
    if grid.where is not None:
        seen &= _keys_of(grid.where, plan.axes, spans)[:, :, None, None]
    scores = jnp.where(seen, scores, -jnp.inf)

    # Dividing the result by the total costs less than dividing each weight.
    largest = lax.stop_gradient(scores).max(-1, keepdims=True)
    weights = jnp.exp(scores - jnp.where(largest == -jnp.inf, 0, largest))
    total = weights.sum(-1, keepdims=True)
    mixed = product("bhgqk,bhkf->bhgqf", weights.astype(plan.dtype), value)
    result = (mixed / jnp.where(total == 0, 1, total)).astype(plan.dtype)
    return lax.collapse(result, 1, 3)


def _tiled(query: jax.Array, axes: Sequence[AttentionAxis]) -> jax.Array:
    """(batch, *rows, heads, features) as (blocks, batch, heads, queries, features)."""
    rank, (batch, *_, heads, features) = len(axes), query.shape
    to_whole_blocks = [(0, axis.blocks * axis.block - axis.rows, 0) for axis in axes]
    config = [(0, 0, 0), *to_whole_blocks, (0, 0, 0), (0, 0, 0)]
    padded = lax.pad(query, jnp.zeros_like(query, shape=()), config)
    pairs = [n for axis in axes for n in (axis.blocks, axis.block)]
    tiled = padded.reshape(batch, *pairs, heads, features).transpose(_blocks_first(rank))
    return lax.collapse(lax.collapse(tiled, 0, rank), 3, 3 + rank)


def _untiled(results: jax.Array, axes: Sequence[AttentionAxis]) -> jax.Array:
    """The inverse of `_tiled`."""
    _, batch, heads, _, features = results.shape
    counts, sizes = [axis.blocks for axis in axes], [axis.block for axis in axes]
    tiled = results.reshape(*counts, batch, heads, *sizes, features)
    paired = tiled.transpose(np.argsort(_blocks_first(len(axes))))
    padded = paired.reshape(batch, *map(operator.mul, counts, sizes), heads, features)
    to_rows = [(0, axis.rows - axis.blocks * axis.block, 0) for axis in axes]
    config = [(0, 0, 0), *to_rows, (0, 0, 0), (0, 0, 0)]
    return lax.pad(padded, jnp.zeros_like(padded, shape=()), config)


def _blocks_first(rank: int) -> list[int]:
    """The order of `_tiled`'s axes, in (batch, blocks, block, ..., heads, features)."""
    blocks, within = range(1, 2 * rank, 2), range(2, 2 * rank + 1, 2)
    return [*blocks, 0, 2 * rank + 1, *within, 2 * rank + 2]


def attend(plan: Attention, precision: PrecisionLike, scoring: Scoring, grid: Grid) -> jax.Array:
    """The result for each query of `grid`."""
    counts = [axis.blocks for axis in plan.axes]
    numbers = jnp.stack(jnp.unravel_index(lax.iota(jnp.int32, math.prod(counts)), counts), 1)
    # With heads first, a matrix product can take each span of keys as it is.
    heads_first = grid._replace(
        key=jnp.moveaxis(grid.key, -2, 1),
        value=jnp.moveaxis(grid.value, -2, 1),
        where=None if grid.where is None else grid.where[:, None],
    )

    def one(block: tuple[jax.Array, jax.Array]) -> jax.Array:
        return _one_block(plan, precision, scoring, heads_first, *block)

    blocks = numbers, _tiled(grid.query, plan.axes)
    group = None if plan.group == 1 else plan.group
    results = lax.map(jax.checkpoint(one, prevent_cse=False), blocks, batch_size=group)
    return _untiled(results, plan.axes)
