"""Reducing some labels of a view, as `plan/reductions.py` says.

For every second of the 2x2 patches of an image, that is a sliding reduction with a step of 4.
"""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._contraction.kernels.masks import Masked
from jaxshape._core.arrays import cut, iota, pad, spread
from jaxshape._geometry.kernels import pad_axes
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._rolling import table
from jaxshape._rolling.kernels.named import behind_barrier, groups_of, with_sealed_gradient
from jaxshape._rolling.kernels.runs import pairwise
from jaxshape._rolling.kernels.windows import Windows
from jaxshape._rolling.types import Statistic
from jaxshape._strided.kernels.recipes import follow
from jaxshape._strided.plan.lines import Line, lines_of
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes, Dim, rough, symbolic
from jaxshape._views.plan import reductions
from jaxshape._views.plan.normal_form import NormalForm


def reduce(
    how: Statistic, kept: Axes, layout: Layout, cells: Masked, has_barrier: bool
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


def _shown_in_line(line: Line, length: Dim) -> jax.Array:
    """Which cells `line` shows of an axis of `length`.

    Three windows of 2, with a step of 2 and a dilation of 3, show [1 0 1 1 1 1 0 1].
    """
    if not line.has_holes:
        # Padded ones would be stored, and a strided sum's gradient take 1.3 times as long.
        cell = iota(1, 0, length)
        return (cell >= line.start) & (cell < line.start + line.extent)
    *taps, position = sorted(line.labels, key=lambda one: (symbolic(one.size), rough(one.size)))
    shown = pad(jnp.ones(position.size, bool), 0, 0, 0, gap=position.step - 1)
    for tap in taps:
        reach = (tap.size - 1) * tap.step
        shown = pad(shown, 0, reach, reach)
        axis = Axis(0, shown.size, count=shown.size - reach, size=tap.size, dilation=tap.step)
        shown = Windows(Geometry((axis,))).reduce(pairwise(lax.bitwise_or), shown)
    return cut(shown, 0, -line.start, length)


def shown_cells(form: NormalForm) -> list[jax.Array]:
    """Masks, which broadcast to the array, of the cells that `form` shows, or copies to show."""
    masks = []
    for along, line in enumerate(lines_of(form.layout)):
        length = form.layout.base[along]
        if not line.has_holes and line.extent == length:
            continue
        shown = _shown_in_line(line, length)
        if axis := next((axis for axis in form.padding if axis.array_axis == along), None):
            padded = functools.partial(pad_axes, axes=[replace(axis, array_axis=0)])
            copies = jax.linear_transpose(padded, jnp.zeros(axis.length, jnp.float32))
            shown = copies(shown.astype(jnp.float32))[0] > 0
        masks.append(spread(shown, len(form.shape), [along]))
    return masks
