"""`expand_dims` and `squeeze`. Each transposes to the other, so neither needs a gradient rule."""

from collections.abc import Sequence

import jax
from jax import lax
from jax.typing import ArrayLike

from jaxshape._axes import plan
from jaxshape._core.call import Call, hints_at_torch
from jaxshape._core.inputs import as_array
from jaxshape._jax.dispatch import compiled
from jaxshape._types.dims import Ints


def _plainly_distinct(axis: object, rank: int) -> bool:
    """Whether no warning is due. One that is due comes outside jit, so that every call gives it."""
    if type(axis) is int or axis is None:
        return True
    if not isinstance(axis, Sequence) or not all(type(a) is int for a in axis):
        return False
    return len({a + rank if a < 0 else a for a in axis}) == len(axis)


@hints_at_torch
def expand_dims(x: ArrayLike, axis: Ints) -> jax.Array:
    """Add axes of length 1.

    Under `jit` with a donated input, nothing is copied. But as for `jnp.expand_dims`, XLA:CPU
    copies unless the new axes lead.

    Args:
        x: The array.
        axis: Positions in the result, at least one, in any order. A repeat counts once, with a
            warning. One position written both as a positive and as a negative number raises.

    Examples:
        >>> js.expand_dims(jnp.zeros((2, 3)), (-1, 0)).shape
        (1, 2, 3, 1)
    """
    x = as_array("expand_dims", "x", x)
    if not _plainly_distinct(axis, 0):
        axis = plan.expand_dims(Call("expand_dims", x.shape), axis)
    return _expand_dims(x, axis)


@compiled
def _expand_dims(x: jax.Array, axis: Ints | None) -> jax.Array:
    return lax.expand_dims(x, plan.expand_dims(Call("expand_dims", x.shape), axis))


@hints_at_torch
def squeeze(x: ArrayLike, axis: Ints | None = None) -> jax.Array:
    """Drop axes of length 1: the inverse of `expand_dims`.

    Args:
        x: The array.
        axis: The axes, at least one, in any order, or `None` for all of length 1. A repeat counts
            once, with a warning. An axis of any other length raises.

    Examples:
        >>> js.squeeze(jnp.zeros((1, 2, 1, 3)), 2).shape
        (1, 2, 3)
    """
    x = as_array("squeeze", "x", x)
    if not _plainly_distinct(axis, x.ndim):
        axis = plan.squeeze(Call("squeeze", x.shape), axis)
    return _squeeze(x, axis)


@compiled
def _squeeze(x: jax.Array, axis: Ints | None) -> jax.Array:
    return lax.squeeze(x, plan.squeeze(Call("squeeze", x.shape), axis))
