"""Variances and covariances of sliding windows and their derivatives, by merging runs.

A run keeps its first present value, its mean as an offset from that, and its sum of squared
deviations. For [1001 1003] those are 1001, 1 and 2. So no step cancels two large numbers, and
integers are subtracted before they become floats. Runs merge by the pairwise update of Chan, Golub
and LeVeque.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import where
from jaxshape._jax.fences import end_pass
from jaxshape._rolling.kernels.nans import guarded_product
from jaxshape._rolling.kernels.runs import Reduction, Run, Summary
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._types.dtypes import DType, is_inexact, unsigned

# Which of the series to multiply: ((0, 0),) for a variance, and ((0, 1),) for a covariance.
Pairs: TypeAlias = tuple[tuple[int, int], ...]


class _Moments(NamedTuple):
    firsts: list[jax.Array]  # for each series
    offsets: list[jax.Array]  # for each series, its mean less its first value
    products: list[jax.Array]  # for each pair, the sum of the products of their deviations


class _Tangents(NamedTuple):
    firsts: list[jax.Array]  # of the one series
    total: jax.Array  # of the tangents
    product: jax.Array  # the sum of each tangent times its cell less the first


_WithFirsts = TypeVar("_WithFirsts", _Moments, _Tangents)


def difference(a: jax.Array, b: jax.Array, dtype: DType) -> jax.Array:
    """`a - b`. Integers are subtracted exactly, and then become floats of `dtype`."""
    if is_inexact(a.dtype):
        return a - b
    apart = (jnp.maximum(a, b) - jnp.minimum(a, b)).astype(unsigned(a.dtype)).astype(dtype)
    return jnp.where(a < b, -apart, apart)


def _first_present(parts: Sequence[Run[Summary]], values: Sequence[jax.Array]) -> jax.Array:
    """Of one value for each of `parts`, that of the first part that holds any cell."""
    first = values[-1]
    for part, earlier in zip(parts[-2::-1], values[-2::-1], strict=True):
        first = earlier if part.present is None else jnp.where(part.present, earlier, first)
    return first


def like(number: float | jax.Array, x: jax.Array) -> float | jax.Array:
    """`number`, ready to multiply `x`."""
    return number.astype(x.dtype) if isinstance(number, jax.Array) else float(number)


def _add(terms: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(lax.add, terms)


def _merge_moments(pairs: Pairs, parts: Sequence[Run[_Moments]]) -> _Moments:
    counts = [like(part.count, parts[0].summary.offsets[0].real) for part in parts]
    count = sum(counts) if parts[0].present is None else jnp.maximum(sum(counts), 1)
    merged = _Moments([], [], [])
    deviations = []  # for each series, of each part's mean from the whole's
    for series in range(len(parts[0].summary.firsts)):
        firsts = [part.summary.firsts[series] for part in parts]
        offsets = [part.summary.offsets[series] for part in parts]
        first = _first_present(parts, firsts)
        gaps = [difference(other, first, offsets[0].dtype) for other in firsts]
        means = list(map(lax.add, gaps, offsets))  # less `first`
        total = _add(mean * like(n, mean) for mean, n in zip(means, counts, strict=True))
        merged.firsts.append(first)
        merged.offsets.append(total / like(count, total))
        # Not the same division again: XLA would store it, and every slice that leads to it.
        deviations.append([mean - total * like(1 / count, total) for mean in means])
    for pair, (a, b) in enumerate(pairs):
        terms = []
        for part, da, db, n in zip(parts, deviations[a], deviations[b], counts, strict=True):
            terms.append(part.summary.products[pair] + (da * like(n, da) * db.conj()).real)
        merged.products.append(_add(terms))
    return merged


def _merge_tangents(parts: Sequence[Run[_Tangents]]) -> _Tangents:
    summaries = [part.summary for part in parts]
    first = _first_present(parts, [summary.firsts[0] for summary in summaries])
    products = []
    for summary in summaries:
        gap = difference(summary.firsts[0], first, summary.total.dtype)
        products.append(summary.product + gap.conj() * summary.total)
    return _Tangents([first], _add(summary.total for summary in summaries), _add(products))


def _reduce(
    windows: Windows, merge: Callable[[Sequence[Run[_WithFirsts]]], _WithFirsts], start: _WithFirsts
) -> _WithFirsts:
    def store(summary: _WithFirsts) -> _WithFirsts:
        stored: _WithFirsts = jax.tree.map(end_pass, summary)
        # With no gaps, first values are a slice. Stored, covariances of 60 take 1.6 times as long.
        if windows.present is None:
            return stored._replace(firsts=summary.firsts)
        return stored

    return windows.reduce(Reduction(merge, store=store), start)


def _moments(pairs: Pairs, dtype: DType, windows: Windows, series: Sequence[jax.Array]) -> _Moments:
    zeros = [jnp.zeros_like(x, dtype) for x in series]
    if windows.cells == 1:  # nothing is merged, yet a NaN must show
        zeros = [difference(x, x, dtype) for x in series]
    start = _Moments(list(series), zeros, [(zeros[a] + zeros[b]).real for a, b in pairs])
    return _reduce(windows, functools.partial(_merge_moments, pairs), start)


def _tangent_sums(windows: Windows, x: jax.Array, dy: jax.Array) -> _Tangents:
    return _reduce(windows, _merge_tangents, _Tangents([x], dy, jnp.zeros_like(dy)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def comoments(
    pairs: Pairs, dtype: DType, windows: Windows, series: list[jax.Array]
) -> list[jax.Array]:
    """For each of `pairs`, the sum of the products of two series' deviations in each window.

    The `series` are 0 where a cell is missing. A cotangent of 0 spreads no NaN. With JAX's own
    rule, the gradient takes at least 3 times as long.
    """
    return windows.phased_on_gpu(functools.partial(_moments, pairs, dtype), series).products


@comoments.defjvp
def _(
    pairs: Pairs, dtype: DType, primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[list[jax.Array], list[jax.Array]]:
    windows, series = primals
    _, derivatives = tangents
    moments = windows.phased_on_gpu(functools.partial(_moments, pairs, dtype), series)

    @functools.cache
    def half(a: int, b: int) -> jax.Array:
        """The comoment of series `a` with the tangent of series `b`."""
        x, dy = series[a], derivatives[b]
        if dy.dtype == jax.dtypes.float0:
            return jnp.zeros_like(moments.products[0])
        # A run may straddle two windows, so a NaN must enter by the offset, which belongs to one.
        sums = windows.phased_on_gpu(_tangent_sums, where(jnp.isfinite(x), x, 0), dy)
        product, total = sums.product, sums.total
        if windows.geometry.shares:  # or XLA finds their cotangents for each term: 8 times as long
            product, total = end_pass(product, of="gradient"), end_pass(total, of="gradient")
        # Both cotangents wait for the offsets. Otherwise, XLA takes every pass of the first one
        # early, and keeps them all.
        offsets = moments.offsets[a].conj()
        ones = where(jnp.isnan(offsets), offsets, 1)
        return (guarded_product(product, ones) - guarded_product(total, offsets)).real

    results = [2 * half(a, a) if a == b else half(a, b) + half(b, a) for a, b in pairs]
    return moments.products, results
