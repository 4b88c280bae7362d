"""Every named reduction. `reduce_windows` and all views learn them from this table alone.

With windows of 2 on [1 ? ? 4], where "?" is missing, the "sum" is [1 0 4], the "mean" is
[1 NaN 4], and the "argmax" is [0 -1 1].
"""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._core.arrays import root, scalar
from jaxshape._core.monoids import MonoidName
from jaxshape._rolling.types import Groups, Reducer
from jaxshape._types.dtypes import DType, accumulator, cast, inexact, is_inexact, unsigned, widest
from jaxshape._types.values import Fill


def _same(dtype: DType) -> DType:
    return dtype


def _summed(dtype: DType) -> DType:
    """As in `jnp.sum`."""
    if is_inexact(dtype):
        return dtype
    return unsigned(widest()) if jnp.issubdtype(dtype, jnp.unsignedinteger) else widest()


def _real(dtype: DType) -> DType:
    return jnp.finfo(inexact(dtype)).dtype


def _by_monoid(
    name: str, monoid: MonoidName, dtype: Callable[[DType], DType], **fields: Any
) -> Reducer:
    """One whose identity and merge are those of a `monoid`."""
    merge = methodcaller("combined", monoid)
    return Reducer(name, merge, dtype, empty=None, compares_reads=False, **fields)


# What some records have in common.
_spreading = partial(Reducer, spreads_nan="to all")
_by_moments = partial(_spreading, merge=methodcaller("variance"), dtype=_real, empty=np.nan)
_picking = partial(Reducer, needs_reals=True, picks_cell=True)
_by_rank = partial(_picking, merge=methodcaller("quantile"), dtype=inexact, empty=np.nan)
_by_place = partial(_picking, dtype=lambda _: widest(), empty=-1, gives_places=True)
_truth = partial(jnp.asarray, dtype=bool)
_true = partial(jnp.ones_like, dtype=bool)
_OF_PAIRS: dict[str, Any] = {"takes_pair": True, "needs_reals": True}

# The names of the records, for type checkers alone.
ReducerName: TypeAlias = Literal[
    "sum", "prod", "min", "max", "any", "all", "count", "mean", "logsumexp",
    "var", "std", "cov", "corr", "argmax", "argmin", "median", "quantile",
]  # fmt: skip
_RECORDS = [
    _by_monoid("sum", "sum", _summed, is_linear=True),
    _by_monoid("prod", "prod", _summed, spreads_nan="to others"),
    _by_monoid("min", "min", _same, picks_cell=True),
    _by_monoid("max", "max", _same, picks_cell=True),
    _by_monoid("any", "max", lambda _: np.dtype(bool), prepare=_truth),
    _by_monoid("all", "min", lambda _: np.dtype(bool), prepare=_truth),
    _by_monoid("count", "sum", lambda _: widest(), prepare=_true, counts=True),
    Reducer("mean", methodcaller("mean"), inexact, empty=np.nan, is_linear=True),
    _spreading("logsumexp", methodcaller("logsumexp"), inexact, empty=None),
    _by_moments("var", options=("ddof",)),
    _by_moments("std", options=("ddof",), finish=root),
    _by_moments("cov", options=("ddof",), **_OF_PAIRS),
    _spreading("corr", methodcaller("correlation"), _real, np.nan, **_OF_PAIRS),
    _by_place("argmax", methodcaller("place", "max")),
    _by_place("argmin", methodcaller("place", "min")),
    _by_rank("median", options=("method",)),
    _by_rank("quantile", options=("q", "method")),
]
REDUCERS = {reducer.name: reducer for reducer in _RECORDS}
# A user's own function has no identity. Its merge is not this one, but `kernels/functions.py`.
FUNCTION = _by_monoid("fn", "sum", _same)._replace(empty=np.nan)
# A sum that has no name for users: it stays in its cells' dtype, even if that is a narrow integer.
EINSUM = _by_monoid("einsum", "sum", _same, is_linear=True)


def valid_groups(groups: Groups) -> jax.Array | None:
    """Which groups have enough cells for a result, unless all do."""
    how = groups.how
    if how.reducer.empty is None and not how.min_count:
        return None
    count, least = groups.count, max(how.min_count or 0, how.ddof + 1)
    if not isinstance(count, jax.Array):
        return None if count >= least else jnp.asarray(False)
    return count >= least if least <= jnp.iinfo(count.dtype).max else jnp.asarray(False)


def reduce(groups: Groups, dtype: DType, fill: Fill = None) -> jax.Array:
    """The statistic of each of `groups`, in `dtype`, or in float32 if that is a narrower float.

    With too few cells, a place is -1, and any other result that is no float is `fill` or 0.
    """
    how, reducer = groups.how, groups.how.reducer
    if reducer.prepare:
        groups = groups.map(reducer.prepare)
    result = cast(reducer.finish(reducer.merge(groups)), accumulator(dtype))
    valid = valid_groups(groups)
    if valid is None:
        return result
    too_few = np.nan if how.min_count and not reducer.gives_places else reducer.empty
    if not is_inexact(dtype) and not reducer.gives_places:
        return jnp.where(valid, result, scalar(result, 0 if fill is None else fill))
    assert too_few is not None
    return jnp.where(valid, result, too_few)
