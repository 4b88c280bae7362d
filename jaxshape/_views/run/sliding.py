"""Reducing a view by the kernels of `reduce_windows`.

Arithmetic on cells commutes with taking windows: `unfold(x) * unfold(y)` is `unfold(x * y)`. So
where all operands share their windows, a formula is computed once for each cell of the arrays.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import jax

from jaxshape._jax.fences import end_pass
from jaxshape._rolling.kernels.named import behind_barrier
from jaxshape._rolling.kernels.sliding import LONG_BLOCK
from jaxshape._rolling.types import Statistic
from jaxshape._strided.kernels import strided
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes, rough
from jaxshape._types.dtypes import accumulator, cast, is_inexact
from jaxshape._views.kernels import reductions as kernels
from jaxshape._views.plan import normal_form, sharing
from jaxshape._views.plan.reductions import slides
from jaxshape._views.run import parts
from jaxshape._views.run.cells import Cells, genuine_windows, on_device, run_in_place
from jaxshape._views.types.chain import Viewed


def suits(how: Statistic, cells: Cells) -> bool:
    """Whether `cells` can slide, all at once."""
    if parts.is_parted(cells.operands, cells.labels):
        return False
    layouts = [normal_form.in_place(view.stages).layout for view in cells.operands]
    return slides(how, cells.labels.reduced, layouts, cells.shows_operand)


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
    shape = shared.reading.base
    each = replace(cells, kept=tuple(range(len(shape))))
    masks = []
    if cells.masked:
        masks = [behind_barrier(how, on_device(each.presence, shared.cells, arrays))]
    if cells.is_bare:  # the kernel masks it. Masked here too, a mean takes up to twice as long.
        wide = cast(arrays[0], accumulator(cells.dtype))  # so that gradients add up in 32 bits
        values = behind_barrier(how, cast(strided.read(wide, shared.cells[0]), cells.dtype))
        return kernels.reduce(how, cells.kept, shared.reading, values, masks)

    # A cell in no window must get a gradient of 0, and not 0 times an infinite derivative.
    layouts, arrays = list(shared.cells), list(arrays)
    for along in each.kept:
        shown = kernels.shown_cells(shared.reading, along, genuine)
        if shown is not None:
            each = each.only(lambda is_shown: is_shown, Viewed.of(shown))
            layouts.append(Layout.having((along,), shape))
            arrays.append(shown)
    values = behind_barrier(how, on_device(each, layouts, arrays))
    # XLA:CPU fuses a formula into the reduction of long blocks. If cells are cut off before that,
    # the cut becomes a pass of its own, and takes twice as long. Overlapping windows store anyway.
    is_long = any(cells.labels.sizes[label] >= LONG_BLOCK for label in cells.labels.reduced)
    is_cut = any(rough(x.size) > rough(values.size) for x in arrays[:count])
    if is_long and is_cut and is_inexact(cells.dtype) and not masks:
        values = end_pass(values, of="value")
    return kernels.reduce(how, cells.kept, shared.reading, values, masks)


def reduce(how: Statistic, cells: Cells) -> jax.Array:
    """`how` of each group of `cells`. Narrow floats give float32."""

    def of_bare(layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> jax.Array:
        return kernels.reduce(how, cells.kept, layouts[0], cast(arrays[0], cells.dtype))

    if cells.shows_operand:
        (view,) = cells.operands
        return run_in_place(of_bare, [view._replace(x=behind_barrier(how, view.x))], cells.kept)
    genuine = genuine_windows(cells)
    kernel = functools.partial(_of_formula, how, cells, tuple(genuine))
    return run_in_place(kernel, [*cells.operands, *genuine.values()], cells.kept)
