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


def _reading(c: Contraction, terms: tuple[int, int, int]) -> Roles | None:
    """The labels' roles, if `terms` can be a convolution's input, kernel and output."""
    x, kernel, y = (c.labels(term) for term in terms)
    # The kernel has one label of each window, and the output has the other.
    pairs = [line if line[1] in kernel else line[::-1] for line in c.windows(terms[0])]
    positions, taps = [position for position, _ in pairs], [tap for _, tap in pairs]
    shared = x & kernel | x & y | kernel & y
    lonely = {label for label, size in enumerate(c.sizes) if size != 1} - shared
    if lonely or not set(positions) <= y - kernel or not set(taps) <= kernel - y:
        return None
    rest = x - {*positions, *taps}
    return Roles(
        terms,
        positions,
        taps,
        batch=sorted(rest - kernel),
        groups=sorted(rest & kernel & y),
        inputs=sorted(rest - y),
        outputs=sorted((kernel & y) - x),
    )


def roles(c: Contraction) -> Roles | None:
    """How tidy terms make a convolution, if they do."""
    windowed = [term for term in range(len(c.terms)) if c.windows(term)]
    if len(c.terms) != 3 or len(windowed) != 1:
        return None
    (x,), lines = windowed, c.windows(windowed[0])
    if len(lines) > 3 or any(len(line) != 2 for line in lines):
        return None
    # Either other term can be the kernel. As a rule, it has the first window's shorter label.
    kernel, y = sorted({0, 1, 2} - {x}, key=lambda term: lines[0][1] not in c.labels(term))
    return _reading(c, (x, kernel, y))


def swapped(found: Roles) -> Roles:
    """The same sum, read with the kernel and the output in each other's places."""
    x, kernel, y = found.terms
    return found._replace(
        terms=(x, y, kernel),
        positions=found.taps,
        taps=found.positions,
        batch=found.inputs,
        inputs=found.batch,
    )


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
