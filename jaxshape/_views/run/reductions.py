"""A reduction of a view. It slides where it can, and otherwise takes passes of a formula."""

import functools

import jax

from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling import table
from jaxshape._rolling.types import Statistic
from jaxshape._types.dtypes import accumulator, cast
from jaxshape._views.run import parts, sliding
from jaxshape._views.run.cells import Cells, in_parts
from jaxshape._views.run.formula_statistics import FormulaGroups


def _of_part(how: Statistic, cells: Cells) -> jax.Array:
    is_sliding, dtype = sliding.suits(how, cells), how.dtype(cells.dtype)

    def at_once(given: Cells) -> jax.Array:
        if is_sliding:
            return cast(sliding.reduce(how, given), dtype)
        return cast(table.reduce(how, FormulaGroups(given), dtype), dtype)

    def on_target(target: Target, given: Cells) -> jax.Array:
        # Windows that slide are short of memory on a GPU, and passes on a CPU, which copies each
        # operand. On a mesh, blocks might cut across devices.
        is_short = target.gpu if is_sliding else not target.gpu
        if not is_short or not target.local:
            return at_once(given)
        return parts.in_blocks(given.for_parts(at_once), given.operands, given.labels)

    # Several wide arrays are kept from one pass to the next: too much beside narrow ones.
    keeps_several = how.reducer.compares_reads and not how.reducer.picks_cell
    if is_sliding:  # only second moments do, and only from one axis to the next
        keeps_several = "ddof" in how.reducer.options and len(cells.labels.reduced) > 1
    is_narrow = accumulator(cells.dtype) != cells.dtype
    return stand_in(at_once, on_target, cells) if is_narrow and keeps_several else at_once(cells)


def reduce(how: Statistic, cells: Cells) -> jax.Array:
    """`how` of each group of `cells`."""
    return in_parts(functools.partial(_of_part, how), cells, merge=None)
