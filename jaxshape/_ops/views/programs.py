"""The compiled program behind each of a view's reads, writes and reductions."""

import math
from dataclasses import replace

import jax
from jax import lax
from jax.lax import PrecisionLike

from jaxshape._jax.dispatch import compiled, number, static
from jaxshape._jax.types import weakly
from jaxshape._kernels.views.indices import settled
from jaxshape._plan import einsum as einsum_plan
from jaxshape._plan import values
from jaxshape._plan.call import Call
from jaxshape._plan.subscripts import labels_to_add
from jaxshape._plan.views.normal_form import cells_read
from jaxshape._plan.views.stages import builds_windows
from jaxshape._run import einsum, reductions, views
from jaxshape._types.dims import Axes
from jaxshape._types.dtypes import cast
from jaxshape._types.statistic import Statistic
from jaxshape._types.view import Stage, Viewed


def _stage_as_data(x: jax.Array, stage: Stage, fixes_origin: bool) -> Stage:
    layout = stage.layout
    origin = []
    for along, start in enumerate(layout.origin):
        could_differ = not fixes_origin and layout.bounds(along).extent != layout.base[along]
        origin.append(number(x, start) if could_differ else static(start))
    return Stage(
        layout=replace(layout, origin=tuple(origin)),
        picks=tuple(replace(pick, start=number(x, pick.start)) for pick in stage.picks),
        in_range=static(stage.in_range),
        padding=stage.padding,
        fill=stage.fill,
    )


def as_data(view: Viewed) -> Viewed:
    """The view as a program's data. Eagerly its origins are operands, so a loop compiles once."""
    *earlier, last = view.stages
    # But if it reads many padded windows, its origin tells which of them read the padding.
    reads_many = builds_windows(view.stages) and cells_read(last.layout) > math.prod(view.x.shape)
    stages = [_stage_as_data(view.x, stage, fixes_origin=False) for stage in earlier]
    return Viewed(view.x, (*stages, _stage_as_data(view.x, last, fixes_origin=reads_many)))


@compiled
def get(view: Viewed) -> jax.Array:
    """What the view shows."""
    Call("view.get", view.x.shape).result(view.shape)
    return views.get(settled(view))


@compiled
def get_nearest(view: Viewed) -> jax.Array:
    """As `get`, but an index out of range shows the nearest cells, and not the blank."""
    Call("view.get", view.x.shape).result(view.shape)
    stages = tuple(replace(stage, in_range=True) for stage in settled(view).stages)
    return views.get(Viewed(view.x, stages))


@compiled
def write(data: tuple[Viewed, jax.Array]) -> jax.Array:
    """The array, with values in the view's cells."""
    view, given = data
    return weakly(views.write(settled(view), given), view.x)


@compiled
def add(data: tuple[Viewed, jax.Array]) -> jax.Array:
    """The array, with values added to the view's cells."""
    view, given = data
    return weakly(views.add(settled(view), given), view.x)


@compiled
def add_einsum(data: list[Viewed], subscripts: str, precision: PrecisionLike) -> jax.Array:
    """The first view's array, with a sum of products of the others added through that view."""
    view, *operands = map(settled, data)
    call, arrays = Call("view.add_einsum", view.shape), [one.x for one in operands]
    labels = labels_to_add(call, subscripts, [one.shape for one in operands])
    values.check_numbers(Call(call.name, view.x.shape), view.x.dtype)
    product = einsum_plan.result_type(call, arrays, precision, None)
    values.check_written(call, product, view.x, adds=True)
    dtypes = einsum_plan.added_dtypes(view.x.dtype, arrays)
    total = einsum.add_einsum(view, operands, labels, dtypes, precision)
    return weakly(cast(total, view.x.dtype), view.x)


@compiled
def reduce(view: Viewed, how: Statistic, reduced: Axes, keepdims: bool) -> jax.Array:
    """`how` over the labels `reduced`."""
    kept = tuple(size for label, size in enumerate(view.shape) if label not in reduced)
    Call(f"view.{how.name}", view.shape).result(kept)
    result = weakly(reductions.reduce(settled(view), how, reduced), view.x)
    return lax.expand_dims(result, reduced) if keepdims else result
