"""Reducing some labels of a view: each is a sliding reduction of the array, along its line.

A position of 5 by 2 with a tap of 3 by 1 is reduced over the tap by 5 windows of 3, a step of 2
apart. Over the position, it is by 3 windows of 5, with a dilation of 2.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp

from jaxshape._contraction.plan.choice import MOST_PRODUCTS
from jaxshape._contraction.types import Labels
from jaxshape._core.blocks import equal_blocks
from jaxshape._core.call import Call
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._rolling.types import Statistic
from jaxshape._strided.plan import recipes
from jaxshape._strided.plan.lines import Line, backward_labels, bounding_box, has_lines, lines_of
from jaxshape._strided.plan.recipes import Recipe
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes, ceil_div, rough, symbolic
from jaxshape._types.dtypes import DType, accumulator, is_inexact
from jaxshape._views.plan import sharing
from jaxshape._views.plan.normal_form import NormalForm, cells_read
from jaxshape._views.plan.parts import Parting
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import Expression

# A formula that costs more, as a division or a function does, must not join the loop that pads it,
# which XLA:CPU may then not vectorise: the sums of a tanh take 3 times as long. If a statistic
# `compares_reads`, a barrier keeps the two apart. If not, padding of the innermost axis goes first.
MOST_COST_IN_PAD = 9
# A reduction that would pass the bound on scratch goes in so many blocks. In one, a masked variance
# of 1,001 in bfloat16 takes 7 times its arrays. With fewer results than this, all that it keeps
# fits the 16 MiB that any call may take.
_BLOCKS, _LEAST_RESULTS_IN_BLOCKS = 8, 2**19


def reduced_labels(call: Call, how: Statistic, axis: object, dtype: DType, masked: bool) -> Axes:
    """The labels that a view of `dtype` is reduced over, in order."""
    arg, reducer = call.arg("axis", axis), how.reducer
    labels = range(call.rank) if axis is None else sorted(arg.distinct_axes(call.rank))
    cells = math.prod(call.shape[label] for label in labels)
    if reducer.picks_cell and cells == 0:
        raise arg.error(f"includes an empty axis, which has no {reducer.name}")
    counts_cells = reducer.counts or reducer.sorts or (masked and reducer.empty is not None)
    if counts_cells or reducer.gives_places:
        arg.check_fits(cells if counts_cells else cells - 1)
    if reducer.sorts and symbolic(cells):
        raise arg.error(f"includes an axis of symbolic length; a {reducer.name} needs a fixed one")
    if reducer.sorts and jnp.issubdtype(dtype, jnp.complexfloating):  # a place needs no reals here
        raise call.error(f"needs real numbers, not {dtype}", TypeError)
    call.result(tuple(size for label, size in enumerate(call.shape) if label not in labels))
    return tuple(labels)


class ReductionPlan(NamedTuple):
    """The steps `before` the windows of `geometry` are reduced, and those `after`."""

    before: Recipe
    geometry: Geometry
    after: Recipe


def _take_out(lines: list[Line], number: int) -> Axis:
    """Take a label out of its line, and return the windows that reduce it."""
    ((axis, line, tap),) = (
        (axis, line, label)
        for axis, line in enumerate(lines)
        for label in line.labels
        if label.number == number
    )
    rest = Line(tuple(label for label in line.labels if label != tap))
    # The labels that are left read only every so many windows. If none is left, there is one.
    step = math.gcd(*(label.step for label in rest.labels)) or tap.size * tap.step
    lines[axis] = rest.in_units_of(step)
    return Axis(
        axis, line.extent, count=lines[axis].extent, size=tap.size, step=step, dilation=tap.step
    )


def plan(how: Statistic, reduced: Axes, layout: Layout) -> ReductionPlan | None:
    """How to reduce a `layout` that has lines over the labels `reduced`, if that can slide."""
    if symbolic(*(layout.shape[label] for label in reduced)):
        return None
    before = Recipe(layout.base)
    backward = set(backward_labels(layout))
    lines = lines_of(layout)
    # Blocks that touch stay windows, unless their positions are reduced: as rows, a logsumexp takes
    # three times as long.
    positions = [line.labels[0].number for line in lines if len(line.labels) == 2]
    lines = recipes.factor(before, lines, keeps_pairs=set(reduced).isdisjoint(positions))
    for axis, line in enumerate(lines):
        numbers = {label.number for label in line.labels}
        taps = numbers.intersection(reduced)
        # Windows that run forward ignore the cells after the last one. Slicing costs a copy.
        if not taps or numbers & backward:
            before.slice(axis, 0, line.extent)
        if how.reducer.picks_cell and taps & backward:  # so that a tie goes to the first cell
            before.reverse([axis])
            backward ^= numbers
    if how.reducer.picks_cell and backward.intersection(reduced):  # two taps run against each other
        return None

    # Labels that are only broadcast repeat the one cell of a new axis. That it is there even with
    # none is the workaround `partitioner_mistakes_strides`, for every release. If it came last, a
    # CPU would take 5 times as long over blocks of integers.
    before.broadcast((1, *before.shape), range(1, 1 + len(lines)))
    lines.insert(0, Line(()))

    def windows_of(label: int) -> Axis:
        if layout.strides[label].array_axes:
            return _take_out(lines, label)
        return Axis(0, length=1, count=1, repeats=(layout.shape[label] - 1, 0))

    innermost_first = list(map(windows_of, reversed(reduced))) or [Axis(0, length=1, count=1)]
    geometry = Geometry(tuple(reversed(innermost_first)))
    if how.reducer.sorts and geometry.repeats_cells:
        return None

    after = Recipe(tuple(line.extent for line in lines))
    labels = recipes.build(after, lines)
    kept = [label for label in range(len(layout.strides)) if label not in reduced]
    after.broadcast(layout.picking(kept).shape, [kept.index(label) for label in labels])
    after.reverse([kept.index(label) for label in kept if label in backward])
    return ReductionPlan(before, geometry, after)


def slides(how: Statistic, reduced: Axes, layouts: Sequence[Layout], shows_operand: bool) -> bool:
    """Whether operands that have `layouts` are reduced by sliding: if they can be, and it pays."""
    flat = [replace(one, origin=(0,) * len(one.base)).without_diagonals() for one in layouts]
    if any(one.is_empty or not has_lines(one) for one in flat):
        return False
    layouts = [bounding_box(one).inside for one in flat]  # so it does not matter where they start
    shared = sharing.shared(layouts)
    reading = layouts[0] if shows_operand else shared.reading
    if not shared.shows(layouts) or not plan(how, reduced, reading):
        return False
    lines = (one.running_along(along) for one in layouts for along in range(len(one.base)))
    has_windows = shared.reading.crowded or any(len(line) > 1 for line in lines)
    if not has_windows:  # A fused pass is faster, but a bare view's mean takes 3 times as long.
        return shows_operand and how.reducer.is_linear
    # The formula is stored for each shared cell. Those of an outer product would be far too many.
    result = [size for label, size in enumerate(layouts[0].shape) if label not in reduced]
    held = sum(math.prod(map(rough, shape)) for shape in (result, *(one.base for one in layouts)))
    return math.prod(map(rough, shared.reading.base)) <= 2 * held


def blocks_to_fit(how: Statistic, labels: Labels, dtype: DType, is_masked: bool) -> Parting | None:
    """Blocks of the result, if cells that cannot slide would pass the manual's bound on a CPU."""
    if symbolic(*labels.sizes) or math.prod(labels.result_shape) < _LEAST_RESULTS_IN_BLOCKS:
        return None
    # Each of these may double the scratch, and the bound has room for one.
    is_widened = accumulator(dtype) != dtype
    is_masked_variance = is_masked and "ddof" in how.reducer.options
    loops_over_taps = math.prod(labels.sizes[k] for k in labels.reduced) > MOST_PRODUCTS
    if [is_widened, is_masked_variance, loops_over_taps].count(True) < 2:
        return None
    length, label = max((labels.sizes[k], k) for k in labels.result)
    return Parting(label, equal_blocks(length, ceil_div(length, _BLOCKS)))


def _reads_padding(axis: Axis, line: Line) -> bool:
    low, _ = axis.pad
    return bool(line.start < low or line.start + line.extent > low + axis.kept)


def as_steady(own: NormalForm, form: NormalForm) -> Layout | None:
    """`own` on the axes of the array of `form`, if it does not vary over its windows or padding.

    Gains of (6, 1, 1), beside windows of the rows of a (6, 100) array, are laid out as (6, 1).
    """
    padded = [axis.array_axis for axis in form.padding]
    strides = [own.layout.still(1)] * len(form.shape)
    for along in range(len(form.shape)):
        label = None if along in padded else form.layout.label_of_whole(along)
        if label is not None and own.layout.strides[label].array_axes:
            strides[along] = own.layout.strides[label]
    steady = own.layout.with_strides(strides)
    has_every_label = math.prod(steady.shape) == math.prod(own.layout.without_broadcasts().shape)
    return steady if has_every_label and not own.padding else None


def form_of_all(forms: Sequence[NormalForm], is_slow_in_pad: bool) -> NormalForm | None:
    """The form of all windows, if a formula is best done on the whole of its array.

    That is then the very program of `reduce_windows`. Otherwise, a tail is cut off first, and the
    deviations of a tanh of 16 channels take 3 times as long.
    """
    if any(symbolic(*form.shape, *form.layout.shape) for form in forms):
        return None
    form = max(forms, key=lambda one: math.prod(one.layout.base))
    others = (one for one in forms if (one.padding, one.layout) != (form.padding, form.layout))
    if not all(as_steady(other, form) for other in others):
        return None
    lines = lines_of(form.layout)
    # Padding copies all that the windows span, so with any, it is too late to skip their gaps.
    needed = math.prod(line.extent for line in lines) if form.padding else cells_read(form.layout)
    needs_most = 2 * needed >= math.prod(form.layout.base)
    shows_fill = all(_reads_padding(axis, lines[axis.array_axis]) for axis in form.padding)
    fills_innermost = len(form.shape) - 1 in [a.array_axis for a in form.padding if not a.copies]
    return form if needs_most and shows_fill and not (fills_innermost and is_slow_in_pad) else None


def factors(how: Statistic, reduced: Axes, expression: Expression) -> list[Viewed] | None:
    """The factors of a sum that `einsum` does best: of one product of floats that cannot slide."""
    if len(expression.operations) != 1 or not expression.operations[0].is_product:
        return None
    (product,) = expression.operations
    pair = [expression.operands[ref.number] for ref in product.inputs]
    are_floats = is_inexact(product.type.dtype)
    if not are_floats or any(chain.x.dtype != product.type.dtype for chain in pair):
        return None
    layouts = [chain.layout for chain in pair]
    return None if slides(how, reduced, layouts, shows_operand=False) else pair
