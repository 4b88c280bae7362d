"""Reducing a view by the kernels of `reduce_windows`.

Arithmetic on cells commutes with taking windows: `unfold(x) * unfold(y)` is `unfold(x * y)`. So
where all operands share their windows, a formula is computed once for each cell of the arrays.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp

from jaxshape._core.arrays import scalar, where
from jaxshape._geometry.kernels import pad_to_store
from jaxshape._jax import meshes
from jaxshape._jax.fences import end_pass
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels.named import behind_barrier
from jaxshape._rolling.kernels.sliding import LONG_BLOCK
from jaxshape._rolling.types import Statistic
from jaxshape._strided.kernels import strided
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes, rough
from jaxshape._types.dtypes import accumulator, cast, is_inexact
from jaxshape._views.kernels import reductions as kernels
from jaxshape._views.plan import normal_form, reductions, sharing
from jaxshape._views.plan.normal_form import NormalForm
from jaxshape._views.run import in_place, parts
from jaxshape._views.run.cells import Cells, genuine_windows, on_device, run_in_place
from jaxshape._views.types.chain import Viewed


def suits(how: Statistic, cells: Cells) -> bool:
    """Whether `cells` can slide, all at once."""
    if parts.is_parted(cells.operands, cells.labels):
        return False
    layouts = [normal_form.in_place(view.stages).layout for view in cells.operands]
    return reductions.slides(how, cells.labels.reduced, layouts, cells.shows_operand)


def _computed(
    cells: Cells,
    layouts: Sequence[Layout],
    arrays: Sequence[jax.Array],
    shown: Mapping[int, jax.Array],
) -> list[jax.Array]:
    """The value of each cell of `layouts`, and then a mask of those that are present, if any.

    Along some axes, only the cells that are `shown` lie in a window.
    """
    shape = layouts[0].shape
    each = replace(cells, kept=tuple(range(len(shape))))
    masks = [on_device(each.presence, layouts, arrays)] if cells.masked else []
    if cells.is_bare:  # the kernel masks it. Masked here too, a mean takes up to twice as long.
        wide = cast(arrays[0], accumulator(cells.dtype))  # so that gradients add up in 32 bits
        return [cast(strided.read(wide, layouts[0]), cells.dtype), *masks]
    # A cell in no window must get a gradient of 0, and not 0 times an infinite derivative.
    for mask in shown.values():
        each = each.only(lambda is_shown: is_shown, Viewed.of(mask))
    of_shown = [Layout.having((along,), shape) for along in shown]
    return [on_device(each, [*layouts, *of_shown], [*arrays, *shown.values()]), *masks]


def _after_padding(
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
    shown = {
        along: mask
        for along in range(len(shared.reading.base))
        if (mask := kernels.shown_cells(shared.reading, along, genuine)) is not None
    }
    values, *masks = _computed(cells, shared.cells, arrays, shown)
    # XLA:CPU fuses a formula into the reduction of long blocks. If cells are cut off before that,
    # the cut becomes a pass of its own, and takes twice as long.
    is_long = any(cells.labels.sizes[label] >= LONG_BLOCK for label in cells.labels.reduced)
    is_cut = any(rough(x.size) > rough(values.size) for x in arrays)
    if is_long and is_cut and is_inexact(cells.dtype) and not masks:
        values = end_pass(values, of="value")
    return kernels.reduce(how, cells.kept, shared.reading, [values, *masks], has_barrier=False)


def _with_gradient_where(shown: jax.Array, x: jax.Array) -> jax.Array:
    """`x`. Where it is not `shown`, its gradient is 0, and not 0 times an infinite derivative."""
    return stand_in(lambda keep, y: where(keep, y, 0), lambda _, keep, y: y, shown, x)


def _before_padding(how: Statistic, cells: Cells, form: NormalForm) -> jax.Array:
    """With the formula first: for squares, [2 3] with a fill of -1 is [4 9] with a fill of 1."""
    shown, arrays, fills = kernels.shown_before_padding(form), [], []
    for view in cells.operands:
        loaded = in_place.load(view, accumulator(view.x.dtype), is_linear=False)
        x, fill = loaded.array, loaded.form.fill
        if not loaded.form.padding and x.size == 1:  # a scalar is the same in the padding
            x = fill = x.reshape(())
        for mask in shown if is_inexact(x.dtype) else ():
            x = _with_gradient_where(mask, jnp.broadcast_to(x, form.shape))
        arrays.append(x)
        fills.append(scalar(x, 0 if fill is None else fill))

    # A cheap formula joins the loop that pads it, which spares a mean of squares half its time.
    has_barrier = cells.demands.cost > reductions.MOST_COST_IN_PAD

    def padded(x: jax.Array, fill: jax.Array) -> jax.Array:
        x = behind_barrier(how, x) if has_barrier else x
        wide = cast(x, accumulator(x.dtype))  # so that the gradients of copies add up in 32 bits
        return cast(pad_to_store(wide, form.padding, cast(fill, wide.dtype)), x.dtype)

    layouts = [Layout.having(tuple(range(x.ndim)), form.shape) for x in arrays]
    of_arrays = _computed(cells, layouts, arrays, shown={})
    of_fills = _computed(cells, [Layout.whole(())] * len(fills), fills, shown={})
    values_and_mask = list(map(padded, of_arrays, of_fills))
    return kernels.reduce(how, cells.kept, form.layout, values_and_mask, has_barrier)


def reduce(how: Statistic, cells: Cells) -> jax.Array:
    """`how` of each group of `cells`. Narrow floats give float32."""

    def of_bare(layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> jax.Array:
        values = cast(arrays[0], cells.dtype)
        return kernels.reduce(how, cells.kept, layouts[0], [values], has_barrier=True)

    if cells.shows_operand:
        (view,) = cells.operands
        return run_in_place(of_bare, [view._replace(x=behind_barrier(how, view.x))], cells.kept)
    has_no_mesh = meshes.mesh_of(*(view.x for view in cells.operands)).empty
    if has_no_mesh and cells.demands.is_plain:  # so all that has a gradient is an operand
        forms = [normal_form.in_place(view.stages) for view in cells.operands]
        if form := reductions.form_of_all(how, forms, cells.demands.cost):
            return _before_padding(how, cells, form)
    genuine = genuine_windows(cells)
    kernel = functools.partial(_after_padding, how, cells, tuple(genuine))
    return run_in_place(kernel, [*cells.operands, *genuine.values()], cells.kept)
