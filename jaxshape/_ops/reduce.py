"""`reduce_windows`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.typing import ArrayLike

from jaxshape._jax.dispatch import compiled
from jaxshape._jax.types import weakly
from jaxshape._kernels import statistics as kernel
from jaxshape._plan import statistics as plan
from jaxshape._plan import values, windows
from jaxshape._plan.call import Call
from jaxshape._plan.inputs import as_array
from jaxshape._plan.windows import Padding, PadMode, Tail, WindowAxis, Windowing
from jaxshape._sharding import mesh
from jaxshape._sharding.windows import Operand, masks, read
from jaxshape._types.dims import Ints
from jaxshape._types.dtypes import cast
from jaxshape._types.geometry import Geometry


def reduce_windows(
    x: Any,
    axis: Ints,
    size: Ints,
    step: Ints = 1,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    fill_value: Any = 0,
    tail: Tail = "drop",
    window_axis: WindowAxis = "last",
    reduce: str | Callable[[Any, Any], Any] = "sum",
    where: ArrayLike | None = None,
    footprint: ArrayLike | None = None,
    min_count: int | None = None,
    ddof: int = 0,
    q: float | None = None,
    method: str = "linear",
) -> Any:
    """Reduce each window of `x`, in O(n log size) and without building the windows.

    The result, dtype included, is that of reducing the window axes of `unfold`. So padding counts
    as data: give `fill_value=-jnp.inf` to keep it out of a maximum. A NaN touches only the windows
    that hold it.

    The gradient of `"max"` and `"min"` goes whole to the first cell of the window that attains it.
    The gradient of `"std"` is 0 in a window whose cells are all equal.

    Args:
        x: The array.
        axis: As in [`unfold`][jaxshape.unfold], like the other arguments that place the windows.
            `window_axis` has no effect, since no window axes are left.
        size: The cells in a window.
        step: The distance from one window to the next.
        reduce: `"sum"`, `"mean"`, `"min"`, `"max"`, `"var"` or `"std"` (both divide by the number
            of cells), or an associative, commutative, cell-by-cell function of two arrays.

    Examples:
        >>> js.reduce_windows(jnp.array([1.0, 3.0, 2.0, 6.0]), 0, 2, reduce="mean").tolist()
        [2.0, 2.5, 4.0]
        >>> js.reduce_windows(jnp.arange(16).reshape(4, 4), (0, 1), 2, 2, reduce="max").tolist()
        [[5, 7], [13, 15]]
        >>> js.reduce_windows(jnp.arange(1, 6), 0, 3, reduce=jnp.multiply).tolist()
        [6, 24, 60]
    """
    x = plan.inputs(x, reduce)
    asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
    settings = footprint, min_count, ddof, q, method
    where = None if where is None else as_array(plan.NAME, "where", where)
    data = x, where, values.fills(plan.NAME, x, fill_value)
    if not callable(reduce):
        return _by_name(data, asked, reduce, settings)
    traced = plan.combining(reduce, x, axis)
    dtypes = [result.dtype for result in jax.tree.leaves(traced.results)]
    return traced.run(_reduce_windows, data, asked, plan.combining, settings, dtypes)


def _reduce_windows(
    fn: Any, data: Any, asked: Windowing, reduce: Any, settings: Any, dtypes: Any = None
) -> Any:
    x, where, fills = data
    given, tree = jax.tree.flatten(x)
    call, shapes = Call(plan.NAME, given[0].shape), [leaf.shape for leaf in given]
    geometries = plan.geometries(x, asked, reduce, settings[0])
    geometry = geometries[shapes.index(max(shapes, key=len))]
    how = plan.statistic(call, geometry, reduce, *settings)
    dtypes = dtypes or [leaf.dtype for leaf in given]
    plan.check_data(call, how, geometry, given, dtypes, where)
    leaves, where = plan.aligned(list(map(cast, given, dtypes)), where, asked.axis)
    fills = [
        fill if fill is None else cast(fill, y.dtype) for fill, y in zip(fills, leaves, strict=True)
    ]
    for leaf in leaves:
        windows.check_even(call, geometry, leaf)
    combine = fn and kernel.cellwise(fn, tree, shapes, geometry, plan.from_end(call, asked.axis))
    specs = [jax.P(*mesh.spec_of(leaf)) for leaf in (leaves if fn else leaves[:1])]

    def of(piece: Geometry) -> Any:
        operands = [Operand(y, piece.axes, fill) for y, fill in zip(leaves, fills, strict=True)]
        present = masks(piece, leaves[0].ndim, where)
        return read(
            functools.partial(kernel.statistic, how),
            piece,
            specs,
            operands,
            present,
            combine,
            fills,
        )

    pieces = zip(*map(of, plan.pieces(how, geometry, leaves[0], where)), strict=True)
    results = [
        weakly(
            lax.concatenate(ys, geometry.positions[0]).reshape(own.put(like.shape, own.counts)),
            like,
            *given * (not fn),
        )
        for ys, like, own in zip(pieces, given, geometries, strict=False)
    ]
    return jax.tree.unflatten(tree, results) if fn else results[0]


_by_name = compiled(
    functools.update_wrapper(functools.partial(_reduce_windows, None), _reduce_windows)
)
