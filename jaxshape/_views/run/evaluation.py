"""Computing a view's expression: from its chains and operations to a compiled program."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from jaxshape._contraction.kernels.masks import Masked
from jaxshape._core.call import Call
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import compiled, takes_constants
from jaxshape._jax.functions.programs import Traced
from jaxshape._jax.weak_types import weakly
from jaxshape._rolling.types import Statistic
from jaxshape._types.dims import Axes
from jaxshape._views.kernels.indices import settled
from jaxshape._views.plan import expressions, indexing
from jaxshape._views.plan.joining import Joined
from jaxshape._views.run import formulas, programs, reductions
from jaxshape._views.run.cells import Cells
from jaxshape._views.run.programs import as_data
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import CellType, Expression, Number, evaluate

# `program(cells, data, shown, settings)`, where `shown` is the type of the view's values.
Program: TypeAlias = Callable[[Cells, Any, CellType, Any], jax.Array]


class Wanted(NamedTuple):
    """A statistic, whose result has the labels `kept`, and then new axes at `expanded`."""

    how: Statistic
    kept: Axes
    expanded: Axes = ()


def _on_cells(
    fn: Partial, arrays: tuple[Cells, object], shown: CellType, program: Program, settings: object
) -> jax.Array:
    cells, data = arrays
    cells = replace(cells, operands=tuple(map(settled, cells.operands)), fn=fn)
    return program(cells, data, shown, settings)


@compiled
def _on_bare(arrays: tuple[Cells, object], *static: Any) -> jax.Array:
    return _on_cells(arrays[0].fn, arrays, *static)


def _as_constant(chain: Viewed, cell: jax.Array) -> jax.Array:
    """The number that `chain` shows everywhere, if it does; or else its `cell`."""
    shows_only_array = len(chain.stages) == 1 and not indexing.may_be_blank(chain)
    if isinstance(chain.x, Number) and shows_only_array:
        return jnp.asarray(chain.x.value)
    return cell


def run(
    program: Program,
    expression: Expression,
    settings: object,
    data: object = None,
    mask: Expression | None = None,
) -> jax.Array:
    """`program`, compiled, of the cells of `expression` that any `mask` keeps."""
    shown, every = expression.type, tuple(range(len(expression.shape)))
    if expression.is_bare and mask is None:  # with no formula to trace, an eager call is far faster
        cells = Cells((as_data(expression.operands[0]),), shown.dtype, every)
        return _on_bare((cells, data), shown, program, settings)
    joined = Joined(expression)
    refs = [expression.value]
    if mask is not None:
        refs.append(joined.add(expressions.broadcast(mask, expression.shape)))

    folds_numbers = takes_constants(*(chain.x for chain in joined.operands))

    def formula(*args: jax.Array) -> Masked:
        constants, read = args[: len(joined.constants)], args[len(joined.constants) :]
        given = list(map(_as_constant, joined.operands, read)) if folds_numbers else read
        return Masked(*evaluate(joined.operations, refs, constants, given))

    types = [CellType.of(chain.x).scalar for chain in joined.operands]
    # A program that holds something of a user's function lives only as long as the view.
    owner = joined.operations[-1].fn if joined.operations else None
    with meshes.off_mesh():
        traced = Traced(owner, formula, *types, held=joined.constants)
    operands, masked = tuple(map(as_data, joined.operands)), mask is not None
    cells = Cells(operands, shown.dtype, every, traced.demands, masked, expression.is_bare)
    return traced.run(_on_cells, (cells, data), shown, program, settings)


def _reduce(cells: Cells, _: None, shown: CellType, wanted: Wanted) -> jax.Array:
    result = reductions.reduce(wanted.how, replace(cells, kept=wanted.kept))
    if not wanted.how.reducer.gives_places:
        result = weakly(result, shown.scalar)
    return lax.expand_dims(result, wanted.expanded)


def reduce(expression: Expression, wanted: Wanted, mask: Expression | None = None) -> jax.Array:
    """A statistic of the cells of `expression` that any `mask` keeps."""
    return run(_reduce, expression, wanted, mask=mask)


def _get(cells: Cells, _: None, shown: CellType, __: None) -> jax.Array:
    return weakly(formulas.values(cells), shown.scalar)


def get(expression: Expression) -> jax.Array:
    """What any view shows."""
    if expression.is_bare:
        return programs.get(as_data(expression.operands[0]))
    Call("view.get", expression.shape).result(expression.shape)
    return run(_get, expression, None)


def as_chain(expression: Expression) -> Viewed:
    """A bare view of the same values. A computed one is built for that."""
    return expression.operands[0] if expression.is_bare else Viewed.of(get(expression))
