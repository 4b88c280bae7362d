"""`reduce_windows`."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxshape as js
from benchmarks import cases
from benchmarks.gpu import plain
from benchmarks.gpu.case import Case, all_wide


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
    disk = np.hypot(*np.ogrid[-7:8, -7:8]) <= 7

    def gathered(x):
        return jnp.where(disk.reshape(1, 1, -1), plain.gathered(x, (0, 1), 15), -jnp.inf).max(-1)

    ours = partial(js.reduce_windows, axis=(0, 1), size=15, reduce="max", footprint=disk)
    yield Case("max of a disk of radius 7", ((4096, 4096),), ours, {"gather": gathered})


SUITES = [rolling, pooling, filters]
