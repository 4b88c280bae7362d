"""Reads and writes through views, beside hand-written JAX and torch."""

import jax.numpy as jnp
import torch
from jax import lax

import jaxshape as js
from benchmarks.harness import Jitted, Table, race, sample
from benchmarks.torches import to_torch
from benchmarks.view_cases import BATCH, CASES, N

IN_TORCH = {  # its pure writes
    "slice": lambda x, v: torch.select_scatter(x, v, 1, 5),
    "diagonal": lambda x, v: torch.diagonal_scatter(x, v, 1, 1, 2),
}


def _entrants(ours, others, *args, **options):
    fns = {"jaxshape": ours} | {f"plain:idiom {k + 1}": fn for k, fn in enumerate(others)}
    return {name: Jitted(fn, *args, **options) for name, fn in fns.items()}


def views():
    table = Table(f"Views of ({BATCH}, {N}, {N})", "plain", "torch")
    x, i = sample(BATCH, N, N), jnp.int32(5)
    for case, (view, reads, writes) in CASES.items():
        v = 1 + sample(*view(x, i).shape)
        table.row(
            f"{case}, get", race(_entrants(lambda x, i, view=view: view(x, i).get(), reads, x, i))
        )

        def write(x, i, v, view=view):
            return view(x, i).set(v)

        table.row(f"{case}, set in place", race(_entrants(write, writes, x, i, v, donate=True)))
        if in_torch := IN_TORCH.get(case):
            pure, args = _entrants(write, writes, x, i, v), (to_torch(x), to_torch(v))
            table.row(
                f"{case}, set in a copy", race(pure | {"torch": lambda f=in_torch, a=args: f(*a)})
            )
    x, w = sample(8, 480000), sample(8, 2998, 400)
    added = _entrants(
        lambda x, w: js.view(x).unfold(1, 400, 160).add(w),
        [lambda x, w: x + js.fold(w, 1, 480000, 160)],
        x,
        w,
    )
    table.row("windows, add, beside x + fold", race(added))
    cache, row = jnp.zeros((4, 8, 2048, 64), jnp.bfloat16), jnp.ones((4, 8, 64), jnp.bfloat16)
    looped = _entrants(
        lambda c, v: lax.fori_loop(0, 64, lambda i, c: js.view(c).select(2, i).set(v), c),
        [
            lambda c, v: lax.fori_loop(
                0, 64, lambda i, c: lax.dynamic_update_index_in_dim(c, v, i, 2), c
            )
        ],
        cache,
        row,
    )
    table.row("64 bfloat16 writes in a loop", race(looped))
    table.close()


TABLES = [views]
