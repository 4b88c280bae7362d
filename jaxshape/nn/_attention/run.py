"""The program of `nn.local_attention`: from its arguments to the loop that suits the back end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax import meshes
from jaxshape._jax.report import report
from jaxshape._sharding import entry
from jaxshape._types.dtypes import accumulator
from jaxshape.nn._attention import on_mesh
from jaxshape.nn._attention.kernels import loop
from jaxshape.nn._attention.kernels.positions import Place
from jaxshape.nn._attention.kernels.scores import Scoring
from jaxshape.nn._attention.plan import blocks, checks
from jaxshape.nn._attention.plan.axis import AttentionAxis
from jaxshape.nn._attention.plan.blocks import Schedule
from jaxshape.nn._attention.types import Asked, Inputs, Keys, Queries

_ScoreFn: TypeAlias = Callable[..., jax.Array] | None
_OUTSIDE = f"{checks.NAME}: query_start puts a query outside the keys"


def _scoring(inputs: Inputs, score_fn: _ScoreFn) -> Scoring:
    scale = max(inputs.key.shape[-1], 1) ** -0.5 if inputs.scale is None else inputs.scale
    floats, wide = (scale, inputs.bias, inputs.sinks), accumulator(inputs.dtype)
    scale, bias, sinks = jax.tree.map(lambda x: jnp.asarray(x, wide), floats)
    rng, examples = inputs.dropout_rng, lax.iota(jnp.int32, inputs.query.shape[0])
    seed = None if rng is None else jax.random.bits(rng, (2,), jnp.uint32)
    return Scoring(scale, bias, sinks, score_fn, seed, examples)


def _by_position(inputs: Inputs) -> tuple[Queries, Keys]:
    of_keys = inputs.where, inputs.segment_ids
    where, ids = jax.tree.map(lambda x: jnp.broadcast_to(x, inputs.key.shape[:-2]), of_keys)
    mask = None if inputs.mask is None else lax.broadcast_to_rank(inputs.mask, 4).swapaxes(1, 2)
    if mask is not None and mask.shape[1:3] == (1, 1):  # so it goes with the keys, on a mesh too
        shown = jnp.broadcast_to(mask[:, 0, 0], inputs.key.shape[:2])
        where, mask = shown if where is None else where & shown, None
    return Queries(inputs.query, mask), Keys(inputs.key, inputs.value, where, ids)


def _from_start(
    plan: Schedule, options: Asked, scoring: Scoring, arrays: tuple[Queries, Keys], start: Any
) -> list[jax.Array]:
    """The results for a batch whose queries have one `start`. With None, they end with the keys."""

    def place(axis: AttentionAxis) -> Place:
        first = jnp.asarray(axis.keys - axis.queries if start is None else start, jnp.int32)
        last = first + axis.queries - 1 if axis.causal else jnp.asarray(axis.keys, jnp.int32)
        return Place(first, 0, last_key=jnp.clip(last, 0, axis.keys - 1), held_keys=axis.keys)

    attend = functools.partial(loop.attend, plan, options, scoring)
    results = on_mesh.over_parts(attend, plan.axes, *arrays, list(map(place, plan.axes)))
    if start is None:
        return results
    positions = start.astype(jnp.int32) + lax.iota(jnp.int32, plan.axes[0].queries)
    is_inside = (positions >= 0) & (positions < plan.axes[0].keys)
    is_inside = report(is_inside, is_inside, None, _OUTSIDE)
    return [jnp.where(lax.broadcast_in_dim(is_inside, y.shape, [1]), y, jnp.nan) for y in results]


def _by_plan(plan: Schedule, options: Asked, inputs: Inputs, score_fn: _ScoreFn) -> list[jax.Array]:
    scoring, arrays, starts = _scoring(inputs, score_fn), _by_position(inputs), inputs.query_start
    if starts is None or starts.size == 1:
        return _from_start(plan, options, scoring, arrays, jax.tree.map(jnp.squeeze, starts))

    def of_example(own: tuple[Queries, Keys], number: jax.Array, start: Any) -> list[jax.Array]:
        return _from_start(plan, options, scoring._replace(examples=number), own, start)

    # Each example goes as a batch of one. A mask may be the same for all.
    mapped = jax.tree.map(lambda x: None if x.shape[0] == 1 else 0, arrays)
    each = jax.tree.map(lambda x: x if x.shape[0] == 1 else x[:, None], arrays)
    results = jax.vmap(of_example, (mapped, 0, 0))(each, scoring.examples[:, None], starts)
    return [y[:, 0] for y in results]


def _on_back_end(
    axes: Sequence[AttentionAxis], options: Asked, inputs: Inputs, score_fn: _ScoreFn
) -> list[jax.Array]:
    plans = [blocks.schedule(kind, axes, inputs) for kind in (blocks.CPU, blocks.ACCELERATOR)]
    on_cpu, elsewhere = (functools.partial(_by_plan, plan, options) for plan in plans)
    return lax.platform_dependent(inputs, score_fn, cpu=on_cpu, default=elsewhere)


def local_attention(score_fn: _ScoreFn, inputs: Inputs, options: Asked) -> list[jax.Array]:
    """The result, and its residual if that is wanted."""
    axes, query = checks.checked_axes(inputs, options), inputs.query
    spec = meshes.whole_along(query, [query.ndim - 1])  # the result has all its features together
    specs = [jax.P(*spec), jax.P(*spec[:-1])] if options.return_residual else [jax.P(*spec)]
    if 0 in query.shape[:-1]:
        result = jnp.zeros_like(query, inputs.dtype, (*query.shape[:-1], inputs.value.shape[-1]))
        return [result, result.astype(accumulator(inputs.dtype)).sum(-1)][: len(specs)]
    kernel = functools.partial(_on_back_end, blocks.in_parts(axes, inputs), options)
    return entry.run(kernel, specs, inputs, score_fn)
