"""Each statistic of sliding windows, from the reductions that it is made of."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.fence import fence_input, pin
from jaxshape._kernels.basics import means
from jaxshape._kernels.basics.arrays import monoid, where
from jaxshape._kernels.statistics import extremes, footprint_sums, window_means
from jaxshape._kernels.statistics.moments import comoments, offset
from jaxshape._kernels.statistics.quantiles import quantile
from jaxshape._kernels.statistics.sliding import SUM, Run, Windows
from jaxshape._types.dims import Shape
from jaxshape._types.dtypes import accumulator, cast, index_dtype, statistic_dtype
from jaxshape._types.geometry import Geometry
from jaxshape._types.statistic import Statistic


def root(x: jax.Array) -> jax.Array:
    """The square root, with a derivative of 0 at 0."""
    return where(x != 0, jnp.sqrt(where(x != 0, x, 1)), 0)


def _correlation(moment: jax.Array, spread: jax.Array) -> jax.Array:
    """`moment / spread`, or NaN where a series is flat."""
    divisor = where(spread != 0, spread, 1)
    # A quotient's derivative squares the divisor, which would overflow. So that is brought near 1.
    unit = lax.stop_gradient(1 / divisor)
    ratio = (moment * unit) / (divisor * unit)
    return where(spread != 0, jnp.clip(ratio, -1, 1), np.nan)


def _spread(how: Statistic, windows: Windows, series: Sequence[jax.Array], valid: Any) -> jax.Array:
    pairs = {"cov": ((0, 1),), "corr": ((0, 1), (0, 0), (1, 1))}.get(how.name, ((0, 0),))
    dtype = accumulator(statistic_dtype("mean", *(x.dtype for x in series)))
    kept = [x if means.limbs(x.dtype, 2) else cast(x, dtype) for x in series]
    if how.name == "first":
        return lax.stop_gradient(windows.cell(kept[0], 0))
    if how.name == "offset":
        return offset(windows, kept[0], dtype)
    kept = [windows.masked(x, 0) for x in kept]
    moment, *variances = comoments(*windows[:2], pairs, dtype, kept, windows.present, valid)
    if variances:
        return _correlation(moment, root(variances[0]) * root(variances[1]))
    count = windows.counts()
    if isinstance(count, jax.Array):
        moment /= jnp.maximum(count.astype(moment.dtype) - how.ddof, 1)
    else:
        moment /= float(max(count - how.ddof, 1))
    return root(moment) if how.name == "std" else moment


def _extreme(name: str, dtype: Any, windows: Windows, x: jax.Array) -> jax.Array:
    x = windows.masked(x, monoid(name, dtype).identity)
    return windows.reduce(extremes.extreme(name, dtype), x).summary


def _place(name: str, windows: Windows, x: jax.Array) -> jax.Array:
    x = windows.masked(lax.stop_gradient(x), monoid(name, x.dtype).identity)
    cells = windows.geometry.cells
    places = jnp.zeros_like(x, jnp.int16 if cells < 2**15 else index_dtype(cells))
    return windows.reduce(extremes.place_of_extreme(name), (x, places)).summary[1] + windows.start


def _named(how: Statistic, windows: Windows, series: Sequence[jax.Array], valid: Any) -> jax.Array:
    name, x = how.name, series[0]
    dtype = statistic_dtype(name, *(y.dtype for y in series))
    if name == "sum":
        result = windows.phased_on_gpu(footprint_sums.total, cast(x, accumulator(dtype)))
    elif name == "mean":
        result = window_means.mean(windows, x)
    elif name in ("max", "min"):
        extreme = functools.partial(_extreme, name, dtype)
        result = windows.phased_on_gpu(extreme, cast(x, accumulator(dtype)))
    elif name == "quantile":
        result = quantile(how, windows, x)
        dtype = dtype if how.interpolates else x.dtype
    elif name in ("argmax", "argmin"):
        result = _place(name[3:], windows, cast(x, accumulator(x.dtype)))
    elif name in ("first", "offset"):  # of a part of a variance, and so not to be rounded
        return _spread(how, windows, series, valid)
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

    x = jax.tree.map(lambda y: windows.masked(y, 0), x)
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
