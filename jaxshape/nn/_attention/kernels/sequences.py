"""Taking a dilated axis apart, into sequences that have no dilation.

At a dilation of 3, the positions 0 to 5 are the sequences (0, 3), (1, 4) and (2, 5). That is a
reshape to (2, 3), whose columns `vmap` takes, or a loop, if they are very many.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax import meshes
from jaxshape._sharding import entry
from jaxshape._types.dims import ceil_div
from jaxshape.nn._attention.kernels.blocks import Keys, Place
from jaxshape.nn._attention.kernels.parts import padded
from jaxshape.nn._attention.plan.axis import AttentionAxis, EqualSequences
from jaxshape.nn._attention.plan.blocks import Attention, Inputs


def _sequences_first(rank: int, ndim: int) -> list[int]:
    """The order of `_stacked`'s axes, in (batch, parts, rows, dilation, ..., heads, ...).

    Those three stand once for each of `rank` axes of positions.
    """
    parts, rows, dilations = (range(first, 1 + 3 * rank, 3) for first in (1, 2, 3))
    heads, *rest = range(1 + 3 * rank, ndim)
    return [*parts, *dilations, 0, heads, *rows, *rest]


def _stacked(x: jax.Array, axes: Sequence[AttentionAxis]) -> jax.Array:
    """`x`, with each axis of positions as (parts, positions), as (sequences, batch, heads, *rows).

    Features stay last. With heads before rows, a matrix product takes a span of keys as it is. All
    sequences share one axis, which one loop can then go over.
    """
    for k, axis in enumerate(axes):
        along = 2 + 3 * k
        rows = x.shape[along] // axis.dilation
        x = x.reshape(*x.shape[:along], rows, axis.dilation, *x.shape[along + 1 :])
        x = lax.slice_in_dim(x, 0, axis.sequences, axis=along + 1)  # the rest have no query
    return lax.collapse(x.transpose(_sequences_first(len(axes), x.ndim)), 0, 2 * len(axes))


def _unstacked(x: jax.Array, axes: Sequence[AttentionAxis]) -> jax.Array:
    """The inverse of `_stacked`, without the sequences that it left out."""
    x = x.reshape(*(axis.parts for axis in axes), *(axis.sequences for axis in axes), *x.shape[1:])
    x = x.transpose(np.argsort(_sequences_first(len(axes), x.ndim)))
    for k in range(len(axes)):
        x = lax.collapse(x, 2 + 2 * k, 4 + 2 * k)
    return x


def _place(axis: AttentionAxis, part: jax.Array, sequence: jax.Array) -> Place:
    """Where one sequence of one part lies on the whole axis."""
    first_query = axis.past + part * axis.per_part + sequence  # as a position among the keys
    row, first_key = jnp.divmod(first_query, axis.dilation)
    length = (axis.keys - first_key + axis.dilation - 1) // axis.dilation
    return Place(first_query=row, length=length)


def each(
    attend: Callable[[jax.Array, Keys, Sequence[Place]], jax.Array],
    plan: Attention,
    query: jax.Array,
    keys: Keys,
) -> jax.Array:
    """`attend` to each sequence of each part, on all axes at once."""
    axes = plan.axes
    counts = *(axis.parts for axis in axes), *(axis.sequences for axis in axes)
    parts, sequences = jnp.indices(counts, jnp.int32).reshape(2, len(axes), -1)
    places = list(map(_place, axes, parts, sequences))
    query, keys = jax.tree.map(lambda x: _stacked(x, axes), (query, keys))
    if plan.sequences_per_trip is not None:
        of_one = jax.checkpoint(lambda one: attend(*one), prevent_cse=False)
        results = lax.map(of_one, (query, keys, places), batch_size=plan.sequences_per_trip)
        return _unstacked(results, axes)
    if math.prod(counts) > 1:
        return _unstacked(jax.vmap(attend)(query, keys, places), axes)
    # For just one, `vmap` would only turn slices into gathers.
    query, keys, places = jax.tree.map(lambda x: x[0], (query, keys, places))
    return _unstacked(attend(query, keys, places)[None], axes)


def in_runs(
    attend: Callable[[AttentionAxis, Inputs], jax.Array],
    axis: AttentionAxis,
    along: int,
    inputs: Inputs,
) -> jax.Array:
    """`attend` to each run of equally long sequences of one axis, so that none is padded.

    At a dilation of 3, the positions 0 to 6 are (0, 3, 6), and (1, 2, 4, 5) at a dilation of 2.
    """

    def as_table(x: jax.Array, rows: int) -> jax.Array:
        return x.reshape(*x.shape[:along], rows, x.shape[along] // rows, *x.shape[along + 1 :])

    def chosen(x: jax.Array, first: int, rows: int, width: int) -> jax.Array:
        """`width` positions in each of so many `rows`, from the position `first`."""
        # Not by `unfold`, which would make halos for an Auto mesh, though these rows need none.
        last = first + (rows - 1) * axis.dilation
        in_last = lax.slice_in_dim(x, last, last + width, axis=along)
        if rows == 1:
            return in_last
        whole_rows = as_table(lax.slice_in_dim(x, first, last, axis=along), rows - 1)
        earlier = lax.slice_in_dim(whole_rows, 0, width, axis=along + 1)
        return lax.concatenate([lax.collapse(earlier, along, along + 2), in_last], along)

    def gathered(x: jax.Array, first: int, rows: int, width: int) -> jax.Array:
        """`chosen`, on every device that had some of the axis."""
        spec = meshes.whole_along(x, [along])
        return entry.run(lambda x: chosen(x, first, rows, width), spec, x)

    def of_run(run: EqualSequences) -> jax.Array:
        """Its columns of a table of the results."""
        query = gathered(inputs.query, run.query_start, run.query_rows, run.width)
        key, value, where = jax.tree.map(
            lambda x: gathered(x, run.key_start, run.key_rows, run.width),
            (inputs.key, inputs.value, inputs.where),
        )
        own = replace(axis, queries=query.shape[along], keys=key.shape[along], dilation=run.width)
        result = attend(own, inputs._replace(query=query, key=key, value=value, where=where))
        missing = ceil_div(axis.queries, axis.dilation) - run.query_rows
        return padded(as_table(result, run.query_rows), along, (0, missing))

    table = lax.concatenate(list(map(of_run, axis.runs)), along + 1)
    return lax.slice_in_dim(lax.collapse(table, along, along + 2), 0, axis.queries, axis=along)
