"""Taking a dilated axis apart, into sequences that have no dilation.

At a dilation of 3, the positions 0 to 5 are the sequences (0, 3), (1, 4) and (2, 5). That is a
reshape to (2, 3), whose columns `vmap` takes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._plan.attention_blocks import AttentionAxis, Inputs
from jaxshape.nn._blocks import Keys, Place
from jaxshape.nn._parts import padded


def _sequences_first(rank: int, ndim: int) -> list[int]:
    """From (batch, parts, rows, dilation, ...), the order (*parts, *dilations, batch, *rows, ...).

    Those three stand once for each of `rank` axes of positions.
    """
    parts, rows, dilations = (range(first, 1 + 3 * rank, 3) for first in (1, 2, 3))
    return [*parts, *dilations, 0, *rows, *range(1 + 3 * rank, ndim)]


def _stacked(x: jax.Array, axes: Sequence[AttentionAxis]) -> jax.Array:
    """`x`, whose axes of positions are each (parts, positions), as (sequences, batch, *rows, ...).

    All sequences share one axis, since XLA:CPU may fail on a product of over 8.
    """
    for k, axis in enumerate(axes):
        along = 2 + 3 * k
        rows = x.shape[along] // axis.dilation
        x = x.reshape(*x.shape[:along], rows, axis.dilation, *x.shape[along + 1 :])
    return lax.collapse(x.transpose(_sequences_first(len(axes), x.ndim)), 0, 2 * len(axes))


def _unstacked(x: jax.Array, axes: Sequence[AttentionAxis]) -> jax.Array:
    """The inverse of `_stacked`."""
    x = x.reshape(*(axis.parts for axis in axes), *(axis.dilation for axis in axes), *x.shape[1:])
    x = x.transpose(np.argsort(_sequences_first(len(axes), x.ndim)))
    for k in range(len(axes)):
        x = lax.collapse(x, 2 + 2 * k, 4 + 2 * k)
    return x


def each(
    attend: Callable[[jax.Array, Keys, Sequence[Place]], jax.Array],
    axes: Sequence[AttentionAxis],
    query: jax.Array,
    keys: Keys,
) -> jax.Array:
    """`attend` to each sequence of each part, on all axes at once."""
    counts = *(axis.parts for axis in axes), *(axis.dilation for axis in axes)
    parts, phases = jnp.indices(counts, jnp.int32).reshape(2, len(axes), -1)
    places = [
        Place(
            first_query=axis.first_row + part * axis.rows,
            length=(axis.keys - phase + axis.dilation - 1) // axis.dilation,
        )
        for axis, part, phase in zip(axes, parts, phases, strict=True)
    ]
    query, keys = jax.tree.map(lambda x: _stacked(x, axes), (query, keys))
    if math.prod(counts) > 1:
        return _unstacked(jax.vmap(attend)(query, keys, places), axes)
    # For just one, `vmap` would only turn slices into gathers.
    query, keys, places = jax.tree.map(lambda x: x[0], (query, keys, places))
    return _unstacked(attend(query, keys, places)[None], axes)


def long_and_short(
    attend: Callable[[AttentionAxis, Inputs], jax.Array],
    axis: AttentionAxis,
    along: int,
    inputs: Inputs,
) -> jax.Array:
    """`attend` to the longer sequences of one axis, and to the shorter, so that none is padded.

    At a dilation of 3, the positions 0 to 6 are (0, 3, 6), and (1, 2, 4, 5) at a dilation of 2.
    """
    longer, spare = axis.keys % axis.dilation, axis.rows * axis.dilation - axis.keys

    def as_table(x: jax.Array, rows: int) -> jax.Array:
        return x.reshape(*x.shape[:along], rows, x.shape[along] // rows, *x.shape[along + 1 :])

    def of_some(rows: int, first: int, stop: int) -> jax.Array:
        """The result for so many `rows` of some sequences, as a table of all rows."""

        def chosen(x: jax.Array) -> jax.Array:
            table = as_table(padded(x, along, (0, spare)), axis.rows)
            some = table[(*[slice(None)] * along, slice(rows), slice(first, stop))]
            return lax.collapse(some, along, along + 2)

        arrays = inputs.query, inputs.key, inputs.value, inputs.where
        query, key, value, where = jax.tree.map(chosen, arrays)
        length = rows * (stop - first)
        result = attend(
            replace(axis, queries=length, keys=length, dilation=stop - first),
            inputs._replace(query=query, key=key, value=value, where=where),
        )
        return padded(as_table(result, rows), along, (0, axis.rows - rows))

    tables = of_some(axis.rows, 0, longer), of_some(axis.rows - 1, longer, axis.dilation)
    whole = lax.collapse(lax.concatenate(tables, along + 1), along, along + 2)
    return padded(whole, along, (0, -spare))
