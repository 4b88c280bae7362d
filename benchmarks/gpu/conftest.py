"""Set XLA up before JAX starts, and print the table once the tests are over."""

import os

import jax

from benchmarks.gpu import report
from benchmarks.gpu.compiler import XLA_FLAGS

jax.config.update("jax_platforms", "cpu")  # the card is only described
os.environ["XLA_FLAGS"] = XLA_FLAGS


def pytest_terminal_summary(terminalreporter):
    tests = (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed"))
    rows = [report.Row(*row) for test in tests for _, row in test.user_properties]
    terminalreporter.write_line(f"\n{report.tables(rows)}")
