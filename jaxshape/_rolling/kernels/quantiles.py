"""Quantiles of sliding windows.

The 0.3 quantile of 5 cells lies at rank 0.3 * 4 = 1.2. So it is the cell of rank 1, moved a fifth
of the way to that of rank 2. `ranks` picks those cells.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._core.arrays import where
from jaxshape._geometry.types import Geometry
from jaxshape._jax import releases
from jaxshape._jax.fences import fence
from jaxshape._rolling.kernels import ranks
from jaxshape._rolling.kernels.runs import pairwise
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._rolling.plan.quantiles import rank_tables
from jaxshape._rolling.types import Statistic
from jaxshape._types.dtypes import DType, accumulator, cast, inexact
from jaxshape._types.values import Count, Index


def lookup(table: np.ndarray, count: Count, dtype: DType) -> jax.Array:
    """The entry of `table` for each `count`."""
    if isinstance(count, jax.Array):
        return jnp.take(jnp.asarray(table, dtype), count, mode="clip")
    return jnp.asarray(table[count].item(), dtype)


def _between(low: jax.Array, high: jax.Array, weight: jax.Array) -> jax.Array:
    """`low` and `high`, mixed in the dtype of `weight`, which is that of `high`."""
    start, end = cast(low, weight.dtype), cast(high, weight.dtype)
    # Workaround `takes_constants_out_of_sums`, for every release: two halves would overflow.
    weight = lax.optimization_barrier(weight)
    mixed = (1 - weight) * start + weight * end
    if jnp.issubdtype(low.dtype, jnp.signedinteger):
        # As floats, large integers of opposite signs would cancel. Their own sum cannot overflow.
        opposite = (low < 0) & (high > 0) & (weight == 0.5)
        mixed = jnp.where(opposite, cast(low + high, weight.dtype) / 2, mixed)
    return jnp.where((weight == 0) | (start == end), start, mixed)


def of_picked(
    how: Statistic, picked: Sequence[jax.Array], weights: np.ndarray, count: Count
) -> jax.Array:
    """The quantile, from its one or two cells. The second has the entry `count` of `weights`."""
    dtype = inexact(picked[0].dtype) if how.interpolates else picked[0].dtype
    if len(picked) == 1:
        return cast(picked[0], dtype)
    return _between(picked[0], picked[1], lookup(weights, count, dtype))


def _has_no_nan(windows: Windows, x: jax.Array) -> jax.Array:
    whole = replace(windows, present=None)
    is_nan = jnp.isnan(x).astype(jnp.uint8)
    if releases.SLOW_FUSED_BYTES:  # with no fence, 3x3 medians take 8 times as long
        is_nan = fence(is_nan)
    return whole.reduce(pairwise(lax.max), is_nan) == 0


def quantile(how: Statistic, windows: Windows, x: jax.Array) -> jax.Array:
    """The quantile of the cells that are present in each window. No missing one is NaN."""
    count = windows.counts()
    # Only omitted padding repeats here, and that has no part.
    geometry = Geometry(tuple(replace(axis, repeats=(0, 0)) for axis in windows.geometry.axes))
    windows = replace(windows, geometry=geometry)
    x = cast(x, accumulator(x.dtype))
    if 0 in geometry.counts + x.shape:
        return cast(windows.cell(x, 0), how.dtype(x.dtype))

    tables = rank_tables(how, np.arange(windows.cells + 1))
    wanted: Sequence[Index] = sorted({int(table[-1]) for table in tables.ranks})
    if windows.present is not None:
        wanted = [lookup(table, count, jnp.dtype(jnp.int32)) for table in tables.ranks]
    result = of_picked(how, ranks.pick(how, windows, x, wanted), tables.weight, count)
    if jnp.issubdtype(x.dtype, jnp.floating):
        return where(_has_no_nan(windows, x), result, np.nan)
    return result
