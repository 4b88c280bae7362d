"""Variances and covariances of sliding windows and their derivatives, by merging runs.

A run keeps its first present value, and its mean as an offset from that. So no step cancels two
large numbers, and integers are subtracted before they become floats.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import fence
from jaxshape._kernels.arrays import where
from jaxshape._kernels.sliding import Reduction, Run, Windows
from jaxshape._types.dtypes import unsigned
from jaxshape._types.geometry import Geometry
from jaxshape._types.statistic import Footprint

# Which of the series to multiply.
Pairs: TypeAlias = tuple[tuple[int, int], ...]


def _difference(a: jax.Array, b: jax.Array, dtype: Any) -> jax.Array:
    if jnp.issubdtype(a.dtype, jnp.inexact):
        return a - b
    apart = (jnp.maximum(a, b) - jnp.minimum(a, b)).astype(unsigned(a.dtype)).astype(dtype)
    return jnp.where(a < b, -apart, apart)


def _from_first(parts: Sequence[Run], firsts: Sequence[jax.Array], dtype: Any) -> Any:
    """The first present of `firsts`, and how far each that is present lies from it."""
    first = firsts[-1]
    for part, earlier in reversed(list(zip(parts, firsts, strict=True))[:-1]):
        first = earlier if part.present is None else jnp.where(part.present, earlier, first)
    gaps = [_difference(other, first, dtype) for other in firsts]
    pairs = zip(parts, gaps, strict=True)
    return first, [gap if p.present is None else where(p.present, gap, 0) for p, gap in pairs]


def _average(parts: Sequence[Run], terms: Iterable[jax.Array]) -> jax.Array:
    """The mean of one term for each of `parts`, weighted by their counts."""
    pairs, total = list(zip(terms, parts, strict=True)), sum(part.count for part in parts)
    if not isinstance(total, jax.Array):
        return functools.reduce(lax.add, (term * (part.count / total) for term, part in pairs))
    dtype = pairs[0][0].dtype
    weighted = functools.reduce(lax.add, (term * part.count.astype(dtype) for term, part in pairs))
    return weighted / jnp.maximum(total, 1).astype(dtype)


def _merge_moments(pairs: Pairs, parts: Sequence[Run]) -> Any:
    """Merge (first values, means less those, mean products of deviations)."""
    firsts, offsets, products = (
        list(zip(*(p.summary[k] for p in parts), strict=True)) for k in range(3)
    )
    merged: Any = [], [], []
    deviations = []
    for own_firsts, own_offsets in zip(firsts, offsets, strict=True):
        first, gaps = _from_first(parts, own_firsts, own_offsets[0].dtype)
        means = list(map(lax.add, gaps, own_offsets))
        merged[0].append(first)
        merged[1].append(mean := _average(parts, means))
        deviations.append([own - mean for own in means])
    for (a, b), own_products in zip(pairs, products, strict=True):
        terms = zip(own_products, deviations[a], deviations[b], strict=True)
        merged[2].append(_average(parts, (p + (da * db.conj()).real for p, da, db in terms)))
    return merged


def _merge_tangents(parts: Sequence[Run]) -> Any:
    """Merge (first value, mean tangent, mean of the tangent times the value less the first)."""
    firsts, means, products = zip(*(part.summary for part in parts), strict=True)
    first, gaps = _from_first(parts, firsts, means[0].dtype)
    terms = (p + gap.conj() * m for gap, m, p in zip(gaps, means, products, strict=True))
    return first, _average(parts, means), _average(parts, terms)


def _by(merge: Any, windows: Windows, terms: int) -> Reduction:
    def store(summary: Any) -> Any:  # with no cell missing, first values are a slice of the input
        first, *rest = summary
        first = first if windows.present is None else jax.tree.map(fence, first)
        return first, *jax.tree.map(fence, rest)

    return Reduction(merge, terms=terms, store=store)


def _moments(windows: Windows, pairs: Pairs, dtype: Any, series: Sequence[jax.Array]) -> Any:
    zeros = [jnp.zeros_like(x, dtype) for x in series]
    if windows.cells == 1:  # nothing is merged, yet a NaN must show
        zeros = [_difference(x, x, dtype) for x in series]
    start = list(series), zeros, [(zeros[a] + zeros[b]).real for a, b in pairs]
    return windows.reduce(_by(functools.partial(_merge_moments, pairs), windows, 8), start).summary


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def comoments(
    geometry: Geometry, footprint: Footprint, pairs: Pairs, dtype: Any, *operands: Any
) -> list[jax.Array]:
    """For each of `pairs`, the mean product of two series' deviations in each window.

    The operands are the series, which are 0 where missing; where cells are present, or None; and
    which windows have a derivative, or None.
    """
    series, present, _ = operands
    return _moments(Windows(geometry, footprint, present), pairs, dtype, series)[2]  # type: ignore[no-any-return]


@comoments.defjvp
def _(
    geometry: Geometry, footprint: Footprint, pairs: Pairs, dtype: Any, primals: Any, tangents: Any
) -> Any:
    series, present, valid = primals
    windows = Windows(geometry, footprint, present)
    _, offsets, products = _moments(windows, pairs, dtype, series)

    @functools.cache
    def half(a: int, b: int) -> Any:
        """The comoment of series `a` with the tangent of series `b`."""
        x, dy = series[a], tangents[0][b]
        if dy.dtype == jax.dtypes.float0:
            return 0
        # A run may straddle two windows, so a NaN must enter by `offset`, which belongs to one.
        start = where(jnp.isfinite(x), x, 0), dy, jnp.zeros_like(dy)
        _, mean, product = windows.reduce(_by(_merge_tangents, windows, 4), start).summary
        offset = offsets[a] if valid is None else where(valid, offsets[a], 0)
        return (product - offset.conj() * mean).real

    zeros = jnp.zeros_like(products[0])
    return products, [
        zeros + (2 * half(a, a) if a == b else half(a, b) + half(b, a)) for a, b in pairs
    ]
