"""`attention_fn`."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import PrecisionLike
from jax.typing import ArrayLike, DTypeLike

from jaxshape._jax import meshes
from jaxshape._sharding import entry
from jaxshape._types.dims import Shape
from jaxshape.nn._attention.api.attention import local_attention
from jaxshape.nn._attention.plan.arguments import check_from_flax


def _as_one(batch: Shape, given: ArrayLike, own_axes: int) -> jax.Array:
    """An array that broadcasts to the axes of `batch`, with those as one, and then its own."""
    x, count = lax.broadcast_to_rank(jnp.asarray(given), len(batch) + own_axes), len(batch)
    shape = x.shape if math.prod(x.shape[:count]) == 1 else (*batch, *x.shape[count:])
    spec = [tuple(jax.tree.leaves(meshes.spec_of(x)[:count])) or None, *meshes.spec_of(x)[count:]]
    return entry.run(lambda y: lax.collapse(jnp.broadcast_to(y, shape), 0, count), spec, x)


def _decoding_position(key: jax.Array, shown: jax.Array, reach: int) -> jax.Array:
    """For each example, the last slot that Flax has written in its cache, which starts as zeros."""
    slots = lax.iota(jnp.int32, key.shape[1])[None]
    last_shown = jnp.where(shown.any((1, 2)), slots, 0).max(1)
    # The user's own mask may hide the newest. Past the window's reach, their number is no matter.
    later = last_shown[:, None] + 1 + slots[:, :reach]
    probes = jnp.take_along_axis(key[:, :, 0, 0], later, 1, mode="fill", fill_value=0)
    return last_shown + (abs(probes) > 0).sum(1, jnp.int32)


def attention_fn(size: int, **options: Any) -> Callable[..., jax.Array]:
    """A function for `attention_fn=` of Flax's linen and NNX, with any number of batch axes.

    It honours the layer's mask, dropout, dtype, precision and `decode=True`. It raises for
    `sow_weights`, for a layer with einsums of its own, and for `is_causal` unless the window is
    `causal`. A query with no key gives 0.

    A lone query with a mask is taken to be decoding. Flax does not give its position, so that is
    taken to be the last key that the mask allows, or that is not 0. So give `query_start` if you
    rewind a cache without clearing it, or need the result of a masked token whose key is 0.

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
        has_einsums = bool(qk_attn_weights_einsum or attn_weights_value_einsum)
        lacking = {"sow_weights": module is not None, "other einsums": has_einsums}
        decodes = mask is not None and query.shape[-3] == 1 and key.shape[-3] != 1
        check_from_flax(query.shape, options, is_causal, decodes, lacking)
        batch, spec = query.shape[:-3], meshes.whole_along(query, [query.ndim - 1])
        query, key, value = (_as_one(batch, jnp.asarray(x, dtype), 3) for x in (query, key, value))
        shown = None if mask is None else _as_one(batch, mask, 3).astype(bool)
        given: dict[str, Any] = {"dropout_rng": dropout_rng, "dropout_rate": dropout_rate}
        given |= {"broadcast_dropout": broadcast_dropout, "deterministic": deterministic}
        given["precision"] = options.get("precision") if precision is None else precision
        for name, own_axes in ("where", 1), ("segment_ids", 1), ("query_start", 0):
            if options.get(name) is not None:
                given[name] = _as_one(batch, options[name], own_axes)
        if decodes:
            reach = np.prod(size) * np.prod(options.get("dilation", 1))
            given.setdefault("query_start", entry.run(_decoding_position, (), key, shown, reach))
        if is_causal and query.shape[1] != key.shape[1]:  # Flax then counts both from the first
            given.setdefault("query_start", 0)
        result = local_attention(query, key, value, size, mask=shown, **options | given)
        return entry.run(lambda y: y.reshape(*batch, *y.shape[1:]), spec, result)

    return attend
