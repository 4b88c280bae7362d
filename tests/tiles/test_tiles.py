"""Tiled inference: several arrays, scales, margins and meshes."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from jax import lax
from meshes import mesh, place, with_gradient
from table import close, equal

import jaxshape as js

RNG = np.random.default_rng(0)
KERNELS = RNG.normal(size=(2, 3, 3, 2, 2)).astype(np.float32)
IMAGE = RNG.normal(size=(1, 38, 46, 2)).astype(np.float32)


def network(x, kernels, padding="SAME"):
    """Two layers, which reach two cells."""
    for kernel in kernels:
        x = jnp.tanh(
            lax.conv_general_dilated(
                x, kernel, (1, 1), padding, None, None, ("NHWC", "HWIO", "NHWC")
            )
        )
    return x


def pyramid(x, kernels):
    y = network(x, kernels)
    return {"same": y, "fine": y.repeat(3, 1).repeat(2, 2), "coarse": y[:, ::2, ::2, 0]}


@pytest.mark.parametrize(
    ("fn", "size", "step", "crop"),
    [
        (network, 16, 12, 2),
        (pyramid, (16, 12), (8, 6), (4, 2)),
        (lambda x, k: network(x, k, "VALID"), 16, 12, 2),
        (lambda x, k: network(x, k, "VALID").repeat(2, 2), 8, 2, 3),
        (lambda x, k: network(x, k, "VALID"), (64, 16), 12, 2),
    ],
)
@pytest.mark.parametrize("weights", [None, "gaussian"])
def test_with_its_reach_cropped_a_network_gives_what_it_does_whole(fn, size, step, crop, weights):
    def tiled(x, kernels):
        return js.map_tiles(
            fn, x, (1, 2), size, step, crop=crop, weights=weights, args=(kernels,), batch_size=3
        )

    def both(f):
        out, pull = jax.vjp(f, IMAGE, KERNELS)
        return out, pull(out)

    ours, whole = jax.jit(lambda: (both(tiled), both(fn)))()
    jax.tree.map(lambda a, b: close(a, b, 1e-5 * (1 + np.abs(b).max())), ours, whole)
    shapes = js.shapes.map_tiles(fn, IMAGE.shape, (1, 2), size, step, crop=crop, args=(KERNELS,))
    assert shapes == jax.tree.map(np.shape, whole[0])


def test_padding_gives_a_valid_network_its_border_back():
    def valid(x):
        return network(x, KERNELS, "VALID")

    out = js.map_tiles(valid, IMAGE, (1, 2), 16, 12, crop=2, padding=2, pad_mode="reflect")
    close(out, valid(np.pad(IMAGE, ((0, 0), (2, 2), (2, 2), (0, 0)), "reflect")))


def test_a_network_of_one_fixed_size_may_cut_its_margin():
    out = js.map_tiles(lambda t: t.reshape(10)[2:-2], jnp.arange(23.0), 0, 10, 6, crop=2)
    equal(out, np.arange(2, 21))


def test_a_new_leading_axis_is_not_read_as_a_scale():
    with pytest.raises(ValueError, match="must keep axis 1 in its place"):
        js.map_tiles(lambda t: jnp.stack([t] * 4), jnp.ones((2, 40)), -1, 8, 4)


def test_swapped_axes_are_not_read_as_scales():
    with pytest.raises(ValueError, match="must keep axis 0 in its place"):
        js.map_tiles(jnp.transpose, jnp.ones((8, 16)), (0, 1), (4, 8), (4, 8))


def test_a_network_may_insist_on_square_tiles():
    def fn(t):
        return (t + 0 * t.T)[1:-1, 1:-1]

    x = jnp.arange(196.0).reshape(14, 14)
    equal(js.map_tiles(fn, x, (0, 1), 8, 4, crop=2), fn(x))


@pytest.mark.parametrize("fn", [lambda t: t[:-2:2] + t[2::2], lambda t: t[3::4]])
def test_a_stride_that_does_not_divide_the_size_is_refused(fn):
    with pytest.raises(ValueError, match="must follow the tile's"):
        js.map_tiles(fn, jnp.ones(27), 0, 9, 9)


def test_a_network_may_resize_to_a_fixed_length():
    x = np.arange(20.0)
    equal(js.map_tiles(lambda t: jax.image.resize(t, (16,), "nearest"), x, 0, 8, 4), x.repeat(2))
    equal(js.map_tiles(lambda t: t.max(keepdims=True), x, 0, 4, 4), x[3::4])


def _causal(t):
    return jnp.convolve(t, jnp.array([1.0, 2.0, 3.0]))[: len(t)]


@pytest.mark.parametrize(
    ("fn", "size", "step", "crop"),
    [
        (lambda t: t.repeat(4)[3:], 3, 2, (1, 0)),
        (lambda t: t.repeat(4)[:-3], 3, 2, (0, 1)),
        (lambda t: _causal(t).repeat(4)[3:], 8, 6, (2, 0)),
        (_causal, 8, 6, (2, 0)),
        (lambda t: _causal(t[::-1])[::-1], 8, 6, (0, 2)),
        (lambda t: _causal(t)[2:], 8, 6, (2, 0)),
        (jnp.diff, 8, 7, (1, 0)),
        (jnp.diff, 8, 5, 1),
        (lambda t: _causal(jnp.diff(t)), 9, 4, (3, 1)),
    ],
)
@pytest.mark.parametrize("weights", [None, "linear"])
def test_a_margin_on_one_side(fn, size, step, crop, weights):
    x = jnp.asarray(RNG.integers(-9, 9, 29), np.float32)
    close(js.map_tiles(fn, x, 0, size, step, crop=crop, weights=weights), fn(x))
    assert js.shapes.map_tiles(fn, x.shape, 0, size, step, crop=crop) == fn(x).shape


def test_omitted_padding_gives_a_network_the_short_axis():
    def twice(t):
        return jnp.convolve(jnp.convolve(t, jnp.ones(3), "same"), jnp.ones(3), "same")

    equal(js.map_tiles(twice, jnp.ones(3), 0, 8, 4, crop=2, pad_mode="omit"), [5, 7, 5])


@pytest.mark.parametrize("weights", [None, "gaussian", RNG.uniform(1, 2, (16, 16))])
@pytest.mark.parametrize("rows", [7, 38])
def test_one_axis_shorter_than_a_tile_and_one_longer(weights, rows):
    x, options = IMAGE[:, :rows], {"crop": ((2, 2), 2), "pad_mode": "omit", "weights": weights}
    out = js.map_tiles(pyramid, x, (1, 2), 16, 12, args=(KERNELS,), **options)
    jax.tree.map(close, out, pyramid(x, KERNELS))


@pytest.mark.parametrize("devices", [1, 2])
def test_one_tile_at_a_time_may_call_back(devices):
    def fn(t):
        return jax.pure_callback(np.negative, jax.ShapeDtypeStruct(t.shape, t.dtype), t)

    x = np.arange(20, dtype=np.float32)
    with jax.set_mesh(grid := mesh("Auto", (devices,))):
        equal(js.map_tiles(fn, place(x, grid), 0, 8, 4, batch_size=1), -x)
    equal(js.map_windows(fn, x, 0, 4, 4, batch_size=1), -x.reshape(5, 4))


@pytest.mark.parametrize("op", [js.map_tiles, js.map_windows])
def test_one_tile_at_a_time_skips_the_other_branch(op):
    seen = []

    def costly(t):
        jax.debug.callback(lambda first: seen.append(int(first)), t[0])
        return t

    def fn(t):
        return lax.cond(t[0] == 4, costly, jnp.negative, t)

    out = op(fn, np.arange(12), 0, 4, 4, batch_size=1)
    jax.effects_barrier()
    equal(out.ravel(), [0, -1, -2, -3, 4, 5, 6, 7, -8, -9, -10, -11])
    assert seen == [4]


@pytest.mark.parametrize("kind", [list, tuple])
@pytest.mark.parametrize(
    "op",
    [
        lambda x: js.map_windows(jnp.sum, x, 1, 2),
        lambda x: js.map_tiles(jnp.abs, x, 1, 2, 1),
        lambda x: js.reduce_windows(x, 1, 2),
        lambda x: js.reduce_windows(x, 1, 2, reduce=jnp.add),
    ],
)
def test_several_arrays_in_a_row_draw_a_warning(op, kind):
    x = np.arange(6.0).reshape(2, 3)
    with pytest.warns(UserWarning, match="give several arrays as a dict") as caught:
        out = op(kind([x[0], jnp.asarray(x[1])]))
    assert caught[0].filename == __file__
    equal(out, op(x))
    equal(op(kind(x.tolist())), out)  # numbers draw none


def test_several_arrays_in():
    x = {"image": IMAGE[0], "extra": {"mask": IMAGE[0, ..., 0] > 0}}

    def masked(tile):
        return jnp.where(tile["extra"]["mask"][..., None], tile["image"], 0)

    equal(js.map_tiles(masked, x, (0, 1), 16, 9), masked(x))
    sums = js.map_windows(lambda w, k: k * masked(w).sum(), x, 0, 19, 19, args=(2.0,))
    close(sums, 2 * masked(x).reshape(2, -1).sum(1), 1e-4)


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_an_axis_shorter_than_a_tile(mode):
    x = np.float32([1, 2, 4])
    expected = np.pad(x, (2, 3), mode)[::-1][2:5]
    equal(js.map_tiles(jnp.flip, x, 0, 8, 4, pad_mode=mode), expected)


@pytest.mark.parametrize(
    ("name", "weights"),
    [("linear", [1, 2, 3, 2, 1]), ("gaussian", np.exp(-0.5 * (np.arange(-2, 3) / (5 / 8)) ** 2))],
)
def test_named_weights(name, weights):
    w = RNG.normal(size=(4, 5)).astype(np.float32)
    expected = ref.fold(w, (11,), 0, 5, 2, reduce="mean", weights=np.array(weights, float))
    close(js.fold(w, 0, 11, 2, reduce="mean", weights=name), expected)
    equal(js.map_tiles(jnp.ones_like, IMAGE, (1, 2), 38, 38, weights=name), np.ones(IMAGE.shape))


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize("spec", [(), (None, None, "a")])
@pytest.mark.parametrize("weights", [None, "gaussian"])
def test_devices_share_the_tiles_out(kind, spec, weights):
    def tiled(x, kernels):
        return js.map_tiles(network, x, (1, 2), 16, 12, crop=2, weights=weights, args=(kernels,))

    def trips(compiled):
        loops = re.findall(r'known_trip_count":{"n":"(\d+)"', compiled.as_text())
        tiles = re.findall(r"f32\[([\d,]*)16,16,2\]\S* tanh\(", compiled.as_text())
        return max(map(int, loops)), {
            np.prod([int(n) for n in re.findall(r"\d+", t)]) for t in tiles
        }

    x = np.concatenate([IMAGE, IMAGE[:, :, :10]], 2)  # three rows of five tiles
    assert trips(jax.jit(tiled).lower(x, KERNELS).compile()) == (15, {1})
    with jax.set_mesh(grid := mesh(kind, (2,))):
        args = place(x, grid, *spec), place(KERNELS, grid)
        compiled = jax.jit(tiled).lower(*args).compile()
        out, gradient = compiled(*args), jax.grad(lambda *a: tiled(*a).sum())(*args)
    assert trips(compiled) == (8, {1})
    close(out, network(x, KERNELS))
    close(gradient, jax.grad(lambda x: network(x, KERNELS).sum())(x), 1e-4)


@pytest.mark.parametrize("kind", ["Auto", "Explicit", "shard_map"])
@pytest.mark.parametrize(("step", "crop"), [(3, 0), (6, 1)])
def test_named_weights_on_a_mesh(kind, step, crop):
    def tiled(x):
        return js.map_tiles(lambda t: t * t[:, :1], x, 1, 8, step, crop=crop, weights="linear")

    def by_array(x):
        weights = np.float32([1, 2, 3, 4, 4, 3, 2, 1])
        return js.map_tiles(lambda t: t * t[:, :1], x, 1, 8, step, crop=crop, weights=weights)

    x, grid = IMAGE[0, :4, :32, 0], mesh("Explicit" if kind == "Explicit" else "Auto", (2, 2))
    if kind == "shard_map":
        tiled = jax.shard_map(tiled, mesh=grid, in_specs=jax.P("a"), out_specs=jax.P("a"))
    with jax.set_mesh(grid):
        found = with_gradient(tiled)(place(x, grid, "a"))
    jax.tree.map(close, found, with_gradient(by_array)(x))


def scratch_in_cells(fn, *shape):
    lowered = jax.jit(fn).lower(jax.ShapeDtypeStruct(shape, jnp.float32))
    return lowered.compile().memory_analysis().temp_size_in_bytes / 4


@pytest.mark.parametrize(("weights", "maps"), [("gaussian", 1), (None, 4)])
@pytest.mark.parametrize(("size", "batches"), [(1, 2), (2, 3.5)])
def test_scratch_is_a_few_maps_and_batches(size, batches, weights, maps):
    def tiled(x):
        return js.map_tiles(jnp.tanh, x, (1, 2, 3), 48, 24, weights=weights, batch_size=size)

    assert scratch_in_cells(tiled, 3, 128, 128, 128) <= maps * 128**3 + batches * size * 3 * 48**3


@pytest.mark.parametrize("weights", [None, "gaussian"])
def test_tiles_that_only_meet_need_no_map(weights):
    def tiled(x):
        return js.map_tiles(jnp.tanh, x, (0, 1), 72, 64, crop=4, weights=weights)

    assert scratch_in_cells(tiled, 1032, 1032) <= 3 * 72**2


@pytest.mark.parametrize("seed", range(20))
def test_a_running_mean_of_odd_values(seed):
    rng = np.random.default_rng(seed)
    size, crop = int(rng.integers(5, 12)), int(rng.integers(2))
    step, length = int(rng.integers(1, size - 2 * crop + 1)), int(rng.integers(size, 40))
    starts = sorted({*range(0, length - size, step), length - size})
    tiles = np.zeros((length, size, 4), np.float32)  # by their starts
    tiles[starts] = rng.uniform(-3e38, 3e38, (len(starts), size, 4)) * [1, 1e-38, 1e-38, 1e-38]
    for channel, odd in (2, np.inf), (3, np.nan):
        tiles[rng.choice(starts), rng.integers(size), channel] = odd

    total, weight = np.zeros((length, 4)), np.zeros((length, 1))
    linear = np.minimum(np.arange(1, size + 1), np.arange(size, 0, -1))[:, None]
    for start in starts:
        kept = np.arange(crop if start else 0, size if start == starts[-1] else size - crop)
        total[start + kept] += tiles[start, kept].astype(float) * linear[kept]
        weight[start + kept] += linear[kept]

    options = {"weights": "linear", "crop": crop, "batch_size": 1 + seed % 3}
    places = np.arange(length)
    found = js.map_tiles(lambda t: jnp.asarray(tiles)[t[0]], places, 0, size, step, **options)
    scale = np.array([3e38, 1, 1, 1])
    close(np.asarray(found) / scale, total / weight / scale)


@pytest.mark.parametrize("crop", [0, 1])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("width", "dilation"), [(113, 1), (160, 2), (224, 1)])
def test_a_running_mean_of_large_tiles(width, dilation, axes, crop):
    def ordered(*pair):
        return [pair[axis] for axis in axes]

    def tiled(weights):
        options = {"dilation": ordered(1, dilation), "weights": weights, "crop": crop}
        return js.map_tiles(lambda t: t - t[:1, :1], x, axes, sizes, ordered(500, 61), **options)

    x, sizes = np.random.default_rng(0).random((3000, 512), np.float32), ordered(2400, width)
    rows = [np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) for n in sizes]
    # An array of weights is blended as two sums, and not as a running mean.
    close(tiled("linear"), tiled(np.outer(*rows).astype(np.float32)))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("width", [250, 256])
def test_a_running_mean_is_accurate_however_small_a_tile_s_share(width, dtype):
    # Each tile has a channel to itself, in which the result is its share of the weight.
    tops, lefts = [0, 40, 50], [0, 40, 80, 120, 160, width - 80]
    corners = np.array([(top, left) for top in tops for left in lefts])
    row = np.minimum(np.arange(1, 81), np.arange(80, 0, -1))
    weights = np.zeros((130, width, len(corners)))
    for k, (top, left) in enumerate(corners):
        weights[top : top + 80, left : left + 80, k] = np.outer(row, row)

    def own_channel(places):
        is_own = (places[0, :1] == corners).all(-1)
        return jnp.broadcast_to(is_own, (80, 80, len(corners))).astype(dtype)

    places = np.moveaxis(np.indices((130, width)), 0, -1)
    found = js.map_tiles(own_channel, places, (0, 1), 80, 40, weights="linear")
    np.testing.assert_allclose(found, weights / weights.sum(-1, keepdims=True), rtol=2e-6)


@pytest.mark.parametrize(
    ("fn", "x", "options", "words"),
    [
        (lambda t: t[::2], np.ones(21), {}, "must be multiples of 2"),
        (lambda t: t[1:-1], np.ones(20), {}, "give crop=1"),
        (lambda t: t[1:], np.ones(20), {}, "such as (1, 0) if fn is causal"),
        (lambda t: t.repeat(4)[3:], np.ones(20), {}, "the 3/4 elements that fn cuts off"),
        (lambda t: t[:4], np.ones(20), {}, "must follow the tile's"),
        (lambda t: t.sum(0), np.ones((20, 4)), {}, "must follow the tile's"),
        (lambda t: t.T, np.ones((20, 8)), {}, "must follow the tile's"),
        (lambda t: jnp.stack([t] * 8), np.ones(20), {}, "must follow the tile's"),
        (lambda t: jnp.stack([t.reshape(8)] * 4), np.ones(20), {}, "must follow the tile's"),
        (lambda t: t.reshape(8)[1:-1], np.ones(40), {"crop": 2}, "all of `crop` or nothing"),
        (lambda t: t[2:-2], np.ones(3), {"crop": 2}, "cut 4 elements off axis 0, which has only 3"),
        (lambda t: jnp.pad(t, 4), np.ones(20), {}, "must follow the tile's"),
        (jnp.abs, np.ones(20), {"crop": (1, -1)}, "must be at least 0"),
        (jnp.abs, np.ones(20), {"crop": (1, 1, 1)}, "(low, high) pair per axis (1)"),
        (jnp.abs, np.ones(20), {"crop": (5, 0)}, "the step may be at most 3, not 4"),
        (jnp.abs, np.ones(20), {"pad_mode": "omit", "padding": 1}, "tiles of several sizes"),
        (jnp.abs, np.ones(21), {"pad_mode": "omit", "tail": "pad"}, "tiles of several sizes"),
        (jnp.abs, np.ones(20), {"crop": 3}, "the step may be at most 2, not 4"),
        (jnp.abs, np.ones(20), {"weights": "hann"}, "not one of 'gaussian', 'linear'"),
        (jnp.abs, {"a": np.ones(20), "b": np.ones(9)}, {}, "lengths along axis must agree"),
        (jnp.abs, (np.ones(20), np.ones((20, 2))), {}, "give several arrays as a dict"),
        (jnp.abs, (jnp.ones(20), jnp.ones((20, 2))), {}, "give several arrays as a dict"),
        (jnp.abs, np.ones(20), {"args": 2}, "must be a tuple"),
    ],
)
def test_bad_calls(fn, x, options, words):
    with pytest.raises((ValueError, TypeError), match=f"^map_tiles: .*{re.escape(words)}"):
        js.map_tiles(fn, x, 0, 8, 4, **options)
