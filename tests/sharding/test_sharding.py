"""Ops on arrays that are split over eight devices."""

import ast
import contextlib
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from meshes import collectives, mesh, place, with_gradient
from table import close, equal, over

import jaxshape as js
from jaxshape._geometry.operands import Windowed, one_each
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._sharding.entry import read

kinds = pytest.mark.parametrize("kind", ["Auto", "Explicit"])


def run_split(fn, x, grid, spec, *rest):
    """Check `fn` and its gradient against one device. Return the results, and what was sent."""
    split = place(x, grid, *spec)
    compiled = with_gradient(fn).lower(split, *rest).compile()
    results = compiled(split, *rest)
    for ours, expected in zip(results, with_gradient(fn)(x, *rest), strict=True):
        close(ours, expected, 1e-4)
    return results, collectives(compiled)


@kinds
@over(lambda op: not op.flattens)
def test_untouched_axes_stay_split_and_silent(op, kind):
    results, sent = run_split(op.fn, op.sample(batch=8), mesh(kind), ["a"])
    assert sent == []
    assert [y.sharding.shard_shape(y.shape)[0] for y in results] == [1, 1]


@kinds
@over()
def test_a_touched_axis_gives_right_values_or_says_why_not(op, kind):
    x, grid = op.sample(), mesh(kind, (2, 2))
    try:
        with jax.set_mesh(grid):
            out = op.fn(place(x, grid, "a", "b"))
    except ValueError as error:
        assert kind == "Explicit"
        assert "split evenly" in str(error)
    else:
        close(out, op.reference(x))


@over(lambda op: not op.flattens)
def test_vmap_over_an_explicitly_split_axis(op):
    xs = np.stack([op.sample(seed=seed) for seed in range(2)])
    with jax.set_mesh(grid := mesh("Explicit", (2,))):
        out = jax.jit(jax.vmap(op.fn))(place(xs, grid, "a"))
    assert out.sharding.spec[0] == "a"
    close(out, np.stack([op.reference(x) for x in xs]))


N = 2048  # 256 cells to a device
EDGES = {  # a function, and the most cells that a device should receive for it
    "unfold": (lambda x: js.unfold(x, 1, 16, 4, padding="same"), 12),
    "valid": (lambda x: js.unfold(x, 1, 17), 30),
    "causal": (lambda x: js.unfold(x, 1, 3, dilation=4, padding="causal", fill_value=1), 8),
    "long": (lambda x: js.unfold(x, 1, 600, 8, padding="same"), 592),
    "shift": (lambda x: js.unfold(x, 1, 11, 8, tail="shift"), 12),
    "crop": (lambda x: js.unfold(x, 1, 8, 2, padding=(-3, 9)), 9),
    **{
        mode: (lambda x, mode=mode: js.unfold(x, 1, 9, padding=(5, 3), pad_mode=mode), 8)
        for mode in ("reflect", "symmetric", "edge", "wrap")
    },
    "long-reflect": (lambda x: js.unfold(x, 1, 616, 16, padding=300, pad_mode="reflect"), 600),
    "mean": (lambda x: js.reduce_windows(x, 1, 33, padding="same", reduce="mean"), 32),
    "max": (lambda x: js.reduce_windows(x, 1, 513, reduce="max"), 960),
    "var": (lambda x: js.reduce_windows(x, 1, 9, 2, padding="causal", reduce="var"), 8),
    "roll": (lambda x: js.roll(x, -3, 1), 3),
    "roll-long": (lambda x: js.roll(x, 700, 1), 256),
}


@kinds
@pytest.mark.parametrize("name", EDGES)
def test_devices_exchange_only_edges(name, kind):
    fn, edge = EDGES[name]
    x = np.random.default_rng(0).normal(size=(1, N)).astype(np.float32)
    results, sent = run_split(fn, x, mesh(kind), [None, "a"])
    assert {name for name, _ in sent} == {"collective-permute"}
    assert sum(cells for _, cells in sent) <= 2 * edge
    assert all(y.sharding.shard_shape(y.shape)[1] == y.shape[1] // 8 for y in results)


@kinds
@pytest.mark.parametrize(
    ("size", "step", "options"),
    [
        (16, 4, {"padding": "same"}),
        (17, 1, {"reduce": "mean"}),
        (
            600,
            8,
            {"padding": "same", "reduce": "mean", "weights": np.hanning(600).astype(np.float32)},
        ),
        (11, 8, {"tail": "shift", "reduce": "max"}),
        (3, 8, {"padding": (-2, 0), "fill_value": 7}),
    ],
)
def test_fold_exchanges_only_edges(size, step, options, kind):
    geometry = {key: options[key] for key in ("padding", "tail") if key in options}
    w = np.random.default_rng(0).normal(size=js.shapes.unfold((N,), 0, size, step, **geometry))
    results, sent = run_split(
        lambda w: js.fold(w, 0, N, step, **options), w.astype(np.float32), mesh(kind), ["a"]
    )
    assert {name for name, _ in sent} <= {"collective-permute"}
    assert sum(cells for _, cells in sent) <= 5 * size
    assert results[0].sharding.shard_shape((N,)) == (N // 8,)


@kinds
def test_a_traced_shift(kind):
    x = np.arange(N, dtype=np.float32)
    split = place(x, mesh(kind), "a")
    compiled = with_gradient(lambda x, s: js.roll(x, s, 0)).lower(split, 0).compile()
    assert set(collectives(compiled)) == {("collective-permute", N // 8)}
    for shift in 0, 1, -1, 256, 700, N - 256, 5 * N + 1900:
        out, gradient = compiled(split, shift)
        assert out.sharding.shard_shape((N,)) == (N // 8,)
        equal(out, np.roll(x, shift))
        equal(gradient, x)


GRID = {
    "unfold": lambda x: js.unfold(x, (1, 0), (3, 5), padding="same", pad_mode="wrap"),
    "fold": lambda x: js.fold(
        js.unfold(x, (0, 1), 4, 2, padding=1, window_axis="adjacent"),
        (0, 1), x.shape[:2], 2, padding=1, window_axis="adjacent", reduce="mean",
    ),
    "reduce_windows": lambda x: js.reduce_windows(
        x, (0, 1), 5, padding=2, pad_mode="edge", reduce="max"
    ),
    "roll": lambda x: js.roll(x, (3, -2), (0, 1)),
}  # fmt: skip


@kinds
@pytest.mark.parametrize("name", GRID)
def test_a_2d_mesh(name, kind):
    x = np.random.default_rng(0).normal(size=(128, 256, 1)).astype(np.float32)
    results, sent = run_split(GRID[name], x, mesh(kind, (2, 4)), ["a", "b"])
    assert {name for name, _ in sent} == {"collective-permute"}
    assert sum(cells for _, cells in sent) < x.size // 8 // 2
    assert all(
        y.sharding.shard_shape(y.shape)[:2] == (y.shape[0] // 2, y.shape[1] // 4) for y in results
    )


def test_a_mode_with_no_padding_to_make_sends_nothing_more():
    def sent(mode):
        fn = partial(js.unfold, axis=0, size=5, step=4, tail="shift", pad_mode=mode)
        return run_split(fn, np.arange(1004, dtype=np.float32), mesh("Auto", (4, 2)), ["a"])[1]

    assert sent("wrap") == sent("reflect") == sent("constant")


@pytest.mark.parametrize("seed", range(24))
def test_random_geometries_on_an_auto_mesh(seed):
    rng = np.random.default_rng(6000 + seed)
    shape, args, geometry = ref.random_windows(rng, longest=60)
    devices, split = 2 + seed % 3, args[0][0]
    shape = tuple(n + -n % devices * (a == split) for a, n in enumerate(shape))
    sources = ref.unfold(ref.cells(shape), *args, fill_value=-1, **geometry)
    x = place(ref.cells(shape).astype(np.float32), mesh("Auto", (devices,)), *[None] * split, "a")
    assert x.addressable_shards[0].data.size * devices == x.size
    out, gradient = with_gradient(lambda x: js.unfold(x, *args, fill_value=-1, **geometry))(x)
    equal(out, sources)
    equal(gradient, ref.scatter(shape, sources, sources))
    del geometry["pad_mode"]
    lengths = [shape[a] for a in args[0]]
    folded = js.fold(out, args[0], lengths, args[2], reduce="min", **geometry)
    equal(folded, ref.fold(sources, shape, *args, reduce="min", **geometry))


@pytest.mark.parametrize("name", ["unfold", "mean", "roll"])
@pytest.mark.parametrize("way", ["set_mesh", "constraint", "bare"])
def test_ways_to_state_a_mesh(name, way):
    """With `in_shardings` alone the values are right, but the axis may be gathered."""
    fn, x = EDGES[name][0], np.arange(N, dtype=np.float32)[None]
    sharding = place(x, grid := mesh("Auto"), None, "a").sharding

    def stated(x):
        return fn(jax.lax.with_sharding_constraint(x, sharding) if way == "constraint" else x)

    with jax.set_mesh(grid) if way == "set_mesh" else contextlib.nullcontext():
        compiled = jax.jit(with_gradient(stated), in_shardings=sharding).lower(x).compile()
        results = compiled(x)
    assert way == "bare" or {name for name, _ in collectives(compiled)} == {"collective-permute"}
    jax.tree.map(close, results, with_gradient(fn)(x))


def test_a_split_batch_leaves_no_scatter_for_an_accelerator():
    x = place(np.zeros((8, 16000), np.float32), mesh("Auto"), "a")
    fn = with_gradient(lambda x: js.unfold(x, 1, 400, 160))
    assert "scatter" not in jax.export.export(fn, platforms=["cuda"])(x).mlir_module()


@pytest.mark.parametrize(
    ("length", "step", "spec"),
    [(8000, 1, ("a",)), (51440, 160, (None, "a"))],
    ids=["a split batch", "split windows that are fewer than their taps"],
)
def test_a_view_is_cut_into_the_parts_that_reduce_windows_has(length, step, spec):
    """In more parts its cells are copied, and in fewer each tap is sent by itself."""
    x = place(np.zeros((8, length), np.float32), mesh("Explicit"), *spec)

    def scratch_and_edges(fn):
        compiled = jax.jit(fn).lower(x).compile()
        edges = [size for name, size in collectives(compiled) if name == "collective-permute"]
        return compiled.memory_analysis().temp_size_in_bytes, edges

    scratch, edges = scratch_and_edges(lambda x: (js.view(x).unfold(1, 400, step) ** 2).mean(-1))
    direct, direct_edges = scratch_and_edges(
        lambda x: js.reduce_windows(x**2, 1, 400, step, reduce="mean")
    )
    assert scratch <= 1.1 * direct
    assert edges == direct_edges


def test_an_uneven_count_of_windows_inside_an_auto_program():
    x = np.random.default_rng(0).normal(size=N).astype(np.float32)
    _, sent = run_split(lambda x: js.fold(js.unfold(x, 0, 6), 0, N), x, mesh("Auto"), ["a"])
    assert {name for name, _ in sent} <= {"collective-permute"}
    assert sum(cells for _, cells in sent) < N // 8


@kinds
@pytest.mark.parametrize("name", ["unfold", "mean", "roll"])
def test_memory_per_device_falls(name, kind):
    def bytes_per_device(devices):
        x = place(np.zeros((1, 2**16), np.float32), mesh(kind, (devices,)), None, "a")
        memory = with_gradient(EDGES[name][0]).lower(x).compile().memory_analysis()
        return (
            memory.temp_size_in_bytes + memory.output_size_in_bytes + memory.argument_size_in_bytes
        )

    assert bytes_per_device(8) < 0.3 * bytes_per_device(2)


def test_an_uneven_result_names_a_padding_that_fits():
    x = place(np.arange(64.0, dtype=np.float32), mesh("Explicit"), "a")
    with pytest.raises(ValueError, match="do not split evenly over its 8 devices") as raised:
        js.unfold(x, 0, 5, 3)
    padding = ast.literal_eval(re.search(r"padding=(\(.*?\))", str(raised.value))[1])
    windows = js.unfold(x, 0, 5, 3, padding=padding)
    equal(windows, ref.unfold(x, 0, 5, 3, padding=padding))
    with pytest.raises(ValueError, match=re.escape("length=80 with padding=(0, -6)")):
        js.fold(windows, 0, 74, 3)
    assert js.fold(windows, 0, 80, 3, padding=(0, -6)).sharding.spec == jax.P("a")


@pytest.mark.parametrize("options", [{"padding": (0, -1)}, {"padding": (-1, -1), "tail": "shift"}])
def test_that_padding_fits_where_there_were_few_windows(options):
    x = place(np.ones(8, np.float32), mesh("Explicit", (4,)), "a")
    with pytest.raises(ValueError, match="gives 4") as raised:
        js.unfold(x, 0, 5, 3, **options)
    padding = ast.literal_eval(re.search(r"padding=(\(.*?\))", str(raised.value))[1])
    assert js.unfold(x, 0, 5, 3, **options | {"padding": padding}).shape == (4, 5)


@kinds
def test_indices_keep_their_sharding(kind):
    indices = place(np.arange(16, dtype=np.int32), mesh(kind), "a")
    for shape in (4, 4), jnp.array([4, 4]):
        coords = js.unravel_index(indices, shape)
        assert coords.sharding.shard_shape(coords.shape) == (2, 2)
        flat = js.ravel_multi_index(coords, shape)
        assert flat.sharding.shard_shape(flat.shape) == (2,)
        equal(flat, np.arange(16))


@kinds
def test_a_shift_for_each_split_row(kind):
    grid, x, shifts = mesh(kind), ref.cells((8, 5)), np.arange(8, dtype=np.int32)
    args = place(x.astype(jnp.bfloat16), grid, "a"), place(shifts, grid, "a")
    compiled = (
        jax.jit(lambda x, s: js.roll_along_axis(x, s, 1, fill_value=0)).lower(*args).compile()
    )
    assert collectives(compiled) == []
    equal(compiled(*args).astype(int), ref.roll_along_axis(x, shifts, 1, 0))


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_kernel_of_several_operands_is_sharded_for_free(kind):
    """One operand has a halo, one has none, one is shared, and one tells each part its place."""
    axis = Axis(0, 64, 64, 3, pad=(1, 1), mode="edge")

    def kernel(geometry, x, scale, taps, position):
        assert x.shape == (10,)
        return scale * sum(taps[j] * x[j : j + geometry.counts[0]] for j in range(3)) + position

    def run(x, scale, taps):
        each = (one_each(axis, 0),)
        operands = (
            Windowed(x, (axis,)),
            Windowed(scale, each),
            taps,
            Windowed(jnp.arange(64.0), each),
        )
        return read(kernel, Geometry((axis,), 1), ["a"], *operands)

    x, scale = np.random.default_rng(0).normal(size=(2, 64)).astype(np.float32)
    args = place(x, mesh(kind), "a"), place(scale, mesh(kind), "a"), np.float32([1, 2, 3])
    compiled = jax.jit(run).lower(*args).compile()
    assert {name for name, _ in collectives(compiled)} == {"collective-permute"}
    close(compiled(*args), scale * np.correlate(np.pad(x, 1, "edge"), [1, 2, 3]) + np.arange(64))
