"""A contraction as one product and one sum over windows that are never stored.

XLA:GPU fuses the gathers that make the windows, their product and its sum into a single kernel,
which works out each cell's place as it goes. Where the result has windows, the sum is an
overlap-add, which fuses in the same way. It suits any work that is no matrix product.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import Monoid, along
from jaxshape._kernels.contraction import terms
from jaxshape._kernels.windows import skew
from jaxshape._kernels.windows.overlap import overlap
from jaxshape._types.contraction import Contraction, rough
from jaxshape._types.dims import Shape, symbolic
from jaxshape._types.dtypes import cast
from jaxshape._types.geometry import Axis, Geometry

# An operand whose cells are each read so often is worth storing in its own narrow dtype.
MANY_READS = 4
# So many channels are added one by one, since XLA's reduction needs 32 to fill a warp. That pays
# for arrays of so many cells, whose transposed copies would crowd an H100's cache.
MOST_PLANES, LARGE_ARRAY = 31, 2**22


def _lines(c: Contraction) -> list[list[int]]:
    """The labels along each axis of the result: a position, and then any taps."""
    result = c.terms[-1]
    lines = (result.running_along(axis) for axis in range(len(result.base)))
    return [result.longest_first(line) for line in lines]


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
    one_tap = all(len(line) == 2 and not symbolic(c.sizes[line[1]]) for line in c.windows(-1))
    return one_tap and c.summed <= c.held and skew.suits(_result_windows(c))


def _kept_narrow(target: Target, x: jax.Array) -> jax.Array:
    """`x`, stored as it is. XLA would widen it first, and then read twice the bytes at each tap."""
    if not target.local:
        return lax.optimization_barrier(x)
    # Flat, it also keeps the order of its axes, so that no transpose follows the widening.
    return lax.optimization_barrier(x.ravel()).reshape(x.shape)


def _read_again(c: Contraction, term: int) -> bool:
    """Whether an operand has no windows, yet each of its cells is in many products."""
    others = set(range(len(c.sizes))) - c.labels(term)
    return not c.windows(term) and c.count(others) >= MANY_READS


def _sums_planes(c: Contraction) -> bool:
    """Whether it sums a few channels that lie apart, which XLA would transpose to reduce."""
    if c.windows(-1) or c.summed & c.taps or symbolic(*(c.sizes[label] for label in c.summed)):
        return False
    operands = c.terms[:-1]
    innermost = {label for term in operands for label in term.running_along(len(term.base) - 1)}
    return c.count(c.summed) <= MOST_PLANES and not c.summed & innermost


def _added_planes(factors: Sequence[jax.Array], shape: Shape, kept: int) -> jax.Array:
    """The product of `factors`, of `shape`, summed term by term over all but `kept` axes."""
    spread = [jnp.broadcast_to(y, (*y.shape[:kept], *shape[kept:])) for y in factors]
    planes = (
        functools.reduce(jnp.multiply, (y[(..., *index)] for y in spread))
        for index in np.ndindex(*shape[kept:])
    )
    return jnp.broadcast_to(functools.reduce(lax.add, planes), shape[:kept])


def run(target: Target, c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, of tidy terms that it `suits`."""
    backward = [label for label, axis in enumerate(c.terms[-1].axes) if sum(axis.steps) < 0]
    c = c.with_terms(term.flipped(backward) for term in c.terms)
    # The product's axes: the result's, the taps of its windows, and the labels to sum.
    lines = _lines(c)
    kept = [line[0] for line in lines] + [tap for line in lines for tap in line[1:]]
    order = kept + sorted(c.summed)
    shape = tuple(c.sizes[label] for label in order)

    # Planes are read with no transpose, so need no narrow copy, even if too small to add apart.
    planes, factors = _sums_planes(c), []
    for term, cells in enumerate(terms.windows_of(c, arrays)):
        cells = along(cells, len(order), [order.index(label) for label in sorted(c.labels(term))])
        if cells.dtype != c.product_accumulator and _read_again(c, term) and not planes:
            cells = _kept_narrow(target, cells)
        factors.append(cast(cells, c.product_accumulator))
    if planes and all(rough(math.prod(x.shape)) >= LARGE_ARRAY for x in arrays):
        return cast(_added_planes(factors, shape, len(kept)), c.dtype)

    product = jnp.broadcast_to(functools.reduce(jnp.multiply, factors), shape)
    summed = range(len(kept), len(order))
    add = Monoid(lax.add, 0)  # not from -0.0: `add_einsum` relies on +0.0 between the windows
    if not c.windows(-1):
        total = lax.reduce_sum(product, summed)
    elif summed:
        total = skew.overlap(product, _result_windows(c), add, summed)
    else:
        total = overlap(target, product, _result_windows(c), add)
    return cast(total, c.dtype)
