"""Arithmetic on views: its operators, reductions, gaps, errors and costs."""

import gc
import operator
import weakref

import compiles
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from helpers import check_scratch, floats, normal, with_gradients
from meshes import collectives, mesh, place, with_gradient
from scipy import special
from table import close, equal, same_bits

import jaxshape as js
from jaxshape._views.run import winners

X = np.float32([3, -1, 4, 1, -5, 9, 2, 6])
BUILT = ref.unfold(X, 0, 3)
EDGE = {"padding": "same", "pad_mode": "edge"}


def windows(x=X, size=3):
    return js.view(x).unfold(0, size)


def exp(values):
    return values.map(jnp.exp) if isinstance(values, js.View) else jnp.exp(values)


def bilateral(x, size=3, width=2.0, unfold=lambda x, *args, **kw: js.view(x).unfold(*args, **kw)):
    w = unfold(x, (0, 1), size, **EDGE)
    k = exp(-((w - x[..., None, None]) ** 2) / width)
    return (k * w).sum((2, 3)) / k.sum((2, 3))


BINARY = [
    *["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"],
    *["and_", "or_", "xor", "lshift", "rshift", "lt", "le", "gt", "ge", "eq", "ne"],
]


@pytest.mark.parametrize("name", BINARY)
def test_each_operator_is_that_of_jnp(name):
    fn = getattr(operator, name)
    x = jnp.array([3, 1, 4, 1, 5, 2], jnp.int8)
    w, built = windows(x), js.unfold(x, 0, 3)
    column = np.int16([[2], [1], [3], [2]])
    with jax.numpy_dtype_promotion("standard"):
        for other in 2, jnp.asarray(column), column, np.uint8(2):
            same_bits(fn(w, other).get(), fn(built, other))
            same_bits(fn(other, w).get(), fn(jnp.asarray(other), built))
        same_bits(jax.jit(lambda x: fn(2, windows(x)).get())(x), fn(2, built))
        same_bits(fn(w, w.flip(1)).get(), fn(built, built[:, ::-1]))


def test_unary_operators_and_astype():
    equal((-abs(+windows())).get(), -abs(BUILT))
    equal((~(windows() > 0)).get(), BUILT <= 0)
    same_bits((windows() / 2).astype(jnp.int8).get(), (BUILT / 2).astype(np.int8))
    equal((windows() ** -2).get(), jnp.asarray(BUILT) ** -2)


def test_a_power_that_is_no_whole_number():
    close((abs(windows()) ** 0.5).get(), np.sqrt(abs(BUILT)))


def test_a_number_keeps_a_narrow_or_a_weak_type():
    assert (windows(X.astype(jnp.bfloat16)) * 2.5).sum().dtype == jnp.bfloat16
    assert (js.view(2.0) + 1).sum().weak_type
    with pytest.raises(ValueError, match="promotion"):
        windows() + jnp.int32(1)


def test_narrow_floats_add_in_float32_in_the_gradient_too():
    x = jnp.ones(4000, jnp.bfloat16)
    equal((windows(x, 1024) + 0).sum(1), np.full(2977, 1024))
    w = lambda x: js.view(x).unfold(0, 1023, padding="same", pad_mode="wrap")  # noqa: E731
    # A padded cell's share is rounded before it joins its source's. Added narrowly, this is 256.
    close(jax.grad(lambda x: abs(w(x)).sum())(x).astype(float), np.full(4000, 1023), 2**-7)


def _ones(x, size=2000):
    return js.view(x).unfold(0, size)


IN_LOOPS = {  # each reads the middle cell 2,000 times
    "product": lambda x, table: _ones(x).prod(1),
    "table": lambda x, table: (_ones(x) * x[:2000]).map(lambda cell: cell * table[0]).sum(1),
    "one cell": lambda x, table: (_ones(jnp.ones(3999, x.dtype)) * x[5000]).prod(0) / 2000,
    "picks": lambda x, table: abs(_ones(x, 200)[jnp.full(2000, 4900)]).sum(1),
}


@pytest.mark.parametrize("name", IN_LOOPS)
def test_narrow_gradients_add_in_float32_over_a_loop(name):
    def total(x, table):
        return IN_LOOPS[name](x, table).astype(np.float32).sum()

    ones = jnp.ones(10_000, jnp.bfloat16)
    for_x, for_table = jax.jit(jax.grad(total, (0, 1)))(ones, ones[:3])
    assert for_x[5000] == 2000
    close(for_table[0].astype(float), 8001 * 2000 * (name == "table"), 2**-7)


def test_a_view_hashes_by_identity():
    w = windows()
    assert {w: 1}[w] == 1
    assert w not in [None, "text", object()]


def test_more_ways_to_rearrange():
    x = np.arange(24).reshape(2, 3, 4)
    for view in js.view(x), js.view(x) + 0:
        equal(view.T.get(), x.T)
        equal(view.swapaxes(0, -1).get(), x.swapaxes(0, -1))
        equal(view.transpose(1, 2, 0).get(), x.transpose(1, 2, 0))
        assert len(view) == 2
    equal((js.view(x).T + 1).reshape(-1).get(), x.T.ravel() + 1)  # which strides cannot follow


def test_a_computed_view_pads_with_the_fill_and_not_its_formula():
    view = (1 / js.view(X)).unfold(0, 3, padding=1, fill_value=7)
    close(view.get(), ref.unfold(1 / X, 0, 3, padding=1, fill_value=7))
    gradient = jax.grad(lambda x: (1 / js.view(x)).unfold(0, 3, padding=2).sum())(X)
    close(gradient, -3 / X**2)


@pytest.mark.parametrize("index", [jnp.int32(9), jnp.array([9])], ids=["scalar", "array"])
def test_a_computed_view_shows_its_own_blank(index):
    assert (windows() > 100)[index].get().all()
    assert ((windows(X.astype(int)) + 1)[index].get() == -(2**31)).all()
    scaled = lambda s: jnp.nansum((windows() * windows() * s)[index].get())  # noqa: E731
    assert jax.grad(scaled)(1.0) == 0


def test_a_repeated_square_does_not_double():
    view = js.view(jnp.float32([1, -1, 0.5]))
    for _ in range(60):
        view = view * view
    equal(view.get(), [1, 1, 0])


class TestGaps:
    x = np.float32([1, np.nan, 2, np.inf, np.nan, -np.inf, 4, 0.5])
    present = np.isfinite(ref.unfold(x, 0, 3))

    @pytest.mark.parametrize(
        ("name", "empty"),
        [
            *[("sum", 0), ("prod", 1), ("max", -np.inf), ("min", np.inf), ("logsumexp", -np.inf)],
            *[("mean", np.nan), ("var", np.nan), ("std", np.nan)],
        ],
    )
    def test_a_false_cell_has_no_part(self, name, empty):
        def ours(x, scale, table):
            w = windows(x)
            values = (w * scale).map(
                lambda cell: jnp.log(cell) * (table[1] if table.ndim else table)
            )
            return getattr(values, name)(1, where=w.map(jnp.isfinite))

        def twin(x, scale, table):
            fn = jax.nn.logsumexp if name == "logsumexp" else getattr(jnp, name)
            rows = (np.arange(n, n + 3)[row] for n, row in enumerate(self.present) if n != 3)
            each = [jnp.log(x[row] * scale) * table.ravel()[-1] for row in rows]
            return jnp.stack([0 * y[0] if name == "std" and len(y) == 1 else fn(y) for y in each])

        for table in np.float32(2), np.float32([5, 2]):
            args = jnp.asarray(self.x), jnp.float32(3), jnp.asarray(table)
            out, pull = jax.vjp(ours, *args)
            expected, pull_twin = jax.vjp(twin, *args)
            close(out, np.insert(expected, 3, empty))
            pulled = pull(jnp.ones(6).at[3].set(np.nan))
            for actual, wanted in zip(pulled, pull_twin(jnp.ones(5)), strict=True):
                close(actual, wanted)

    @pytest.mark.parametrize(
        ("use", "weights"),
        [
            (lambda v: v.max(), [1, 0, 0]),
            (lambda v: v.sum(where=np.array([False, True, True])), [0, 1, 1]),
            (lambda v: v.sum(where=False), [0, 0, 0]),
            (lambda v: v.unfold(0, 3, padding="same").sum(), [2, 3, 2]),
            (lambda v: jnp.nansum(v[jnp.array([2, 9, 0])].get()), [1, 0, 1]),
            (lambda v: jnp.nansum(v[jnp.int32(-9)].get()), [0, 0, 0]),
            (lambda v: jnp.nansum(v.select(0, 7, mode="fill").get()), [0, 0, 0]),
        ],
    )
    def test_a_function_is_differentiated_only_at_real_cells(self, use, weights):
        x = np.float32([6, 3, 4])
        found = jax.grad(lambda t: use(js.view(x).map(lambda c: jnp.sqrt(c - 2) * t[0])))(X[:2])
        close(found, [np.sqrt(x - 2) @ weights, 0])

    def test_any_and_all(self):
        w = windows(self.x)
        equal((w > 1).any(1, where=self.present), [1, 1, 1, 0, 1, 1])
        equal((w > 1).all(1, where=self.present), [0, 1, 1, 1, 1, 0])

    def test_a_nan_reaches_only_its_own_windows(self):
        x = np.float32([1, 2, 3, 4, np.nan, 6, 7, 8, 9])
        out, pull = jax.vjp(lambda x: (windows(x) ** 2).sum(1), x)
        equal(np.isnan(out), [0, 0, 1, 1, 1, 0, 0])
        equal(np.isnan(pull(jnp.ones(7))[0]), np.isnan(x))


class TestStatistics:
    @pytest.mark.parametrize("value", [0.1, 3e38, -3e38, 2e-38, 0.1 + 3e38j])
    def test_the_mean_of_equal_cells(self, value):
        x = jnp.full(40, value)
        equal(windows(x, 7).mean(1, where=np.arange(7) != 3), x[6:])
        np.testing.assert_allclose((-windows(x, 7)).mean(1), -x[6:], 3e-7)

    @pytest.mark.parametrize("slides", [False, True])
    @pytest.mark.parametrize("scale", [1e-37, 1e-35, 1, 3e38])
    def test_a_mean_over_the_whole_range(self, scale, slides):
        x = (np.random.default_rng(0).uniform(0.5, 1, 300) * scale).astype(np.float32)
        expected = ref.unfold(x.astype(float), 0, 200).mean(1)
        found = abs(windows(x, 200) * (1 if slides else np.ones(200, np.float32))).mean(1)
        flushed = 16 * np.finfo(np.float32).tiny if slides else 0  # as in `reduce_windows`
        if scale == 1e-35:  # where the remainder of the division may be flushed
            flushed = max(flushed, np.finfo(np.float32).tiny)
        np.testing.assert_allclose(np.asarray(found, float), expected, 1e-6, flushed)

    @pytest.mark.parametrize("value", [0.1, 1.7e308, -1.7e308, 3e-308])
    def test_a_mean_of_float64(self, value):
        with jax.enable_x64():
            equal(windows(np.full(40, value), 7).mean(1, where=True), np.full(34, value))
            x = np.tile([1, 0.875], 20)
            found = (windows(x * value, 8) * np.ones(8)).mean(1)
            close(np.asarray(found) / value, np.full(33, 0.9375), 1e-15)

    def test_a_mean_of_whole_numbers_is_correctly_rounded(self):
        x = np.random.default_rng(0).integers(0, 99, 400)
        expected = ref.unfold(x, 0, 41).mean(1).astype(np.float32)
        equal(abs(windows(x.astype(np.float32), 41)).mean(1), expected)
        equal((windows(x, 41) + 2**30).mean(1), (expected.astype(float) + 2**30).astype(np.float32))

    @pytest.mark.parametrize("dtype", [np.float32, np.int32])
    def test_a_variance_far_from_zero(self, dtype):
        x = np.random.default_rng(0).integers(0, 4, 50)
        far = windows(x.astype(dtype), 9) + (2**22 if dtype == np.float32 else 2**30)
        close(far.var(1, ddof=1), ref.unfold(x, 0, 9).var(1, ddof=1))
        assert np.isnan(far.var(1, ddof=9)).all()

    def test_a_complex_variance(self):
        x = np.complex64(X + 1j * X[::-1])
        close((-windows(x)).var(1), ref.unfold(x, 0, 3).var(1))

    def test_a_narrow_variance(self):
        x = np.random.default_rng(0).integers(0, 9, 70_001)
        found = (windows(x.astype(jnp.bfloat16), 5) + 1).std(1)
        close(found.astype(float), ref.unfold(x, 0, 5).std(1), 2**-7)

    def test_a_variance_of_neighbouring_floats(self):
        x = np.float32(1 + 2.0**-23 * np.random.default_rng(0).integers(0, 2, 300))
        expected = ref.unfold(x.astype(float), 0, 99).var(1)
        close(abs(windows(x, 99)).var(1) * 2.0**46, expected * 2.0**46)

    def test_the_second_derivatives_of_a_variance(self):
        found = jax.hessian(lambda x: (windows(x, 4) + 1).var(1)[0])(jnp.float32([1, 2, 2, 3]))
        close(found, np.eye(4) / 2 - 1 / 8)

    def test_a_flat_window_has_no_deviation_and_no_gradient(self):
        out, pull = jax.vjp(lambda x: (windows(x) * 3).std(1), jnp.full(5, 0.1))
        assert not out.any()
        assert not pull(jnp.ones(3))[0].any()

    @pytest.mark.parametrize("size", [3, 5, 99])
    def test_flat_windows_of_rounded_products(self, size):
        def spreads(x):
            w, of_product = windows(x, size), windows(x * 1.1, size)
            each = w * 1.1, w / 255, w * w + 0.3
            return jnp.stack([*(v.std(1) for v in each), of_product.std(1, where=w > 0)])

        x = np.repeat(np.float32([0.37, 201, 7e5, 3e-9]), 120)
        is_flat = np.ptp(ref.unfold(x, 0, size), axis=1) == 0
        out, pull = jax.vjp(jax.jit(spreads), x)
        assert (out >= 0).all()
        assert not out[:, is_flat].any()
        assert not pull(jnp.ones_like(out) * is_flat[None].astype(np.float32))[0].any()

    @pytest.mark.parametrize("size", [7, 99])
    @pytest.mark.parametrize("value", [1e-37, 1e38])
    def test_a_flat_narrow_window_at_the_ends_of_the_range(self, value, size):
        assert not (-windows(jnp.full(120, value, jnp.bfloat16), size)).var(1).any()

    def test_a_variance_of_more_cells_than_int32_counts(self):
        x = jax.ShapeDtypeStruct((2**17,), np.float32)
        assert jax.eval_shape(lambda x: abs(windows(x, 2**16)).var(), x).shape == ()

    def test_a_large_logsumexp(self):
        close((windows() * 1e3).logsumexp(1), special.logsumexp(BUILT * 1e3, 1))

    @pytest.mark.parametrize("size", [5, 200])
    @pytest.mark.parametrize(
        "scores",
        [
            lambda w, c, s: w * s,
            lambda w, c, s: w * s + c,
            lambda w, c, s: w.map(lambda a, b: a * s - b * s, c),
        ],
    )
    def test_the_weights_of_a_large_logsumexp_add_up_to_one(self, scores, size):
        @jax.jit
        @jax.grad
        def gradient(x, centres, scale):
            return scores(windows(x, size), centres, scale).logsumexp(1).mean() / scale

        x = np.random.default_rng(0).normal(size=600).astype(np.float32)
        x[300:] = x[300]  # so there are ties too
        for scale in np.float32([1.1, 1.1e5, 1.1e7, 1.1e9]):
            close(gradient(x, 1.3 * x[size - 1 :, None], scale).sum(), 1)

    @pytest.mark.parametrize(("length", "size"), [(23, 5), (67, 33)])
    def test_a_masked_logsumexp_over_a_small_temperature(self, length, size):
        x, mask = jnp.sin(jnp.arange(float(length))), windows(np.arange(length) % 4 > 0, size)
        gradient = jax.grad(lambda x, t: (windows(x, size) / t).logsumexp(1, where=mask).mean())
        for temperature in np.float32([1e-5, 3e-7, 1e-9]):
            close(gradient(x, temperature).sum() * temperature, 1)

    def test_a_large_logsumexp_of_scaled_integers(self):
        def mean(centres):
            return (windows(x, 5).astype(np.float32) * 1.1e7 + centres).logsumexp(1).mean()

        x = np.random.default_rng(0).integers(0, 256, 600, np.uint8)
        pulled = jax.jit(jax.grad(mean))(np.linspace(0, 1e9, 596, dtype="f")[:, None])
        close(pulled * 596, np.ones((596, 1)))

    def test_a_logsumexp_of_nothing_but_minus_infinity_has_no_gradient(self):
        x = jnp.array([-np.inf, -np.inf, 0, 0])
        out, pull = jax.vjp(lambda x: windows(x, 2).logsumexp(1), x)
        close(out, [-np.inf, 0, np.log(2)])
        for first in 0.0, 1.0:
            close(pull(jnp.array([first, 1, 1]))[0], [0, 0, 1.5, 0.5])
        equal(windows(jnp.array([np.inf, 1, np.nan]), 2).logsumexp(1), [np.inf, np.nan])

    @pytest.mark.parametrize("name", ["argmax", "argmin"])
    @pytest.mark.parametrize(
        "dtype", ["bool", "int8", "uint16", "int32", "uint32", "int64", "bfloat16", "float64"]
    )
    def test_the_first_extreme_in_each_dtype(self, name, dtype):
        rng, dtype = np.random.default_rng(0), jnp.dtype(dtype)
        if jnp.issubdtype(dtype, jnp.floating):
            pool = [-np.inf, -1, -0.0, 0.0, 1, 1 + float(jnp.finfo(dtype).eps), np.inf, np.nan]
        else:
            info = np.iinfo(np.uint8 if dtype == np.bool_ else dtype)
            pool = [info.min, info.min + 1, 0, info.max - 1, info.max]
        x = np.array(pool, dtype)[rng.integers(len(pool), size=200)]
        exact = x.astype(float) if dtype == jnp.bfloat16 else x
        with jax.enable_x64():
            equal(getattr(windows(x), name)(1), getattr(ref.unfold(exact, 0, 3), name)(1))

    def test_the_first_extreme_of_many_wide_cells(self):
        x = np.zeros(70_000)
        x[[66_000, 69_000]] = 1e-300
        with jax.enable_x64():
            assert windows(x, 2).argmax() == 2 * 65_999 + 1
            equal(jax.grad(lambda x: (windows(x, 2) * 2).max())(x).nonzero()[0], [66_000])

    @pytest.mark.parametrize(("dtype", "length"), [("int32", 70_000), ("float32", 2**24 + 9)])
    def test_the_first_extreme_of_more_places_than_a_float_counts(self, dtype, length):
        x = jnp.zeros(length, dtype).at[jnp.array([-4, -2])].set(1)
        assert windows(x, 2).argmax() == 2 * (length - 5) + 1

    def test_places_keep_their_order_as_floats(self):
        places = jnp.int32([0, 1, 2**24 + 1, 2**30 - 1, 2**30, 2**30 + 1, 2**31 - 2, 2**31 - 1])
        as_floats = winners._as_float(places, np.dtype(np.float32))
        assert (as_floats[:-1] < as_floats[1:]).all()
        assert np.isfinite(as_floats).all()
        equal(winners._as_place(as_floats), places)

    @pytest.mark.parametrize("name", ["argmax", "argmin"])
    def test_the_first_extreme_of_integers_that_a_float_cannot_tell_apart(self, name):
        x = np.random.default_rng(0).choice(np.int32([2**31 - 4, 2**31 - 3, 4 - 2**31]), 50)
        offsets = np.int32([0, 1, -1, 1])
        found = getattr(windows(x, 4) + offsets, name)(1)
        equal(found, getattr(ref.unfold(x, 0, 4) + offsets, name)(1))

    def test_the_gradient_of_a_complex_extreme(self):
        x = np.complex64([1 + 1j, 1 + 2j, 1 + 2j, 0])
        equal(jax.grad(lambda x: (+windows(x, 3)).max(1).real.sum())(x), [0, 2, 0, 0])

    @pytest.mark.parametrize("cells", [[1, 2, np.nan], [0, complex(np.inf, 1), complex(np.inf, 2)]])
    def test_the_first_complex_extreme_that_is_not_finite(self, cells):
        assert js.view(np.complex64(cells)).argmax() == 2

    def test_a_product_that_is_the_least_normal_number(self):
        x = np.float32([np.finfo(np.float32).tiny, 0.5])
        logs = (js.view(x) * np.ones(2, np.float32)).map(jnp.log)
        close(logs.var(), np.log(x).var())

    def test_the_derivatives_of_a_product_of_zeros(self):
        x = jnp.float32([0, 2, 0, 0])
        third = lambda fn: jax.jacrev(jax.jacfwd(jax.grad(fn)))(x)  # noqa: E731
        expected = third(lambda x: x[0] * x[1] * x[2] + x[1] * x[2] * x[3])
        equal(third(lambda x: windows(x).prod(1).sum()), expected)

    def test_an_empty_axis(self):
        empty = js.view(jnp.zeros((2, 0))) + 1
        for name, value in {"sum": 0, "prod": 1, "any": 0, "all": 1, "mean": np.nan}.items():
            equal(getattr(empty, name)(1), [value] * 2)


class TestFunctions:
    def test_it_is_used_as_it_is_at_the_call(self):
        views = [windows().map(lambda cell: cell * scale) for scale in (2, 3)]  # noqa: B023
        equal(views[0].get(), 2 * BUILT)
        equal(views[1].get(), 3 * BUILT)

    def test_each_has_its_own_derivative_rule(self):
        def identity(rule):
            return jax.custom_gradient(lambda cell: (cell, lambda g: (rule(g),)))

        total = jax.jit(lambda view: 5 * exp(view * 0).map(jnp.add, view).sum(1).sum())
        for rule, expected in (lambda g: jnp.clip(g, -0.5, 0.5), 0.5), (jnp.negative, -5):
            fn = identity(rule)
            gradient = jax.grad(lambda y, fn=fn: total((windows() - y).map(fn)))(jnp.zeros((6, 1)))
            close(gradient, np.full((6, 1), -3 * expected))

    def test_a_module_gets_its_gradients(self):
        model = eqx.nn.MLP("scalar", "scalar", 8, 1, key=jax.random.key(0))
        ours = eqx.filter_grad(lambda model: (windows().map(model).sum(1) ** 2).sum())(model)
        plain = eqx.filter_grad(lambda model: (jnp.vectorize(model)(BUILT).sum(1) ** 2).sum())(
            model
        )
        for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(plain), strict=True):
            close(actual, expected, 1e-4)

    def test_a_pytree_may_hold_arrays_that_it_does_not_read(self):
        def total(x, scale, unused):
            fn = jax.tree_util.Partial(
                lambda by, _, cell: by * cell, scale, (unused, jax.random.key(0))
            )
            return windows(x).map(fn).sum()

        found = jax.jit(jax.grad(total, (1, 2)))(X, jnp.float32(2), X)
        close(found[0], BUILT.sum())
        assert not found[1].any()

    def test_it_may_loop_and_branch(self):
        def root(cell):
            newton = jax.lax.fori_loop(0, 9, lambda _, y: (y + abs(cell) / y) / 2, abs(cell))
            return jax.lax.cond(cell > 0, lambda: newton, lambda: cell)

        close(windows().map(root).sum(1), np.where(BUILT > 0, abs(BUILT) ** 0.5, BUILT).sum(1))
        slopes = np.where(X > 0, 0.5 / abs(X) ** 0.5, 1) * [1, 2, 3, 3, 3, 3, 2, 1]
        close(jax.grad(lambda x: windows(x).map(root).sum())(X), slopes)

    def test_it_is_not_kept_alive(self):
        class Model:
            def __call__(self, cell):
                return jax.nn.relu(cell)

        model = Model()
        alive = weakref.ref(model)
        equal(windows().map(model).sum(1), np.maximum(BUILT, 0).sum(1))
        del model
        gc.collect()
        assert alive() is None


class TestManyPicks:
    """These pick more cells than the array has, so are taken in blocks."""

    rng = np.random.default_rng(0)
    x = rng.integers(-9, 9, 3001).astype(np.float32)
    places, again = rng.integers(-3001, 3001, 1403), rng.integers(0, 1403, (2, 700))
    steps = {  # noqa: RUF012
        "as it is": lambda w, again: w,
        "flipped and sliced": lambda w, again: w[::-1, 3::2],
        "picked again": lambda w, again: w[again],
        "one cell of each": lambda w, again: w[again[0], again[1] % 101][:, None],
    }

    @pytest.mark.parametrize("step", steps)
    @pytest.mark.parametrize("axis", [0, -1, None])
    def test_values_and_gradients(self, step, axis):
        def ours(x):
            w = js.view(x).unfold(0, 101, **EDGE)[jnp.asarray(self.places)]
            w = self.steps[step](w, jnp.asarray(self.again))
            return w.sum(axis) + (w**2).sum(axis) / 2

        cells = ref.unfold(ref.cells(self.x.shape), 0, 101, **EDGE)[self.places]
        cells = self.steps[step](cells, self.again)
        out, pull = jax.vjp(ours, self.x)
        equal(out, (self.x[cells] + self.x[cells] ** 2 / 2).sum(axis, float))
        equal(pull(jnp.ones_like(out))[0], ref.scatter(self.x.shape, cells, 1 + self.x[cells]))

    def test_an_index_out_of_range(self):
        places = np.where(self.places % 7 == 0, 5000, self.places % 2901)
        expected = ref.unfold(self.x, 0, 101).max(1)[places % 2901]
        found = windows(self.x, 101)[jnp.asarray(places)].max(1)
        equal(found, np.where(places == 5000, np.nan, expected))

    def test_padding_after_the_pick(self):
        found = windows(self.x, 101)[self.places % 2901].unfold(0, 3, padding=1).sum((1, 2))
        built = ref.unfold(self.x, 0, 101)[self.places % 2901]
        equal(found, ref.unfold(built, 0, 3, padding=1).sum((1, 2)))


class TestEinsum:
    def test_a_computed_operand(self):
        weights, x = jnp.float32([[1, 2], [3, 4], [5, 6]]), jnp.arange(80.0) / 80
        ours = lambda x: js.einsum("nt,to->on", exp(windows(x)), weights)  # noqa: E731
        plain = lambda x: jnp.einsum("nt,to->on", exp(js.unfold(x, 0, 3)), weights)  # noqa: E731
        for actual, expected in zip(with_gradient(ours)(x), with_gradient(plain)(x), strict=True):
            close(actual, expected)

    def test_it_may_be_added(self):
        expected = X + ref.scatter(X.shape, ref.unfold(ref.cells(X.shape), 0, 3), BUILT + 1)
        equal(windows().add_einsum("nt->nt", windows() + 1), expected)

    @pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex64, jnp.bfloat16])
    def test_it_is_added_through_padding_with_no_building(self, dtype):
        def spread(x, taps):
            w = js.view(x).unfold(0, len(taps), padding="same", pad_mode="reflect")
            return w.add_einsum("nt,t->nt", w * w, taps)

        x, taps = np.arange(40) % 3 - 1, np.arange(9) % 2
        cells = ref.unfold(ref.cells(x.shape), 0, 9, padding="same", pad_mode="reflect")
        found = spread(jnp.asarray(x, dtype), jnp.asarray(taps, dtype))
        assert found.dtype == dtype
        equal(found, x + ref.scatter(x.shape, cells, x[cells] ** 2 * taps))
        if dtype == np.float32:
            check_scratch(spread, floats(2**16), floats(301), forward=4, backward=8)

    @pytest.mark.parametrize("x64", [False, True])
    @pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32, jnp.int4, int])
    @pytest.mark.parametrize("chain", ["edge", "picked", "windows of windows"])
    def test_votes_are_added_to_integers(self, chain, dtype, x64):
        def through(x):
            w = js.view(x).unfold(0, 60, padding="same", pad_mode="edge")
            if chain == "picked":
                return w[np.arange(5000) % 2999]
            return w if chain == "edge" else w.unfold(0, 3, padding=1)

        def vote(counts, x):
            votes = through(x) > 0
            return through(counts).add_einsum("...->...", votes.astype(counts.dtype) * 3)

        x = np.random.default_rng(0).normal(size=4096).astype(np.float32)
        cells = np.asarray(through(np.arange(1, 4097)).get())  # where 0 is padding
        counted = np.bincount(cells.ravel(), minlength=4097)[1:]
        with jax.enable_x64(x64):
            counts = jnp.full(4096, 1) if dtype is int else jnp.ones(4096, dtype)
            found = jax.jit(vote)(counts, x)
            assert jax.typeof(found) == jax.typeof(counts)
            equal(found, (1 + 3 * counted * (x > 0)).astype(counts.dtype))
            if chain == "edge" and dtype != jnp.int4:  # which has no bound on scratch
                memory = jax.jit(vote).lower(counts, x).compile().memory_analysis()
                assert memory.temp_size_in_bytes <= 4 * (2 * counts.nbytes + x.nbytes)

    def test_dtypes_that_jnp_cannot_multiply_are_named(self):
        with jax.numpy_dtype_promotion("standard"):
            weak, narrow = (windows() > 0) * 3, jnp.ones(3, np.uint16)
            with pytest.raises(TypeError, match="cannot multiply int32, uint16"):
                js.einsum("it,u->iu", weak, narrow)


TABLE = np.float32([1, 2, 3])
OF_TABLES = {
    "lookup": lambda table, v: v * table[(v > 0).astype(int)],
    "where": lambda table, v: jnp.where(v > 0, table * v, -table).sum(),
    "scalar": lambda table, v: jnp.exp(-abs(v * table[0])) + jax.nn.relu(v),
    "matrix": lambda table, v: jnp.tanh(table * v) @ jnp.outer(table, table) @ table,
    "branch": lambda table, v: jax.lax.cond(v > 0, lambda: v * table[0], lambda: table[1]),
    "loop": lambda table, v: jax.lax.scan(lambda y, t: (y * v + t, None), table[0], table)[0],
    "nested": lambda table, v: jax.jit(lambda t: (TABLE * t[0] * v).sum())(table),
    "solve": lambda table, v: jnp.linalg.solve(jnp.diag(table**2 + 1), table * v).sum(),
    "checkpoint": lambda table, v: jax.checkpoint(lambda t: jnp.sin(t * v).sum())(table),
}


class TestOnMeshes:
    x = np.random.default_rng(0).normal(size=(64, 12)).astype(np.float32)

    @pytest.mark.parametrize("kind", ["Auto", "Explicit"])
    @pytest.mark.parametrize("size", [3, 9])
    @pytest.mark.parametrize("name", ["bilateral", "mean", "max", "logsumexp", "prod", "closure"])
    def test_only_edges_are_exchanged(self, kind, size, name):
        def fn(x, scale):
            if name == "bilateral":
                return bilateral(x, (size, 9), scale)
            w = js.view(x).unfold((0, 1), (size, 9), padding="same")
            if name == "closure":
                return w.map(lambda cell: jnp.exp(cell / scale)).sum((2, 3))
            return getattr((w - x[..., None, None]) / 9 + 1, name)((2, 3))

        grid = mesh(kind, (4,))
        args = place(self.x, grid, "a"), place(np.float32(2), grid)
        with jax.set_mesh(grid):
            compiled = with_gradient(fn).lower(*args).compile()
            found = compiled(*args)
        assert {name for name, _ in collectives(compiled)} == {"collective-permute"}
        for actual, expected in zip(found, with_gradient(fn)(self.x, np.float32(2)), strict=True):
            close(actual, expected, 1e-4)

    @pytest.mark.parametrize("kind", ["Auto", "Explicit"])
    def test_windows_that_fill_a_part_spread_no_nan(self, kind):
        def fn(x):
            return (js.view(x).unfold(0, 4) / js.view(x)[3:, :, None]).sum(2)

        split = place(self.x + 9, mesh(kind, (4,)), "a")
        close(with_gradient(fn)(split)[1], with_gradient(fn)(self.x + 9)[1])

    @pytest.mark.parametrize("kind", ["Auto", "Explicit"])
    def test_a_sum_of_all_sends_no_more_than_edges(self, kind):
        def loss(x):
            return abs(js.view(x).unfold(0, 5, padding="same") - x[..., None]).std()

        split = place(self.x, mesh(kind, (4,)), "a")
        compiled = with_gradient(loss).lower(split).compile()
        assert max(cells for _, cells in collectives(compiled)) <= 2 * 12
        close(
            compiled(split)[0],
            abs(ref.unfold(self.x, 0, 5, padding="same") - self.x[..., None]).std(),
        )

    @pytest.mark.parametrize("name", ["mean", "max", "prod", "logsumexp", "var", "argmin"])
    @pytest.mark.parametrize("axes", [0, (0, 2), None])
    def test_a_split_axis_is_reduced(self, name, axes):
        def fn(x):
            return getattr(js.view(x).unfold(0, 5, padding="same") / 99 + 1, name)(axes)

        close(fn(place(self.x, mesh("Auto", (4,)), "a")), fn(self.x))

    @pytest.mark.parametrize("kind", ["Auto", "Explicit"])
    def test_a_table_that_is_closed_over(self, kind):
        def loss(table, x):
            return windows(x).map(lambda cell: cell * table[(cell > 0).astype(int)]).sum()

        grid, built = mesh(kind, (4,)), ref.unfold(self.x, 0, 3)
        with jax.set_mesh(grid):
            found = jax.jit(jax.grad(loss))(
                place(np.float32([1, 2]), grid), place(self.x, grid, "a")
            )
        close(found, [built[built < 0].sum(), built[built > 0].sum()])

    @pytest.mark.parametrize("name", ["sum", "max"])
    def test_an_eager_gradient_for_a_table(self, name):
        def loss(table, x):
            looked_up = windows(x).map(lambda cell: cell * table[jnp.clip(cell.astype(int), 0, 2)])
            return getattr(looked_up, name)(2).sum()

        with jax.set_mesh(grid := mesh("Explicit", (4,))):
            found = jax.grad(loss)(place(TABLE, grid), place(self.x, grid))
        built = ref.unfold(self.x, 0, 3)
        entries = np.clip(built.astype(int), 0, 2)
        plain = jax.grad(lambda table: getattr(built * table[entries], name)(2).sum())
        close(found, plain(jnp.asarray(TABLE)), 1e-4)

    @pytest.mark.parametrize("axis", ["a", None])
    def test_blocks_exchange_only_edges(self, axis):
        def fn(x):
            w = js.view(x).unfold(1, 21, **EDGE)
            return w.map(lambda cell: jnp.polyval(TABLE, cell)).sum(-1) + (w / 9 + 1).prod(-1)

        x = np.random.default_rng(0).normal(size=(8, 512, 6)).astype(np.float32)
        split = place(x, mesh("Auto", (4,)), axis, None if axis else "a")
        compiled = with_gradient(fn).lower(split).compile()
        assert {name for name, _ in collectives(compiled)} <= {"collective-permute"}
        built = ref.unfold(x, 1, 21, **EDGE)
        close(compiled(split)[0], np.polyval(TABLE, built).sum(-1) + (built / 9 + 1).prod(-1))

    def test_a_table_under_shard_map_builds_no_windows(self):
        def fn(x, table):
            return _past(x, 301).map(lambda cell: cell * table[(cell > 0).astype(int)]).max(1)

        specs = {"in_specs": (jax.P("a"), jax.P()), "out_specs": jax.P("a")}
        each = jax.shard_map(fn, mesh=mesh("Auto", (2,)), **specs)
        check_scratch(each, floats(2**16), floats(2), forward=4, backward=8)

    @pytest.mark.parametrize("way", ["Explicit", "shard_map"])
    @pytest.mark.parametrize("name", ["pytree", *OF_TABLES])
    def test_the_arrays_of_a_function_never_build_windows(self, way, name):
        def with_a_rule(table, value):
            return jax.nn.relu(jnp.where(value > 0, table * value, -table)).sum()

        def fn(x, table):
            if name == "pytree":
                return _past(x, 101).map(jax.tree_util.Partial(with_a_rule, table)).sum(1)
            return _past(x, 101).map(lambda value: OF_TABLES[name](table, value)).sum(1)

        def own_table(x):
            return fn(x, x[:2])

        x = np.round(8 * np.resize(self.x, 2**14)) / 8  # whose long sums are exact
        grid = mesh("Explicit", (2,))
        if way == "Explicit":
            ours, twin, args = fn, fn, (place(x, grid, "a"), place(X[:2], grid))
        else:
            ours = jax.shard_map(own_table, mesh=grid, in_specs=jax.P("a"), out_specs=jax.P("a"))
            twin = lambda x: jax.vmap(own_table)(x.reshape(2, -1)).ravel()  # noqa: E731
            args = (place(x, grid, "a"),)
        with jax.set_mesh(grid):
            check_scratch(ours, *args, forward=4, backward=8)
            found = jax.jit(jax.grad(lambda xs: ours(*xs).mean()))(args)
        expected = jax.grad(lambda xs: twin(*xs).mean())(tuple(map(np.asarray, args)))
        for actual, wanted in zip(found, expected, strict=True):
            close(actual, wanted, 1e-4)

    @pytest.mark.parametrize("name", ["shared too", "collective"])
    def test_a_closure_that_varies(self, name):
        def each(x, shared):
            own = x[0, 0]
            if name == "collective":
                fn = lambda cell: cell * shared * jax.lax.psum(own * own, "a") + own  # noqa: E731
            else:
                fn = lambda cell: jnp.sin(cell * shared + own)  # noqa: E731
            return windows(x).map(fn).sum()[None]

        def by_vmap(x, shared):
            return jax.vmap(each, (0, None), axis_name="a")(x.reshape(2, 32, 12), shared)

        specs = {"in_specs": (jax.P("a"), jax.P()), "out_specs": jax.P("a")}
        found, expected = (
            jax.jit(jax.grad(lambda *args, fn=fn: fn(*args).sum(), (0, 1)))(self.x, X[2] / 9)
            for fn in (jax.shard_map(each, mesh=mesh("Auto", (2,)), **specs), by_vmap)
        )
        for actual, wanted in zip(found, expected, strict=True):
            close(actual, wanted, 1e-4)

    @pytest.mark.parametrize("closed_over", ["shared", "own", "table"])
    def test_shard_map(self, closed_over):
        def loss(x, scale):
            factor = {"shared": scale[0], "own": scale[0] * x[0, 0], "table": scale}[closed_over]
            w = windows(x).map(lambda cell: jax.nn.softplus(cell * factor.sum()))
            return (w * js.view(scale[1]).map(jnp.tanh)).prod(2).sum()[None]

        specs = {"in_specs": (jax.P("a"), jax.P()), "out_specs": jax.P("a")}
        each = jax.shard_map(loss, mesh=mesh("Auto", (2,)), **specs)
        halves = lambda x, scale: loss(x[:32], scale) + loss(x[32:], scale)  # noqa: E731
        gradients = [
            jax.jit(jax.grad(lambda *args, fn=fn: fn(*args).sum(), (0, 1)))(self.x, X[2:4] / 9)
            for fn in (each, halves)
        ]
        for actual, expected in zip(*gradients, strict=True):
            close(actual, expected)


def _edged(x, size):
    return js.view(x).unfold((0, 1), size, **EDGE)


COSTLY = {
    "bilateral": lambda x, k: bilateral(x, k),
    "dilation": lambda x, k: (_edged(x, k) + x[:k, :k]).max((2, 3)),
    "variance": lambda x, k: abs(_edged(x, k)).var((2, 3), where=_edged(x, k) > 0),
    "logsumexp": lambda x, k: (_edged(x, k) * x[..., None, None]).logsumexp((2, 3)),
    "product": lambda x, k: (_edged(x, k) + 1).prod((2, 3)),
    "table": lambda x, k: _edged(x, k).map(lambda c: jnp.polyval(TABLE, c)).mean((2, 3)),
    "for each tap": lambda x, k: abs(_edged(x, k) - x[..., None, None]).sum((0, 1)),
    "einsum": lambda x, k: js.einsum("hwij,hwij->hw", exp(_edged(x, k)), _edged(x, k)),
}


@pytest.mark.parametrize("size", [3, 8, 21])
@pytest.mark.parametrize("name", COSTLY)
def test_scratch(name, size):
    x = floats(4096, 4096)  # so large that the spare bytes hide nothing
    check_scratch(lambda x: COSTLY[name](x, size), x, forward=4, backward=8, spare=2**24)


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize(
    "fn", [jnp.sinc, jnp.i0, jax.nn.silu, jax.nn.gelu, jax.nn.mish, lambda v: jnp.hypot(v, 1.0)]
)
def test_scratch_of_a_costly_function(fn, size):
    def summed(x):
        return (_edged(x, size) - x[..., None, None]).map(fn).sum((2, 3))

    check_scratch(summed, floats(256, 256), forward=4, backward=8)


def test_the_gradient_of_a_softmax_is_a_program_of_moderate_size():
    def loss(x, temperature, bias):
        w = js.view(x).unfold((0, 1), 8, padding="same", fill_value=np.nan)
        scores, present = -abs(w - x[..., None, None]) / temperature + bias, ~w.map(jnp.isnan)
        weights = exp(scores - scores.logsumexp((2, 3), keepdims=True, where=present))
        return ((weights * w).sum((2, 3), where=present) ** 2).sum()

    gradient = jax.jit(jax.grad(loss, (0, 1, 2))).lower(floats(512, 512), floats(), floats(8, 8))
    assert gradient.compile().as_text().count(" = ") < 15_000


@pytest.mark.parametrize("size", [3, 8])
def test_sums_that_share_their_weights_do_not_store_them(size):
    def guided(guide, *images):
        k = exp(_edged(guide, size) - guide[..., None, None])
        return jnp.stack([(k * _edged(image, size)).sum((2, 3)) for image in images])

    check_scratch(guided, *[floats(256, 256)] * 4, forward=4, backward=8)


def _past(x, size):
    return js.view(x).unfold(0, size, padding="causal")


LONG = {
    "a series": lambda x, k: _past(x, k).map(jax.lax.lgamma).sum(1),
    "differences": lambda x, k: abs(_past(x, k) - x[:, None]).sum(1),
    "variance": lambda x, k: abs(_past(x, k)).var(1),
    "a mean with gaps": lambda x, k: (_past(x, k) - x[:, None]).mean(1, where=_past(x, k) > 0),
    "logsumexp": lambda x, k: (_past(x, k) - x[:, None]).logsumexp(1, where=_past(x, k) > 0),
    "with gaps": lambda x, k: (_past(x, k) - x[:, None]).var(1, where=_past(x, k) > 0),
}


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("size", [9, 1001])
@pytest.mark.parametrize("name", LONG)
def test_scratch_along_one_axis(name, size, dtype):
    x = jax.ShapeDtypeStruct((2**24,), dtype)
    check_scratch(lambda x: LONG[name](x, size), x, forward=4, backward=8)


def test_a_large_reduction_in_blocks_equals_that_of_each_row():
    def variances(x):
        w = js.view(x).unfold(-1, 65, padding="causal")
        return (w - x[..., None]).var(-1, where=w > -1)

    x = normal(2, 2**18 + 3)  # both rows together have enough results for blocks
    found = with_gradients(variances)(x)
    by_rows = with_gradients(lambda rows: jax.lax.map(variances, rows))(x)
    for ours, right in zip(found, by_rows, strict=True):
        close(ours, right, 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("size", [9, 1001])
@pytest.mark.parametrize("use", [lambda w, x: w.max(1), lambda w, x: abs(w - x[:, None]).sum(1)])
def test_scratch_of_picked_windows(use, size, dtype):
    x, places = (jax.ShapeDtypeStruct((2**18,), one) for one in (dtype, np.int32))
    check_scratch(lambda x, at: use(_past(x, size)[at], x), x, places, forward=4, backward=8)


@pytest.mark.parametrize("size", [3, 7, 15])
def test_scratch_of_a_convolution_of_a_computed_view(size):
    def convolved(x, kernel):
        return js.einsum("hwcij,ijco->hwo", _edged(x, size).map(jax.nn.relu), kernel)

    check_scratch(
        convolved, floats(128, 128, 32), floats(size, size, 32, 32), forward=4, backward=8
    )


def test_an_eager_loop_over_numbers_compiles_once():
    def use(n):
        return ((windows() - n / 2) ** 2)[n].map(jnp.add, n * 1.5).sum(where=windows()[n] > -n / 2)

    use(3)
    with compiles.counted() as count:
        found = [use(n) for n in (1, 2)]
    assert count() == 0
    close(found[1], ((BUILT[2] - 1) ** 2 + 3)[BUILT[2] > -1].sum())


@pytest.mark.parametrize(
    ("use", "kind", "words"),
    [
        (lambda w: bool(w > 0), TypeError, r"v\.any\(\) or v\.all\(\)"),
        (lambda w: jnp.exp(w), TypeError, r"v\.map\(fn\)"),
        (lambda w: w.exp(), AttributeError, r"no method exp.*v\.map\(fn\)"),
        (lambda w: w @ w.T, TypeError, "js.einsum"),
        (lambda w: w - X[:6], ValueError, r"\(6, 3\), \(6,\) do not broadcast.*x\[\.\.\., None\]"),
        (lambda w: w + "one", TypeError, "other='one' is not an array"),
        (lambda w: w + jax.random.key(0), TypeError, "needs numbers"),
        (lambda w: w.map(jax.nn.softmax), ValueError, "one element at a time.*map_windows"),
        (lambda w: w.map(3), TypeError, "fn=3 must be a function"),
        (lambda w: w.map(lambda c: (c, c)), TypeError, "one scalar for each element"),
        (lambda w: w.map(lambda c: c * X), TypeError, r"the shape \[8\]"),
        (lambda w: w.astype("text"), TypeError, "dtype='text'"),
        (lambda w: w.sum(where=w), TypeError, "must hold booleans"),
        (lambda w: w.sum(where=X > 0), ValueError, "must broadcast to"),
        (lambda w: w[:0].argmax(0), ValueError, "empty axis"),
        (lambda w: (w + 1).add(1), TypeError, "cannot be written through"),
        (lambda w: (w + 1).T.reshape(-1).set(1), TypeError, "cannot be written through"),
        (lambda w: w[:1].set(w[:1] + 1), TypeError, r"\.get\(\)"),
        (lambda w: (w + 1).strides, ValueError, "a computed view has none"),
        (lambda w: len(w[0, 0]), TypeError, "no length"),
    ],
)
def test_errors_say_what_to_write(use, kind, words):
    with pytest.raises(kind, match=words):
        use(windows())


def test_symbolic_sizes():
    def fn(x):
        w = js.view(x).unfold(0, 3, **EDGE) - x[:, None]
        return w.mean(0), w.argmax(), w.var(1), jax.grad(lambda y: (windows(y) ** 2).max())(x)

    (n,) = jax.export.symbolic_shape("n", constraints=["n >= 3"])
    exported = jax.export.export(jax.jit(fn))(jax.ShapeDtypeStruct((n,), np.float32))
    built = ref.unfold(X, 0, 3, **EDGE) - X[:, None]
    expected = built.mean(0), built.argmax(), built.var(1), 18 * (X == 9)
    for actual, wanted in zip(exported.call(X), expected, strict=True):
        close(actual, wanted)
