"""`fold` by a mean of float32 or narrower, on a CPU, in one read of the windows.

In float64, seven cells of 0.1 add up exactly, and nothing overflows. The sum times a rounded 1 / 7
is then so near to 0.1 that it rounds to it in float32. So this needs no consensus, for which
`mean_writer` reads the windows a second time.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import where
from jaxshape._core.monoids import Monoid, monoid
from jaxshape._geometry.kernels import unpad_axis
from jaxshape._geometry.types import Geometry
from jaxshape._jax.fences import end_pass, fence
from jaxshape._jax.lowering import Target
from jaxshape._types.dtypes import DType, cast
from jaxshape._types.values import Fill
from jaxshape._windows.kernels import passes
from jaxshape._windows.kernels.coverage import coverage, covered
from jaxshape._windows.kernels.overlap import overlap
from jaxshape._windows.kernels.writers import on_taps, repeated

_DOUBLE = jnp.dtype(jnp.float64)
_SUM = Monoid(lax.add, -0.0, wide=_DOUBLE)


def suits(target: Target, geometry: Geometry) -> bool:
    """Whether these windows can be folded so."""
    if not (target.cpu and target.local):  # an export must hold no float64 of ours
        return False
    return not any(axis.gapped or axis.sparse for axis in geometry.axes)


def _quotient(dtype: DType, fill: Fill, total: jax.Array, weight: jax.Array) -> jax.Array:
    # A share of 0 marks a cell with no weight, so an infinite weight must not give one.
    share = where(weight != 0, where(jnp.isfinite(weight), 1 / weight, jnp.nan), 0)
    share = end_pass(share)  # or 16x16 patches take 1.8 times as long
    return where(share != 0, cast(total * share, dtype), fill)


def _over_weights(
    target: Target, geometry: Geometry, dtype: DType, w: jax.Array, weights: jax.Array, fill: Fill
) -> jax.Array:
    """The overlap of `w`, over that of `weights`, which are `on_taps`."""
    # From the last axis, so that folding one moves no taps of the next.
    first, *later = (Geometry((a,), geometry.taps_at + k) for k, a in enumerate(geometry.axes))
    for one in reversed(later):
        w = overlap(target, w, one, _SUM)
        weights = overlap(target, repeated(one, weights), one, _SUM)
    (axis,), weights = first.axes, repeated(first, weights)
    quotient = functools.partial(_quotient, dtype, fill)
    if not passes.in_one_pass(axis):
        return quotient(overlap(target, w, first, _SUM), overlap(target, weights, first, _SUM))
    return unpad_axis(passes.with_weights(quotient, w, weights, axis, first.taps_at, _SUM), axis)


def _unweighted(target: Target, geometry: Geometry, dtype: DType, w: jax.Array) -> jax.Array:
    if passes.in_one_pass(geometry.axes[0]):
        ones = on_taps(geometry, jnp.ones(geometry.sizes, w.dtype), w)
        return _over_weights(target, geometry, dtype, w, ones, None)
    total = overlap(target, w, geometry, _SUM)
    # A cell's count is the product of its coverage along each axis.
    counts = (coverage(axis, total.ndim).astype(_DOUBLE) for axis in geometry.axes)
    return _quotient(dtype, None, total, functools.reduce(jnp.multiply, counts))


def _weighted(
    target: Target,
    geometry: Geometry,
    dtype: DType,
    w: jax.Array,
    weights: jax.Array,
    fill: Fill,
    has_zeros: bool,
) -> jax.Array:
    weights = on_taps(geometry, weights, w)
    if not geometry.shares:  # so each mean is of one cell, whose weight cancels
        # The weights that are 0 or not finite give what they do in `_quotient`. Nothing is added.
        cells = where(weights != 0, where(jnp.isfinite(weights), w, jnp.nan), fill)
        return cast(overlap(target, cells, geometry, monoid("sum", w.dtype)), dtype)
    # The weights are stored, or XLA would work them out again for each cell. It might also round
    # those that it multiplies by differently from those that it adds up.
    weights = fence(weights)
    if has_zeros:  # which must keep a NaN out. For 16x16 patches, that takes 1.9 times as long.
        w = where(weights != 0, w, 0)
    # For windows of many pieces XLA stores these products, as it does those of a weighted sum.
    products = _SUM.widened(w) * _SUM.widened(weights)
    return _over_weights(target, geometry, dtype, products, weights, fill)


def mean(
    target: Target,
    geometry: Geometry,
    dtype: DType,
    w: jax.Array,
    weights: jax.Array | None,
    fill: Fill,
    has_zeros: bool,
) -> jax.Array:
    """The mean, in `dtype`, of windows of float32. Unless it `has_zeros`, no weight is 0."""
    with jax.enable_x64():
        if weights is None:
            x = _unweighted(target, geometry, dtype, w)
        else:
            x = _weighted(target, geometry, dtype, w, weights, fill, has_zeros)
    return x if fill is None else where(covered(geometry, x.ndim), x, fill)
