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

from jaxshape._jax.fence import end_pass
from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import where
from jaxshape._kernels.statistics.sliding import Reduction, Run, Windows
from jaxshape._types.dtypes import unsigned
from jaxshape._types.geometry import Geometry
from jaxshape._types.statistic import Footprint

# Which of the series to multiply.
Pairs: TypeAlias = tuple[tuple[int, int], ...]


def difference(a: jax.Array, b: jax.Array, dtype: Any) -> jax.Array:
    """`a - b`. Integers are subtracted exactly, and then become floats of `dtype`."""
    if jnp.issubdtype(a.dtype, jnp.inexact):
        return a - b
    apart = (jnp.maximum(a, b) - jnp.minimum(a, b)).astype(unsigned(a.dtype)).astype(dtype)
    return jnp.where(a < b, -apart, apart)


def _from_first(parts: Sequence[Run], firsts: Sequence[jax.Array], dtype: Any) -> Any:
    """The first present of `firsts`, and how far each lies from it."""
    first = firsts[-1]
    for part, earlier in list(zip(parts, firsts, strict=True))[-2::-1]:
        first = earlier if part.present is None else jnp.where(part.present, earlier, first)
    return first, [difference(other, first, dtype) for other in firsts]


def _counted(count: Any, like: jax.Array) -> Any:
    return count.astype(like.dtype) if isinstance(count, jax.Array) else float(count)


def _add(terms: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(lax.add, terms)


def _merge_moments(pairs: Pairs, parts: Sequence[Run]) -> Any:
    """Merge (first values, means less those, sums of products of deviations)."""
    firsts, offsets, products = (
        list(zip(*(p.summary[k] for p in parts), strict=True)) for k in range(3)
    )
    counts = [_counted(part.count, offsets[0][0].real) for part in parts]
    count = jnp.maximum(sum(counts), 1) if parts[0].present is not None else sum(counts)
    merged: Any = [], [], []
    deviations = []
    for own_firsts, own_offsets in zip(firsts, offsets, strict=True):
        first, gaps = _from_first(parts, own_firsts, own_offsets[0].dtype)
        means = list(map(lax.add, gaps, own_offsets))
        total = _add(mean * _counted(n, mean) for mean, n in zip(means, counts, strict=True))
        merged[0].append(first)
        merged[1].append(total / _counted(count, total))
        # Not the same division again: XLA would store it, and every slice that leads to it.
        deviations.append([mean - total * _counted(1 / count, total) for mean in means])
    for (a, b), own_products in zip(pairs, products, strict=True):
        terms = zip(own_products, deviations[a], deviations[b], counts, strict=True)
        merged[2].append(
            _add(p + (da * _counted(n, da) * db.conj()).real for p, da, db, n in terms)
        )
    return merged


def _merge_tangents(parts: Sequence[Run]) -> Any:
    """Merge (first value, sum of tangents, sum of each tangent times its value less the first)."""
    firsts, sums, products = zip(*(part.summary for part in parts), strict=True)
    first, gaps = _from_first(parts, firsts, sums[0].dtype)
    terms = (p + gap.conj() * s for gap, s, p in zip(gaps, sums, products, strict=True))
    return first, _add(sums), _add(terms)


def _by(merge: Any, windows: Windows) -> Reduction:
    def store(summary: Any) -> Any:  # with no cell missing, first values are a slice of the input
        first, *rest = summary
        first = first if windows.present is None else jax.tree.map(end_pass, first)
        return first, *jax.tree.map(end_pass, rest)

    return Reduction(merge, store=store)


def _moments(pairs: Pairs, dtype: Any, windows: Windows, series: Sequence[jax.Array]) -> Any:
    zeros = [jnp.zeros_like(x, dtype) for x in series]
    if windows.cells == 1:  # nothing is merged, yet a NaN must show
        zeros = [difference(x, x, dtype) for x in series]
    start = list(series), zeros, [(zeros[a] + zeros[b]).real for a, b in pairs]
    return windows.reduce(_by(functools.partial(_merge_moments, pairs), windows), start).summary


def offset(windows: Windows, x: jax.Array, dtype: Any) -> jax.Array:
    """The mean of each window less its first cell, which counts as a constant. None is missing."""
    geometry = windows.geometry

    def plain(y: jax.Array) -> jax.Array:
        first = lax.stop_gradient(Windows(geometry).cell(y, 0)).astype(dtype)
        return Windows(geometry).total(y.astype(dtype)) / float(geometry.cells) - first

    def exact(_: Target, y: jax.Array) -> jax.Array:
        return _moments(((0, 0),), dtype, Windows(geometry), [y])[1][0]

    return stand_in(plain, exact, x)


def _tangent_sums(windows: Windows, x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    """In each window, the sum of `dy`, and that of `dy` times `x` less its first value."""
    start = x, dy, jnp.zeros_like(dy)
    _, total, product = windows.reduce(_by(_merge_tangents, windows), start).summary
    return total, product


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def comoments(
    geometry: Geometry, footprint: Footprint, pairs: Pairs, dtype: Any, *operands: Any
) -> list[jax.Array]:
    """For each of `pairs`, the sum of the products of two series' deviations in each window.

    The operands are the series, which are 0 where missing; where cells are present, or None; and
    which windows have a derivative, or None.
    """
    series, present, _ = operands
    windows = Windows(geometry, footprint, present)
    return windows.phased_on_gpu(functools.partial(_moments, pairs, dtype), series)[2]


@comoments.defjvp
def _(
    geometry: Geometry, footprint: Footprint, pairs: Pairs, dtype: Any, primals: Any, tangents: Any
) -> Any:
    series, present, valid = primals
    windows = Windows(geometry, footprint, present)
    _, offsets, products = windows.phased_on_gpu(functools.partial(_moments, pairs, dtype), series)

    @functools.cache
    def half(a: int, b: int) -> Any:
        """The comoment of series `a` with the tangent of series `b`."""
        x, dy = series[a], tangents[0][b]
        if dy.dtype == jax.dtypes.float0:
            return jnp.zeros_like(products[0])
        # A run may straddle two windows, so a NaN must enter by `offset`, which belongs to one.
        total, product = windows.phased_on_gpu(_tangent_sums, where(jnp.isfinite(x), x, 0), dy)
        offset = offsets[a] if valid is None else where(valid, offsets[a], 0)
        return (product - offset.conj() * total).real

    return products, [2 * half(a, a) if a == b else half(a, b) + half(b, a) for a, b in pairs]
