"""What the GPU's compiler makes of each threshold that is a GPU's, as in `../thresholds.py`."""

import os
from functools import partial

import jax
import jax.numpy as jnp

import jaxshape as js
from benchmarks.gpu.compiler import XLA_FLAGS, compile_for_h100
from benchmarks.thresholds import NO_LIMIT, Trial, compiled_both_ways, gradient_of, never, rolling


def trials():
    """Each trial, with the dtype of its arrays."""

    def fold(name, other, case, shape, axis, size, **options):
        length = [shape[a] for a in axis]
        fn = lambda w: js.fold(w, axis, length, **options)  # noqa: E731
        return Trial(name, other, case, fn, (js.shapes.unfold(shape, axis, size, **options),))

    image, series = (32, 56, 56, 96), (5000, 5000)
    few_taps = "_windows.kernels.overlap.FEW_TAPS"
    yield fold(few_taps, 0, "fold 3x3", image, (1, 2), 3), "float32"
    yield fold(few_taps, 0, "fold 3x3 by 2", (32, 96, 113, 113), (2, 3), 3, step=2), "float32"
    yield fold(few_taps, 0, "fold 2x2x2", (8, 32, 64, 64, 64), (2, 3, 4), 2), "float32"
    yield fold(few_taps, 0, "fold 3, by 2", (64, 3001, 384), (1,), 3, step=2), "float32"
    frames = fold(few_taps, NO_LIMIT, "fold 400, by 160", (64, 480000), (1,), 400, step=160)
    yield frames, "float32"
    name, case = "_windows.plan.skew.MOST_TABLE_GROWTH", "fold 64, by 7, dilated by 100"
    yield fold(name, NO_LIMIT, case, (64, 65536), (1,), 64, step=7, dilation=100), "float32"

    name = "_rolling.kernels.sliding.PHASES"
    yield Trial(name, 1, "sums of 250", rolling(1, 250), (series,)), "float32"

    name, pooled = "_rolling.kernels.sliding.MOST_REREADS", rolling((1, 2), 9, reduce="max")
    case, shapes = "the gradient of 9x9 maxima", ((32, 1024, 1024),)
    yield Trial(name, 8, case, gradient_of(pooled), shapes), "float32"

    name, medians = "_rolling.kernels.networks.STEPS_PER_PASS", rolling(1, 251, reduce="median")
    yield Trial(name, 1, "medians of 251", medians, (series,)), "float32"

    def tiled(x):
        return js.map_tiles(jnp.tanh, x, (0, 1), 64, 8, batch_size=128)

    name = "_tiles.kernels.order.FEW_GROUPS"
    yield Trial(name, 0, "tiles that overlap by 7/8", tiled, ((312, 312, 3),)), "float32"

    def on_same(subscripts, x, axes, size, other):
        return js.einsum(subscripts, js.view(x).unfold(axes, size, padding="same"), other)

    def correlation(x, y, size=3):
        return on_same("bchwij,bchw->bhwij", x, (2, 3), size, y)

    name, shapes = "_contraction.kernels.fused.MANY_READS", ((64, 128, 38, 38),) * 2
    wide = partial(correlation, size=7)
    yield Trial(name, NO_LIMIT, "a 7x7 correlation of 128", wide, shapes), "bfloat16"
    name, shapes = "_contraction.kernels.fused.MOST_PLANES", ((64, 8, 172, 172),) * 2
    yield Trial(name, 0, "a 3x3 correlation of 8 planes", correlation, shapes), "bfloat16"

    def by_channel(x):
        return js.roll_along_axis(x, jnp.array([[1, -2, 15]]), 1)

    name, shapes = "_roll.kernels._varies_behind", ((2**18, 12, 3),)
    yield Trial(name, never, "a shift for each channel", by_channel, shapes), "float32"

    def depthwise(x, kernel):
        return on_same("bhwcij,ijc->bhwc", x, (1, 2), 29, kernel)

    name, shapes = "_contraction.plan.convolution.MOST_PADDED", ((256, 14, 14, 96), (29, 29, 96))
    yield Trial(name, NO_LIMIT, "depthwise 29 on 14x14", depthwise, shapes), "float32"


def figures(trial, dtype):
    """The scratch, the launches and XLA's estimate, as it is and with the threshold moved."""
    types = [jax.ShapeDtypeStruct(shape, jnp.dtype(dtype)) for shape in trial.shapes]
    programs = compiled_both_ways(trial, lambda fn: compile_for_h100(fn, *types))
    scratch = " to ".join(f"{program.scratch:.1f}" for program in programs)
    estimates = " to ".join(f"{p.estimate:.0f}" if p.estimate else "-" for p in programs)
    launches = " to ".join(str(program.launches) for program in programs)
    return scratch, launches, estimates


if __name__ == "__main__":
    os.environ["XLA_FLAGS"] = XLA_FLAGS
    jax.config.update("jax_platforms", "cpu")  # the card is only described
    jax.devices()  # which loads the plug-in
    print("| threshold | moved to | case | scratch | launches | estimate, µs |")
    print("|---" * 6 + "|")
    for trial, dtype in trials():
        row = trial.threshold, trial.moved_to, f"{trial.case}, {dtype}", *figures(trial, dtype)
        print("|", " | ".join(map(str, row)), "|", flush=True)
