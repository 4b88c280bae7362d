"""Arithmetic on shared windows, which slides, against the same line on built windows."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from helpers import check_scratch, floats, normal, with_gradients
from meshes import collectives, mesh, place, with_gradient
from table import close, equal

import jaxshape as js


def apply(fn, w):
    return w.map(fn) if isinstance(w, js.View) else fn(w)


def method(name, w, axes, **where):
    if name == "logsumexp" and not isinstance(w, js.View):
        return jax.nn.logsumexp(w, axes, **where)
    return getattr(w, name)(axes, **where)


# Of the windows of two arrays, a scale for each row, and the axes of the taps.
LINES = {
    "mean of squares": lambda a, b, scale, taps: (a**2).mean(taps),
    "count": lambda a, b, scale, taps: (a > 1).sum(taps),
    "products": lambda a, b, scale, taps: (a * b).sum(taps),
    "logarithms": lambda a, b, scale, taps: apply(jnp.log, a * scale + 1).sum(taps),
    "largest": lambda a, b, scale, taps: abs(a - b).max(taps),
    "product": lambda a, b, scale, taps: (1 + a / 64).prod(taps),
    "logsumexp": lambda a, b, scale, taps: method("logsumexp", a * scale, taps),
    "masked sum": lambda a, b, scale, taps: (a / (b + 1)).sum(taps, where=b > 0.7),
    "variance": lambda a, b, scale, taps: (a * scale - b).var(taps),
}


def draw(seed):
    rng = np.random.default_rng(30_000 + seed)
    rank = 1 + seed % 2
    shape = (2, *map(int, rng.integers(14, 40 // rank, rank)))
    geometry = {
        "axis": tuple(range(1, 1 + rank)),
        "size": tuple(map(int, rng.integers(1, 5 if rank == 2 else 11, rank))),
        "step": tuple(map(int, rng.choice([1, 1, 2, 3, 5], rank))),
        "padding": str(rng.choice(["valid", "valid", "same", "causal"])),
        "pad_mode": str(rng.choice(["constant", "edge", "reflect", "wrap"])),
    }
    fits = [size <= 4 for size in geometry["size"]]
    geometry["dilation"] = tuple(int(rng.integers(1, 4)) if small else 1 for small in fits)
    x, y = rng.uniform(0.5, 2, (2, *shape)).astype(np.float32)
    is_shown = np.isin(ref.cells(shape), ref.unfold(ref.cells(shape) + 1, **geometry) - 1)
    x[~is_shown] = y[~is_shown] = np.nan
    return geometry, (x, y, np.float32([0.5, 2]).reshape(2, *(1,) * 2 * rank))


@pytest.mark.parametrize("seed", range(108))
def test_random_lines(seed):
    geometry, arrays = draw(seed)
    line = list(LINES.values())[seed % len(LINES)]
    taps = tuple(range(-len(geometry["axis"]), 0))

    def both(unfold):
        def fn(x, y, scale):
            return line(unfold(x), unfold(y), scale, taps)

        def pulled(*args):
            out, pull = jax.vjp(fn, *args)
            return (out, *pull(jnp.cos(out))) if out.dtype.kind == "f" else (out,)

        return jax.jit(pulled)

    given = arrays
    if seed % 4 == 0:
        grid = mesh("Auto", (2,))
        given = [place(x, grid, None, *["a"][: 1 - x.shape[1] % 2]) for x in arrays]
    found = both(lambda x: js.view(x).unfold(**geometry))(*given)
    for ours, right in zip(found, both(lambda x: js.unfold(x, **geometry))(*arrays), strict=True):
        assert not np.isnan(right).any()
        close(ours, right, 2e-4)


# Of the windows of two arrays, and a scale for all channels or for each.
SCALED = {
    "sum": lambda a, b, scale: (a * b * scale).sum(-1),
    "mean": lambda a, b, scale: ((a - scale) ** 2).mean(-1),
    "count": lambda a, b, scale: (a > scale).sum(-1),
    "masked": lambda a, b, scale: (a * a * scale).sum(-1, where=b > 1),
    "costly": lambda a, b, scale: apply(jnp.log, a * b * scale).var(-1),
    "with a table": lambda a, b, scale: apply(partial(jnp.polyval, TABLE), a * scale).sum(-1),
    "bare and masked": lambda a, b, scale: a.max(-1, where=b * scale > 0.1, **initial(a)),
}
# A size, a step and padding, on 21 cells. All but the first two leave a tail, or gaps.
GEOMETRIES = [
    (5, 2, 2),
    (4, 1, (0, 2)),
    (4, 3, (3, 0)),
    (5, 3, 0),
    (32, 16, (12, 0)),
    (3, 4, 2),
    (2, 7, (3, 4)),
    (4, 5, 0),
]
TABLE = np.float32([0.5, -1, 2])


def initial(w):
    return {} if isinstance(w, js.View) else {"initial": -np.inf}


@pytest.mark.parametrize("pad_mode", ["constant", "edge", "wrap"])
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
@pytest.mark.parametrize("scale", [0.75, [[[0.75], [0.5], [1.5]]]], ids=["one", "each"])
@pytest.mark.parametrize("name", SCALED)
def test_a_formula_meets_each_fill_and_no_hidden_cell(name, scale, geometry, pad_mode):
    size, step, padding = geometry
    options = {"padding": padding, "pad_mode": pad_mode}
    cells = ref.unfold(ref.cells((21,)), 0, size, step, fill_value=-1, **options)
    x, y = np.random.default_rng(0).uniform(0.5, 2, (2, 21, 3)).astype(np.float32)
    x[~np.isin(np.arange(21), cells)] = np.nan

    def lazy(x, fill):
        given = {"fill_value": fill} if pad_mode == "constant" else {}
        return js.view(x).unfold(0, size, step, **options, **given)

    def built(x, fill):
        return jnp.where(cells[..., None] < 0, fill, x[cells]).swapaxes(1, 2)

    def results(unfold):
        def fn(x, y, scale, fills):
            return SCALED[name](unfold(x, fills[0]), unfold(y, fills[1]), scale).astype(float)

        return jax.jit(with_gradients(fn))(x, y, jnp.float32(scale), jnp.float32([0.875, 1.25]))

    for ours, right in zip(results(lazy), results(built), strict=True):
        assert not np.isnan(right).any()
        close(ours, right, 1e-4)


@pytest.mark.parametrize("pad_mode", ["constant", "edge"])
def test_a_fill_that_no_window_shows_reaches_no_gradient(pad_mode):
    fill = {"fill_value": np.inf} if pad_mode == "constant" else {}

    def total(scale):  # of cells 0 to 2, and 4 to 6
        w = js.view(jnp.arange(8.0)).unfold(0, 3, padding=(0, 2), pad_mode=pad_mode, **fill)
        return (w[::4] * scale).map(jnp.square).sum()

    close(jax.grad(total)(1.0), 2 * (0 + 1 + 4 + 16 + 25 + 36))


@pytest.mark.parametrize("name", ["var", "std", "logsumexp", "mean", "prod"])
def test_a_cotangent_of_0_meets_a_nan_as_on_built_windows(name):
    x = jnp.array([1, 3, 2, 5, np.nan, 8, 9, 4, 7])
    built = jax.nn.logsumexp if name == "logsumexp" else getattr(jnp, name)

    def gradient(fn):  # of the first window alone
        return jax.grad(lambda y: fn(y)[0])(x)

    expected = gradient(lambda y: built(y[np.arange(7)[:, None] + np.arange(3)], -1))
    close(gradient(lambda y: getattr(js.view(y).unfold(0, 3), name)(-1)), expected)
    close(gradient(lambda y: getattr(js.view(y).unfold(0, 3) * 1, name)(-1)), expected)
    close(gradient(lambda y: js.reduce_windows(y, 0, 3, reduce=name)), expected)


@pytest.mark.parametrize(("size", "step"), [(3, 1), (11, 1), (12, 4), (18, 5), (9, 11)])
def test_a_nan_in_a_product_passes_zeros_as_on_built_windows(size, step):
    rng = np.random.default_rng(size)
    x = rng.choice(np.float32([-1, 0, 1, 2, np.nan]), (4, 60), p=[0.3, 0.1, 0.3, 0.25, 0.05])
    cells = ref.unfold(ref.cells((60,)), 0, size, step)
    cotangent = rng.integers(-1, 2, (4, len(cells))).astype(np.float32)

    def gradient(fn):
        return jax.jit(lambda y: jax.vjp(fn, y)[1](cotangent)[0])(x)

    expected = gradient(lambda y: y[:, cells].prod(-1))
    equal(gradient(lambda y: (js.view(y).unfold(1, size, step) * 1).prod(-1)), expected)
    equal(gradient(lambda y: js.reduce_windows(y, 1, size, step, reduce="prod")), expected)


def test_the_gradient_of_a_narrow_fill_adds_up_widely():
    def total(fill):
        w = js.view(jnp.ones((600, 4), jnp.bfloat16)).unfold(1, 3, padding=1, fill_value=fill)
        return (w * w).sum(-1).astype(jnp.float32).sum()

    assert jax.grad(total)(jnp.bfloat16(1)) == 600 * 2 * 2  # in bfloat16, 256 + 1 is 256


def test_a_window_with_too_few_elements_has_no_tangent():
    def variances(x):
        return js.reduce_windows(x, 0, 3, reduce="var", padding="causal", min_count=3)

    _, tangent = jax.jvp(variances, (jnp.float32([0, 0, 3]),), (jnp.float32([0, 0, 1]),))
    close(tangent, [0, 0, 4 / 3])


def test_a_linear_formula_transposes_across_gaps():
    def sums(x):
        return (js.view(x).unfold(0, 2, 3, padding=(1, 0)) * 2).sum(-1)

    (found,) = jax.linear_transpose(sums, jnp.zeros(8))(jnp.float32([1, 10, 100]))
    equal(found, [2, 0, 20, 20, 0, 200, 200, 0])


SPELLINGS = {
    "(w**2).mean": lambda w, v: (w**2).mean(-1),
    "(w > 0).sum": lambda w, v: (w > 0).sum(-1),
    "(a * b).sum": lambda w, v: (w * v).sum(-1),
    "einsum": lambda w, v: js.einsum("bnt->bn", abs(w)),
    "a scale for each row": lambda w, v: (w * np.float32([1, 2])[:, None, None]).max(-1),
    "argmax": lambda w, v: w.argmax(-1, where=v > 0),
    "prod": lambda w, v: w.prod(-1),
    "logsumexp": lambda w, v: w.logsumexp(-1),
    "std": lambda w, v: w.std(-1, where=~w.map(jnp.isnan)),
    "flipped": lambda w, v: abs(w).flip(-1).max(-1),
    "a table": lambda w, v: w.map(lambda cell: jnp.arange(3.0)[cell.astype(int)]).sum(-1),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_work_hardly_grows_with_the_window(name):
    def work(size):
        def fn(x, y):
            # The second has the same windows, though its strides differ.
            arrays = js.view(x), js.view(y)[:, ::2]
            return SPELLINGS[name](*(one.unfold(1, size, padding="same") for one in arrays))

        compiled = jax.jit(fn).lower(floats(2, 50_000), floats(2, 100_000)).compile()
        assert " while(" not in compiled.as_text()  # whose trips would not be counted
        return compiled.cost_analysis()["flops"]

    assert work(4096) < 3 * work(64)


@pytest.mark.parametrize("result", ["bn", "nb", "tb", "tnb", "nbt"])
def test_an_einsum_has_its_labels_in_the_order_asked_for(result):
    x = normal(30, 34)
    found = js.einsum(f"bnt->{result}", abs(js.view(x).unfold(1, 5)))
    close(found, np.einsum(f"bnt->{result}", abs(ref.unfold(x, 1, 5))))


@pytest.mark.parametrize(("size", "step"), [(2998, 1), (11993, 1), (11993, 2)])
def test_windows_of_awkward_sizes_keep_few_passes(size, step):
    def fn(x):
        return js.view(x).unfold(0, size, step).var(-1)

    check_scratch(fn, floats(10**6), forward=4, backward=8)


def test_nor_at_a_step_that_no_pass_can_shorten():
    program = jax.jit(lambda x: js.view(x).unfold(0, 11993, 11).var(-1)).lower(floats(10**6))
    memory = program.compile().memory_analysis()
    arrays = memory.argument_size_in_bytes + memory.output_size_in_bytes
    assert memory.temp_size_in_bytes <= 4 * arrays


def test_an_outer_product_is_not_built():
    def fn(x, y):
        return (js.view(x).unfold(0, 3)[:, None] * y[:, None]).max((1, 2))

    compiled = jax.jit(fn).lower(floats(4096), floats(4096)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4096 * 4096


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_windows_that_only_fill_a_part_reach_no_gradient(kind):
    x = np.random.default_rng(0).uniform(1, 2, 1024).astype(np.float32)
    x[-1] = 0  # which no window shows

    def line(w):
        return apply(jnp.log, w).sum(-1)

    placed = place(x, mesh(kind, (4,)), "a")
    found = with_gradient(lambda y: line(js.view(y).unfold(0, 21, 2)))(placed)
    built = with_gradient(lambda y: line(js.unfold(y, 0, 21, 2)))(x)
    for ours, right in zip(found, built, strict=True):
        close(ours, right, 1e-4)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_gain_for_each_row_holds_in_the_padding_on_a_mesh(kind):
    x, gains = normal(3, 64), np.float32([0.5, 2, 3])[:, None, None]
    options = {"padding": "same", "fill_value": 1.5}

    def fn(y):
        return ((js.view(y).unfold(1, 7, **options) * gains) ** 2).sum(-1)

    found = jax.jit(fn)(place(x, mesh(kind, (4,)), None, "a"))
    close(found, ((ref.unfold(x, 1, 7, **options) * gains) ** 2).sum(-1), 1e-4)


def test_devices_share_windows_that_are_fewer_than_their_cells():
    def fn(y):
        return (js.view(y).unfold(0, 400, 160, padding=120) ** 2).sum(-1)

    x = normal(160 * 64)
    compiled = jax.jit(fn).lower(place(x, mesh("Auto", (4,)), "a")).compile()
    assert max(cells for _, cells in collectives(compiled)) <= 400
    expected = (ref.unfold(x, 0, 400, 160, padding=120) ** 2).sum(-1)
    close(compiled(place(x, mesh("Auto", (4,)), "a")), expected, 1e-4)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_devices_exchange_only_edges(kind):
    def fn(y):
        w = js.view(y).unfold(0, 21, padding="same")
        return (w**2).mean(-1, where=w > 0)

    x = place(normal(4096), mesh(kind, (4,)), "a")
    sent = collectives(with_gradient(fn).lower(x).compile())
    assert {name for name, _ in sent} == {"collective-permute"}
    assert max(cells for _, cells in sent) <= 21


@pytest.mark.parametrize("name", ["argmax", "argmin", "median"])
@pytest.mark.parametrize(
    "step",
    [
        lambda w: w,
        lambda w: w[..., ::-1],
        lambda w: w[:, ::-1, :, ::-1],
        lambda w: w.swapaxes(2, 3),
        lambda w: w[..., :1].broadcast_to(w.shape) if isinstance(w, js.View) else w[..., [0] * 4],
    ],
)
def test_places_and_ties_follow_the_view(name, step):
    x = np.random.default_rng(0).integers(0, 4, (9, 10)).astype(np.float32)
    built = step(ref.unfold(x, (0, 1), (3, 4)))
    view = step(js.view(x).unfold((0, 1), (3, 4)))
    equal(getattr(-view, name)((2, 3)), getattr(np, name)(-built.reshape(7, 7, -1), -1))
    equal(getattr(view, name)(), getattr(np, name)(built))


@pytest.mark.parametrize("method", ["linear", "midpoint", "lower", "higher", "nearest"])
def test_a_quantile_of_deviations_from_the_centre(method):
    x = normal(40)
    x[7] = np.nan
    found = abs(js.view(x).unfold(0, 6) - x[:35, None]).quantile(0.7, 1, method=method)
    close(found, np.quantile(abs(ref.unfold(x, 0, 6) - x[:35, None]), 0.7, 1, method=method))


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda w: w.quantile(1.5, 1), ValueError, "view.quantile: q=1.5 is out of range"),
        (lambda w: w.quantile([0.1, 0.9], 1), TypeError, "must be one number"),
        (lambda w: w.median(1, method="closest"), ValueError, "is not one of 'linear'"),
        (lambda w: w.astype(complex).median(1), TypeError, "needs real numbers"),
        (lambda w: w[:, :0].median(1), ValueError, "empty axis, which has no median"),
    ],
)
def test_errors(call, kind, words):
    with pytest.raises(kind, match=words):
        call(js.view(jnp.ones(5)).unfold(0, 3))
