"""Reducing some labels of a view, as `plan/reductions.py` says.

For every second of the 2x2 patches of an image, that is a sliding reduction with a step of 4.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._contraction.kernels.masks import Masked
from jaxshape._core.arrays import cut, pad, spread
from jaxshape._geometry.kernels import pad_axes
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._rolling import table
from jaxshape._rolling.kernels.named import behind_barrier, groups_of, with_sealed_gradient
from jaxshape._rolling.kernels.runs import pairwise
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._rolling.types import Statistic
from jaxshape._strided.kernels.recipes import follow
from jaxshape._strided.plan.lines import lines_of
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes
from jaxshape._views.plan import reductions


def reduce(
    how: Statistic, kept: Axes, layout: Layout, cells: Masked, has_barrier: bool = False
) -> jax.Array:
    """`how` of what `layout` shows of `cells`, with an axis for each `kept` label, in turn.

    With `has_barrier`, their arrays went `behind_barrier` before they were padded. Narrow floats
    give float32.
    """
    reduced = tuple(label for label in range(len(layout.shape)) if label not in kept)
    plan = reductions.plan(how, reduced, layout)
    assert plan
    # Given a barrier before its reshape, XLA:CPU would mask an array in a copy: 1.6 times as slow.
    shaped = (follow(plan.before, y) for y in cells if y is not None)
    x, *masks = (y if has_barrier else behind_barrier(how, y) for y in shaped)
    groups = groups_of(how, plan.geometry, [with_sealed_gradient(how, plan.geometry, x)], masks)
    result = follow(plan.after, table.reduce(groups, how.dtype(x.dtype)))
    return result.transpose([sorted(kept).index(label) for label in kept])


def _shown_in_line(layout: Layout, along: int, genuine: Mapping[int, jax.Array]) -> jax.Array:
    """Which cells of its line `layout` shows, along one axis.

    Three windows of 2, with a step of 2 and a dilation of 3, show [1 0 1 1 1 1 0 1]. The position
    may have `genuine` values, and then the others show nothing.
    """
    line = lines_of(layout)[along]
    by_length = layout.longest_first(layout.running_along(along))
    position = next((label for label in by_length if label in genuine), by_length[0])
    size, steps = layout.strides[position]
    starts = genuine.get(position, jnp.ones(size, bool))
    shown = lax.pad(starts, False, [(0, 0, abs(steps[along]) - 1)])
    for tap in (label for label in line.labels if label.number != position):
        reach = (tap.size - 1) * tap.step
        shown = pad(shown, 0, reach, reach)
        axis = Axis(0, shown.size, count=shown.size - reach, size=tap.size, dilation=tap.step)
        shown = Windows(Geometry((axis,))).reduce(pairwise(lax.bitwise_or), shown)
    return shown


def shown_cells(
    layout: Layout, genuine: Mapping[int, jax.Array], padding: Sequence[Axis] = ()
) -> list[jax.Array]:
    """Masks, which broadcast to the array, of the cells that `layout` shows.

    With `padding`, they are of the array before that, and include the cells that it copies.
    """
    masks = []
    for along, line in enumerate(lines_of(layout)):
        has_gaps = line.has_holes or any(label.number in genuine for label in line.labels)
        if not has_gaps and line.extent == layout.base[along]:
            continue
        shown = _shown_in_line(layout, along, genuine) if has_gaps else jnp.ones(line.extent, bool)
        shown = cut(shown, 0, -line.start, layout.base[along])
        if axis := next((axis for axis in padding if axis.array_axis == along), None):
            padded = functools.partial(pad_axes, axes=[replace(axis, array_axis=0)])
            copies = jax.linear_transpose(padded, jnp.zeros(axis.length, jnp.float32))
            shown = copies(shown.astype(jnp.float32))[0] > 0
        masks.append(spread(shown, len(layout.base), [along]))
    return masks
