"""Cutting each axis of positions into a part for each device, with the edges of keys that it needs.

For windows of 3 on 8 positions and two devices, the queries become (2, 4), and the keys (2, 6).
All of this runs inside `entry.run`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

import jaxshape as js
from jaxshape._core.arrays import cut, split
from jaxshape._jax import meshes
from jaxshape._types.dims import Dim, replaced, symbolic
from jaxshape.nn._attention.kernels.positions import Place, readable
from jaxshape.nn._attention.plan.axis import AttentionAxis
from jaxshape.nn._attention.types import Keys, Queries


def _of_queries(axis: AttentionAxis, along: int, x: jax.Array) -> jax.Array:
    """`x`, with one axis as (parts, positions)."""
    if x.shape[along] == 1:  # as in a mask that broadcasts
        return jnp.broadcast_to(jnp.expand_dims(x, along), replaced(x.shape, along, axis.parts, 1))
    return split(cut(x, along, 0, axis.parts * axis.per_part), along, axis.parts, axis.per_part)


def _of_keys(axis: AttentionAxis, along: int, whole: Place, x: jax.Array) -> jax.Array:
    """The same, but each part has its edges too."""
    before, after = axis.edges
    width, filled = axis.held_keys, axis.parts * axis.per_part
    if axis.is_aligned and not symbolic(axis.keys):
        placed: dict[str, Any] = {"padding": (before, filled - axis.keys + after)}
        placed["pad_mode"] = "wrap" if axis.border == "wrap" else "constant"
        return js.unfold(x, along, width, axis.per_part, window_axis="adjacent", **placed)

    def taken(first: Dim, count: Dim) -> jax.Array:
        """Of a split axis, XLA sends just the positions that indices name, but to every device."""
        starts = whole.first_query + first + axis.per_part * lax.iota(jnp.int32, axis.parts)
        wanted = starts[:, None] + lax.iota(jnp.int32, count)[None]
        return jnp.take(x, readable(axis, wanted, whole.last_key), along, mode="clip")

    if not axis.is_aligned or filled != axis.keys:
        return taken(-before, width)
    own = split(x, along, axis.parts, axis.per_part)
    return lax.concatenate([taken(-before, before), own, taken(axis.per_part, after)], along + 1)


def over_parts(
    attend: Callable[[Queries, Keys, Sequence[Place]], list[jax.Array]],
    axes: Sequence[AttentionAxis],
    queries: Queries,
    keys: Keys,
    places: Sequence[Place],
    k: int = 0,
) -> list[jax.Array]:
    """`attend` to each part of the axes from the `k`th on. `places` are those of whole axes."""
    if k == len(axes):
        return attend(queries, keys, places)
    axis, along, whole = axes[k], 1 + k, places[k]
    # Even for one part, the keys in reach are fetched from a cache that may be split.
    if axis.parts == 1 and (axis.is_aligned or meshes.open_devices(keys.key) == 1):
        return over_parts(attend, axes, queries, keys, places, k + 1)

    def of_part(own_queries: Queries, own_keys: Keys, first: jax.Array) -> list[jax.Array]:
        before, _ = axis.edges
        own_places = list(places)
        own_places[k] = Place(first, first - before, whole.last_key, axis.held_keys)
        return over_parts(attend, axes, own_queries, own_keys, own_places, k + 1)

    results = jax.vmap(of_part, (along, along, 0), along)(
        jax.tree.map(functools.partial(_of_queries, axis, along), queries),
        jax.tree.map(functools.partial(_of_keys, axis, along, whole), keys),
        whole.first_query + axis.per_part * lax.iota(jnp.int32, axis.parts),
    )
    return [cut(lax.collapse(y, along, along + 2), along, 0, axis.queries) for y in results]
