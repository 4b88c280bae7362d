"""The table of figures that `make gpu-programs` prints."""

import itertools
import math
from typing import NamedTuple

HEADER = "| case | jaxshape | best plain JAX | best inexact one |\n|---|---|---|---|"
LEGEND = """\
Each program is: scratch, as a multiple of the arguments and results; kernel launches; loops;
XLA's estimate in microseconds, which is no measurement, or "-" where it has none; and the seconds
to compile. "if" marks a conditional, and "atomic" a sum in no fixed order."""


class Row(NamedTuple):
    """A line of the table. Tests end in any order, so it has a `number` to sort by."""

    number: int
    suite: str
    text: str


def _described(program):
    estimate = "-" if program.estimate is None else f"{program.estimate:.0f}"
    figures = [f"{program.scratch:.1f}", program.launches, program.loops, estimate]
    marks = ["if"] * bool(program.conditionals) + ["atomic"] * program.atomics
    return ", ".join(map(str, [*figures, f"{program.compile_seconds:.1f}", *marks]))


def _best_of(forms):
    """The form with the lowest estimate, or with none the least scratch, and its figures."""

    def cost(name):
        estimate = forms[name].estimate
        return math.inf if estimate is None else estimate, forms[name].scratch

    if not forms:
        return ""
    name = min(forms, key=cost)
    return f"{name}: {_described(forms[name])}"


def line(title, ours, plain, inexact):
    """The text of a row, given our program and those of the other forms by name."""
    return f"| {title} | {_described(ours)} | {_best_of(plain)} | {_best_of(inexact)} |"


def tables(rows):
    """A Markdown table for each suite, and the legend."""
    parts = [
        "\n".join([f"### {suite}\n", HEADER, *(row.text for row in own)])
        for suite, own in itertools.groupby(sorted(rows), lambda row: row.suite)
    ]
    return "\n\n".join([*parts, LEGEND])
