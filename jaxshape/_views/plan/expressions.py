"""Rules of arithmetic on views: its shapes and its errors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxshape._core.call import Call
from jaxshape._core.fills import is_key_dtype
from jaxshape._jax.meshes import ArrayType, Typed, type_of
from jaxshape._types.dims import Axes, Shape, broadcasts, rough
from jaxshape._types.values import PyTree
from jaxshape._views.plan import steps
from jaxshape._views.plan.repeats import check_distinct
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import CellType, Expression


def common_shape(call: Call, expressions: Sequence[Expression]) -> Shape:
    """The shape to which all of `expressions` broadcast."""
    shapes = [expression.shape for expression in expressions]
    try:
        return tuple(jnp.broadcast_shapes(*shapes))
    except (TypeError, ValueError):
        raise call.error(
            f"the shapes {', '.join(map(str, shapes))} do not broadcast together. To line an array "
            "up with its windows, give it an axis for each of theirs, as in x[..., None]"
        ) from None


def broadcast(expression: Expression, shape: Shape) -> Expression:
    """`expression`, repeated to `shape`."""
    if expression.shape == shape:
        return expression
    operands = (one.with_layout(steps.broadcast(one.layout, shape)) for one in expression.operands)
    return replace(expression, operands=tuple(operands))


def relabelled(expression: Expression, labels: Axes, sizes: Shape) -> Expression:
    """`expression`, with a label for each of `sizes`, among which its own become `labels`."""
    operands = (
        one.with_layout(one.layout.relabelled(labels, sizes)) for one in expression.operands
    )
    return replace(expression, operands=tuple(operands))


def may_be_built(expression: Expression) -> bool:
    """Whether it needs no building, or would be no larger than the arrays that it reads."""
    if expression.is_bare:
        return True
    held = sum(math.prod(map(rough, chain.x.shape)) for chain in expression.operands)
    return math.prod(map(rough, expression.shape)) <= held


def uniform(x: jax.Array, shape: Shape) -> Expression:
    """The scalar `x`, in every cell of `shape`."""
    return broadcast(Expression((Viewed.of(x),)), shape)


def cell_type(call: Call, fn: object, result: PyTree) -> CellType:
    """The type of the `result` of a user's `fn`, which must be one number."""
    if not isinstance(result, ArrayType) or result.shape != ():
        shapes = ", ".join(str(list(leaf.shape)) for leaf in jax.tree.leaves(result))
        raise call.arg("fn", fn).error(
            f"must return one scalar for each element, but returns the shape {shapes}. Give .map "
            "any other view or array of elements after fn, and call it once for each result",
            TypeError,
        )
    return CellType(result.dtype, result.weak_type)


def check_dtype(call: Call, dtype: DTypeLike) -> None:
    """Raise unless `dtype` is one of JAX's for numbers."""
    try:
        found = jnp.dtype(dtype)
    except TypeError:
        found = np.dtype(object)
    if found != jnp.bool_ and not jnp.issubdtype(found, jnp.number):
        raise call.arg("dtype", dtype).error("is no dtype of numbers, such as float", TypeError)


def check_bare(call: Call, expression: Expression) -> None:
    """Raise for a write through a computed view."""
    if not expression.is_bare:
        raise call.error(
            "a computed view shows no elements of an array, so it cannot be written through. Write "
            "through the view that it was computed from",
            TypeError,
        )


def distinct_cells(call: Call, chain: Viewed) -> Viewed:
    """`chain`, which must show no cell twice."""
    if chain.is_picked:
        raise call.error(
            "the view was indexed by arrays, which may repeat an element. Index the array itself, "
            "as in x.at[rows, columns].set(values), which keeps any one of the values for such an "
            "element"
        )
    check_distinct(call, chain.stages)
    return chain


def check_written(call: Call, values: Typed, x: jax.Array, adds: bool) -> None:
    """Raise unless `values` broadcast to a view of `x`. Judge their dtype as `x.at[...]` does."""
    if not broadcasts(values.shape, call.shape):
        raise call.error(
            f"values of shape {values.shape} cannot broadcast to the view's shape {call.shape}"
        )
    given = type_of(values)
    if given.dtype == x.dtype:
        return
    if is_key_dtype(given.dtype) or is_key_dtype(x.dtype):
        raise call.error(f"values of dtype {given.dtype} cannot go into {x.dtype}", TypeError)

    def write(cell: jax.Array, value: jax.Array) -> jax.Array:
        return cell[None].at[0].add(value) if adds else cell[None].at[0].set(value)

    if jnp.result_type(x, values) != x.dtype:  # JAX's own warning or error, on one abstract cell
        types = jax.typeof(x), given
        jax.eval_shape(
            write, *(jax.ShapeDtypeStruct((), t.dtype, weak_type=t.weak_type) for t in types)
        )
