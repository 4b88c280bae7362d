"""Which formulation runs a contraction. The rules look at its strides and sizes alone."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxshape._kernels.contraction import band, convolution, shifts
from jaxshape._kernels.contraction.terms import elementwise, subscripts
from jaxshape._types.contraction import Contraction, rough
from jaxshape._types.dims import ceil_div, symbolic

# So many products fuse into one loop that still compiles in a moment.
MOST_PRODUCTS = 64
# Windows may be built if they are at most so many times all the arrays, or have so few cells.
MOST_GROWTH, FEW_CELLS = 2, 2**12
# A tap with so many cells is worth a pass of its own, and so many passes are written out.
MANY_CELLS, MOST_UNROLLED = 2**15, 8


class Built(NamedTuple):
    """Build the windows."""


class Shifts(NamedTuple):
    """Add shifted products."""


class Loop(NamedTuple):
    """Take `block` values of `label` at a time."""

    label: int
    block: int
    unrolled: bool = False


def scratch(c: Contraction) -> int:
    """The most cells that building the windows would hold in one array."""
    operands = range(len(c.terms) - 1)
    largest = max(c.count(c.labels(term)) for term in range(len(c.terms)))
    if len(operands) < 3:
        return largest
    shapes = (tuple(c.count([k]) for k in sorted(c.labels(term))) for term in operands)
    _, path = jnp.einsum_path(
        subscripts(c), *(jax.ShapeDtypeStruct(s, jnp.float32) for s in shapes)
    )
    return max(largest, int(path.largest_intermediate))


def _room(c: Contraction) -> int:
    return max(MOST_GROWTH * sum(math.prod(map(rough, term.base)) for term in c.terms), FEW_CELLS)


def _even(size: int, most: int) -> int:
    """A block of at most `most`, that leaves none of `size` over if a large one can."""
    return next(
        (n for n in range(most, most // 2, -1) if size % n == 0),
        ceil_div(size, ceil_div(size, most)),
    )


def choose(
    c: Contraction, cpu: bool, floats: bool, finite: bool
) -> Built | Shifts | Loop | band.Band | convolution.Roles:
    """The formulation for tidy terms. Two multiply cells by added zeros, so they must be `finite`."""
    taps, fixed, (needs, room) = c.taps, shifts.unrolled(c), (scratch(c), _room(c))
    roles = convolution.roles(c) if floats else None
    if (
        roles
        and (finite or roles.terms[0] != 2)
        and not symbolic(*(c.sizes[k] for k in roles.groups + roles.taps))
    ):
        if not cpu or (not roles.groups and c.count(roles.inputs + roles.outputs) >= 8):
            return roles
    # Shifts suit a sum over taps, and perhaps a very few channels.
    static = not symbolic(*(c.sizes[k] for k in fixed))
    shiftable = (
        taps
        and static
        and c.count(set(fixed) - taps) <= 4
        and all(line[0] not in fixed for line in c.windows(-1))
    )
    phases = math.prod(sum(c.terms[-1].axes[line[0]].steps) for line in c.windows(-1))
    shiftable = shiftable and phases <= 16
    if shiftable and c.count(fixed) <= MOST_PRODUCTS:
        return Shifts()
    found = band.find(c) if floats else None
    if (
        found
        and (finite or found.diagonals == 2)
        and found.channels >= 8
        and c.sizes[found.tap] >= (24 if cpu else 3)
    ):
        return found
    free = [k for k, size in enumerate(c.sizes) if not symbolic(size) and size > 1]
    loops = [k for k in free if k in taps] or free
    # A product that is summed at once runs fastest a tap at a time, if that is enough work.
    by_taps = (
        cpu and taps and elementwise(c) and not shiftable and needs >= MANY_CELLS * c.count(taps)
    )
    if by_taps and loops[0] in taps:
        size, last = c.sizes[loops[0]], len(taps) == 1
        return Loop(
            loops[0],
            _even(size, MOST_UNROLLED) if last and size > MOST_UNROLLED else 1,
            last and size <= MOST_UNROLLED,
        )
    if needs <= room or not loops:
        return Built()
    label = min(
        loops,
        key=lambda k: (
            (scratch(c.resized(k, 1)) >= needs, k) if taps else (scratch(c.resized(k, 1)), k)
        ),
    )
    size = c.sizes[label]
    block = size * room // needs // 4  # a pass holds their product too, and its input
    if shiftable and label in fixed:
        block = max(block, size * MOST_PRODUCTS // c.count(fixed))
    return Loop(label, _even(size, min(max(block, 1), size - 1)))
