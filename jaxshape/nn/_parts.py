"""Cutting each axis of positions into a part for each device, with a halo of keys.

For windows of 3 on 8 positions and two devices, the queries become (2, 4), and the keys (2, 6).
With no mesh there is one part, which is only padded to whole rows, or cropped to the keys in reach.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

import jaxshape as js
from jaxshape._plan.attention_blocks import AttentionAxis
from jaxshape._types.dims import Dim


def padded(x: jax.Array, along: int, padding: tuple[Dim, Dim]) -> jax.Array:
    """`x` with zeros at the ends of one axis. A negative amount crops."""
    config = [(*padding, 0) if k == along else (0, 0, 0) for k in range(x.ndim)]
    return lax.pad(x, jnp.zeros_like(x, shape=()), config)


def _cut(x: jax.Array, along: int, axis: AttentionAxis, first: Dim, rows: Dim) -> jax.Array:
    """`x` with one axis as parts of so many `rows`, from the position `first`."""
    each, spacing = rows * axis.dilation, axis.rows * axis.dilation
    padding = -first, first + (axis.parts - 1) * spacing + each - x.shape[along]
    if axis.parts == 1:
        return jnp.expand_dims(padded(x, along, padding), along)
    return js.unfold(x, along, each, spacing, padding=padding, window_axis="adjacent")


def of_queries(axes: Sequence[AttentionAxis], x: jax.Array) -> jax.Array:
    """(batch, *positions, ...), with each axis of positions as (parts, positions)."""
    for k, axis in enumerate(axes):
        x = _cut(x, 1 + 2 * k, axis, -axis.lead, axis.rows)
    return x


def of_keys(axes: Sequence[AttentionAxis], x: jax.Array) -> jax.Array:
    """As `of_queries`, but each part has its halo."""
    for k, axis in enumerate(axes):
        first = (axis.first_row - axis.halo.before) * axis.dilation
        x = _cut(x, 1 + 2 * k, axis, first, axis.key_rows)
    return x


def joined(axes: Sequence[AttentionAxis], x: jax.Array) -> jax.Array:
    """The inverse of `of_queries`."""
    for along, axis in enumerate(axes, 1):
        each = axis.rows * axis.dilation
        padding = axis.lead, axis.parts * each - axis.lead - axis.queries
        if axis.parts == 1:
            x = padded(jnp.squeeze(x, along), along, (-padding[0], -padding[1]))
        else:
            x = js.fold(x, along, axis.queries, each, padding=padding, window_axis="adjacent")
    return x
