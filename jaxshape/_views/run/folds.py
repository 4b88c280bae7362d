"""`fold` of a view, which is built and folded a block of windows at a time.

Each block gives a `Writer`'s state of the cells that it spans, which joins that of the whole.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, dynamic_cut, where
from jaxshape._core.blocks import Blocks, equal_blocks, scan_blocks
from jaxshape._core.carries import each_summed_wide
from jaxshape._geometry.kernels import unpad_axis
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax.meshes import Spec
from jaxshape._jax.weak_types import weakly
from jaxshape._sharding import entry
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.values import Index
from jaxshape._views.on_mesh.specs import split_of
from jaxshape._views.plan import steps
from jaxshape._views.plan.stages import MOST_BUILT_CELLS
from jaxshape._views.run import formulas, parts
from jaxshape._views.run.cells import Cells, labels_of
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import CellType, Expression, Number
from jaxshape._windows.kernels.coverage import covered
from jaxshape._windows.kernels.writers import Part, State, Writer
from jaxshape._windows.run import FoldData, FoldSettings, checked, fold_built, folded


def _spec(operands: Sequence[Viewed], geometry: Geometry) -> Spec:
    """How the result is split. Blocks would cut across the devices along a windowed axis."""
    spec = split_of(operands, labels_of(operands, tuple(range(len(operands[0].shape))))).spec
    del spec[geometry.taps_at : geometry.taps_at + len(geometry.axes)]
    return [None if along in geometry.array_axes else names for along, names in enumerate(spec)]


def zeros_to_add_to(
    expression: Expression, data: FoldData, settings: FoldSettings
) -> Viewed | None:
    """The windows of an array of zeros, if the fold is just an `.add` through them.

    That builds nothing, and is 8 times as fast as blocks for 7x7 windows.
    """
    if settings.reduce != "sum" or data.weights is not None or data.fill is not None:
        return None
    geometry = checked(expression.shape, data, settings)
    if not geometry.evenly_spaced or len(expression.shape) < 2:
        return None
    operands = [view for view in expression.operands if not isinstance(view.x, Number)]
    shape, arrays = geometry.folded(expression.shape), (view.x for view in operands)
    zeros = Viewed.of(entry.zeros(shape, settings.dtype, _spec(operands, geometry), *arrays))
    return zeros.with_last(*steps.unfolded(zeros.stages[-1], geometry, None))


def _state(
    geometry: Geometry, room: int, writer: Writer[State], cells: Cells, weights: jax.Array | None
) -> State:
    """That of all windows, from blocks of about `room` cells."""
    axis = max(geometry.axes, key=lambda axis: axis.count)
    along, same_cells = axis.array_axis, each_summed_wide(cells)

    def span(count: int) -> int:
        return (count - 1) * axis.step + axis.extent

    def of_block(count: int, first: Index) -> State:
        own = Axis(along, span(count), count, axis.size, axis.step, axis.dilation).simplified()
        same = same_cells()
        operands, _ = parts.block(same.operands, same.labels, along, first, count)
        w = formulas.values(replace(same, operands=tuple(operands)))
        return writer.state(Part.whole(geometry.with_axis(own)), w, weights)

    def join(count: int, whole: State, first: Index) -> tuple[State, None]:
        # The gradient builds each block again, and so stores none.
        new = jax.checkpoint(functools.partial(of_block, count), prevent_cse=False)(first)
        start = jnp.minimum(first * axis.step, axis.last)
        old = jax.tree.map(lambda y: dynamic_cut(y, along, start, span(count)), whole)
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=along)
        return jax.tree.map(put, whole, writer.join(old, new)), None

    # The first window starts the state. The last is by itself too, if it is shifted back.
    leaves, tree = jax.tree.flatten(of_block(1, 0))
    pairs = zip(leaves, writer.identities(), strict=True)
    start = [cut(y, along, 0, axis.padded, value=identity) for y, identity in pairs]
    size = max(axis.count * room // math.prod(cells.labels.sizes), 1)
    blocks = [one._replace(first=one.first + 1) for one in equal_blocks(axis.even_count - 1, size)]
    blocks += [Blocks(axis.even_count, 1)] if axis.back else []
    whole, _ = scan_blocks(join, jax.tree.unflatten(tree, start), blocks, index_dtype(axis.padded))
    return jax.tree.map(lambda y: where(covered(geometry, y.ndim), unpad_axis(y, axis), 0), whole)


def fold(cells: Cells, data: FoldData, shown: CellType, settings: FoldSettings) -> jax.Array:
    """The program of `fold`, for windows whose `cells` keep every label."""
    shape = cells.labels.sizes
    geometry = checked(shape, data, settings)
    is_regular = not symbolic(*shape) and not any(axis.sparse for axis in geometry.axes)
    room = max(math.prod(geometry.folded(shape)), MOST_BUILT_CELLS) if is_regular else None
    if room is None or math.prod(shape) <= room or max(geometry.counts) == 1:
        return fold_built((weakly(formulas.values(cells), shown.scalar), data), settings)
    state = functools.partial(_state, geometry, room)
    x = folded(state, geometry, settings, _spec(cells.operands, geometry), cells, data)
    return weakly(x, shown.scalar)
