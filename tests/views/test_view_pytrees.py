"""A view as a value: passed through transforms, printed, and indexed by arrays."""

import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from helpers import floats
from jax.experimental import checkify
from table import close, equal, same_bits

import jaxshape as js

X = np.float32([3, -1, 4, 1, -5, 9, 2, 6])
PADDED = ref.unfold(X, 0, 3, padding=1, fill_value=7)


def padded(x):
    return js.view(x).unfold(0, 3, padding=1, fill_value=7)


VIEWS = {
    "sliced": (lambda x: js.view(x)[1::2], X[1::2]),
    "padded": (padded, PADDED),
    "traced index": (lambda x: padded(x)[jnp.int32(2)], PADDED[2]),
    "picked": (lambda x: padded(x)[[0, 7]], PADDED[[0, 7]]),
    "computed": (lambda x: (padded(x) - 1).map(jnp.sin), np.sin(PADDED - 1)),
    "with a rule": (lambda x: padded(x).map(jax.nn.relu), np.maximum(PADDED, 0)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_it_passes_through_transforms(name):
    make, expected = VIEWS[name]
    for transform in jax.jit, jax.checkpoint, eqx.filter_jit:
        close(transform(lambda view: (jnp.float32(2) - view).sum())(make(X)), (2 - expected).sum())
        close(transform(make)(X).get(), expected)
    view, totals = jax.lax.scan(lambda view, s: (view, (view * s).sum()), make(X), X[:2])
    close(view.get(), expected)
    close(totals, X[:2] * expected.sum())
    inside = jax.grad(lambda x: jax.checkpoint(lambda view: (view**2).sum())(make(x)))(X)
    close(inside, jax.grad(lambda x: (make(x).get() ** 2).sum())(X))


def test_jit_traces_once_for_equal_expressions():
    traces = []
    total = jax.jit(lambda view: traces.append(1) or view.sum())
    for scale in np.float32([2, 3]):
        close(total(abs(padded(X) * scale + 1)), abs(PADDED * scale + 1).sum())
    assert len(traces) == 1
    close(total(abs(padded(X) * scale + 2)), abs(PADDED * scale + 2).sum())
    close(total(-(padded(X) * scale + 2)), -(PADDED * scale + 2).sum())


def test_only_the_users_arrays_are_leaves():
    view = (js.view(X) * 2).unfold(0, 3, padding=1)
    equal(jax.tree.map(lambda x: 10 * x, view).get(), ref.unfold(20 * X, 0, 3, padding=1))
    (gradient,) = jax.tree.leaves(jax.grad(lambda view: view.sum())(view))
    equal(gradient, [4, 6, 6, 6, 6, 6, 6, 4])
    doubled = jax.lax.fori_loop(0, 2, lambda _, v: js.view(v.get()) * 2.0, js.view(X) * 2.0)
    equal(doubled.get(), 8 * X)


def test_a_transform_that_changes_the_array_is_named():
    with pytest.raises(ValueError, match=r"shape \(8,\), which is now \(\).*vmap"):
        jax.vmap(lambda view: view.sum())(js.view(X))
    stacked = jax.vmap(js.view)(np.stack([X, X]))
    assert repr(stacked) == "View(of float32[2,8])"
    with pytest.raises(ValueError, match="make the view inside"):
        stacked.get()
    with pytest.raises(TypeError, match="which is now int8"):
        jax.tree.map(lambda x: x.astype(jnp.int8), js.view(X)).get()


def test_it_prints_with_no_private_field():
    computed = padded(X) - X[:, None]
    text = "View(shape=(8, 3), dtype=float32, computed, of shape (8,) and (8, 1))"
    assert repr(computed) == eqx.tree_pformat(computed) == text
    assert repr(padded(X)[[1]]) == "View(shape=(1, 3), dtype=float32, gathered, of shape (8,))"


class TestArrays:
    def test_out_of_range_acts_as_select(self):
        with pytest.raises(IndexError, match=r"index=\[1, 8\] is out of range"):
            padded(X)[[1, 8]]
        picked = lambda index: padded(X)[index]  # noqa: E731
        index = jnp.array([-1, 8, -9])
        equal(picked(index).get(), [PADDED[-1], [np.nan] * 3, [np.nan] * 3])
        equal(picked(index).add(1), X + (np.arange(8) >= 6))
        error, _ = checkify.checkify(lambda index: picked(index).get())(index)
        assert "index=8 is out of range" in error.get()

    def test_an_add_leaves_other_cells_bit_for_bit(self):
        x = np.float32([-0.0, 1, 2, -0.0])
        same_bits(padded(x)[jnp.array([9])].add(np.nan), x)
        same_bits(js.view(x)[[1, 1]].add(1), np.float32([-0.0, 3, 2, -0.0]))

    @pytest.mark.parametrize("dtype", [bool, np.int8, jnp.bfloat16, np.complex64])
    def test_adds_in_each_kind(self, dtype):
        view = js.view(jnp.zeros(4, dtype)).unfold(0, 2)[np.ones(300, int)]
        same_bits(view.add(jnp.ones((), dtype)), np.array([0, 300, 300, 0]).astype(dtype))

    def test_twice_and_under_vmap(self):
        def view(rows):
            return js.view(X).unfold(0, 3)[rows][:, [2, 2]]

        rows = np.array([[0, 5], [1, 1]])
        equal(jax.vmap(lambda rows: view(rows).get())(rows), X[rows + 2][..., None].repeat(2, -1))
        equal(jax.vmap(lambda rows: view(rows).add(1))(rows)[1], X + 4 * (np.arange(8) == 3))
        equal(view(rows[1]).add_einsum("n,t->nt", X[:2], X[2:4]), X + 10 * (np.arange(8) == 3))

    @pytest.mark.parametrize("padding", ["valid", "same"])
    def test_scratch_is_of_the_order_of_the_patches(self, padding):
        corners = jax.ShapeDtypeStruct((2000,), np.int32)

        def patches(x, ys, xs):
            return js.view(x).unfold((0, 1), 16, padding=padding)[ys, xs]

        def pasted(x, ys, xs):
            return patches(x, ys, xs).add(patches(x, xs, ys).get())

        program = jax.jit(pasted).lower(floats(4096, 4096), corners, corners).compile()
        assert program.memory_analysis().temp_size_in_bytes <= 5 * 4 * 2000 * 16 * 16

    @pytest.mark.parametrize(
        ("use", "kind", "words"),
        [
            (lambda w: w[[0, 1]].set(0), ValueError, r"may repeat an element.* x\.at\[.*\]\.set"),
            (lambda w: w[[0, 1]].apply(abs), ValueError, "may repeat an element"),
            (lambda w: w[X > 0], TypeError, "booleans"),
            (lambda w: w[w > 0], TypeError, "where="),
            (lambda w: w[X], TypeError, "integers are expected"),
            (lambda w: w[[0, 1], [0, 1, 2]], IndexError, "do not broadcast"),
            (lambda w: w[[0]].strides, ValueError, "a gathered view has none"),
        ],
    )
    def test_errors(self, use, kind, words):
        with pytest.raises(kind, match=words):
            use(padded(X))


@pytest.mark.parametrize("through", [lambda v: v, jax.jit(lambda v: v)], ids=["made", "returned"])
def test_a_computed_view_can_be_copied(through):
    x = np.arange(-2, 4, dtype=np.float32)
    view = through((js.view(x).unfold(0, 3) * 2).map(jax.nn.relu))
    for same in copy.copy(view), copy.deepcopy({"view": view})["view"]:
        equal(same.get(), np.maximum(2 * np.lib.stride_tricks.sliding_window_view(x, 3), 0))


@pytest.mark.parametrize("constant", [2.0, 2, True, np.float32(2)])
def test_every_reduction_of_a_constant(constant):
    view = js.view(jnp.arange(5.0)).unfold(0, 3).map(lambda _: constant)
    built = np.full((3, 3), constant)
    for name in "sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "argmax", "argmin":
        equal(getattr(view, name)(-1), getattr(built, name)(-1))
    close(view.logsumexp(-1), np.log(np.exp(built.astype(float)).sum(-1)))


@pytest.mark.parametrize("use", [jnp.median, np.median, jnp.sort, jnp.exp])
def test_the_way_out_tells_cells_from_windows(use):
    with pytest.raises(TypeError, match=r"map\(fn\) for a function of one element.*map_windows"):
        use(js.view(jnp.arange(5.0)).unfold(0, 3))
