"""The examples in the docstrings, the README and the manual."""

import doctest
import re
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxshape as js

ROOT = Path(__file__).parents[1]
PUBLIC = {name: getattr(js, name) for name in js.__all__ if name != "shapes"} | {
    f"shapes.{name}": getattr(js.shapes, name) for name in js.shapes.__all__
}


def run(tests):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        results = [runner.run(test) for test in tests]
    assert not any(result.failed for result in results)
    return sum(result.attempted for result in results)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_and_a_reference(name):
    names = {"js": js, "jnp": jnp, "np": np}
    assert run(doctest.DocTestFinder().find(PUBLIC[name], globs=names)) > 0
    assert f"::: jaxshape.{name.split('.')[0]}\n" in (ROOT / "docs/api.md").read_text()


@pytest.mark.parametrize(
    "page", ["README.md", "docs/index.md", "docs/guide.md", "docs/porting.md", "docs/scaling.md"]
)
def test_pages(page):
    text = re.sub(r"^```.*$", "", (ROOT / page).read_text(), flags=re.M)
    assert run([doctest.DocTestParser().get_doctest(text, {}, page, page, 0)]) > 0


def test_the_version_is_that_of_the_package():
    assert (
        js.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    )
