"""JAX's settings at a call, kept for the work that is traced later.

A kernel is traced when its program is lowered, and a derivative rule when the program is
transformed. By then a `with jax.enable_x64():` around the call may have ended. So each primitive
records the settings as it is bound, and all its rules run under them.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import jax

Result = TypeVar("Result")


class Settings(NamedTuple):
    """Those that change what a kernel computes."""

    x64: bool
    matmul_precision: str | None

    @classmethod
    def current(cls) -> "Settings":
        """The settings in force now."""
        return cls(jax.enable_x64.value, jax.default_matmul_precision.value)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """A context in which these are in force again."""
        with jax.enable_x64(self.x64), jax.default_matmul_precision(self.matmul_precision):
            yield


def under_settings(rule: Callable[..., Result]) -> Callable[..., Result]:
    """A primitive's `rule`, run under the primitive's `settings`, which it need not take."""

    @functools.wraps(rule)
    def run(*args: object, settings: Settings, **parameters: object) -> Result:
        with settings.restored():
            return rule(*args, **parameters)

    return run
