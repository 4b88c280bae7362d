"""Rules of a view's own steps: each turns its last stage into another, and touches no data.

On 10 cells, `[2::2]` has 4 by 2 from 2. Windows of 3 on that are a position of 2 by 2, and a tap of
3 by 2.
"""

import math
from dataclasses import replace

from jaxshape._core.call import Arg, Call
from jaxshape._geometry.types import Geometry
from jaxshape._slices.plan import Located
from jaxshape._strided.types import Layout, Stride, row_major
from jaxshape._types.dims import Axes, Dim, Shape, at_least, broadcasts
from jaxshape._types.values import Fill, fixed
from jaxshape._views.plan.stages import padded
from jaxshape._views.types.chain import Pick, Stage, Viewed
from jaxshape._views.types.expression import Expression


def unfolded(stage: Stage, geometry: Geometry, fill: Fill = None) -> list[Stage]:
    """The stages that take the place of `stage` to show its windows: two, if they are padded."""
    layout, axes = stage.layout, []
    for axis in geometry.axes:  # a crop is only a slice
        layout = layout.sliced(axis.array_axis, axis.crop[0], axis.kept)
        sparse = axis.sparse and axis.pad != (0, 0)
        axes.append(replace(axis, length=axis.kept, crop=(0, 0), sparse=sparse))
    stages = [replace(stage, layout=layout)]
    if padding := [axis for axis in axes if axis.pad != (0, 0)]:
        stages = padded(replace(stages[0], fill=fill), padding)

    labels, taps = list(stages[-1].layout.strides), []
    for axis in (axis.after_padding() for axis in axes):
        cells = labels[axis.array_axis]
        labels[axis.array_axis] = cells.scaled(axis.count, axis.step)
        taps.append(cells.scaled(axis.size, axis.dilation))
    labels[geometry.taps_at : geometry.taps_at] = taps
    stages[-1] = replace(stages[-1], layout=stages[-1].layout.with_strides(labels))
    return stages


def unfolded_operand(stage: Stage, geometry: Geometry) -> list[Stage]:
    """As `unfolded`, for an operand of a computed view, whose constant padding is never used.

    So a label that only broadcasts needs no padding made. It just grows.
    """
    strides, axes = list(stage.layout.strides), []
    for axis in geometry.axes:
        if not strides[axis.array_axis].array_axes and axis.kept != 0:
            axis = axis.after_padding()
            strides[axis.array_axis] = stage.layout.still(axis.length)
        axes.append(axis)
    grown = replace(stage, layout=stage.layout.with_strides(strides))
    return unfolded(grown, replace(geometry, axes=tuple(axes)))


def narrowed(stage: Stage, located: Located) -> Stage:
    """`stage` with only a span of one label."""
    span, layout = located.span, stage.layout
    if span.mode is None and located.start is not None:
        return replace(stage, layout=layout.sliced(span.axis, located.start, span.length))
    pick = Pick(span, layout.strides[span.axis].steps, located.start)
    return replace(
        stage, layout=layout.sliced(span.axis, 0, span.length), picks=(*stage.picks, pick)
    )


def selected(stage: Stage, located: Located) -> Stage:
    """As `narrowed`, for a span of one cell, whose label is dropped."""
    stage = narrowed(stage, located)
    return replace(stage, layout=squeezed(stage.layout, (located.span.axis,)))


def squeezed(layout: Layout, labels: Axes) -> Layout:
    """`layout` without `labels`, which have a size of 1."""
    return layout.picking(label for label in range(len(layout.strides)) if label not in labels)


def expanded(layout: Layout, labels: Axes) -> Layout:
    """`layout` with new `labels`, which are in order, of size 1."""
    strides = list(layout.strides)
    for label in labels:
        strides.insert(label, layout.still(1))
    return layout.with_strides(strides)


def first_length(call: Call) -> Dim:
    """What `len` gives."""
    if not call.shape:
        raise call.error("a view with no axes has no length", TypeError)
    return call.shape[0]


def broadcast_shape(call: Call, shape: object) -> Shape:
    """`shape`, to which the view must broadcast."""
    arg = call.arg("shape", shape)
    sizes = call.result(arg.sizes())
    if not broadcasts(call.shape, sizes):
        raise arg.error("is not a shape that the view broadcasts to")
    return sizes


def broadcast(layout: Layout, sizes: Shape) -> Layout:
    """`layout`, broadcast to `sizes`."""
    layout = expanded(layout, tuple(range(len(sizes) - len(layout.strides))))
    pairs = zip(layout.strides, sizes, strict=True)
    return layout.with_strides(
        [stride if stride.size == n else layout.still(n) for stride, n in pairs]
    )


def _new_shape(arg: Arg) -> Shape:
    total, sizes = math.prod(arg.call.shape), arg.integers(symbols=True)
    known = math.prod(n for n in sizes if n != -1)
    if sizes.count(-1) == 1 and known != 0:
        sizes = tuple(total // known if n == -1 else n for n in sizes)
    if math.prod(sizes) != total or any(at_least(-1, n) for n in sizes):
        raise arg.error(f"must hold the view's {total} elements, and may have one -1")
    return sizes


def _collapsed(stage: Stage, first: int, stop: int) -> Stage:
    """The same stage, of the array with its axes from `first` to `stop` as one."""

    def collapsed(pick: Pick) -> Pick:
        (stride,) = (
            stage.layout.with_strides([Stride(2, pick.steps)]).collapsed(first, stop).strides
        )
        return replace(pick, steps=stride.steps)

    layout = stage.layout.collapsed(first, stop)
    return replace(stage, layout=layout, picks=tuple(map(collapsed, stage.picks)))


class UnevenError(ValueError):
    """Strides cannot describe a reshape."""


def reshaped(call: Call, stage: Stage, shape: object) -> Stage:
    """`stage` with the same cells in `shape`, if strides can describe that."""
    arg, layout = call.arg("shape", shape), stage.layout
    sizes = _new_shape(arg)
    if 0 in sizes:
        return replace(stage, layout=layout.with_strides(list(map(layout.still, sizes))))
    old = [stride for stride in layout.strides if stride.size != 1]
    new: list[Stride] = []
    rest = layout.still(1)  # what is left of the old labels that have been taken, from the last
    for size in reversed(sizes):
        while rest.size % size != 0:
            outer = old.pop()
            past_rest = rest.scaled(rest.size, rest.size).steps
            if rest.size == 1:
                rest = outer
            elif outer.steps == past_rest:
                rest = Stride(outer.size * rest.size, rest.steps)
            elif row_major(layout.base, outer.steps) == row_major(layout.base, past_rest):
                joined = outer.array_axes + rest.array_axes  # even, once those are flattened
                return reshaped(call, _collapsed(stage, min(joined), max(joined) + 1), sizes)
            else:
                raise arg.error(
                    "joins axes whose elements are not evenly spaced, which strides cannot "
                    "describe; call .get() first",
                    UnevenError,
                )
        new.insert(0, Stride(size, rest.steps))
        rest = rest.scaled(rest.size // size, size)
    return replace(stage, layout=layout.with_strides(new))


class NoStridesError(ValueError, AttributeError):
    """A view that has none was asked for its strides or its offset."""


def why_no_strides(expression: Expression) -> str | None:
    """In a word, what keeps strides from describing a view, if anything does."""
    chain = expression.operands[0]
    if not expression.is_bare:
        return "computed"
    if chain.is_picked:
        return "gathered"
    return "padded" if len(chain.stages) > 1 else None


def strided(call: Call, expression: Expression) -> Viewed:
    """The one operand of a view that has strides."""
    if why_not := why_no_strides(expression):
        raise call.error(
            f"a {why_not} view has none, since it is no pattern of the array's elements",
            NoStridesError,
        )
    return expression.operands[0]


def check_first(call: Call, fresh: bool) -> None:
    """Raise unless no step has been taken yet."""
    if not fresh:
        raise call.error("must come first in a chain, since strides count elements of the array")


def check_unwrapped(call: Call, located: Located, given: object) -> None:
    """Raise if a span that has `mode="wrap"` may cross the edge."""
    span, start = located.span, located.start
    if at_least(1, span.length):
        return
    if span.mode is None and start is not None and at_least(span.limit, fixed(start) + span.length):
        return
    raise call.arg("start", given).error(
        "may wrap around the edge, which strides cannot describe; use jaxshape.narrow "
        "or jaxshape.roll, or another mode"
    )
