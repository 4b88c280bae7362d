"""The examples in the docstrings, the README and the manual."""

import doctest
import re
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference as ref
from scipy import ndimage, signal, special, stats
from table import close, equal

import jaxshape as js

ROOT = Path(__file__).parents[2]
MODULES = "nn", "shapes"
PUBLIC = {name: getattr(js, name) for name in js.__all__ if name not in MODULES} | {
    f"{module}.{name}": getattr(getattr(js, module), name)
    for module in MODULES
    for name in getattr(js, module).__all__
}


def run(tests):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        results = [runner.run(test, clear_globs=False) for test in tests]
    assert not any(result.failed for result in results)
    return sum(result.attempted for result in results)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_and_a_reference(name):
    names = {"js": js, "jnp": jnp, "np": np}
    assert run(doctest.DocTestFinder().find(PUBLIC[name], globs=names)) > 0
    assert f"::: jaxshape.{name.split('.')[0]}\n" in (ROOT / "docs/api.md").read_text()


def run_page(page, until=None):
    """The names that a page's examples leave, up to the heading `until`."""
    text = re.sub(r"^```.*$", "", (ROOT / page).read_text(), flags=re.M)
    text = text[: text.index(until)] if until else text
    test = doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    assert run([test]) > 0
    return {name: np.asarray(x) for name, x in test.globs.items() if isinstance(x, jax.Array)}


@pytest.mark.parametrize("page", ["docs/index.md", "docs/models.md", "docs/porting.md"])
def test_pages(page):
    assert run_page(page)


# The rest check the examples that print only a shape, or nothing.


def test_the_readmes_filter_and_convolution():
    found = run_page("README.md")
    image = found["image"].astype(float)
    windows = ref.unfold(image, (1, 2), 7, padding="same", pad_mode="edge")[0, :20, -20:]
    k = found["bell"] * np.exp(-((windows - image[0, :20, -20:, None, None]) ** 2) / 0.02)
    close(found["smooth"][0, :20, -20:], (k * windows).sum((2, 3)) / k.sum((2, 3)))
    equal(found["y"], ndimage.convolve(found["x"], np.ones((1, 7, 7, 1)), mode="constant"))


def test_the_recipes():
    found = run_page("docs/recipes.md")
    for disparity in range(8):
        shifted = found["right"][:, np.maximum(np.arange(40) - disparity, 0)]
        close(found["costs"][..., disparity], abs(found["left"] - shifted).sum(2))

    series = pd.Series(found["series"].astype(float))
    rolling = series.rolling(4, min_periods=1)
    equal(found["count"], rolling.count())
    equal(found["rank"], rolling.rank())
    count = found["count"][3:]
    close(found["skew"][3:], rolling.apply(lambda w: stats.skew(w.dropna()))[3:])
    close(found["skew"][3:] * np.sqrt(count * (count - 1)) / (count - 2), rolling.skew()[3:])
    close(found["expanding"], series.expanding().mean())
    close(found["exponential"], series.ewm(alpha=0.3, ignore_na=True).mean())
    timed = series.set_axis(pd.to_datetime(found["seconds"], unit="s"))
    close(found["by_span"], timed.rolling("5s").mean())
    grouped = series.groupby(found["ids"]).rolling(4, min_periods=1).mean()
    close(found["by_group"], grouped.droplevel(0).sort_index())
    groups = series.groupby(found["ids"], sort=False)
    close(found["at_least_two"], groups.rolling(4, min_periods=2).mean())
    seconds = pd.Series(found["seconds"])
    correlations = [own.rolling(4, min_periods=1).corr(seconds[own.index]) for _, own in groups]
    close(found["correlation"], pd.concat(correlations))
    square = np.indices((3, 3))[:, None] - 1 + found["points"][:, :, None, None]
    bilinear = ndimage.map_coordinates(found["image"], square, order=1, mode="grid-constant")
    close(found["looked_up"], bilinear)
    for n, window in enumerate(rolling):
        window = window.dropna()
        close(found["weighted"][n], np.average(window, weights=window.index - n + 4))
        close(found["attended"][n], special.softmax(-abs(window - 4)) @ window)
    close(
        found["filtered"].ravel(), signal.lfilter(found["taps"][::-1], 1, found["chunks"].ravel())
    )


def test_the_first_pages_convolution_and_attention():
    found = run_page("docs/index.md", until="## Compute a rolling")
    x = found["x"].astype(float)
    for channel in 0, 95:
        image, kernel = x[1, ..., channel], found["filters"][..., channel]
        expected = ndimage.correlate(image, kernel, mode="constant")
        close(found["convolved"][1, ..., channel], expected, 1e-4)
    for row, column in (0, 0), (1, 55), (30, 2), (20, 20), (55, 54):
        near = x[1, max(row - 3, 0) : row + 4, max(column - 3, 0) : column + 4].reshape(-1, 96)
        weights = special.softmax(near @ x[1, row, column] / 96**0.5)
        close(found["attended"][1, row, column], weights @ near)


def test_the_guides_patches():
    found = run_page("docs/guide.md")
    equal(found["patches"], found["images"].reshape(8, 14, 16, 14, 16, 3).swapaxes(2, 3))


def test_the_sharded_frames():
    found = run_page("docs/scaling.md")
    equal(found["frames"], ref.unfold(np.arange(4096), 0, 400, 128, padding="same"))


def test_the_version_is_that_of_the_package():
    assert (
        js.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    )
