"""Which formulation runs a contraction. The rules look at its strides, dtypes and target."""

import math
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxshape._jax.target import Target
from jaxshape._kernels.contraction import band, convolution, fused, pairs, shifts
from jaxshape._kernels.contraction.terms import subscripts
from jaxshape._types.contraction import Contraction
from jaxshape._types.dims import ceil_div, symbolic

# So many products fuse into one loop that still compiles in a moment.
MOST_PRODUCTS = 64
# So few are faster in that one loop than in two steps with an array between.
FEW_PRODUCTS = 9
# Windows may be built if they are at most so many times all the arrays, or have so few cells.
MOST_GROWTH, FEW_CELLS = 2, 2**12
# A tap with so many cells is worth a pass of its own, and so many passes are written out.
MANY_CELLS, MOST_UNROLLED = 2**15, 8
# A GPU's library has depthwise convolutions, which need so many channels to fill a warp.
DEPTHWISE_CHANNELS = 32


class Built(NamedTuple):
    """Build the windows."""


class Fused(NamedTuple):
    """Leave it to the compiler not to build the windows."""


class Shifts(NamedTuple):
    """Add shifted products."""


class Loop(NamedTuple):
    """Take `block` values of `label` at a time."""

    label: int
    block: int
    unrolled: bool = False


class BuiltInBlocks(NamedTuple):
    """Build the windows of one block at a time. Each of `loops` is inside the one before."""

    loops: tuple[Loop, ...]


Formulation: TypeAlias = (
    Built | BuiltInBlocks | Fused | Shifts | Loop | pairs.Pair | band.Band | convolution.Roles
)


def scratch(c: Contraction) -> int:
    """The most cells that building the windows would hold in one array."""
    operands = range(len(c.terms) - 1)
    largest = max(c.count(c.labels(term)) for term in range(len(c.terms)))
    if len(operands) < 3:
        return largest
    shapes = (tuple(c.count([k]) for k in sorted(c.labels(term))) for term in operands)
    arrays: list[Any] = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    _, path = jnp.einsum_path(subscripts(c), *arrays)
    return max(largest, int(path.largest_intermediate))


def _room(c: Contraction) -> int:
    return max(MOST_GROWTH * sum(map(c.cells, range(len(c.terms)))), FEW_CELLS)


def fits_built(c: Contraction) -> bool:
    """Whether building the windows, and any products between, keeps to the bound on scratch."""
    return scratch(c) <= _room(c)


def _even(size: int, most: int) -> int:
    """A block of at most `most`, that leaves none of `size` over if a large one can."""
    return next(
        (n for n in range(most, most // 2, -1) if size % n == 0),
        ceil_div(size, ceil_div(size, most)),
    )


def _phases(c: Contraction) -> int:
    """How many ways the steps of the result's windows interleave its cells."""
    return math.prod(sum(c.terms[-1].axes[line[0]].steps) for line in c.windows(-1))


def _has_images_as_kernel(c: Contraction, roles: convolution.Roles) -> bool:
    """Whether the filter, being longer than the images, was taken for the output.

    XLA:GPU would then store the padded images, which are mostly padding.
    """
    x, kernel, y = map(c.cells, roles.terms)
    return y < kernel and x > 3 * (kernel + y)


def _convolution(c: Contraction, target: Target, finite: bool) -> convolution.Roles | None:
    roles = convolution.roles(c)
    if roles and target.gpu and _has_images_as_kernel(c, roles):
        roles = convolution.swapped(roles)
    if not roles or symbolic(*(c.sizes[k] for k in roles.groups + roles.taps)):
        return None
    # XLA:CPU's is only fast as a wide matrix product, and multiplies all the zeros of a long step.
    phases = math.prod(sum(c.terms[roles.terms[0]].axes[k].steps) for k in roles.positions)
    large, deep = not fits_built(c), c.count(roles.inputs) >= 8
    wide = (deep or large) if c.count(roles.outputs) >= 8 else (deep and large and phases == 1)
    fast = not target.cpu or (wide and not roles.groups and _phases(c) <= 16)
    return roles if fast and (finite or roles.terms[0] != 2) else None


def _band(c: Contraction, cpu: bool, finite: bool) -> band.Band | None:
    found = band.find(c)
    if found and found.channels >= 8 and c.sizes[found.tap] >= (24 if cpu else 3):
        return found if finite or found.diagonals == 2 else None
    return None


def _shiftable(c: Contraction) -> bool:
    """Whether it is a sum over taps, and perhaps over a very few channels."""
    fixed = shifts.unrolled(c)
    if not c.taps or symbolic(*(c.sizes[k] for k in fixed)) or _phases(c) > 4:
        return False
    return c.count(set(fixed) - c.taps) <= 4 and all(line[0] not in fixed for line in c.windows(-1))


def _loop(c: Contraction, cpu: bool) -> Loop | None:
    taps, needs, room = c.taps, scratch(c), _room(c)
    free = [k for k, size in enumerate(c.sizes) if not symbolic(size) and size > 1]
    loops, fixed = [k for k in free if k in taps], shifts.unrolled(c) if _shiftable(c) else []
    # A product that is summed at once runs fastest a tap at a time, if that is enough work.
    reduces = c.elementwise and c.summed and not fixed and not c.windows(-1)
    if cpu and loops and reduces and needs >= max(MANY_CELLS * c.count(taps), 0.6 * room):
        size, last = c.sizes[loops[0]], len(taps) == 1
        if last and size > MOST_UNROLLED:
            return Loop(loops[0], _even(size, MOST_UNROLLED))
        return Loop(loops[0], 1, unrolled=last)
    if needs <= room or not free:
        return None
    after = {k: scratch(c.resized(k, 1)) for k in loops or free}
    label = min(after, key=lambda k: after[k] >= needs if loops else after[k])
    size = c.sizes[label]
    block = size * room // needs // 4  # a pass holds their product too, and its input
    if label in fixed:
        block = max(block, size * MOST_PRODUCTS // c.count(fixed))
    return Loop(label, _even(size, min(max(block, 1), size - 1)))


def _label_to_split(c: Contraction) -> int | None:
    """The label whose blocks shrink the built windows, and go through the fewest cells again."""
    terms = range(len(c.terms))

    def cost(label: int) -> tuple[bool, int, int]:
        in_vain = scratch(c.resized(label, 1)) >= scratch(c)
        repeated = sum(c.cells(term) for term in terms if label not in c.labels(term))
        # The blocks of a leading axis are contiguous.
        place = sum(sum(c.terms[term].axes[label].moved) for term in terms)
        return in_vain, repeated, place

    free = [label for label, size in enumerate(c.sizes) if not symbolic(size) and size > 1]
    return min(free, key=cost, default=None)


def _in_blocks(c: Contraction, operand_dtype: Any) -> BuiltInBlocks:
    """The loops, if any, that leave built windows of no more bytes than the arrays have."""
    *operand_cells, result_cells = map(c.cells, range(len(c.terms)))
    room = sum(operand_cells) * operand_dtype.itemsize + result_cells * c.dtype.itemsize
    built_dtype = operand_dtype if c.one_product else c.product_accumulator
    most_cells = max(room // built_dtype.itemsize, FEW_CELLS)
    loops = []
    while scratch(c) > most_cells and (label := _label_to_split(c)) is not None:
        size = c.sizes[label]
        # Half the room, since a loop also holds its result, and each block's copy of the operands.
        block = _even(size, max(size * most_cells // scratch(c) // 2, 1))
        loops.append(Loop(label, block))
        c = c.resized(label, block)
    return BuiltInBlocks(tuple(loops))


def _on_gpu(
    c: Contraction, roles: convolution.Roles | None, operand_dtype: Any, finite: bool
) -> Formulation:
    """A library's convolution, or else one fused kernel, or else matrix products of built windows.

    Windows too large to build are looped over.
    """
    fuses = fused.suits(c)
    if roles and c.elementwise and fuses:
        # A transposed convolution would need a conditional, which makes the host wait.
        depthwise = c.count(roles.groups) >= DEPTHWISE_CHANNELS and not c.windows(-1)
        return roles if depthwise else Fused()
    if roles:
        return roles
    # A sum that is not `finite` is the fallback for a NaN in `op.py`, which almost never runs. Its
    # scratch is always set aside, so it had better be small than fast.
    if fuses and (c.elementwise or not finite):
        return Fused()
    return _in_blocks(c, operand_dtype)


def choose(c: Contraction, target: Target, operand_dtype: Any, finite: bool) -> Formulation:
    """The formulation for tidy terms.

    A band and a transposed convolution multiply cells by added zeros, so those must be `finite`.
    """
    few_shifts = _shiftable(c) and c.count(shifts.unrolled(c)) <= FEW_PRODUCTS
    if (target.gpu or not few_shifts) and (pair := pairs.find(c, _room(c))):
        return pair
    floats = jnp.issubdtype(operand_dtype, jnp.floating)
    # XLA widens the operands of a convolution of 8 bits, or of one with a wider result.
    convolves = floats and operand_dtype == c.dtype and operand_dtype.itemsize > 1
    roles = _convolution(c, target, finite) if convolves else None
    if target.gpu:
        return _on_gpu(c, roles, operand_dtype, finite)
    if roles:
        return roles
    if _shiftable(c) and c.count(shifts.unrolled(c)) <= MOST_PRODUCTS:
        return Shifts()
    if floats and (found := _band(c, target.cpu, finite)):
        # Its blocks are several times the diagonals, so it takes any other taps one at a time.
        others = c.taps - {found.position, found.tap}
        if not others:
            return found
        if not symbolic(c.sizes[min(others)]):
            return Loop(min(others), 1)
    return _loop(c, target.cpu) or Built()
