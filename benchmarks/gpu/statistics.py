"""`reduce_windows`."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxshape as js
from benchmarks import cases, plain
from benchmarks.gpu.case import Case, all_wide, wide

IDENTITY = {"max": -np.inf, "sum": 0.0}


def _present(x):
    return ~jnp.isnan(x)


def _rolling(name, shape, axes, size, step=1, gaps=False):
    def ours(x):
        return js.reduce_windows(
            x, axes, size, step, reduce=name, where=_present(x) if gaps else None
        )

    forms, inexact = plain.statistic(name, axes, size, step, _present if gaps else None)
    label = f"{name} of {size}, step {step}, on {axes} of {shape}" + (", gaps" if gaps else "")
    return Case(
        label,
        (shape,),
        ours,
        all_wide(forms),
        all_wide(inexact),
        is_exact_mean=name == "mean",
        differentiable=name != "argmax",
        atomic_gradient=name == "median",
        loops=name == "median",
    )


def rolling():
    series = [((256, 65536), (1,), size) for size in (5, 31, 250, 1000, 5000)]
    tables = [((5000, 5000), (0,), 20), ((5000, 5000), (1,), 250)]
    for shape, axes, size in series + tables:
        for name in "mean", "var", "max", "argmax":
            yield _rolling(name, shape, axes, size)
        for name in "mean", "var":
            yield _rolling(name, shape, axes, size, gaps=True)


def pooling():
    for (batch, *rest), axes, size, step in cases.POOLS:
        for name in "mean", "max":
            yield _rolling(name, (8 * batch, *rest), axes, size, step)


def filters():
    for size in 5, 31, 201:
        yield _rolling("median", (32, 120_000), (1,), size)
    for size in 3, 5, 9:
        yield _rolling("median", (2048, 2048), (0, 1), size)


def _over_a_disk(name, radius, shape):
    size = 2 * radius + 1
    disk = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius

    def gathered(x):
        cells = plain.gathered(x, (0, 1), size)
        return getattr(jnp, name)(cells, -1, where=disk.reshape(1, 1, -1), initial=IDENTITY[name])

    ours = partial(js.reduce_windows, axis=(0, 1), size=size, reduce=name, footprint=disk)
    return Case(f"{name} of a disk of radius {radius}", (shape,), ours, {"gather": wide(gathered)})


def footprints():
    for name in IDENTITY:
        yield _over_a_disk(name, 7, (4096, 4096))
        yield _over_a_disk(name, 30, (1024, 1024))


SUITES = [rolling, pooling, filters, footprints]
