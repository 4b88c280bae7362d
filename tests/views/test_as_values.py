"""A view in the place of the values of `js.view`, `js.fold` and `.add`."""

import compiles
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from helpers import all_close, check_scratch, floats, normal, with_gradients
from meshes import mesh, place
from table import close, equal

import jaxshape as js
from jaxshape._views.run import folds


@pytest.fixture
def in_blocks(monkeypatch):
    """Even a small view is folded in blocks."""
    monkeypatch.setattr(folds, "MOST_BUILT_CELLS", 0)
    yield
    jax.clear_caches()


def test_the_view_of_a_view_is_itself():
    w = js.view(jnp.arange(5)).unfold(0, 3) + 1
    assert js.view(w) is w


@pytest.mark.parametrize("seed", range(48))
def test_random_folds(seed, in_blocks):
    rng = np.random.default_rng(31_000 + seed)
    rank, reduce = 1 + seed % 2, ["sum", "mean", "max", "min"][seed // 2 % 4]
    shape = (2, *map(int, rng.integers(12, 24, rank)))
    axis, size = tuple(range(1, 1 + rank)), tuple(map(int, rng.integers(3, 6, rank)))
    geometry = {
        "step": tuple(map(int, rng.integers(1, 3, rank))),
        "dilation": int(rng.integers(1, 3)),
        "padding": str(rng.choice(["valid", "same"])),
        "tail": str(rng.choice(["drop", "pad", "shift"])),
    }
    weights = [None, "gaussian", rng.random(size, np.float32)][seed % 3 * (reduce[1] in "ue")]
    counts = js.shapes.unfold(shape, axis, size, **geometry)[1 : 1 + rank]
    # Whole numbers, so that some tie.
    x = rng.integers(-3, 4, (2, *np.add(counts, size) - 1)).astype(np.float32)
    bell = rng.integers(1, 3, size).astype(np.float32)

    def both(unfold):
        def fn(x, bell):
            w = unfold(x) * bell.reshape((1,) * (1 + rank) + size)
            options = {"reduce": reduce, "weights": weights, "fill_value": 7 * (seed % 16 > 8)}
            return js.fold(w, axis, shape[1:], **geometry, **options)

        return with_gradients(fn)

    given = place(x, mesh(["Auto", "Explicit"][seed % 2], (2,)), "a") if seed % 5 == 0 else x
    found = both(lambda y: js.view(y).unfold(axis, size))(given, bell)
    for ours, right in zip(found, both(lambda y: js.unfold(y, axis, size))(x, bell), strict=True):
        close(ours, right, 1e-4)


@pytest.mark.parametrize("weights", [None, "gaussian"])
@pytest.mark.parametrize("line", [lambda w: w, lambda w: w * 2, lambda w: w > 3])
def test_an_eager_fold(line, weights):
    x = jnp.arange(8.0)
    with jax.numpy_dtype_promotion("standard"):
        found = js.fold(line(js.view(x).unfold(0, 3)), 0, 8, weights=weights)
        built = js.fold(line(js.unfold(x, 0, 3)), 0, 8, weights=weights)
    assert found.dtype == built.dtype
    close(found, built)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int32])
def test_the_mean_of_a_views_windows_is_its_array(dtype):
    x = (normal(2, 3000) * 1000).astype(dtype)
    found = js.fold(js.view(x).unfold(1, 70), 1, 3000, reduce="mean")
    equal(np.asarray(found, float), x.astype(float))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_a_fold_in_blocks_with_x64(reduce, dtype):
    x = (normal(3000) * 1000).astype(dtype)
    with jax.enable_x64():
        equal(np.asarray(js.fold(js.view(x).unfold(0, 70), 0, 3000, reduce=reduce), dtype), x)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_a_folded_view_is_not_built(reduce):
    def fn(x, bell):
        return js.fold(js.view(x).unfold(0, 500) * bell, 0, len(x), reduce=reduce)

    check_scratch(fn, floats(10**6), floats(500), forward=8, backward=16)  # built, 250


def test_an_eager_loop_of_folds_compiles_once():
    def fold(factor):
        return js.fold(js.view(x).unfold(0, 100) * factor, 0, 2000)

    x = jnp.ones(2000)
    fold(1.0)
    with compiles.counted() as count:
        found = fold(3.0)
        assert count() == 0
    assert found[1000] == 300


@pytest.mark.parametrize("pad_mode", ["constant", "reflect"])
@pytest.mark.parametrize("values", [lambda w: w, lambda w: w**2, lambda w: (w * w)[:1]])
def test_a_view_is_added(values, pad_mode):
    def both(unfold):
        def fn(x, y):
            return js.view(x).unfold(0, 5, padding=2, pad_mode=pad_mode).add(values(unfold(y)))

        return with_gradients(fn)(normal(30), normal(34, seed=1))

    all_close(both(lambda y: js.view(y).unfold(0, 5)), both(lambda y: js.unfold(y, 0, 5)))


def test_integers_and_booleans_are_added():
    x = np.arange(8, dtype=np.int32)
    w = js.view(x).unfold(0, 3)
    equal(w.add(w * 2), x + ref.fold(2 * ref.unfold(x, 0, 3), (8,), 0, 3))
    equal(js.view(x > 6).unfold(0, 3).add(w == 2), (x > 6) | (x == 2))


def test_an_added_view_is_not_built():
    def fn(x, bell):
        w = js.view(x).unfold(0, 500)
        return w.add(w * bell)

    check_scratch(fn, floats(10**6), floats(500), forward=4, backward=8)


def test_an_added_view_must_broadcast():
    w = js.view(jnp.ones(5)).unfold(0, 3)
    with pytest.raises(ValueError, match=r"view.add: values of shape \(3, 2\) cannot broadcast"):
        w.add(w[:, :2])
