"""A reduction of a view. It slides where it can, and otherwise goes by `formula_statistics`.

Arithmetic on cells commutes with taking windows: `unfold(x) * unfold(y)` is `unfold(x * y)`. So
where all operands share their windows, the formula is computed once for each cell of the arrays.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import jax

from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling import table
from jaxshape._rolling.kernels.named import prepared
from jaxshape._rolling.types import Statistic
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes
from jaxshape._types.dtypes import accumulator, cast
from jaxshape._views.kernels import reductions as kernels
from jaxshape._views.plan import normal_form, sharing
from jaxshape._views.plan.reductions import slides
from jaxshape._views.run import formulas, parts
from jaxshape._views.run.formula_statistics import FormulaGroups
from jaxshape._views.run.formulas import Cells
from jaxshape._views.types.chain import Viewed


def _of_formula(
    how: Statistic,
    cells: Cells,
    filled: Axes,
    layouts: Sequence[Layout],
    arrays: Sequence[jax.Array],
) -> jax.Array:
    """The kernel. After the operands come the masks of the labels that are `filled` on a mesh."""
    count = len(cells.operands)
    arrays, genuine = arrays[:count], dict(zip(filled, arrays[count:], strict=True))
    shared = sharing.shared(layouts[:count])
    assert shared
    shape = shared.reading.base
    each = replace(cells, kept=tuple(range(len(shape))))
    masks = []
    if cells.masked:
        masks = [prepared(how, formulas.on_device(each.presence, shared.cells, arrays))]

    # A cell in no window must get a gradient of 0, and not 0 times an infinite derivative.
    layouts, arrays = list(shared.cells), list(arrays)
    for along in each.kept:
        shown = kernels.shown_cells(shared.reading, along, genuine)
        if shown is not None:
            each = each.only(lambda is_shown: is_shown, Viewed.of(shown))
            layouts.append(Layout.having((along,), shape))
            arrays.append(shown)
    values = prepared(how, formulas.on_device(each, layouts, arrays))
    return kernels.reduce(how, cells.labels.reduced, shared.reading, values, masks)


def _sliding(how: Statistic, cells: Cells) -> jax.Array:
    def of_bare(layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> jax.Array:
        return kernels.reduce(how, cells.labels.reduced, layouts[0], cast(arrays[0], cells.dtype))

    if cells.is_bare and not cells.masked:
        (view,) = cells.operands
        return formulas.run_in_place(of_bare, [view._replace(x=prepared(how, view.x))], cells.kept)
    genuine = formulas.genuine_windows(cells)
    kernel = functools.partial(_of_formula, how, cells, tuple(genuine))
    return formulas.run_in_place(kernel, [*cells.operands, *genuine.values()], cells.kept)


def _by_passes(how: Statistic, cells: Cells) -> jax.Array:
    return table.reduce(how, FormulaGroups(cells), how.dtype(cells.dtype))


def _of_part(how: Statistic, cells: Cells) -> jax.Array:
    layouts = [normal_form.in_place(view.stages).layout for view in cells.operands]
    is_whole = not parts.is_parted(cells.operands, cells.labels)
    is_sliding = is_whole and slides(how, cells.labels.reduced, layouts)
    dtype = how.dtype(cells.dtype)

    def at_once(given: Cells) -> jax.Array:
        return cast(_sliding(how, given) if is_sliding else _by_passes(how, given), dtype)

    def on_target(target: Target, given: Cells) -> jax.Array:
        # Windows that slide are short of memory on a GPU, and passes on a CPU, which copies each
        # operand. On a mesh, blocks might cut across devices.
        if target.gpu != is_sliding or not target.local:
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
    of_part = functools.partial(_of_part, how)
    if not slides(how, cells.labels.reduced, [view.layout for view in cells.operands]):
        return of_part(cells)

    def in_parts(given: Cells) -> jax.Array:
        work = parts.Work(given.for_parts(of_part), merge=None)
        return parts.run(work, given.operands, given.labels)

    return formulas.with_own_arrays(in_parts, cells)
