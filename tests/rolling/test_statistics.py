"""Rolling statistics with gaps, against NumPy on each window's present cells."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from meshes import collectives, mesh, place, with_gradient
from table import close, equal

import jaxshape as js

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NAMES = [
    "sum",
    "mean",
    "min",
    "max",
    "var",
    "std",
    "argmax",
    "argmin",
    "median",
    "quantile",
    "cov",
    "corr",
]
METHODS = ["linear", "midpoint", "lower", "higher", "nearest"]


def of_window(name, a, b, keep, ddof=0, q=None, method="linear", min_count=None):
    """The statistic of the cells to `keep`, and for a gradient's sake, in float64."""
    places, a, b = np.flatnonzero(keep), a[keep], b[keep]
    if len(a) <= ddof or len(a) < (min_count or 0):
        empty = {"sum": 0, "max": -np.inf, "min": np.inf} if not min_count else {}
        return -1 if "arg" in name else empty.get(name, np.nan)
    if "arg" in name:
        return places[getattr(np, name)(a)]
    if name in ("cov", "corr"):
        scale = len(a) - ddof if name == "cov" else len(a) * a.std() * b.std()
        return ((a - a.mean()) * (b - b.mean())).sum() / scale
    if name == "quantile":
        return np.quantile(a, q, method=method)
    return getattr(np, name)(a, **{"ddof": ddof} if ddof else {})


def expected(name, x, y, where, args, geometry, footprint=None, **settings):
    omits = geometry.get("pad_mode") == "omit"
    geometry = geometry | {"window_axis": "last"} | ({"pad_mode": "constant"} if omits else {})
    a, b = (ref.unfold(z.astype(float), *args, **geometry) for z in (x, y))
    keep = ref.unfold(np.broadcast_to(where, x.shape), *args, fill_value=not omits, **geometry)
    rows = [
        z.reshape(np.prod(a.shape[: x.ndim]), -1)
        for z in (a, b, keep & (True if footprint is None else footprint))
    ]
    return np.reshape(
        [of_window(name, *row, **settings) for row in zip(*rows, strict=True)], a.shape[: x.ndim]
    )


def random_call(seed):
    rng, name = np.random.default_rng(13_000 + seed), NAMES[seed % 12]
    shape, args, geometry = ref.random_windows(rng, longest=160)
    geometry["pad_mode"] = "omit" if rng.random() < 0.4 else geometry["pad_mode"]
    settings = {"min_count": [None, 1, 3][rng.integers(3)]}
    if name in ("var", "std", "cov"):
        settings["ddof"] = int(rng.integers(3))
    if name == "quantile":
        settings |= {
            "q": float(rng.choice([0, 0.1, 0.7, 1])),
            "method": str(rng.choice(METHODS)),
        }
    if rng.random() < 0.3:
        settings["footprint"] = rng.random(args[1]) < 0.7
        settings["footprint"].flat[-1] = True
    where = rng.random([n if rng.random() < 0.8 else 1 for n in shape]) < rng.choice([0.3, 0.9])
    where = where if rng.random() < 0.75 else None
    x, y = rng.integers(-9, 9, (2, *shape)).astype(np.float32)
    return name, x, y, where, args, geometry, settings


@pytest.mark.parametrize("seed", range(144))
def test_random_statistics(seed):
    name, x, y, where, args, geometry, settings = random_call(seed)
    keep = True if where is None else where
    x = np.where(keep, x, np.float32(np.nan))
    if seed % 5 == 0:
        x.flat[x.size // 2] = np.nan
    given = (x, y) if name in ("cov", "corr") else x
    options = geometry | settings | {"reduce": name, "where": where}
    out = js.reduce_windows(given, *args, **options)
    assert js.shapes.reduce_windows(x.shape, *args, **options) == out.shape
    close(out, expected(name, x, y, keep, args, geometry, **settings), 1e-4)


@pytest.mark.parametrize("seed", [s for s in range(48) if "arg" not in NAMES[s % 12]])
def test_random_gradients(seed):
    name, x, _, where, args, geometry, settings = random_call(seed)
    rng, keep = np.random.default_rng(seed), True if where is None else where
    x, y, direction = rng.normal(size=(3, *x.shape))
    x = np.where(keep, x, np.nan)

    def fn(x):
        given = (x, y) if name in ("cov", "corr") else x
        return js.reduce_windows(given, *args, reduce=name, where=where, **geometry, **settings)

    with jax.enable_x64():
        gradient = np.asarray(jax.jit(lambda x: jax.vjp(fn, x)[1](jnp.ones_like(fn(x)))[0])(x))
    ahead, behind = (
        expected(name, x + h * direction, y, keep, args, geometry, **settings)
        for h in (1e-7, -1e-7)
    )
    close(np.vdot(gradient, direction), np.nansum(ahead - behind) / 2e-7, 1e-4)
    assert not gradient[np.isnan(x)].any()


@pytest.mark.parametrize(
    ("shape", "args", "dilation"),
    [
        ((2, 500), (1, 64), 1),
        ((700, 2), (0, 101, 3), 2),
        ((400,), (0, 70, 30), 1),
        ((30, 50), ((0, 1), (3, 37)), 1),
    ],
)
@pytest.mark.parametrize(("q", "share"), [(0.5, 1), (0.5, 0.6), (0.1, 0.8), (1, 0.5)])
def test_quantiles_of_large_windows(shape, args, dilation, q, share):
    rng = np.random.default_rng(0)
    x, where = rng.integers(-99, 99, shape).astype(np.float32), rng.random(shape) < share
    geometry = {"dilation": dilation, "tail": "shift"}
    out = js.reduce_windows(
        x, *args, reduce="quantile", q=q, where=where if share < 1 else None, **geometry
    )
    close(out, expected("quantile", x, x, where, args, geometry, q=q))


@pytest.mark.parametrize("share", [1, 0.7])
def test_a_median_over_a_large_footprint_with_both_ends_shifted(share):
    rng = np.random.default_rng(0)
    x, where = rng.normal(size=(21, 24)).astype(np.float32), rng.random((21, 24)) < share
    args, disk = ((0, 1), 11, 4), np.hypot(*np.ogrid[-5:6, -5:6]) <= 5
    options = {"tail": "shift", "footprint": disk, "where": where if share < 1 else None}
    out = js.reduce_windows(x, *args, reduce="median", **options)
    close(out, expected("median", x, x, where, args, {"tail": "shift"}, footprint=disk))


@pytest.mark.parametrize("method", ["midpoint", "nearest"])
@pytest.mark.parametrize(("size", "q"), [(4, 0.5), (6, 0.5), (7, 0.3), (66, 0.5), (65, 0.1)])
@pytest.mark.parametrize("share", [1, 0.6])
def test_the_midpoint_and_the_nearest_cell(method, size, q, share):
    rng = np.random.default_rng(0)
    x, where = rng.integers(-99, 99, 300), rng.random(300) < share
    where[::4] = True
    settings = {"q": q, "method": method}
    out = js.reduce_windows(
        x, 0, size, reduce="quantile", where=where if share < 1 else None, **settings
    )
    assert out.dtype == ("int32" if method == "nearest" else "float32")
    equal(out, expected("quantile", x, x, where, (0, size), {}, **settings))


@pytest.mark.parametrize("size", [5, 65])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint32", "bfloat16"])
def test_a_lower_quantile_keeps_its_dtype(size, dtype):
    x = (np.random.default_rng(0).integers(0, 2**32, 200) * (np.arange(200) % 2)).astype(dtype)
    for step in 1, size:
        out = js.reduce_windows(x, 0, size, step, reduce="quantile", q=0.8, method="lower")
        assert out.dtype == dtype
        equal(out, np.sort(ref.unfold(x, 0, size, step))[:, int(0.8 * (size - 1))])


@pytest.mark.parametrize("size", [3, 65])
def test_a_mask_of_whole_rows(size):
    x = np.random.default_rng(0).normal(size=(2, 90)).astype(np.float32)
    out = js.reduce_windows(x, 1, size, reduce="median", where=np.array([[True], [False]]))
    equal(out, np.median(ref.unfold(x, 1, size), -1) * [[1], [np.nan]])


def test_infinities_of_no_weight_stay_out_of_a_median():
    x = jnp.array([-np.inf, 1, np.inf, np.inf, 2])
    equal(js.reduce_windows(x, 0, 3, reduce="median"), [1, np.inf, np.inf])
    equal(js.reduce_windows(x, 0, 2, reduce="median"), [-np.inf, np.inf, np.inf, np.inf])


def test_a_present_infinity_beats_a_missing_cell():
    x, where = jnp.array([5, -np.inf, -np.inf]), np.array([False, True, True])
    equal(js.reduce_windows(x, 0, 3, reduce="argmax", where=where), [1])
    equal(
        jax.grad(lambda x: js.reduce_windows(x, 0, 3, reduce="max", where=where)[0])(x), [0, 1, 0]
    )


def test_prices_correlate_within_bounds():
    a, b = (1000 + np.random.default_rng(0).normal(0, 0.01, (2, 3000)).cumsum(1)).astype(np.float32)
    close(
        js.reduce_windows((a, b), 0, 20, reduce="corr"), expected("corr", a, b, True, (0, 20), {})
    )


def drawdown(a, b):
    fall = jnp.maximum(jnp.maximum(a["fall"], b["fall"]), a["high"] - b["low"])
    return {
        "high": jnp.maximum(a["high"], b["high"]),
        "low": jnp.minimum(a["low"], b["low"]),
        "fall": fall,
    }


@pytest.mark.parametrize("size", [3, 37])
def test_a_function_that_does_not_commute_skips_gaps(size):
    rng = np.random.default_rng(0)
    x, where = rng.normal(size=120).astype(np.float32), rng.random(120) < 0.6
    series = {"high": x, "low": x, "fall": np.zeros_like(x)}
    fills = {"high": 0, "low": 0, "fall": -1}
    out = js.reduce_windows(series, 0, size, reduce=drawdown, where=where, fill_value=fills)
    rows = [w[k] for w, k in zip(ref.unfold(x, 0, size), ref.unfold(where, 0, size), strict=True)]
    close(out["fall"], [(np.maximum.accumulate(w) - w).max() if len(w) else -1 for w in rows])


@pytest.mark.parametrize("axis", [0, -1])
def test_a_function_of_arrays_of_different_ranks(axis):
    def decayed(a, b):
        keep = b["keep"][:, None] if axis == 0 else b["keep"][None]
        return {"keep": a["keep"] * b["keep"], "sum": a["sum"] * keep + b["sum"]}

    x = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    series = {"keep": np.full(40, 0.5, np.float32), "sum": np.moveaxis(x, 0, axis)}
    out = js.reduce_windows(series, axis, 11, reduce=decayed)
    close(np.moveaxis(out["sum"], axis, 0), ref.unfold(x, 0, 11) @ 0.5 ** np.arange(11)[::-1])
    assert js.shapes.reduce_windows(
        jax.tree.map(np.shape, series), axis, 11, reduce=decayed
    ) == jax.tree.map(np.shape, out)


def test_each_axis_has_its_own_padding():
    x = ref.cells((5, 6))
    padded = np.pad(np.pad(x, ((2, 1), (0, 0)), "edge"), ((0, 0), (2, 0)), "wrap")
    geometry = {"padding": ("centered", "causal"), "pad_mode": ("edge", "wrap")}
    equal(js.unfold(x, (0, 1), (4, 3), **geometry), ref.unfold(padded, (0, 1), (4, 3)))
    counts = js.reduce_windows(
        np.ones((2, 2)), (0, 1), 3, padding=1, pad_mode=("omit", "constant"), fill_value=1
    )
    equal(counts, np.full((2, 2), 6))


def test_an_expanding_median():
    x = np.float32([5, 1, 4, 2, 3])
    equal(
        js.reduce_windows(x, 0, 10**9, padding="causal", pad_mode="omit", reduce="median"),
        [5, 3, 4, 3, 3],
    )


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize("reduce", ["mean", "std", "median", "corr", jnp.logaddexp])
def test_gaps_on_a_mesh_exchange_only_edges(reduce, kind):
    def fn(x):
        options = {"padding": "centered", "pad_mode": "omit", "where": x > -1, "min_count": 3}
        return jnp.nan_to_num(
            js.reduce_windows((x, x * x) if reduce == "corr" else x, 0, 8, reduce=reduce, **options)
        )

    x = np.random.default_rng(0).normal(size=1024).astype(np.float32)
    compiled = with_gradient(fn).lower(split := place(x, mesh(kind), "a")).compile()
    jax.tree.map(lambda a, b: close(a, b, 1e-4), compiled(split), with_gradient(fn)(x))
    assert {name for name, _ in collectives(compiled)} == {"collective-permute"}
    assert sum(cells for _, cells in collectives(compiled)) <= 8 * 7


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize("reduce", ["max", "var"])
def test_omitted_padding_sends_no_mask(reduce, kind):
    x = np.random.default_rng(0).normal(size=1024).astype(np.float32) - 5
    fn = jax.jit(lambda x: js.reduce_windows(x, 0, 65, padding="same", reduce=reduce))
    compiled = fn.lower(split := place(x, mesh(kind), "a")).compile()
    windows = ref.unfold(x, 0, 65, padding="same", fill_value=np.nan)
    close(compiled(split), getattr(np, f"nan{reduce}")(windows, -1), 1e-4)
    assert collectives(compiled) == [("collective-permute", 32)] * 2


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"reduce": jnp.mean}, TypeError, "pass reduce='mean'"),
        ({"reduce": np.nanmedian}, TypeError, "pass reduce='median'"),
        ({"reduce": lambda w: w}, TypeError, "must take two arrays"),
        ({"reduce": "cov"}, TypeError, "a pair of arrays"),
        ({"reduce": "quantile"}, TypeError, "q=None must be one number"),
        ({"reduce": "quantile", "q": 50}, ValueError, "q=50 is out of range"),
        ({"q": 0.5}, ValueError, "only for reduce='quantile'"),
        ({"ddof": 1}, ValueError, "ddof=1 is only for"),
        ({"min_count": 2}, ValueError, "needs a result that can be NaN"),
        ({"where": np.ones(5)}, TypeError, "must hold booleans"),
        ({"where": np.ones(4, bool)}, ValueError, "must broadcast to (5,)"),
        ({"footprint": [True]}, ValueError, "one window's, (3,)"),
        ({"footprint": [False] * 3}, ValueError, "no true element"),
        ({"pad_mode": ("edge", "wrap")}, ValueError, "has 2 entries"),
    ],
)
def test_bad_settings(options, kind, words):
    with pytest.raises(kind, match=f"^reduce_windows: .*{re.escape(words)}"):
        js.reduce_windows(jnp.arange(5), 0, 3, **options)


def test_only_a_reduction_omits_padding():
    with pytest.raises(ValueError, match="pad_mode='omit' is not one of"):
        js.unfold(jnp.arange(5), 0, 3, pad_mode="omit")


@pytest.mark.parametrize(("fn", "expected"), [(jax.lax.max, [3, 3]), (jax.lax.min, [1, 2])])
def test_a_function_of_two_arrays_with_a_statistic_s_name(fn, expected):
    equal(js.reduce_windows(jnp.array([1, 3, 2]), 0, 2, reduce=fn), expected)


@pytest.mark.parametrize(("dtype", "lowest"), [("int8", -128), ("float8_e4m3fn", -448)])
def test_an_empty_maximum_is_the_lowest_value(dtype, lowest):
    out = js.reduce_windows(jnp.ones(2, dtype), 0, 2, reduce="max", where=False)
    equal(out.astype(float), [lowest])


SPREADING = ["var", "std", "cov", "corr", "logsumexp", "prod"]


def _total_of_statistic(reduce, x, *geometry, **options):
    given = (x, x + jnp.cos(jnp.arange(len(x), dtype=float))) if reduce in ("cov", "corr") else x
    return js.reduce_windows(given, 0, *geometry, reduce=reduce, **options).sum()


@pytest.mark.parametrize("reduce", SPREADING)
def test_a_window_with_too_few_elements_spreads_no_nan(reduce):
    x = jnp.array([1, 3, 2, np.nan, 8, 9])
    options = {"where": jnp.arange(6) < 5, "min_count": 3}
    gradient = jax.grad(lambda y: _total_of_statistic(reduce, y, 3, 3, **options))(x)
    assert np.isfinite(gradient[:3]).all()
    assert gradient[3:].tolist() == [0, 0, 0]


@pytest.mark.parametrize("reduce", SPREADING)
def test_nor_does_one_that_only_fills_a_devices_part(reduce):
    gradient = jax.jit(jax.grad(lambda y: _total_of_statistic(reduce, y, 5, 2)))
    # The 14 windows of 4 devices are 16. The last true one holds 26 to 30, and none holds 31.
    for at, spoiled in (31, []), (30, [26, 27, 28, 29]), (0, [1, 2, 3, 4]):
        x = (1 + jnp.arange(32.0) % 5).at[at].set(np.nan)
        found = np.flatnonzero(np.isnan(gradient(place(x, mesh("Auto", (4,)), "a"))))
        assert set(found) - {at} == set(spoiled)
        assert spoiled or at not in found  # a NaN in no window gets no gradient either
