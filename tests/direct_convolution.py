"""A convolution by its definition, from built windows. It has `lax`'s arguments."""

import jax.numpy as jnp
import numpy as np
from jax import lax


def convolve(
    x,
    kernel,
    window_strides,
    padding,
    *,
    dimension_numbers,
    lhs_dilation=None,
    rhs_dilation=None,
    feature_group_count=1,
    batch_group_count=1,
    precision=None,
):
    """`padding` is pairs, and `dimension_numbers` is a `lax.ConvDimensionNumbers`."""
    x, kernel = (
        x.transpose(dimension_numbers.lhs_spec),
        kernel.transpose(dimension_numbers.rhs_spec),
    )
    rank = x.ndim - 2
    gaps = [(*pair, gap - 1) for pair, gap in zip(padding, lhs_dilation or [1] * rank, strict=True)]
    x = lax.pad(x, 0.0, [(0, 0, 0), (0, 0, 0), *gaps])
    for k, gap in enumerate(rhs_dilation or [1] * rank):
        axis, taps = 2 + 2 * k, gap * np.arange(kernel.shape[2 + k])
        starts = np.arange(0, x.shape[axis] - taps[-1], window_strides[k])
        x = x[(*[slice(None)] * axis, starts[:, None] + taps)]

    groups = feature_group_count * batch_group_count
    inputs = jnp.split(x, groups, 1 if feature_group_count > 1 else 0)
    summed = [1, *range(3, x.ndim, 2)], list(range(1, kernel.ndim))  # the channels, and the taps
    outputs = [
        jnp.tensordot(windows, filters, summed, precision=precision)
        for windows, filters in zip(inputs, jnp.split(kernel, groups), strict=True)
    ]
    result = jnp.moveaxis(jnp.concatenate(outputs, -1), -1, 1)
    return result.transpose(np.argsort(dimension_numbers.out_spec))
