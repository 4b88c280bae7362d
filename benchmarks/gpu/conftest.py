"""Set XLA up before JAX starts, and print the table once the tests are over."""

import collections
import os

from benchmarks.gpu.compiler import XLA_FLAGS

os.environ["JAX_PLATFORMS"] = "cpu"  # the card is only described
os.environ["XLA_FLAGS"] = XLA_FLAGS

LEGEND = """\
Each program is: scratch, as a multiple of the arguments and results; kernel launches; loops;
XLA's estimate in microseconds, which is no measurement, or "-" where it has none; and the seconds
to compile. "if" marks a conditional, and "atomic" a sum in no fixed order."""


def pytest_terminal_summary(terminalreporter):
    reports = (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed"))
    rows = sorted(row for report in reports for _, row in report.user_properties)
    tables = collections.defaultdict(list)
    for _, suite, line in rows:
        tables[suite].append(line)
    for suite, lines in tables.items():
        terminalreporter.write_line(f"\n### {suite}\n")
        terminalreporter.write_line("| case | jaxshape | best plain JAX | best inexact one |")
        terminalreporter.write_line("\n".join(["|---|---|---|---|", *lines]))
    terminalreporter.write_line(f"\n{LEGEND}")
