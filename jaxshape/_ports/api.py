"""`sliding_window_view` and `diag_embed`."""

import functools

import jax
from jax.typing import ArrayLike

from jaxshape._core.call import Call, hints_at_torch
from jaxshape._core.inputs import as_array
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import compiled
from jaxshape._jax.weak_types import weakly
from jaxshape._ports import kernels, plan
from jaxshape._sharding import entry
from jaxshape._types.dims import Ints
from jaxshape._views.api.view import View, view


@hints_at_torch
def sliding_window_view(x: ArrayLike | View, window_shape: Ints, axis: Ints | None = None) -> View:
    """NumPy's function of this name, as a lazy [`View`][jaxshape.View].

    Reduce it, or give it to `einsum`, and no window is built. `.get()` gives an array. For a step,
    a dilation or padding, use `view(x).unfold`.

    Args:
        x: An array, or a view.
        window_shape: The window's length along each of `axis`. Those axes come last in the result.
        axis: The axes to slide along, or by default all. One that repeats has windows taken again.

    Examples:
        >>> windows = js.sliding_window_view(jnp.array([1, 5, 2, 4]), 3)
        >>> windows.get().tolist()
        [[1, 5, 2], [5, 2, 4]]
        >>> windows.sum(-1).tolist()
        [8, 11]
    """
    windows = view(x if isinstance(x, View) else as_array("sliding_window_view", "x", x))
    found = plan.sliding_window_view(Call("sliding_window_view", windows.shape), window_shape, axis)
    for along, size in zip(found.axes, found.sizes, strict=True):
        if size == 0:  # there is an empty window at each element, and one more after the last
            windows = windows.unfold(along, 1, padding=(0, 1))[..., :0]
        else:
            windows = windows.unfold(along, size)
    return windows


@hints_at_torch
def diag_embed(x: ArrayLike, offset: int = 0, axis1: int = -2, axis2: int = -1) -> jax.Array:
    """Square matrices of zeros, with the last axis of `x` on a diagonal: the adjoint of `diagonal`.

    Args:
        x: The array. Its other axes keep their order.
        offset: How far above the main diagonal; below, if negative. The matrices grow by as much.
        axis1: The result's axis of rows.
        axis2: Its axis of columns, which must be another.

    Examples:
        >>> js.diag_embed(jnp.array([7, 8]), 1).tolist()
        [[0, 7, 0], [0, 0, 8], [0, 0, 0]]
    """
    return _diag_embed(as_array("diag_embed", "x", x), offset, axis1, axis2)


@compiled
def _diag_embed(x: jax.Array, offset: int, axis1: int, axis2: int) -> jax.Array:
    found = plan.diag_embed(Call("diag_embed", x.shape), offset, axis1, axis2)
    spec = meshes.spec_of(x)[:-1]
    for along in sorted(found.axes):
        spec.insert(along, None)
    return weakly(entry.run_move(functools.partial(kernels.embedded, found), spec, x), x)
