import collections
import hashlib
import os

import jax
import pytest

jax.config.update("jax_traceback_in_locations_limit", 0)  # a tenth of the time to compile
jax.config.update("jax_num_cpu_devices", 8)
# Every test runs under the strictest settings that users may choose.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile as a user's program is")


def pytest_configure(config):
    # The tests compile thousands of tiny programs. This skips LLVM's optimiser, and keeps XLA's.
    if not config.getoption("--optimised"):
        os.environ["XLA_FLAGS"] = (
            f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_optimization_level=0"
        )


def _hash(item):
    """A number that has nothing to do with a case's seed, or with its place among the others."""
    return hashlib.sha256(item.nodeid.encode()).digest()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test with ten cases or more, one in five is quick, and the rest are a sweep."""
    cases = collections.defaultdict(list)
    for item in items:
        if item.path.stem not in ("test_errors", "test_structure"):  # which compile nothing
            cases[item.path, item.originalname].append(item)
    for own in cases.values():
        if len(own) >= 10:
            for item in sorted(own, key=_hash)[len(own) // 5 :]:
                item.add_marker(pytest.mark.sweep)
