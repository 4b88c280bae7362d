"""A reduction of a view. It slides where it can, and otherwise takes passes of a formula."""

import functools

import jax

from jaxshape._jax import meshes
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling import table
from jaxshape._rolling.types import Statistic
from jaxshape._types.dtypes import accumulator, cast, is_inexact
from jaxshape._views.plan.parts import evenly
from jaxshape._views.run import parts, sliding
from jaxshape._views.run.cells import Cells, in_parts
from jaxshape._views.run.formula_statistics import FormulaGroups


def _is_short_of_memory(how: Statistic, cells: Cells, is_sliding: bool, on_gpu: bool) -> bool:
    """Whether the wide arrays that are kept between passes are too much beside narrow ones."""
    if accumulator(cells.dtype) == cells.dtype:
        return False
    if not is_sliding:  # a CPU also copies each operand
        return not on_gpu and how.reducer.compares_reads and not how.reducer.picks_cell
    # Second moments keep several. A GPU does from one axis to the next, and a CPU beside a formula.
    keeps_more = len(cells.labels.reduced) > 1 if on_gpu else not cells.shows_operand
    return "ddof" in how.reducer.options and keeps_more


def _of_part(how: Statistic, cells: Cells) -> jax.Array:
    is_sliding, dtype = sliding.suits(how, cells), how.dtype(cells.dtype)

    def at_once(given: Cells) -> jax.Array:
        if is_sliding:
            return cast(sliding.reduce(how, given), dtype)
        return cast(table.reduce(FormulaGroups(how, given), dtype), dtype)

    def in_blocks(given: Cells) -> jax.Array:
        work = parts.Work(given.for_parts(at_once), merge=None)
        return parts.by_parts(work, given.operands, given.labels, evenly(given.labels))

    def on_target(target: Target, given: Cells) -> jax.Array:
        is_short = _is_short_of_memory(how, given, is_sliding, target.gpu)
        return in_blocks(given) if is_short and target.local else at_once(given)

    # On a mesh, blocks might cut across devices. Elsewhere, a gradient that slides needs them too.
    on_cpu, on_gpu = (_is_short_of_memory(how, cells, is_sliding, gpu) for gpu in (False, True))
    has_no_mesh = meshes.mesh_of(*(view.x for view in cells.operands)).empty
    plain = in_blocks if is_sliding and on_cpu and has_no_mesh else at_once
    # A mask is computed from every operand, so `linear_transpose` must not see it.
    hides_mask = cells.masked and how.reducer.is_linear and is_inexact(cells.dtype)
    return stand_in(plain, on_target, cells) if on_cpu or on_gpu or hides_mask else at_once(cells)


def reduce(how: Statistic, cells: Cells) -> jax.Array:
    """`how` of each group of `cells`."""
    return in_parts(functools.partial(_of_part, how), cells, merge=None)
