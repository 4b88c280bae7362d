"""A contraction as XLA's own convolution, or as one of its two transposes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
from jax import lax

from jaxshape._kernels.contraction.precision import for_convolution
from jaxshape._kernels.contraction.terms import blank_result
from jaxshape._types.contraction import Contraction


class Roles(NamedTuple):
    """Which terms are a convolution's input, kernel and output, and which labels are what."""

    terms: tuple[int, int, int]
    positions: list[int]
    taps: list[int]
    batch: list[int]
    groups: list[int]
    inputs: list[int]
    outputs: list[int]


def roles(c: Contraction) -> Roles | None:
    """How tidy terms make a convolution, if they do."""
    windowed = [term for term in range(len(c.terms)) if c.windows(term)]
    if len(c.terms) != 3 or len(windowed) != 1:
        return None
    lines, (one, other) = c.windows(windowed[0]), sorted({0, 1, 2} - set(windowed))
    if len(lines) > 3 or any(len(line) != 2 for line in lines):
        return None
    for kernel, output in (one, other), (other, one):
        x, k, y = (c.labels(term) for term in (windowed[0], kernel, output))
        # The kernel has the shorter label of the first window, and one label of each other.
        pairs = [line if line[1] in k or line is lines[0] else line[::-1] for line in lines]
        positions, taps = [p for p, _ in pairs], [t for _, t in pairs]
        lonely = {n for n, size in enumerate(c.sizes) if size != 1} - (x & k | x & y | k & y)
        if set(positions) <= y - k and set(taps) <= k - y and not lonely:
            rest = x - {*positions, *taps}
            others = (sorted(labels) for labels in (rest - k, rest & k & y, rest - y, (k & y) - x))
            return Roles((windowed[0], kernel, output), positions, taps, *others)
    return None


def run(c: Contraction, found: Roles, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, of tidy terms whose windows run forward, with operands of the result's dtype."""
    x_term, y_term = c.terms[found.terms[0]], c.terms[found.terms[2]]
    spatial = len(found.taps)

    def grouped(array: jax.Array, term: int, *groups: Sequence[int]) -> jax.Array:
        """`array` with one axis for each of `groups` of labels."""
        order = [[c.terms[term].axes[k].moved[0] for k in group] for group in groups]
        shape = [math.prod(array.shape[a] for a in axes) for axes in order]
        return array.transpose([a for axes in order for a in axes]).reshape(shape)

    def apart(labels: list[int]) -> list[list[int]]:
        return [[k] for k in labels]

    def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
        channels_last = (0, spatial + 1, *range(1, spatial + 1))
        y = lax.conv_general_dilated(
            grouped(
                x, found.terms[0], found.batch, *apart(found.positions), found.groups + found.inputs
            ),
            grouped(
                kernel,
                found.terms[1],
                *apart(found.taps),
                found.inputs,
                found.groups + found.outputs,
            ),
            window_strides=[sum(x_term.axes[k].steps) for k in found.positions],
            padding="VALID",
            rhs_dilation=[sum(x_term.axes[k].steps) for k in found.taps],
            dimension_numbers=lax.ConvDimensionNumbers(
                channels_last, (spatial + 1, spatial, *range(spatial)), channels_last
            ),
            feature_group_count=math.prod(c.sizes[k] for k in found.groups),
            precision=for_convolution(c.precision),
        )
        labels = found.batch + found.positions + found.groups + found.outputs
        order = sorted(range(len(labels)), key=lambda a: y_term.axes[labels[a]].moved)
        return y.reshape([c.sizes[k] for k in labels]).transpose(order)

    x, kernel, y = ((*arrays, blank_result(c, arrays[0]))[term] for term in found.terms)
    if found.terms[2] == 2:
        return convolve(x, kernel)
    if found.terms[1] == 2:
        return jax.linear_transpose(lambda k: convolve(x, k), kernel)(y)[0]
    return jax.linear_transpose(lambda z: convolve(z, kernel), x)(y)[0]
