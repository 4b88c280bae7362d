"""Making a computed view, which is only tracing, and the one program that computes it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from jaxshape._jax import shardings
from jaxshape._jax.cells import TracedOnCells
from jaxshape._jax.functions import Traced
from jaxshape._jax.types import is_varying, weakly
from jaxshape._kernels.basics.arrays import harmless, where
from jaxshape._ops.views import programs
from jaxshape._ops.views.programs import as_data
from jaxshape._plan.call import Call
from jaxshape._plan.values import check_numbers
from jaxshape._plan.views import expressions
from jaxshape._plan.views.expressions import Joined
from jaxshape._run import formula_statistics
from jaxshape._run.formulas import Cell, Cells
from jaxshape._run.picked import resolved
from jaxshape._types.dims import Axes, Shape
from jaxshape._types.expression import CellType, Expression, Operation, evaluate
from jaxshape._types.statistic import Statistic
from jaxshape._types.values import PyTree
from jaxshape._types.view import Chain, Viewed


def _arrays(given: Sequence[Expression]) -> list[jax.Array]:
    return [chain.x for expression in given for chain in expression.operands]


def _may_be_kept(traced: TracedOnCells, given: Sequence[Expression]) -> bool:
    """Whether a trace can run later, where its cells have the types of a mesh.

    The op of `_jax/nonlinear.py` hides those, but takes only plain arithmetic. Any other trace
    meets them, and they may then clash with its own.
    """
    if any(map(is_varying, traced.constants)):
        return False
    if traced.width is None:
        return True
    is_explicit = any(map(shardings.is_explicit, traced.constants))
    return not is_explicit and not shardings.mesh_of(*_arrays(given)).manual_axes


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
    if not _may_be_kept(traced, given):
        return of_built(call, jnp.vectorize(fn)(*map(get, given)))

    joined = Joined()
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


def new_flag(shape: Shape) -> Chain:
    """A view of ones. Where a step makes it show anything else, that step shows no real cell."""
    return expressions.uniform(jnp.ones((), jnp.uint8), shape).operands[0]


def guarded(call: Call, expression: Expression, flag: Chain, otherwise: jax.Array) -> Expression:
    """`expression`, but the scalar `otherwise` wherever `flag` shows no real cell."""

    def value(one: jax.Array, other: jax.Array, *cells: jax.Array) -> jax.Array:
        safe = harmless(one == 1, cells)
        (real,) = evaluate(expression.operations, [expression.value], expression.constants, safe)
        return where(one == 1, real, other)

    chains = flag, Viewed.of(otherwise), *expression.operands
    return applied(call, value, [Expression((chain,)) for chain in chains])


class Wanted(NamedTuple):
    """A statistic, whose result has the labels `kept`, and then new axes at `expanded`."""

    how: Statistic
    kept: Axes
    expanded: Axes = ()


def _reduce(
    fn: Partial,
    chains: list[Chain],
    wanted: Wanted,
    shown: CellType,
    width: int | None,
    masked: bool,
) -> jax.Array:
    cells = Cells(tuple(map(resolved, chains)), fn, wanted.kept, width, masked)
    result = formula_statistics.statistic(wanted.how, cells, shown.dtype)
    if not wanted.how.gives_places:
        result = weakly(result, shown.scalar)
    return lax.expand_dims(result, wanted.expanded)


def reduce(expression: Expression, wanted: Wanted, mask: Expression | None = None) -> jax.Array:
    """A statistic of the cells of `expression` that any `mask` keeps."""
    joined = Joined()
    refs = [joined.add(expression)]
    if mask is not None:
        refs.append(joined.add(expressions.broadcast(mask, expression.shape)))

    def cell(*cells: jax.Array) -> Cell:
        return Cell(*evaluate(joined.operations, refs, joined.constants, cells))

    types = [CellType.of(chain.x).scalar for chain in joined.operands]
    # A program that holds something of a user's function lives only as long as the view.
    owner = joined.operations[-1].fn if joined.operations else None
    with shardings.off_mesh():
        traced = Traced(owner, cell, *types)
    data = list(map(as_data, joined.operands))
    return traced.run(_reduce, data, wanted, expression.type, traced.width, mask is not None)


def get(expression: Expression) -> jax.Array:
    """What any view shows."""
    if expression.is_bare:
        return programs.get(as_data(expression.operands[0]))
    shape = Call("view.get", expression.shape).result(expression.shape)
    return reduce(expression, Wanted(Statistic("get"), tuple(range(len(shape)))))


def as_chain(expression: Expression) -> Chain:
    """A bare view of the same values. A computed one is built for that."""
    return expression.operands[0] if expression.is_bare else Viewed.of(get(expression))
