"""Every case's programs for an H100, held to the bounds that the manual states."""

import itertools

import jax
import pytest

from benchmarks.gpu import (
    arithmetic,
    contractions,
    maps,
    moves,
    peers,
    report,
    statistics,
    table_rows,
)
from benchmarks.gpu.compiler import Program, compile_for_h100, lower_for_h100

MOST_SCRATCH = {"forward": 3, "gradient": 4}
MOST_SCRATCH_OF_FORMULA = {"forward": 4, "gradient": 8}
# Of a variance of bfloat16 over several axes, which keeps float32 from one axis to the next.
MOST_SCRATCH_OF_MOMENTS = 4.5
MOST_SLOWDOWN, MOST_SLOWDOWN_OF_MEAN = 1.15, 1.3
# Of a random contraction, which may be no real job; and how much more scratch it may take.
MOST_SLOWDOWN_IN_SWEEP, MOST_MORE_SCRATCH_IN_SWEEP = 1.4, 0.8
# Of a formula's forward pass beside built windows, unless those break its bound on scratch.
MOST_SLOWDOWN_OF_FORMULA = 1.4
# Scratch that differs by less is a few small tables, or a kernel's weights.
SAME_SCRATCH = 0.05


def parameters():
    modules = table_rows, contractions, arithmetic, statistics, moves, maps
    numbers = itertools.count()
    for suite in (suite for module in modules for suite in module.SUITES):
        for case in suite():
            directions = ["forward", "gradient"] if case.differentiable else ["forward"]
            dtypes = ["float32", "bfloat16"] if case.floats else ["float32"]
            for dtype, direction in itertools.product(dtypes, directions):
                name = f"{suite.__name__}: {case.name}, {dtype}, {direction}"
                yield pytest.param(next(numbers), suite.__name__, case, dtype, direction, id=name)


@pytest.fixture
def look_up(pytestconfig, record_property):
    """Gives the figures of a lowered form, and hands them to `conftest.py` to be recorded."""

    def figures_of(lowered):
        key, figures = peers.look_up(lowered, afresh=pytestconfig.getoption("--record"))
        record_property("peer", (key, figures))
        return figures

    return figures_of


def programs_of(case, forms, dtype, gradient, look_up):
    """The program of each of the plain `forms`, but for any on which XLA itself fails."""
    expected = jax.eval_shape(*case.program(case.ours, dtype, gradient=False))
    programs = {}
    for name, fn in forms.items():
        result = jax.eval_shape(*case.program(fn, dtype, gradient=False))
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), name
        figures = look_up(lower_for_h100(*case.program(fn, dtype, gradient)))
        if figures is not None:
            programs[name] = Program(*figures)
    return programs


@pytest.mark.parametrize(("number", "suite", "case", "dtype", "direction"), list(parameters()))
def test_bounds(number, suite, case, dtype, direction, look_up, record_property):
    gradient = direction == "gradient"
    ours = compile_for_h100(*case.program(case.ours, dtype, gradient))
    plain = programs_of(case, case.plain, dtype, gradient, look_up)
    inexact = programs_of(case, case.inexact, dtype, gradient, look_up)
    text = report.line(f"{case.name}, {dtype}, {direction}", ours, plain, inexact)
    record_property("row", tuple(report.Row(number, suite, text)))  # xdist sends only plain types

    if not (gradient and case.atomic_gradient):
        assert not ours.atomics
    if not case.loops:
        assert ours.loops == 0
    if not case.branches:
        assert ours.conditionals == 0
    if case.most_launches and not gradient:
        assert ours.launches <= case.most_launches
    if case.on_view:
        is_widened = case.keeps_moments and dtype == "bfloat16" and not gradient
        assert ours.scratch <= (MOST_SCRATCH_OF_MOMENTS if is_widened else MOST_SCRATCH[direction])
    if case.formula:
        assert ours.scratch <= MOST_SCRATCH_OF_FORMULA[direction]
    is_random = case.on_view and suite == "sweep"
    for name, peer in plain.items():
        if ours.estimate is None and peer.estimate is not None and peer.loops:
            assert ours.launches <= peer.launches, name
        if ours.estimate is None or peer.estimate is None:
            continue
        if not case.formula:
            usual = MOST_SLOWDOWN_OF_MEAN if case.is_exact_mean else MOST_SLOWDOWN
            most = MOST_SLOWDOWN_IN_SWEEP if is_random else usual
            assert ours.estimate <= most * peer.estimate, name
        elif not gradient and peer.scratch <= MOST_SCRATCH_OF_FORMULA[direction]:
            assert ours.estimate <= MOST_SLOWDOWN_OF_FORMULA * peer.estimate, name
        if case.on_view and peer.estimate <= ours.estimate:
            more = MOST_MORE_SCRATCH_IN_SWEEP if is_random else SAME_SCRATCH
            assert ours.scratch <= peer.scratch + more, name
