"""Reducing some labels of a view, as `plan/reductions.py` says.

For every second of the 2x2 patches of an image, that is a sliding reduction with a step of 4.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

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
from jaxshape._views.plan.normal_form import NormalForm


def reduce(
    how: Statistic, kept: Axes, layout: Layout, arrays: Sequence[jax.Array], has_barrier: bool
) -> jax.Array:
    """`how` of what `layout` shows of the first array, with an axis for each `kept` label, in turn.

    A second is the mask of its cells that are present. If the array `has_barrier`, it went
    `behind_barrier` before it was padded. Narrow floats give float32.
    """
    reduced = tuple(label for label in range(len(layout.shape)) if label not in kept)
    plan = reductions.plan(how, reduced, layout)
    assert plan
    # Given a barrier before its reshape, XLA:CPU would mask an array in a copy: 1.6 times as slow.
    shaped = (follow(plan.before, y) for y in arrays)
    x, *masks = (y if has_barrier else behind_barrier(how, y) for y in shaped)
    groups = groups_of(how, plan.geometry, [with_sealed_gradient(how, plan.geometry, x)], masks)
    result = follow(plan.after, table.reduce(groups, how.dtype(x.dtype)))
    return result.transpose([sorted(kept).index(label) for label in kept])


def shown_cells(layout: Layout, along: int, genuine: Mapping[int, jax.Array]) -> jax.Array | None:
    """Which cells of one axis `layout` shows, unless that is all of them.

    Three windows of 2, with a step of 2 and a dilation of 3, show [1 0 1 1 1 1 0 1]. The position
    may have `genuine` values, and then the others show nothing.
    """
    line = lines_of(layout)[along]
    by_length = layout.longest_first(layout.running_along(along))
    position = next((label for label in by_length if label in genuine), by_length[0])
    if position not in genuine and not line.has_holes:
        return None
    size, steps = layout.strides[position]
    starts = genuine.get(position, jnp.ones(size, bool))
    shown = lax.pad(starts, False, [(0, 0, abs(steps[along]) - 1)])
    for tap in (label for label in line.labels if label.number != position):
        reach = (tap.size - 1) * tap.step
        shown = pad(shown, 0, reach, reach)
        axis = Axis(0, shown.size, count=shown.size - reach, size=tap.size, dilation=tap.step)
        shown = Windows(Geometry((axis,))).reduce(pairwise(lax.bitwise_or), shown)
    return shown


def shown_before_padding(form: NormalForm) -> list[jax.Array]:
    """Masks, which broadcast to the array of `form`, of the cells that its windows show or copy."""
    masks = []
    for along, line in enumerate(lines_of(form.layout)):
        length = form.layout.base[along]
        if line.extent == length and not line.has_holes:
            continue
        in_line = shown_cells(form.layout, along, genuine={})
        in_line = jnp.ones(line.extent, bool) if in_line is None else in_line
        shown = cut(in_line, 0, -line.start, length).astype(jnp.float32)
        padding = [replace(axis, array_axis=0) for axis in form.padding if axis.array_axis == along]
        like = jnp.zeros(form.shape[along], shown.dtype)
        (copies,) = jax.linear_transpose(functools.partial(pad_axes, axes=padding), like)(shown)
        masks.append(spread(copies > 0, len(form.shape), [along]))
    return masks
