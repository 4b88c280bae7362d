"""`local_attention`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import jax
from jax.lax import PrecisionLike
from jax.typing import ArrayLike

from jaxshape._core.call import Call
from jaxshape._core.inputs import as_array
from jaxshape._jax.dispatch import compiled
from jaxshape._types.dims import Ints
from jaxshape.nn._attention import run
from jaxshape.nn._attention.plan import arguments
from jaxshape.nn._attention.plan.checks import NAME, number
from jaxshape.nn._attention.types import Asked, Border, Inputs


@compiled
def _local_attention(inputs: Inputs, options: Asked) -> list[jax.Array]:
    return run.local_attention(None, inputs, options)


def local_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    size: Ints,
    *,
    dilation: Ints = 1,
    step: Ints = 1,
    causal: bool | Sequence[bool] = False,
    border: Border | Sequence[Border] = "omit",
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    query_start: ArrayLike | Sequence[int] | None = None,
    scale: ArrayLike | None = None,
    soft_cap: float | None = None,
    score_fn: Callable[..., ArrayLike] | None = None,
    sinks: ArrayLike | None = None,
    dropout_rate: float = 0.0,
    dropout_rng: jax.Array | None = None,
    broadcast_dropout: bool = False,
    deterministic: bool = False,
    return_residual: bool = False,
    precision: PrecisionLike = None,
    implementation: Literal["cudnn"] | None = None,
) -> Any:
    """Attention in which each position sees only the `size` around it, on one to three axes.

    This is sliding-window attention in 1-D, and neighbourhood attention in 2-D and 3-D. Time
    follows the windows, and temporary memory stays within a few times the arrays, in the gradient
    too. The softmax is taken in float32 or wider. As in dense attention, a NaN or an infinity in a
    key or a value may reach queries outside its window, unless `where` leaves it out.

    Args:
        query: `(batch, *positions, heads, features)`, as in `jax.nn.dot_product_attention`. On a
            causal axis it may be shorter than the keys, and is by default their last positions.
        key: The same, but it may have fewer heads. Each then serves a run of the query's.
        value: As `key`, with any number of features, which the result has too.
        size: The positions in a window. An even one has its extra position before the query. This,
            `dilation`, `step`, `causal` and `border` are each one value, or one for each axis.
        dilation: The distance between a window's positions.
        step: So many neighbouring queries share the window of their middle one, as with NATTEN's
            `stride`. On a causal axis they share that of their last, and each sees up to itself.
            So as in NATTEN, the windows of an unfinished step change when more positions follow.
        causal: Whether a window ends at its query.
        border: `"omit"` cuts a window short at the edge. `"shift"` moves it inward, as NATTEN does.
            `"wrap"` goes round, as longitude does, and raises if a window would meet a key twice.
            A causal window is always cut short.
        bias: `(heads, *(2 * size - 1))`, added to the scaled scores. It has an entry for each
            offset of the key from the query, in steps of the dilation, with 0 in the middle.
        where: Booleans that broadcast to the key's `(batch, *positions)`. A false key has no part,
            even if it is NaN. A query with no key gives 0, and if it is finite, finite gradients.
        segment_ids: Integers that broadcast likewise. A query sees only the keys that have the id
            of its own position, as in packed documents.
        mask: On one axis, booleans that broadcast to `(batch, heads, queries, keys)`. With fewer
            queries than keys, it needs `query_start`.
        query_start: On one axis, the position among the keys of the first query: an integer, or one
            for each of the batch. On a causal axis, no key after the last query is read. A query
            outside the keys raises, or if this is a JAX array, gives NaN.
        scale: The factor of the scores. By default it is `1 / sqrt(features)`.
        soft_cap: A static number. Each scaled score `s` becomes `soft_cap * tanh(s / soft_cap)`.
        score_fn: `fn(score, batch, head, query_position, key_position)` of scalars gives the score
            to use, after `soft_cap` and `bias`; `-inf` hides the key. Each position is a tuple,
            with an integer for each axis. Arrays that it closes over get gradients. It also meets
            pairs outside the window, so its derivatives must be finite there.
        sinks: `(heads,)`: one more score in each softmax, which has no value.
        dropout_rate: The static share of the weights to drop. The rest are scaled up to match.
        dropout_rng: The key for that. It gives the same draw on any device or mesh.
        broadcast_dropout: Whether all examples and heads share one draw.
        deterministic: A static flag, to drop nothing whatever the rate.
        return_residual: Whether to return a pair: the result, and the logsumexp of each query's
            scores and sink (-inf for none), as `(batch, *positions, heads)` in float32 or wider.
        precision: Of the two matrix products, as in `jnp.einsum`. On an accelerator, only
            `"highest"` keeps all the digits of float32.
        implementation: `"cudnn"` hands a plain causal window of 16-bit floats on one axis to JAX's
            cuDNN attention, which has no `jvp` and no export. For anything else it raises.

    Examples:
        >>> zeros, value = jnp.zeros((1, 4, 1, 1)), jnp.arange(4.0).reshape(1, 4, 1, 1)
        >>> js.nn.local_attention(zeros, zeros, value, 3).ravel().tolist()
        [0.5, 1.0, 2.0, 2.5]
        >>> js.nn.local_attention(zeros, zeros, value, 3, border="shift").ravel().tolist()
        [1.0, 1.0, 2.0, 2.0]
    """
    needed = {"query": query, "key": key, "value": value}
    optional: dict[str, object] = {"bias": bias, "where": where, "segment_ids": segment_ids}
    optional |= {"mask": mask, "query_start": query_start, "scale": scale, "sinks": sinks}
    arrays: dict[str, Any] = {name: as_array(NAME, name, x) for name, x in needed.items()}
    arrays |= {name: None if x is None else as_array(NAME, name, x) for name, x in optional.items()}
    call = Call(NAME, arrays["query"].shape)
    rng = arguments.dropout_key(call.arg("dropout_rate", dropout_rate), dropout_rng, deterministic)
    inputs = Inputs(**arrays, dropout_rng=rng)
    arguments.check_start(call.arg("query_start", query_start), inputs)
    windows, dropout = (size, dilation, step, causal, border), (dropout_rate, broadcast_dropout)
    options = Asked(*windows, soft_cap, *dropout, return_residual, precision)

    if call.arg("implementation", implementation).choice(None, "cudnn"):
        size = arguments.cudnn_window(call, inputs, options, score_fn)
        factor = None if scale is None else number(call.arg("scale", scale))
        # Without `is_causal`, its window sees the future: github.com/jax-ml/jax/issues/39576.
        by_jax = partial(jax.nn.dot_product_attention, is_causal=True, implementation="cudnn")
        return by_jax(query, key, value, scale=factor, local_window_size=(size - 1, 0))
    if score_fn is None:
        results = _local_attention(inputs, options)
    else:
        traced = arguments.traced_score_fn(call.arg("score_fn", score_fn), inputs)
        results = traced.run(run.local_attention, inputs, options)
    return tuple(results) if return_residual else results[0]
