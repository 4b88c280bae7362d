"""Print each suite's figures as Markdown tables."""

import argparse
import importlib

import jax
import torch

SUITES = [
    "einsum",
    "arithmetic",
    "layers",
    "rolling",
    "tiles",
    "core",
    "windows",
    "views",
    "sweep",
    "models",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)}, or a table such as core.roll")
chosen = parser.parse_args().suites or SUITES[:-2]
print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, torch {torch.__version__}")
for name in chosen:
    suite, _, only = name.partition(".")
    if suite not in SUITES:
        parser.error(f"no suite is named {suite}")
    for table in importlib.import_module(f"benchmarks.{suite}").TABLES:
        if only in ("", table.__name__):
            table()
