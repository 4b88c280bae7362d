"""The recorded figures of the plain forms, which take twice as long to compile as ours do.

The compiler is pinned, so the figures follow from a form's StableHLO, and are filed under its hash.
A form that has changed is therefore never read from the record: it is compiled again. But
after a change to how `compiler.py` reads a program, record them all afresh.
"""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path

import jax

from benchmarks.gpu.compiler import H100, XLA_FLAGS, program_of

RECORD = Path(__file__).with_name("peers.json")


@functools.cache
def recorded():
    """The figures by their keys."""
    return json.loads(RECORD.read_text())


def _figures(lowered):
    try:
        program = program_of(lowered)
    except jax.errors.JaxRuntimeError as error:
        if "Couldn't find output tile sizes" in str(error):
            return None
        raise
    *fields, _text = dataclasses.astuple(program)
    return [float(f"{x:.5g}") if isinstance(x, float) else x for x in fields]


def look_up(lowered, afresh):
    """A form's key, and the fields of its `Program`, or None if XLA itself fails on it."""
    everything = "\n".join([jax.__version__, H100, XLA_FLAGS, lowered.as_text()])
    key = hashlib.sha256(everything.encode()).hexdigest()[:16]
    if afresh or key not in recorded():
        return key, _figures(lowered)
    return key, recorded()[key]


def save(figures):
    """Replace the record by `figures`, with one form to a line."""
    lines = (f'"{key}": {json.dumps(fields)}' for key, fields in sorted(figures.items()))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
