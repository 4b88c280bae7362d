"""Seeded random geometries, to find cliffs. SWEEP_SEEDS=first:stop picks which to run."""

import os
from functools import partial

import jax
import jax.numpy as jnp

from benchmarks import cases, torches
from benchmarks.harness import Jitted, Table, gradient, race, sample
from benchmarks.torches import to_torch


def _measure(case):
    x, fns = sample(*case.shape, dtype=case.dtype), cases.unfolding_forms(case)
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
    forward["torch"] = partial(torches.unfold, to_torch(x), *geometry)
    backward["torch"] = partial(torches.fold, to_torch(w), case.shape, *geometry)
    backward["read"] = Jitted(partial(jnp.sum, dtype=jnp.float32), w)
    rounded = list(backward) if case.dtype == "bfloat16" else []  # the peers add in bfloat16
    return race(forward), race(backward, rounded), compiling


def sweep():
    first, stop = map(int, os.environ.get("SWEEP_SEEDS", "0:240").split(":"))
    results = {}
    for seed in range(first, stop):
        results[seed] = _measure(cases.draw_unfolding(seed))
        jax.clear_caches()
    for k, title in enumerate(["unfold", "Its gradient"]):
        table = Table(f"{title}, on {len(results)} geometries", "torch", "plain", "read")
        for seed, result in results.items():
            table.row(f"{seed}: {' '.join(map(str, cases.draw_unfolding(seed)))}", result[k])
        table.close()
        slow = sum(ratio < 1 / 1.25 for ratio in table.ratios["plain"])
        print(f"\n{slow} are over 25% slower than the best idiom.")
    print(f"\nThe longest compile took {max(result[2] for result in results.values()):.2f} s.")


TABLES = [sweep]
