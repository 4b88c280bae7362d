"""`fold`."""

from collections.abc import Callable
from typing import Any

import jax
from jax.typing import ArrayLike

from jaxshape._core import fills
from jaxshape._core.call import Call, hints_at_torch
from jaxshape._core.inputs import as_array, dtype_of
from jaxshape._geometry.plan.arguments import Padding, Tail, WindowAxis, Windowing
from jaxshape._jax.dispatch import compiled, static
from jaxshape._types.dims import Ints
from jaxshape._types.dtypes import inexact
from jaxshape._windows.plan.checks import FoldReduce
from jaxshape._windows.plan.weights import Weights, as_weights, weighted_dtype
from jaxshape._windows.run import FoldData, FoldSettings, fold_built

_fold = compiled(fold_built)


class LazyWindows:
    """Windows that `fold` must not build: a `View`, which lies above this folder."""

    __slots__ = ()
    _folded: Callable[[FoldData, FoldSettings], jax.Array]


@hints_at_torch
def fold(
    windows: ArrayLike | LazyWindows,
    axis: Ints,
    length: Ints,
    step: Ints = 1,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    fill_value: ArrayLike = 0,
    tail: Tail = "drop",
    window_axis: WindowAxis = "last",
    reduce: FoldReduce = "sum",
    weights: Weights = None,
) -> jax.Array:
    """Put windows back where `unfold` took them from, combining those that overlap.

    With the defaults this is overlap-add, the adjoint of `unfold`. Floats narrower than 32 bits are
    added in float32, and booleans with `or`. A sum of integers keeps their dtype, and wraps as `+`
    does: uint8 200s fold to 144, so cast to a wider type first. With x64 off, NumPy's float64
    becomes float32; enable x64 to keep it.

    A weighted mean's gradient first divides the cotangent by an element's total weight, so it
    overflows for cotangents within that factor of the largest float. And a CPU flushes numbers
    below the least normal one, so that mean may be off by that number times the ratio of its
    weights.

    Args:
        windows: As `unfold` returns them. Their size is read from the shape. They may be a
            [`View`][jaxshape.View], which is not built whole unless it is small or symbolic. A
            plain sum builds none of it; with `weights`, a `fill_value`, a shifted window or another
            `reduce`, it is built a block at a time. On an Explicit mesh, the result of a view is
            not split along a windowed axis.
        axis: The windowed axis of the result, or a tuple of them.
        length: The result's length on each of those. It must agree with the number of windows.
        step: As in [`unfold`][jaxshape.unfold].
        dilation: As in `unfold`.
        padding: As in `unfold`. What lands in the padding is dropped.
        fill_value: The value of elements in no window and, for `"mean"`, of elements whose weights
            sum to 0.
        tail: As in `unfold`.
        window_axis: As in `unfold`.
        reduce: `"sum"`, `"mean"`, `"max"` or `"min"`. The mean of integers is a float, and
            that of equal elements is their value. Windows that tie for a maximum or a minimum share
            its gradient evenly.
        weights: Factors for `"sum"` and `"mean"`, with one window's shape: an entry of the shape
            per windowed axis. `"mean"` divides by their sum at each element. A weight of 0 keeps
            even a NaN out of the result, but not out of the gradient of what computed it. Or
            `"gaussian"` or `"linear"`, as in [`map_tiles`][jaxshape.map_tiles].

    Examples:
        >>> js.fold(jnp.array([[1, 2, 3], [10, 20, 30]]), 0, 4).tolist()
        [1, 12, 23, 30]
        >>> js.fold(jnp.array([[1, 2, 3], [10, 20, 30]]), 0, 4, reduce="mean").tolist()
        [1.0, 6.0, 11.5, 30.0]
    """
    is_lazy = isinstance(windows, LazyWindows)
    w: Any = windows if is_lazy else as_array("fold", "windows", windows)
    given_weights, weights_dtype = as_weights("fold", weights)
    call, given_dtype = Call("fold", w.shape), w.dtype if is_lazy else dtype_of(w)
    fills.check_numbers(call, given_dtype)
    dtype = weighted_dtype(given_dtype, weights_dtype)
    if isinstance(reduce, str) and reduce == "mean":
        dtype = inexact(dtype)
    asked = Windowing(axis, (), step, dilation, padding, "constant", tail, window_axis)
    data = FoldData(
        weights=static(given_weights) if isinstance(given_weights, str) else given_weights,
        fill=fills.fill(call, fill_value, dtype),
    )
    settings = FoldSettings(length, asked, reduce, dtype)
    return w._folded(data, settings) if is_lazy else _fold((w, data), settings)
