"""Set XLA up before JAX starts. Once the tests are over, print the table, and record the peers."""

import gc
import os

import jax
import pytest

from benchmarks.gpu import peers, report
from benchmarks.gpu.compiler import XLA_FLAGS

jax.config.update("jax_platforms", "cpu")  # the card is only described
jax.config.update("jax_traceback_in_locations_limit", 0)  # which only slows the compiler
os.environ["XLA_FLAGS"] = XLA_FLAGS
gc.set_threshold(100_000)  # tracing makes many objects, and few cycles


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="compile and record the plain forms")


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    tests = (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed"))

    def properties(wanted):
        return [value for test in tests for name, value in test.user_properties if name == wanted]

    terminalreporter.write_line(f"\n{report.tables(report.Row(*row) for row in properties('row'))}")
    used = dict(properties("peer"))
    if config.getoption("--record"):
        is_whole = exitstatus == pytest.ExitCode.OK and not config.getoption("keyword")
        peers.save(used if is_whole else peers.recorded() | used)
    elif missing := used.keys() - peers.recorded().keys():
        terminalreporter.write_line(
            f"\n{len(missing)} plain forms are not recorded: make gpu-programs ARGS=--record"
        )
