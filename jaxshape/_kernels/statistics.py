"""Each statistic of sliding windows, from the reductions that it is made of."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.fence import end_pass, fence_input, pin
from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels import extremes, means
from jaxshape._kernels.arrays import cut, monoid, where
from jaxshape._kernels.moments import comoments
from jaxshape._kernels.quantiles import quantile
from jaxshape._kernels.sliding import MOST_TERMS, Reduction, Run, Windows, pairwise
from jaxshape._types.dims import Shape
from jaxshape._types.dtypes import accumulator, cast, index_dtype, inexact, statistic_dtype
from jaxshape._types.geometry import Geometry
from jaxshape._types.statistic import Statistic

SUM = pairwise(lax.add)._replace(along=lambda x, axis, _: lax.reduce_sum(x, (axis,)))


def _masked(windows: Windows, x: jax.Array, identity: Any) -> jax.Array:
    return x if windows.present is None else where(windows.present, x, identity)


def _total(windows: Windows, x: jax.Array) -> jax.Array:
    return windows.reduce(SUM, _masked(windows, x, 0)).summary


def _add_in_order(moves: bool, x: jax.Array, axis: int, length: int) -> jax.Array:
    """The sum along `axis` by additions that can be repeated, which XLA's own cannot."""

    def piece(y: jax.Array, start: int, width: int) -> jax.Array:
        return cut(y, axis, start, width) if moves else y

    terms = min(length, MOST_TERMS)
    width = length // terms
    total = functools.reduce(lax.add, (piece(x, k * width, width) for k in range(terms)))
    if width > 1:
        total = _add_in_order(moves, end_pass(total) if moves else total, axis, width)
        total = lax.expand_dims(total, (axis,)) if moves else total
    total = functools.reduce(lax.add, (piece(x, k, 1) for k in range(terms * width, length)), total)
    return lax.squeeze(total, (axis,)) if moves else total


def _add_longest_first(parts: Sequence[Run]) -> jax.Array:
    """The sum of runs, in an order that is the same for a window of any phase."""
    return SUM.merge(sorted(parts, key=lambda part: -part.cells))


def _repeatable_total(windows: Windows, x: jax.Array, moves: bool) -> jax.Array:
    along = functools.partial(_add_in_order, moves)
    return windows.reduce(Reduction(_add_longest_first, along, moves=moves), x).summary


def _only_doubles(windows: Windows) -> bool:
    """Whether every addition in a sum of equal cells is a doubling, which is exact."""
    pairs = all(axis.size <= 2 and axis.repeats == (0, 0) for axis in windows.geometry.axes)
    return pairs and windows.footprint is None and windows.present is None


def _mean_of_few(windows: Windows, x: jax.Array, count: jax.Array) -> jax.Array:
    """The exact mean of short windows with gaps, in a form that XLA:GPU fuses into one pass."""
    # Joining lists gives each tap's values and presence, as shifted slices.
    listing = pairwise(operator.add)
    cells = windows.reduce(listing, [(x, windows.present)]).summary

    def reduced(name: str) -> jax.Array:
        op = monoid(name, x.dtype)
        return functools.reduce(op.combine, (where(here, y, op.identity) for y, here in cells))

    high, low = reduced("max"), reduced("min")
    return jnp.where(high == low, high, means.divide(reduced("sum"), count))


def _exact_mean(target: Target, windows: Windows, x: jax.Array, dtype: Any) -> jax.Array:
    count = windows.counts()
    count = jnp.maximum(count, 1) if isinstance(count, jax.Array) else count
    if limbs := means.limbs(x.dtype, windows.cells):
        return limbs.mean([_total(windows, limb) for limb in limbs.split(x)], count, dtype)
    rounds, x = means.may_round(x.dtype, windows.cells), cast(x, dtype)
    if not rounds or _only_doubles(windows):
        return means.divide(_total(windows, x), count)
    if windows.present is not None and target.gpu and windows.cells <= MOST_TERMS:
        return _mean_of_few(windows, x, count)
    if windows.present is not None:
        marks = windows.reduce(pairwise(means.AGREE.combine), means.marks(x, windows.present))
        return means.agreed(marks.summary, means.divide(_total(windows, x), count))
    # Equal cells need no pass of their own to be seen: their sum is what the same additions
    # make of the first cell alone.
    first = windows.cell(x, windows.start)
    total = _repeatable_total(windows, x, moves=True)
    flat = _repeatable_total(windows, first, moves=False)
    return jnp.where(total - flat == 0, first, means.divide(total, count))


def _mean(windows: Windows, x: jax.Array) -> jax.Array:
    dtype, fixed = accumulator(inexact(x.dtype)), windows[:2]

    def plain(y: jax.Array, present: Any) -> jax.Array:
        total, count, _ = (own := Windows(*fixed, present)).reduce(
            SUM, _masked(own, cast(y, dtype), 0)
        )
        return total / (float(count) if present is None else jnp.maximum(count, 1).astype(dtype))

    def exact(target: Target, y: jax.Array, present: Any) -> jax.Array:
        return _exact_mean(target, Windows(*fixed, present, phased=target.gpu), y, dtype)

    return stand_in(plain, exact, x, windows.present)


def root(x: jax.Array) -> jax.Array:
    """The square root, with a derivative of 0 at 0."""
    return where(x != 0, jnp.sqrt(where(x != 0, x, 1)), 0)


def _spread(how: Statistic, windows: Windows, series: Sequence[jax.Array], valid: Any) -> jax.Array:
    pairs = {"cov": ((0, 1),), "corr": ((0, 1), (0, 0), (1, 1))}.get(how.name, ((0, 0),))
    dtype = accumulator(statistic_dtype("mean", *(x.dtype for x in series)))
    kept = [x if means.limbs(x.dtype, 2) else cast(x, dtype) for x in series]
    kept = [_masked(windows, x, 0) for x in kept]
    moment, *variances = comoments(*windows[:2], pairs, dtype, kept, windows.present, valid)
    if variances:
        scale = root(variances[0]) * root(variances[1])
        ratio = moment / where(scale != 0, scale, 1)
        return where(scale != 0, jnp.clip(ratio, -1, 1), np.nan)
    count = windows.counts()
    if isinstance(count, jax.Array):
        moment /= jnp.maximum(count.astype(moment.dtype) - how.ddof, 1)
    else:
        moment /= float(max(count - how.ddof, 1))
    return root(moment) if how.name == "std" else moment


def _extreme(name: str, dtype: Any, windows: Windows, x: jax.Array) -> jax.Array:
    x = _masked(windows, x, monoid(name, dtype).identity)
    return windows.reduce(extremes.extreme(name, dtype), x).summary


def _place(name: str, windows: Windows, x: jax.Array) -> jax.Array:
    x = _masked(windows, lax.stop_gradient(x), monoid(name, x.dtype).identity)
    cells = windows.geometry.cells
    places = jnp.zeros_like(x, jnp.int16 if cells < 2**15 else index_dtype(cells))
    return windows.reduce(extremes.place_of_extreme(name), (x, places)).summary[1] + windows.start


def _named(how: Statistic, windows: Windows, series: Sequence[jax.Array], valid: Any) -> jax.Array:
    name, x = how.name, series[0]
    dtype = statistic_dtype(name, *(y.dtype for y in series))
    if name == "sum":
        result = windows.phased_on_gpu(_total, cast(x, accumulator(dtype)))
    elif name == "mean":
        result = _mean(windows, x)
    elif name in ("max", "min"):
        extreme = functools.partial(_extreme, name, dtype)
        result = windows.phased_on_gpu(extreme, cast(x, accumulator(dtype)))
    elif name == "quantile":
        result = quantile(how, windows, x)
        dtype = dtype if how.method == "linear" else x.dtype
    elif name in ("argmax", "argmin"):
        result = _place(name[3:], windows, cast(x, accumulator(x.dtype)))
    else:
        result = _spread(how, windows, series, valid)
    return cast(result, dtype)


def _combined(fn: Callable[[Any, Any], Any], windows: Windows, x: Any) -> Any:
    def either(first: jax.Array, a: Any, b: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.where, first), a, b)

    def merge(parts: Sequence[Run]) -> Any:
        state, seen = parts[0].summary, parts[0].present
        for part in parts[1:]:
            if seen is None or (here := part.present) is None:
                state = fn(state, part.summary)
                continue
            # An empty run borrows the other's value, so `fn` sees only what it could be given.
            a, b = either(seen, state, part.summary), either(here, part.summary, state)
            state, seen = either(seen & here, fn(a, b), a), seen | here
        return state

    x = jax.tree.map(lambda y: _masked(windows, y, 0), x)
    return windows.reduce(SUM._replace(merge=merge, along=None), x).summary


def cellwise(
    fn: Any, tree: Any, shapes: Sequence[Shape], geometry: Geometry, from_end: bool
) -> Any:
    """`fn` of two pytrees of one cell each, as a function of two lists of arrays of one rank.

    `shapes` are the arrays' own, which lack leading axes if `from_end`, and else trailing ones.
    """
    ranks = [max(len(shape), 1) for shape in shapes]

    def one(combine: Any, a: list[jax.Array], b: list[jax.Array]) -> list[jax.Array]:
        def own(cells: list[jax.Array]) -> Any:
            full = [lax.expand_dims(y, geometry.positions) for y in cells]
            kept = (
                y.shape[-n:] if from_end else y.shape[:n] for y, n in zip(full, ranks, strict=True)
            )
            return jax.tree.unflatten(tree, list(map(lax.reshape, full, kept)))

        pairs = zip(jax.tree.leaves(combine(own(a), own(b))), a, strict=True)
        return [y.reshape(like.shape) for y, like in pairs]

    each = one
    for position in sorted(geometry.positions):  # so the outermost takes the last axis
        each = jax.vmap(each, (None, position, position), position)
    return jax.tree_util.Partial(each, fn)


def _compares_reads(how: Statistic) -> bool:
    """Whether it rests on each cell having one value, however often that is read."""
    return how.name not in ("sum", "max", "min", "fn")


def prepared(how: Statistic, x: jax.Array) -> jax.Array:
    """An array or a mask, ready to be padded for `statistic`."""
    return pin(x) if _compares_reads(how) else x


def statistic(
    how: Statistic,
    geometry: Geometry,
    x: list[jax.Array],
    masks: Sequence[jax.Array] = (),
    fn: Any = None,
    fills: Sequence[Any] = (None,),
) -> list[jax.Array]:
    """`how` of each window of the padded arrays `x`. A cell is present where all `masks` say.

    The arrays were `prepared`. There are two for "cov" and "corr". `fn` takes any number, and
    gives as many.
    """
    name = how.name
    reads = None if _compares_reads(how) else geometry.reads
    x, masks = jax.tree.map(lambda y: fence_input(y, reads), (x, masks))
    present = functools.reduce(jnp.logical_and, masks) if masks else None
    windows = Windows(geometry, how.footprint, present)
    least, valid = max(how.min_count or 0, how.ddof + 1), None
    if least > windows.cells:
        valid = jnp.asarray(False)
    elif masks and (how.min_count or name not in ("sum", "max", "min")):
        valid = windows.counts() >= least
    if name == "fn":
        results = _combined(fn, windows, x)
        blanks = [np.nan if how.min_count else 0 if fill is None else fill for fill in fills]
    else:
        results = [_named(how, windows, x, valid)]
        floats = jnp.issubdtype(results[0].dtype, jnp.inexact)
        blanks = [
            -1 if "arg" in name else np.nan if floats else 0 if fills[0] is None else fills[0]
        ]
    if valid is None:
        return results
    return [where(valid, y, blank) for y, blank in zip(results, blanks, strict=True)]
