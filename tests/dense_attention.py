"""Local attention as dense attention under a mask, which is worked out one query at a time."""

import jax
import jax.numpy as jnp
import numpy as np


def window(position, length, size, dilation=1, step=1, causal=False, border="omit"):
    """The keys that one query sees along one axis."""
    line = list(range(position % dilation, length, dilation))
    own = line.index(position)
    group = range(own - own % step, own - own % step + step)
    leader = min(group[-1] if causal else group[step // 2], len(line) - 1)
    if causal:
        return [key for k, key in enumerate(line) if leader - size < k <= own]
    first = leader - size // 2
    while border == "shift" and first + size > len(line):
        first -= 1
    while border == "shift" and first < 0:
        first += 1
    return [key for k, key in enumerate(line) if first <= k < first + size]


def attention(query, key, value, size, *, bias=None, where=None, scale=None, **options):
    """What `js.nn.local_attention` gives."""
    batch, *queries, heads, features = query.shape
    keys, border = key.shape[1:-2], options.pop("border", "omit")
    options = {"size": size, "dilation": 1} | options
    each = {name: np.broadcast_to(given, len(keys)).tolist() for name, given in options.items()}
    mask, entry = np.ones((1, 1), bool), np.zeros((1, 1), int)
    for k, (count, length) in enumerate(zip(queries, keys, strict=True)):
        own = {name: values[k] for name, values in each.items()}
        seen, offsets = np.zeros((count, length), bool), np.zeros((count, length), int)
        for row, position in enumerate(range(length - count, length)):
            for at in window(position, length, border=border, **own):
                seen[row, at] = True
                offsets[row, at] = (at - position) // own["dilation"] + own["size"] - 1
        earlier = np.kron(entry, np.ones_like(offsets)) * (2 * own["size"] - 1)
        mask, entry = np.kron(mask, seen), earlier + np.kron(np.ones_like(entry), offsets)

    mask = mask[None, None]
    q, k, v = (x.reshape(batch, -1, *x.shape[-2:]) for x in (query, key, value))
    k, v = (jnp.repeat(x, heads // x.shape[2], 2) for x in (k, v))
    if where is not None:
        mask = mask & where.reshape(batch, 1, 1, -1)
    scores = jnp.einsum("bqhf,bkhf->bhqk", q, k) * (features**-0.5 if scale is None else scale)
    if bias is not None:
        scores += bias.reshape(1, heads, -1)[..., entry]
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e30)) * jnp.asarray(mask, scores.dtype)
    return jnp.einsum("bhqk,bkhf->bqhf", weights, v).reshape(*query.shape[:-1], -1)
