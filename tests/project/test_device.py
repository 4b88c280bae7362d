"""`make check-device`: its rows, its check of a result, and what it does about a failure."""

import os
from concurrent.futures import BrokenExecutor

import jax
import jax.numpy as jnp
import pytest

from benchmarks import device, device_rows
from benchmarks.device_rows import OURS, Measured, Row, WrongResultError
from benchmarks.jobs import Input, Job, Work, weights

ROWS = device_rows.all_rows()
JOBS = {row.name: row.job for row in ROWS if row.dtype == "float32" and not row.gradient}


@pytest.fixture(autouse=True)
def _as_users_run():
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def test_the_headlines_come_first():
    are_headlines = [row.job.is_headline for row in ROWS]
    assert are_headlines[0]
    assert are_headlines == sorted(are_headlines, reverse=True)


def test_each_row_has_a_name_of_its_own():
    assert len({row.name for row in ROWS}) == len(ROWS)


@pytest.mark.parametrize("name", JOBS)
def test_each_job_grows_in_all_its_forms(name):
    job = JOBS[name]

    def cells(fn):
        result = jax.eval_shape(lambda: fn(*(one.array("float32", 2) for one in job.inputs)))
        return sum(leaf.size for leaf in jax.tree.leaves(result))

    assert {cells(fn) for fn in (*job.plain.values(), job.reference) if fn} == {cells(job.ours)}


def scaled(x, scale):
    return x * scale


def row_of(ours, gradient=False, **peers):
    job = Job("scaling", (Input((2, 512)), weights(512)), ours, {"jnp": scaled} | peers)
    return Row("table", job, "float32", gradient)


def measure(row, mebibytes):
    return device_rows.measure(device_rows.prepare(row, mebibytes))


def test_a_row_is_grown_and_timed():
    row = row_of(scaled, gradient=True)
    measured = measure(row, mebibytes=10 * Work.of(row.job).nbytes / 2**20)
    assert measured.shape == (20, 512)
    assert {"jaxshape", "jnp", "copy"} <= {who.form for who in measured.seconds}


@pytest.mark.parametrize(
    ("wrong", "gradient"),
    [
        (lambda x, scale: x * scale * 1.02, False),
        (lambda x, scale: (x * scale).at[0, 0].set(jnp.nan), False),
        (lambda x, scale: (x * scale)[:1], False),
        (lambda x, scale: x * jax.lax.stop_gradient(scale), True),
    ],
)
def test_a_wrong_result_is_not_timed(wrong, gradient):
    with pytest.raises(WrongResultError):
        measure(row_of(wrong, gradient), mebibytes=0)


def test_a_peer_that_fails_or_is_wrong_is_left_out():
    row = row_of(scaled, wrong=jnp.add, broken=lambda x, scale: 1 / 0)
    measured = measure(row, mebibytes=0)
    assert not {"wrong", "broken"} & {who.form for who in measured.seconds}
    assert "broken is left out (ZeroDivisionError" in measured.notes[1]
    assert "wrong is left out (WrongResultError" in measured.notes[2]


def test_the_rows_after_a_failure_are_reported():
    lines = []

    def measure(number):
        assert len(lines) == 1 + number  # so the earlier rows are saved already
        seconds = {OURS: 2e-3, device_rows.Contender("copy", "copy"): 1e-3 / number}
        return Measured((2, 3), seconds, [])

    assert device.time_rows(dict(enumerate(ROWS[:2])), measure, 1, lines.append) == 1
    assert "**FAILED** with ZeroDivisionError" in lines[1]
    assert lines[2] == f"| {ROWS[1].name} | (2, 3) | 2 |  | 0.5 |  |  |  |"
    assert "1 timed, 1 failed, 0 left" in lines[3]


def test_no_row_starts_once_the_time_is_up():
    lines = []
    assert device.time_rows(dict(enumerate(ROWS[:2])), pytest.fail, 0, lines.append) == 0
    assert "0 timed, 0 failed, 2 left" in lines[-1]


def test_a_worker_that_crashes_is_replaced():
    worker = device.Worker()
    with pytest.raises(BrokenExecutor):
        worker.call(os._exit, 1)
    assert worker.call(abs, -3) == 3
    worker.close()
