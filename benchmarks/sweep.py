"""Seeded random geometries, to find cliffs. SWEEP_SEEDS=first:stop picks which to run."""

import os
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxshape as js
from benchmarks import idioms
from benchmarks.harness import Jitted, Table, gradient, race, sample
from benchmarks.torches import to_torch, torch_fold, torch_unfold


class Case(NamedTuple):
    shape: tuple
    axes: tuple
    size: int
    step: int
    window_axis: str
    dtype: str
    vmapped: bool


def draw(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 1, 2, 2, 3]))
    sizes = {
        1: [2, 3, 5, 8, 16, 25, 64, 100, 256, 400, 1024],
        2: [2, 3, 3, 4, 5, 7, 8, 16],
        3: [2, 3, 4, 5],
    }
    size = int(rng.choice(sizes[rank]))
    step = max(int(rng.choice([1, 1, 2, size // 4, size * 2 // 5, size // 2, size])), 1)
    cells, channels = 2 ** rng.uniform(14, 23), int(rng.choice([1, 3, 16, 64]))
    batch = int(rng.choice([1, 2, 8, 32]))
    while batch * channels > 1 and cells / (batch * channels) < (3 * size) ** rank:
        batch, channels = (batch // 2, channels) if batch > 1 else (1, channels // 2)
    count = max(round((cells / (batch * channels)) ** (1 / rank) / size), 3)
    space = ((count - 1) * step + size + int(rng.integers(step)) * int(rng.integers(2)),) * rank
    last = rng.random() < 0.5
    return Case(
        (batch, *space, channels) if last else (batch, channels, *space),
        tuple(range(2 - last, 2 - last + rank)),
        size,
        step,
        "adjacent" if last and rng.random() < 0.6 else "last",
        "bfloat16" if rng.random() < 0.3 else "float32",
        bool(rng.random() < 0.3),
    )


def _programs(case):
    axes = tuple(a - case.vmapped for a in case.axes)
    fns = {
        "jaxshape": lambda x: js.unfold(x, axes, case.size, case.step, window_axis=case.window_axis)
    }
    for name, fn in idioms.unfolds(axes, case.size, case.step).items():
        moved = case.window_axis == "adjacent"
        fns[name] = (lambda x, fn=fn: jnp.moveaxis(fn(x), axes[-1] + 1, -1)) if moved else fn
    return {name: jax.vmap(fn) if case.vmapped else fn for name, fn in fns.items()}


def _measure(case):
    x, fns = sample(*case.shape, dtype=case.dtype), _programs(case)
    forward = {name: Jitted(fn, x) for name, fn in fns.items()}
    w = forward["jaxshape"]()
    backward = {name: gradient(fn, x, w) for name, fn in fns.items()}
    compiling = max(forward["jaxshape"].compile_seconds, backward["jaxshape"].compile_seconds)
    channel = x.ndim - 1
    order = (
        [*range(channel), *range(x.ndim, w.ndim), channel]
        if case.window_axis == "adjacent"
        else None
    )
    geometry = case.axes, case.size, case.step, order
    forward["torch"] = partial(torch_unfold, to_torch(x), *geometry)
    backward["torch"] = partial(torch_fold, to_torch(w), case.shape, *geometry)
    backward["read"] = Jitted(partial(jnp.sum, dtype=jnp.float32), w)
    rounded = list(backward) if case.dtype == "bfloat16" else []  # the peers add in bfloat16
    return race(forward), race(backward, rounded), compiling


def sweep():
    first, stop = map(int, os.environ.get("SWEEP_SEEDS", "0:240").split(":"))
    results = {}
    for seed in range(first, stop):
        results[seed] = _measure(draw(seed))
        jax.clear_caches()
    for k, title in enumerate(["unfold", "Its gradient"]):
        table = Table(f"{title}, on {len(results)} geometries", "torch", "plain", "read")
        for seed, result in results.items():
            table.row(f"{seed}: {' '.join(map(str, draw(seed)))}", result[k])
        table.close()
        slow = sum(ratio < 1 / 1.25 for ratio in table.ratios["plain"])
        print(f"\n{slow} are over 25% slower than the best idiom.")
    print(f"\nThe longest compile took {max(result[2] for result in results.values()):.2f} s.")


TABLES = [sweep]
