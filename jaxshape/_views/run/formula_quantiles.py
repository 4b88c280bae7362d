"""Quantiles of cells that cannot slide, by `radix_select`: a pass of the formula for each bit."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels import counting, ranks
from jaxshape._rolling.kernels.quantiles import lookup, of_picked
from jaxshape._rolling.plan.quantiles import rank_tables
from jaxshape._rolling.types import Statistic
from jaxshape._types.dtypes import DType, accumulator, index_dtype, is_inexact
from jaxshape._types.values import Count
from jaxshape._views.run import winners
from jaxshape._views.run.cells import Cells
from jaxshape._views.run.formulas import reduce


def _of_rank(dtype: DType, _: Target, cells: Cells, rank: jax.Array) -> jax.Array:
    """In each group, the value that has the group's `rank`."""

    def is_below(value: jax.Array, guess: jax.Array) -> jax.Array:
        return ranks.keys_of(value.astype(dtype)) < guess

    def count_below(guess: jax.Array) -> jax.Array:
        return reduce(cells.map(is_below, cells.along(cells.kept, guess)), "sum", rank.dtype)

    like = ranks.keys_of(lax.full_like(rank, 0, dtype))
    return ranks.values_of(counting.radix_select(count_below, rank, like), dtype)


def _first_equal(cells: Cells, value: jax.Array) -> jax.Array:
    """`value` again, as the first cell of each group that has it, and so with its derivatives."""
    winner = winners.nearest(cells.map(lambda cell: cell.astype(value.dtype)), value)
    return winners.value_of(winner, cells, value.dtype)


def quantile(how: Statistic, cells: Cells, count: Count) -> jax.Array:
    """That of the `count` cells that are present in each group."""
    dtype, size = accumulator(cells.number_dtype), cells.group_size
    has_nan = reduce(cells.map(jnp.isnan), "max", np.dtype(np.uint8))
    # Without a mask, the tables need just one entry.
    tables = rank_tables(how, np.arange(size + 1) if cells.masked else np.array([size]))
    entry = count if cells.masked else 0

    def pick(table: np.ndarray) -> jax.Array:
        rank = lookup(table, entry, index_dtype(size))
        rank += lax.full_like(has_nan, 0, rank.dtype)  # which gives it the result's shape and mesh
        value = stand_in(None, functools.partial(_of_rank, dtype), cells, rank)
        if not is_inexact(dtype):
            return value
        return stand_in(_first_equal, lambda _, __, found: found, cells, value)

    picked = list(map(pick, tables.ranks))
    result = of_picked(how, picked, tables.weight, entry)
    return jnp.where(has_nan == 0, result, np.nan) if is_inexact(dtype) else result
