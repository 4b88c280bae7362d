"""Segments, masks, caches, edits of the scores, dropout and cuDNN, against dense attention."""

import dataclasses
import functools
from pathlib import Path

import compiles
import dense_attention as dense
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
from jaxshape.nn._attention.plan import blocks

attention = js.nn.local_attention
X = normal(2, 21, 2, 4)


def multiplier(query_shape, key_shape, size, **options):
    """What dropout does to each weight, read off values that are the rows of an identity."""
    (batch, *_, heads, _), count = query_shape, np.prod(key_shape[1:-2])
    rows = np.eye(count, dtype=np.float32).reshape(1, *key_shape[1:-2], 1, count)
    rows = np.broadcast_to(rows, (batch, *rows.shape[1:]))
    query, key = np.zeros((*query_shape[:-1], 1), np.float32), 0 * rows[..., :1]
    weights = attention(query, key, rows, size, **options)
    is_kept = np.asarray(weights).reshape(batch, -1, heads, count).swapaxes(1, 2) > 0
    return np.float32(is_kept / (1 - options["dropout_rate"]))


class Draw:
    """Random arguments of every kind. `ours` and `plain` are functions of `args`."""

    def __init__(self, seed, multiple=1):
        rng, rank = np.random.default_rng(34_000 + seed), [1, 2, 1, 3][seed % 4]
        self.rng, self.rank, self.batch = rng, rank, 2
        keys = rng.integers(2, [120, 16, 8][rank - 1], rank)
        keys[0] += -keys[0] % multiple
        windows, queries, self.size = self._windows(keys, multiple)
        shared, group = rng.integers(1, 3, 2)
        heads = int(shared * group)
        shapes = [(2, *queries, heads, 4), (2, *keys, shared, 4), (2, *keys, shared, 3)]
        shapes += [(heads, *(2 * self.size - 1)), (heads,), (heads, 3)]
        self.args = [normal(*shape, seed=k) for k, shape in enumerate(shapes)]
        self.uses = {name for name in ("bias", "sinks", "score_fn") if self.maybe()}
        self.options = windows | self._masks(queries, keys, heads)
        self.options |= {"soft_cap": 1.5 if self.maybe() else None, "return_residual": self.maybe()}
        self.dropout, self.multiplier = {}, 1
        if self.maybe():
            self.dropout = {"dropout_rate": 0.3, "dropout_rng": jax.random.key(seed)}
            self.dropout["broadcast_dropout"] = self.maybe()
            self.multiplier = multiplier(*shapes[:2], self.size, **windows, **self.dropout)

    def maybe(self):
        return bool(self.rng.random() < 0.4)

    def _windows(self, keys, multiple):
        rng, rank = self.rng, self.rank
        dilation, causal = rng.choice([1, 1, 1, 2, 3], rank), rng.random(rank) < 0.35
        border = [str(name) for name in rng.choice(["omit", "shift", "wrap"], rank)]
        most = np.where(np.equal(border, "wrap"), keys // np.gcd(keys, dilation), 2 * keys)
        size = rng.integers(1, np.minimum(most, rng.choice([5, 200])) + 1)
        step = np.where(rng.random(rank) < 0.25, rng.integers(1, size + 1), 1)
        windows = {"dilation": dilation, "step": step, "causal": causal, "border": border}
        fewer = rng.integers(1, keys // np.r_[multiple, [1] * (rank - 1)].astype(int) + 1)
        fewer[0] *= multiple
        if rank == 1 and self.maybe():
            start = rng.integers(0, keys[0] - fewer[0] + 1, [(), (2,)][rng.integers(2)])
            return windows | {"query_start": np.int32(start)}, fewer, size
        return windows, np.where(causal & (rng.random(rank) < 0.3), fewer, keys), size

    def _masks(self, queries, keys, heads):
        def some_of(*shape):
            return [n if self.rng.random() < 0.75 else 1 for n in shape][self.rng.integers(2) :]

        rng, masks = self.rng, {}
        if self.maybe():
            masks["where"] = rng.random(some_of(2, *keys)) < 0.8
        if self.maybe():
            masks["segment_ids"] = rng.integers(0, 2, some_of(2, *keys), np.int32)
        if self.rank == 1 and self.maybe():
            masks["mask"] = rng.random(some_of(2, heads, *queries, *keys)) < 0.8
        return masks

    def _run(self, fn, query, key, value, bias, sinks, table):
        def score_fn(score, batch, head, query_position, key_position):
            distance = sum(q - 2 * k for q, k in zip(query_position, key_position, strict=True))
            edited = score * table[head, distance % 3] + batch.astype(score.dtype) * jnp.sin(score)
            return jnp.where(distance % 7 == 3, -jnp.inf, edited)

        table = jnp.asarray(table)
        given = {"bias": bias, "sinks": sinks, "score_fn": score_fn}
        options = self.options | {name: given[name] for name in self.uses}
        if "mask" in options and query.shape[1] != key.shape[1]:
            options.setdefault("query_start", key.shape[1] - query.shape[1])
        found = fn(query, key, value, self.size, **options)
        if not options["return_residual"]:
            return found
        result, residual = found
        return result + jnp.where(residual == -np.inf, 7, residual)[..., None]

    def ours(self, *args):
        return self._run(functools.partial(attention, **self.dropout), *args)

    def plain(self, *args):
        return self._run(functools.partial(dense.attention, multiplier=self.multiplier), *args)


@pytest.mark.parametrize("seed", range(120))
def test_random_options(seed):
    draw = Draw(seed)
    all_close(*(with_gradients(fn)(*draw.args) for fn in (draw.ours, draw.plain)), 3e-4)


def _scanned(fn, query, *rest):
    return jax.lax.scan(lambda _, factor: (None, fn(query * factor, *rest)), None, jnp.ones(2))[1]


def _on_each_device(fn, *args):
    each = jax.shard_map(
        lambda *xs: fn(*(x[0] for x in xs))[None],
        mesh=mesh("Auto", (2,)),
        in_specs=jax.P("a"),
        out_specs=jax.P("a"),
    )
    return each(*(jnp.stack([x, x / 2]) for x in args))


def _slope(fn, *args):
    return jax.grad(lambda query, *rest: (fn(query, *rest) ** 2).sum())(*args)


TRANSFORMS = {
    "vmap": lambda fn, *args: jax.vmap(fn)(*(jnp.stack([x, x / 2]) for x in args)),
    "vmap of weights": lambda fn, *args: jax.vmap(functools.partial(fn, *args[:3]))(
        *(jnp.stack([x, -x]) for x in args[3:])
    ),
    "jvp": lambda fn, *args: jax.jvp(fn, args, tuple(map(jnp.cos, args)))[1],
    "grad": _slope,
    "scan": _scanned,
    "checkpoint": lambda fn, *args: jax.checkpoint(fn)(*args),
    "shard_map": _on_each_device,
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", TRANSFORMS)
def test_gradients_of_transforms(name, seed):
    draw = Draw(200 + 4 * list(TRANSFORMS).index(name) + seed)
    draw.uses = {"bias", "sinks", "score_fn"}
    found, expected = (
        with_gradients(functools.partial(TRANSFORMS[name], fn))(*draw.args)
        for fn in (draw.ours, draw.plain)
    )
    for actual, wanted in zip(found, expected, strict=True):
        scale = max(abs(wanted).max(), 1)
        close(actual / scale, wanted / scale, 3e-4)


@pytest.mark.parametrize("seed", range(300, 306))
@pytest.mark.parametrize("way", ["eager", "checkify", "export", "x64"])
def test_other_ways_to_call(way, seed):
    draw = Draw(seed)
    with jax.enable_x64(way == "x64"):
        ours = {
            "checkify": lambda *args: checkify.checkify(draw.ours)(*args)[1],
            "export": lambda *args: jax.export.export(jax.jit(draw.ours))(*args).call(*args),
        }.get(way, draw.ours)
        close(ours(*draw.args), jax.jit(draw.plain)(*draw.args), 3e-4)


@pytest.mark.parametrize("seed", range(400, 412))
def test_the_accelerators_plan(seed, monkeypatch):
    monkeypatch.setattr(blocks, "CPU", blocks.ACCELERATOR)
    test_random_options(seed)  # which no cached program has


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_narrow_products(dtype):
    def run(fn, x):
        return fn(x, x, -x, 5, soft_cap=3, sinks=x[0, 0, :, 0], segment_ids=np.arange(21) // 8)

    def narrowly(x):
        found = with_gradients(functools.partial(run, attention))(x.astype(dtype))
        assert [y.dtype for y in found] == [dtype, dtype]
        return [y.astype(np.float32) for y in found]

    x = np.float32(jnp.asarray(X, dtype))
    expected = with_gradients(functools.partial(run, dense.attention))(x)
    for actual, wanted in zip(interpret("cuda", narrowly, x), expected, strict=True):
        assert abs(actual - wanted).max() <= 4 * float(jnp.finfo(dtype).eps) * abs(wanted).max()


@pytest.mark.parametrize("seed", range(500, 524))
def test_random_options_in_parts(seed, monkeypatch):
    def in_parts(axes, _):
        return [dataclasses.replace(axis, parts=2 + (seed + k) % 4) for k, axis in enumerate(axes)]

    monkeypatch.setattr(blocks, "in_parts", in_parts)
    test_random_options(seed)


@pytest.mark.parametrize("seed", range(600, 616))
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_random_options_on_a_mesh(kind, seed):
    draw, grid = Draw(seed, multiple=4), mesh(kind, (2, 4))
    placed = [place(x, grid, "a", "b") for x in draw.args[:3]]
    placed += [place(x, grid) for x in draw.args[3:]]
    all_close(with_gradients(draw.ours)(*placed), with_gradients(draw.plain)(*draw.args), 3e-4)


@pytest.mark.parametrize("border", ["omit", "wrap"])
@pytest.mark.parametrize("mask_spec", [(None, None, "a"), (None, None, None, "a")])
def test_only_edges_are_exchanged(border, mask_spec):
    x, grid = normal(1, 256, 2, 4), mesh("Explicit", (4,))
    ids, mask = np.int32(np.arange(256) // 50)[None], normal(1, 1, 256, 256) > -1
    mask = mask if len(mask_spec) == 3 else mask[:, :, :1]

    def run(fn, x, ids, mask, **more):
        options = {"segment_ids": ids, "mask": mask, "soft_cap": 2, "sinks": jnp.ones(2)}
        options["score_fn"] = lambda score, b, h, q, k: score * (q[0] % 3).astype(score.dtype)
        return with_gradients(lambda x: fn(x, x, -x, 9, border=border, **options, **more))(x)

    dropout = {"dropout_rate": 0.2, "dropout_rng": jax.random.key(0)}
    args = place(x, grid, None, "a"), place(ids, grid, None, "a"), place(mask, grid, *mask_spec)
    compiled = jax.jit(functools.partial(run, attention, **dropout)).lower(*args).compile()
    assert {name for name, _ in collectives(compiled)} == {"collective-permute"}
    assert max(cells for _, cells in collectives(compiled)) == 4 * 2 * 4
    kept = multiplier(x.shape, x.shape, 9, border=border, **dropout)
    all_close(compiled(*args), run(dense.attention, x, ids, mask, multiplier=kept))


@pytest.mark.parametrize("start", [np.int32(500), np.int32([3, 700])])
def test_a_split_cache_sends_only_the_window(start):
    def step(fn, query, cache, start):
        return fn(query, cache, -cache, 8, causal=True, query_start=start)

    x = normal(2, 1024, 2, 4)
    args = x[:, :1], place(x, mesh("Explicit", (4,)), None, "a"), start
    compiled = jax.jit(functools.partial(step, attention)).lower(*args).compile()
    assert sum(cells for _, cells in collectives(compiled)) <= 2 * x[:, :8].size
    close(compiled(*args), step(dense.attention, x[:, :1], x, start))


def test_symbolic_lengths():
    def run(fn, x):
        ids = (x[..., 0, 0] > 0).astype(np.int32)
        wrapped = fn(x, x, x, 3, border="wrap", segment_ids=ids, sinks=x[0, 0, :, 0])
        return fn(
            x[:, :2], wrapped, x, 4, causal=True, query_start=1, mask=(ids > 0)[:, None, None]
        )

    shape = jax.export.symbolic_shape("batch, n, 2, 4", constraints=["n >= 3"])
    program = with_gradients(functools.partial(run, attention))
    exported = jax.export.export(program)(jax.ShapeDtypeStruct(shape, np.float32))
    for x in X[:1, :3], X:
        all_close(exported.call(x), with_gradients(functools.partial(run, dense.attention))(x))


class TestCaches:
    @pytest.mark.parametrize("options", [{}, {"dilation": 2}, {"step": 3}])
    @pytest.mark.parametrize("count", [1, 3])
    def test_a_cache_that_fills_from_the_left(self, count, options):
        def step(cache, start):
            new = jax.lax.dynamic_slice_in_dim(X, start, count, 1)
            cache = jax.lax.dynamic_update_slice_in_dim(cache, new, start, 1)
            return cache, attention(new, cache, cache, 5, causal=True, query_start=start, **options)

        _, found = jax.lax.scan(step, jnp.full_like(X, np.nan), jnp.arange(0, 21, count))
        close(np.concatenate(found, 1), dense.attention(X, X, X, 5, causal=True, **options))

    def test_later_keys_get_no_gradient(self):
        starts = np.int32([4, 11])
        cache = np.where((np.arange(21) < starts[:, None] + 2)[..., None, None], X, np.nan)
        options = {"size": 3, "causal": True, "query_start": starts}
        found = with_gradients(functools.partial(attention, **options))(X[:, :2], cache, cache)
        plain = with_gradients(functools.partial(dense.attention, **options))
        all_close(found, plain(X[:, :2], X, X))

    def test_a_step_needs_no_more_in_a_longer_cache(self):
        def compiled(length):
            types = [(2, 1, 4, 64), (2, length, 4, 64), (2, length, 4, 64)]
            fn = jax.jit(lambda start, *xs: attention(*xs, 128, causal=True, query_start=start))
            return fn.lower(0, *(jax.ShapeDtypeStruct(s, jnp.bfloat16) for s in types)).compile()

        short, long = (compiled(n).memory_analysis().temp_size_in_bytes for n in (1000, 10_000))
        assert short == long

    @pytest.mark.parametrize(("start", "outside"), [(-1, 0), (20, 1)])
    def test_a_query_outside_the_keys(self, start, outside):
        fn = functools.partial(attention, X[:, :2], X, X, 3, causal=True)
        with pytest.raises(ValueError, match="from 0 to 19"):
            fn(query_start=start)
        error, found = checkify.checkify(lambda at: fn(query_start=at))(jnp.int32(start))
        assert "outside the keys" in error.get()
        equal(np.isnan(found).all((0, 2, 3)), np.arange(2) == outside)
        assert np.isfinite(found[:, 1 - outside]).all()

    def test_an_eager_loop_compiles_once(self):
        def step(start):
            slope = np.float32([start, 1])
            edit = lambda score, b, h, q, k: jax.nn.relu(score) * jnp.asarray(slope)[h]  # noqa: E731
            return attention(X[:, :1], X, X, 3, causal=True, query_start=start, score_fn=edit)

        step(3)
        with compiles.counted() as count:
            step(4)
        assert count() == 0


class TestDropout:
    SHAPE = 3, 200, 4, 1

    def kept(self, seed=0, **options):
        options |= {"dropout_rate": 0.25, "dropout_rng": jax.random.key(seed)}
        return multiplier(self.SHAPE, self.SHAPE, 400, **options) > 0

    def test_each_weight_has_a_draw_of_its_own(self):
        kept = self.kept()
        assert abs(kept.mean() - 0.75) < 0.003
        others = [np.roll(kept, 1, axis) for axis in range(4)]
        for other in *others, np.roll(kept, (1, 1), (2, 3)), kept.swapaxes(2, 3), self.kept(1):
            assert abs((kept & other).mean() - 0.75**2) < 0.004

    def test_a_shared_draw(self):
        kept = self.kept(broadcast_dropout=True)
        equal(kept, np.broadcast_to(kept[:1, :1], kept.shape))
        assert abs(kept.mean() - 0.75) < 0.01

    def test_old_keys_and_no_drop(self):
        fn = functools.partial(attention, X, X, X, 5, dropout_rate=0.5)
        equal(fn(dropout_rng=jax.random.PRNGKey(3)), fn(dropout_rng=jax.random.key(3)))
        equal(fn(dropout_rng=jax.random.key(3), deterministic=True), attention(X, X, X, 5))


@pytest.mark.parametrize("name", ["gemma2", "gpt_oss"])
def test_what_transformers_gives(name):
    recorded = np.load(Path(__file__).parents[1] / "recorded/attention_layers.npz")
    got = {key.split("/")[1]: recorded[key] for key in recorded if key.startswith(name)}

    def projected(to, x):
        return x @ got[f"{to}_proj.weight"].T + got.get(f"{to}_proj.bias", 0)

    def rotated(x):
        first, second = np.split(x, 2, -1)
        cos, sin = (got[name][:, :, None, : first.shape[-1]] for name in ("cos", "sin"))
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    x = got["input"]
    query, key, value = (projected(to, x).reshape(*x.shape[:2], -1, 8) for to in "qkv")
    options = {"scale": got["scale"], "soft_cap": got.get("cap"), "sinks": got.get("sinks")}
    found = attention(rotated(query), rotated(key), value, got["window"], causal=True, **options)
    close(projected("o", np.asarray(found).reshape(*x.shape[:2], -1)), got["output"], 1e-4)


class TestCudnn:
    NARROW = jnp.asarray(normal(2, 64, 4, 16), jnp.bfloat16)

    @pytest.mark.parametrize(("size", "scale"), [(1, None), (9, 0.5), (1000, None)])
    def test_it_gives_the_same(self, size, scale, monkeypatch):
        def by_xla(*args, implementation, real=jax.nn.dot_product_attention, **options):
            assert (implementation, options["is_causal"]) == ("cudnn", True)
            calls.append(options)
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                return real(*args, implementation="cudnn" if on_gpu else "xla", **options)

        calls, on_gpu, x = [], jax.default_backend() == "gpu", self.NARROW
        monkeypatch.setattr(jax.nn, "dot_product_attention", by_xla)
        arrays, options = (x, x[:, :, :2], -x[:, :, 2:]), {"causal": True, "scale": scale}
        found = attention(*arrays, size, implementation="cudnn", **options)
        expected = dense.attention(*(y.astype(np.float32) for y in arrays), size, **options)
        close(found.astype(np.float32), expected, 0.03)
        assert len(calls) == 1

    @pytest.mark.parametrize(
        ("changes", "words"),
        [
            ({"causal": False}, "one causal axis"),
            (dict.fromkeys(["query", "key", "value"], NARROW[:, None]), "one causal axis"),
            ({"query": NARROW[:, :5]}, "as many queries as keys"),
            ({"dilation": 2}, "a dilation and a step of 1"),
            ({"step": 2}, "a dilation and a step of 1"),
            (
                dict.fromkeys(["query", "key", "value"], X),
                "bfloat16 or float16, and a multiple of 8",
            ),
            ({"value": NARROW.astype(np.float16)}, "one dtype"),
            ({"value": NARROW[..., :8]}, "the key's features"),
            ({"bias": np.zeros((4, 5))}, "no bias"),
            ({"where": True, "mask": True}, "no where, and no mask"),
            ({"segment_ids": 0, "query_start": 0}, "no segment_ids, and no query_start"),
            ({"sinks": np.zeros(4), "soft_cap": 1}, "no sinks, and no soft_cap"),
            ({"score_fn": lambda score, *_: score}, "no score_fn"),
            ({"dropout_rate": 0.1, "dropout_rng": jax.random.key(0)}, "no dropout"),
            ({"return_residual": True}, "no return_residual"),
        ],
    )
    def test_it_refuses_anything_else(self, changes, words):
        given = dict.fromkeys(["query", "key", "value"], self.NARROW) | {"size": 3, "causal": True}
        with pytest.raises(ValueError, match=f"implementation='cudnn' needs .*{words}"):
            attention(**given | changes, implementation="cudnn")


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"border": "wrap", "size": 22}, ValueError, "would meet a key twice on axis 1"),
        ({"border": "wrap", "size": 4, "dilation": 7}, ValueError, "would meet a key twice"),
        ({"border": ["omit"] * 2}, ValueError, r"one per axis \(1\)"),
        ({"segment_ids": X[..., 0, 0]}, TypeError, "must hold integers"),
        ({"segment_ids": np.zeros(5, int)}, ValueError, r"broadcast to the shape \(2, 21\)"),
        ({"mask": X[0, :, 0, 0]}, TypeError, "must hold booleans"),
        ({"mask": np.ones((3, 21, 21), bool)}, ValueError, r"\(2, 2, 21, 21\)"),
        ({"mask": True, "query": X[:, :5], "causal": True}, ValueError, "needs query_start"),
        (
            dict.fromkeys(["query", "key", "value"], X[:, None]) | {"mask": True},
            ValueError,
            "one axis",
        ),
        ({"query_start": 0.0}, TypeError, "must hold integers"),
        ({"query_start": [0, 0, 0]}, ValueError, r"the shape \(2,\)"),
        ({"query_start": 1}, ValueError, "outside the keys"),
        ({"soft_cap": 0}, ValueError, "positive and finite"),
        ({"soft_cap": X}, TypeError, "one real number"),
        ({"sinks": X[0, 0]}, ValueError, r"have the shape \(2,\)"),
        ({"score_fn": 3}, TypeError, "must be a function"),
        ({"score_fn": lambda score, *_: score > 0}, TypeError, "one real float"),
        ({"score_fn": lambda score, *_: score[None]}, TypeError, "one real float"),
        ({"dropout_rate": 0.1}, ValueError, "needs a dropout_rng"),
        ({"dropout_rate": 1, "dropout_rng": jax.random.key(0)}, ValueError, "under 1"),
        ({"implementation": "flash"}, ValueError, "None, 'cudnn'"),
    ],
)
def test_errors(changes, kind, words):
    with pytest.raises(kind, match=f"nn.local_attention: .*{words}"):
        attention(**{"query": X, "key": X, "value": X, "size": 3} | changes)
