"""Every statistic and its gradient, from the smallest numbers of a dtype to the largest.

The reference works in float64 on built windows. For float64 itself, it works on the data before a
power of two scales it.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from rolling import test_statistics
from table import close, equal

import jaxshape as js

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
# Data from 1 to 2 is scaled by two to these powers: the whole range, and that of variances.
WHOLE = dict.fromkeys(["float32", "bfloat16"], (-121, -110, 127)) | {"float64": (-1017, -990, 1023)}
SPREADS = {"float32": (-50, 50), "bfloat16": (-50, 50), "float64": (-480, 480)}
TOLERANCE = {"float32": 1e-5, "bfloat16": 2e-2, "float64": 1e-12}
# Scaling the data scales each statistic by so many times that power.
DEGREES = {"mean": 1, "max": 1, "median": 1, "var": 2, "std": 1, "cov": 2, "corr": 0}
WINDOWS = [  # the array's shape, its windows, and whether it has gaps
    ((9,), (0, 2), False),
    ((12,), (0, 4), True),
    ((300,), (0, 250), False),
    ((300,), (0, 250), True),
    ((400,), (0, 160, 80), False),
    ((14, 13), ((0, 1), (3, 11)), False),
]


def _on_built_windows(name, args, keep, x, y):
    """The statistic, in plain JAX, so that it has a gradient."""
    cells = ref.unfold(np.arange(x.size).reshape(x.shape), *args)
    cells = cells.reshape(*cells.shape[: x.ndim], -1)
    a, b, here = (z.ravel()[cells] for z in (x, y, keep))
    if name == "median":
        return jnp.nanmedian(jnp.where(here, a, np.nan), -1)
    if name == "max":
        return a.max(-1, where=here, initial=0)
    if name not in ("cov", "corr"):
        return getattr(jnp, name)(a, -1, where=here)
    da, db = (z - z.mean(-1, where=here, keepdims=True) for z in (a, b))
    cov = (da * db).mean(-1, where=here)
    return cov if name == "cov" else cov / a.std(-1, where=here) / b.std(-1, where=here)


@pytest.mark.parametrize(("shape", "args", "gaps"), WINDOWS)
@pytest.mark.parametrize("dtype", list(WHOLE))
@pytest.mark.parametrize("name", list(DEGREES))
def test_statistics_and_gradients_at_each_end(name, dtype, shape, args, gaps):
    rng, degree = np.random.default_rng(0), DEGREES[name]
    size = np.prod(shape)
    x, y = (1 + 0.99 * rng.permutation(size).reshape(shape) / size for _ in "xy")
    x, y = (z.astype(jnp.dtype(dtype)).astype(float) for z in (x, y))
    keep = np.arange(size).reshape(shape) % 4 > 0 if gaps else np.ones(shape, bool)

    def ours(x, y):
        given = (x, y) if name in ("cov", "corr") else x
        return js.reduce_windows(given, *args, reduce=name, where=keep if gaps else None)

    def with_gradient(fn):
        return jax.jit(lambda x, y: (fn(x, y), jax.grad(lambda x: fn(x, y).sum())(x)))

    with jax.enable_x64():
        plain = with_gradient(lambda x, y: _on_built_windows(name, args, keep, x, y))
        expected, slopes = map(np.asarray, plain(x, y))
    # Libraries differ in which of equal cells gets the gradient, and two cells correlate fully.
    ties = dtype == "bfloat16" and name in ("max", "median")
    flat = name == "corr" and args[1] == 2
    both, tolerance = with_gradient(ours), TOLERANCE[dtype]
    for power in (WHOLE if name in ("mean", "max", "median") else SPREADS)[dtype]:
        with jax.enable_x64(dtype == "float64"):
            scaled = (np.ldexp(z, power).astype(jnp.dtype(dtype)) for z in (x, y))
            out, gradient = (np.asarray(z, float) for z in both(*scaled))
        # A CPU flushes what is below the smallest normal number, so a mean may be off by a few.
        flushed = 4 * float(jnp.finfo(dtype).tiny) / 2.0**power if name == "mean" else 0
        np.testing.assert_allclose(
            np.ldexp(out, -degree * power), expected, tolerance, tolerance + flushed
        )
        if not ties and not flat:
            close(np.ldexp(gradient, (1 - degree) * power), slopes, 10 * tolerance)


def test_the_gradient_of_a_correlation_of_large_numbers():
    a, b = np.float32([[1, 2, 4, 3], [2, 1, 5, 7]]) * 1e9
    gradient = jax.grad(lambda a: js.reduce_windows((a, b), 0, 4, reduce="corr")[0])(a)
    close(gradient * 1e9, [0.047, -0.188, -0.094, 0.234], 1e-3)


@pytest.mark.parametrize("size", [3, 31, 250])
@pytest.mark.parametrize("options", [{}, {"padding": "causal", "pad_mode": "omit"}])
def test_one_array_may_span_the_whole_range(size, options):
    x = np.concatenate([np.full(size, 3.4e38), np.geomspace(3.4e38, 1e-37, 5000)[::-1], [-3e38]])
    x = x.astype(np.float32)
    expected = test_statistics.expected("mean", x, x, True, (0, size), options)
    out = js.reduce_windows(x, 0, size, reduce="mean", **options)
    np.testing.assert_allclose(out, expected, 1e-5, 4 * np.finfo(np.float32).tiny)


def test_the_mean_of_few_small_cells_in_a_vast_window():
    x, past = np.float32([1e-37, 3e-37]), {"padding": "causal", "pad_mode": "omit"}
    close(js.reduce_windows(x, 0, 10**9, reduce="mean", **past) * 1e37, [1, 2])


def test_the_mean_of_large_complex_numbers():
    x = np.complex64([3e38 + 1j, 2e38 - 3e38j, 1e38 - 3e38j])
    close(np.asarray(js.reduce_windows(x, 0, 3, reduce="mean"), complex) / 1e38, [2 - 2j])


@pytest.mark.parametrize("nan", [np.nan, complex(1, np.nan)])
@pytest.mark.parametrize("where", [None, np.ones(7, bool)])
def test_a_complex_nan_among_equal_elements_reaches_their_mean(where, nan):
    x = np.complex64([1, 1, 1, nan, 1, 1, 1])
    found = js.reduce_windows(x, 0, 3, reduce="mean", where=where)
    assert np.isnan(found).tolist() == [False, True, True, True, False]


@pytest.mark.parametrize("scale", [1e-36, 1.7e38])
@pytest.mark.parametrize("weight", [None, 1e-30, 1, 1e30])
def test_blends_and_views(scale, weight):
    w = np.random.default_rng(0).uniform(1, 2, (5, 4))
    weights = weight and np.float32([1, 2, 3, 2]) * weight
    expected = ref.fold(w, (12,), 0, 4, 2, reduce="mean", weights=weight and np.array([1, 2, 3, 2]))
    scaled = (w * scale).astype(np.float32)
    folded = js.fold(scaled, 0, 12, 2, reduce="mean", weights=weights)
    tiled = js.map_tiles(
        lambda t: jnp.asarray(scaled)[t[0] // 2], np.arange(12), 0, 4, 2, weights=weights
    )
    close(np.asarray(folded, float) / scale, expected)
    close(np.asarray(tiled, float) / scale, expected)
    close(np.asarray(js.view(scaled).mean(), float) / scale, w.mean())


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32"])
@pytest.mark.parametrize("name", ["mean", "median", "var", "std", "cov", "corr"])
@pytest.mark.parametrize("size", [4, 100])
def test_integers_of_the_whole_range(name, dtype, size):
    info = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(info.min, info.max, (2, 200), dtype, endpoint=True)
    x[:4] = info.min, info.min, info.max, info.max
    out = js.reduce_windows((x, y) if name in ("cov", "corr") else x, 0, size, reduce=name)
    expected = test_statistics.expected(name, x, y, True, (0, size), {})
    # A covariance cancels, so it is as exact as its terms.
    slack = {"cov": 1e-6 * float(info.max) ** 2, "corr": 1e-6}.get(name, 0)
    np.testing.assert_allclose(out, expected, 1e-6, slack)


def test_the_mean_of_the_largest_equal_cells():
    x = np.full(300, np.finfo(np.float32).max)
    for size in 2, 3, 7, 250:
        equal(js.reduce_windows(x, 0, size, reduce="mean"), x[size - 1 :])
