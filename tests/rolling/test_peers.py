"""Rolling statistics and tiled inference, against the libraries that users come from."""

import functools
from pathlib import Path

import bottleneck
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference as ref
from recorded import cases
from scipy import ndimage
from table import close, equal

import jaxshape as js

with np.load(Path(__file__).parents[1] / "recorded/results.npz") as file:
    RECORDED = dict(file)

# Ties, gaps, and stretches that are empty or constant.
SERIES = np.random.default_rng(0).integers(-5, 6, (2, 150)).astype(np.float32)
SERIES[np.random.default_rng(1).random(SERIES.shape) < 0.2] = np.nan
SERIES[0, 20:35], SERIES[0, 60:75] = np.nan, 3
INFINITE = np.where(np.abs(SERIES) == 5, np.float32(np.inf) * np.sign(SERIES + 0.5), SERIES)
sizes = pytest.mark.parametrize(("size", "least"), [(5, 5), (8, 2), (60, 1)])


def rolling(x, size, least, name, padding="causal", **options):
    where = ~np.isnan(x) if not isinstance(x, tuple) else ~np.isnan(x[0] + x[1])
    options |= {"padding": padding, "pad_mode": "omit", "where": where, "min_count": least}
    return js.reduce_windows(x, -1, size, reduce=name, **options)


@sizes
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "min", "max", "median"])
def test_bottleneck(name, size, least):
    options = {"ddof": 1} if name == "std" else {}
    # A running sum never recovers from an infinity, so only the order statistics can be compared.
    x = INFINITE if name in ("min", "max") else SERIES
    expected = getattr(bottleneck, f"move_{name}")(x.astype(float), size, least, **options)
    close(rolling(x, size, least, name, **options), expected)


@sizes
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_bottleneck_counts_from_the_end(name, size, least):
    backward = INFINITE[:, ::-1]
    ours = np.asarray(rolling(backward, size, least, name, (0, size - 1)))[:, ::-1]
    equal(
        np.where(ours < 0, np.nan, ours), getattr(bottleneck, f"move_{name}")(INFINITE, size, least)
    )


@sizes
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("name", ["mean", "std", "max", "median", "quantile", "cov", "corr"])
def test_pandas(name, center, size, least):
    a, b = (pd.Series(row, dtype=float) for row in SERIES)
    paired = name in ("cov", "corr")
    options = {"q": 0.3} if name == "quantile" else {"ddof": 1} if name in ("std", "cov") else {}
    expected = getattr(a.rolling(size, least, center=center), name)(*[b] * paired, **options)
    x, padding = tuple(SERIES) if paired else SERIES[0], "centered" if center else "causal"
    out = np.asarray(rolling(x, size, least, name, padding, **options))
    flat = np.isnan(out) & (name == "corr")  # where pandas divides its rounding error by 0
    assert np.all(~np.isfinite(expected[flat]) | (np.abs(expected[flat]) < 1e-6))
    close(out[~flat], expected[~flat])


@pytest.mark.parametrize(("size", "step"), [(4, 2), (5, 3), (6, 4)])
def test_pandas_centres_with_a_step(size, step):
    expected = pd.Series(SERIES[0]).rolling(size, 1, center=True, step=step).max()
    out = rolling(SERIES[0], size, 1, "max", (size // 2, (size - 1) // 2), step=step)
    assert expected.isna().any()  # a maximum of no cells
    equal(out, expected)


def test_pandas_gives_floats_for_integers():
    x = np.array([3, 1, 2, 5])
    expected = pd.Series(x).rolling(2).max()
    assert expected.dtype == float
    equal(rolling(x.astype(np.float32), 2, 2, "max"), expected)


def test_scipys_rank():
    x, size = np.random.default_rng(0).permutation(80).astype(np.float32), 50
    assert 1 / 49 * 49 < 1  # which "lower" would take for rank 0
    geometry = {"padding": "centered", "pad_mode": "symmetric"}
    out = js.reduce_windows(x, 0, size, reduce="quantile", q=1 / 49, method="nearest", **geometry)
    equal(out, ndimage.rank_filter(x, 1, size))


def test_pandas_takes_an_infinity_for_a_gap():
    x = INFINITE[0]
    options = {"padding": "causal", "pad_mode": "omit", "where": np.isfinite(x), "min_count": 1}
    close(js.reduce_windows(x, 0, 6, reduce="mean", **options), pd.Series(x).rolling(6, 1).mean())


@pytest.mark.parametrize(
    ("size", "ours", "theirs"),
    [
        (3, "symmetric", "reflect"),
        ((4, 5), "reflect", "mirror"),
        (8, ("edge", "wrap"), ("nearest", "wrap")),
    ],
)
def test_scipy(size, ours, theirs):
    x = np.nan_to_num(cases.image((12, 13)), nan=0, posinf=np.inf, neginf=-np.inf)
    finite = np.clip(x, -9, 9)
    filtered = functools.partial(js.reduce_windows, axis=(0, 1), size=size, padding="centered")
    close(
        filtered(finite, pad_mode=ours, reduce="mean"),
        ndimage.uniform_filter(finite, size, mode=theirs),
    )
    equal(filtered(x, pad_mode=ours, reduce="max"), ndimage.maximum_filter(x, size, mode=theirs))
    if isinstance(theirs, str):  # SciPy's rank filters take one mode
        out = filtered(x, pad_mode=ours, reduce="median", method="higher")
        equal(out, ndimage.median_filter(x, size, mode=theirs))
        cells = np.prod(np.broadcast_to(size, 2))
        q = (int(cells * 0.3) + 0.5) / (cells - 1)
        out = filtered(x, pad_mode=ours, reduce="quantile", q=q, method="lower")
        equal(out, ndimage.percentile_filter(x, 30, size, mode=theirs))


@pytest.mark.parametrize(
    ("name", "theirs"), [("max", ndimage.maximum_filter), ("median", ndimage.median_filter)]
)
def test_scipy_with_a_disk(name, theirs):
    x, disk = (
        np.random.default_rng(0).random((30, 31), np.float32),
        np.hypot(*np.ogrid[-7:8, -7:8]) <= 7,
    )
    out = js.reduce_windows(
        x, (0, 1), 15, padding="centered", pad_mode="symmetric", footprint=disk, reduce=name
    )
    equal(out, theirs(x, footprint=disk))


@pytest.mark.parametrize("k", range(len(cases.POOLS)))
def test_torch_pooling(k):
    shape, size, step, padding, ceil = cases.POOLS[k]
    geometry = {"padding": padding, "tail": "pad" if ceil else "drop"}
    cells = ref.unfold(ref.cells(shape), (0, 1), size, step, fill_value=-1, **geometry)
    mean, highest, place = (
        np.asarray(
            js.reduce_windows(
                cases.image(shape), (0, 1), size, step, pad_mode="omit", reduce=name, **geometry
            )
        )
        for name in ("mean", "max", "argmax")
    )
    # torch leaves out a last window that holds only padding.
    kept = tuple(map(slice, RECORDED[f"pool {k} max"].shape))
    assert (place[kept] >= 0).sum() == place[kept].size == (place >= 0).sum()
    close(mean[kept], RECORDED[f"pool {k} mean"])
    equal(highest[kept], RECORDED[f"pool {k} max"])
    found = np.take_along_axis(cells.reshape(*place.shape, -1), place[..., None], 2)[..., 0]
    equal(found[kept], RECORDED[f"pool {k} cells"])


@pytest.mark.parametrize("k", range(len(cases.POOLS)))
def test_torch_pooling_that_counts_its_padding(k):
    shape, size, step, padding, ceil = cases.POOLS[k]
    x, tail = jnp.pad(cases.image(shape), padding), "pad" if ceil else "drop"
    mean = js.reduce_windows(x, (0, 1), size, step, tail=tail, pad_mode="omit", reduce="mean")
    expected = RECORDED[f"pool {k} padded mean"]
    close(mean[tuple(map(slice, expected.shape))], expected)


@pytest.mark.parametrize("k", range(len(cases.TILINGS)))
def test_monai(k):
    shape, size, step, mode, scales = cases.TILINGS[k]
    outs = js.map_tiles(
        lambda tile: cases.model(tile, scales),
        jnp.asarray(cases.volume(shape)),
        range(2, 2 + len(shape)),
        size,
        step,
        weights=None if mode == "constant" else mode,
    )
    for j, out in enumerate(outs):
        close(out, RECORDED[f"tiles {k} {j}"])


@pytest.mark.parametrize("size", [33, 34, 35, 36, 150, 499])
@pytest.mark.parametrize("length", [1100, 1103])
def test_long_means_with_gaps_in_every_phase(size, length):
    rng = np.random.default_rng(size)
    x = np.where(rng.random(length) < 0.2, np.nan, rng.integers(-9, 10, length)).astype(np.float32)
    expected = np.array(pd.Series(x).rolling(size, min_periods=1).mean(), np.float32)
    x[301], expected[301 : 301 + size] = np.inf, np.inf
    equal(rolling(x, size, 1, "mean"), expected)
