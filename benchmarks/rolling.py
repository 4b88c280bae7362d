"""Rolling statistics, beside bottleneck, numbagg and SciPy; on a device, beside JAX and torch."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxshape as js
from benchmarks import plain, torches
from benchmarks.harness import sample
from benchmarks.jobs import Input, Job, one_example_at_a_time, table_of_jobs

SIZES = 5, 31, 250, 1000, 5000
SERIES, LONG_SERIES, TABLE = (8, 65536), (4, 120_000), (500, 5000)
MOST_GATHERED = 250  # cells in a window. Gathering longer ones would take a GPU minutes.

# Neither bottleneck nor SciPy has gradients.
_forward_table = partial(table_of_jobs, gradients=False)


def _with_gaps(*shape):
    return jnp.where(np.random.default_rng(1).random(shape) < 0.1, np.nan, sample(*shape))


def _present(x):
    return ~jnp.isnan(x)


def _by_bottleneck(name, axis, size, causal, x):
    import bottleneck

    y = getattr(bottleneck, f"move_{name}")(x, size, 1, axis)
    return y if causal else y.swapaxes(0, axis)[size - 1 :].swapaxes(0, axis)


def _rolling(name, shape, axis, size, causal=False, gaps=False, **options):
    padding = {"padding": "causal", "pad_mode": "omit"} if causal else {}

    def ours(x):
        where = _present(x) if gaps else None
        return js.reduce_windows(x, axis, size, reduce=name, where=where, **padding)

    in_jax, in_torch, reference = {}, {}, None
    if not causal:  # only bottleneck omits the padding as jaxshape does
        exact, usual = plain.statistic(name, (axis,), size, present=_present if gaps else None)
        in_jax = usual or exact
        if size > MOST_GATHERED:
            del in_jax["gather"]
        elif axis == 1:
            reference = partial(one_example_at_a_time, in_jax["gather"])
    # torch's median of an even number is the lower of two.
    if not (causal or gaps or name == "argmax" or (name == "median" and size % 2 == 0)):
        in_torch = {"torch": torches.Form(partial(torches.statistic, name, (axis,), size))}
    return Job(
        f"{name} of {size} on axis {axis}" + ", causal" * causal + ", 10% missing" * gaps,
        (Input(shape, _with_gaps if gaps else sample, batch_axis=1 - axis),),
        ours,
        in_jax,
        in_torch,
        on_host={"bottleneck": partial(_by_bottleneck, name, axis, size, causal)},
        reference=reference,
        unchecked=("bottleneck",) if name == "argmax" else (),  # which counts from the end
        tolerance=2e-2,  # its running sums drift in float32
        has_gradient=name in ("mean", "var", "max") and not gaps,  # or `jnp`'s would be NaN
        has_ties=name == "max",
        **options,
    )


def _statistic(name, gaps=False):
    for size in SIZES:
        yield _rolling(name, SERIES, 1, size, gaps=gaps)
    for axis, size in (0, 20), (1, 250):
        is_headline = size == 250 and not gaps and name != "argmax"
        yield _rolling(name, TABLE, axis, size, gaps=gaps, is_headline=is_headline)
        yield _rolling(name, TABLE, axis, size, causal=True, gaps=gaps)


@_forward_table("Rolling mean", "bottleneck")
def mean():
    return _statistic("mean")


@_forward_table("Rolling mean with gaps", "bottleneck")
def mean_with_gaps():
    return _statistic("mean", gaps=True)


@_forward_table("Rolling variance", "bottleneck")
def variance():
    return _statistic("var")


@_forward_table("Rolling variance with gaps", "bottleneck")
def variance_with_gaps():
    return _statistic("var", gaps=True)


@_forward_table("Rolling maximum", "bottleneck")
def maximum():
    return _statistic("max")


@_forward_table("Rolling argmax", "bottleneck")
def argmax():
    return _statistic("argmax")


@_forward_table("Rolling median", "bottleneck")
def median():
    for size in 5, 16, 31, 64, 201, 1001, 5000:
        yield _rolling("median", LONG_SERIES, 1, size, is_headline=size == 31)
    for size in 9, 31, 201:
        yield _rolling("median", LONG_SERIES, 1, size, causal=True, gaps=True)


def _by_numbagg(name, size, x):
    import numbagg

    return getattr(numbagg, f"move_{name}")(x, window=size, min_count=1)


@_forward_table("Causal statistics with 10% missing", "numbagg")
def causal_with_gaps():
    for name, sizes in ("mean", (20, 63, 127, 250, 365, 499, 500)), ("std", (20, 250, 500)):
        for size in sizes:
            job = _rolling(name, (16, 100_000), 1, size, causal=True, gaps=True)
            # Its deviation divides by one less than the count.
            unchecked = ("numbagg",) if name == "std" else ()
            on_host = {"numbagg": partial(_by_numbagg, name, size)}
            yield replace(job, on_host=on_host, unchecked=unchecked)


def _by_scipy(reduce, footprint, x):
    from scipy import ndimage

    fn = ndimage.median_filter if reduce == "median" else ndimage.maximum_filter
    return fn(x, footprint=footprint)


def _filter(name, reduce, footprint, **options):
    size = len(footprint)
    geometry = {"axis": (0, 1), "size": size, "padding": "centered", "pad_mode": "symmetric"}

    def by_gather(x):
        cells = plain.gathered(jnp.pad(x, size // 2, "symmetric"), (0, 1), size)
        counted = cells if footprint.all() else cells[..., np.flatnonzero(footprint)]
        return getattr(jnp, reduce)(counted, -1)

    given = None if footprint.all() else footprint
    return Job(
        name,
        (Input((700, 900)),),
        partial(js.reduce_windows, reduce=reduce, footprint=given, **geometry),
        plain={"gather": by_gather} if size <= 7 else {},  # larger ones would not fit a GPU
        on_host={"scipy": partial(_by_scipy, reduce, footprint)},
        has_gradient=False,
        **options,
    )


@_forward_table("Filters of an image", "scipy")
def images():
    for size in 3, 5, 7, 9, 15:
        square = np.ones((size, size), bool)
        yield _filter(f"median of {size}x{size}", "median", square, is_headline=size == 5)
    yield _filter("max of a disk of radius 7", "max", np.hypot(*np.ogrid[-7:8, -7:8]) <= 7)


TABLES = [
    mean,
    mean_with_gaps,
    variance,
    variance_with_gaps,
    maximum,
    argmax,
    median,
    causal_with_gaps,
    images,
]
