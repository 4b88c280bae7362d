"""`nn.local_attention`, against dense attention under a mask."""

import dataclasses
import functools
import math
from pathlib import Path

import compiles
import dense_attention as dense
import helpers
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import all_close, normal, with_gradients
from interpreter import interpret
from jax.experimental import checkify
from meshes import collectives, mesh, place
from table import close, equal

import jaxshape as js
from jaxshape._jax import releases
from jaxshape.nn._attention.plan import blocks as attention_blocks

attention = js.nn.local_attention


@pytest.mark.parametrize("seed", range(90))
def test_random_arguments(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    keys = rng.integers(1, [300, 26, 11][rank - 1], rank)
    size = rng.integers(1, rng.choice([5, 1.5 * keys.max() + 2]), rank)
    causal = rng.random(rank) < 0.3
    queries = np.where(causal & (rng.random(rank) < 0.5), rng.integers(1, keys + 1), keys)
    options = {
        "dilation": rng.choice([1, 1, 1, 2, 3, 7], rank),
        "step": np.where(rng.random(rank) < 0.3, rng.integers(1, size + 1), 1),
        "causal": causal,
        "border": str(rng.choice(["omit", "shift"])),
        "where": rng.random((2, *keys)) < rng.random() if rng.random() < 0.4 else None,
    }
    heads, shared, features = rng.integers(1, 3), rng.integers(1, 3), rng.choice([3, 16])
    shapes = [(2, *queries, heads * shared, features), (2, *keys, heads, features)]
    shapes += [(2, *keys, heads, 5), (heads * shared, *(2 * size - 1)), ()][: rng.integers(1, 4)]
    args = [normal(*shape, seed=k) for k, shape in enumerate(shapes)]

    def run(fn, query, key, value, bias=None, scale=None):
        return fn(query, key, value, size, bias=bias, scale=scale, **options)

    programs = (with_gradients(functools.partial(run, fn)) for fn in (attention, dense.attention))
    all_close(*(program(*args) for program in programs))


def test_what_natten_gives():
    recorded = np.load(Path(__file__).parents[1] / "recorded/natten.npz")
    names = sorted({name.split("/")[0] for name in recorded})
    assert len(names) >= 10
    for name in names:
        query, key, value, expected = recorded[f"{name}/arrays"]
        size, dilation, step, causal = recorded[f"{name}/windows"]
        options = {"dilation": dilation, "step": step, "causal": causal > 0, "border": "shift"}
        close(attention(query, key, value, size, **options), expected)


@pytest.mark.parametrize("causal", [False, True])
def test_what_jax_gives(causal):
    query, (key, value) = normal(2, 70, 4, 8), normal(2, 2, 70, 2, 8, seed=1)
    reach = (9, 0) if causal else (5, 4)
    expected = jax.nn.dot_product_attention(query, key, value, local_window_size=reach)
    close(attention(query, key, value, 10, causal=causal), expected)
    expected = jax.nn.dot_product_attention(query, key, value, is_causal=causal)
    close(attention(query, key, value, 2**40, causal=causal), expected)


X = normal(2, 21, 2, 4)


def ours(x, fn=attention):
    return fn(x, x + 1, x * x, 5, dilation=2, border="shift", bias=x[0, :9, :, 0].T)


def plain(x):
    return ours(x, dense.attention)


TRANSFORMS = {
    "eagerly": lambda fn: fn,
    "vmap": lambda fn: lambda x: jax.vmap(fn, 2)(jnp.stack([x, -x], 2)),
    "jvp": lambda fn: lambda x: jax.jvp(fn, (x,), (x[::-1],))[1],
    "hessian": lambda fn: lambda x: jax.hessian(lambda s: fn(x * s[0] + s[1]).sum())(jnp.ones(2)),
    "grad of grad": lambda fn: jax.grad(lambda x: (jax.grad(lambda y: fn(y).sum())(x) ** 2).sum()),
    "scan": lambda fn: lambda x: jax.lax.scan(lambda y, _: (fn(y) / 4, None), x, length=2)[0],
    "checkpoint": lambda fn: jax.grad(lambda x: jax.checkpoint(fn)(x).sum()),
    "checkify": lambda fn: lambda x: checkify.checkify(fn)(x)[1],
    "shard_map": lambda fn: jax.grad(
        lambda x: jax.shard_map(
            fn, mesh=mesh("Auto", (2,)), in_specs=jax.P("a"), out_specs=jax.P("a")
        )(x).sum()
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    compile_ = (lambda fn: fn) if name == "eagerly" else jax.jit
    close(compile_(TRANSFORMS[name](ours))(X), jax.jit(TRANSFORMS[name](plain))(X), 1e-4)


def test_it_is_linear_in_the_values():
    def transposed(fn):
        of_values = functools.partial(fn, X, X + 1, size=5, sinks=X[0, 0, :, 0], soft_cap=2)
        return jax.linear_transpose(of_values, X)(X[::-1])[0]

    close(transposed(attention), transposed(dense.attention))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_other_back_ends(platform):
    all_close(interpret(platform, with_gradients(ours), X), with_gradients(plain)(X))


@pytest.mark.parametrize(
    "options",
    [{}, {"causal": True}, {"dilation": 2, "border": "shift"}, {"bias": normal(2, 9), "step": 2}],
)
def test_symbolic_lengths(options):
    fn = with_gradients(lambda x: attention(x, x, x, 5, **options))
    shape = jax.export.symbolic_shape("batch, n, 2, 4")
    exported = jax.export.export(fn)(jax.ShapeDtypeStruct(shape, np.float32))
    for x in X[:1, :3], normal(2, 150, 2, 4):
        expected = with_gradients(lambda x: dense.attention(x, x, x, 5, **options))(x)
        all_close(exported.call(x), expected)


@pytest.mark.parametrize(
    ("queries", "options"),
    [
        (None, {}),
        (None, {"border": "shift", "dilation": 3, "step": 2}),
        (1, {"causal": True, "dilation": 2}),
        (4, {"causal": True}),
    ],
)
def test_a_split_axis_of_symbolic_length_sends_only_edges(queries, options):
    def typed(shape, split):
        sharding = jax.NamedSharding(grid, jax.P(None, "a" if split else None))
        return jax.ShapeDtypeStruct(shape, np.float32, sharding=sharding)

    def run(fn, query, cache):
        return with_gradients(lambda q, k: fn(q, k, -k, 5, **options))(query, cache)

    grid = mesh("Explicit", (4,))
    keys = typed(jax.export.symbolic_shape("1, 4 * n, 1, 4"), split=True)
    query = keys if queries is None else typed((1, queries, 1, 4), split=queries > 1)
    exported = jax.export.export(jax.jit(functools.partial(run, attention)))(query, keys)
    assert exported.out_avals[0].sharding.spec[1] == query.sharding.spec[1]
    sent = []
    for x in (normal(1, length, 1, 4) for length in (8, 200, 600)):
        plain = x[:, -(queries or x.shape[1]) :], x
        args = jax.device_put(plain, (query.sharding, keys.sharding))
        compiled = jax.jit(exported.call).lower(*args).compile()
        all_close(compiled(*args), run(dense.attention, *plain))
        sent.append(received(compiled, x))
    assert sent[1] == sent[2]  # which does not grow with the length


def test_decoding_from_a_cache_of_symbolic_length():
    def last(x):
        return attention(x[:, -1:], x, x, 4, causal=True, dilation=2)

    shape = jax.export.symbolic_shape("2, n, 2, 4")
    exported = jax.export.export(jax.jit(last))(jax.ShapeDtypeStruct(shape, np.float32))
    expected = dense.attention(X, X, X, 4, causal=True, dilation=2)
    for length in 1, 4, 21:
        close(exported.call(X[:, :length])[:, 0], expected[:, length - 1])


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.bfloat16, np.float16, np.float64])
def test_dtypes(dtype):
    with jax.enable_x64():
        x = jnp.asarray(X, dtype)
        found, expected = with_gradients(ours)(x), with_gradients(plain)(x.astype(float))
    for actual, wanted in zip(found, expected, strict=True):
        assert actual.dtype == dtype
        error = abs(np.asarray(actual, float) - np.asarray(wanted)).max()
        assert error <= 16 * float(jnp.finfo(dtype).eps) * abs(np.asarray(wanted)).max()


def test_the_gradients_of_overlapping_spans_add_widely():
    zeros = jnp.zeros((1, 4096, 1, 1), jnp.float8_e4m3fn)
    _, pull = jax.vjp(lambda value: attention(zeros, zeros, value, 9000), zeros)
    equal(pull(zeros + 1)[0], zeros + 1)  # each of 4,096 queries gives a value 1 / 4,096


@pytest.mark.parametrize("argument", [1, 2])
def test_second_derivatives_of_narrow_keys_and_values(argument):
    narrow = [jnp.asarray(normal(1, 21, 2, 4, seed=k), jnp.bfloat16) for k in range(3)]

    def curvature(fn, dtype):
        arrays = [x.astype(dtype) for x in narrow]

        def loss(x):
            y = fn(*arrays[:argument], x, *arrays[argument + 1 :], 5)
            return (y.astype(np.float32) ** 2).sum()

        return jax.jvp(jax.jit(jax.grad(loss)), (arrays[argument],), (arrays[0],))[1]

    found, expected = curvature(attention, jnp.bfloat16), curvature(dense.attention, np.float32)
    assert abs(found.astype(np.float32) - expected).max() <= 0.03 * abs(expected).max()


def test_a_false_key_has_no_part():
    where = np.arange(42).reshape(2, 21) % 13 > 5
    spoiled = np.where(where[..., None, None], X, np.nan)
    found = with_gradients(lambda *xs: attention(*xs, 3, where=where))(X, spoiled, spoiled)
    all_close(found, with_gradients(lambda *xs: dense.attention(*xs, 3, where=where))(X, X, X))
    assert not found[0][0, :5].any()


def test_three_dilated_axes_under_vmap():
    xs = normal(2, 2, 8, 8, 8, 2, 16)
    run = lambda fn: with_gradients(jax.vmap(lambda x: fn(x, x, x, 3, dilation=2)))(xs)  # noqa: E731
    all_close(run(attention), run(dense.attention))


def test_large_scores():
    close(attention(X * 1e15, X * 1e15, X, 5), dense.attention(X * 1e9, X * 1e9, X, 5))


@pytest.mark.parametrize("shape", [(0, 5, 2, 4), (2, 0, 2, 4), (2, 5, 0, 2, 4), (2, 5, 2, 0)])
def test_empty_arrays(shape):
    x = jnp.zeros(shape)
    equal(attention(x, x, x, 3), x)


def test_an_eager_loop_over_scales_compiles_once():
    attention(X, X, X, 3, scale=0.5)
    with compiles.counted() as count:
        found = attention(X, X, X, 3, scale=0.25)
    assert count() == 0
    close(found, dense.attention(X, X, X, 3, scale=0.25))


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize(
    ("lengths", "size", "options"),
    [
        ((256,), 9, {"causal": True}),
        ((260,), 5, {"dilation": 3, "border": "shift"}),
        ((64, 7), (4, 3), {"step": 2}),
    ],
)
def test_only_edges_are_exchanged(kind, lengths, size, options):
    x, grid = normal(2, *lengths, 2, 4), mesh(kind, (2, 4))
    where, bias = x[..., 0, 0] > -1, normal(2, *(2 * np.broadcast_to(size, len(lengths)) - 1))

    def run(fn, x, where):
        return with_gradients(lambda x: fn(x, x, -x, size, bias=bias, where=where, **options))(x)

    args = place(x, grid, "a", "b"), place(where, grid, "a", "b")
    compiled = jax.jit(functools.partial(run, attention)).lower(*args).compile()
    assert {name for name, _ in collectives(compiled)} == {"collective-permute"}
    assert max(cells for _, cells in collectives(compiled)) < x.size / 8 / 2  # half of a share
    all_close(compiled(*args), run(dense.attention, x, where))


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_split_batch_and_split_heads_send_nothing(kind):
    x, grid = normal(2, 9, 10, 4, 4), mesh(kind, (2, 4))
    split = place(x, grid, "a", None, None, "b")

    def run(fn, x):
        return with_gradients(lambda x: fn(x, x, -x, 2, dilation=8))(x)  # which is ragged

    compiled = jax.jit(functools.partial(run, attention)).lower(split).compile()
    assert not collectives(compiled)
    all_close(compiled(split), run(dense.attention, x))


def received(compiled, x):
    """How many positions of an array like `x` one device receives."""
    return sum(cells for _, cells in collectives(compiled)) / (x.size / x.shape[1])


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize(
    ("queries", "size", "dilation", "step"),
    [(1, 5, 1, 1), (1, 3, 2, 1), (3, 4, 2, 2), (8, 3, 3, 1), (11, 3, 8, 3), (32, 6, 1, 4)],
)
def test_decoding_from_a_split_cache(kind, queries, size, dilation, step):
    x, grid = normal(1, 1024, 2, 4), mesh(kind, (4,))
    query = place(x[:, -queries:], grid, None, None if queries % 4 else "a")
    cache = place(x, grid, None, "a")

    def run(fn, query, cache):
        options = {"causal": True, "dilation": dilation, "step": step}
        return fn(query, cache, -cache, size, where=cache[..., 0, 0] > -1, **options)

    ours, plain = (functools.partial(run, fn) for fn in (attention, dense.attention))
    all_close(with_gradients(ours)(query, cache), with_gradients(plain)(x[:, -queries:], x))
    in_reach = queries + size * dilation
    # Keys and values may each move a few times, and so may queries and results.
    assert received(jax.jit(ours).lower(query, cache).compile(), x) <= 12 * in_reach < 1024 / 2


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize(("queries", "size", "dilation"), [(1, 5, 1), (1, 3, 2), (8, 3, 3)])
def test_decoding_from_a_short_split_cache(kind, queries, size, dilation):
    x, grid = X[:, :16], mesh(kind, (4,))
    query = place(x[:, -queries:], grid, None, "a" if queries > 1 else None)

    def run(fn, query, cache):
        options = {"causal": True, "dilation": dilation, "where": cache[..., 0, 0] > -1}
        return with_gradients(lambda q, k: fn(q, k, -k, size, **options))(query, cache)

    found = run(attention, query, place(x, grid, None, "a"))
    all_close(found, run(dense.attention, x[:, -queries:], x))


def test_decoding_on_a_mesh_of_both_kinds():
    kinds = jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto
    x, grid = normal(1, 128, 1, 4), jax.make_mesh((4, 2), ("a", "b"), kinds)
    cache = place(x, grid, None, "a")
    found = attention(x[:, -8:], cache, cache, 3, causal=True)
    close(found, dense.attention(x[:, -8:], x, x, 3, causal=True))


@pytest.mark.parametrize(
    ("kind", "shape", "size", "dilation"),
    [
        ("Explicit", (8,), 200, 1),
        ("Explicit", (8,), 3, 100),
        ("Explicit", (4,), 2, 700),
        ("Explicit", (2,), 2, 400),
        ("Auto", (8,), 3, 30),
        ("Auto", (4, 2), 200, 1),
    ],
)
def test_no_more_is_sent_than_the_windows_reach(kind, shape, size, dilation):
    x = normal(1, 1024, 1, 4)
    split = place(x, mesh(kind, shape), None, "a")
    options = {"size": size, "dilation": dilation, "causal": True}
    ours, plain = (functools.partial(fn, **options) for fn in (attention, dense.attention))
    all_close(with_gradients(ours)(split, split, split), with_gradients(plain)(x, x, x))
    compiled = jax.jit(ours).lower(split, split, split).compile()
    assert received(compiled, x) == 2 * (size - 1) * dilation  # of the keys and the values


def test_windows_that_shift_send_no_more_than_others():
    x = place(normal(1, 1024, 1, 4), mesh("Explicit", (8,)), None, "a")
    fn = jax.jit(lambda *xs: attention(*xs, 65, border="shift"))
    assert received(fn.lower(x, x, x).compile(), x) == 2 * 64


@pytest.mark.parametrize("seed", range(24))
def test_random_arguments_in_parts(seed, monkeypatch):
    def in_parts(axes, _):
        return [dataclasses.replace(axis, parts=2 + (seed + k) % 4) for k, axis in enumerate(axes)]

    monkeypatch.setattr(attention_blocks, "in_parts", in_parts)
    test_random_arguments(3000 + seed)


def test_exchanges_do_not_grow_with_a_window_that_covers_all():
    x = place(normal(2, 64, 1, 4), mesh("Explicit", (4,)), None, "a")

    def exchanges(size):
        fn = jax.jit(lambda x: attention(x, x, x, size, dilation=60))
        return len(collectives(fn.lower(x).compile()))

    assert exchanges(5) == exchanges(33)


@pytest.mark.parametrize("kind", [None, "Auto", "Explicit"])
def test_one_query_with_many_heads(kind):
    args = normal(2, 1, 24, 2), *normal(2, 2, 600, 2, 2, seed=1), normal(24, 1199)

    def run(fn, args):
        return with_gradients(lambda *xs: fn(*xs[:3], 600, causal=True, bias=xs[3]))(*args)

    placed = args
    if kind is not None:
        grid = mesh(kind, (2, 2))
        placed = *(place(x, grid, "a", None, "b") for x in args[:3]), place(args[3], grid, "b")
    all_close(run(attention, placed), run(dense.attention, args))


@pytest.mark.parametrize("seed", range(20))
def test_many_small_trips(seed, monkeypatch):
    monkeypatch.setattr(attention_blocks, "CPU", attention_blocks.CPU._replace(spare=0))
    test_random_arguments(1000 + seed)  # which no cached program has


@pytest.mark.parametrize("queries", [1, 2, 6, 7, 12, 17])
@pytest.mark.parametrize("step", [1, 2])
def test_a_few_queries_at_a_long_dilation(queries, step):
    def run(fn):
        options = {"causal": True, "dilation": 8, "step": step, "where": X[..., 0, 0] > -1}
        return with_gradients(lambda *xs: fn(*xs, 2, **options))(X[:, -queries:], X + 1, -X)

    all_close(run(attention), run(dense.attention))


def check_scratch(fn, *args):
    """It takes at most 3 times its arguments and results, its gradient 4 times, and 16 MiB more."""
    out = jax.eval_shape(fn, *args)
    gradient = jax.jit(lambda g, *xs: jax.vjp(fn, *xs)[1](g)).lower(out, *args)
    forward = 3.2 if releases.WIDENS_BFLOAT16 and out.dtype == jnp.bfloat16 else 3
    for lowered, most in (jax.jit(fn).lower(*args), forward), (gradient, 4):
        memory = lowered.compile().memory_analysis()
        arrays = memory.argument_size_in_bytes + memory.output_size_in_bytes
        assert memory.temp_size_in_bytes <= most * arrays + 2**24


def in_large_batch(dtype, *shapes):
    """Types whose batch is so large that the 16 MiB hide nothing."""
    growth = 2**26 // sum(map(math.prod, shapes))
    return [jax.ShapeDtypeStruct((growth * batch, *rest), dtype) for batch, *rest in shapes]


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((1, 4096, 4, 64), 1024, {"causal": True}),
        ((1, 4099, 1, 16), 9000, {}),
        ((4, 2000, 2, 32), 3, {"dilation": 7}),
        ((8, 56, 56, 2, 32), 13, {"border": "shift"}),
        ((1, 57, 59, 1, 32), 57, {"dilation": (1, 2)}),
        ((1, 16, 16, 16, 2, 32), 2, {"dilation": 15}),
        ((2, 26, 10, 20, 2, 64), 2, {"dilation": (4, 2, 4)}),
        ((1, 18, 19, 11, 1, 64), 2, {"dilation": (4, 5, 1)}),
        ((1, 9, 28, 28, 2, 32), (5, 7, 7), {"causal": (True, False, False)}),
    ],
)
def test_scratch(shape, size, options, dtype):
    (x,) = in_large_batch(dtype, shape)
    bias = jax.ShapeDtypeStruct(
        (shape[-2], *np.broadcast_to(2 * np.array(size) - 1, len(shape) - 3)), dtype
    )

    def fn(query, key, value, bias, where):
        return attention(query, key, value, size, bias=bias, where=where, **options)

    args = x, x, x, bias, jax.ShapeDtypeStruct(x.shape[:-2], bool)
    if dtype == np.float32:  # whose gradient is even within 4 times the forward pass's arrays
        helpers.check_scratch(fn, *args, forward=3, backward=4)
    else:
        check_scratch(fn, *args)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize(
    ("queries", "keys", "size", "dilation"),
    [
        ((1, 1, 32, 128), (1, 4096, 8, 128), 4096, 1),
        ((1, 4, 4, 64), (1, 4096, 4, 64), 4096, 1),
        ((2, 4, 32, 128), (2, 4096, 1, 128), 4096, 1),
        ((2, 200, 2, 128), (2, 4096, 2, 128), 3800, 1),
        ((1, 25, 24, 7, 64, 16), (1, 25, 24, 18, 1, 16), 2, 1),
        ((1, 1, 64, 32), (1, 4096, 1, 32), 2, 3000),
        ((1, 4096, 4, 64), (1, 4096, 4, 64), 2, 2048),
        ((1, 15, 15, 15, 2, 32), (1, 16, 16, 16, 2, 32), 2, 15),
        ((32, 127, 4, 128), (32, 127, 1, 128), 32, 7),
        ((1, 118, 1, 128), (1, 169, 1, 128), 44, 2),
        ((32, 31, 1, 32), (32, 31, 1, 32), 2, 1),
    ],
)
def test_scratch_of_fewer_queries(queries, keys, size, dilation, dtype):
    query, key = in_large_batch(dtype, queries, keys)
    fn = functools.partial(attention, size=size, dilation=dilation, causal=True)
    check_scratch(fn, query, key, key)


def test_scratch_at_symbolic_lengths():
    fn = jax.jit(lambda *xs: attention(*xs, 7, dilation=8, border="shift"))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("1, n, m, 2, 32"), np.float32)
    exported = jax.export.export(fn)(symbolic, symbolic, symbolic)
    x = jax.ShapeDtypeStruct((1, 56, 56, 2, 32), np.float32)
    check_scratch(exported.call, x, x, x)


@pytest.mark.parametrize(("size", "dilation"), [(2, 700), (3000, 1)])
def test_a_window_that_reaches_over_a_whole_split_axis(size, dilation):
    x = normal(1, 1024, 1, 32)
    split = place(x, mesh("Explicit", (4,)), None, "a")
    options = {"size": size, "dilation": dilation, "border": "shift"}
    found = with_gradients(functools.partial(attention, **options))(split, split, split)
    all_close(found, with_gradients(functools.partial(dense.attention, **options))(x, x, x))
    assert found[0].sharding.is_equivalent_to(split.sharding, x.ndim)
    large = jax.ShapeDtypeStruct((1, 16 * 1024, 2, 32), np.float32, sharding=split.sharding)
    fn = functools.partial(attention, size=size, dilation=16 * dilation, border="shift")
    scratch = jax.jit(fn).lower(large, large, large).compile().memory_analysis().temp_size_in_bytes
    assert scratch <= 2 * 4 * large.size * 4  # on each device


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"query": X[0]}, ValueError, r"\(batch, \*positions, heads, features\)"),
        ({"query": X > 0}, TypeError, "query=.* must hold real floats"),
        ({"key": X[:1]}, ValueError, "the query's rank, batch and features"),
        ({"value": X[:, :5]}, ValueError, r"value=.* the key's shape, \(2, 21, 2, 4\)"),
        ({"query": X[:, :, :1]}, ValueError, "heads that divides"),
        ({"query": X[:, :5]}, ValueError, "only a causal axis may differ"),
        ({"key": X[:, :5], "value": X[:, :5], "causal": True}, ValueError, "cannot have fewer"),
        ({"size": 0}, ValueError, "size=0 is too small"),
        ({"size": 3.0}, TypeError, "size=3.0 has a float"),
        ({"size": (3, 3)}, ValueError, r"one per axis \(1\)"),
        ({"dilation": -1}, ValueError, "dilation=-1 is too small"),
        ({"step": 4}, ValueError, "at most the window's size"),
        ({"causal": 1}, TypeError, "causal=1 must be True or False"),
        ({"border": "edge"}, ValueError, "'omit', 'shift', 'wrap'"),
        ({"bias": X[0, :2, :, 0]}, ValueError, r"the shape \(2, 5\)"),
        ({"where": X[..., 0, 0]}, TypeError, "must hold booleans"),
        ({"where": X[0, :5, 0, 0] > 0}, ValueError, r"the shape \(2, 21\)"),
        ({"scale": X}, TypeError, "one real number"),
        ({"precision": "best"}, ValueError, "precision='best'"),
    ],
)
def test_errors(changes, kind, words):
    with pytest.raises(kind, match=f"nn.local_attention: .*{words}"):
        attention(**{"query": X, "key": X, "value": X, "size": 3} | changes)


def test_a_traced_size_is_named():
    with pytest.raises(TypeError, match="make `size` static"):
        jax.jit(attention)(X, X, X, 3)
