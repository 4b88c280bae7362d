"""`nn.local_attention`, beside dense attention in JAX, cuDNN and torch, and FlexAttention."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxshape as js
from benchmarks import torches
from benchmarks.harness import Jitted, Table, race, sample
from benchmarks.jobs import Input, Job, one_example_at_a_time, table_of_jobs


def _by_einsum(query, key, value, size, causal):
    """It stores a score for each query and tap."""
    axes = tuple(range(1, query.ndim - 2))
    at, taps = "xyz"[: len(axes)], "XYZ"[: len(axes)]

    def around(x):
        return js.view(x).unfold(axes, size, padding="causal" if causal else "centered")

    scores = js.einsum(f"b{at}hf,b{at}hf{taps}->b{at}h{taps}", query, around(key))
    inside = around(jnp.ones((1, *query.shape[1:-2], 1), bool)).get()
    weights = jax.nn.softmax(scores * query.shape[-1] ** -0.5, tuple(range(-len(axes), 0)), inside)
    return js.einsum(f"b{at}h{taps},b{at}hf{taps}->b{at}hf", weights, around(value))


def _mask(xp, lengths, size, causal):
    """Which keys each query sees, with all positions in one row. `xp` is NumPy or `jnp`."""
    first = 1 - size if causal else -(size // 2)
    positions = xp.indices(lengths).reshape(len(lengths), -1)
    offsets = positions[:, None, :] - positions[:, :, None]
    return ((offsets >= first) & (offsets < first + size)).all(0)


def _dense(*arrays, **options):
    """JAX's attention, with all positions in one row."""
    rows = (lax.collapse(x, 1, x.ndim - 2) for x in arrays)
    return jax.nn.dot_product_attention(*rows, **options).reshape(arrays[0].shape)


def _job(name, shape, size, causal=False, **options):
    lengths = shape[1:-2]

    def masked(*arrays):
        return _dense(*arrays, mask=_mask(jnp, lengths, size, causal)[None, None])

    if causal:
        # Without `is_causal`, cuDNN's left window sees the future.
        dense = partial(_dense, is_causal=True, local_window_size=(size - 1, 0))
        cudnn = {"cudnn": partial(dense, implementation="cudnn")}
    else:  # it has windows on one axis only, and is at its fastest with no mask
        dense, cudnn = masked, {"cudnn:all keys": partial(_dense, implementation="cudnn")}
    in_torch = torches.masked_attention(partial(_mask, np, lengths, size, causal))
    return Job(
        name,
        tuple(Input(shape, partial(_normal, seed)) for seed in range(3)),
        partial(js.nn.local_attention, size=size, causal=causal),
        plain={"dense": dense},
        torch={"torch": torches.Form(in_torch)},
        cudnn=cudnn,
        extras={"einsum": partial(_by_einsum, size=size, causal=causal)},
        reference=partial(one_example_at_a_time, dense),
        unchecked=("cudnn:all keys",),
        is_narrow_too=True,
        **options,
    )


def _normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@table_of_jobs("Local attention", "dense", "einsum", "torch")
def local():
    yield _job("causal 1,024", (1, 4096, 4, 64), 1024, causal=True, is_headline=True)
    yield _job("7x7", (8, 56, 56, 2, 32), 7, is_headline=True)
    yield _job("13x13", (8, 56, 56, 2, 32), 13)


def _beside_flex(name, shape, size, sees, causal=False):
    def with_extras(query, key, value):
        positions = jnp.arange(np.prod(shape[1:-2])).reshape(shape[1:-2])
        sinks = query.ravel()[: shape[-2]]
        return ours(query, key, value, segment_ids=positions // 700, soft_cap=30, sinks=sinks)

    ours = partial(js.nn.local_attention, size=size, causal=causal)
    blocks = {"flex": 128, "flex by 64": 64}  # the first is its default
    return Job(
        name,
        tuple(Input(shape, partial(_normal, seed)) for seed in range(3)),
        ours,
        torch={peer: torches.Form(torches.flex_attention(sees, n)) for peer, n in blocks.items()},
        extras={"ours with extras": with_extras},
        unchecked=("ours with extras",),
    )


def _in_past(size, query, key):
    return (key <= query) & (query - key < size)


def _in_square(width, reach, query, key):
    rows, columns = query // width - key // width, query % width - key % width
    return (abs(rows) <= reach) & (abs(columns) <= reach)


# On a CPU, FlexAttention has no gradient.
@table_of_jobs("Beside FlexAttention", "flex", "flex by 64", "ours with extras", gradients=False)
def flex():
    for size, length, heads in (128, 8192, 8), (256, 8192, 4), (512, 4096, 6), (1024, 4096, 4):
        shape = 1, length, heads, 64
        yield _beside_flex(f"causal {size:,}", shape, size, partial(_in_past, size), causal=True)
    yield _beside_flex("7x7", (8, 56, 56, 2, 32), 7, partial(_in_square, 56, 3))


def decoding():
    def step(query, key, value, start):
        return js.nn.local_attention(query, key, value, 512, causal=True, query_start=start)

    table = Table("A step of decoding, in a window of 512", "ten times the cache")
    for dtype in jnp.float32, jnp.bfloat16:
        query, long = sample(4, 1, 8, 64, dtype=dtype), sample(4, 40960, 8, 64, dtype=dtype)
        caches = {"jaxshape": long[:, :4096], "ten times the cache": long}
        for start in jnp.int32(3000), jnp.int32([3000, 20, 700, 4095]):
            programs = {name: Jitted(step, query, x, -x, start) for name, x in caches.items()}
            table.row(f"(4, 4096, 8, 64) of {query.dtype}, from {start}", race(programs))
    table.close()


TABLES = [local, flex, decoding]
