"""`nn.attention_fn`, against Flax's own layers under the same band."""

import functools

import dense_attention as dense
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from helpers import normal
from meshes import mesh, place
from table import close, equal

import jaxshape as js

LENGTH, SIZE = 12, 5
DISTANCE = np.arange(LENGTH)[:, None] - np.arange(LENGTH)
BANDS = {True: (DISTANCE >= 0) & (DISTANCE < SIZE), False: abs(DISTANCE) <= SIZE // 2}
KEYS = {"params": jax.random.key(0), "dropout": jax.random.key(1)}


@pytest.fixture(autouse=True)
def as_flax_needs():
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def by_linen(fn, x, mask=None, layer=(), **call):
    options = dict(layer) | ({} if fn is None else {"attention_fn": fn})
    attention = linen.MultiHeadDotProductAttention(2, **options)
    return attention.init_with_output(KEYS, x, mask=mask, **call)[0]


def nnx_layer(fn, **options):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # which may trail the newest JAX
    options |= {} if fn is None else {"attention_fn": fn}
    return nnx.MultiHeadAttention(2, 4, rngs=nnx.Rngs(0), **{"decode": False} | options)


def by_nnx(fn, x, mask=None, layer=(), **call):
    return nnx_layer(fn, **dict(layer))(x, mask=mask, **call)


def banded(batch, causal, mask=True):
    return np.broadcast_to(BANDS[causal] & mask, (*batch, 2, LENGTH, LENGTH))


LAYERS = pytest.mark.parametrize("run", [by_linen, by_nnx])


@LAYERS
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("batch", [(), (2,), (2, 3)])
def test_masks_and_batch_axes(run, causal, batch):
    def with_gradient(fn, mask):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(run(fn, x, mask)).sum()))(x)

    x = normal(*batch, LENGTH, 4)
    mask = (normal(*batch, 1, LENGTH, LENGTH, seed=1) > -0.5) | (DISTANCE == 0)
    found = with_gradient(js.nn.attention_fn(SIZE, causal=causal), np.float32(mask))
    for actual, wanted in zip(found, with_gradient(None, banded(batch, causal, mask)), strict=True):
        close(actual, wanted, 1e-4)


@LAYERS
def test_options_that_have_batch_axes(run):
    x, ids = normal(2, 3, LENGTH, 4), np.int32(normal(2, 1, LENGTH) > 0)
    same = (ids[..., :, None] == ids[..., None, :])[:, :, None]
    found = run(js.nn.attention_fn(SIZE, segment_ids=ids, where=True), x)
    close(found, run(None, x, banded((2, 3), False, same)))


def test_is_causal():
    x = normal(2, LENGTH, 4)
    found = by_nnx(js.nn.attention_fn(SIZE, causal=True), x, is_causal=True)
    close(found, by_nnx(None, x, banded((2,), causal=True)))


def decoded_by_linen(fn, x, is_real):
    layer = linen.MultiHeadDotProductAttention(2, decode=True, attention_fn=fn)
    variables = layer.init(KEYS, x)

    def step(cache, token):
        state = variables | {"cache": cache}
        y, changed = layer.apply(state, token[..., None, :], mask=is_real, mutable="cache")
        return changed["cache"], y[..., 0, :]

    return jnp.moveaxis(jax.lax.scan(step, variables["cache"], jnp.moveaxis(x, -2, 0))[1], 0, -2)


def decoded_by_nnx(fn, x, is_real):
    layer = nnx_layer(fn, decode=True)
    layer.init_cache(x.shape)
    return jnp.concatenate([layer(x[..., k : k + 1, :], mask=is_real) for k in range(LENGTH)], -2)


DECODERS = pytest.mark.parametrize(
    ("run", "decoded"), [(by_linen, decoded_by_linen), (by_nnx, decoded_by_nnx)]
)


@DECODERS
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("batch", [(), (2, 2)])
def test_decoding(run, decoded, causal, batch):
    x, is_real = normal(*batch, LENGTH, 4), np.ones((*batch, 1, 1, LENGTH), bool)
    is_real[..., 6] = is_real[..., 10:] = False  # so some queries' own keys are hidden from all
    if batch:
        is_real[0, 1, ..., 3] = is_real[1, 0, ..., 7] = False
    found = decoded(js.nn.attention_fn(SIZE, causal=causal), x, is_real)
    close(found, run(None, x, banded(batch, causal, is_real & (DISTANCE >= 0))))


@DECODERS
def test_decoding_masked_tokens_whose_keys_are_zero(run, decoded):
    is_real = ~np.isin(np.arange(LENGTH), [3, 4, 5, 9])
    x = normal(2, LENGTH, 4) * is_real[:, None]
    with jax.checking_leaks():
        found = decoded(js.nn.attention_fn(SIZE, causal=True), x, is_real[None, None, None])
    close(found, run(None, x, banded((2,), True, is_real)))


def test_decoding_in_a_cache_that_was_rewound():
    x, fn = normal(2, LENGTH, 4), js.nn.attention_fn(SIZE, causal=True)
    layer = linen.MultiHeadDotProductAttention(2, decode=True, attention_fn=fn)
    variables = layer.init(KEYS, x)
    used = jax.tree.map(lambda y: y + 1, variables["cache"]) | {"cache_index": jnp.int32(0)}
    variables, found = variables | {"cache": used}, []
    for k in range(LENGTH):
        y, changed = layer.apply(variables, x[:, k : k + 1], mutable="cache")
        variables |= changed
        found.append(y)
    close(jnp.concatenate(found, 1), by_linen(None, x, banded((2,), causal=True)))


@DECODERS
def test_decoding_through_a_wrapper(run, decoded):
    def recomputed(query, key, value, mask, **_):
        return jax.checkpoint(functools.partial(attend, mask=mask))(query, key, value)

    def compiled(query, key, value, mask, **_):
        return jax.jit(attend)(query, key, value, mask=mask)

    attend, x = js.nn.attention_fn(SIZE, causal=True), normal(2, LENGTH, 4)
    is_real = (np.arange(LENGTH) != 6)[None, None, None]
    close(decoded(recomputed, x, is_real), run(None, x, banded((2,), True, is_real)))
    with pytest.raises(ValueError, match=r"traced mask= in decoding, unless .* query_start="):
        decoded(compiled, x, is_real)


def test_a_wrapper_that_linen_gives_no_mask_cannot_decode():
    def wrapper(query, key, value, **named):
        return js.nn.attention_fn(SIZE, causal=True)(query, key, value, **named)

    with pytest.raises(ValueError, match="a lost, changed or traced mask="):
        decoded_by_linen(wrapper, normal(2, LENGTH, 4), None)


def test_a_lone_query_of_a_layer_that_is_not_decoding_is_not_guessed():
    x, mask = normal(2, LENGTH, 4), np.ones((1, 1, 1, LENGTH))
    with pytest.raises(ValueError, match="needs query_start"):
        by_linen(js.nn.attention_fn(SIZE, causal=True), x[:, :1], mask, inputs_k=x)


@pytest.mark.parametrize(
    ("mask", "position"), [(np.ones((1, 1, 1, 1)), LENGTH - 1), (np.arange(LENGTH) <= 7, 7)]
)
def test_any_other_lone_query_lies_at_the_last_key_that_is_shown(mask, position):
    x, options = normal(2, LENGTH, 2, 4), {"causal": True, "query_start": position}
    found = js.nn.attention_fn(SIZE, causal=True)(x[:, :1], x, x, mask=mask)
    close(found, dense.attention(x[:, :1], x, x, SIZE, **options))


def test_examples_that_have_filled_their_caches_unequally():
    starts = np.array([2, 9])
    is_written = np.arange(LENGTH) <= starts[:, None]
    x = normal(2, LENGTH, 2, 4) * is_written[..., None, None]
    found = js.nn.attention_fn(SIZE, causal=True)(x[:, :1], x, x, mask=is_written[:, None, None])
    close(found, dense.attention(x[:, :1], x, x, SIZE, causal=True, query_start=starts))


@pytest.mark.parametrize("queries", [1, LENGTH])
@pytest.mark.parametrize("spec", [(None, "a"), ("a", "b"), ("b", None, "a")])
def test_batch_axes_keep_their_sharding(spec, queries):
    x, mask = normal(4, 2, LENGTH, 2, 4), normal(4, 1, 1, 1, LENGTH) > -1
    split = place(x, mesh("Explicit", (2, 2)), *spec)
    query = split if queries > 1 else place(x[:, :, :1], split.sharding.mesh, *spec[:2])
    fn = jax.jit(functools.partial(js.nn.attention_fn(SIZE, causal=True), mask=mask))
    found = fn(query, split, split)
    assert found.sharding.is_equivalent_to(query.sharding, x.ndim)
    close(found, fn(x[:, :, :queries], x, x))


@LAYERS
@pytest.mark.parametrize("shared", [False, True])
def test_dropout_drops(run, shared):
    x, fn = np.repeat(normal(1, LENGTH, 4), 400, 0), js.nn.attention_fn(SIZE)
    layer = {"dropout_rate": 0.5, "broadcast_dropout": shared}
    dropped, whole = (run(fn, x, layer=layer, deterministic=flag) for flag in (False, True))
    close(whole, run(None, x, banded((400,), False)))
    assert abs(dropped - whole).max() > 0.1
    if shared:
        close(dropped[0], dropped[1])
    else:
        close(dropped.mean(0), whole[0], 0.2)


@LAYERS
def test_precision_and_dtype(run):
    layer = {"precision": "highest", "dtype": jnp.bfloat16}
    program = jax.jit(functools.partial(run, js.nn.attention_fn(SIZE), layer=layer))
    lines = program.lower(normal(LENGTH, 4)).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert len(products) >= 6
    assert all("HIGHEST" in line for line in products)
    assert program(normal(LENGTH, 4)).dtype == jnp.bfloat16


@pytest.mark.parametrize(
    ("run", "options", "given", "words"),
    [
        (by_linen, {}, {"sow_weights": True}, "sow_weights"),
        (by_nnx, {}, {"sow_weights": True}, "sow_weights"),
        (by_linen, {}, {"layer": {"qk_attn_weights_einsum_cls": lambda: jnp.einsum}}, "einsums"),
        (by_linen, {}, {"layer": {"attn_weights_value_einsum_cls": lambda: jnp.einsum}}, "einsums"),
        (by_nnx, {}, {"is_causal": True}, "is_causal, unless it has causal=True"),
        (by_linen, {"return_residual": True}, {}, "return_residual"),
        (by_linen, {"dropout_rate": 0.1}, {}, "dropout_rate, which is the layer's"),
        (by_linen, {"mask": True}, {}, "mask, which is the layer's"),
    ],
)
def test_nothing_is_dropped_in_silence(run, options, given, words):
    with pytest.raises(ValueError, match=words):
        run(js.nn.attention_fn(SIZE, **options), normal(LENGTH, 4), **given)


@pytest.mark.parametrize("name", ["segment_ids", "where"])
def test_decoding_refuses_the_new_tokens_entry_alone(name):
    attend = js.nn.attention_fn(SIZE, causal=True, **{name: np.ones((2, 1), bool)})
    cache = normal(2, LENGTH, 1, 4)
    with pytest.raises(ValueError, match=f"{name} in decoding, unless it covers the whole cache"):
        attend(cache[:, :1], cache, cache, mask=np.arange(LENGTH) < 3)


def test_a_misspelt_option_raises_at_once():
    with pytest.raises(TypeError, match="casual"):
        js.nn.attention_fn(SIZE, casual=True)


def test_linen_with_local_attention_itself():
    x, mask = normal(2, LENGTH, 4), (DISTANCE != 1)[None, None]
    direct, fitted = functools.partial(js.nn.local_attention, size=SIZE), js.nn.attention_fn(SIZE)
    for deterministic in False, True:
        given = {"layer": {"dropout_rate": 0.5}, "deterministic": deterministic}
        equal(by_linen(direct, x, mask, **given), by_linen(fitted, x, mask, **given))
    with pytest.raises(TypeError, match="attention_fn"):
        by_linen(direct, x, linen.make_causal_mask(x[..., 0]))
    with pytest.raises(TypeError, match="attention_fn"):
        decoded_by_linen(functools.partial(direct, causal=True), x, None)
