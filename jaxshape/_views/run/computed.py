"""Making a computed view, which only traces its arithmetic."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxshape._core.arrays import where
from jaxshape._core.call import Call
from jaxshape._core.fills import check_numbers
from jaxshape._jax.functions.cells import TracedOnCells
from jaxshape._types.dims import Shape
from jaxshape._types.values import PyTree
from jaxshape._views.plan import expressions
from jaxshape._views.plan.joining import Joined
from jaxshape._views.run.evaluation import get
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import Expression, Number, Operation, evaluate


def applied(
    call: Call, fn: Callable[..., PyTree], given: Sequence[Expression], is_product: bool = False
) -> Expression:
    """`fn` of one cell of each of `given`, which broadcast together."""
    for expression in given:
        check_numbers(call, expression.type.dtype)
    shape = expressions.common_shape(call, given)
    given = [expressions.broadcast(expression, shape) for expression in given]
    traced = TracedOnCells(fn, [expression.type.scalar for expression in given])
    cell_type = expressions.cell_type(call, fn, traced.result)
    if traced.needs_its_mesh:
        return of_built(call, jnp.vectorize(fn)(*map(get, given)))

    joined = Joined(max(given, key=lambda expression: len(expression.operations)))
    # A scalar that it closes over is one more operand, and so gets its gradient as they do.
    closed_over = [
        joined.add_constant(x) if x.ndim else joined.add(expressions.uniform(x, shape))
        for x in traced.constants
    ]
    inputs = (*closed_over, *map(joined.add, given))
    return joined.ending_in(Operation(traced.function, inputs, cell_type, is_product))


def of_built(call: Call, values: jax.Array) -> Expression:
    """A computed view that shows `values`. Like any other, it refuses writes."""
    return applied(call, lambda cell: cell, [Expression((Viewed.of(values),))])


def new_flag(shape: Shape) -> Viewed:
    """A view of ones, on which to take the same step as on a computed view's operands.

    It then shows 1 for each genuine cell. Padding shows 0, and an index out of range 255.
    """
    return expressions.uniform(Number.as_array(np.uint8(1)), shape).operands[0]


def guarded(call: Call, expression: Expression, flag: Viewed, otherwise: jax.Array) -> Expression:
    """`expression`, but the scalar `otherwise` wherever `flag` shows no genuine cell."""

    def value(
        constants: Sequence[jax.Array], flag_cell: jax.Array, other: jax.Array, *cells: jax.Array
    ) -> jax.Array:
        is_genuine = flag_cell == 1
        # As `with_gradient_where`, but with no custom rule, so that `jit` can compare two views.
        safe = [lax.select(is_genuine, cell, lax.stop_gradient(cell)) for cell in cells]
        (value,) = evaluate(expression.operations, [expression.value], constants, safe)
        return where(is_genuine, value, other)

    chains = flag, Viewed.of(otherwise), *expression.operands
    return applied(
        call, Partial(value, expression.constants), [Expression((chain,)) for chain in chains]
    )
