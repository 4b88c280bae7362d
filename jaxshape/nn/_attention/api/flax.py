"""`attention_fn`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.lax import PrecisionLike
from jax.typing import DTypeLike

from jaxshape.nn._attention.api.attention import local_attention
from jaxshape.nn._attention.plan.arguments import check_from_flax


def attention_fn(size: int, **options: Any) -> Callable[..., jax.Array]:
    """A function for `attention_fn=` of Flax's linen and NNX, with any number of batch axes.

    It honours the layer's mask, dropout, dtype, precision and `decode=True`. It raises for
    `sow_weights`, for other products, and for `is_causal` unless the window is `causal`. A query
    with no key gives 0. In decoding, Flax tells the query's position only by its mask: it is the
    last key that any example is shown. If your mask hides that key from all, give `query_start`.

    Args:
        size: The positions in a window, on the one axis.
        options: Those of [`local_attention`][jaxshape.nn.local_attention] that Flax does not give.
            Arrays have the layer's batch axes, which `score_fn` counts row by row.

    Examples:
        >>> x = jnp.arange(4.0).reshape(4, 1, 1)
        >>> js.nn.attention_fn(2, causal=True)(0 * x, x, x).ravel().tolist()
        [0.0, 0.5, 1.5, 2.5]
    """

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
        *batch, queries, heads, _ = query.shape
        has_einsums = bool(qk_attn_weights_einsum or attn_weights_value_einsum)
        check_from_flax(query.shape, options, is_causal, module is not None, has_einsums)

        def in_one_batch(x: Any, own_axes: int) -> jax.Array:
            x = lax.broadcast_to_rank(jnp.asarray(x), len(batch) + own_axes)
            own = x.shape[len(batch) :]
            lengths = batch if math.prod(x.shape[: len(batch)]) != 1 else [1] * len(batch)
            return jnp.broadcast_to(x, (*lengths, *own)).reshape(math.prod(lengths), *own)

        given = dict(options)
        if precision is not None:
            given["precision"] = precision
        for name, own_axes in ("where", 1), ("segment_ids", 1), ("query_start", 0):
            if options.get(name) is not None:
                given[name] = in_one_batch(options[name], own_axes)
        shown = None if mask is None else in_one_batch(mask, 3).astype(bool)
        if shown is not None and queries == 1 and key.shape[-3] != 1:
            positions = lax.iota(jnp.int32, shown.shape[-1])
            given.setdefault("query_start", positions.max(where=shown.any((0, 1, 2)), initial=0))
        if is_causal and queries != key.shape[-3]:  # Flax then counts both from the first
            given.setdefault("query_start", 0)
        dropout: dict[str, Any] = {"dropout_rng": dropout_rng, "dropout_rate": dropout_rate}
        dropout |= {"broadcast_dropout": broadcast_dropout, "deterministic": deterministic}
        query, key, value = (in_one_batch(jnp.asarray(x, dtype), 3) for x in (query, key, value))
        result = local_attention(query, key, value, size, mask=shown, **dropout, **given)
        return result.reshape(*batch, queries, heads, value.shape[-1])

    return attend
