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

from jaxshape._jax import meshes
from jaxshape._sharding import entry
from jaxshape._types.dims import Shape
from jaxshape.nn._attention.api.attention import local_attention
from jaxshape.nn._attention.plan.arguments import check_from_flax

_LAYERS = "flax.linen.attention", "flax.nnx.nn.attention"
_OTHER_MASK = "a lost, changed or traced mask= in decoding, unless it is made with query_start="


def _as_one(batch: Shape, given: ArrayLike, own_axes: int) -> jax.Array:
    """An array that broadcasts to the axes of `batch`, with those as one, and then its own."""
    x, count = lax.broadcast_to_rank(jnp.asarray(given), len(batch) + own_axes), len(batch)
    shape = x.shape if math.prod(x.shape[:count]) == 1 else (*batch, *x.shape[count:])
    spec = [tuple(jax.tree.leaves(meshes.spec_of(x)[:count])) or None, *meshes.spec_of(x)[count:]]
    return entry.run(lambda y: lax.collapse(jnp.broadcast_to(y, shape), 0, count), spec, x)


def _calling_layer() -> dict[str, Any]:
    """The local variables of the Flax layer that has called, if any has. They hold its position.

    Flax's arguments could not tell that: masked tokens whose keys are 0 all give the same arrays.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") in _LAYERS:
            return frame.f_locals
    return {}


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
        decodes = query.shape[-3] == 1 and key.shape[-3] != 1
        layer = _calling_layer() if decodes and options.get("query_start") is None else {}
        asked = {"sow_weights": module is not None}
        asked["other einsums"] = bool(qk_attn_weights_einsum or attn_weights_value_einsum)
        asked[_OTHER_MASK] = layer.get("mask", mask) is not mask  # a trace may keep an old position
        check_from_flax(query.shape, options, asked, is_causal, decodes)
        batch, spec = query.shape[:-3], meshes.whole_along(query, [query.ndim - 1])
        query, key, value = (_as_one(batch, jnp.asarray(x, dtype), 3) for x in (query, key, value))
        shown = None if mask is None else _as_one(batch, mask, 3).astype(bool)
        given: dict[str, Any] = {"dropout_rng": dropout_rng, "dropout_rate": dropout_rate}
        given |= {"broadcast_dropout": broadcast_dropout, "deterministic": deterministic}
        given["precision"] = options.get("precision") if precision is None else precision
        for name, own_axes in ("where", 1), ("segment_ids", 1), ("query_start", 0):
            if options.get(name) is not None:
                given[name] = _as_one(batch, options[name], own_axes)
        if layer:
            given["query_start"] = layer.get("cur_index")
        elif decodes and shown is not None and "query_start" not in given:
            slots = lax.iota(jnp.int32, key.shape[1])[None]
            last = entry.run(lambda y: jnp.where(y.any((1, 2)), slots, 0).max(1), (), shown)
            given["query_start"] = last
        if is_causal and query.shape[1] != key.shape[1] and given.get("query_start") is None:
            given["query_start"] = 0  # since Flax then counts both from the first
        result = local_attention(query, key, value, size, mask=shown, **options | given)
        return entry.run(lambda y: y.reshape(*batch, *y.shape[1:]), spec, result)

    return attend
