"""Reducing a view by the kernels of `reduce_windows`.

Arithmetic on cells commutes with taking windows: `unfold(x) * unfold(y)` is `unfold(x * y)`. So
where all operands share their windows, a formula is computed once for each cell of the arrays.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._contraction.kernels.masks import Masked, with_gradient_where
from jaxshape._core.arrays import scalar
from jaxshape._geometry.kernels import pad_axes
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels.named import behind_barrier
from jaxshape._rolling.types import Statistic
from jaxshape._strided.kernels import strided
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes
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


def _computed(cells: Cells, arrays: Sequence[jax.Array], shown: Sequence[jax.Array]) -> Masked:
    """The formula of `arrays`, which broadcast together. Only the `shown` cells lie in windows.

    Values that are left out may be anything. The kernel masks them, and masked twice, a mean takes
    twice as long.
    """
    shape = jnp.broadcast_shapes(*(x.shape for x in (*arrays, *shown)))
    arrays = [jnp.broadcast_to(x, shape) for x in arrays]

    def of_each(given: Cells, inputs: Sequence[jax.Array]) -> jax.Array:
        each = replace(given, kept=tuple(range(len(shape))))
        return on_device(each, [Layout.whole(shape)] * len(inputs), inputs)

    present = of_each(cells.presence, arrays) if cells.masked else None
    if cells.is_bare:  # so no derivative is infinite
        return Masked(cast(arrays[0], cells.dtype), present)
    masks = [jnp.broadcast_to(mask, shape) for mask in (*shown, present) if mask is not None]
    if not cells.demands.is_plain:  # so the arrays that it closes over need those masks too
        for mask in masks:
            cells = cells.only(lambda keep: keep, Viewed.of(mask))
        return Masked(of_each(cells, [*arrays, *masks]), present)
    # As a stand-in, the guard is one that `linear_transpose` takes too.
    guarded = functools.partial(stand_in, with_gradient_where, lambda _, keep, x: x)
    for mask in masks:
        arrays = [guarded(mask, x) if is_inexact(x.dtype) else x for x in arrays]
    return Masked(of_each(cells.without_mask, arrays), present)


def _after_padding(
    how: Statistic,
    cells: Cells,
    with_fillers: Axes,
    layouts: Sequence[Layout],
    arrays: Sequence[jax.Array],
) -> jax.Array:
    """The kernel. After the operands come the masks of the labels `with_fillers`, on a mesh."""
    count = len(cells.operands)
    arrays, genuine = arrays[:count], dict(zip(with_fillers, arrays[count:], strict=True))
    shared = sharing.shared(layouts[:count])
    wide = (cast(x, accumulator(x.dtype)) for x in arrays)  # so that gradients add up in 32 bits
    shared_cells = list(map(strided.read, wide, shared.cells))
    computed = _computed(cells, shared_cells, kernels.shown_cells(shared.reading, genuine))
    return kernels.reduce(how, cells.kept, shared.reading, computed)


def _before_padding(how: Statistic, cells: Cells, form: NormalForm) -> jax.Array:
    """With the formula first: for squares, [2 3] with a fill of -1 is [4 9] with a fill of 1."""
    arrays, fills = [], []
    for view in cells.operands:
        loaded = in_place.load(view, accumulator(view.x.dtype), is_linear=False)
        x, fill = loaded.array, loaded.form.fill
        if layout := reductions.as_steady(loaded.form, form):
            x = fill = strided.read(x, layout)  # a row's gain is the same in that row's padding
        arrays.append(x)
        fills.append(lax.broadcast_to_rank(scalar(x, 0) if fill is None else fill, x.ndim))
    of_arrays = _computed(cells, arrays, kernels.shown_cells(form.layout, {}, form.padding))
    of_fills = _computed(cells, fills, shown=())

    # A cheap formula joins the loop that pads it, which spares a mean of squares half its time.
    has_barrier = cells.demands.cost > reductions.MOST_COST_IN_PAD

    def padded(x: jax.Array, fill: jax.Array) -> jax.Array:
        x = behind_barrier(how, x) if has_barrier else x
        wide = cast(x, accumulator(x.dtype))  # so that the gradients of copies add up in 32 bits
        return cast(pad_axes(wide, form.padding, cast(fill, wide.dtype)), x.dtype)

    whole = jax.tree.map(padded, of_arrays, of_fills)
    return kernels.reduce(how, cells.kept, form.layout, whole, has_barrier)


def reduce(how: Statistic, cells: Cells) -> jax.Array:
    """`how` of each group of `cells`. Narrow floats give float32."""

    def of_operand(layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> jax.Array:
        values = cast(arrays[0], cells.dtype)
        return kernels.reduce(how, cells.kept, layouts[0], Masked(values), has_barrier=True)

    if cells.shows_operand:
        (view,) = cells.operands
        return run_in_place(of_operand, [view._replace(x=behind_barrier(how, view.x))], cells.kept)
    if not cells.are_on_mesh:
        forms = [normal_form.in_place(view.stages) for view in cells.operands]
        if form := reductions.form_of_all(how, forms, cells.demands.cost):
            return _before_padding(how, cells, form)
    genuine = genuine_windows(cells)
    kernel = functools.partial(_after_padding, how, cells, tuple(genuine))
    return run_in_place(kernel, [*cells.operands, *genuine.values()], cells.kept)
