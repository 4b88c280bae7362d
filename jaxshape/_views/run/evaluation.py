"""Computing a view's expression: the one program behind every reduction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from jaxshape._contraction.kernels.masks import Masked
from jaxshape._core.call import Call
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import compiled, takes_constants
from jaxshape._jax.functions.programs import Traced
from jaxshape._jax.functions.scalar_traces import Demands
from jaxshape._jax.weak_types import weakly
from jaxshape._rolling.types import Statistic
from jaxshape._types.dims import Axes
from jaxshape._types.dtypes import cast
from jaxshape._views.kernels.indices import settled
from jaxshape._views.plan import expressions, indexing
from jaxshape._views.plan.joining import Joined
from jaxshape._views.run import formulas, programs, reductions
from jaxshape._views.run.formulas import Cells
from jaxshape._views.run.programs import as_data
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import CellType, Expression, Number, evaluate


class Wanted(NamedTuple):
    """A statistic, whose result has the labels `kept`, and then new axes at `expanded`."""

    how: Statistic | None  # or None for the values themselves
    kept: Axes
    expanded: Axes = ()


def _reduce(
    fn: Partial,
    chains: list[Viewed],
    wanted: Wanted,
    shown: CellType,
    demands: Demands,
    masked: bool,
    is_bare: bool,
) -> jax.Array:
    operands, how = tuple(map(settled, chains)), wanted.how
    cells = Cells(operands, fn, shown.dtype, wanted.kept, demands, masked, is_bare)
    if how is None:
        result = cast(formulas.reduce(cells, "sum", cells.number_dtype), shown.dtype)
    else:
        result = reductions.reduce(how, cells)
    if how is None or not how.reducer.gives_places:
        result = weakly(result, shown.scalar)
    return lax.expand_dims(result, wanted.expanded)


@compiled
def _reduce_bare(chain: Viewed, wanted: Wanted, shown: CellType) -> jax.Array:
    """With no formula to trace, an eager call takes a fraction of the time."""
    plain = Demands(is_plain=True, widest=1)
    return _reduce(Partial(Masked), [chain], wanted, shown, plain, masked=False, is_bare=True)


def _as_constant(chain: Viewed, cell: jax.Array) -> jax.Array:
    """The number that `chain` shows everywhere, if it does; or else its `cell`."""
    shows_only_array = len(chain.stages) == 1 and not indexing.may_be_blank(chain)
    if isinstance(chain.x, Number) and shows_only_array:
        return jnp.asarray(chain.x.value)
    return cell


def reduce(expression: Expression, wanted: Wanted, mask: Expression | None = None) -> jax.Array:
    """A statistic of the cells of `expression` that any `mask` keeps."""
    if expression.is_bare and mask is None:
        return _reduce_bare(as_data(expression.operands[0]), wanted, expression.type)
    joined = Joined(expression)
    refs = [expression.value]
    if mask is not None:
        refs.append(joined.add(expressions.broadcast(mask, expression.shape)))

    folds_numbers = takes_constants(*(chain.x for chain in joined.operands))

    def formula(*args: jax.Array) -> Masked:
        constants, cells = args[: len(joined.constants)], args[len(joined.constants) :]
        given = list(map(_as_constant, joined.operands, cells)) if folds_numbers else cells
        return Masked(*evaluate(joined.operations, refs, constants, given))

    types = [CellType.of(chain.x).scalar for chain in joined.operands]
    # A program that holds something of a user's function lives only as long as the view.
    owner = joined.operations[-1].fn if joined.operations else None
    with meshes.off_mesh():
        traced = Traced(owner, formula, *types, held=joined.constants)
    data = list(map(as_data, joined.operands))
    static = wanted, expression.type, traced.demands, mask is not None, expression.is_bare
    return traced.run(_reduce, data, *static)


def get(expression: Expression) -> jax.Array:
    """What any view shows."""
    if expression.is_bare:
        return programs.get(as_data(expression.operands[0]))
    shape = Call("view.get", expression.shape).result(expression.shape)
    return reduce(expression, Wanted(None, tuple(range(len(shape)))))


def as_chain(expression: Expression) -> Viewed:
    """A bare view of the same values. A computed one is built for that."""
    return expression.operands[0] if expression.is_bare else Viewed.of(get(expression))
