"""A statistic of a view that is reduced in parts: what to keep of each, and how to merge those.

The mean of [1, 2] and [6] is not that of the means 1.5 and 6. So a part keeps a summary, such as
its sum, from which the whole is as exact as if it had been reduced at once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics import means
from jaxshape._kernels.statistics import of_views as view_statistics
from jaxshape._kernels.statistics.moments import difference
from jaxshape._kernels.statistics.named import root
from jaxshape._types.dtypes import accumulator, cast, inexact
from jaxshape._types.layout import Layout
from jaxshape._types.statistic import Statistic

# A statistic, by its name, of one part of an array.
Reducer: TypeAlias = Callable[[str, jax.Array], jax.Array]


class Summary(NamedTuple):
    """How to summarise a part, to `merge` stacked parts of given sizes, and to `finish`."""

    of_part: Callable[[Reducer, jax.Array], Any]
    merge: Callable[[Any, Sequence[int]], Any]
    finish: Callable[[Any], jax.Array]


def _of_stack(name: str, stack: jax.Array) -> jax.Array:
    return view_statistics.reduce(Statistic(name), (0,), Layout.whole(stack.shape), stack)


def _weighted(stack: jax.Array, sizes: Sequence[int]) -> jax.Array:
    """The mean along the first axis, of parts of `sizes`."""
    shares = np.divide(sizes, sum(sizes)).astype(stack.dtype)
    return (stack * lax.broadcast_in_dim(shares, stack.shape, (0,))).sum(0)


def _plain(name: str) -> Summary:
    """A sum or an extreme is its own summary."""
    return Summary(
        of_part=lambda reduce, x: reduce(name, x),
        merge=lambda stack, _: _of_stack(name, stack),
        finish=lambda result: result,
    )


def _integer_mean(limbs: means.Limbs, cells: int) -> Summary:
    """The sums of the limbs, which are exact."""
    return Summary(
        of_part=lambda reduce, x: [cast(reduce("sum", y), jnp.int32) for y in limbs.split(x)],
        merge=lambda stacks, _: [stack.sum(0, jnp.int32) for stack in stacks],
        finish=lambda sums: limbs.mean(sums, cells, inexact(limbs.dtype)),
    )


class _Mean(NamedTuple):
    mean: jax.Array  # which cannot overflow, but is rounded at each merge
    total: jax.Array
    common: jax.Array  # the mean that all parts share, or else NaN


def _float_mean(dtype: Any, cells: int) -> Summary:
    """The sum over the count is correctly rounded for whole numbers. It may overflow, though."""

    def of_part(reduce: Reducer, x: jax.Array) -> _Mean:
        mean = reduce("mean", cast(x, dtype))
        return _Mean(mean, reduce("sum", cast(x, dtype)), mean)

    def merge(parts: _Mean, sizes: Sequence[int]) -> _Mean:
        common = jnp.where((parts.common == parts.common[:1]).all(0), parts.common[0], np.nan)
        return _Mean(_weighted(parts.mean, sizes), parts.total.sum(0), common)

    def exact(_: Target, mean: jax.Array, total: jax.Array, common: jax.Array) -> jax.Array:
        mean = jnp.where(jnp.isfinite(total), means.divide(total, cells), mean)
        return means.agreed(common, mean)

    def finish(whole: _Mean) -> jax.Array:
        return stand_in(lambda mean, *_: mean, exact, whole.mean, *lax.stop_gradient(whole[1:]))

    return Summary(of_part, merge, finish)


class _Moments(NamedTuple):
    first: jax.Array  # one of the cells
    offset: jax.Array  # the mean less `first`, which keeps its digits far from 0
    variance: jax.Array


def _variance(how: Statistic, cells: int) -> Summary:
    """The mean of the parts' variances, plus the variance of their means."""

    def of_part(reduce: Reducer, x: jax.Array) -> _Moments:
        return _Moments(reduce("first", x), reduce("offset", x), reduce("var", x))

    def merge(parts: _Moments, sizes: Sequence[int]) -> _Moments:
        offsets = difference(parts.first, parts.first[:1], parts.offset.dtype) + parts.offset
        offset = _weighted(offsets, sizes)
        deviations = offsets - offset[None]
        squares = (deviations * deviations.conj()).real
        return _Moments(parts.first[0], offset, _weighted(parts.variance + squares, sizes))

    def finish(whole: _Moments) -> jax.Array:
        if cells <= how.ddof:
            return jnp.full_like(whole.variance, np.nan)
        variance = whole.variance * (cells / (cells - how.ddof))
        return root(variance) if how.name == "std" else variance

    return Summary(of_part, merge, finish)


def summary_of(how: Statistic, dtype: Any, cells: int) -> Summary:
    """The summary for `how` of so many `cells` of `dtype`, in all parts together."""
    if how.name in ("var", "std"):
        return _variance(how, cells)
    if how.name != "mean":
        return _plain(how.name)
    if limbs := means.limbs(dtype, cells):
        return _integer_mean(limbs, cells)
    return _float_mean(accumulator(inexact(dtype)), cells)
