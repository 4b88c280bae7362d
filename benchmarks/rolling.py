"""Rolling statistics, beside numbagg, polars and bottleneck; on a device, JAX and torch."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxshape as js
from benchmarks import plain, torches
from benchmarks.harness import sample
from benchmarks.jobs import HostForm, Input, Job, one_example_at_a_time, table_of_jobs

SIZES = 5, 31, 250, 1000, 5000
SERIES, LONG_SERIES, TABLE = (8, 65536), (4, 120_000), (500, 5000)
MOST_GATHERED = 250  # cells in a window. Gathering longer ones would take a GPU minutes.


def _forward_table(title):
    """None of these peers has gradients."""
    return table_of_jobs(title, "numbagg", "polars", "bottleneck", gradients=False)


def _with_gaps(*shape):
    return jnp.where(np.random.default_rng(1).random(shape) < 0.1, np.nan, sample(*shape))


def _present(x):
    return ~jnp.isnan(x)


def _by_bottleneck(name, axis, size, x):
    import bottleneck

    return getattr(bottleneck, f"move_{name}")(x, size, 1, axis)


def _by_numbagg(name, axis, size, x):
    import numbagg

    return getattr(numbagg, f"move_{name}")(x, window=size, min_count=1, axis=axis)


def _by_polars(name, size, frame):
    import polars

    options = {"ddof": 0} if name in ("var", "std") else {}
    rolling = getattr(polars.all(), f"rolling_{name}")
    return frame.select(rolling(size, min_samples=1, **options))


def _to_frame(axis, x):
    """A column for each series, which polars shares among the cores. Its gaps are nulls."""
    import polars

    series = np.ascontiguousarray(np.moveaxis(x, axis, 1))
    return polars.DataFrame({str(k): one for k, one in enumerate(series)}, nan_to_null=True)


def _peers(name, axis, size, causal):
    """Those that have the statistic. Their windows are always causal."""

    def whole_windows(y):
        return y if causal else np.delete(y, slice(size - 1), axis)

    def from_frame(frame):
        return whole_windows(np.moveaxis(frame.to_numpy(), 0, axis))

    def of_arrays(fn):
        return HostForm(partial(fn, name, axis, size), to_array=whole_windows)

    peers = {"bottleneck": of_arrays(_by_bottleneck)}
    if name in ("mean", "var", "std"):
        peers["numbagg"] = of_arrays(_by_numbagg)
    if name != "argmax":
        by_polars = partial(_by_polars, name, size)
        peers["polars"] = HostForm(by_polars, partial(_to_frame, axis), from_frame)
    return peers


# numbagg divides by one less than the count, and bottleneck counts places from the window's end.
_OTHER_RESULTS = {"var": ("numbagg",), "std": ("numbagg",), "argmax": ("bottleneck",)}


def _rolling(name, shape, axis, size, causal=False, gaps=False, **options):
    padding = {"padding": "causal", "pad_mode": "omit"} if causal else {}

    def ours(x):
        where = _present(x) if gaps else None
        least = 1 if gaps and name == "max" else None  # the peers give NaN for no cells
        return js.reduce_windows(
            x, axis, size, reduce=name, where=where, min_count=least, **padding
        )

    in_jax, in_torch, reference = {}, {}, None
    if not causal:  # only the other libraries omit the padding as jaxshape does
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
        on_host=_peers(name, axis, size, causal),
        reference=reference,
        unchecked=_OTHER_RESULTS.get(name, ()),
        tolerance=1e-4 if name in ("mean", "var", "std") else 1e-7,  # their running sums drift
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


@_forward_table("Rolling mean")
def mean():
    return _statistic("mean")


@_forward_table("Rolling mean with gaps")
def mean_with_gaps():
    return _statistic("mean", gaps=True)


@_forward_table("Rolling variance")
def variance():
    return _statistic("var")


@_forward_table("Rolling variance with gaps")
def variance_with_gaps():
    return _statistic("var", gaps=True)


@_forward_table("Rolling maximum")
def maximum():
    return _statistic("max")


@_forward_table("Rolling argmax")
def argmax():
    return _statistic("argmax")


@_forward_table("Rolling median")
def median():
    for size in 5, 16, 31, 64, 201, 1001, 5000:
        yield _rolling("median", LONG_SERIES, 1, size, is_headline=size == 31)
    for size in 9, 31, 201:
        yield _rolling("median", LONG_SERIES, 1, size, causal=True, gaps=True)


@_forward_table("Causal statistics with 10% missing, as a data frame's")
def causal_with_gaps():
    job = partial(_rolling, shape=(16, 100_000), axis=1, causal=True, gaps=True)
    for size in 20, 63, 127, 250, 365, 499, 500:
        yield job("mean", size=size)
    for name in "std", "max", "median":
        for size in 20, 250, 500:
            yield job(name, size=size)


TABLES = [
    mean,
    mean_with_gaps,
    variance,
    variance_with_gaps,
    maximum,
    argmax,
    median,
    causal_with_gaps,
]
