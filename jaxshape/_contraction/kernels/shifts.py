"""A contraction as one fused sum of shifted products.

With 3 taps, "nt,t->n" is `x[0:n] * k[0] + x[1:n+1] * k[1] + x[2:n+2] * k[2]`.

Where the result is the one with windows, as in "n,t->nt", no product is moved or scattered: the
operands are read at the mirrored shifts instead. With a step of 2, tap t of window n lands on cell
2n + t. So the result has two phases, which are summed apart and then interleaved:

    even cells    result[2i]     = y[i] * k[0] + y[i - 1] * k[2]
    odd cells     result[2i + 1] = y[i] * k[1]

A formula and its reduction may take the places of the product and the sum.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._contraction.kernels.terms import Term, monoid_of, value
from jaxshape._contraction.plan.shifts import MOST_PHASES, unrolled
from jaxshape._contraction.types import Contraction
from jaxshape._core.arrays import cut, iota, pad, where
from jaxshape._jax.fences import before_reads, end_pass
from jaxshape._strided.kernels import strided
from jaxshape._strided.types import Layout, Stride
from jaxshape._types.dims import Dim, Shape, ceil_div, replaced
from jaxshape._types.values import fixed

# With one running sum, a 7x7 grey dilation takes 1.7 times as long.
RUNNING_SUMS = 4


class _Product(NamedTuple):
    """The values `y` for one set of taps, which put position 0 at `shifts` in their phase."""

    shifts: Shape
    y: jax.Array


class _ResultAxis(NamedTuple):
    """An axis of the result, along which the position `label` runs by `step`."""

    label: int
    step: int
    length: Dim  # of each phase
    spare: Dim  # how much longer that is than the label, since taps shift it
    needs_mask: bool  # past the label's ends, unless only padding is multiplied there


def _has_own_axes(c: Contraction, label: int) -> bool:
    """Whether `label` has an axis to itself in each operand, so that past its ends lies padding."""
    for operand in range(len(c.terms) - 1):
        in_windows = any(label in line for line in c.windows(operand))
        if in_windows or label not in c.labels(operand):
            return False
    return True


def _result_axes(c: Contraction) -> list[_ResultAxis]:
    result, taps, axes = c.terms[-1], unrolled(c), []
    for along, cells in enumerate(result.base):
        label = next(k for k in result.running_along(along) if k not in taps)
        step = result.strides[label].steps[along]
        length = ceil_div(cells, step)
        spare = length - c.sizes[label]
        # With needless masks, the gradient of a correlation of 3 channels takes 1.7 times as long.
        is_zero = c.formula is None and _has_own_axes(c, label)
        axes.append(_ResultAxis(label, step, length, spare, spare != 0 and not is_zero))
    return axes


def _padded(c: Contraction, axes: Sequence[_ResultAxis], term: int, x: jax.Array) -> Term:
    """An operand, with room for every shift."""
    layout = c.terms[term]
    origin = list(layout.origin)
    for axis in axes:
        for along in layout.strides[axis.label].array_axes:
            room = axis.spare * abs(layout.strides[axis.label].steps[along])
            x = pad(x, along, room, room)
            origin[along] += room
    # Unless it is stored, the padding, and whatever made the operand, is fused into every product.
    reads = c.count(range(len(c.sizes))) / c.cells(term)
    x = end_pass(x) if any(axis.spare for axis in axes) else before_reads(x, reads)
    return Term(x, Layout(x.shape, layout.strides, tuple(origin)))


def _at(layout: Layout, values: dict[int, Dim]) -> Layout:
    """`layout`, from the cell where some labels have these `values`."""
    for label, count in values.items():
        layout = layout.advanced(layout.strides[label].steps, count)
    return layout


def _shifted(operand: Term, axes: Sequence[_ResultAxis], start: dict[int, Dim]) -> jax.Array:
    """The operand's cells for one phase of the result, from where its labels have `start`."""
    layout, strides = _at(operand.layout, start), []
    for axis in axes:
        stride = layout.strides[axis.label]
        strides.append(Stride(axis.length if stride.array_axes else 1, stride.steps))
    return strided.read(operand.array, layout.with_strides(strides))


def _interleaved(phases: list[jax.Array], steps: Sequence[int], shape: Sequence[int]) -> jax.Array:
    for axis, step in reversed(list(enumerate(steps))):
        groups = (jnp.stack(phases[k : k + step], axis + 1) for k in range(0, len(phases), step))
        phases = [cut(lax.collapse(y, axis, axis + 2), axis, 0, shape[axis]) for y in groups]
    return phases[0]


def _combined(c: Contraction, values: Sequence[jax.Array]) -> jax.Array:
    """The sum of `values`, as several running sums, so that no addition waits for the last."""
    combine = monoid_of(c).combine
    count = min(RUNNING_SUMS, len(values))
    return functools.reduce(
        combine, (functools.reduce(combine, values[k::count]) for k in range(count))
    )


def _phase_sum(
    c: Contraction, axes: Sequence[_ResultAxis], products: Sequence[_Product], zero: jax.Array
) -> jax.Array:
    """The sum of one phase's products, each only where its position is in range.

    An axis at a time, those with the same shifts on later axes are added, and share those masks.
    With a mask for each, a transposed 3x3x3 takes 1.7 times as long. A mask shows 0, since only a
    true sum has windows in its result.
    """
    for along, axis in enumerate(axes):
        if not axis.needs_mask:
            continue
        cell = iota(len(axes), along, axis.length) + zero
        groups: dict[Shape, list[jax.Array]] = {}
        for one in products:
            shift = one.shifts[along]
            in_range = (cell >= shift) & (cell < shift + c.sizes[axis.label])
            groups.setdefault(replaced(one.shifts, along, 0), []).append(where(in_range, one.y, 0))
        products = [_Product(shifts, _combined(c, ys)) for shifts, ys in groups.items()]
    return _combined(c, [one.y for one in products])


def run(c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, of tidy terms."""
    axes, labels = _result_axes(c), unrolled(c)
    steps, phase_shape = [axis.step for axis in axes], [axis.length for axis in axes]
    operands = [_padded(c, axes, term, x) for term, x in enumerate(arrays)]
    # Tied to the operands, or XLA would hoist every mask out of a loop and store it: 5 times the
    # scratch, for the gradient of a filter of 255.
    zero, _ = lax.optimization_barrier((jnp.int32(0), arrays))

    products: dict[Shape, list[_Product]] = {}  # by phase
    for values in itertools.product(*(range(c.sizes[label]) for label in labels)):
        taps = dict(zip(labels, values, strict=True))
        first_cell = list(map(fixed, _at(c.terms[-1], taps).origin))  # where position 0 lands
        shifts = tuple(map(operator.floordiv, first_cell, steps))
        start = taps | {axis.label: -shift for axis, shift in zip(axes, shifts, strict=True)}
        y = value(c, [_shifted(operand, axes, start) for operand in operands])
        phase = tuple(map(operator.mod, first_cell, steps))
        products.setdefault(phase, []).append(_Product(shifts, jnp.broadcast_to(y, phase_shape)))

    sums = {phase: _phase_sum(c, axes, of_phase, zero) for phase, of_phase in products.items()}
    if math.prod(steps) == 1:
        (total,) = sums.values()
        # A product of whole windows on several axes ends in a transpose. Unless its layout is
        # fixed, XLA:CPU makes that a pass of its own, and takes up to 1.9 times as long.
        ends_in_transpose = not labels and c.formula is None and len(c.taps) > 1
        return end_pass(total) if ends_in_transpose else total
    # Unless they are stored, 9 phases take 1.7 times as long, and phases along the innermost axis
    # 2 to 4 times. If they are, 4 phases with channels behind them take twice as long.
    if math.prod(steps) > MOST_PHASES or steps[-1] > 1:
        sums = {phase: end_pass(total) for phase, total in sums.items()}
    zeros = jnp.zeros_like(next(iter(sums.values())))
    every = itertools.product(*map(range, steps))
    phases = [sums.get(phase, zeros) for phase in every]
    return _interleaved(phases, steps, c.terms[-1].base)
