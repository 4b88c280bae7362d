"""What `fold` makes of the windows that meet at a cell: a sum, a mean or an extreme."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import fence, pin
from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics import means
from jaxshape._kernels.basics.arrays import Monoid, along, monoid, where
from jaxshape._kernels.windows.coverage import coverage, covered
from jaxshape._kernels.windows.overlap import overlap
from jaxshape._kernels.windows.unfold import fold, unfold
from jaxshape._types.dims import Shape, ceil_div, symbolic
from jaxshape._types.dtypes import accumulator, cast
from jaxshape._types.geometry import Axis, Geometry


class Writer(NamedTuple):
    """How windows are combined into an array.

    `kernel(geometry, real, *args)` gives a pytree of arrays that have the geometry's lengths.
    `real` has, for each axis, None or a mask of the windows that it must not leave out. `op` joins
    what neighbouring parts give for one cell, and `finish(joined, *args)` makes the result.
    """

    kernel: Callable[..., Any]
    op: Monoid
    finish: Callable[..., jax.Array] = lambda x, *_: x


def weighted(x: jax.Array, weights: jax.Array) -> jax.Array:
    """`x * weights`, where a weight of 0 keeps even a NaN out."""
    if jnp.issubdtype(x.dtype, jnp.inexact):  # a finite cell still tells its weight's gradient
        finite = stand_in(None, lambda _, y: where(jnp.isfinite(y), y, 0), x)
        x = jnp.where(weights != 0, x, finite)
    return x * weights


def most_per_cell(geometry: Geometry) -> int:
    """A bound on how many windows hold any one cell."""

    def along_axis(axis: Axis) -> int:
        most = min(axis.size, ceil_div(axis.extent, axis.step) + (axis.back != 0))
        return most if symbolic(axis.count) else max(min(most, axis.count), 1)

    return math.prod(map(along_axis, geometry.axes))


def shrunk(weights: jax.Array, geometry: Geometry) -> jax.Array:
    """`weights` times a power of two, so that those at a cell add up to at most 1.

    The mean is the same, bit for bit, but the weighted sum cannot overflow.
    """
    largest = jnp.abs(lax.stop_gradient(weights)).max()
    # Weights of 0 stay so, and the extremes of the range are left to overflow.
    limit = 2.0 ** (jnp.finfo(largest.dtype).maxexp - 2)
    total = jnp.clip(largest * most_per_cell(geometry), 1 / limit, limit)
    factor = stand_in(None, lambda _, y: means.inverse_scale(y, y.dtype), total)
    return weights * factor.astype(weights.dtype)


def weights_of(weights: Any, sizes: Shape, dtype: Any) -> Any:
    """The weights that a name stands for, none of which is 0; or `weights` themselves."""
    if not isinstance(weights, str):
        return weights
    product = jnp.ones((1,) * len(sizes), jnp.finfo(accumulator(dtype)).dtype)
    for axis, size in enumerate(sizes):
        away = jnp.abs(lax.iota(product.dtype, size) - (size - 1) / 2)
        row = (
            jnp.exp(-32 * (away / size) ** 2)
            if weights == "gaussian"
            else 1 - 2 * away / (size + 1)
        )
        product *= along(row, len(sizes), [axis])
    return jnp.maximum(product, 1e-3) if weights == "gaussian" else product  # MONAI's floor


def _only_real(geometry: Geometry, real: Sequence[Any], w: jax.Array, identity: Any) -> jax.Array:
    for position, keep in zip(geometry.positions, real, strict=True):
        w = w if keep is None else where(along(keep, w.ndim, [position]), w, identity)
    return w


def combined(geometry: Geometry, op: Monoid, w: jax.Array) -> jax.Array:
    """The windows `w`, combined by `op` in their places. It has no derivative."""
    return stand_in(None, lambda target, y: overlap(target, y, geometry, op), w)


def _sum(geometry: Geometry, real: Sequence[Any], w: jax.Array) -> jax.Array:
    return fold(geometry, _only_real(geometry, real, w, monoid("sum", w.dtype).identity))


def _on_taps(geometry: Geometry, weights: jax.Array, w: jax.Array) -> jax.Array:
    own = range(geometry.at, geometry.at + weights.ndim)
    return along(weights.astype(w.dtype), w.ndim, own)


def _filled(whole: Geometry, dtype: Any, x: jax.Array, fill: Any) -> jax.Array:
    return where(covered(whole, x.ndim), cast(x, dtype), 0 if fill is None else fill)


def summing(whole: Geometry, dtype: Any) -> Writer:
    """The sum of `(windows, weights, fill)`, in `dtype`."""

    def kernel(geometry: Geometry, real: Any, w: jax.Array, weights: Any, _: Any) -> jax.Array:
        w = cast(w, accumulator(dtype) if whole.shares or weights is not None else dtype)
        return _sum(
            geometry, real, w if weights is None else weighted(w, _on_taps(geometry, weights, w))
        )

    def finish(x: jax.Array, _: Any, weights: Any, fill: Any) -> jax.Array:
        return cast(x, dtype) if fill is None else _filled(whole, dtype, x, fill)

    return Writer(kernel, monoid("sum", accumulator(dtype)), finish)


def averaging(whole: Geometry, given: Any, dtype: Any, weighs: bool, exact: bool) -> Writer:
    """The mean of `(windows, weights, fill)`, whose windows have the dtype `given`."""
    wide = accumulator(dtype)
    most = math.prod(
        axis.size if symbolic(axis.count) else min(axis.size, axis.count) for axis in whole.axes
    )
    # Without weights, each cell has this one, which keeps the sum from overflowing.
    shrinks = exact and not weighs and means.may_overflow(given)
    unit = 1 / means.scale(most_per_cell(whole), wide) if shrinks else 1
    limbs = means.limbs(given, most) if exact and not weighs else None
    marked = exact and (weighs or (not limbs and means.may_round(given, most)))

    def kernel(geometry: Geometry, real: Any, w: jax.Array, weights: Any, _: Any) -> Any:
        state = {}
        terms = limbs.split(w) if limbs else [w := cast(w, wide)]
        if shrinks:
            terms = [means.scaled_sum([w], [1], most_per_cell(whole))]
        if weighs:
            weights = shrunk(_on_taps(geometry, weights, w), whole)
            terms = [weighted(w, weights)]
            # The barrier stops XLA from folding constant weights into a table as long as `x`.
            each = geometry.unfolded((1,) * (w.ndim - len(geometry.axes)))
            state["weight"] = _sum(
                geometry, real, jnp.broadcast_to(lax.optimization_barrier(weights), each)
            )
        if marked:
            marks = means.marks(w, weights != 0 if weighs else None)
            marks = _only_real(geometry, real, marks, means.AGREE.identity)
            state["marks"] = combined(geometry, means.AGREE, marks)
        return state | {f"sum {k}": _sum(geometry, real, term) for k, term in enumerate(terms)}

    names = [f"sum {k}" for k in range(limbs.pieces if limbs else 1)]
    ops = dict.fromkeys(names + ["weight"] * weighs, monoid("sum", jnp.int32 if limbs else wide))
    ops |= {"marks": means.AGREE} if marked else {}

    def finish(state: Any, _: Any, weights: Any, fill: Any) -> jax.Array:
        sums = [state[name] for name in names]
        counts = (coverage(axis, sums[0].ndim) for axis in whole.axes)
        total = state["weight"] if weighs else functools.reduce(jnp.multiply, counts)
        count = where(total != 0, total, 1)
        if limbs:
            mean = limbs.mean(sums, count, wide)
        else:
            mean = (means.divide if exact else jnp.divide)(sums[0], count.astype(wide) * unit)
        mean = means.agreed(state["marks"], mean) if marked else mean
        return where(total != 0, cast(mean, dtype), 0 if fill is None else fill)

    both = Monoid(
        lambda a, b: {name: op.combine(a[name], b[name]) for name, op in ops.items()},
        {name: op.identity for name, op in ops.items()},
    )
    return Writer(kernel, both, finish)


def _winners(geometry: Geometry, op: Monoid, target: Target, w: jax.Array) -> jax.Array:
    """Which cells of the windows attain the extreme where they land.

    XLA may compute `w` twice and round it differently, so a cell need not equal its own extreme.
    For a GPU, `w` is pinned. Elsewhere one winner is traced by its number, which rides along as a
    tangent.
    """
    if target.gpu:
        return (unfold(geometry, overlap(target, w, geometry, op)) == w) | jnp.isnan(w)
    pick = jax.custom_jvp(lambda a, b: op.combine(a, b))
    pick.defjvp(lambda ab, numbers: (best := op.combine(*ab), jnp.where(best == ab[0], *numbers)))
    taps = 1 + jnp.arange(math.prod(geometry.sizes)).reshape(geometry.sizes)
    taps = jnp.broadcast_to(_on_taps(geometry, taps, w), w.shape)
    taps = lax.full_like(w, 0) + taps  # with the type of `w`, under shard_map
    x, tap = jax.jvp(
        lambda y: overlap(target, y, geometry, Monoid(pick, op.identity)), (w,), (taps,)
    )
    return fence((unfold(geometry, tap) == taps) | (unfold(geometry, x) == w) | jnp.isnan(w))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _extreme(geometry: Geometry, reduce: str, real: Any, w: jax.Array) -> Any:
    """The extreme at each cell, and for the sake of derivatives alone, how many windows tie."""
    w = cast(w, accumulator(w.dtype))
    op = monoid(reduce, w.dtype)
    x = combined(geometry, op, _only_real(geometry, real, w, op.identity))
    return x, x  # only the rule below counts ties


@_extreme.defjvp
def _(geometry: Geometry, reduce: str, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    (real, w), dw = primals, tangents[1]
    wide = accumulator(w.dtype)
    op, dw = monoid(reduce, wide), cast(dw, wide)
    candidates = _only_real(geometry, real, cast(pin(w), wide), op.identity)
    won = stand_in(None, functools.partial(_winners, geometry, op), candidates)
    won = _only_real(geometry, real, won, False)
    x, ties = _extreme(geometry, reduce, real, w)[0], fold(geometry, won.astype(wide))
    dx = fold(geometry, where(won, dw, 0)) / jnp.maximum(ties, 1)
    return (x, ties), (dx, lax.full_like(dx, 0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _joined(reduce: str, a: Any, b: Any) -> Any:
    """`_extreme` of two sets of windows, from that of each."""
    return monoid(reduce, a[0].dtype).combine(a[0], b[0]), a[1]


@_joined.defjvp
def _(reduce: str, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    x = _joined(reduce, *primals)[0]
    counts = [where((y == x) | jnp.isnan(y), ties, 0) for y, ties in primals]
    ties = counts[0] + counts[1]
    shares = (
        where(n > 0, dy, 0) * (n / jnp.maximum(ties, 1))
        for n, (dy, _) in zip(counts, tangents, strict=True)
    )
    return (x, ties), (lax.add(*shares), lax.full_like(x, 0))


def picking(whole: Geometry, dtype: Any, reduce: str) -> Writer:
    """The "max" or the "min" of `(windows, None, fill)`. Windows that tie share the gradient."""
    wide = accumulator(dtype)
    return Writer(
        lambda geometry, real, w, *_: _extreme(geometry, reduce, real, w),
        Monoid(functools.partial(_joined, reduce), (monoid(reduce, wide).identity, 0)),
        lambda state, _, weights, fill: _filled(whole, dtype, state[0], fill),
    )
