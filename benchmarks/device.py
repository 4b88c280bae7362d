"""Check and time jaxshape on JAX's default device, beside plain JAX, a copy, cuDNN and torch.

The headline rows come first, and each row is added to the report as it ends. This needs only JAX,
and for --tests, pytest and chex.
"""

import argparse
import faulthandler
import multiprocessing
import os
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import jax

from benchmarks import device_rows, torches
from benchmarks.device_rows import OURS, PEERS, NoReferenceError, WrongResultError

TESTS = [
    "tests/every_op/test_conformance.py",
    "tests/every_op/test_transforms.py::TestVariants",
    "tests/every_op/test_transforms.py::test_a_computed_input",
    "tests/every_op/test_transforms.py::test_vmap",
    "tests/every_op/test_dtypes.py::test_values_move_bit_for_bit",
    "tests/every_op/test_dtypes.py::test_a_special_cotangent_reaches_only_its_source",
    "tests/every_op/test_exactness.py::test_the_mean_of_equal_cells_is_their_value",
    "tests/every_op/test_exactness.py::test_means_of_whole_numbers_are_correctly_rounded",
]
# Five times the cache of an H100.
ACCELERATOR_MEBIBYTES = 256
# Rows that are compiled together keep their arrays on the device.
MOST_TOGETHER = 16
# A row that takes longer is taken to hang.
MOST_ROW_SECONDS = 150
LEGEND = """\
Each peer's column is its time over jaxshape's: above 1, jaxshape is faster. In brackets is the
fastest of its forms, and a blank with no note means that it has none. "copy" copies the largest
argument or result. Scratch is a multiple of the arguments and results. Every result that is timed
has passed its check. A run that does not end with a count of its rows was cut off."""
COLUMNS = "row", "timed on", "jaxshape, ms", *PEERS, "notes"


def _end_with_parent():
    """Otherwise a worker would outlive a run that is killed, and keep the device's memory."""

    def wait():
        multiprocessing.parent_process().join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


class Worker:
    """A process that holds the device. A crash, a hang or a fault of the device ends it alone."""

    def __init__(self):
        self._pool = None

    def call(self, fn, *args):
        """`fn(*args)`. After an error that may have harmed it, the next call gets a new process."""
        if self._pool is None:
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(1, context, initializer=_end_with_parent)
        try:
            return self._pool.submit(fn, *args).result()
        except (WrongResultError, NoReferenceError):
            raise
        except Exception:
            self.close()
            raise

    def close(self):
        if self._pool is not None:
            self._pool.shutdown()
        self._pool = None


def _machine():
    """The software and the device, in words. This runs in the worker."""
    device = jax.devices()[0]
    torch = f"torch {torches.torch.__version__}" if torches.device() else "no torch"
    return f"JAX {jax.__version__} and {torch}, on {device.device_kind}"


# In the worker: the rows that are compiled and not yet timed, by number.
_prepared: dict[int, Future] = {}


def _measure(number, next_numbers, mebibytes):
    """The figures of one of `all_rows`. This runs in the worker.

    Compiling takes far longer than timing. So a row that is not compiled yet takes the next ones
    with it, in threads, and nothing is timed until they all are.
    """
    if mebibytes is None:
        mebibytes = 0 if jax.default_backend() == "cpu" else ACCELERATOR_MEBIBYTES
    faulthandler.dump_traceback_later(MOST_ROW_SECONDS, exit=True)
    if number not in _prepared:
        rows = device_rows.all_rows()
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            for k in number, *next_numbers:
                _prepared[k] = threads.submit(device_rows.prepare, rows[k], mebibytes)
    try:
        return device_rows.measure(_prepared.pop(number).result())
    finally:
        faulthandler.cancel_dump_traceback_later()


def _line(*cells):
    return "| " + " | ".join(str(cell).replace("|", "/") for cell in cells) + " |"


def _figures(measured):
    """The cells of a row, after its name."""
    seconds, ratios = measured.seconds, []
    for peer in PEERS:
        fastest = min((who for who in seconds if who.peer == peer), key=seconds.get, default=None)
        if fastest is None:
            ratios.append("")
            continue
        form = fastest.form.rpartition(":")[2]
        ratio = f"{seconds[fastest] / seconds[OURS]:.3g}"
        ratios.append(ratio if form == peer.lower() else f"{ratio} ({form})")
    return measured.shape, f"{seconds[OURS] * 1e3:.3g}", *ratios, "; ".join(measured.notes)


def time_rows(rows, measure, minutes, report):
    """Report each of `rows`, a dict by number, until the time is up. Gives how many failed."""
    report(f"\n{LEGEND}\n\n{_line(*COLUMNS)}\n{'|---' * len(COLUMNS)}|")
    deadline, timed, failed = time.monotonic() + 60 * minutes, 0, 0
    for number, row in rows.items():
        if time.monotonic() >= deadline:
            break
        try:
            cells = _figures(measure(number))
            timed += 1
        except Exception as error:
            cells = *[""] * (len(COLUMNS) - 2), f"**FAILED** with {device_rows.described(error)}"
            failed += 1
        report(_line(row.name, *cells))
    left = len(rows) - timed - failed
    report(f"\nRows: {timed} timed, {failed} failed, {left} left for lack of time.")
    return failed


def run_tests(words, report):
    """Run the tests that need one device, and have any of `words`. Gives pytest's exit status."""
    options = "-q", "--tb=short", "--optimised", "-k", " or ".join(words)
    command = [sys.executable, "-m", "pytest", *options, *TESTS]
    tests = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(tests.stdout)
    lines = tests.stdout.splitlines()
    failures = [f"- {line}" for line in lines if line.startswith(("FAILED", "ERROR"))]
    report("\n".join(["", *failures, "", f"Tests: {lines[-1] if lines else 'pytest did not run'}"]))
    return tests.returncode


def _parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="only the rows or tests whose names hold one of these")
    add("--headlines", action="store_true", help="only the headline rows")
    add("--list", action="store_true", help="print the rows' names, and time nothing")
    add("--tests", action="store_true", help="run the tests of values, and time nothing")
    add("--minutes", type=float, default=8, help="start no row after so long (default: 8)")
    add(
        "--mib",
        type=float,
        help=f"grow each batch until the arguments and results have so many MiB (default: "
        f"{ACCELERATOR_MEBIBYTES}, or on a CPU 0, which keeps the sizes of `make bench`)",
    )
    add(
        "--together",
        type=int,
        default=min(os.cpu_count(), MOST_TOGETHER),
        help=f"compile so many rows at once (default: one for each core, up to {MOST_TOGETHER})",
    )
    add("--out", type=Path, default=Path("out/device.md"), help="the report, which is added to")
    return parser


def _chosen_rows(parser, args):
    """Those that the arguments ask for, by their numbers in `all_rows`."""
    rows = dict(enumerate(device_rows.all_rows()))
    if args.headlines:
        rows = {k: row for k, row in rows.items() if row.job.is_headline}
    for word in args.words:
        if not any(word in row.name for row in rows.values()):
            parser.error(f"no row's name holds {word!r}; --list prints their names")
    words = args.words or [""]
    return {k: row for k, row in rows.items() if any(word in row.name for word in words)}


def main():
    parser = _parser()
    args = parser.parse_args()
    rows = {} if args.tests else _chosen_rows(parser, args)
    if args.list:
        print(*(row.name for row in rows.values()), sep="\n")
        return 0

    def report(text):
        print(text, flush=True)
        with args.out.open("a") as file:
            print(text, file=file)

    args.out.parent.mkdir(parents=True, exist_ok=True)
    # JAX would take three quarters of a GPU's memory. Its setting has two names, and takes one.
    if torches.IS_INSTALLED and "XLA_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.45")
    worker = Worker()
    report(f"\n## {time.strftime('%Y-%m-%d %H:%M')}: {worker.call(_machine)}")
    report(f"\n`{shlex.join([*parser.prog.split(), *sys.argv[1:]])}`")
    if args.tests:
        worker.close()
        return run_tests(args.words, report)

    def measure(number):
        later = [k for k in rows if k > number]
        return worker.call(_measure, number, later[: args.together - 1], args.mib)

    failed = time_rows(rows, measure, args.minutes, report)
    worker.close()
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
