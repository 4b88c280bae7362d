"""Print each suite's figures as Markdown tables."""

import argparse

import jax
import torch

from benchmarks import SUITES, USUAL_SUITES, tables_of

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)}, or a table such as core.roll")
chosen = parser.parse_args().suites or USUAL_SUITES
print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, torch {torch.__version__}")
for wanted in chosen:
    suite = wanted.partition(".")[0]
    if suite not in SUITES:
        parser.error(f"no suite is named {suite}")
    tables = tables_of(suite)
    if wanted not in (suite, *tables):
        parser.error(f"no table is named {wanted}: there are {', '.join(tables)}")
    for name, table in tables.items():
        if wanted in (suite, name):
            table()
