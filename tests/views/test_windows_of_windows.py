"""Padding an axis of earlier windows: right however it is cut, and in bounded scratch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from chains import MODES, shown
from helpers import check_scratch, floats, integers
from meshes import mesh, place, with_gradient
from table import close, equal

import jaxshape as js
from jaxshape._views.plan import stages


def twice(x, mode="constant", sizes=(1000, 100)):
    view = js.view(x)
    for size in sizes:
        view = view.unfold(0, size, padding="same", pad_mode=mode)
    return view


LARGE = {
    "mean": lambda x: twice(x).mean((1, 2)),
    "mean of positions": lambda x: twice(x).mean((0, 2)),
    "max": lambda x: twice(x).max((1, 2)),
    "wrapped": lambda x: twice(x, "wrap").mean((1, 2)),
    "deviation of all": lambda x: twice(x, "reflect").std(),
    "mean of integers": lambda x: twice(x.astype(int)).mean(),
    "max, taps first": lambda x: twice(x).transpose().max(),
    "long padding": lambda x: twice(x, "edge", (100, 600_000)).sum((1, 2)),
    "three times": lambda x: twice(x, sizes=(300, 30, 20)).sum((1, 2, 3)),
    "long step": lambda x: js.view(x).unfold(0, 900).unfold(0, 3, 5000, padding=1).sum((1, 2)),
    "traced start": lambda x: twice(x).narrow(0, x[0].astype(int), 900_000).sum((1, 2)),
    "get": lambda x: twice(x)[5000:5002].get(),
    "get, traced": lambda x: twice(x, "wrap")[x[0].astype(int)].get(),
    "get, far apart": lambda x: twice(x)[::100_000].get(),
    "add": lambda x: twice(x, "wrap").add(x[:, None, None]),
    "einsum": lambda x: js.einsum("ntu,t,u->n", twice(x), x[:1000], x[:100]),
}


@pytest.mark.parametrize("name", LARGE)
def test_the_earlier_windows_are_not_built(name):
    check_scratch(LARGE[name], floats(10**6), forward=13, backward=24)  # built, 100 to 3,000


def test_setting_one_window_looks_at_no_other():
    x = jnp.ones(10**6)
    view = js.view(x).unfold(0, 100_000).unfold(0, 3, padding=1)  # of 3e11 cells
    equal(view[5, :, 2].set(0), np.repeat([1, 0, 1], [6, 100_000, 899_994]))
    with pytest.raises(ValueError, match="more than once"):
        view[5].set(0)


def test_nor_on_a_split_axis():
    x = place(np.zeros(2**20, np.float32), mesh("Explicit", (2,)), "a")
    compiled = jax.jit(LARGE["wrapped"]).lower(x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 8 * x.nbytes


def test_a_loop_over_indices_compiles_once(caplog):
    view = twice(jnp.arange(5000.0), "wrap", (50, 3))
    equal(view[1].get()[24], [0, 1, 2])
    with jax.log_compiles():
        rows = [np.asarray(view[index].get())[24] for index in (0, 77, 4999)]
    equal(np.stack(rows), [[4999, 0, 1], [76, 77, 78], [4998, 4999, 0]])
    assert "Compiling" not in caplog.text


@pytest.fixture
def _cut_small_views(monkeypatch):
    monkeypatch.setattr(stages, "MOST_BUILT_CELLS", 0)


def random_unfold(rng, axes, longest):
    args = axes, int(rng.integers(2, longest)), int(rng.choice([1, 1, 1, 1, 2, 9]))
    geometry = {
        "padding": ["same", "causal", (0, 2), 3][rng.integers(4)],
        "pad_mode": str(rng.choice(MODES)),
        "dilation": int(rng.choice([1, 1, 2])) if longest < 10 else 1,
    }
    return lambda v: v.unfold(*args, **geometry), lambda cells: ref.unfold(
        cells, *args, fill_value=-1, **geometry
    )


def random_ending(rng, shape):
    """A last step, for a view and for an array."""
    rows = [slice(None, None, -1), slice(1, None, 2), slice(1, 4)][rng.integers(3)]
    order = tuple(int(axis) for axis in rng.permutation(len(shape)))
    start = shape[0] // 5
    return [
        (lambda v: v,) * 2,
        (lambda v: v[rows],) * 2,
        (lambda v: v.transpose(order),) * 2,
        (lambda v: v.diagonal(0, -2, -1),) * 2,
        (lambda v: v.narrow(0, jnp.int32(start), shape[0] - start), lambda cells: cells[start:]),
        (lambda v: v.select(1, jnp.int32(0)), lambda cells: cells[:, 0]),
    ][rng.integers(6)]


def random_windows_of_windows(rng):
    """A function from an array to a view, and the cells that it shows, as in `chains`."""
    shape = (int(rng.integers(40, 64)) * 2, int(rng.choice([1, 2, 24])))
    axes = (0, 1) if shape[1] == 24 else 0
    longest = [(5, 5), (5, 5), (7, 60), (4, 4, 4)][rng.integers(4 if axes == 0 else 1)]
    cells, steps = ref.cells(shape), []
    for size in longest:
        step, twin = random_unfold(rng, axes, size)
        if min(cells.shape[:2] if axes else cells.shape[:1]) >= 2 * size:
            cells = twin(cells)
            steps.append(step)
    ending, twin = random_ending(rng, cells.shape)

    def chain(x):
        view = js.view(x)
        for step in steps:
            view = step(view)
        return ending(view)

    return shape, chain, twin(cells)


@pytest.mark.usefixtures("_cut_small_views")
@pytest.mark.parametrize("seed", range(120))
def test_random_windows_of_windows(seed):
    rng = np.random.default_rng(24_000 + seed)
    shape, chain, cells = random_windows_of_windows(rng)
    name = str(rng.choice(["sum", "mean", "mean", "max", "max", "var", "einsum", "get", "add"]))
    axes = tuple(axis for axis in range(cells.ndim) if rng.random() < 0.7)
    word = "abcdef"[: cells.ndim]
    subscripts = f"{word},a->{''.join(k for a, k in enumerate(word) if a not in axes)}"
    weights = integers(rng, cells.shape[:1])
    x = 1 + rng.permutation(np.prod(shape)).reshape(shape).astype(np.float32) % 7

    def fn(x):
        if name == "einsum":
            return js.einsum(subscripts, chain(x), weights)
        if name == "add":
            return chain(x).add(x.sum())
        return chain(x).get() if name == "get" else getattr(chain(x), name)(axes)

    def twin(x):
        built = jnp.where(cells < 0, 0, x.ravel()[cells])
        if name == "einsum":
            return jnp.einsum(subscripts, built, weights.astype(float))
        if name == "add":
            return x + x.sum() * ref.scatter(shape, cells, np.ones(cells.shape))
        if name == "max":  # whose gradient goes to the first of a tie
            rows = jnp.moveaxis(built, axes, range(len(axes)))
            rows = rows.reshape(
                np.prod(rows.shape[: len(axes)], dtype=int), *rows.shape[len(axes) :]
            )
            return jnp.take_along_axis(rows, rows.argmax(0, keepdims=True), 0)[0]
        return built if name == "get" else getattr(jnp, name)(built, axes)

    given = place(x, mesh(rng.choice(["Auto", "Explicit"]), (2,)), "a") if seed % 4 == 0 else x
    out, gradient = with_gradient(fn)(given)
    with jax.enable_x64():
        expected, wanted = map(np.asarray, with_gradient(twin)(x.astype(float)))
    if name == "mean":  # of whole numbers, so correctly rounded
        equal(out, shown(x, cells).mean(axes, float).astype(np.float32))
    close(out, expected, 1e-4)
    close(gradient / np.abs(wanted).max(initial=1), wanted / np.abs(wanted).max(initial=1), 1e-4)


def built(x, mode, sizes):
    cells = ref.cells(x.shape)
    for size in sizes:
        cells = ref.unfold(cells, 0, size, padding="same", pad_mode=mode, fill_value=-1)
    return cells


@pytest.mark.usefixtures("_cut_small_views")
@pytest.mark.parametrize("sizes", [(9, 7), (9, 150)], ids=["ends", "blocks"])
class TestMergedParts:
    @pytest.mark.parametrize("value", [0.1, 3e38])
    def test_the_mean_of_equal_cells(self, sizes, value):
        equal(twice(jnp.full(200, value), "edge", sizes).mean(), np.float32(value))

    @pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex64])
    def test_a_variance_far_from_zero(self, sizes, dtype):
        centre = 2**30 if dtype == np.int32 else 2**22
        x = (centre + np.random.default_rng(0).integers(0, 4, 200)).astype(dtype)
        expected = (x - dtype(centre))[built(x, "wrap", sizes)].astype(complex).var(ddof=5)
        close(twice(x, "wrap", sizes).var(ddof=5), expected, 1e-5)

    def test_a_mean_of_large_integers(self, sizes):
        x = np.resize(np.int32([2**31 - 1, 3 - 2**31]), 200)
        expected = x[built(x, "symmetric", sizes)].mean(dtype=float)
        equal(twice(x, "symmetric", sizes).mean(), np.float32(expected))

    def test_integers_add(self, sizes):
        x = np.arange(200, dtype=np.int32)
        cells = built(x, "reflect", sizes)
        equal(twice(x, "reflect", sizes).add(2), x + 2 * np.bincount(cells.ravel()))

    @pytest.mark.parametrize("dtype", [np.int8, np.int32])
    def test_products_of_integers_add(self, sizes, dtype):
        x, taps = np.arange(200).astype(dtype), np.arange(sizes[1]).astype(dtype)
        cells = built(x, "wrap", sizes)
        expected = x.copy()
        np.add.at(expected, cells, x[:, None, None] * taps)
        ones = np.ones(sizes[0], dtype)
        split = place(x, mesh("Explicit", (2,)), "a")
        for given in x, split:
            view = twice(given, "wrap", sizes)
            equal(view.add_einsum("n,t,u->ntu", given, ones, taps), expected)

    def test_a_fill_and_an_index_out_of_range(self, sizes):
        def total(index, fill):
            view = js.view(jnp.ones((2, 200)))[index].unfold(0, sizes[0])
            return view.unfold(0, sizes[1], padding="causal", fill_value=fill).sum((1, 2))

        filled = np.maximum(sizes[1] - 1 - np.arange(192), 0)
        equal(jax.jit(total)(1, 3.0), sizes[0] * (sizes[1] + 2 * filled))
        assert np.isnan(jax.jit(total)(2, 3.0)).all()
        equal(jax.grad(lambda fill: total(1, fill).sum())(3.0), sizes[0] * filled.sum())

    @pytest.mark.parametrize("name", ["max", "std", "mean"])
    def test_under_transforms(self, sizes, name):
        x = np.random.default_rng(0).normal(size=(2, 200)).astype(np.float32)
        cells, grid = built(x[0], "wrap", sizes), mesh("Auto", (2,))

        def curvature(fn):
            return jax.vmap(lambda y: jax.jvp(jax.grad(lambda z: fn(z) ** 2), (y,), (y * y,)))

        ours = curvature(lambda y: getattr(twice(y, "wrap", sizes), name)())
        ours = jax.shard_map(ours, mesh=grid, in_specs=jax.P("a"), out_specs=jax.P("a"))
        plain = curvature(lambda y: getattr(y[cells], name)())
        close(np.stack(jax.jit(ours)(x)), np.stack(plain(x)), 1e-3)
