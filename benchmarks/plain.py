"""Rolling statistics, overlap-adds and blends of tiles, as people write them in plain JAX."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import idioms

# The largest window that anyone spells out as slices.
MOST_SLICES = 32


def gathered(x, axes, size, step=1):
    """The windows of `x`, with all the cells of each on one last axis."""
    windows = idioms.unfolds(axes, size, step)["plain:gather"](x)
    return lax.collapse(windows, x.ndim)


def _by_reduce_window(x, op, start, axes, size, step):
    window = [size if axis in axes else 1 for axis in range(x.ndim)]
    strides = [step if axis in axes else 1 for axis in range(x.ndim)]
    return lax.reduce_window(x, start, op, window, strides, "VALID")


def _by_gather(x, op, start, axes, size, step):
    reduce = {lax.add: jnp.sum, lax.max: jnp.max, lax.min: jnp.min}[op]
    return reduce(gathered(x, axes, size, step), -1)


def _by_slices(x, op, start, axes, size, step):
    def shifted(corner):
        y = x
        for axis, first in zip(axes, corner, strict=True):
            y = lax.slice_in_dim(y, first, x.shape[axis] - size + first + 1, step, axis)
        return y

    return functools.reduce(op, map(shifted, itertools.product(range(size), repeat=len(axes))))


def slides(axes, size, step=1):
    """Each way to write `slide(x, op, start)`, which reduces every window by `op`."""
    forms = {"reduce_window": _by_reduce_window, "gather": _by_gather}
    if size ** len(axes) <= MOST_SLICES:
        forms["slices"] = _by_slices
    return {
        name: functools.partial(form, axes=axes, size=size, step=step)
        for name, form in forms.items()
    }


def with_derivative(value, twin):
    """The function `value`, with the derivative of `twin`, which it equals up to rounding."""
    fn = jax.custom_jvp(value)
    fn.defjvp(lambda args, tangents: (fn(*args), jax.jvp(twin, args, tangents)[1]))
    return fn


def quotient(total, count):
    """`total / count`, mended by its remainder: XLA's own is not correctly rounded."""
    rough = total / count
    high = lax.reduce_precision(rough, 8, 11)
    remainder = total - high * count - (rough - high) * count
    return jnp.where(jnp.isfinite(rough), rough + remainder / count, rough)


def mean(slide, cells, present=None):
    """A sum over a count. It may miss the value of equal cells, and of whole numbers."""
    if present is None:
        return lambda x: slide(x, lax.add, 0.0) / cells

    def with_gaps(x):
        count = slide(present(x).astype(x.dtype), lax.add, 0.0)
        return slide(jnp.where(present(x), x, 0), lax.add, 0.0) / count

    return with_gaps


def exact_mean(slide, cells, present=None):
    """As `mean`, but right for equal cells and for whole numbers."""

    def value(x):
        def of_present(op, start):
            return slide(x if present is None else jnp.where(present(x), x, start), op, start)

        count = cells if present is None else slide(present(x).astype(x.dtype), lax.add, 0.0)
        high, low = of_present(lax.max, -math.inf), of_present(lax.min, math.inf)
        return jnp.where(high == low, high, quotient(of_present(lax.add, 0.0), count))

    return with_derivative(value, mean(slide, cells, present))


def running_mean(x, axis, size):
    """By differences of a cumulative sum, which lose precision and spread NaN."""
    total = jnp.cumulative_sum(x, axis=axis, include_initial=True)
    return (
        lax.slice_in_dim(total, size, None, 1, axis) - lax.slice_in_dim(total, 0, -size, 1, axis)
    ) / size


def folds(shape, axes, size, step):
    """Each way to overlap-add windows into an array of `shape`: the transposes of the idioms."""

    def transposed(unfold):
        def fold(windows):
            return jax.vjp(unfold, jnp.zeros(shape, windows.dtype))[1](windows)[0]

        return fold

    unfolds = idioms.unfolds(axes, size, step)
    return {name.removeprefix("plain:"): transposed(fn) for name, fn in unfolds.items()}


def statistic(name, axes, size, step=1, present=None):
    """The forms of a rolling statistic that are as exact as jaxshape's, and those that are not.

    `present(x)` tells which cells count, for any statistic but a sum or a maximum.
    """
    cells, forms = size ** len(axes), slides(axes, size, step)

    def of_windows(reduce):
        def fn(x):
            where = {} if present is None else {"where": gathered(present(x), axes, size, step)}
            return reduce(gathered(x, axes, size, step), -1, **where)

        return {"gather": fn}

    if name in ("sum", "max"):
        assert present is None
        op, start = (lax.add, 0.0) if name == "sum" else (lax.max, -math.inf)
        return {key: functools.partial(fn, op=op, start=start) for key, fn in forms.items()}, {}
    if name == "mean":
        exact = {key: exact_mean(slide, cells, present) for key, slide in forms.items()}
        inexact = {key: mean(slide, cells, present) for key, slide in forms.items()}
        if len(axes) == 1 and step == 1 and present is None:
            inexact["cumsum"] = functools.partial(running_mean, axis=axes[0], size=size)
        return exact, inexact
    return of_windows(getattr(jnp, name)), {}


def _looped_tiles(fn, axes, size, step, weights, exact, x):
    shape = [size if axis in axes else length for axis, length in enumerate(x.shape)]
    starts = [
        [*range(0, length - size, step), length - size] if axis in axes else [0]
        for axis, length in enumerate(x.shape)
    ]
    weights = jnp.broadcast_to(weights, [size if axis in axes else 1 for axis in range(x.ndim)])

    def updated(y, corner, op, tile):
        return lax.dynamic_update_slice(
            y, op(lax.dynamic_slice(y, corner, tile.shape), tile), corner
        )

    def add(state, corner):
        tile = fn(lax.dynamic_slice(x, corner, shape)).astype(jnp.float32)
        terms = (lax.add, tile * weights), (lax.add, weights), (lax.max, tile), (lax.min, tile)
        return [updated(y, corner, *term) for y, term in zip(state, terms, strict=False)], None

    covered = [length if axis in axes else 1 for axis, length in enumerate(x.shape)]
    state = [jnp.zeros(x.shape), jnp.zeros(covered)]
    if exact:
        state += [jnp.full(x.shape, -np.inf), jnp.full(x.shape, np.inf)]
    corners = jnp.array(list(itertools.product(*starts)))
    total, weight, *extremes = lax.scan(jax.checkpoint(add, prevent_cse=False), state, corners)[0]
    if not exact:
        return (total / weight).astype(x.dtype)
    high, low = extremes
    return jnp.where(high == low, high, quotient(total, weight)).astype(x.dtype)


def looped_tiles(fn, axes, size, step, weights=np.float32(1)):  # noqa: B008
    """A weighted mean of tiles that is right for equal ones, and the usual one, which is not."""
    usual = functools.partial(_looped_tiles, fn, axes, size, step, weights, False)
    exact = functools.partial(_looped_tiles, fn, axes, size, step, weights, True)
    return {"loop": with_derivative(exact, usual)}, {"loop": usual}


def gaussian(size):
    """The weights that MONAI and jaxshape give the cells of a cube."""
    bell = np.exp(-32 * (np.arange(size, dtype=np.float32) / size - 0.5 + 0.5 / size) ** 2)
    return np.maximum(np.einsum("i,j,k->ijk", bell, bell, bell), 1e-3)
