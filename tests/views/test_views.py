"""Chains of views, against NumPy's real views."""

import chains
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from chains import random_strides
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from table import close, equal

import jaxshape as js

REDUCTIONS = ["sum", "mean", "max", "min", "var", "std"]


def random_step(rng, cells, index):
    """A method's name and arguments, and NumPy's view of `cells` after it."""
    name = rng.choice(
        ["unfold", "unfold", "select", "narrow", "diagonal", "flip", "transpose", "expand_dims"]
    )
    if cells.ndim < 1 + (name == "diagonal") or name == "expand_dims" or not cells.size:
        axis = int(rng.integers(cells.ndim + 1))
        return "expand_dims", (axis,), {}, np.expand_dims(cells, axis)
    axis, other = (int(a) for a in np.resize(rng.permutation(cells.ndim), 2))
    n, before = cells.shape[axis], (slice(None),) * axis
    size = int(rng.integers(1, n + 1))
    if name == "unfold":
        step, dilation = int(rng.integers(1, 4)), int(rng.integers(1, 3)) if 2 * size <= n else 1
        windows = sliding_window_view(cells, (size - 1) * dilation + 1, axis)
        return (
            name,
            (axis, size, step),
            {"dilation": dilation},
            windows[(*before, slice(None, None, step), ..., slice(None, None, dilation))],
        )
    if name == "select":
        at = int(rng.integers(-n, n))
        return name, (axis, index(at)), {}, cells[(*before, at, ...)]
    if name == "narrow":
        at = int(rng.integers(n - size + 1))
        return name, (axis, index(at), size), {}, cells[(*before, slice(at, at + size))]
    if name == "diagonal":
        args = int(rng.integers(-2, 3)), axis, other
        return name, args, {}, cells.diagonal(*args)
    if name == "flip":
        return name, (axis,), {}, np.flip(cells, axis)
    order = tuple(int(a) for a in rng.permutation(cells.ndim))
    return name, (order,), {}, cells.transpose(order)


def random_chain(seed):
    """A shape, a function from an array to a view, and the flat cells that the view shows."""
    rng = np.random.default_rng(seed)
    shape = tuple(int(n) for n in rng.integers(3, 9, rng.integers(1, 4)))
    cells, steps = ref.cells(shape), []
    if seed % 4 == 0:
        sizes, strides, offset = random_strides(rng, cells.size)
        steps.append(("as_strided", (sizes, strides, offset), {}))
        cells = as_strided(cells.ravel()[offset:], sizes, [s * cells.itemsize for s in strides])
    for _ in range(rng.integers(1, 5)):
        *step, cells = random_step(rng, cells, jnp.int32 if seed % 3 == 0 else int)
        steps.append(step)

    def chain(x):
        view = js.view(x)
        for name, args, kwargs in steps:
            view = getattr(view, name)(*args, **kwargs)
        return view

    return shape, chain, cells


@pytest.mark.parametrize("seed", range(100))
def test_random_chains(seed):
    shape, chain, cells = random_chain(seed)
    x = ref.cells(shape).astype(np.float32)
    values = 1000 + ref.cells(cells.shape).astype(np.float32)
    view, distinct = chain(x), len(np.unique(cells)) == cells.size
    assert (view.shape, view.dtype) == (cells.shape, x.dtype)
    if cells.size:
        assert view.offset == cells.flat[0]
        for n, ours, theirs in zip(cells.shape, view.strides, cells.strides, strict=True):
            assert n == 1 or ours * cells.itemsize == theirs

    @jax.jit
    def run(x, values):
        out, pull = jax.vjp(lambda x: chain(x).get(), x)
        written = (chain(x).set(values), chain(x).apply(jnp.negative)) if distinct else None
        return out, pull(values)[0], chain(x).add(values), written

    out, gradient, added, written = run(x, values)
    equal(out, cells)
    equal(js.as_strided(x, view.shape, view.strides, view.offset), cells)
    equal(gradient, ref.scatter(shape, cells, values))
    equal(added, x + ref.scatter(shape, cells, values))
    if distinct:
        equal(written[0], ref.assigned(x, cells, values))
        equal(written[1], ref.assigned(x, cells, -cells))
    else:
        for write, argument in (view.set, values), (view.apply, jnp.negative):
            with pytest.raises(ValueError, match=r"use \.add"):
                write(argument)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(-25, 25)), max_size=4))
def test_set_refuses_exactly_the_views_that_repeat(axes):
    shape, strides = [n for n, _ in axes], [s for _, s in axes]
    cells = ref.as_strided(np.arange(1000), shape, strides, 500)
    view = js.view(np.zeros(1000, np.float32)).as_strided(shape, strides, 500)
    # The overlap is checked first, so a bad shape tells the two cases apart with no compiling.
    repeats = len(np.unique(cells)) < np.size(cells)
    with pytest.raises(ValueError, match="more than once" if repeats else "cannot broadcast"):
        view.set(np.zeros((1,) * 5, np.float32))


def test_views_that_look_overlapping_and_are_not():
    x = jnp.zeros(8, int)
    equal(js.view(x).unfold(0, 3).select(0, 2).set(1), [0, 0, 1, 1, 1, 0, 0, 0])
    equal(js.view(x).unfold(0, 3, dilation=3).set(jnp.array([[1], [2]])), [1, 2, 0, 1, 2, 0, 1, 2])


WRITES = {
    "slice": lambda x, i, v: js.view(x).select(1, i).set(v),
    "diagonal": lambda x, i, v: js.view(x).narrow(1, i, 3).diagonal().set(v),
    "windows": lambda x, i, v: js.view(x).select(0, i).unfold(0, 3).add(v),
    "band": lambda x, i, v: js.view(x).narrow(1, i, 4).unfold(1, 3).diagonal().transpose().add(v),
    "apply": lambda x, i, v: js.view(x).select(1, i).apply(lambda old: jnp.sin(old * v)),
}


def _broadcastable(name, x):
    return x[0, :3] + 1 if name != "windows" else x[:1, :3] + 1


@pytest.mark.parametrize("name", WRITES)
def test_writes_under_transforms(name):
    write, x = WRITES[name], np.random.default_rng(0).normal(size=(3, 6))
    values = _broadcastable(name, x)
    with jax.enable_x64():
        check_grads(
            jax.jit(lambda x, v: write(x, jnp.int32(1), v)),
            (x, values),
            order=1,
            modes=("fwd", "rev"),
        )
    args = [np.stack(pair) for pair in ((x, -x), (0, 2), (values, 2 * values))]
    for axes in (0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0):
        given = [arg if axis == 0 else arg[0] for arg, axis in zip(args, axes, strict=True)]
        second = [arg[int(axis == 0)] for arg, axis in zip(args, axes, strict=True)]
        np.testing.assert_allclose(
            jax.jit(jax.vmap(write, axes))(*given)[1], write(*second), atol=1e-6
        )


@pytest.mark.parametrize("name", WRITES)
def test_a_write_out_of_range_is_dropped(name):
    x = np.arange(18, dtype=np.float32).reshape(3, 6)
    out, pull = jax.vjp(lambda x, v: WRITES[name](x, jnp.int32(7), v), x, _broadcastable(name, x))
    equal(out, x)
    to_x, to_values = pull(out)
    equal(to_x, x)
    assert not np.any(to_values)


def test_modes():
    view = js.view(jnp.arange(4.0))
    equal(view.select(0, 9, mode="fill").get(), np.nan)
    equal(view.select(0, 9, mode="fill").set(7.0), [0, 1, 2, 3])
    equal(view.select(0, jnp.int32(9), mode="clip").set(7.0), [0, 1, 2, 7])
    equal(view.narrow(0, 9, 2, mode="wrap").add(7.0), [0, 8, 9, 3])
    equal(view.narrow(0, 0, 0).select(0, jnp.int32(0)).get(), np.nan)


@pytest.mark.parametrize("method", ["set", "add"])
def test_dtypes_follow_at(method):
    x = jnp.arange(1, 4)
    with jax.numpy_dtype_promotion("standard"):
        with pytest.warns(FutureWarning):
            expected = getattr(x.at[1], method)(-0.5)
        with pytest.warns(FutureWarning):
            out = getattr(js.view(x).select(0, 1), method)(-0.5)
        equal(out, expected)
        assert getattr(js.view(x.astype(float)), method)(x).dtype == jnp.float32
    with pytest.raises(ValueError, match="promotion"):
        getattr(js.view(x), method)(jnp.ones(3))


@pytest.mark.parametrize(
    "use",
    [
        jnp.sin,
        jnp.sum,
        jnp.asarray,
        np.asarray,
        js.squeeze,
        lambda v: jnp.where(v > 0, 1, 0),
        lambda v: jnp.ones(3) @ v,
        np.exp,
        list,
        float,
    ],
)
def test_a_view_is_no_array(use):
    with pytest.raises(TypeError, match=r"call \.get\(\)"):
        use(js.view(jnp.ones(3)))


def test_a_view_cannot_be_changed():
    with pytest.raises(AttributeError):
        js.view(jnp.arange(3)).sum = 3


def test_repr():
    view = js.view(jnp.zeros((4, 5))).diagonal(1)
    assert repr(view) == "View(shape=(4,), dtype=float32, strides=(6,), offset=1, of shape (4, 5))"


@pytest.mark.parametrize("seed", range(72))
def test_random_chains_with_padding_and_indexing(seed):
    rng = np.random.default_rng(12_000 + seed)
    shape, chain, cells = chains.random_chain(rng)
    x, values = (rng.integers(0, 4, s).astype(np.float32) for s in (shape, cells.shape))
    axes, name = tuple(a for a in range(cells.ndim) if rng.random() < 0.5), REDUCTIONS[seed % 6]
    real = cells[cells >= 0]
    distinct = len(np.unique(real)) == real.size

    @jax.jit
    def run(x):
        reduced, pull = jax.vjp(lambda x: getattr(chain(x), name)(axes), x)
        written = chain(x).set(values) if distinct and seed % 4 else None
        return (
            chain(x).get(),
            chain(x).add(values),
            written,
            reduced,
            pull(jnp.ones_like(reduced))[0],
        )

    out, added, written, reduced, gradient = run(x)
    expected = chains.shown(x, cells)
    equal(out, expected)
    equal(added, x + ref.scatter(shape, cells, values))
    close(reduced, getattr(np, name)(expected, axes))
    if written is not None:
        equal(written, ref.assigned(x, real, values[cells >= 0]))
    elif not distinct:
        with pytest.raises(ValueError, match=r"use \.add"):
            chain(x).set(values)
    if name in ("max", "min"):
        rows, sources = (
            np.moveaxis(y, axes, range(-len(axes), 0)).reshape(reduced.size, -1)
            for y in (expected, cells)
        )
        first = np.take_along_axis(sources, getattr(np, "arg" + name)(rows, 1, keepdims=True), 1)
        equal(gradient, ref.scatter(shape, first, np.array(1)))


@pytest.mark.parametrize("seed", range(200))
def test_reshape_works_where_numpy_needs_no_copy(seed):
    rng = np.random.default_rng(seed)
    x = ref.cells((4, 6, 4))
    index = tuple(slice(None, None, int(rng.choice([1, 1, 1, 2, -1]))) for _ in range(3))
    order = [(0, 1, 2), (0, 1, 2), (1, 2, 0), (2, 0, 1)][seed % 4]
    ours, theirs = js.view(x)[index].transpose(order), x[index].transpose(order)
    shape = [int(rng.choice([n for n in range(1, 49) if theirs.size % n == 0])), -1]
    if np.shares_memory(reshaped := theirs.reshape(shape), x):
        view = ours.reshape(shape)
        equal(ref.as_strided(x, view.shape, view.strides, view.offset), reshaped)
        assert seed > 20 or (view.get() == reshaped).all()
    else:
        with pytest.raises(ValueError, match=r"call \.get\(\) first"):
            ours.reshape(shape)


def test_a_padded_view_has_no_strides():
    view = js.view(jnp.zeros(4)).unfold(0, 3, padding=1)
    assert (view.ndim, view.size, hasattr(view, "strides"), hasattr(view, "offset")) == (
        2,
        12,
        False,
        False,
    )
    assert "padded" in repr(view)


def test_a_write_to_wrapped_padding_reaches_its_source():
    windows = js.view(jnp.zeros(5, int)).unfold(0, 3, padding=1, pad_mode="wrap")
    for index in 0, jnp.int32(0):
        equal(windows[index].set(jnp.array([1, 2, 3])), [2, 3, 0, 0, 1])


def test_reductions_over_nothing_and_with_ddof():
    view = js.view(jnp.zeros((2, 0)))
    equal(view.sum(1), [0, 0])
    equal(view.mean(1, keepdims=True), np.full((2, 1), np.nan))
    close(
        js.view(jnp.arange(5.0) ** 2).unfold(0, 4).std(1, ddof=1),
        np.std([[0, 1, 4, 9], [1, 4, 9, 16]], 1, ddof=1),
    )
    with pytest.raises(ValueError, match="empty axis"):
        view.max(1)


@pytest.mark.parametrize("index", [1, jnp.int32(1)])
def test_integers_add_through_an_indexed_view(index):
    out = js.view(jnp.zeros((2, 4), int))[index].unfold(0, 3).add(1)
    equal(out, [[0, 0, 0, 0], [1, 2, 2, 1]])


@pytest.mark.parametrize("length", [1, 3])
def test_a_write_of_narrow_floats_at_a_traced_start(length):
    x = np.arange(12).reshape(2, 6).astype(jnp.bfloat16)
    expected = x.copy()
    expected[:, 2 : 2 + length] = x[:, :length]
    equal(js.view(x).narrow(1, jnp.int32(2), length).set(x[:, :length]), expected)
