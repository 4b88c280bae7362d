"""Timings beside the peers. `make bench` prints them, and `make check-device` those of a GPU."""

import importlib

# Those with jobs, which `make check-device` times too. They load with nothing but JAX installed.
SUITES_WITH_JOBS = [
    "attention",
    "einsum",
    "arithmetic",
    "rolling",
    "images",
    "core",
    "windows",
    "tiles",
]
USUAL_SUITES = [*SUITES_WITH_JOBS, "layers", "patches", "views"]
SUITES = [*USUAL_SUITES, "sweep", "models"]


def tables_of(suite):
    """Each of a suite's tables, by a name such as "core.roll". Calling one prints it."""
    tables = importlib.import_module(f"benchmarks.{suite}").TABLES
    return {f"{suite}.{table.__name__}": table for table in tables}
