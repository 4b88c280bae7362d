"""The exact mean of each sliding window: `_core/means.py`, with sums that slide.

The summary of a run is its sum over the power of two that its count rounds up to. So [1 2] and
[3] keep 3 / 2 and 3 / 1, and merge to 6 / 4. Their mean is that times 4 / 3.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.division import at_least_one, over, scaled_sum
from jaxshape._core.means import ExactMean
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels import sliding, window_sums
from jaxshape._rolling.kernels.runs import Reduction, Run, pairwise, total_count
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._types.dtypes import cast
from jaxshape._types.values import Count


def _merge(parts: Sequence[Run[jax.Array]]) -> jax.Array:
    """The scaled sum of runs."""
    # Longest first, so that equal cells add up to the same bits in a window of any phase.
    parts = sorted(parts, key=lambda part: -part.cells)
    # A single cell is its own scaled sum, whether or not it is present.
    counts = [1 if part.cells == 1 else part.count for part in parts]
    return scaled_sum([part.summary for part in parts], counts, total_count(parts))


def _scaled_total(windows: Windows, x: jax.Array, uniform: bool = False) -> jax.Array:
    return windows.reduce(Reduction(_merge, uniform=uniform), x)


def _mended(windows: Windows, x: jax.Array, total: jax.Array, mean: jax.Array) -> jax.Array:
    """The `mean` from each window's scaled `total`; but where its cells are equal, their value."""
    if windows.present is not None:
        high = windows.reduce(pairwise(lax.max), windows.masked(x, -jnp.inf))
        low = windows.reduce(pairwise(lax.min), windows.masked(x, jnp.inf))
        return jnp.where((high == low) & ~jnp.isnan(mean), high, mean)  # complex ones may skip NaN
    # Equal cells need no pass of their own to be seen: their sum is what the same additions make
    # of the first cell alone. By their extremes, means of 31 take 3 times as long.
    first = windows.cell(x, windows.start)
    return jnp.where(total == _scaled_total(windows, first, uniform=True), first, mean)


def _in_doubles(windows: Windows, x: jax.Array, count: Count) -> jax.Array:
    """In float64, equal float32s add up exactly, and no sum overflows.

    That spares windows with gaps their extremes, with which means of 499 take 4 times as long.
    Without phases, they take twice as long.
    """
    # Each addition widens. If all cells are widened first, JAX 0.10 takes 1.6 times as long.
    add = pairwise(lambda a, b: a.astype(jnp.float64) + b.astype(jnp.float64))
    with jax.enable_x64():
        total = replace(windows, phases=sliding.PHASES).reduce(add, x)
        return (total / jnp.asarray(count, total.dtype)).astype(jnp.float32)


def _exact(target: Target, windows: Windows, x: jax.Array) -> jax.Array:
    plan = ExactMean.of(x.dtype, windows.cells)
    windows = replace(windows, phases=sliding.phases_on(target))
    count = at_least_one(windows.counts())
    has_gaps = windows.present is not None
    if target.cpu and target.local and has_gaps and plan.compares and plan.dtype == jnp.float32:
        return _in_doubles(windows, x, count)
    sums = plan.sums(x, windows.total, functools.partial(_scaled_total, windows))
    mean = plan.finish(sums, count)
    return _mended(windows, cast(x, plan.dtype), sums[0], mean) if plan.compares else mean


def _plain(windows: Windows, x: jax.Array) -> jax.Array:
    total = window_sums.total(windows, cast(x, ExactMean.of(x.dtype, windows.cells).dtype))
    return over(total, windows.counts())


def mean(windows: Windows, x: jax.Array) -> jax.Array:
    """The mean of each window, in 32 bits or more. `x` is 0 where a cell is missing."""
    return stand_in(_plain, _exact, windows, x)
