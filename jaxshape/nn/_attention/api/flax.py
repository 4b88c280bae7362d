"""`attention_fn`."""

import inspect
import math
import traceback
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.lax import PrecisionLike
from jax.typing import ArrayLike, DTypeLike

from jaxshape._core.call import Call
from jaxshape._jax import meshes
from jaxshape._sharding import entry
from jaxshape._types.dims import Dim, Shape
from jaxshape.nn._attention.api.attention import local_attention
from jaxshape.nn._attention.plan.arguments import check_from_flax

_LAYERS = "flax.linen.attention", "flax.nnx.nn.attention"


def _as_one(batch: Shape, given: ArrayLike, own_axes: int) -> jax.Array:
    """An array that broadcasts to the axes of `batch`, with those as one, and then its own."""
    x, count = lax.broadcast_to_rank(jnp.asarray(given), len(batch) + own_axes), len(batch)
    shape = x.shape if math.prod(x.shape[:count]) == 1 else (*batch, *x.shape[count:])
    spec = [tuple(jax.tree.leaves(meshes.spec_of(x)[:count])) or None, *meshes.spec_of(x)[count:]]
    return entry.run(lambda y: lax.collapse(jnp.broadcast_to(y, shape), 0, count), spec, x)


def _lone_position(call: Call, mask: object, shown: jax.Array | None, slots: Dim) -> object:
    """Where a lone query lies in its cache, if that is known. Flax has it as a local variable.

    Flax's arguments could not tell: masked tokens whose keys are 0 all give the same arrays.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") in _LAYERS:
            if frame.f_locals.get("mask") is not mask:  # it was lost, or its trace may be reused
                raise call.error("needs Flax's own mask=, untraced, or attention_fn(query_start=)")
            return frame.f_locals.get("cur_index")
    if shown is None:
        return None
    every = lax.iota(jnp.int32, slots)[None]
    return entry.run(lambda y: jnp.where(y.any((1, 2)), every, 0).max(1), (), shown)


def attention_fn(size: int, **options: Any) -> Callable[..., jax.Array]:
    """A function for `attention_fn=` of Flax's linen and NNX, with any number of batch axes.

    It honours the layer's mask, dropout, dtype, precision and `decode=True`. It raises for
    `sow_weights`, for a layer with einsums of its own, and for `is_causal` unless the window is
    `causal`. A query with no key gives 0.

    A lone query lies at the layer's `cache_index`, and gives NaN past the cache's end. From any
    other caller, it lies at the last key that the mask allows. `query_start` overrides both.

    Args:
        size: The positions in a window, on the one axis.
        options: Those of [`local_attention`][jaxshape.nn.local_attention] that Flax does not give.
            `where`, `segment_ids` and `query_start` have the layer's batch axes, which `score_fn`
            counts row by row. In decoding, the first two cover the whole cache.

    Examples:
        >>> x = jnp.arange(4.0).reshape(4, 1, 1)
        >>> js.nn.attention_fn(2, causal=True)(0 * x, x, x).ravel().tolist()
        [0.0, 0.5, 1.5, 2.5]
    """
    inspect.signature(local_attention).bind_partial(**options)  # which raises for a misspelling

    def attend(  # linen passes only the arguments that are named here
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        *,
        mask: jax.Array | None = None,
        dropout_rng: jax.Array | None = None,
        dropout_rate: float = 0.0,
        broadcast_dropout: bool = True,
        deterministic: bool = False,
        dtype: DTypeLike | None = None,
        precision: PrecisionLike = None,
        is_causal: bool = False,
        module: object = None,
        qk_attn_weights_einsum: object = None,
        attn_weights_value_einsum: object = None,
    ) -> jax.Array:
        call = Call("nn.attention_fn", query.shape)
        if module is not None or qk_attn_weights_einsum or attn_weights_value_einsum:
            raise call.error("cannot honour sow_weights, nor a layer's own einsums")
        decodes = query.shape[-3] == 1 and key.shape[-3] != 1
        check_from_flax(call, options, is_causal=is_causal, decodes=decodes)
        batch, spec = query.shape[:-3], meshes.whole_along(query, [query.ndim - 1])
        query, key, value = (_as_one(batch, jnp.asarray(x, dtype), 3) for x in (query, key, value))
        shown = None if mask is None else _as_one(batch, mask, 3).astype(bool)
        given: dict[str, Any] = {"dropout_rng": dropout_rng, "dropout_rate": dropout_rate}
        given |= {"broadcast_dropout": broadcast_dropout, "deterministic": deterministic}
        given["precision"] = options.get("precision") if precision is None else precision
        for name, own_axes in ("where", 1), ("segment_ids", 1), ("query_start", 0):
            if options.get(name) is not None:
                given[name] = _as_one(batch, options[name], own_axes)
        if decodes and "query_start" not in given:
            given["query_start"] = _lone_position(call, mask, shown, key.shape[1])
        if is_causal and query.shape[1] != key.shape[1] and given.get("query_start") is None:
            given["query_start"] = 0  # since Flax then counts both from the first
        result = local_attention(query, key, value, size, mask=shown, **options | given)
        return entry.run(lambda y: y.reshape(*batch, *y.shape[1:]), spec, result)

    return attend
