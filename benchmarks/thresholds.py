"""The measurement behind each threshold in a choice of formulation, on a CPU.

Each trial runs one piece of work as it is, and with one threshold moved or one rule switched off,
so that the other formulation takes it. `gpu/thresholds.py` does the same with the GPU compiler's
figures.
"""

import argparse
import importlib
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxshape as js
from benchmarks.arithmetic_cases import bilateral, on_view
from benchmarks.harness import Jitted, race, sample
from benchmarks.layer_cases import LAYERS
from jaxshape._jax import releases
from jaxshape._jax.fences import end_pass
from jaxshape._jax.lowering import ANYWHERE
from jaxshape._rolling.kernels import window_means
from jaxshape._rolling.kernels.runs import Reduction
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._strided.plan import recipes
from jaxshape.nn._attention.plan.blocks import ACCELERATOR, CPU

NEVER, NO_LIMIT = range(0), 10**9
DEVICES = 32


def never(*_):
    """In the place of a rule that picks a special form."""
    return False


def unchanged(x, **_):
    """In the place of a fence."""
    return x


def of_values_alone(x, **options):
    """In the place of `end_pass`, which then leaves gradients unfenced."""
    return x if options.get("of") == "gradient" else end_pass(x, **options)


class Trial(NamedTuple):
    threshold: str  # its module in the package, and its name
    other: object
    case: str
    fn: Callable
    shapes: tuple
    dtype: str = "float32"
    devices: int = 1  # of an Auto mesh, on which each has a copy of the arrays

    @property
    def moved_to(self):
        if isinstance(self.other, type(CPU)):
            return "see the case"
        return "off" if callable(self.other) else self.other

    def moved(self):
        """A context in which the threshold has the other value."""
        module, name = f"jaxshape.{self.threshold}".rsplit(".", 1)
        return mock.patch.object(importlib.import_module(module), name, self.other)


def compiled_both_ways(trial, compile_):
    """What `compile_` makes of the trial's function as it is, and with the threshold moved."""
    jax.clear_caches()
    ours = compile_(trial.fn)
    jax.clear_caches()
    with trial.moved():
        return ours, compile_(trial.fn)


def rolling(axis, size, step=1, **options):
    return lambda x: js.reduce_windows(x, axis, size, step, **options)


def gradient_of(fn, argument=0):
    return jax.grad(lambda *arrays: (fn(*arrays) ** 2).sum(), argument)


def product(subscripts, axes, size, step=1, **geometry):
    return lambda x, *rest: js.einsum(
        subscripts, js.view(x).unfold(axes, size, step, **geometry), *rest
    )


def transposed(subscripts, shape, axes, size, step, **geometry):
    return lambda *ys: (
        js.view(jnp.zeros(shape)).unfold(axes, size, step, **geometry).add_einsum(subscripts, *ys)
    )


def windows():
    def unfold(name, other, case, shape, *args, **options):
        fn = lambda x: js.unfold(x, *args, **options)  # noqa: E731
        return Trial(f"_windows.kernels.copying.{name}", other, case, fn, (shape,))

    def fold(name, other, case, shape, axis, size, step, module="overlap"):
        length = [shape[a] for a in np.ravel(axis)]
        fn = lambda w: js.fold(w, axis, length, step)  # noqa: E731
        windows = js.shapes.unfold(shape, axis, size, step)
        return Trial(f"_windows.kernels.{module}.{name}", other, case, fn, (windows,))

    passes = partial(fold, module="passes")

    yield unfold("SHORT_ROW", 0, "7x7 patches", (24, 196, 196), (1, 2), 7, 7)
    yield unfold("SHORT_ROW", NO_LIMIT, "64x64 patches", (8, 512, 512), (1, 2), 64, 64)
    colours = partial(js.unfold, axis=(1, 2), size=8, step=8, window_axis="adjacent")
    name = "_windows.kernels.copying.FEW_CHANNELS"
    yield Trial(name, 0, "8x8 of RGB", colours, ((16, 96, 96, 3),))

    def pooled(x):
        return js.unfold(x, (1, 2), 2, 2).max((4, 5))

    name = "_windows.kernels.copying._stacks_well"
    yield Trial(name, never, "the maxima of 2x2 patches of RGB", pooled, ((8, 200, 200, 3),))
    path = "the segments of paths", (32, 1000, 3), 1, 2
    yield unfold("_stacks_well", never, *path, window_axis="adjacent")
    yield fold("_are_corners", never, "voxels' corners", (8, 16, 16, 16, 16), (1, 2, 3), 2, 1)
    yield passes("end_pass", unchanged, "windows of 5 of a mono signal", (2, 1, 2**18), 2, 5, 1)
    yield passes("LONG_ROW", NO_LIMIT, "512 by 256, of 64 channels", (12, 4096, 64), 1, 512, 256)
    yield passes("LARGE_PIECE", 0, "32 by 16, of 128 channels", (8, 4000, 128), 1, 32, 16)
    yield fold("_abuts", never, "7x7 patches", (24, 196, 196), (1, 2), 7, 7)
    merged = partial(js.fold, axis=(1, 2), length=224, step=16, window_axis="adjacent")
    name, shapes = "_jax.releases.TILES_TRANSPOSES", ((16, 14, 14, 16, 16, 3),)
    yield Trial(name, not releases.TILES_TRANSPOSES, "16x16 patches of RGB", merged, shapes)
    frames = partial(js.fold, axis=1, length=479920, step=160, reduce="mean")
    name = "_windows.kernels.mean_in_doubles.suits"
    yield Trial(name, never, "the mean of frames of 400", frames, ((8, 2998, 400),))
    name = "_windows.kernels.passes.in_one_pass"
    frames = partial(js.fold, axis=1, length=480000, step=256, reduce="mean")
    yield Trial(name, never, "the mean of frames of 1,024", frames, ((8, 1872, 1024),))
    yield unfold("UNROLLED_ROWS", NEVER, "windows of 64", (8, 65536), 1, 64, 16)
    yield passes("MOST_PIECES", 4, "windows of 128, by 8", (8, 32768), 1, 128, 8)
    yield passes("MOST_PIECES", NO_LIMIT, "windows of 2,048, by 8", (2, 32768), 1, 2048, 8)
    yield passes("LONG_WINDOW", NO_LIMIT, "windows of 200", (4, 8192), 1, 200, 1)
    yield passes("LEAST_WINDOWS_PER_STEP", 1, "168 windows of 128 steps", (32, 590), 1, 256, 2)
    yield fold("INTERLEAVED_ROWS", (), "2x2 patches", (8, 512, 512), (1, 2), 2, 2)
    tiled = partial(js.map_tiles, jnp.abs, axis=(0, 1, 2), size=96, step=48, weights="gaussian")
    name, tiled = "_tiles.kernels.running.WIDEST_STRIP", partial(tiled, size=160, step=80)
    yield Trial(name, NO_LIMIT, "320^3 in tiles of 160^3", tiled, ((320, 320, 320),))
    name, large = "_tiles.kernels.batches.end_pass", partial(tiled, size=128, step=64)
    yield Trial(name, unchanged, "256^3 in tiles of 128^3", large, ((256, 256, 256),))
    name, tiled = "_tiles.kernels.running.LARGE_TILE", partial(tiled, axis=1, size=200, step=100)
    yield Trial(name, 0, "tiles of 200", tiled, ((8, 655360),))
    yield Trial(
        "_jax.fences.LEAST_READS",
        NO_LIMIT,
        "windows of 4 of a tanh",
        lambda x: js.unfold(jnp.tanh(x), 1, 4),
        ((8, 65536),),
    )


def statistics():
    def trial(name, other, case, fn, shape=(8, 131072)):
        return Trial(f"_rolling.kernels.{name}", other, case, fn, (shape,))

    def medians(axis, size, step=1):
        return rolling(axis, size, step, reduce="median")

    def median_with_gaps(x):
        return js.reduce_windows(x, 1, 31, reduce="median", where=x > 0.1)

    disk = np.hypot(*np.ogrid[-15:16, -15:16]) <= 15
    over_disk, short, image = rolling((0, 1), 31, footprint=disk), (4, 65536), (512, 512)
    yield trial("sliding.MOST_MERGED", 64, "sums of 64", rolling(1, 64))
    yield trial("sliding.BEST_MERGED", 2, "sums of 1,024", rolling(1, 1024))
    maxima = rolling(1, 256, 256, reduce="max")
    yield trial("sliding.LONG_BLOCK", NO_LIMIT, "maxima of 256, by 256", maxima, (64, 65536))

    def frames(x):
        return js.reduce_windows(x**2, 1, 400, 160)

    name, case = "_rolling.kernels.named.has_long_blocks", "the energies of frames of 400, by 160"
    yield Trial(name, never, case, frames, ((6, 400003),))
    yield trial("runs.end_pass", unchanged, "maxima of 250", rolling(1, 250, reduce="max"))
    pooling = rolling((1, 2), 2, 2, reduce="max")
    yield trial("windows.MOST_REMADE", 0, "2x2 max pooling", pooling, (16, 56, 56, 64))
    yield trial("windows.MOST_REMADE", 8, "7x7 sums", rolling((0, 1), 7), (1024, 1024))
    yield trial("footprints.MOST_FUSED", NO_LIMIT, "sums over a disk", over_disk, (1024, 1024))
    yield trial("ranks.MOST_WIRES", 48, "7x7 medians", medians((0, 1), 7), image)

    def gappy_medians(x):
        return js.reduce_windows(x, 1, 9, reduce="median", padding="causal", where=x > 0.1)

    yield trial("ranks.end_pass", unchanged, "medians of 9, with gaps", gappy_medians, (16, 10**5))
    yield trial("ranks.LEAST_STEPS", NO_LIMIT, "medians of 64, by 16", medians(1, 64, 16), short)
    spread = gradient_of(rolling(1, 5, reduce="std"))
    yield trial("moments.end_pass", of_values_alone, "the gradient of deviations of 5", spread)
    name, case = "window_sums.total", "the gradient of sums over a disk"
    yield trial(name, Windows.total, case, gradient_of(over_disk), (1024, 1024))
    case, pooling = "the gradient of 4x4 average pooling", rolling((2, 3), 4, 4, reduce="mean")
    yield trial(name, Windows.total, case, gradient_of(pooling), (16, 3, 512, 512))

    def gappy_mean(x):
        return js.reduce_windows(x, 1, 499, reduce="mean", where=x > 0.1)

    def by_extremes(windows, x, _):
        return window_means._exact(ANYWHERE, windows, x)

    yield trial("window_means._in_doubles", by_extremes, "means of 499, with gaps", gappy_mean)

    def storing_all(windows, merge, start):
        return windows.reduce(Reduction(merge), start)

    def covariances(x, y):
        return js.reduce_windows((x, y), 1, 60, reduce="cov")

    name, shapes = "_rolling.kernels.moments._reduce", ((500, 5000),) * 2
    yield Trial(name, storing_all, "covariances of 60", covariances, shapes)

    def in_long_runs(size, step):
        return size // 4

    yield trial("sliding._run_length", in_long_runs, "sums of 100, by 4", rolling(1, 100, 4))
    yield trial("sliding.PHASES", 1, "means of 499, with gaps", gappy_mean, (16, 100_000))
    causal = rolling(1, 20, reduce="std", padding="causal")
    name = "_rolling.plan.statistics.LEAST_INNER_WINDOWS"
    yield Trial(name, NO_LIMIT, "causal deviations of 20", causal, ((16, 100_000),))


def moves():
    def roll(name, case, shape, axis, traced):
        def fn(x):
            return js.roll(x, 37 + x.ravel()[0].astype(int) if traced else 37, axis)

        return Trial(f"_roll.kernels.{name}", NEVER, case, fn, (shape,))

    yield roll("PIECE_LENGTHS", "a million cells", (10**6,), 0, traced=True)
    yield roll("SPLIT_ROWS", "rows of 64", (16, 1000, 64), 1, traced=False)

    def ring(x):
        return js.narrow(x, 1, 700 + x[0, 0, 0].astype(int), 500, mode="wrap")

    yield Trial("_slices.kernels.LEAST_SPANS", 0, "half of a ring buffer", ring, ((8, 1000, 128),))

    def add(name, other, case, index, times=1):
        def fn(x):
            return lax.fori_loop(0, times, lambda _, y: js.view(y)[index].add(1.0), x)

        return Trial(f"_strided.kernels.strided.{name}", other, case, fn, ((1024, 1024),))

    yield add("MOST_BOX_GROWTH", 1, "every second column", np.s_[:, ::2])
    yield add("MOST_BOX_GROWTH", NO_LIMIT, "every 64th row, in a loop", np.s_[::64], times=16)
    yield add("MOST_ARRAY_GROWTH", 0, "all but the border", np.s_[1:-1, 1:-1])


def contractions():
    def trial(name, other, case, fn, *shapes):
        return Trial(f"_contraction.plan.{name}", other, case, fn, shapes)

    image = 2, 56, 56, 96
    depthwise, shapes = product("bhwcij,ijc->bhwc", (1, 2), 31), ((2, 86, 86, 96), (31, 31, 96))
    yield trial("choice.MOST_PRODUCTS", NO_LIMIT, "depthwise 31x31", depthwise, *shapes)

    def band(name, other, taps, channels):
        shapes = (8, 4096 + taps - 1, channels), (8, 4096, channels)
        case = f"a band of {taps}, on {channels} channels"
        return trial(name, other, case, product("bnct,bnc->bnt", 1, taps), *shapes)

    yield band("choice.BAND_CHANNELS", NO_LIMIT, 129, 16)
    yield band("choice.BAND_TAPS_ON_CPU", NO_LIMIT, 16, 64)
    yield band("choice.BAND_TAPS_ON_CPU", 0, 3, 128)

    spread = transposed("bhwc,ijc->bhwcij", (8, 113, 113, 32), (1, 2), 3, 2)
    shapes = (8, 56, 56, 32), (3, 3, 32)
    yield trial("shifts.MOST_PHASES", 1, "3x3 by 2, transposed", spread, *shapes)
    dense = product("bhwcij,ijco->bhwo", (1, 2), 3)
    shapes = (8, 56, 56, 32), (3, 3, 32, 32)
    yield trial("convolution.WIDE_CHANNELS", NO_LIMIT, "3x3 of 32 channels", dense, *shapes)
    shapes = (8, 128, 128, 3), (3, 3, 3, 2)
    yield trial("convolution.WIDE_CHANNELS", 1, "3x3 of RGB, to 2", dense, *shapes)
    up = transposed("bhwo,ijco->bhwcij", (2, 233, 233, 16), (1, 2), 9, 8, dilation=2)
    shapes = (2, 28, 28, 32), (9, 9, 16, 32)
    yield trial("convolution.MOST_TRANSPOSED_PHASES", NO_LIMIT, "9x9 by 8, transposed", up, *shapes)
    # As a kernel's gradient does, this sums over the positions.
    lags, shapes = product("bhwcij,bhwo->ijco", (1, 2), 7, 3), ((2, 70, 70, 32), (2, 22, 22, 4))
    yield trial("convolution._suits_phases", never, "7x7 by 3, to 4", lags, *shapes)
    lags, shapes = product("bhwcij,bhwo->ijco", (1, 2), 3, 2), ((4, 56, 56, 64), (4, 27, 27, 128))
    yield trial("convolution.MOST_WASTED_CHANNELS", NO_LIMIT, "3x3 by 2, to 128", lags, *shapes)

    narrow, shapes = product("bhwcij,ijc->bhw", (1, 2), 3), ((2, 200, 200, 8), (3, 3, 8))
    yield trial("shifts.MOST_CHANNELS", 4, "3x3 of 8 channels, to 1", narrow, *shapes)
    by_pixel = product("bhwcij,bhwij->bhwc", (1, 2), 7)
    name, shapes = "_contraction.kernels.shifts.RUNNING_SUMS", ((2, 62, 62, 96), (2, 56, 56, 7, 7))
    yield Trial(name, 1, "a 7x7 filter for each pixel", by_pixel, shapes)

    def dilation(x, heights):
        return (js.view(x).unfold((1, 2), 7) + heights).max((3, 4))

    yield Trial(name, 1, "a 7x7 grey dilation", dilation, ((4, 512, 512), (7, 7)))
    spread = transposed("bhwc,ijc->bhwcij", (2, 211, 211, 3), (1, 2), 11, 5)
    shapes = (2, 41, 41, 3), (11, 11, 3)
    yield trial("shifts.MOST_PRODUCTS_AT_NEED", 0, "11x11 by 5, transposed", spread, *shapes)

    correlation, shapes = product("bhwcij,bhwc->bhwij", (1, 2), 7), ((2, 62, 62, 96), image)
    of_kernel = product("bhwcij,bhwc->ijc", (1, 2), 7)
    yield trial("loops.MANY_CELLS", NO_LIMIT, "a depthwise 7x7's gradient", of_kernel, *shapes)
    by_two = product("bhwcij,bhwc->ijc", (1, 2), 3, 2, padding="same")
    halved = (4, 56, 56, 64), (4, 28, 28, 64)
    yield trial("loops._is_faster_built", never, "that of a 3x3 by 2", by_two, *halved)
    yield trial("loops.MOST_UNROLLED", 1, "a 7x7 correlation", correlation, *shapes)
    name = "_contraction.kernels.built.MOST_SLICES"
    yield Trial(name, 1, "a 7x7 correlation", correlation, shapes)
    narrow, shapes = product("bnct,bnc->bnt", 1, 9, 4), ((2, 65541, 12), (2, 16384, 12))
    yield Trial("_contraction.kernels.built.SHORT_SUM", 0, "lags of 12 channels", narrow, shapes)


def formulas():
    def pulled(x, shape):
        return jax.grad(lambda x: on_view(bilateral)(x, shape).sum())(x)

    shapes, choice = ((4, 512, 512), (7, 7)), "_contraction.plan.choice"
    yield Trial(f"{choice}.LEAST_COST_FOR_SLOPE", NO_LIMIT, "a bilateral gradient", pulled, shapes)

    def density(past, now):
        return (-((js.view(past).unfold(1, 250) - now[..., None]) ** 2)).map(jnp.exp).sum(-1)

    name, case = f"{choice}.LEAST_COST_FOR_SLOPE", "a kernel density's gradient"
    yield Trial(name, NO_LIMIT, case, gradient_of(density, 1), ((8, 20249), (8, 20000)))

    def bessels(w, x, shape):
        return (w - x[..., None, None]).map(jnp.i0).sum((3, 4)).sum()

    def likelihood(w, x, shape):
        return (w + x[..., None, None]).map(lax.lgamma).sum((3, 4))

    yield Trial(f"{choice}.MOST_COST", NO_LIMIT, "7x7 sums of lgamma", on_view(likelihood), shapes)
    gradient = jax.grad(on_view(bessels))
    yield Trial(f"{choice}.COST_PER_STORED", NO_LIMIT, "i0's gradient", gradient, shapes)


def padding():
    def trial(name, case, fn, *shapes):
        return Trial(f"_geometry.plan.padding.{name}", NO_LIMIT, case, fn, shapes)

    long_sums = rolling(1, 100_001, padding="same", pad_mode="edge")
    yield trial("_VAST", "sums of 100,001 on 64 cells", long_sums, (64, 64))
    far = rolling(1, 3, dilation=100_000, padding="same")
    yield trial("_MOSTLY_UNREAD", "3 taps, 100,000 apart", far, (64, 64))


def stages():
    def trial(name, other, case, fn, length=2**17):
        return Trial(f"_views.plan.{name}", other, case, fn, ((length,),))

    def twice(x, **options):
        return js.view(x).unfold(0, 50).unfold(0, 5, padding="same", **options)

    def summed(*axes, **options):
        return lambda x: twice(x, **options).sum(axes)

    case = "windows of 5 of those of 50"
    yield trial("stages.MOST_BUILT_CELLS", NO_LIMIT, case, summed(1, 2))

    def textures(x):
        return js.view(x).unfold((0, 1), 5).unfold((0, 1), 7, padding="same").var((2, 3, 4, 5))

    name = "_views.plan.stages.MOST_BUILT_CELLS"
    yield Trial(name, 0, "7x7 of the 5x5 patches of 28x28", textures, ((28, 28),))
    yield trial("parts._MOST_PADDED_SHARE", 0, case, summed(1, 2))
    wrapped = summed(1, 2, pad_mode="wrap")
    yield trial("normal_form._LEAST_SPARED", NO_LIMIT, f"{case}, wrapped", wrapped)

    def long(x):
        return js.view(x).unfold(0, 250).unfold(0, 1000, padding="same").sum((1, 2))

    yield trial("parts._MOST_LEFT_BY_HALVING", 0.99, "1,000 of those of 250", long, 20_000)

    def by_picks(x):
        windows = js.view(x).unfold(0, 512, padding="same")
        return js.einsum("nt,o->o", windows[(x * x.size).astype(int)], x)

    yield trial("parts._LEAST_STACKED", 1, "each cell times a sum of picks", by_picks)


def views():
    def in_rows(*args, factor=recipes.factor, **options):
        return factor(*args, **options | {"keeps_pairs": False})

    def soft_maxima(x):
        return js.view(x).unfold(1, 50, 50).logsumexp(-1)

    name = "_strided.plan.recipes.factor"
    yield Trial(name, in_rows, "logsumexps of 50, by 50", soft_maxima, ((6, 200000),))

    def pooled(fn, size, step):
        return lambda x: js.view(x).unfold((1, 2), size, step, padding="same").map(fn).sum((-2, -1))

    name, case = "_views.plan.reductions.form_of_all", "the gradient of 3x3 sums of squares"
    yield Trial(name, never, case, gradient_of(pooled(jnp.square, 3, 2)), ((8, 57, 57, 64),))
    name = "_views.plan.reductions.MOST_COST_IN_PAD"
    yield Trial(name, NO_LIMIT, "7x7 sums of a tanh", pooled(jnp.tanh, 7, 1), ((4, 400, 400),))

    def spread(x):
        w = js.view(x).unfold(1, 100, padding="causal")
        return (w - x[..., None]).var(-1, where=w > 0.1)

    name, case = "_views.plan.reductions._LEAST_RESULTS_IN_BLOCKS", "a masked variance's gradient"
    yield Trial(name, NO_LIMIT, case, gradient_of(spread), ((16, 65536),))

    def smoothed(x, bell):
        return js.fold(js.view(x).unfold((1, 2), 7) * bell, (1, 2), 256)

    name, shapes = "_views.run.folds.zeros_to_add_to", ((8, 256, 256), (7, 7))
    yield Trial(name, never, "a fold of 7x7 windows", smoothed, shapes)


def blocks():
    def trial(name, other, case, fn, *shapes, **options):
        return Trial(f"_contraction.plan.{name}", other, case, fn, shapes, **options)

    fir, shapes = product("nt,t->n", 0, 201), ((2**16,), (201,))
    yield trial("scratch.MOST_GROWTH", NO_LIMIT, "a filter of 201", fir, *shapes)
    name = "_rolling.kernels.sliding._WORTH_OF_DIVIDING"
    spread = gradient_of(rolling(1, 750, reduce="std"))
    yield Trial(name, 0, "the gradient of deviations of 750", spread, ((8, 131072),))


def fused_neighbours():
    """Fences between an op and the steps that XLA would fuse with it."""

    def rolled(x):
        return jnp.tanh(js.roll(x, 37 + x[0, 0].astype(int), 1))

    yield Trial("_roll.kernels.fence", unchanged, "a tanh of a roll", rolled, ((8, 2**17),))
    name, medians = "_jax.releases.SLOW_FUSED_BYTES", rolling((0, 1), 3, reduce="median")
    yield Trial(name, not releases.SLOW_FUSED_BYTES, "3x3 medians", medians, ((700, 900),))


def meshes():
    name, shapes = "_sharding.windows._MOST_HOPS", ((2**12, 64),)
    sums = rolling(0, 3073, padding="same")
    yield Trial(name, NO_LIMIT, "a halo of 24 parts", sums, shapes, devices=DEVICES)
    name, shapes = "_sharding.windows._LEAST_CELLS", ((33, 2**12),)
    sums = rolling(0, 3, padding="same")
    yield Trial(name, 1, "33 cells on 32 devices", sums, shapes, devices=DEVICES)
    name, shapes = "_jax.fences.LEAST_READS_IF_COPIED", ((16, 112, 112, 32),)
    yield Trial(
        name, 1.5, "3x3 maxima by 2", rolling((1, 2), 3, 2, reduce="max"), shapes, devices=2
    )


def layers():
    def attention(name, other, case, shape, size, **options):
        def fn(query, key, value):
            return js.nn.local_attention(query, key, value, size, **options)

        return Trial(f"nn._attention.plan.blocks.{name}", other, case, fn, (shape,) * 3)

    def on_cpu(changes, case, *args, **options):
        return attention("CPU", CPU._replace(**changes), f"{case}: {changes}", *args, **options)

    image, text = (8, 56, 56, 2, 32), (1, 4096, 4, 64)
    yield attention("KEYS_PER_QUERY", 1, "13x13", image, 13)
    yield attention("KEYS_PER_QUERY", 64, "causal 1,024", text, 1024, causal=True)
    yield on_cpu({"least_queries": 1}, "3x3", image, 3)
    yield on_cpu({"least_queries": 64}, "7x7", image, 7)
    yield on_cpu({"most_queries": 32}, "causal 1,024", text, 1024, causal=True)
    yield on_cpu({"cache": NO_LIMIT}, "128 in long texts", (8, 8192, 12, 64), 128)
    yield on_cpu({"share": 0}, "7x7", image, 7)
    yield on_cpu(ACCELERATOR._asdict(), "7x7", image, 7)._replace(case="7x7, as on a GPU")
    halos = attention("_MOST_HALO_GROWTH", NO_LIMIT, "13x13 on 8 devices", (1, 56, 56, 2, 32), 13)
    yield halos._replace(devices=8)

    def grouped(other, layer):
        def fn(x, kernel):
            return layer.run(js.nn.conv_general_dilated, False, x, kernel)

        name = "nn._convolution.plan.MOST_CHANNELS_IN_GROUP"
        return Trial(name, other, layer.name, fn, layer.shapes(channels_first=False))

    named = {layer.name: layer for layer in LAYERS}
    yield grouped(1, named["ResNeXt, 32 groups of 4"])
    yield grouped(NO_LIMIT, named["ResNeXt, 32 groups of 8, by 2"])


def _arrays(trial):
    arrays = [sample(*shape).astype(trial.dtype) for shape in trial.shapes]
    if trial.devices == 1:
        return arrays
    devices, auto = jax.devices()[: trial.devices], (jax.sharding.AxisType.Auto,)
    mesh = jax.make_mesh((trial.devices,), ("all",), auto, devices=devices)
    return jax.device_put(arrays, jax.NamedSharding(mesh, jax.P()))


def _scratch(compiled):
    memory = compiled.memory_analysis()
    return memory.temp_size_in_bytes / (memory.argument_size_in_bytes + memory.output_size_in_bytes)


def _timed_compile(lowered):
    start = time.perf_counter()
    return lowered.compile(), time.perf_counter() - start


def measure(trial):
    """How the time, the scratch and the time to compile change when the threshold is moved."""
    arrays = _arrays(trial)
    lowered = compiled_both_ways(trial, lambda fn: jax.jit(fn).lower(*arrays))
    texts = [one.as_text() for one in lowered]
    assert texts[0] != texts[1], f"{trial.threshold} does not decide {trial.case}"
    (ours, our_seconds), (other, other_seconds) = map(_timed_compile, lowered)
    contenders = {"ours": partial(ours, *arrays), "other": partial(other, *arrays)}
    races = [race(contenders) for _ in range(3)]
    return (
        f"{median(times['other'] / times['ours'] for times in races):.2f}",
        f"{_scratch(ours):.1f} to {_scratch(other):.1f}",
        f"{our_seconds:.2f} to {other_seconds:.2f}",
    )


def costs():
    """What some primitives add to the time of a formula, where `exp` adds 1."""
    x, shifts = sample(2**16), np.linspace(0.1, 2, 32, dtype=np.float32)
    functions = {"nothing": lambda y: y, "div": lambda y: 3 / y}
    for name in "sqrt", "exp", "log", "tanh", "erf", "sin", "lgamma":
        functions[name] = getattr(lax, name)

    def summed(fn):
        return Jitted(lambda y: (js.view(y).unfold(0, 32) + shifts).map(fn).sum(1), x)

    times = race({name: summed(fn) for name, fn in functions.items()}, unchecked=functions)
    base = times.pop("nothing")
    return {name: round((time - base) / (times["exp"] - base), 1) for name, time in times.items()}


SUITES = (
    windows,
    statistics,
    moves,
    contractions,
    formulas,
    padding,
    stages,
    views,
    blocks,
    fused_neighbours,
    meshes,
    layers,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the thresholds whose names hold them all")
    # These go by themselves, since so many devices slow XLA's libraries on each one.
    parser.add_argument("--meshes", action="store_true", help="the trials on several devices")
    asked = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", DEVICES if asked.meshes else 1)
    print("| threshold | moved to | case | times as long | scratch | compiling, s |")
    print("|---|---|---|---|---|---|")
    for trial in (trial for suite in SUITES for trial in suite()):
        is_named = all(word in trial.threshold for word in asked.words)
        if is_named and asked.meshes == (trial.devices > 1):
            row = trial.threshold, trial.moved_to, trial.case, *measure(trial)
            print("|", " | ".join(map(str, row)), "|", flush=True)
    if not asked.meshes:
        print("\nThe cost of each primitive:", costs())
