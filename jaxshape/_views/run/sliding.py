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
from jaxshape._core.arrays import scalar, where
from jaxshape._geometry.kernels import pad_axes
from jaxshape._jax.meshes import mesh_of
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels.named import behind_barrier
from jaxshape._rolling.kernels.nans import spreading_nan
from jaxshape._rolling.types import Statistic
from jaxshape._sharding import entry
from jaxshape._strided.kernels import strided
from jaxshape._strided.types import Layout
from jaxshape._types.dtypes import accumulator, cast, is_inexact
from jaxshape._views.kernels import reductions as kernels
from jaxshape._views.on_mesh import forms
from jaxshape._views.on_mesh.forms import Loaded
from jaxshape._views.on_mesh.specs import split_of
from jaxshape._views.plan import normal_form, reductions, sharing
from jaxshape._views.plan.normal_form import NormalForm
from jaxshape._views.run import in_place, parts
from jaxshape._views.run.cells import Cells, contracted, run_in_place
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
        layouts = [Layout.whole(shape)] * len(inputs)
        return cast(contracted(each, "sum", each.number_dtype, layouts, inputs), each.dtype)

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


def _widened(x: jax.Array) -> jax.Array:
    """`x`, ready to be copied or broadcast, so that its gradients add up in 32 bits."""
    return cast(x, accumulator(x.dtype))


def _aligned(how: Statistic, cells: Cells) -> list[Loaded]:
    """The operands, with forms that differ only in their fills."""
    dtypes = [in_place.loading_dtype(view, view.x.dtype) for view in cells.operands]
    loaded = list(map(in_place.load, cells.operands, dtypes))
    own_forms = [one.form for one in loaded]
    is_costly = cells.demands.cost > reductions.MOST_COST_IN_PAD
    # A barrier keeps a formula out of the loop that pads it. So does a mesh's exchange of edges.
    is_kept_out = how.reducer.compares_reads or not mesh_of(*(x for _, x in loaded)).empty
    if whole := reductions.form_of_all(own_forms, is_slow_in_pad=is_costly and not is_kept_out):
        aligned = []
        for form, x in loaded:
            fill = form.fill
            if layout := reductions.as_steady(form, whole):
                x = fill = strided.read(_widened(x), layout)  # a row's gain holds in its padding
            aligned.append(Loaded(replace(whole, fill=fill), x))
        return aligned
    # Otherwise each is padded now, and cut down to the cells that the windows span.
    shared = sharing.shared([form.layout for form in own_forms])
    padded = (_widened(pad_axes(x, form.padding, form.fill)) for form, x in loaded)
    compact = NormalForm(shared.reading.base, shared.reading)
    return [Loaded(compact, x) for x in map(strided.read, padded, shared.cells)]


def _formula_first(how: Statistic, cells: Cells, has_barrier: bool) -> list[Loaded]:
    """The values and any mask. For squares, [2 3] with a fill of -1 is [4 9] with a fill of 1."""
    operands = _aligned(how, cells)
    form = operands[0].form
    fills = [scalar(x, 0) if own.fill is None else own.fill for own, x in operands]
    of_arrays = _computed(cells, [one.array for one in operands], kernels.shown_cells(form))
    of_fills = _computed(cells, fills, shown=())
    everywhere = jnp.ones_like(operands[0].array, bool)

    def loaded(x: jax.Array, fill: jax.Array) -> Loaded:
        x = where(everywhere, x, 0)  # a user's function may have dropped the mesh from its type
        x = behind_barrier(how, x) if has_barrier else x
        x = _widened(x) if any(axis.copies for axis in form.padding) else x
        return Loaded(replace(form, fill=lax.broadcast_to_rank(_widened(fill), x.ndim)), x)

    return list(map(loaded, jax.tree.leaves(of_arrays), jax.tree.leaves(of_fills)))


def _reduce(cells: Cells, how: Statistic) -> jax.Array:
    # A cheap formula joins the loop that pads it, which spares a mean of squares half its time.
    # None is cheap in narrow floats, which a CPU rounds at each step.
    is_narrow = accumulator(cells.dtype) != cells.dtype
    is_cheap = cells.demands.cost <= reductions.MOST_COST_IN_PAD and not is_narrow
    has_barrier = cells.shows_operand or not is_cheap
    split = split_of(cells.operands, cells.labels)

    def kernel(layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> jax.Array:
        values = Masked(cast(arrays[0], cells.dtype), *arrays[1:])
        return kernels.reduce(how, cells.kept, layouts[0], values, has_barrier)

    def on_any_mesh(given: Cells) -> jax.Array:
        operands = _formula_first(how, given, has_barrier)
        return forms.run(kernel, operands, cells.kept, split.shards, merge=None)

    if cells.shows_operand:
        (view,) = cells.operands
        return run_in_place(kernel, [view._replace(x=behind_barrier(how, view.x))], cells.kept)
    return entry.run(on_any_mesh, split.spec, cells)


def reduce(how: Statistic, cells: Cells) -> jax.Array:
    """`how` of each group of `cells`. Narrow floats give float32."""
    return spreading_nan(how, functools.partial(_reduce, cells))
