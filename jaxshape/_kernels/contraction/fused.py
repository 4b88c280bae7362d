"""A contraction as one product and one sum over windows that are never stored.

XLA:GPU fuses the gathers that make the windows, their product and its sum into a single kernel,
which works out each cell's place as it goes. Where the result has windows, the sum is an
overlap-add, which fuses in the same way. It suits any work that is no matrix product.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.target import Target
from jaxshape._kernels import skew
from jaxshape._kernels.arrays import along, monoid
from jaxshape._kernels.contraction import terms
from jaxshape._kernels.overlap import overlap
from jaxshape._types.contraction import Contraction
from jaxshape._types.dtypes import cast
from jaxshape._types.geometry import Axis, Geometry


def _lines(c: Contraction) -> list[list[int]]:
    """The labels along each axis of the result: a position, and then any taps."""
    result = c.terms[-1]
    lines = (result.running_along(axis) for axis in range(len(result.base)))
    return [sorted(line, key=lambda label: -c.count([label])) for line in lines]


def _result_windows(c: Contraction) -> Geometry:
    """The result's windows, with their own axes after the result's."""
    result, axes = c.terms[-1], []
    for axis, line in enumerate(_lines(c)):
        if len(line) == 2:
            position, tap = (result.axes[label] for label in line)
            step, dilation = abs(position.steps[axis]), abs(tap.steps[axis])
            axes.append(Axis(axis, result.base[axis], position.size, tap.size, step, dilation))
    return Geometry(tuple(axes), len(result.base))


def suits(c: Contraction) -> bool:
    """Whether tidy terms are sure to fuse, so that the scratch does not grow with the windows."""
    one_tap = all(len(line) == 2 for line in c.windows(-1))
    return one_tap and c.summed <= c.held and skew.suits(_result_windows(c))


def run(target: Target, c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, of tidy terms that it `suits`."""
    backward = [label for label, axis in enumerate(c.terms[-1].axes) if sum(axis.steps) < 0]
    c = c.with_terms(term.flipped(backward) for term in c.terms)
    # The product's axes: the result's, the taps of its windows, and the labels to sum.
    lines = _lines(c)
    kept = [line[0] for line in lines] + [tap for line in lines for tap in line[1:]]
    order = kept + sorted(c.summed)

    factors = []
    for term, windows in enumerate(terms.windows_of(c, arrays)):
        places = [order.index(label) for label in sorted(c.labels(term))]
        factors.append(cast(along(windows, len(order), places), c.accumulator))
    product = functools.reduce(jnp.multiply, factors)
    product = jnp.broadcast_to(product, [c.sizes[label] for label in order])

    summed = range(len(kept), len(order))
    add = monoid("sum", product.dtype)
    if not c.windows(-1):
        total = lax.reduce_sum(product, summed)
    elif summed:
        total = skew.overlap(product, _result_windows(c), add, summed)
    else:
        total = overlap(target, product, _result_windows(c), add)
    return cast(total, c.dtype)
