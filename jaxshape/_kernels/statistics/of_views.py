"""Reducing some labels of a view, as `_plan/views/reductions.py` says.

For 2x2 pooling of a (4, 6) image, that is a reshape to (2, 2, 3, 2), one sliding reduction of the
second and the last axis, and dropping those two.
"""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import iota, where
from jaxshape._kernels.statistics.named import root, statistic
from jaxshape._kernels.views import strided
from jaxshape._kernels.views.recipes import follow
from jaxshape._plan.views import reductions
from jaxshape._plan.views.lines import has_lines
from jaxshape._types.dims import Axes, ceil_div, replaced, symbolic
from jaxshape._types.dtypes import DType, cast, index_dtype
from jaxshape._types.layout import Layout
from jaxshape._types.statistic import Statistic

# A GPU takes a narrow variance in so many blocks, to keep within 3 times its arrays. For 35x35 in
# bfloat16, scratch is 1.6 times, and in one block 4.0.
VARIANCE_BLOCKS = 4


def _of_built(how: Statistic, x: jax.Array, axes: Axes) -> jax.Array:
    """The same of an array, by `jnp`: for axes that are empty, or whose length is a symbol."""
    if how.name == "sum":
        return jnp.sum(x, axes)
    if how.name == "mean":
        return jnp.mean(x, axes)
    if how.name in ("var", "std"):
        variance = jnp.var(x, axes, ddof=how.ddof)
        return root(variance) if how.name == "std" else variance
    find = jnp.argmax if how.name == "max" else jnp.argmin
    for axis in reversed(axes):  # jnp.max would share the gradient among ties
        first = find(x, axis, keepdims=True).astype(jnp.int32)
        x = where(iota(x.ndim, axis, x.shape[axis]) == first, x, 0).sum(axis, x.dtype)
    return x


def reduce(how: Statistic, reduced: Axes, layout: Layout, x: jax.Array) -> jax.Array:
    """`how` over the labels `reduced`, which are in order, of what `layout` shows of `x`."""
    plan = reductions.plan(how, reduced, layout)
    if plan is None:
        return _of_built(how, strided.read(x, layout), reduced)
    passes, pooling = plan.passes, plan.pooling

    def by_passes(y: jax.Array) -> jax.Array:
        for one in passes:
            y = statistic(how, one.geometry, [lax.rev(y, one.backward)])
            y = lax.rev(y, one.backward)
        return y

    x = follow(plan.before, x)
    if pooling is None:
        return follow(plan.after, by_passes(x))
    return follow(plan.after, stand_in(by_passes, lambda _, y: statistic(how, pooling, [y]), x))


def _outside_block(size: int) -> int:
    """How many values of a label of `size` lie outside each of the `VARIANCE_BLOCKS`."""
    return size - ceil_div(size, VARIANCE_BLOCKS)


def _label_to_block(layout: Layout, reduced: Axes) -> int | None:
    """The kept label whose blocks leave out the largest share of the array."""

    def share(label: int) -> float:
        stride = layout.strides[label]
        (along,) = stride.array_axes
        return _outside_block(stride.size) * stride.steps[along] / layout.base[along]

    if symbolic(*layout.shape, *layout.base) or 0 in layout.shape or not has_lines(layout):
        return None
    kept = [k for k, stride in enumerate(layout.strides) if k not in reduced and stride.array_axes]
    return max((label for label in kept if share(label) > 0), key=share, default=None)


def narrow_variance(
    how: Statistic, reduced: Axes, layout: Layout, x: jax.Array, dtype: DType
) -> jax.Array:
    """As `reduce`, for an `x` that was widened from `dtype`, to which the result will be rounded.

    From one axis to the next, two pairs of wide arrays are live: four times the narrow input and
    result. A GPU, whose memory is scarce, therefore takes the windows a block at a time. This must
    be a loop, or XLA would fuse the blocks again.
    """
    at_once = functools.partial(reduce, how, reduced, layout)
    label = _label_to_block(layout, reduced) if len(reduced) > 1 else None
    if label is None:
        return at_once(x)
    stride = layout.strides[label]
    (along,) = stride.array_axes
    outside, step = _outside_block(stride.size), stride.steps[along]
    size, length = stride.size - outside, layout.base[along] - outside * step
    block = replace(layout.sliced(label, 0, size), base=replaced(layout.base, along, length))
    firsts = np.minimum(np.arange(0, stride.size, size), outside)  # the last two may overlap
    kept = [k for k in range(len(layout.strides)) if k not in reduced]

    def in_blocks(target: Target, wide: jax.Array) -> jax.Array:
        if not (target.gpu and target.local):
            return at_once(wide)
        narrow = cast(wide, dtype)

        def write(result: jax.Array, first: jax.Array) -> tuple[jax.Array, None]:
            cells = lax.dynamic_slice_in_dim(narrow, first * step, length, along)
            part = cast(reduce(how, reduced, block, cast(cells, wide.dtype)), dtype)
            return lax.dynamic_update_slice_in_dim(result, part, first, kept.index(label)), None

        zeros = lax.full_like(narrow, 0, shape=layout.picking(kept).shape)
        result, _ = lax.scan(write, zeros, jnp.asarray(firsts, index_dtype(*layout.base)))
        return cast(result, wide.dtype)

    return stand_in(at_once, in_blocks, x)
