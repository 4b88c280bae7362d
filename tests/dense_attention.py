"""Local attention as dense attention under a mask, which is worked out one query at a time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np


def window(position, length, size, dilation=1, step=1, causal=False, border="omit"):
    """The keys that one query sees along one axis. Those that wrap lie past an end."""
    line = list(range(position % dilation, length, dilation))
    own = line.index(position)
    group = range(own - own % step, own - own % step + step)
    leader = min(group[-1] if causal else group[step // 2], len(line) - 1)
    if causal:
        return [key for k, key in enumerate(line) if leader - size < k <= own]
    first = leader - size // 2
    if border == "wrap":
        return [line[0] + k * dilation for k in range(first, first + size)]
    while border == "shift" and first + size > len(line):
        first -= 1
    while border == "shift" and first < 0:
        first += 1
    return [key for k, key in enumerate(line) if first <= k < first + size]


def _pairs(positions, keys, each):
    """For each query and key: whether it is in the window, and its entry in the table of biases."""
    mask, entry = np.ones((1, 1), bool), np.zeros((1, 1), int)
    for k, length in enumerate(keys):
        own = {name: values[k] for name, values in each.items()}
        seen = np.zeros((len(positions[k]), length), bool)
        offsets = np.zeros(seen.shape, int)
        for row, position in enumerate(positions[k]):
            for at in window(position, length, **own):
                seen[row, at % length] = True
                offsets[row, at % length] = (at - position) // own["dilation"] + own["size"] - 1
        earlier = np.kron(entry, np.ones_like(offsets)) * (2 * own["size"] - 1)
        mask, entry = np.kron(mask, seen), earlier + np.kron(np.ones_like(entry), offsets)
    return mask, entry


def _edited(score_fn, scores, query_positions, key_positions):
    batch, heads = scores.shape[:2]
    for axes in [0, None, None, None, 0], [0, None, None, 0, None], [0, None, 0, None, None]:
        score_fn = jax.vmap(score_fn, tuple(axes))
    of_all = jax.vmap(score_fn, (0, 0, None, None, None))
    numbers = (jnp.arange(n, dtype=np.int32) for n in (batch, heads))
    return of_all(scores, *numbers, query_positions, key_positions)


def attention(
    query,
    key,
    value,
    size,
    *,
    bias=None,
    where=None,
    segment_ids=None,
    mask=None,
    query_start=None,
    scale=None,
    soft_cap=None,
    score_fn=None,
    sinks=None,
    multiplier=1,
    return_residual=False,
    **options,
):
    """What `js.nn.local_attention` gives. Dropout is a `multiplier` of the weights."""
    batch, *queries, heads, features = query.shape
    keys = key.shape[1:-2]
    options = {"size": size, "dilation": 1} | options
    each = {name: np.broadcast_to(given, len(keys)).tolist() for name, given in options.items()}
    firsts = np.subtract(keys, queries) if query_start is None else np.reshape(query_start, (-1, 1))
    positions = [
        [range(first, first + count) for first, count in zip(own, queries, strict=True)]
        for own in np.broadcast_to(firsts, (batch, len(keys))).tolist()
    ]
    seen, entry = map(np.stack, zip(*(_pairs(own, keys, each) for own in positions), strict=True))
    # As (batch, axes, queries).
    grids = np.int32([np.meshgrid(*own, indexing="ij") for own in positions])
    grids = grids.reshape(batch, len(keys), -1)

    def of_keys(x):
        return jnp.broadcast_to(x, (batch, *keys)).reshape(batch, -1)

    seen = seen[:, None]
    if where is not None:
        seen = seen & of_keys(where)[:, None, None]
    if segment_ids is not None:
        ids = of_keys(segment_ids)
        own = jnp.take_along_axis(ids, np.ravel_multi_index(grids.swapaxes(0, 1), keys), 1)
        seen = seen & (own[:, None, :, None] == ids[:, None, None])
    if mask is not None:
        seen = seen & jnp.broadcast_to(mask, (batch, heads, *seen.shape[2:]))

    q, k, v = (x.reshape(batch, -1, *x.shape[-2:]) for x in (query, key, value))
    k, v = (jnp.repeat(x, heads // x.shape[2], 2) for x in (k, v))
    scores = jnp.einsum("bqhf,bkhf->bhqk", q, k) * (features**-0.5 if scale is None else scale)
    if soft_cap is not None:
        scores = soft_cap * jnp.tanh(scores / soft_cap)
    if bias is not None:
        scores += bias.reshape(heads, -1)[:, entry].swapaxes(0, 1)
    if score_fn is not None:
        key_positions = tuple(np.indices(keys, np.int32).reshape(len(keys), -1))
        edit = functools.partial(_edited, score_fn, scores)
        scores = jnp.stack([edit(tuple(grid), key_positions)[b] for b, grid in enumerate(grids)])
        seen = seen & (scores != -np.inf)
    seen = jnp.broadcast_to(seen, scores.shape)
    if sinks is not None:
        column = jnp.broadcast_to(sinks[None, :, None, None], (*scores.shape[:3], 1))
        scores = jnp.concatenate([scores, column], -1)
        seen = jnp.concatenate([seen, jnp.ones(column.shape, bool)], -1)
    scores = jnp.where(seen, scores, -1e30)
    weights = jnp.where(seen, jax.nn.softmax(scores), 0)[..., : k.shape[1]] * multiplier
    result = jnp.einsum("bhqk,bkhf->bqhf", weights, v).reshape(*query.shape[:-1], -1)
    if not return_residual:
        return result
    residual = jnp.where(seen.any(-1), jax.nn.logsumexp(scores, -1), -np.inf)
    return result, residual.swapaxes(1, 2).reshape(query.shape[:-1])
