"""Scratch and program size follow the cells that a call reads and writes, not what they span."""

import cProfile
import math
import pstats

import compiles
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from helpers import floats
from table import close, equal

import jaxshape as js


def check_cost(fn, x, cells=0):
    """`fn` and its gradient need a few times the input, the result and any other `cells`."""
    out = jax.eval_shape(fn, x)
    lowered = jax.jit(lambda x, g: (fn(x), jax.vjp(fn, x)[1](g))).lower(x, out)
    assert lowered.as_text().count("\n") < 4000
    scratch = lowered.compile().memory_analysis().temp_size_in_bytes
    assert scratch <= 4 * 16 * (x.size + out.size + cells) + 2**16


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (lambda x: js.unfold(x, (0, 1), (64, 4), (1, 64)), floats(2048, 2048)),
        (lambda x: js.as_strided(x, (1000, 1000), (999, 1000)), floats(2_000_000)),
        (
            lambda x: jax.vmap(lambda i: js.narrow(x, 0, i, 64, mode="wrap"))(jnp.arange(1000)),
            floats(10**6),
        ),
        (lambda w: js.fold(w, 0, 10**6, 63, dilation=64), floats(15810, 64)),
        (lambda x: js.view(x).unfold(0, 1000).add(x[:1000]), floats(250_000)),
        (lambda x: js.reduce_windows(x, 0, 10**9, padding="causal"), floats(10)),
        (lambda x: js.map_windows(jnp.median, x, (0, 1), 3, dilation=32), floats(512, 512)),
        (lambda x: js.unfold(x, 0, 2048, 512, padding=1024, pad_mode="reflect"), floats(10)),
    ],
)
def test_reported_calls(fn, x):
    check_cost(fn, x)


def lopsided(rng, scale):
    """Windows on one or two axes, each of whose numbers is small or up to `scale`."""

    def draw():
        return int(rng.choice([1, 2, 3, 5, rng.integers(1, scale), rng.integers(1, scale)]))

    axes = (0, 1)[: rng.integers(1, 3)]
    shape = (draw() + 1, draw() + 1)
    size, step, dilation = (tuple(draw() for _ in axes) for _ in range(3))
    spans = [(k - 1) * d + draw() * s for k, s, d in zip(size, step, dilation, strict=True)]
    extra = [max(span + 1 - n, 0) for span, n in zip(spans, shape, strict=False)]
    geometry = {
        "dilation": dilation,
        "padding": tuple((low := int(rng.integers(n + 1)), n - low) for n in extra),
        "tail": str(rng.choice(["drop", "pad", "shift"])),
    }
    mode = str(rng.choice(["constant", "constant", "reflect", "symmetric", "edge", "wrap"]))
    return shape, (axes, size, step), geometry, mode


@pytest.mark.parametrize("seed", range(48))
def test_lopsided_geometries_cost_what_they_hold(seed):
    shape, args, geometry, mode = lopsided(np.random.default_rng(8000 + seed), 300)
    windows = js.shapes.unfold(shape, *args, **geometry)
    lengths, padded = [shape[a] for a in args[0]], geometry | {"pad_mode": mode}
    if seed % 4 == 0:
        check_cost(lambda x: js.unfold(x, *args, **padded), floats(*shape))
    elif seed % 4 == 1:
        check_cost(lambda w: js.fold(w, args[0], lengths, args[2], **geometry), floats(*windows))
    elif seed % 4 == 2:
        check_cost(
            lambda x: js.reduce_windows(x, *args, **padded), floats(*shape), math.prod(windows)
        )
    else:
        check_cost(
            lambda x: js.map_windows(jnp.sum, x, *args, **padded),
            floats(*shape),
            math.prod(windows),
        )


@pytest.mark.parametrize("seed", range(40))
def test_lopsided_geometries_are_right(seed):
    rng = np.random.default_rng(9000 + seed)
    shape, args, geometry, mode = lopsided(rng, 30)
    x, padded = rng.integers(1, 9, shape).astype(np.float32), geometry | {"pad_mode": mode}
    sources = ref.unfold(ref.cells(shape), *args, fill_value=-1, **padded)
    w, lengths = ref.unfold(x, *args, **padded), [shape[a] for a in args[0]]
    reduce = ["sum", "mean", "max", "var"][seed % 4]
    blend = reduce.replace("var", "min")

    @jax.jit
    def run(x):
        out, pull = jax.vjp(lambda x: js.unfold(x, *args, **padded), x)
        folded = js.fold(out, args[0], lengths, args[2], reduce=blend, **geometry)
        reduced = js.reduce_windows(x, *args, reduce=reduce, **padded)
        return out, pull(out)[0], folded, reduced, js.map_tiles(jnp.square, x, *args, **padded)

    out, gradient, folded, reduced, tiled = run(x)
    equal(out, w)
    equal(gradient, ref.scatter(shape, sources, w))
    close(folded, ref.fold(w, shape, *args, reduce=blend, **geometry))
    close(reduced, ref.reduce_windows(x.astype(float), *args, reduce=reduce, **padded))
    close(tiled, ref.fold(w * w, shape, *args, reduce="mean", **geometry))


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
@pytest.mark.parametrize("padding", ["causal", "same", (0, 3000)])
@pytest.mark.parametrize(("reduce", "dilation"), [("sum", 1), ("var", 3), ("argmax", 2)])
def test_windows_far_longer_than_the_axis(mode, padding, reduce, dilation):
    x, step = np.float32([3, 1, 4, 1, 5, 9, 2]), 500 if padding == (0, 3000) else 1
    geometry = {"padding": padding, "pad_mode": mode, "dilation": dilation, "fill_value": 6}
    expected = getattr(np, reduce)(ref.unfold(x.astype(float), 0, 777, step, **geometry), -1)
    close(js.reduce_windows(x, 0, 777, step, reduce=reduce, **geometry), expected)


def test_a_step_far_longer_than_the_axis():
    equal(js.unfold(jnp.arange(9), 0, 3, 10**12, tail="shift"), [[0, 1, 2], [6, 7, 8]])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: js.as_strided(x, (10**10, 10**10), (0, 0)),
        lambda x: js.unfold(x, (0, 1), 10**5, padding=10**5),
        lambda x: js.fold(x[..., None, None], (0, 1), 2 * 10**9, 10**9),
        lambda x: js.view(x).broadcast_to((10**20, 2, 2)),
        lambda x: js.view(x).unfold((0, 1), 10**5, padding=10**5).get(),
    ],
)
def test_a_result_that_no_machine_holds_is_refused(call):
    with pytest.raises(ValueError, match=r"limit of 2\*\*48 elements"):
        call(jnp.ones((2, 2)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: js.roll(x, i - 7, 0),
        lambda x, i: js.roll(x, (i, 2**40 + i), (0, 0)),
        lambda x, i: js.roll_along_axis(x, i, 0, fill_value=i / 2),
        lambda x, i: js.select(x, 0, i),
        lambda x, i: js.select(x, 0, 3 * i, mode="fill"),
        lambda x, i: js.narrow(x, 0, np.int64(3 * i), 2, mode="wrap"),
        lambda x, i: js.as_strided(x, (2, 2), (1, 2), i),
        lambda x, i: js.unfold(x, [0], 2, padding=(1,), fill_value=i / 2),
        lambda x, i: js.reduce_windows(x, 0, 2, padding=1, fill_value=i),
        lambda x, i: js.map_tiles(jnp.sin, x, 0, 2, 3, fill_value=i),
        lambda x, i: js.view(x).select(0, i, mode="clip").set(i),
        lambda x, i: js.view(x)[i : i + 3].unfold(0, 2, padding=1, fill_value=i).sum(1),
        lambda x, i: js.view(x).as_strided((2,), (3,), i).get(),
        lambda x, i: js.unravel_index(i, (5, 4)),
        lambda x, i: js.ravel_multi_index((i, 2), (30, 4)),
    ],
)
def test_an_eager_loop_over_python_numbers_compiles_once(call):
    x = jnp.zeros(31)
    with compiles.counted() as count:
        for i in range(20):
            call(x, i)
    assert 1 <= count() <= 3


def _windows(x):
    return js.view(x).unfold(0, 5)


WITH_A_NUMBER = {
    "operand": lambda x, n: ((_windows(x) - n / 2) ** 2).sum(),
    "mask": lambda x, n: _windows(x).sum(where=_windows(x) > n),
    "index of a view": lambda x, n: _windows(x)[n].get(),
    "roll": js.roll,
    "roll_along_axis": lambda x, n: js.roll_along_axis(x, n, 0),
    "select": lambda x, n: js.select(x, 0, n),
    "narrow": lambda x, n: js.narrow(x, 0, n, 3),
    "as_strided": lambda x, n: js.as_strided(x, (3,), (2,), n),
}
EAGER_TRANSFORMS = {
    "grad": lambda fn, x: jax.grad(lambda y: (fn(y) ** 2).sum())(x),
    "vmap": lambda fn, x: jax.vmap(fn)(x[None]),
}


@pytest.mark.parametrize("transform", EAGER_TRANSFORMS.values(), ids=EAGER_TRANSFORMS)
@pytest.mark.parametrize("op", WITH_A_NUMBER.values(), ids=WITH_A_NUMBER)
def test_a_loop_over_a_number_compiles_once_under_an_eager_transform(op, transform):
    def run(x, n):
        return transform(lambda y: op(y, n), x)

    x = jnp.arange(12.0)
    run(x, 2)
    with compiles.counted() as count:
        found = run(x, 3)
    assert count() == 0
    np.testing.assert_allclose(found, jax.jit(run, static_argnums=1)(x, 3), 1e-6)


def test_a_long_expression_is_built_in_about_as_many_calls_for_each_operator():
    def calls(steps):
        v = w = _windows(jnp.arange(9.0))
        with cProfile.Profile() as profile:
            for i in range(steps):
                v = v * w + 1 / (i + 1)
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(160) < 3 * calls(80)
