"""Tiled inference: several arrays, scales, margins and meshes."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from jax import lax
from meshes import mesh, place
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
def test_devices_share_the_tiles_out(kind, spec):
    def tiled(x, kernels):
        return js.map_tiles(network, x, (1, 2), 16, 12, crop=2, args=(kernels,))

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


@pytest.mark.parametrize(("size", "batches"), [(1, 2), (2, 3.5)])
def test_scratch_is_the_result_a_weight_map_and_a_few_batches(size, batches):
    def tiled(x):
        return js.map_tiles(jnp.tanh, x, (1, 2, 3), 48, 24, weights="gaussian", batch_size=size)

    lowered = jax.jit(tiled).lower(jax.ShapeDtypeStruct((3, 128, 128, 128), jnp.float32))
    assert lowered.compile().memory_analysis().temp_size_in_bytes <= 4 * (
        4 * 128**3 + batches * size * 3 * 48**3
    )


@pytest.mark.parametrize(
    ("fn", "x", "options", "words"),
    [
        (lambda t: t[::2], np.ones(21), {}, "must be multiples of 2"),
        (lambda t: t[1:-1], np.ones(20), {}, "give crop=1"),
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
