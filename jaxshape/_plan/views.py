"""Rules of a view's own steps: each turns a layout into another, and touches no data."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxshape._plan.call import Call, is_sequence
from jaxshape._types.dims import Dim, Shape, at_least, ceil_div, symbolic
from jaxshape._types.geometry import Axis, Geometry
from jaxshape._types.layout import Layout, Stage, Stride
from jaxshape._types.span import Span
from jaxshape._types.stages import padded
from jaxshape._types.statistic import Statistic


def unfolded(stage: Stage, geometry: Geometry) -> list[Stage]:
    """The stages that take the place of `stage` to show its windows: two, if they are padded."""
    layout, axes, made = stage.layout, [], []
    for axis in geometry.axes:
        layout = layout.sliced(axis.position, axis.crop[0], axis.kept, 1)
        axes.append(
            replace(axis, length=axis.kept, crop=(0, 0), sparse=axis.sparse and axis.pad != (0, 0))
        )
    stage = stage._replace(layout=layout)
    if padding := [axis for axis in axes if axis.pad != (0, 0)]:
        first, layout = padded(stage, padding)
        made, stage = [first], Stage(layout)
    strides, taps = list(layout.axes), []
    for axis in (axis.after_padding() for axis in axes):
        along = strides[axis.position]
        strides[axis.position] = along.scaled(axis.count, axis.step)
        taps.append(along.scaled(axis.size, axis.dilation))
    strides[geometry.at : geometry.at] = taps
    return [*made, stage._replace(layout=layout.with_axes(strides))]


def index_items(call: Call, index: Any) -> list[Any]:
    """The entries of a basic index, with full slices for `...` and for the axes left at the end."""
    items = list(index) if isinstance(index, tuple) else [index]
    arg, dots = call.arg("index", index), [k for k, item in enumerate(items) if item is ...]
    spare = call.rank - sum(item is not None and item is not ... for item in items)
    if len(dots) > 1 or spare < 0:
        raise arg.error(
            f"may have one `...`, and at most {call.rank} integers and slices", IndexError
        )
    for item in items:
        if is_sequence(item):
            raise arg.error(
                "has an array, which strides cannot describe; call .get() first", TypeError
            )
    at = dots[0] if dots else len(items)
    return items[:at] + [slice(None)] * spare + items[at + 1 :]


def sliced(call: Call, item: slice, length: Dim) -> tuple[Dim, Dim, int]:
    """The first cell, the number of cells and the step of a slice, as NumPy takes it."""
    arg = call.arg("index", item)
    step = 1 if item.step is None else arg.parse(item.step)
    if step == 0:
        raise arg.error("has a step of 0; give any other")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def end(given: Any, default: Dim) -> Dim:
        if given is None:
            return default
        at = arg.parse(given, symbols=True)
        at += length if at_least(-1, at) else 0
        return jax.core.min_dim(jax.core.max_dim(at, low), high)

    first, stop = (
        (end(item.start, low), end(item.stop, high))
        if step > 0
        else (end(item.start, high), end(item.stop, low))
    )
    count = jax.core.max_dim(ceil_div(stop - first if step > 0 else first - stop, abs(step)), 0)
    return 0 if count == 0 else first, count, step if count != 1 else 1


def broadcast(call: Call, layout: Layout, shape: Any) -> Layout:
    """`layout`, repeated to `shape`."""
    arg, still = call.arg("shape", shape), (0,) * len(layout.base)
    sizes = call.result(arg.sizes())
    axes = (Stride(1, still),) * (len(sizes) - call.rank) + layout.axes
    if len(axes) > len(sizes) or any(
        a.size not in (1, n) for a, n in zip(axes, sizes, strict=True)
    ):
        raise arg.error("is not a shape that the view broadcasts to")
    return layout.with_axes(
        [a if a.size == n else Stride(n, still) for a, n in zip(axes, sizes, strict=True)]
    )


def _new_shape(call: Call, shape: Any) -> Shape:
    arg, total = call.arg("shape", shape), math.prod(call.shape)
    sizes = arg.integers(symbols=True)
    known = math.prod(n for n in sizes if n != -1)
    if sizes.count(-1) == 1 and known != 0:
        sizes = tuple(total // known if n == -1 else n for n in sizes)
    if math.prod(sizes) != total or any(at_least(-1, n) for n in sizes):
        raise arg.error(f"must hold the view's {total} cells, and may have one -1")
    return sizes


def _collapsed(stage: Stage, first: int, stop: int) -> Stage:
    layout = stage.layout
    moves = layout.with_axes([Stride(2, steps) for _, steps in stage.moves]).collapsed(first, stop)
    moved = tuple((span, new.steps) for (span, _), new in zip(stage.moves, moves.axes, strict=True))
    return Stage(layout.collapsed(first, stop), moved)


def reshaped(call: Call, stage: Stage, shape: Any) -> Stage:
    """`stage` with the same cells in `shape`, if strides can describe that."""
    layout, sizes = stage.layout, _new_shape(call, shape)
    still = (0,) * len(layout.base)
    if 0 in sizes:
        return stage._replace(layout=layout.with_axes([Stride(n, still) for n in sizes]))
    old = [axis for axis in layout.axes if axis.size != 1]
    new: list[Stride] = []
    rest = Stride(1, still)  # what is left of the axes that have been taken, from the last
    for size in reversed(sizes):
        while rest.size % size != 0:
            outer, after = old.pop(), rest.scaled(rest.size, rest.size).steps
            if rest.size == 1 or outer.steps == after:
                rest = Stride(outer.size * rest.size, outer.steps if rest.size == 1 else rest.steps)
            elif layout.row_major(outer.steps) == layout.row_major(after):
                moved = outer.moved + rest.moved
                return reshaped(call, _collapsed(stage, min(moved), max(moved) + 1), sizes)
            else:
                raise call.arg("shape", shape).error(
                    "joins axes whose cells are not evenly spaced, which strides cannot describe; "
                    "call .get() first"
                )
        new.insert(0, Stride(size, rest.steps))
        rest = rest.scaled(rest.size // size, size)
    return stage._replace(layout=layout.with_axes(new))


def statistic(call: Call, name: str, axis: Any, ddof: Any) -> tuple[Statistic, Shape]:
    """A reduction, and its axes in order."""
    arg, spare = call.arg("axis", axis), call.arg("ddof", ddof)
    axes = tuple(range(call.rank) if axis is None else sorted(arg.distinct_axes(call.rank)))
    ddof = spare.bounded(spare.integer(), 0)
    if name in ("max", "min") and any(call.shape[a] == 0 for a in axes):
        raise arg.error(f"includes an empty axis, which has no {name}")
    return Statistic(name, ddof=ddof), axes


def check_function(call: Call, fn: Any) -> None:
    """Raise unless `fn` can be called."""
    if not callable(fn):
        raise call.arg("fn", fn).error("must be a function", TypeError)


class NoStridesError(ValueError, AttributeError):
    """A padded view was asked for its strides or its offset."""


def check_unpadded(call: Call, stages: Sequence[Stage]) -> None:
    """Raise if the view has padding."""
    if len(stages) > 1:
        raise call.error(
            "a padded view has none, since padding is not part of the array", NoStridesError
        )


def check_first(call: Call, fresh: bool) -> None:
    """Raise unless no step has been taken yet."""
    if not fresh:
        raise call.error("must come first in a chain, since strides count elements of the array")


def check_unwrapped(call: Call, span: Span, given: Any, start: Any) -> None:
    """Raise if a span that has `mode="wrap"` may cross the edge."""
    inside = span.mode is None and start is not None and at_least(span.limit, start + span.length)
    if not inside and not at_least(1, span.length):
        raise call.arg("start", given).error(
            "may wrap around the edge, which strides cannot describe; use jaxshape.narrow "
            "or jaxshape.roll, or another mode"
        )


def _padded_cells(axis: Axis) -> Any:
    """The cell that each of a padded axis's shows, or -1 for a constant."""
    if axis.sparse:
        at = np.add.outer(axis.step * np.arange(axis.count), axis.dilation * np.arange(axis.size))
    else:
        at = np.arange(axis.padded)
    at = at.ravel() - axis.pad[0]
    if not axis.copies:
        return np.where((at >= 0) & (at < axis.kept), at, -1)
    if axis.mode == "edge":
        return np.clip(at, 0, axis.kept - 1)
    at %= axis.ring
    return np.where(at < axis.kept, at, axis.ring - at - (axis.mode == "symmetric"))


def _sources(stages: Sequence[Stage]) -> Any:
    """The cells that a view shows, -1 for a constant, in a row for each value of its indices."""
    cells = np.arange(math.prod(stages[0].layout.base))[None]
    for layout, moves, padding in stages:
        choices = [Stride(span.limit - span.length + 1, steps) for span, steps in moves]
        axes, flat = [*choices, *layout.axes], np.ascontiguousarray(cells).reshape(len(cells), -1)
        cells = np.lib.stride_tricks.as_strided(
            flat[:, layout.row_major(layout.origin) :],
            (len(flat), *(axis.size for axis in axes)),
            (flat.strides[0], *(flat.itemsize * layout.row_major(axis.steps) for axis in axes)),
        ).reshape(-1, *layout.shape)
        for axis in padding:
            cells = np.insert(cells, axis.kept, -1, axis.position + 1)
            cells = cells.take(_padded_cells(axis), axis.position + 1)
    return cells.reshape(len(cells), -1)


def check_distinct(call: Call, stages: Sequence[Stage]) -> None:
    """Raise if the view shows a cell twice, or with some value of a traced index, may."""
    layout = stages[-1].layout
    repeats = any(s.layout.repeats() or any(axis.copies for axis in s.padding) for s in stages)
    dims = [n for stage in stages for n in (*stage.layout.base, *stage.layout.shape)]
    if repeats and len(stages) > 1 and not symbolic(*dims):  # perhaps only in padding, or unseen
        if 0 in dims:
            return
        if math.prod(layout.shape) <= 4 * math.prod(layout.base):
            cells = np.sort(_sources(stages))
            repeats = bool(((cells[:, 1:] == cells[:, :-1]) & (cells[:, 1:] >= 0)).any())
    if repeats:
        raise call.error(
            "the view shows some cells more than once, so the result would depend on the order of "
            "writes; use .add, which sums overlaps"
        )
