"""The formulations that only a GPU gets, run on the CPU against NumPy.

`make gpu-programs` reads what the GPU's compiler makes of them, but cannot run them.
"""

import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from contraction import test_cliffs, test_einsum, test_precision
from every_op import test_dtypes
from meshes import with_gradient
from rolling import test_statistics
from table import close, equal, over
from views import test_arithmetic, test_views
from windows import test_windows

import jaxshape as js
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax import lowering
from jaxshape._tiles.kernels.order import numbers_at
from jaxshape._tiles.plan.order import tile_order
from jaxshape._tiles.types import Blend


@pytest.fixture(autouse=True, scope="module")
def _lower_as_for_a_gpu():
    """`lower_by` looks `Target` up as it lowers, so every kernel here is told that it has a GPU."""
    real = lowering.Target
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lowering, "Target", lambda _, local: real("gpu", local))
        jax.clear_caches()
        yield
    jax.clear_caches()


def test_the_forms_are_indeed_a_gpus():
    lowered = jax.jit(lambda x: js.reduce_windows(x, 0, 100, reduce="max")).lower(np.ones(500, "f"))
    assert "tensor<101x4xf32>" in lowered.as_text()  # a middle for each of four phases


@over()
def test_the_table(op):
    x = op.sample()
    close(jax.jit(op.fn)(x), op.reference(x))


def test_a_computed_mask_is_decided_once():
    def mean(x):
        return js.reduce_windows(x, 0, 5, reduce="mean", where=x * x + 1 > 2)

    text = jax.jit(mean).lower(np.ones(50, "f")).as_text()
    assert re.search(r"(optimization_barrier|LayoutConstraint).*tensor<50xi1>", text)


def test_a_label_summed_alone_among_narrow_integers():
    x, y = np.full((2, 9, 1), 3, np.int8), np.full((2, 7, 50), 2, np.int8)
    summed = functools.partial(js.einsum, "bnct,bnc->bnt", js.view(x).unfold(1, 3), y)
    equal(summed(), np.full((2, 7, 3), 300).astype(np.int8))
    equal(summed(preferred_element_type="int32"), np.full((2, 7, 3), 300))


@pytest.mark.parametrize("step", [1, 1536])
@pytest.mark.parametrize(("dtype", "preferred"), test_precision.NARROW)
def test_narrow_products_add_widely(dtype, preferred, step):
    test_precision.test_narrow_products_add_widely(dtype, preferred, step)


def _check_product(subscripts, size, x, kernel, dtype):
    """The values and both gradients of a product over "same" windows of whole numbers."""

    def ours(x, kernel):
        return js.einsum(subscripts, js.view(x).unfold((1, 2), size, padding="same"), kernel)

    def expected(x, kernel):
        return np.einsum(subscripts, ref.unfold(x, (1, 2), size, padding="same"), kernel)

    rng = np.random.default_rng(0)
    x, dx, kernel, dkernel = (rng.integers(-2, 3, shape) for shape in (x, x, kernel, kernel))
    args = x.astype(dtype), kernel.astype(dtype)
    out, pull = jax.vjp(ours, *args)
    equal(out, expected(x, kernel))
    cotangent = rng.integers(-2, 3, out.shape)
    for_x, for_kernel = pull(cotangent.astype(dtype))
    assert np.vdot(dx, for_x) == np.vdot(cotangent, expected(dx, kernel))
    assert np.vdot(dkernel, for_kernel) == np.vdot(cotangent, expected(x, dkernel))


@pytest.mark.parametrize("batch", [1, 3, 101])
def test_windows_built_in_blocks(batch):
    shapes = (batch, 11, 7, 5), (5, 5, 5, 2)
    _check_product("bhwcij,ijco->bhwo", 5, *shapes, np.complex64)


@pytest.mark.parametrize(
    ("subscripts", "kernel"),
    [("bhwcij,ijc->bhwc", (9, 9, 32)), ("bhwcij,ijco->bhwo", (9, 9, 2, 2))],
)
def test_a_filter_longer_than_the_images(subscripts, kernel):
    _check_product(subscripts, 9, (40, 4, 3, kernel[2]), kernel, np.float32)


def test_a_loop_over_blocks_adds_widely():
    def dense(x, kernel):  # a wider result makes it no convolution, and it is too large to build
        windows = js.view(x).unfold(0, 1001)
        return js.einsum("nct,tco->no", windows, kernel, preferred_element_type="float32")

    args = jnp.full((3000, 3), 3, jnp.bfloat16), jnp.ones((1001, 3, 2), jnp.bfloat16)
    equal(dense(*args), np.full((2000, 2), 3 * 3 * 1001))


def test_ties_share_the_gradient_of_a_maximum():
    test_windows.test_ties_share_the_gradient_of_a_maximum()


@pytest.mark.parametrize("windows", [(4, 1, 1), (2, 5, 1), (3, 4, 2), (40, 1, 1), (40, 4, 2)])
def test_negative_zero_stays_where_it_belongs(windows):
    test_dtypes.test_negative_zero_stays_where_it_belongs(*windows)


@pytest.mark.parametrize("seed", range(200, 260))
def test_random_contractions(seed):
    test_einsum.test_random_chains_and_subscripts(seed)


@pytest.mark.parametrize("seed", range(200, 240))
def test_flipped_windows(seed):
    test_einsum.test_flipped_windows_as_many_as_their_taps(seed)


@pytest.mark.parametrize("seed", range(200, 230))
def test_separable_filters(seed):
    test_cliffs.test_random_separable_filters(seed)


@pytest.mark.parametrize("seed", range(200, 220))
def test_random_writes(seed):
    test_einsum.test_random_writes(seed)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", ["wide", "long", "pixel", "correlation", "values"])
def test_a_nan_reaches_what_it_would_in_built_windows(name):
    # It is lowered for the CPU, which the fixture gives a GPU's forms. That test itself interprets
    # the ones that have groups, across which XLA:CPU would spread a NaN.
    test_einsum.test_a_nan_reaches_what_it_would_in_built_windows(name, "cpu")


@pytest.mark.parametrize("seed", range(200, 230))
def test_random_windows(seed):
    test_windows.test_unfold_and_its_gradient(seed)
    test_windows.test_fold(seed)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
def test_padding_with_copies(mode):
    x = np.random.default_rng(0).normal(size=(2, 5)).astype(np.float32)
    expected = np.pad(x, [(0, 0), (4, 3)], mode)
    equal(js.view(x).unfold(1, 1, padding=(4, 3), pad_mode=mode).sum(-1), expected)


@pytest.mark.parametrize("seed", range(200, 220))
def test_random_views(seed):
    test_views.test_random_chains(seed)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("channels", [3, 40])
def test_a_correlation_with_channels_first(channels, dtype):
    x, y = np.random.default_rng(0).integers(-2, 3, (2, 2, channels, 9, 8))
    windows = js.view(jnp.asarray(x, dtype)).unfold((2, 3), 3, padding="same")
    expected = np.einsum("bchwij,bchw->bhwij", ref.unfold(x, (2, 3), 3, padding="same"), y)
    equal(js.einsum("bchwij,bchw->bhwij", windows, jnp.asarray(y, dtype)), expected)


LONG = [  # the array's shape, and its windows
    ((2, 190), (1, 33)),
    ((301, 2), (0, 150)),
    ((3, 59), (1, 36)),
    ((45, 52), ((0, 1), (34, 35))),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("shape", "args"), LONG)
@pytest.mark.parametrize("name", ["sum", "mean", "max", "var", "cov"])
@pytest.mark.parametrize("gaps", [False, True])
def test_long_windows_and_their_gradients(gaps, name, shape, args):
    rng = np.random.default_rng(0)
    x, y, direction = rng.normal(size=(3, *shape))
    keep = rng.random(shape) < 0.7 if gaps else True
    x = np.where(keep, x, np.nan)

    def ours(x):
        given = (x, y) if name == "cov" else x
        return js.reduce_windows(given, *args, reduce=name, where=keep if gaps else None)

    def expected(x):
        return test_statistics.expected(name, x, y, keep, args, {})

    @jax.jit
    def both(x, cotangent):
        out, pull = jax.vjp(ours, x)
        return out, pull(cotangent)[0]

    cotangent = rng.normal(size=expected(x).shape)
    with jax.enable_x64():
        out, gradient = map(np.asarray, both(x, cotangent))
    close(out, expected(x))
    slope = (expected(x + 1e-7 * direction) - expected(x - 1e-7 * direction)) / 2e-7
    close(np.vdot(gradient, direction), np.vdot(slope, cotangent), 1e-4)


@pytest.mark.parametrize("size", [5, 33, 34, 35, 36, 250])
@pytest.mark.parametrize("gaps", [False, True])
def test_the_mean_of_equal_cells_is_their_value(gaps, size):
    values = np.random.default_rng(0).normal(size=(200, 1)).astype(np.float32)
    where = np.arange(300) % 3 > 0 if gaps else None
    out = js.reduce_windows(np.repeat(values, 300, 1), 1, size, reduce="mean", where=where)
    equal(out, np.broadcast_to(values, out.shape))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "var"])
def test_a_nan_touches_only_its_long_windows(name):
    x = np.ones(200, np.float32)
    x[[90, 199]] = np.nan
    out = js.reduce_windows(x, 0, 41, reduce=name)
    equal(np.isnan(out), np.isnan(ref.unfold(x, 0, 41)).any(-1))


@pytest.mark.parametrize("shape", [(7, 171, 111), (1, 623, 219), (2, 9, 9)])
def test_a_narrow_variance_in_pieces(shape):
    x = np.random.default_rng(0).integers(-9, 9, shape)
    windows = js.view(jnp.asarray(x, jnp.bfloat16)).unfold((1, 2), 3, (2, 1), padding="same")
    expected = ref.unfold(x, (1, 2), 3, (2, 1), padding="same").var((-2, -1))
    close(windows.var((-2, -1)).astype(np.float32), expected, 1e-2)


def test_the_gradient_of_a_band_under_vmap():
    cotangent = np.random.default_rng(0).integers(-9, 9, (4, 3, 5)).astype(np.float32)
    cells = np.diagonal(ref.unfold(ref.cells((6, 7)), 1, 3), 0, 0, 1)

    def band(x):
        return js.view(x).unfold(1, 3).diagonal(0, 0, 1).get()

    gradients = jax.vmap(jax.vjp(band, jnp.zeros((6, 7)))[1])(cotangent)[0]
    equal(gradients, np.stack([ref.scatter((6, 7), cells, g) for g in cotangent]))


def test_rolling_neighbours_by_different_shifts():
    x, shifts = np.arange(24.0).reshape(2, 4, 3), np.array([[1, -6, 0], [3, 2, 9]])
    expected = ref.roll_along_axis(x, shifts, 1)
    equal(js.roll_along_axis(x, shifts, 1), expected)


class TestStatisticsOfFormulas(test_arithmetic.TestStatistics):
    """A GPU reduces each in one fused kernel."""


@pytest.mark.parametrize("name", ["mean", "var", "argmin"])
@pytest.mark.parametrize("size", [(3, 5), (9, 4)])
def test_a_formula_over_rows_and_columns(name, size):
    x = np.random.default_rng(0).integers(-99, 99, (12, 11))
    expected = abs(ref.unfold(x, (0, 1), size)).reshape(13 - size[0], 12 - size[1], -1)
    found = getattr(abs(js.view(x.astype(np.float32)).unfold((0, 1), size)), name)((2, 3))
    close(found, getattr(expected, name)(-1), 1e-6)


@pytest.mark.parametrize("seed", range(36))
def test_tiles_are_blended_in_groups(seed):
    """The function's results differ from tile to tile, so each must land once, in its own place."""
    rng = np.random.default_rng(23_000 + seed)
    rank = 1 + seed % 3
    axes, size = tuple(range(1, rank + 1)), 2 * int(rng.integers(2, 4))
    step = int(rng.integers(1, size - 1)) if rank < 3 else size - 2
    steps = rng.integers(3, [40, 12, 7][rank - 1], rank)
    lengths = size + step * steps + rng.integers(2, size=rank)  # so the last may be shifted
    x = rng.normal(size=(2, *lengths)).astype(np.float32)
    kind, batch = rng.choice(["none", "linear", "array", "crop"]), int(rng.integers(2, 40))
    row = np.minimum(np.arange(size) + 1, size - np.arange(size)).astype(np.float32)
    weights = functools.reduce(np.multiply.outer, [row ** (kind != "none")] * rank)
    options = {"none": {}, "linear": {"weights": "linear"}, "array": {"weights": weights}}
    options["crop"], step = {"crop": 1}, size - 2 if kind == "crop" else step

    def ours(x, batch):
        def fn(tile):
            return tile * tile[(slice(None), *[slice(1)] * rank)]

        return js.map_tiles(fn, x, axes, size, step, batch_size=batch, **options[kind])

    out, pulled = with_gradient(functools.partial(ours, batch=batch))(x)
    one_by_one = with_gradient(functools.partial(ours, batch=1))(x)
    close(pulled, one_by_one[1], 1e-4)
    if kind == "crop":
        close(out, one_by_one[0])
        return
    tiles = ref.unfold(x, axes, size, step, tail="shift")
    tiles = tiles * tiles[(..., *[slice(1)] * rank)]
    blend = {"tail": "shift", "reduce": "mean", "weights": weights}
    close(out, ref.fold(tiles, x.shape, axes, size, step, **blend))


@pytest.mark.parametrize("seed", range(150))
def test_no_tiles_of_a_group_overlap(seed):
    rng = np.random.default_rng(24_000 + seed)
    axes = []
    for k in range(1 + seed % 3):
        count, step = int(rng.integers(1, 14)), int(rng.integers(2, 5))
        size, back = int(rng.integers(1, 10)), int(rng.integers(step)) * (count > 2)
        axes.append(Axis(k, (count - 1) * step - back + size, count, size, step, back=back))
    blend = Blend(Geometry(tuple(axes)), np.float32, "sums", (), (), ())
    total = math.prod(blend.geometry.counts)
    # The longest batch that is one group, since a group may start anywhere in the order.
    orders = (tile_order([blend], batch) for batch in range(1, total + 1))
    order = max(orders, key=lambda one: one.together)
    numbers = np.asarray(jax.jit(functools.partial(numbers_at, order))(jnp.arange(total)))
    equal(np.sort(numbers), np.arange(total))
    indices = np.unravel_index(numbers, blend.geometry.counts)
    starts = np.stack(indices, 1) * [axis.step for axis in axes]
    starts = np.minimum(starts, [axis.last for axis in axes])
    for distance in range(1, order.together):
        apart = abs(starts[distance:] - starts[:-distance]) >= blend.geometry.sizes
        assert apart.any(1).all()
