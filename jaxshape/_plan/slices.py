"""Rules of the ops that pick cells: `select`, `narrow`, `diagonal` and `as_strided`."""

import math
from dataclasses import dataclass
from typing import Any

import jax

from jaxshape._jax import report
from jaxshape._plan.call import Arg, Call
from jaxshape._plan.host import settle
from jaxshape._types.dims import Dim, Shape, at_least, replaced, symbolic
from jaxshape._types.span import Mode, Span


def parse_mode(call: Call, mode: Any) -> Mode:
    """The rule for indices that are out of range."""
    return call.arg("mode", mode).choice(None, "fill", "clip", "wrap")


def _valid(arg: Arg, span: Span) -> str:
    """The starts that are in range, in words."""
    axis, limit, length = span[:3]
    if limit == 0 and length != 0:
        return f"axis {axis} is empty"
    if arg.name == "index":
        return f"axis {axis} takes indices from {-limit} to {limit - length}"
    return f"{length} entries of axis {axis} can start from 0 to {limit - length}"


def _placed(arg: Arg, span: Span, mode: Any) -> tuple[Span, Any]:
    """`span` and its start. A Python start is settled here; None stands for one that fills."""
    mode, start, (_, limit, length) = parse_mode(arg.call, mode), arg.operand(arg.value), span[:3]
    problem = f"is out of range: {_valid(arg, span)}"
    if isinstance(start, jax.Array) or (mode and symbolic(start, limit, length)):
        arg.check_fits(limit)
        complaint = str(arg.call.error(f"{arg.name}={{}} {problem}"))
        reports = mode is None and report.possible(arg.call.shape)
        if isinstance(start, int):
            start = start % limit if mode == "wrap" else min(max(start, -(2**31)), 2**31 - 1)
        return span._replace(mode=mode or "fill", complaint=complaint if reports else None), start
    if mode is None:
        if at_least(-1, start):
            arg.require(limit, -start, problem, IndexError)
            start += limit
        arg.require(start, 0, problem, IndexError)
        arg.require(limit, start + length, problem, IndexError)
        return span, start
    if limit == 0 == length and mode != "fill":
        return span, 0
    count = limit if mode == "wrap" else limit - length + 1
    first, ok = settle(start + limit * (start < 0), count, mode)
    return span, int(first) if ok else None


def select(call: Call, axis: Any, index: Any, mode: Any) -> tuple[Span, Any]:
    """The span of one cell, and its start."""
    position, arg = call.arg("axis", axis).axis(call.rank), call.arg("index", index)
    placed = _placed(arg, Span(position, limit := call.shape[position], 1), mode)
    if symbolic(limit):
        arg.require(limit, 1, "selects from an empty axis")
    return placed


def narrow(call: Call, axis: Any, start: Any, length: Any, mode: Any) -> tuple[Span, Any]:
    """The span, and its start."""
    position = call.arg("axis", axis).axis(call.rank)
    arg, limit = call.arg("length", length), call.shape[position]
    cells = arg.integer(symbols=True)
    for larger, smaller in (cells, 0), (limit, cells):
        arg.require(larger, smaller, f"is out of range: axis {axis} allows 0 to {limit}")
    return _placed(call.arg("start", start), Span(position, limit, cells), mode)


@dataclass(frozen=True)
class Diagonal:
    """A diagonal of two axes, which begins at `starts` on them. It is the last axis of `shape`."""

    axes: tuple[int, int]
    starts: tuple[Dim, Dim]
    shape: Shape


def diagonal(call: Call, offset: Any, axis1: Any, axis2: Any) -> Diagonal:
    """Where the diagonal lies."""
    if call.rank < 2:
        raise call.error(f"axis1={axis1!r} and axis2={axis2!r} need an input with two axes or more")
    first = call.arg("axis1", axis1).axis(call.rank)
    second = call.arg("axis2", axis2).axis(call.rank)
    if first == second:
        raise call.arg("axis2", axis2).error(f"is the same axis as axis1={axis1}; they must differ")
    shift = call.arg("offset", offset).integer(symbols=True)
    row, column = jax.core.max_dim(-shift, 0), jax.core.max_dim(shift, 0)
    length = jax.core.min_dim(call.shape[first] - row, call.shape[second] - column)
    rest = replaced(replaced(call.shape, max(first, second)), min(first, second))
    return Diagonal((first, second), (row, column), (*rest, jax.core.max_dim(length, 0)))


def as_strided(call: Call, shape: Any, strides: Any, offset: Any) -> tuple[Shape, Shape, Dim]:
    """The shape, strides and offset, which stay inside the input."""
    sizes = call.arg("shape", shape).sizes()
    arg = call.arg("strides", strides)
    steps = arg.integers(symbols=True)
    if len(steps) != len(sizes):
        raise arg.error(f"must have one entry for each of the {len(sizes)} in shape={shape!r}")
    start = call.arg("offset", offset).integer(symbols=True)
    if 0 not in sizes:
        moves = list(zip(sizes, steps, strict=True))
        first = start + sum((n - 1) * jax.core.min_dim(step, 0) for n, step in moves)
        last = start + sum((n - 1) * jax.core.max_dim(step, 0) for n, step in moves)
        total = math.prod(call.shape)
        problem = (
            f"with shape={shape!r} and offset={offset!r} reaches elements {first} to {last}, "
            f"outside the input, whose {total} elements are numbered from 0"
        )
        arg.require(first, 0, problem)
        arg.require(total, last + 1, problem)
    return call.result(sizes), steps, start
