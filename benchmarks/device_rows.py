"""The rows of `make check-device`, and how one of them is checked and timed."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import SUITES_WITH_JOBS, tables_of, torches
from benchmarks.harness import CHECKED_EVERY, flattened, seconds_per_call
from benchmarks.jobs import MIB, Job, JobTable, Work

PEERS = "plain JAX", "copy", "cuDNN", "torch"
# The largest error, as a share of the range of the values. A GPU multiplies float32 as TF32.
TOLERANCE = {"float32": 5e-3, "bfloat16": 3e-2}
# Where equal cells may share a gradient in any way, this share of the cells may differ.
MOST_TIES = 1e-3
# Each of the rounds queues calls for about so many seconds before it waits.
ROUNDS, QUEUE_SECONDS, MOST_CALLS = 3, 0.05, 200


class Row(NamedTuple):
    table: str
    job: Job
    dtype: str
    gradient: bool

    @property
    def name(self):
        direction = "gradient" if self.gradient else "forward"
        return (
            f"{self.table}: {self.job.name}, {self.job.inputs[0].shape}, {self.dtype}, {direction}"
        )


class Contender(NamedTuple):
    peer: str
    form: str


class Measured(NamedTuple):
    """The figures of a row."""

    shape: tuple  # of the first argument, once it has grown
    seconds: dict[Contender, float]
    notes: list[str]


OURS = Contender("jaxshape", "jaxshape")


class WrongResultError(Exception):
    """A result differs from the reference."""


class NoReferenceError(Exception):
    """Plain JAX failed, most likely for lack of memory. That says nothing of jaxshape."""


def _rows_of(table, job):
    dtypes = ["float32", "bfloat16"] if job.is_narrow_too else ["float32"]
    gradients = [False, True] if job.has_gradient else [False]
    return [Row(table, job, *choice) for choice in itertools.product(dtypes, gradients)]


def all_rows():
    """The headlines, and then a job from each table in turn, so that a short run covers most."""
    ranked = []
    for suite in SUITES_WITH_JOBS:
        for name, table in tables_of(suite).items():
            jobs = table.jobs() if isinstance(table, JobTable) else []
            checkable = (job for job in jobs if job.plain)
            for place, job in enumerate(checkable):
                rank = -1 if job.is_headline else place
                ranked += [(rank, row) for row in _rows_of(name, job)]
    return [row for _, row in sorted(ranked, key=lambda pair: pair[0])]


def described(error):
    """The first line of an error, short enough for a table."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


def _widened(x):
    return x.astype(jnp.float32) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _reference(work):
    """The results of plain JAX, from the same numbers in float32, at full precision."""
    fn = work.job.reference or next(iter(work.job.plain.values()))
    try:
        with jax.default_matmul_precision("highest"):
            return jax.device_get(jax.tree.leaves(work.in_jax(fn, _widened)()))
    except jax.errors.JaxRuntimeError as error:
        raise NoReferenceError(described(error)) from error


def check(row, result, reference):
    """Raise unless `result` has the values of `reference`, which is a list of NumPy's arrays."""
    ends = np.cumsum([part.size for part in reference])
    cells = flattened(result)
    if len(cells) != ends[-1]:
        raise WrongResultError(f"{len(cells)} cells, where {ends[-1]} are expected")
    most_differing = MOST_TIES if row.gradient and row.job.has_ties else 0
    for actual, expected in zip(np.split(cells, ends[:-1]), reference, strict=True):
        spread = np.nanmax(expected) - np.nanmin(expected)
        allowed = TOLERANCE[row.dtype] * spread if expected.dtype.kind == "f" else 0
        actual, expected = actual[::CHECKED_EVERY], expected.flat[::CHECKED_EVERY]
        differing = np.mean(~np.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=True))
        if differing > most_differing:
            raise WrongResultError(f"{differing:.2%} of the cells differ by over {allowed:.2g}")


def _peers(row, work):
    """Each peer that this device has, with the method that prepares it and that method's form."""
    job = row.job
    for name, fn in job.plain.items():
        yield Contender("plain JAX", name), work.in_jax, fn
    if jax.default_backend() == "gpu" and row.dtype == "bfloat16":
        for name, fn in job.cudnn.items():
            yield Contender("cuDNN", name), work.in_jax, fn
    if torches.device():
        for name, form in job.torch.items():
            yield Contender("torch", name), work.in_torch, form


def _best_times(calls):
    """The seconds per call of each contender. They take turns, and each has been called before."""
    best = {who: seconds_per_call(call) for who, call in calls.items()}
    for _ in range(ROUNDS):
        for who, call in calls.items():
            count = min(round(QUEUE_SECONDS / best[who]), MOST_CALLS)
            if count:  # or else one call is so long that the wait hardly counts
                best[who] = min(best[who], seconds_per_call(call, count))
    return best


def measure(row, mebibytes):
    """Check and time a row, whose arguments and results are grown to at least `mebibytes`.

    A peer that fails or is wrong gets a note, and no time. If jaxshape does, this raises.
    """
    growth = max(math.ceil(mebibytes * MIB / Work.of(row.job, dtype=row.dtype).nbytes), 1)
    work = Work.of(row.job, row.gradient, row.dtype, growth)
    reference, ours = _reference(work), work.in_jax(row.job.ours)
    check(row, ours(), reference)

    calls = {OURS: ours, Contender("copy", "copy"): work.copy()}
    notes = [f"scratch {ours.scratch / work.nbytes:.1f}, compiles in {ours.compile_seconds:.1f} s"]
    for who, prepare, form in _peers(row, work):
        try:
            call = prepare(form)
            result = jax.block_until_ready(call())
            if who.form not in row.job.unchecked:
                check(row, result, reference)
            calls[who] = call
        except Exception as error:  # such as built windows that do not fit the device
            notes.append(f"{who.form} is left out ({described(error)})")
    return Measured(work.arrays[0].shape, _best_times(calls), notes)
