"""Numbers that rounding, narrow types and wide positions could get silently wrong."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from table import close, equal, same_bits

import jaxshape as js

RNG = np.random.default_rng(0)
IMAGE, BIAS = (
    RNG.normal(size=shape).astype(np.float32) for shape in ((2, 32, 32, 8), (1, 1, 1, 8))
)


def exported(fn, *args):
    return jax.export.export(jax.jit(fn))(*args).call(*args)


ways = pytest.mark.parametrize(
    "way", [lambda fn, *args: jax.jit(fn)(*args), exported], ids=["jit", "export"]
)


@ways
@pytest.mark.parametrize(
    "pick",
    [
        lambda y: js.reduce_windows(y, (1, 2), 16, 16, reduce="max"),
        lambda y: js.reduce_windows(y, (1, 2), 3, 2, reduce="min"),
        lambda y: js.reduce_windows(y, 1, 5, reduce="median"),
        lambda y: js.fold(y, 1, 39, reduce="max"),
        lambda y: js.view(y).max((1, 2)),
    ],
)
def test_each_extreme_of_a_computed_input_passes_its_whole_gradient(pick, way):
    def gradient(x, b):
        return jax.grad(lambda shift: pick(x * x + b + shift).sum())(jnp.zeros_like(x))

    close(way(gradient, IMAGE, BIAS).sum(), jax.eval_shape(pick, IMAGE).size)


@ways
@pytest.mark.parametrize(("size", "step"), [(16, 16), (5, 1), (3, 3)])
def test_a_flat_computed_input(size, step, way):
    def run(x, b):
        def statistic(y, name):
            return js.reduce_windows(y * y + b, (1, 2), size, step, reduce=name)

        slope = jax.grad(lambda y: statistic(y, "std").sum())(x)
        return slope, statistic(x, "mean"), statistic(x, "max")

    slope, mean, value = way(run, np.tile(IMAGE[:, :1, :1], (1, 32, 32, 1)), BIAS)
    assert not slope.any()
    assert (mean == mean[:, :1, :1]).all()
    close(mean, value, 2e-7)


ONES = jnp.ones(1500, jnp.bfloat16)
COVER = np.convolve(np.ones(501), np.ones(1000))


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x: js.map_windows(jnp.sum, x, 0, 1000, batch_size=1), COVER),
        (lambda x: js.map_tiles(lambda t: t, x, 0, 1000, 1), np.ones(1500)),
        (
            lambda x: js.map_windows(lambda w: w * x[0], jnp.ones_like(x), 0, 1, batch_size=1),
            1500 * np.eye(1500)[0],
        ),
        (lambda x: js.view(x).unfold(0, 1000).get(), COVER),
        (lambda x: js.view(x)[:1].broadcast_to((1000,)).get(), 1000 * np.eye(1500)[0]),
        (
            lambda x: js.as_strided(x, (1000, 2, 2), (0, 7, 5)),
            1000 * np.isin(range(1500), [0, 5, 7, 12]),
        ),
        (
            lambda x: js.unfold(x, 0, 1, padding=(999, 0), pad_mode="edge"),
            1 + 999 * np.eye(1500)[0],
        ),
        (lambda x: js.view(ONES).set(x[0]), 1500 * np.eye(1500)[0]),
    ],
)
def test_bfloat16_gradients_add_in_float32(fn, expected):
    out, pull = jax.vjp(fn, ONES)
    close(np.asarray(pull(jnp.ones_like(out))[0], float), expected, 2**-7)


def test_bfloat16_writes_add_in_float32():
    added = js.view(jnp.zeros((1000, 1000), jnp.bfloat16)).diagonal().unfold(0, 500).add(1)
    same_bits(np.diagonal(added), np.convolve(np.ones(501), np.ones(500)).astype(jnp.bfloat16))


FAR = {"padding": (0, 2**32)}
WIDE = {
    "unfold": (lambda x: js.unfold(x, 0, 2, 2**30, **FAR), [[1, 2]] + [[0, 0]] * 4),
    "wrap": (lambda x: js.unfold(x, 0, 1, 2**30, pad_mode="wrap", **FAR)[:, 0], [1, 5, 9, 3, 7]),
    "reduce_windows": (lambda x: js.reduce_windows(x, 0, 2, 2**30, **FAR), [3, 0, 0, 0, 0]),
    "map_windows": (lambda x: js.map_windows(jnp.sum, x, 0, 2, 2**30, **FAR), [3, 0, 0, 0, 0]),
    "map_tiles": (
        lambda x: js.map_tiles(jnp.negative, x, 0, 2, 2**30, tail="drop", **FAR),
        [-1, -2] + [0] * 8,
    ),
    "fold": (lambda x: js.fold(x.reshape(5, 2), 0, 3, 2**30, reduce="mean", **FAR), [1, 2, 0]),
    "view": (lambda x: js.view(x).unfold(0, 2, 2**30, **FAR).get(), [[1, 2]] + [[0, 0]] * 4),
    "dilation": (
        lambda x: js.unfold(x, 0, 5, 9, dilation=2**30, **FAR),
        [[1, 0, 0, 0, 0], [10, 0, 0, 0, 0]],
    ),
}


@pytest.mark.parametrize("name", WIDE)
def test_positions_past_int32(name):
    (fn, expected), x = WIDE[name], jnp.arange(1.0, 11)
    with jax.enable_x64():
        equal(fn(x), expected)
    with pytest.raises(ValueError, match="enable x64"):
        fn(x)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: js.select(x, 0, i),
        lambda x, i: js.roll(x, i),
        lambda x, i: js.unfold(x, 0, 3, 2),
        lambda x, i: js.view(x).unfold(0, 2, 2)[i].get(),
        lambda x, i: js.as_strided(x, (9, 9, 9), (2**28 + 1, 2**28 + 3, 7)),
        lambda x, i: js.roll_along_axis(x, 1, 0, fill_value=0),
        lambda x, i: js.reduce_windows(x, 0, 2**32, reduce="argmax"),
    ],
)
def test_an_axis_past_int32_asks_for_x64(fn):
    with pytest.raises(ValueError, match="enable x64"):
        jax.eval_shape(fn, jax.ShapeDtypeStruct((2**33,), jnp.int8), 1)


FLAT = RNG.uniform(-1000, 1000, (200, 1)).astype(np.float32) * np.ones(130, np.float32)[None]
FLAT[0] = 456.47
SOME = RNG.random(FLAT.shape) < 0.9


@pytest.mark.parametrize(
    "mean",
    [
        lambda x: js.reduce_windows(x, 1, 20, reduce="mean"),
        lambda x: js.reduce_windows(x, 1, 41, 3, tail="shift", reduce="mean"),
        lambda x: js.reduce_windows(x, 1, 119, 17, reduce="mean"),
        lambda x: js.reduce_windows(x, 1, 10**5, padding="causal", pad_mode="edge", reduce="mean"),
        lambda x: js.reduce_windows(x, 1, 41, padding="same", pad_mode="omit", reduce="mean"),
        lambda x: js.reduce_windows(x, 1, 41, where=SOME, reduce="mean"),
        lambda x: js.reduce_windows(x, 1, 41, footprint=SOME[0, :41], reduce="mean"),
        lambda x: js.view(x).unfold(1, 11).mean((1, 2), keepdims=True)[..., 0],
    ],
)
def test_the_mean_of_equal_cells_is_their_value(mean):
    out = mean(FLAT)
    equal(out, FLAT[:, : out.shape[1]])


@pytest.mark.parametrize("weights", [None, "gaussian", np.hanning(13)[1:-1].astype(np.float32)])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32", "complex64"])
def test_blending_gives_back_what_was_taken(weights, dtype):
    x = (RNG.uniform(0, 2**31 if dtype == "int32" else 255, (40, 30))).astype(dtype)
    expected = x.astype("complex64" if dtype == "complex64" else "float32")
    equal(js.fold(js.unfold(x, 0, 11), 0, 40, reduce="mean", weights=weights), expected)
    equal(js.map_tiles(lambda t: t, x, 0, 11, 2, weights=weights, batch_size=4), expected)


@pytest.mark.parametrize(("length", "size", "step"), [(212, 205, 7), (600, 200, 100)])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("named", [True, False])
def test_blending_by_weights_of_a_wide_range_that_xla_may_compute_twice(
    length, size, step, dilation, named
):
    x = np.full(length * dilation, 1.7, np.float32)

    @jax.jit
    def blends(x):
        weights = "linear" if named else 1 - abs(2 * jnp.arange(1.0, size + 1) / (size + 1) - 1)
        windows = js.unfold(x, 0, size, step, dilation=dilation)
        options = {"dilation": dilation, "weights": weights, "fill_value": 1.7}
        folded = js.fold(windows, 0, len(x), step, reduce="mean", **options)
        return folded, js.map_tiles(lambda t: t, x, 0, size, step, weights=weights)

    for found in blends(x):
        equal(found, x)


def test_flat_uint8_images_keep_their_level():
    levels = np.arange(256, dtype=np.uint8)[:, None, None]
    equal(js.reduce_windows(np.tile(levels, (1, 11, 11)), (1, 2), 11, reduce="mean"), levels)


@pytest.mark.parametrize("size", [3, 41, 121, 4099])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_means_of_whole_numbers_are_correctly_rounded(size, dtype):
    x = RNG.integers(-3000, 4000, 9000)
    sums = np.convolve(x, np.ones(size, int), "valid")
    same_bits(
        js.reduce_windows(x.astype(dtype), 0, size, reduce="mean"), (sums / size).astype("f4")
    )


def test_blends_of_whole_numbers_are_correctly_rounded():
    w = RNG.integers(-3000, 4000, (300, 41)).astype(np.float32)
    expected = ref.fold(w.astype(float), (340,), 0, 41, reduce="mean").astype("f4")
    same_bits(js.fold(w, 0, 340, reduce="mean"), expected)


def test_a_blend_on_two_axes_is_rounded_only_once():
    w = RNG.integers(-5, 6, (30, 30, 3, 3)).astype(np.float32)
    expected = ref.fold(w.astype(float), (32, 32), (0, 1), 3, reduce="mean").astype("f4")
    equal(js.fold(w, (0, 1), (32, 32), reduce="mean"), expected)


def test_an_infinite_weight_is_not_taken_for_none():
    w, weights = np.arange(6, dtype="f4").reshape(2, 3), np.array([1, np.inf, 1], "f4")
    assert np.isnan(js.fold(w, 0, 4, reduce="mean", weights=weights, fill_value=7)[1:3]).all()


@pytest.mark.parametrize("weights", [None, "gaussian"])
@pytest.mark.parametrize(("size", "step"), [(3, 1), (7, 3), (20, 1), (6, 6), (19, 4)])
@pytest.mark.parametrize("tail", ["pad", "shift"])
def test_blending_on_two_axes_gives_back_cells_of_any_size(size, step, tail, weights):
    x = (RNG.uniform(-3, 3, (2, 45, 41)) * 10.0 ** RNG.integers(-30, 39, (2, 45, 41))).astype("f4")
    w = js.unfold(x, (1, 2), size, step, tail=tail)
    same_bits(js.fold(w, (1, 2), (45, 41), step, tail=tail, reduce="mean", weights=weights), x)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("name", ["mean", "var"])
def test_statistics_of_large_integers(dtype, name):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    x = [high - n for n in (0, 3, 7, 12, 20, 21)] + [low + 2, 1, high, low, low + 5, low + 1]
    windows = [[Fraction(n) for n in x[k : k + 3]] for k in range(len(x) - 2)]
    exact = [
        sum(w) / 3 if name == "mean" else sum((n - sum(w) / 3) ** 2 for n in w) / 3 for w in windows
    ]
    with jax.enable_x64("64" in dtype):
        out = js.reduce_windows(np.array(x, dtype), 0, 3, reduce=name)
    np.testing.assert_allclose(out, np.array(exact, float), 3 * np.finfo(out.dtype).eps)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_a_weight_of_zero_keeps_a_nan_out(reduce):
    w, weights = jnp.array([[1, 2, np.nan], [3, 4, np.inf]]), np.float32([1, 1, 0])
    out, pull = jax.vjp(lambda w: js.fold(w, 0, 5, 2, reduce=reduce, weights=weights), w)
    equal(out, [1, 2, 3, 4, 0])
    equal(pull(jnp.array([1, 1, np.nan, 1, 1]))[0], [[1, 1, 0], [np.nan, 1, 0]])
    spoilt = js.map_tiles(
        lambda t: t.at[2].set(np.nan), jnp.arange(1.0, 6), 0, 3, 2, weights=weights
    )
    equal(spoilt, [1, 2, 3, 4, 0])


CALLS = [
    lambda x: js.unfold(x, 0, 2),
    lambda x: js.reduce_windows(x, 0, 2),
    lambda x: js.map_windows(jnp.sum, x, 0, 2),
    lambda x: js.view(np.zeros(3, np.int32)).set(x),
    lambda x: js.fold([[1, 2, 3]], 0, 3, weights=x),
    lambda x: js.unravel_index(x, (2, 2)),
    lambda x: js.ravel_multi_index((x, x), (4, 4)),
    lambda x: js.roll_along_axis(np.eye(3), x, 1),
    lambda x: js.roll([x, x], 1),
]


@pytest.mark.parametrize("call", CALLS)
def test_arrays_as_file_readers_return_them(call):
    x = np.array([1, 2, 3], np.int32)
    equal(call(x.astype(">i4")), call(x))
    equal(call(np.ma.masked_array(x)), call(x))
    with pytest.raises(ValueError, match=r"masked elements.*filled"):
        call(np.ma.masked_equal(x, 2))
    for dtype in "timedelta64[s]", np.longdouble:
        with pytest.raises(TypeError, match="input shape"):
            call(x.astype(dtype))


@pytest.mark.parametrize("fill", [-np.inf, 1000.0, jnp.float32(np.inf)])
def test_a_fill_that_would_become_nan_is_refused(fill):
    with pytest.raises(ValueError, match="not a value of dtype float8_e4m3fn"):
        js.unfold(jnp.ones(3, jnp.float8_e4m3fn), 0, 2, padding=1, fill_value=fill)


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("shape", [(351, 101), (20000, 7), (4, 30000)])
def test_a_nan_reaches_a_large_extreme(name, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    x[1], x[2, 3] = np.nan, np.nan
    expected = getattr(x, name)(1)
    for view in js.view(x), js.view(x) + 0, js.view(x.T.copy()).T:
        equal(getattr(view, name)(1), expected)
        assert np.isnan(getattr(view, name)())
    equal(js.reduce_windows(x, 1, shape[1], reduce=name)[:, 0], expected)
    folded = js.fold(x, 0, sum(shape) - 1, reduce=name)
    equal(np.isnan(folded), (np.arange(sum(shape) - 1) - 1) // shape[1] == 0)
