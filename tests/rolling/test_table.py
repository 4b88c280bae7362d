"""Each record of the table, through `reduce_windows` and through every route of a view."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from meshes import mesh, place
from scipy import special
from table import close, equal

import jaxshape as js
from jaxshape._rolling.table import REDUCERS
from jaxshape._rolling.types import Reducer

# For each name: NumPy's function of the cells that are present, and what it gives with none.
ROWS = {
    "sum": (np.sum, 0),
    "prod": (np.prod, 1),
    "min": (np.min, np.inf),
    "max": (np.max, -np.inf),
    "any": (np.any, False),
    "all": (np.all, True),
    "count": (np.size, 0),
    "mean": (np.mean, np.nan),
    "logsumexp": (special.logsumexp, -np.inf),
    "var": (np.var, np.nan),
    "std": (np.std, np.nan),
    "argmax": (np.argmax, -1),
    "argmin": (np.argmin, -1),
    "median": (np.median, np.nan),
    "quantile": (lambda cells: np.quantile(cells, 0.3), np.nan),
}
SIZE = 11


def on_view(name, view, where):
    return getattr(view, name)(**settings(name), axis=-1, where=where)


def settings(name):
    return {"q": 0.3} if name == "quantile" else {}


def windows(x):
    return js.view(x).unfold(1, SIZE, 2)


def masked(where):
    return None if where is None else windows(where)


DOORS = {
    "reduce_windows": lambda name, x, where: js.reduce_windows(
        x, 1, SIZE, 2, reduce=name, where=where, **settings(name)
    ),
    "a bare view": lambda name, x, where: on_view(name, windows(x), masked(where)),
    "shared windows": lambda name, x, where: on_view(name, -windows(-x), masked(where)),
    "passes": lambda name, x, where: on_view(
        name, windows(x) * np.ones(SIZE, np.float32), masked(where)
    ),
}


def data(has_gaps):
    rng = np.random.default_rng(0)
    x = rng.permutation(120).reshape(2, 60) / 40 - 1  # one cell is 0, and no two are equal
    if not has_gaps:
        return x, None
    where = rng.random(x.shape) < 0.7
    where[0, 20:34] = False
    return np.where(where, x, np.nan), where


def expected(row, x, where):
    fn, empty = row
    cells = ref.unfold(x, 1, SIZE, 2)
    present = ref.unfold(np.ones(x.shape, bool) if where is None else where, 1, SIZE, 2)
    found = []
    for window, keep in zip(cells.reshape(-1, SIZE), present.reshape(-1, SIZE), strict=True):
        value = fn(window[keep]) if keep.any() else empty
        found.append(np.flatnonzero(keep)[value] if empty == -1 and keep.any() else value)
    return np.reshape(found, cells.shape[:-1])


def test_each_record_of_one_array_has_a_row():
    assert set(ROWS) == {name for name, record in REDUCERS.items() if not record.takes_pair}


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("name", ROWS)
def test_values_and_gradients(name, door, has_gaps):
    x, where = data(has_gaps)
    right = expected(ROWS[name], x, where)

    def fn(y):
        return DOORS[door](name, y, where)

    found = jax.jit(fn)(np.float32(x))
    assert found.dtype.kind == right.dtype.kind
    close(np.asarray(found, float), right.astype(float))
    if right.dtype.kind != "f":
        return
    rng = np.random.default_rng(1)
    direction, counts = rng.normal(size=x.shape), np.isfinite(right)
    cotangent = np.where(counts, rng.normal(size=right.shape), 0)
    high, low = (expected(ROWS[name], x + step * direction, where) for step in (1e-6, -1e-6))
    slope = (high[counts] - low[counts]) @ cotangent[counts] / 2e-6
    (gradient,) = jax.jit(lambda y, g: jax.vjp(fn, y)[1](g))(np.float32(x), np.float32(cotangent))
    close(np.sum(np.asarray(gradient) * direction), slope, 1e-4)


@pytest.mark.parametrize("door", ["shared windows", "passes"])
@pytest.mark.parametrize("name", ROWS)
def test_on_an_explicit_mesh(name, door):
    x, where = data(has_gaps=True)
    grid = mesh("Explicit", (2,))
    with jax.set_mesh(grid):
        placed = place(np.float32(x), grid, "a"), place(where, grid, "a")
        found = jax.jit(lambda y, keep: DOORS[door](name, y, keep))(*placed)
    assert found.sharding.spec[0] == "a"
    close(np.asarray(found, float), expected(ROWS[name], x, where).astype(float))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: js.view(x).unfold(0, 50_000).count(), "view.count: .* overflows int32"),
        (lambda x: js.view(x).unfold(0, 50_000).mean(where=True), "view.mean: .* overflows int32"),
        (
            lambda x: js.reduce_windows(x, 0, 2**32, reduce="count", padding="same", fill_value=0),
            "reduce_windows: .* overflows int32",
        ),
        (
            lambda x: js.reduce_windows(x, 0, 3, reduce="any", min_count=3),
            "where reduce='count' is too low",
        ),
        (lambda x: js.reduce_windows(x, 0, 3, reduce=jax.nn.logsumexp), "reduce='logsumexp'"),
    ],
)
def test_errors(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(jnp.zeros(100_000))


@pytest.mark.parametrize("door", DOORS)
def test_a_new_record_is_all_that_any_door_needs(door, monkeypatch):
    """This is the example in `docs/contributing.md`."""
    rms = Reducer(
        "rms",
        prepare=jnp.square,
        merge=lambda groups: groups.mean(),
        finish=jnp.sqrt,
        dtype=REDUCERS["mean"].dtype,
        empty=np.nan,
    )
    monkeypatch.setitem(REDUCERS, "rms", rms)
    x, where = data(has_gaps=True)
    row = lambda cells: np.sqrt(np.mean(cells**2)), np.nan
    close(DOORS[door]("rms", np.float32(x), where), expected(row, x, where))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, jnp.bfloat16])
@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("name", ["prod", "any", "all", "count", "logsumexp", "median"])
def test_other_dtypes(name, door, dtype):
    x = np.random.default_rng(0).choice([0, 1, 1, 1, 1, 1, 2, 2], (2, 60)).astype(dtype)
    view = windows(x) if door == "a bare view" else windows(x).map(lambda cell: cell)
    if door == "passes":
        view = view.map(lambda cell, _: cell, np.arange(SIZE))
    found = DOORS[door](name, x, None) if door == "reduce_windows" else on_view(name, view, None)
    in_jnp = {"count": jnp.argmax, "logsumexp": jnp.mean}.get(name) or getattr(jnp, name)
    with jax.numpy_dtype_promotion("standard"):
        assert found.dtype == jax.eval_shape(in_jnp, x).dtype
    close(np.asarray(found, float), expected(ROWS[name], x.astype(float), None), 1e-2)


@pytest.mark.parametrize("size", [9, 30])
@pytest.mark.parametrize("name", ["prod", "logsumexp"])
def test_a_nan_between_windows_reaches_no_gradient(name, size):
    x = np.random.default_rng(0).uniform(0.5, 1.5, 4 * (size + 1)).astype(np.float32)
    x[size :: size + 1] = np.nan
    of_rows = jnp.prod if name == "prod" else jax.nn.logsumexp
    found = jax.grad(lambda y: js.reduce_windows(y, 0, size, size + 1, reduce=name).sum())(x)
    close(found, jax.grad(lambda y: of_rows(y.reshape(4, -1)[:, :size], 1).sum())(x))


def test_the_second_derivatives_of_a_product_with_a_zero():
    x = np.float32([2, 0, 3, 5, 7])
    found = jax.hessian(lambda y: js.reduce_windows(y, 0, 4, reduce="prod").sum())(x)
    equal(found, jax.hessian(lambda y: y[:4].prod() + y[1:].prod())(x))


def test_a_logsumexp_at_the_ends_of_the_range():
    x = np.float32([-np.inf, -np.inf, 0, 0, 3e38, 3e38, np.inf, 1, np.nan])
    with warnings.catch_warnings(action="ignore"):
        right = special.logsumexp(ref.unfold(x.astype(float), 0, 2), 1)
    found, pull = jax.vjp(lambda y: js.reduce_windows(y, 0, 2, reduce="logsumexp"), x)
    close(found, right)
    (gradient,) = pull(np.float32([1, 1, 1, 0, 1, 0, 0, 0]))
    equal(gradient[:6], [0, 0, 1.5, 0.5, 0.5, 0.5])


@pytest.mark.parametrize("name", ["prod", "logsumexp"])
def test_too_few_cells_give_nan(name):
    found = js.reduce_windows(jnp.ones(4), 0, 3, padding="causal", reduce=name, min_count=2)
    equal(np.isnan(found), [True, False, False, False])


def test_omitted_padding_is_not_counted():
    equal(js.reduce_windows(jnp.zeros(4), 0, 3, padding="same", reduce="count"), [2, 3, 3, 2])
