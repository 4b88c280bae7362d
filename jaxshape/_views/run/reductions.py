"""A reduction of a view. It slides where it can, and otherwise takes passes of a formula."""

import functools

import jax
from jax import lax

from jaxshape._jax import meshes
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling import table
from jaxshape._rolling.types import Statistic
from jaxshape._types.dtypes import cast, is_inexact
from jaxshape._views.plan.reductions import blocks_to_fit
from jaxshape._views.run import parts, sliding
from jaxshape._views.run.cells import Cells, in_parts, work_on
from jaxshape._views.run.formula_statistics import FormulaGroups


def _by_passes(how: Statistic, cells: Cells) -> jax.Array:
    """For cells that cannot slide. A CPU may take a few blocks of the results in turn."""
    blocks = blocks_to_fit(how, cells.labels, cells.dtype, cells.masked)

    def at_once(given: Cells) -> jax.Array:
        return table.reduce(FormulaGroups(how, given), how.dtype(cells.dtype))

    def in_blocks(given: Cells) -> jax.Array:
        return parts.by_parts(work_on(given, at_once, None), given.operands, given.labels, blocks)

    mesh = meshes.mesh_of(*(view.x for view in cells.operands))
    if blocks is None or not mesh.empty:  # whose devices the blocks would cut across
        return at_once(cells)
    return lax.platform_dependent(cells, cpu=in_blocks, default=at_once)


def _of_part(how: Statistic, cells: Cells) -> jax.Array:
    way = sliding.reduce if sliding.suits(how, cells) else _by_passes

    def reduced(given: Cells) -> jax.Array:
        return cast(way(how, given), how.dtype(cells.dtype))

    # `linear_transpose` fails on a mask, which is computed from every operand. But it transposes a
    # stand-in by its gradient, so this one stands in for itself.
    if cells.masked and how.reducer.is_linear and is_inexact(cells.dtype):
        return stand_in(reduced, lambda _, given: reduced(given), cells)
    return reduced(cells)


def reduce(how: Statistic, cells: Cells) -> jax.Array:
    """`how` of each group of `cells`."""
    return in_parts(functools.partial(_of_part, how), cells, merge=None)
