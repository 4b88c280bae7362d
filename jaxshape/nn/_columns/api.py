"""`nn.unfold` and `nn.fold`."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

import jaxshape as js
from jaxshape._core.call import Call, hints_at_torch
from jaxshape._core.inputs import as_array
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import compiled
from jaxshape._sharding import entry
from jaxshape._types.dims import Ints
from jaxshape.nn._columns import plan

# Where a patch's two axes lie: last in `js.unfold`, and before the positions in a column.
_LAST, _BEFORE_POSITIONS = (-2, -1), (-4, -3)


@hints_at_torch
def unfold(
    x: ArrayLike, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> jax.Array:
    """`F.unfold` of torch and OneFlow: each patch of an image, as a column.

    The result is `(N, C * kh * kw, L)`, for `L` patches. If a product or a reduction comes next, a
    [`view`][jaxshape.view] builds none, and is faster.

    Args:
        x: `(N, C, H, W)`, or `(C, H, W)` for a result with no `N`.
        kernel_size: A patch's size. This and the rest are each one integer, or a pair.
        dilation: The distance between a patch's elements.
        padding: How many zeros are added at both ends.
        stride: The distance from one patch to the next.

    Examples:
        >>> js.nn.unfold(jnp.arange(6).reshape(1, 2, 3), 2).tolist()
        [[0, 1], [1, 2], [3, 4], [4, 5]]
    """
    asked = plan.Patching(kernel_size, dilation, padding, stride)
    return _unfold(as_array("nn.unfold", "x", x), asked)


@compiled
def _unfold(x: jax.Array, asked: plan.Patching) -> jax.Array:
    found = plan.unfold(Call("nn.unfold", x.shape), asked)
    *batch, channels, _, _ = x.shape

    def columns(y: jax.Array) -> jax.Array:
        kernel, dilation, padding = found.kernel, found.dilation, found.padding
        patches = js.unfold(y, (-2, -1), kernel, found.stride, dilation=dilation, padding=padding)
        shape = *batch, channels * math.prod(found.kernel), math.prod(found.counts)
        return jnp.moveaxis(patches, _LAST, _BEFORE_POSITIONS).reshape(shape)

    return entry.run(columns, [*meshes.spec_of(x)[:-2], None], x)


@hints_at_torch
def fold(
    columns: ArrayLike,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> jax.Array:
    """`F.fold` of torch and OneFlow: the adjoint of `nn.unfold`, which adds patches that overlap.

    Args:
        columns: `(N, C * kh * kw, L)`, or the same with no `N`, which the result then lacks too.
        output_size: The image's height and width, or one integer for both.
        kernel_size: As in [`nn.unfold`][jaxshape.nn.unfold], like the rest.

    Examples:
        >>> js.nn.fold(jnp.ones((4, 2), int), (2, 3), 2).tolist()
        [[[1, 2, 1], [1, 2, 1]]]
    """
    given = as_array("nn.fold", "columns", columns)
    return _fold(given, output_size, plan.Patching(kernel_size, dilation, padding, stride))


@compiled
def _fold(columns: jax.Array, output_size: Ints, asked: plan.Patching) -> jax.Array:
    found = plan.fold(Call("nn.fold", columns.shape), output_size, asked)
    *batch, rows, _ = columns.shape
    axes = len(batch) + 1, len(batch) + 2

    def image(y: jax.Array) -> jax.Array:
        apart = y.reshape(*batch, rows // math.prod(found.kernel), *found.kernel, *found.counts)
        patches = jnp.moveaxis(apart, _BEFORE_POSITIONS, _LAST)
        dilation, padding = found.dilation, found.padding
        return js.fold(patches, axes, found.image, found.stride, dilation=dilation, padding=padding)

    return entry.run(image, [*meshes.spec_of(columns)[:-2], None, None, None], columns)
