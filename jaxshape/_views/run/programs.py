"""The compiled program behind each of a bare view's reads and writes, and its products."""

import math
import typing
from dataclasses import replace

import jax
from jax.lax import PrecisionLike
from jax.typing import DTypeLike

from jaxshape._contraction.plan.subscripts import labels as labels_of
from jaxshape._core.call import Call
from jaxshape._jax.dispatch import compiled, number, static
from jaxshape._jax.weak_types import weakly
from jaxshape._types.dtypes import accumulator, cast
from jaxshape._views.kernels.indices import settled
from jaxshape._views.plan import einsum as plan
from jaxshape._views.plan.normal_form import cells_read
from jaxshape._views.plan.stages import builds_windows
from jaxshape._views.run import access
from jaxshape._views.run import einsum as sums
from jaxshape._views.run.picked import added
from jaxshape._views.types.chain import Stage, Viewed
from jaxshape._views.types.expression import Number


def _stage_as_data(x: jax.Array, stage: Stage, fixes_origin: bool) -> Stage:
    layout = stage.layout
    origin = []
    for along, start in enumerate(layout.origin):
        could_differ = not fixes_origin and layout.bounds(along).extent != layout.base[along]
        origin.append(number(x, start) if could_differ else static(start))
    return replace(
        stage,
        layout=replace(layout, origin=tuple(origin)),
        picks=tuple(replace(pick, start=number(x, pick.start)) for pick in stage.picks),
        in_range=static(stage.in_range),
    )


def as_data(view: Viewed) -> Viewed:
    """The view as a program's data. Eagerly its origins are operands, so a loop compiles once."""
    *earlier, last = view.stages
    # But if it reads many padded windows, its origin tells which of them read the padding.
    reads_many = builds_windows(view.stages) and cells_read(last.layout) > math.prod(view.x.shape)
    stages = [_stage_as_data(view.x, stage, fixes_origin=False) for stage in earlier]
    stages.append(_stage_as_data(view.x, last, fixes_origin=reads_many))
    x = typing.cast(jax.Array, view.x.value) if isinstance(view.x, Number) else view.x
    return Viewed(x, tuple(stages))


@compiled
def get(view: Viewed) -> jax.Array:
    """What the view shows."""
    Call("view.get", view.x.shape).result(view.shape)
    return access.get(settled(view))


@compiled
def get_nearest(view: Viewed) -> jax.Array:
    """As `get`, but an index out of range shows the nearest cells, and not the blank."""
    Call("view.get", view.x.shape).result(view.shape)
    stages = tuple(replace(stage, in_range=True) for stage in settled(view).stages)
    return access.get(Viewed(view.x, stages))


@compiled
def write(data: tuple[Viewed, jax.Array]) -> jax.Array:
    """The array, with values in the view's cells."""
    view, given = data
    return weakly(access.write(settled(view), given), view.x)


@compiled
def add(data: tuple[Viewed, jax.Array]) -> jax.Array:
    """The array, with values added to the view's cells."""
    view, given = data
    if view.is_picked:  # whose patches are put together widely
        given = cast(cast(given, view.x.dtype), accumulator(view.x.dtype))
    return weakly(added(lambda through: access.add(through, given), settled(view)), view.x)


@compiled
def add_einsum(data: list[Viewed], subscripts: str, precision: PrecisionLike) -> jax.Array:
    """The first view's array, with a sum of products of the others added through that view."""
    view, operands = data[0], list(map(settled, data[1:]))
    arrays, shapes = [one.x for one in operands], [one.shape for one in operands]
    labels = plan.labels_added(view, subscripts, shapes, arrays, precision)

    def add_through(through: Viewed) -> jax.Array:
        dtypes = plan.added_dtypes(through.x.dtype, arrays)
        total = sums.add_einsum(through, operands, labels, dtypes, precision)
        return cast(total, through.x.dtype)

    return weakly(added(add_through, settled(view)), view.x)


@compiled
def einsum(
    data: list[Viewed],
    subscripts: str,
    optimize: object,
    precision: PrecisionLike,
    preferred: DTypeLike | None,
    out_sharding: object,
) -> jax.Array:
    """A sum of products."""
    views = list(map(settled, data))
    labels = labels_of(subscripts, [view.shape for view in views])
    call, arrays = Call("einsum", views[0].shape), [view.x for view in views]
    wanted = plan.result_type(call, arrays, precision, preferred, optimize)
    result = sums.einsum(views, labels, plan.product_dtypes(wanted.dtype, arrays), precision)
    return plan.resharded(call, weakly(cast(result, wanted.dtype), wanted), out_sharding)
