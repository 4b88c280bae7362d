"""The rows of `make check-device`, and how one of them is checked and timed."""

import itertools
import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import SUITES_WITH_JOBS, tables_of, torches
from benchmarks.harness import CHECKED_EVERY, Jitted, checked_cells, seconds_per_call
from benchmarks.jobs import MIB, Job, JobTable, Work

PEERS = "plain JAX", "copy", "cuDNN", "torch"
# The largest error, as a share of the range of the values. A GPU multiplies float32 as TF32.
TOLERANCE = {"float32": 5e-3, "bfloat16": 3e-2}
# Where equal cells may share a gradient in any way, this share of the cells may differ.
MOST_TIES = 1e-3
# Each of the rounds queues calls for about so many seconds before it waits.
ROUNDS, QUEUE_SECONDS, MOST_CALLS = 3, 0.02, 200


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


class Prepared(NamedTuple):
    """A row whose arrays are made, and whose programs in JAX are compiled."""

    row: Row
    work: Work
    reference: Jitted
    ours: Jitted
    peers: dict[Contender, Jitted]
    notes: list[str]  # on the peers that did not compile


class Measured(NamedTuple):
    """The figures of a row."""

    shape: tuple  # of the first argument, once it has grown
    seconds: dict[Contender, float]
    notes: list[str]


class Expected(NamedTuple):
    """The results of the reference."""

    types: list[jax.ShapeDtypeStruct]
    cells: np.ndarray  # those that are checked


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


def _left_out(who, error):
    return f"{who.form} is left out ({described(error)})"


def _reference(work):
    """Plain JAX, from the same numbers in float32, at full precision."""
    fn = work.job.reference or next(iter(work.job.plain.values()))

    def precise(*arrays):
        with jax.default_matmul_precision("highest"):
            return fn(*arrays)

    return work.in_jax(precise, _widened)


def _peers_in_jax(row):
    """The function of each one that this device has."""
    peers = {Contender("plain JAX", name): fn for name, fn in row.job.plain.items()}
    if jax.default_backend() == "gpu" and row.dtype == "bfloat16":
        peers |= {Contender("cuDNN", name): fn for name, fn in row.job.cudnn.items()}
    return peers


def prepare(row, mebibytes):
    """Compile a row, whose arguments and results are grown to at least `mebibytes`."""
    growth = max(math.ceil(mebibytes * MIB / Work.of(row.job, dtype=row.dtype).nbytes), 1)
    work = Work.of(row.job, row.gradient, row.dtype, growth)
    ours = work.in_jax(row.job.ours)
    peers, notes = {}, []
    for who, fn in _peers_in_jax(row).items():
        try:
            peers[who] = work.in_jax(fn)
        except Exception as error:
            notes.append(_left_out(who, error))
    return Prepared(row, work, _reference(work), ours, peers, notes)


def _fitting(program):
    """`program`, if the device has room. JAX would wait ten seconds for memory before it raised."""
    memory = jax.devices()[0].memory_stats()
    if memory and program.scratch > memory["bytes_limit"] - memory["bytes_in_use"]:
        raise MemoryError(f"its scratch is {program.scratch / 2**30:.0f} GiB")
    return program


def _expected(reference):
    try:
        cells = checked_cells(_fitting(reference)())
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        raise NoReferenceError(described(error)) from error
    return Expected(jax.tree.leaves(reference.compiled.out_info), cells)


def check(row, result, expected):
    """Raise unless `result` has the `expected` values."""
    size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(result))
    ends = np.cumsum([part.size for part in expected.types])
    if size != ends[-1]:
        raise WrongResultError(f"{size} cells, where {ends[-1]} are expected")

    most_differing = MOST_TIES if row.gradient and row.job.has_ties else 0
    cuts = -(-ends[:-1] // CHECKED_EVERY)
    parts = np.split(checked_cells(result), cuts), np.split(expected.cells, cuts), expected.types
    for actual, right, part in zip(*parts, strict=True):
        spread = np.nanmax(right) - np.nanmin(right)
        allowed = TOLERANCE[row.dtype] * spread if part.dtype.kind == "f" else 0
        differing = np.mean(~np.isclose(actual, right, rtol=0, atol=allowed, equal_nan=True))
        if differing > most_differing:
            raise WrongResultError(f"{differing:.2%} of the cells differ by over {allowed:.2g}")


def _peers(prepared):
    """Each peer, with a function that gives its call."""
    for who, program in prepared.peers.items():
        yield who, partial(_fitting, program)
    if torches.device():
        for name, form in prepared.row.job.torch.items():
            yield Contender("torch", name), partial(prepared.work.in_torch, form)


def _best_times(calls):
    """The seconds per call of each contender. They take turns, and each has been called before."""
    best = {who: seconds_per_call(call) for who, call in calls.items()}
    for _ in range(ROUNDS):
        for who, call in calls.items():
            count = min(round(QUEUE_SECONDS / best[who]), MOST_CALLS)
            if count:  # or else one call is so long that the wait hardly counts
                best[who] = min(best[who], seconds_per_call(call, count))
    return best


def measure(prepared):
    """Check and time a row.

    A peer that fails or is wrong gets a note, and no time. If jaxshape does, this raises.
    """
    row, work, ours = prepared.row, prepared.work, prepared.ours
    expected = _expected(prepared.reference)
    check(row, ours(), expected)

    calls = {OURS: ours, Contender("copy", "copy"): work.copy()}
    notes = [f"scratch {ours.scratch / work.nbytes:.1f}, compiles in {ours.compile_seconds:.1f} s"]
    notes += prepared.notes
    for who, make_call in _peers(prepared):
        try:
            call = make_call()
            result = jax.block_until_ready(call())
            if who.form not in row.job.unchecked:
                check(row, result, expected)
            calls[who] = call
        except Exception as error:  # such as built windows that do not fit the device
            notes.append(_left_out(who, error))
    return Measured(work.arrays[0].shape, _best_times(calls), notes)
