"""`reduce_windows`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack, overload

import jax
from jax.typing import ArrayLike

from jaxshape._core.call import hints_at_torch
from jaxshape._core.fills import fill_of_each
from jaxshape._core.inputs import as_array
from jaxshape._geometry.plan.arguments import Padding, PadModeOrOmit, Tail, WindowAxis, Windowing
from jaxshape._jax.dispatch import compiled
from jaxshape._rolling import run
from jaxshape._rolling.plan import statistics as plan
from jaxshape._rolling.plan.combining import combining
from jaxshape._rolling.table import ReducerName
from jaxshape._rolling.types import Interpolation
from jaxshape._types.dims import Ints


class _Options(TypedDict, total=False):
    """The keywords that do not bear on the result's type."""

    dilation: Ints
    padding: Padding
    pad_mode: PadModeOrOmit | None
    fill_value: object
    tail: Tail
    window_axis: WindowAxis
    where: ArrayLike | None
    footprint: ArrayLike | None
    min_count: int | None
    ddof: int
    q: float | None
    method: Interpolation


@overload
def reduce_windows(
    x: ArrayLike | Sequence[object],
    axis: Ints,
    size: Ints,
    step: Ints = 1,
    *,
    reduce: ReducerName | Callable[[jax.Array, jax.Array], ArrayLike] = "sum",
    **options: Unpack[_Options],
) -> jax.Array: ...


@overload
def reduce_windows(
    x: Mapping[str, Any],
    axis: Ints,
    size: Ints,
    step: Ints = 1,
    *,
    reduce: Callable[[Any, Any], Mapping[str, Any]],
    **options: Unpack[_Options],
) -> dict[str, Any]: ...


@hints_at_torch
def reduce_windows(
    x: object,
    axis: Ints,
    size: Ints,
    step: Ints = 1,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadModeOrOmit | None = None,
    fill_value: object = None,
    tail: Tail = "drop",
    window_axis: WindowAxis = "last",
    reduce: ReducerName | Callable[[Any, Any], Any] = "sum",
    where: ArrayLike | None = None,
    footprint: ArrayLike | None = None,
    min_count: int | None = None,
    ddof: int = 0,
    q: float | None = None,
    method: Interpolation = "linear",
) -> Any:
    """Reduce each window of `x`, without building the windows.

    The result, dtype included, is that of reducing the window axes of `unfold`, but padding is
    missing by default: see `pad_mode`. A NaN touches only the windows that hold it. Time grows with
    the logarithm of the size; see [Performance](performance.md) for quantiles and footprints.

    The mean of equal elements is their value, and statistics of integers are right to the result's
    precision. A sum of integers widens as `jnp.sum`'s does and then wraps: enable x64, or cast to a
    float. With x64 off, NumPy's float64 becomes float32, which has seven digits: enable x64, or
    subtract an offset first.

    Means and quantiles hold over a dtype's whole range, but a CPU flushes numbers below the least
    normal one (1.2e-38), so a mean may be off by 16 times that. Variances and their kin hold for
    standard deviations of 0, or from 1e-15 to 1e15 (1e-140 to 1e140 in float64). A sum or a product
    is `jnp`'s in another order, so it overflows if a partial one does. In a product's gradient, 0
    times an infinity may be 0.

    The gradient of an extreme or a quantile goes to the first element of the window that has the
    value chosen. That of `"std"` is 0 in a window whose elements are all equal. A quantile stores
    all padding that is not omitted; with a mask, it also holds a table as long as one window.

    Args:
        x: The array. For `"cov"` and `"corr"`, a pair of one shape. For a function, it may be a
            dict of arrays that agree along `axis`.
        axis: As in [`unfold`][jaxshape.unfold], like the other arguments that place the windows.
            `window_axis` has no effect, since no window axes are left.
        size: The elements in a window.
        step: The distance from one window to the next.
        pad_mode: As in `unfold`, or `"omit"` for padding that is missing. That is the default,
            unless `fill_value` is given. But a `"sum"` or a `"mean"` with no `min_count` pads with
            zeros by default, as a convolution and the `avg_pool` of Flax and torch do. To
            normalise by a mean and a deviation of the same elements, give both `"omit"`.
        fill_value: The constant to pad with: for a dict, one for all or a dict. It is also what an
            empty window gives for a function, and for a quantile that stays an integer. Where it
            is needed and not given, it is 0.
        reduce: `"sum"`, `"prod"`, `"mean"`, `"min"`, `"max"`, `"any"`, `"all"`, `"logsumexp"`,
            `"var"`, `"std"`, `"median"`, `"quantile"`, `"cov"` or `"corr"`. `"count"`, of the
            elements present. `"argmax"` or `"argmin"`, for the first such element's place in the
            flattened window. Or an associative function that combines two values like `x` element
            by element, the earlier first. Over several axes it must commute too. It is traced at
            each call, as `fn` is in [`map_windows`][jaxshape.map_windows]. It may be called on
            zeros where elements are missing: a NaN from those reaches only the gradient of arrays
            that it closes over.
        where: Booleans that broadcast to `x`. A false element is missing: it has no part in the
            result or the gradient, even if it is NaN. An empty window gives the reduction's
            identity, if it has one: 0 for a sum, 1 for a product, the lowest value for
            a maximum or a `"logsumexp"`, and so on. Else it gives -1 for a place, or NaN.
        footprint: Static booleans of one window's shape: the elements of each window that count.
        min_count: A window with fewer elements present gives NaN, or -1 for a place, and no
            gradient.
        ddof: `"var"`, `"std"` and `"cov"` divide by the count less this, and give NaN where that is
            not positive.
        q: For `"quantile"`, one static number from 0 to 1.
        method: As in NumPy. `"linear"` and `"midpoint"` interpolate between two elements.
            `"lower"`, `"higher"` and `"nearest"` pick one, and keep the dtype.

    Examples:
        >>> js.reduce_windows(jnp.array([1.0, 3.0, 2.0, 6.0]), 0, 2, reduce="mean").tolist()
        [2.0, 2.5, 4.0]
        >>> js.reduce_windows(jnp.arange(16).reshape(4, 4), (0, 1), 2, 2, reduce="max").tolist()
        [[5, 7], [13, 15]]
        >>> js.reduce_windows(jnp.arange(1, 6), 0, 3, reduce=jnp.multiply).tolist()
        [6, 24, 60]
        >>> x = jnp.array([1.0, jnp.nan, 3.0, 8.0, 4.0])
        >>> js.reduce_windows(x, 0, 3, reduce="median", where=~jnp.isnan(x)).tolist()
        [2.0, 5.5, 4.0]
    """
    arrays = plan.inputs(x, reduce)
    pad_mode, fill_value = plan.padded_with(pad_mode, fill_value, reduce, min_count)
    asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
    mask = None if where is None else as_array(plan.NAME, "where", where)
    data = run.Data(arrays, mask, fill_of_each(plan.NAME, arrays, fill_value))
    options = plan.StatisticOptions(footprint, min_count, ddof, q, method)
    if not callable(reduce):
        return _by_name(data, asked, reduce, options)
    traced = combining(reduce, arrays, axis)
    dtypes = [result.dtype for result in jax.tree.leaves(traced.results)]
    return traced.run(run.reduce_windows, data, asked, options, dtypes)


@compiled
def _by_name(data: run.Data, asked: Windowing, name: object, options: plan.StatisticOptions) -> Any:
    dtypes = [x.dtype for x in jax.tree.leaves(data.x)]
    return run.reduce_windows(name, data, asked, options, dtypes)
