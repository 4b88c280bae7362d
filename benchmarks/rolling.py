"""Rolling statistics, beside bottleneck and SciPy."""

from functools import partial

import bottleneck
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

import jaxshape as js
from benchmarks.harness import Jitted, Table, race, sample

SIZES = 5, 31, 250, 1000, 5000
SERIES = (8, 65536)


def _row(table, name, shape, axis, size, causal=False, gaps=False):
    x = np.array(sample(*shape))
    if gaps:
        x[np.random.default_rng(1).random(shape) < 0.1] = np.nan
    options = {"padding": "causal", "pad_mode": "omit"} if causal else {}

    def ours(x):
        where = ~jnp.isnan(x) if gaps else None
        return js.reduce_windows(x, axis, size, reduce=name, where=where, **options)

    def theirs():
        y = getattr(bottleneck, f"move_{name}")(x, size, 1, axis)
        return y if causal else y.swapaxes(0, axis)[size - 1 :].swapaxes(0, axis)

    program = Jitted(ours, jnp.asarray(x))
    # bottleneck counts an index from the end, and its running sums drift in float32.
    times = race(
        {"jaxshape": program, "bottleneck": theirs},
        ["bottleneck"] * (name == "argmax"),
        tolerance=2e-2,
    )
    case = f"{size}, {shape}, axis {axis}" + ", causal" * causal + ", 10% missing" * gaps
    table.row(
        case,
        times,
        f"scratch {program.scratch / x.nbytes:.1f}, compiles in {program.compile_seconds:.1f} s",
    )


def _statistic(name, gaps):
    table = Table(f"Rolling {name}" + " with gaps" * gaps, "bottleneck")
    for size in SIZES:
        _row(table, name, SERIES, 1, size, gaps=gaps)
    for axis, size in (0, 20), (1, 250):
        for causal in False, True:
            _row(table, name, (500, 5000), axis, size, causal, gaps)
    table.close()


def mean():
    _statistic("mean", False)
    _statistic("mean", True)


def variance():
    _statistic("var", False)
    _statistic("var", True)


def extremes():
    _statistic("max", False)
    _statistic("argmax", False)


def median():
    table = Table("Rolling median", "bottleneck")
    for size in 5, 16, 31, 64, 201, 1001, 5000:
        _row(table, "median", (4, 120000), 1, size)
    for size in 9, 31, 201:
        _row(table, "median", (4, 120000), 1, size, causal=True, gaps=True)


def images():
    table, x = Table("Filters of a 700x900 image", "scipy"), sample(700, 900)
    disk = np.hypot(*np.ogrid[-7:8, -7:8]) <= 7
    for name, size, footprint in [
        *(("median", size, None) for size in (3, 5, 7, 9, 15)),
        ("max", 15, disk),
    ]:
        ours = partial(
            js.reduce_windows, axis=(0, 1), size=size, padding="centered", pad_mode="symmetric"
        )
        program = Jitted(partial(ours, reduce=name, footprint=footprint), x)
        theirs = ndimage.median_filter if name == "median" else ndimage.maximum_filter
        shape = np.ones((size, size)) if footprint is None else footprint
        times = race(
            {"jaxshape": program, "scipy": partial(theirs, np.asarray(x), footprint=shape)}
        )
        case = f"{name}, {size}x{size}" if footprint is None else "max, a disk of radius 7"
        table.row(case, times, f"compiles in {program.compile_seconds:.1f} s")


TABLES = [mean, variance, extremes, median, images]
