"""How a CPU runs a call of `nn.conv_general_dilated` that `lax` accepts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jaxshape._jax import meshes, releases
from jaxshape._types.dims import Dim, symbolic

POSITIONS, TAPS = "xyz", "XYZ"  # the subscripts of each spatial axis
# With more input channels in a group, `lax`'s own forward pass is the faster. As `einsum`, groups
# of 8 take 2.1 times as long. By `lax`, groups of 4 take 4.0 times as long.
MOST_CHANNELS_IN_GROUP = 4


class ConvolutionLayer(NamedTuple):
    """The arguments of `lax.conv_general_dilated`, but for its arrays."""

    window_strides: Sequence[int]
    padding: str | Sequence[tuple[int, int]]
    lhs_dilation: Sequence[int] | None
    rhs_dilation: Sequence[int] | None
    dimension_numbers: lax.ConvGeneralDilatedDimensionNumbers
    feature_group_count: int
    batch_group_count: int
    precision: lax.PrecisionLike
    preferred_element_type: DTypeLike | None
    out_sharding: Any


def extents(
    layer: ConvolutionLayer, numbers: lax.ConvDimensionNumbers, rhs: jax.Array
) -> list[Dim]:
    """How many cells a window spans on each spatial axis, with its gaps."""
    sizes = [rhs.shape[axis] for axis in numbers.rhs_spec[2:]]
    dilation = [1] * len(sizes) if layer.rhs_dilation is None else layer.rhs_dilation
    return [(size - 1) * gap + 1 for size, gap in zip(sizes, dilation, strict=True)]


def must_pad_first(
    layer: ConvolutionLayer, numbers: lax.ConvDimensionNumbers, lhs: jax.Array, rhs: jax.Array
) -> bool:
    """Whether it, or its gradient, would crop the start of an axis.

    This is the workaround for `releases.CONVOLUTION_READS_OUTSIDE`. The gradient's padding there
    is `extent - 1 - low`.
    """
    if not releases.CONVOLUTION_READS_OUTSIDE or isinstance(layer.padding, str):
        return False
    if any(meshes.shards(lhs, axis) > 1 for axis in numbers.lhs_spec[2:]):
        return False  # JAX does not pad an axis that its type splits
    lows = [low for low, _ in layer.padding]
    pairs = zip(lows, extents(layer, numbers, rhs), strict=True)
    return any(symbolic(low, extent) or not 0 <= low < extent for low, extent in pairs)


def suits_einsum(
    layer: ConvolutionLayer,
    numbers: lax.ConvDimensionNumbers,
    lhs: jax.Array,
    rhs: jax.Array,
    result: jax.ShapeDtypeStruct,
) -> bool:
    """Whether it has groups, and a faster gradient as `einsum`."""
    if layer.feature_group_count == 1:
        return False
    if layer.out_sharding is not None or any(map(meshes.is_explicit, (lhs, rhs))):
        return False  # `lax` has its own rules for the result's type
    if any(stride < 1 for stride in layer.window_strides):
        return False  # which `lax` only refuses later
    lengths = [lhs.shape[axis] for axis in numbers.lhs_spec[1:]]
    if symbolic(*lengths, *rhs.shape) or 0 in (*lhs.shape, *rhs.shape, *result.shape):
        return False
    is_float = all(jnp.issubdtype(x.dtype, jnp.floating) for x in (lhs, result))
    return is_float and lhs.dtype.itemsize >= 2 and 1 <= lhs.ndim - 2 <= len(POSITIONS)


def forward_suits_einsum(numbers: lax.ConvDimensionNumbers, rhs: jax.Array) -> bool:
    """Whether its forward pass is faster too: it has windows, and few channels in each group."""
    _, inputs, *sizes = (rhs.shape[axis] for axis in numbers.rhs_spec)
    return inputs <= MOST_CHANNELS_IN_GROUP and max(sizes) > 1
