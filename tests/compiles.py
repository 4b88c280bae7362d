"""Counting what XLA compiles."""

import contextlib

import jax

_seen = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _seen.append(event) if event.endswith("backend_compile_duration") else 0
)


@contextlib.contextmanager
def counted():
    """Gives a function that tells how many programs have been compiled since."""
    before = len(_seen)
    yield lambda: len(_seen) - before
