"""Which queries and keys make a block, and which of those keys each query sees.

Dilation, borders, parts and caches all end here, as indices into the arrays at hand.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fences import end_pass
from jaxshape._types.dims import Dim
from jaxshape.nn._attention.plan.axis import AttentionAxis


class Place(NamedTuple):
    """Where the arrays at hand lie along one axis, as positions among all keys."""

    first_query: jax.Array
    first_key: jax.Array | int
    last_key: jax.Array  # no later one may be read, since a cache may hold anything there
    held_keys: Dim  # how many are at hand


class Block(NamedTuple):
    """Its queries and keys. Indices count row by row, and each list has an entry for each axis."""

    query_index: jax.Array
    own_index: jax.Array  # of the key at each query's position
    key_index: jax.Array
    query_positions: list[jax.Array]
    key_positions: list[jax.Array]
    offsets: list[jax.Array]  # of the first key from the first query, in rows
    seen: jax.Array  # (queries, keys)


def _window(axis: AttentionAxis, row: jax.Array, length: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first row of each query's window, and the row past its last."""
    # The queries of one step share the window of their leader.
    leads_at = axis.step - 1 if axis.causal else axis.step // 2
    leader = jnp.minimum(row - row % axis.step + leads_at, length - 1)
    start = leader - axis.before
    if axis.border == "wrap":
        return start, start + axis.size
    if axis.border == "shift":
        start = jnp.maximum(jnp.minimum(start, length - axis.size), 0)
    stop = row + 1 if axis.causal else start + axis.size
    return jnp.maximum(start, 0), jnp.minimum(stop, length)


def readable(axis: AttentionAxis, position: jax.Array, last_key: jax.Array) -> jax.Array:
    """The key to read for a `position`, which may lie past an end."""
    return position % axis.keys if axis.border == "wrap" else jnp.clip(position, 0, last_key)


def _flat(earlier: jax.Array, index: jax.Array, length: Dim) -> jax.Array:
    """Indices on one more axis. Any that is not at hand is masked or dropped, so may be another."""
    return (earlier[:, None] * length + jnp.clip(index, 0, length - 1)[None]).ravel()


def _grid(earlier: Sequence[jax.Array], position: jax.Array) -> list[jax.Array]:
    """Positions on one more axis."""
    cells = jnp.broadcast_arrays(*(x[:, None] for x in earlier), position[None])
    return [x.ravel() for x in cells]


def _extended(so_far: Block, axis: AttentionAxis, place: Place, number: jax.Array) -> Block:
    """The block `so_far`, with one more axis. There, its `number` counts sequences first."""
    in_sequence, sequence = jnp.divmod(number, axis.sequences)
    own_rows = in_sequence * axis.block + lax.iota(jnp.int32, axis.block)
    first_row, phase = jnp.divmod(place.first_query + sequence, axis.dilation)
    rows, length = first_row + own_rows, (axis.keys - phase + axis.dilation - 1) // axis.dilation
    starts, stops = _window(axis, rows, length)
    key_rows = starts[0] + lax.iota(jnp.int32, axis.span)
    seen = (key_rows[None] >= starts[:, None]) & (key_rows[None] < stops[:, None])
    on_all = so_far.seen[:, None, :, None] & seen[None, :, None, :]

    query_position = jnp.clip(phase + rows * axis.dilation, 0, place.last_key)
    key_position = readable(axis, phase + key_rows * axis.dilation, place.last_key)
    key_index = key_position - place.first_key
    if axis.border == "wrap":  # a part's first edge may be the far end of the axis
        key_index %= axis.keys
    return Block(
        query_index=_flat(so_far.query_index, sequence + own_rows * axis.dilation, axis.per_part),
        own_index=_flat(so_far.own_index, query_position - place.first_key, place.held_keys),
        key_index=_flat(so_far.key_index, key_index, place.held_keys),
        query_positions=_grid(so_far.query_positions, query_position),
        key_positions=_grid(so_far.key_positions, key_position),
        offsets=[*so_far.offsets, starts[0] - rows[0]],
        seen=on_all.reshape(len(so_far.seen) * axis.block, -1),
    )


def block(axes: Sequence[AttentionAxis], places: Sequence[Place], number: jax.Array) -> Block:
    """The block with that `number`, counted row by row."""
    origin = jnp.zeros(1, jnp.int32)
    found = Block(origin, origin, origin, [], [], [], seen=jnp.ones((1, 1), bool))
    numbers = jnp.unravel_index(number, [axis.blocks * axis.sequences for axis in axes])
    for axis, place, own_number in zip(axes, places, numbers, strict=True):
        found = _extended(found, axis, place, own_number)
    return jax.tree.map(end_pass, found)  # or a CPU would work them out again for each score
