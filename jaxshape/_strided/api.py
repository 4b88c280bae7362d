"""`diagonal` and `as_strided`."""

import jax
from jax.typing import ArrayLike

from jaxshape._core.call import Call, hints_at_torch
from jaxshape._core.inputs import as_array
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import compiled, number, remembered
from jaxshape._sharding import entry
from jaxshape._strided.kernels import diagonals
from jaxshape._strided.plan import checks
from jaxshape._strided.types import Layout, Stride
from jaxshape._types.dims import Ints
from jaxshape._types.values import Index

_strides = remembered(lambda shape, *rest: checks.as_strided(Call("as_strided", shape), *rest))


@hints_at_torch
def diagonal(x: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> jax.Array:
    """The diagonal of two axes, as the last axis of the result.

    Args:
        x: The array.
        offset: How far above the main diagonal; below, if negative. Past the edge it is empty.
        axis1: The axis of rows.
        axis2: The axis of columns, which must be another.

    Examples:
        >>> js.diagonal(jnp.arange(9).reshape(3, 3), 1).tolist()
        [1, 5]
    """
    return _diagonal(as_array("diagonal", "x", x), offset, axis1, axis2)


@compiled
def _diagonal(x: jax.Array, offset: int, axis1: int, axis2: int) -> jax.Array:
    found = checks.diagonal(Call("diagonal", x.shape), offset, axis1, axis2)
    layout = Layout.whole(x.shape).diagonal(found.axes, found.starts, found.shape[-1])
    return _read(x, layout)


@hints_at_torch
def as_strided(x: ArrayLike, shape: Ints, strides: Ints, offset: int = 0) -> jax.Array:
    """The array whose element `(i, j, ...)` is `x.ravel()[offset + i * strides[0] + ...]`.

    Strides that amount to slices, transposes, broadcasts, flips or windows run as those, in the
    gradient too; only what is irregular gathers. The gradient sums overlaps.

    Args:
        x: The array.
        shape: The result's shape.
        strides: In elements of `x` in row-major order, not bytes. They may be zero or negative.
            Reaching outside `x` raises.
        offset: The element that comes first.

    Examples:
        >>> js.as_strided(jnp.arange(5), (3, 3), (1, -1), 2).tolist()
        [[2, 1, 0], [3, 2, 1], [4, 3, 2]]
    """
    x = as_array("as_strided", "x", x)
    layout = _strides(x.shape, shape, strides, offset)
    (start,) = layout.origin
    return _as_strided((x, number(x, start)), layout.strides)


@compiled
def _as_strided(data: tuple[jax.Array, Index], strides: tuple[Stride, ...]) -> jax.Array:
    x, offset = data
    return _read(x, Layout((x.size,), strides, (offset,)))


def _read(x: jax.Array, layout: Layout) -> jax.Array:
    """What `layout` shows. Axes that it shows whole stay split over their devices."""
    spec = layout.inherited(x.shape, meshes.spec_of(x), layout.label_of_whole)
    return entry.run_move(diagonals.read, spec, x, layout, shares=layout.crowded)
