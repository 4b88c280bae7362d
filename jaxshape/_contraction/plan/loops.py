"""Which label to loop over, and in what blocks, where a contraction is too large for one step."""

from typing import NamedTuple

from jaxshape._contraction.plan import shifts
from jaxshape._contraction.plan.scratch import built_cells, fits_built, room
from jaxshape._contraction.types import Contraction
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import DType

# On a CPU, a tap is worth a pass of its own if it has at least this many cells. Otherwise, the
# gradient of a depthwise 7x7 takes 2.6 times as long.
MANY_CELLS = 2**15
# Up to this many such passes are written out. In a loop, a 7x7 correlation is 1.6 times as slow.
MOST_UNROLLED = 8


class Loop(NamedTuple):
    """Take `block` values of `label` at a time."""

    label: int
    block: int
    unrolled: bool = False
    recomputed: bool = False  # JAX differentiates the loop itself, and must keep no block for that


def _loopable(c: Contraction) -> list[int]:
    return [label for label, size in enumerate(c.sizes) if not symbolic(size) and size > 1]


def _is_faster_built(c: Contraction) -> bool:
    """Whether the windows fit, and lie some cells apart, with channels to copy for each cell.

    By taps, the gradient of a depthwise 3x3 kernel by 2 takes twice as long.
    """
    for term, layout in enumerate(c.terms):
        is_strided = any(abs(c.step(term, line[0])) > 1 for line in c.windows(term))
        if is_strided and len(layout.running_along(len(layout.base) - 1)) == 1:
            return c.formula is None and fits_built(c)
    return False


def tap_by_tap(c: Contraction) -> Loop | None:
    """On a CPU, a product that is summed at once is fastest tap by tap, if each is much work."""
    taps = [label for label in _loopable(c) if label in c.taps]
    summed_at_once = c.elementwise and c.summed and not c.windows(-1)
    if not taps or not summed_at_once or shifts.products(c) is not None:
        return None
    if built_cells(c) < MANY_CELLS * c.count(c.taps) or _is_faster_built(c):
        return None
    size, innermost = c.sizes[taps[0]], len(c.taps) == 1
    if c.formula:  # written out, its program would grow with the window
        return Loop(taps[0], 1)
    if innermost and size > MOST_UNROLLED:
        return Loop(taps[0], MOST_UNROLLED)
    return Loop(taps[0], 1, unrolled=innermost)


def to_fit(c: Contraction, most_products: int) -> Loop | None:
    """A loop whose blocks fit the room, or take `most_products` shifts, unless all fits."""
    needed, loopable = built_cells(c), _loopable(c)
    if needed <= room(c) or not loopable:
        return None

    def left(label: int) -> int:
        return built_cells(c.resized(label, 1))

    taps = c.taps.intersection(loopable)
    label = min(taps) if taps else min(loopable, key=left)
    size = c.sizes[label]
    block = size * room(c) // needed
    if (products := shifts.products(c)) and label in shifts.unrolled(c):
        block = max(block, size * most_products // products)
    return Loop(label, min(max(block, 1), size - 1))


def _label_to_block(c: Contraction) -> int | None:
    """A label whose blocks shrink the built windows: if it can be, none that a product is over."""

    def cost(label: int) -> tuple[bool, bool]:
        in_vain = built_cells(c.resized(label, 1)) >= built_cells(c)
        # The gradient of a running product keeps it at every trip.
        keeps_results = c.reduction == "prod" and label in c.summed
        return in_vain, keeps_results

    return min(_loopable(c), key=cost, default=None)


def _unsplit_label(c: Contraction) -> int | None:
    """Where a mesh may split any label but a tap: a tap, or else the last of the others."""
    return max(_loopable(c), key=lambda label: (label in c.taps, label), default=None)


def to_build(c: Contraction, operand_dtype: DType, on_mesh: bool = False) -> tuple[Loop, ...]:
    """The nested loops, if any, that leave built windows of no more bytes than the arrays have."""
    *operand_cells, result_cells = map(c.cells, range(len(c.terms)))
    array_bytes = sum(operand_cells) * operand_dtype.itemsize + result_cells * c.dtype.itemsize
    built_dtype = operand_dtype if c.one_product else c.product_accumulator
    most_cells = array_bytes // built_dtype.itemsize
    next_label = _unsplit_label if on_mesh else _label_to_block
    loops = []
    while built_cells(c) > most_cells and (label := next_label(c)) is not None:
        # Half, since a loop also holds its result, and each block's copy of the operands.
        block = c.sizes[label] * (most_cells // 2) // built_cells(c)
        loops.append(Loop(label, max(block, 1)))
        c = c.resized(label, loops[-1].block)
    return tuple(loops)
