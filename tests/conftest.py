import collections
import os
import zlib

import jax
import pytest

jax.config.update("jax_traceback_in_locations_limit", 0)  # a tenth of the time to compile
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_default_matmul_precision", "highest")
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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test's many seeds, rows or recorded cases, one in five is quick and the rest a sweep."""
    seen = collections.Counter()
    for item in items:
        if {"seed", "op", "case"} & set(item.fixturenames):
            seen[item.originalname] += 1
            if (seen[item.originalname] + zlib.crc32(item.originalname.encode())) % 5:
                item.add_marker(pytest.mark.sweep)
