"""Which cases a run takes. All of them take half an hour on two cores, mostly in compiling.

Each test gets an allowance of seconds, and runs as many of its cases as fit: all, if they are
cheap. `seconds.json` has the mean time of one case, so the choice is the same on every machine.
A test that is not in it yet runs whole.
"""

import collections
import hashlib
import json
import statistics
from pathlib import Path

RECORD = Path(__file__).with_name("seconds.json")
SHARES = {
    "all": "every case",
    "quick": "a few cases of each test, but none of the slowest",
    "first": "the quick cases, and every other one of those that CI adds",
    "second": "the quick cases, and the rest of those that CI adds",
}
QUICK_SECONDS, CI_SECONDS = 1.5, 8
# A test is left to CI if one case takes longer.
MOST_QUICK_CASE_SECONDS = 3
# What a case counts as at least, and so the unit of the record.
_LEAST_SECONDS = 0.01


def _test_of(case):
    """The name of a case without its parameters."""
    return case.partition("[")[0]


def _hash(name):
    """A number that has nothing to do with a case's seed, or with its place among the others."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest())


def of_one_test(share, cases, seconds):
    """Those of a test's `cases` that are in a `share`, if each takes `seconds`."""
    if share == "all" or seconds is None:
        return cases
    cases = sorted(cases, key=_hash)
    quick = 0 if seconds > MOST_QUICK_CASE_SECONDS else max(int(QUICK_SECONDS / seconds), 1)
    if share == "quick":
        return cases[:quick]
    in_ci = max(int(CI_SECONDS / seconds), 2)
    # The hash keeps one share from getting the odd case of every test.
    turn = (_hash(cases[0]) + (share == "second")) % 2
    return cases[:quick] + cases[quick + turn : in_ci : 2]


def chosen(share, cases):
    """The set of those `cases`, given by their node ids, that are in a `share`."""
    seconds, by_test = json.loads(RECORD.read_text()), collections.defaultdict(list)
    for case in cases:
        by_test[_test_of(case)].append(case)
    return {
        case for test, own in by_test.items() for case in of_one_test(share, own, seconds.get(test))
    }


def record(reports):
    """Note the mean time of each test in pytest's `reports`, and keep that of the others."""
    times = collections.defaultdict(list)
    for report in reports:
        times[_test_of(report.nodeid)].append(report.duration)
    means = {test: round(statistics.mean(own), 2) for test, own in times.items()}
    seconds = json.loads(RECORD.read_text())
    seconds |= {test: max(mean, _LEAST_SECONDS) for test, mean in means.items()}
    RECORD.write_text(json.dumps(seconds, indent=0, sort_keys=True) + "\n")
