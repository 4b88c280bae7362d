"""A view as a pytree: its arrays are the leaves, and all else is structure.

A transform may put anything in the place of a leaf, so nothing is checked until the view is used.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxshape._core.call import Call
from jaxshape._types.dims import Shape
from jaxshape._types.dtypes import DType
from jaxshape._views.types.expression import Expression


class _Placeholder(NamedTuple):
    """What stood in the place of a leaf."""

    shape: Shape
    dtype: DType


class Skeleton(NamedTuple):
    """An expression without its arrays. Python's integers stay, so `jit` does not trace them."""

    tree: jax.tree_util.PyTreeDef
    leaves: tuple[object, ...]  # each is a `_Placeholder`, or else itself
    shape: Shape  # of the view


class Packed(NamedTuple):
    """An expression, as a transform sees it."""

    arrays: tuple[object, ...]
    skeleton: Skeleton


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def packed(expression: Expression) -> Packed:
    """`expression`, taken apart."""
    leaves, tree = jax.tree.flatten(expression)
    rest = tuple(_Placeholder(x.shape, x.dtype) if _is_array(x) else x for x in leaves)
    return Packed(tuple(filter(_is_array, leaves)), Skeleton(tree, rest, expression.shape))


def _checked(call: Call, was: _Placeholder, now: object) -> jax.Array:
    if not isinstance(now, jax.Array | np.ndarray | np.generic):
        raise call.error(f"an array of this view has been replaced by {now!r}", TypeError)
    if now.shape != was.shape:
        raise call.error(
            f"this view was made of an array of shape {was.shape}, which is now {now.shape}. A "
            "transform that adds or takes an axis, such as vmap, cannot pass a view in or out: "
            "pass the array, and make the view inside"
        )
    if jax.dtypes.canonicalize_dtype(now.dtype, True) != was.dtype:
        raise call.error(
            f"this view was made of an array of dtype {was.dtype}, which is now {now.dtype}: cast "
            "the array before making the view, or use .astype",
            TypeError,
        )
    return jax.numpy.asarray(now)


def unpacked(view: Packed) -> Expression:
    """The expression again, if its arrays are still of their shapes and dtypes."""
    call, arrays = Call("view", view.skeleton.shape), iter(view.arrays)
    leaves = [
        _checked(call, leaf, next(arrays)) if isinstance(leaf, _Placeholder) else leaf
        for leaf in view.skeleton.leaves
    ]
    return jax.tree.unflatten(view.skeleton.tree, leaves)
