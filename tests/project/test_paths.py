"""How much of the library a call runs."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxshape as js

ROOT = Path(js.__file__).parent


def files_run_by(fn, *args):
    """The library's files in which some function runs, from the call to the compiled program."""
    found = set()
    jax.clear_caches()
    sys.setprofile(lambda frame, *_: found.add(frame.f_code.co_filename))
    try:
        fn(*args)
    finally:
        sys.setprofile(None)
    return {str(Path(name).relative_to(ROOT)) for name in found if name.startswith(str(ROOT))}


BASIC = {
    "select": (lambda x: js.select(x, 1, 2), 12),
    "select the first": (lambda x: js.select(x, 0, 0), 12),
    "roll": (lambda x: js.roll(x, 2, 1), 14),
    "roll the flattened array": (lambda x: js.roll(x, 5), 14),
    "roll by an array": (lambda x: js.roll(x, jnp.int32(2), 1), 14),
}


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", BASIC)
def test_a_basic_op_is_a_short_path(name, wrap):
    fn, most = BASIC[name]
    assert 3 <= len(files_run_by(wrap(fn), jnp.ones((3, 4096)))) <= most


ON_WINDOWS = {
    "roll": lambda x: js.roll(x, 2, 1),
    "unfold": lambda x: js.unfold(x, 1, 3, padding="same", pad_mode="reflect"),
    "fold": lambda x: js.fold(x, 0, 11, reduce="mean"),
    "reduce_windows": lambda x: js.reduce_windows(x, 1, 3, padding="same"),
    "einsum": lambda x: js.einsum("bnt,t->bn", js.view(x).unfold(1, 8, padding="same"), x[0]),
    "arithmetic": lambda x: abs(js.view(x).unfold(1, 3)).sum(2),
    "map_tiles": lambda x: js.map_tiles(jnp.tanh, x, 1, 4, 2),
}


@pytest.mark.parametrize("name", ON_WINDOWS)
def test_one_device_needs_only_the_entry_of_the_sharding_folder(name):
    files = files_run_by(jax.grad(lambda x: ON_WINDOWS[name](x).sum()), jnp.ones((4, 8)))
    assert {name for name in files if name.startswith("_sharding")} <= {"_sharding/entry.py"}
