"""`local_attention`: the call, and the cutting of its axes into sequences with no dilation."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.lax import PrecisionLike
from jax.typing import ArrayLike

from jaxshape._jax import shardings
from jaxshape._jax.dispatch import compiled
from jaxshape._plan import attention
from jaxshape._plan.attention import Asked, Attention, AttentionAxis, Border, Inputs
from jaxshape._plan.call import Call
from jaxshape._plan.einsum import check_precision
from jaxshape._plan.inputs import as_array
from jaxshape._sharding import mesh
from jaxshape._types.dims import Ints
from jaxshape._types.dtypes import accumulator
from jaxshape.nn import _blocks, _parts
from jaxshape.nn._blocks import Grid, Rows

_NAME = "nn.local_attention"


def local_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    size: Ints,
    *,
    dilation: Ints = 1,
    step: Ints = 1,
    causal: bool | Sequence[bool] = False,
    border: Border = "omit",
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    precision: PrecisionLike = None,
) -> jax.Array:
    """Attention in which each position sees only the `size` around it, on one to three axes.

    This is sliding-window attention in 1-D, and neighbourhood attention in 2-D and 3-D. Time
    follows the windows, and scratch stays within a few times the arrays, in the gradient too. The
    softmax is taken in float32 or wider. As in dense attention, a NaN in a key or a value may reach
    queries outside its window, unless `where` leaves it out.

    Args:
        query: `(batch, *positions, heads, features)`, as in `jax.nn.dot_product_attention`. On a
            causal axis it may be shorter than the keys, and is then their last positions.
        key: The same, but it may have fewer heads. Each then serves a run of the query's.
        value: As `key`, with any number of features, which the result has too.
        size: The positions in a window. An even one has its extra position before the query. This,
            `dilation`, `step` and `causal` are each one value, or one for each axis of positions.
        dilation: The distance between a window's positions.
        step: So many neighbouring queries share the window of their middle one, as with NATTEN's
            `stride`. On a causal axis they share that of their last, and each sees up to itself.
        causal: Whether a window ends at its query.
        border: `"omit"` cuts a window short at the edge. `"shift"` moves it inward, as NATTEN does.
            A causal window is always cut short, and so is one that is longer than its axis.
        bias: `(heads, *(2 * size - 1))`, added to the scaled scores. It has an entry for each
            offset of the key from the query, in steps of the dilation, with 0 in the middle.
        where: Booleans of the key's `(batch, *positions)`. A false key has no part, even if it is
            NaN. A query with no key gives 0, and finite gradients.
        scale: The factor of the scores. By default it is `1 / sqrt(features)`.
        precision: Of the two matrix products, as in `jnp.einsum`.

    Examples:
        >>> zeros, value = jnp.zeros((1, 4, 1, 1)), jnp.arange(4.0).reshape(1, 4, 1, 1)
        >>> js.nn.local_attention(zeros, zeros, value, 3).ravel().tolist()
        [0.5, 1.0, 2.0, 2.5]
        >>> js.nn.local_attention(zeros, zeros, value, 3, border="shift").ravel().tolist()
        [1.0, 1.0, 2.0, 2.0]
    """
    needed = {"query": query, "key": key, "value": value}
    optional = {"bias": bias, "where": where, "scale": scale}
    arrays = [as_array(_NAME, name, x) for name, x in needed.items()]
    extras = [None if x is None else as_array(_NAME, name, x) for name, x in optional.items()]
    return _local_attention([*arrays, *extras], precision, size, dilation, step, causal, border)


@compiled
def _local_attention(
    arrays: list[jax.Array], precision: PrecisionLike, *asked: object
) -> jax.Array:
    inputs = Inputs(*arrays)
    plan = attention.plan(inputs, Asked._make(asked))
    check_precision(Call(_NAME, inputs.query.shape), precision)
    if 0 in (shape := attention.result_shape(inputs)):
        return jnp.zeros_like(inputs.query, plan.dtype, shape)
    key, value, where = jax.tree.map(
        functools.partial(_parts.of_keys, plan.axes), (inputs.key, inputs.value, inputs.where)
    )
    query = _parts.of_queries(plan.axes, inputs.query)
    parted = inputs._replace(query=query, key=key, value=value, where=where)
    spec = [*shardings.spec_of(query)[:-1], None]  # the result is split as the queries are
    result = mesh.run(functools.partial(_attend, plan, precision), spec, parted)
    return _parts.joined(plan.axes, result)


def _attend(plan: Attention, precision: PrecisionLike, inputs: Inputs) -> jax.Array:
    """The result, where each axis of positions is (parts, positions), as in `_parts`."""
    # Keys and values are widened, so that the gradients of overlapping spans add up widely.
    wide = accumulator(plan.dtype)
    key, value = inputs.key.astype(wide), inputs.value.astype(wide)
    if inputs.where is not None:
        key, value = (jnp.where(inputs.where[..., None, None], x, 0) for x in (key, value))
    scale = max(key.shape[-1], 1) ** -0.5 if inputs.scale is None else inputs.scale
    scoring = _blocks.Scoring(
        scale=jnp.asarray(scale).astype(wide),
        bias=None if inputs.bias is None else inputs.bias.astype(wide),
    )
    grid = Grid(inputs.query.astype(plan.dtype), key, value, inputs.where, rows=())

    def along(grid: Grid) -> jax.Array:
        """The result, with the axes that `grid` has not yet cut up taken in turn."""
        k = len(grid.rows)
        if k == len(plan.axes):
            return _blocks.attend(plan, precision, scoring, grid)
        return _by_sequences(along, plan.axes[k], 1 + k, grid)

    return along(grid)


def _sequences(x: jax.Array, along: int, dilation: int) -> jax.Array:
    """(..., parts, positions, ...) from the axis `along`, as (parts, dilation, ..., rows, ...)."""
    rows = x.shape[along + 1] // dilation
    split = x.reshape(*x.shape[: along + 1], rows, dilation, *x.shape[along + 2 :])
    return jnp.moveaxis(split, (along, along + 2), (0, 1))


def _by_sequences(
    attend: Callable[[Grid], jax.Array], axis: AttentionAxis, along: int, grid: Grid
) -> jax.Array:
    """`attend` to each sequence of each part of one axis, which has no dilation and no split."""
    sequences = jax.tree.map(lambda x: _sequences(x, along, axis.dilation), grid._replace(rows=()))
    part, phase = jnp.indices((axis.parts, axis.dilation), jnp.int32)
    rows = Rows(
        first=axis.first_row + part * axis.rows,
        total=(axis.keys - phase + axis.dilation - 1) // axis.dilation,
    )

    def one(sequence: Grid, own: Rows) -> jax.Array:
        return attend(sequence._replace(rows=(*grid.rows, own)))

    if axis.parts == 1 and axis.dilation == 1:  # `vmap` would turn slices into gathers
        results = one(*jax.tree.map(lambda x: x[0, 0], (sequences, rows)))[None, None]
    else:
        results = jax.vmap(jax.vmap(one))(sequences, rows)
    return lax.collapse(jnp.moveaxis(results, (0, 1), (along, along + 2)), along + 1, along + 3)
