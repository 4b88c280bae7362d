"""Reads and writes through views, beside hand-written JAX and torch."""

import jax.numpy as jnp
import torch
from jax import lax

import jaxshape as js
from benchmarks.harness import Jitted, Table, race, sample
from benchmarks.torches import to_torch

BATCH, N, BAND = 64, 512, 33
ROWS = N - BAND + 1


def _diagonal():
    return slice(None), jnp.arange(N - 1), jnp.arange(1, N)


def _band():
    return (
        slice(None),
        jnp.arange(ROWS)[:, None],
        jnp.arange(ROWS)[:, None] + jnp.arange(BAND)[None],
    )


def _skewed_band(x):
    return jnp.pad(x.reshape(BATCH, -1), ((0, 0), (0, N))).reshape(BATCH, N, N + 1)[:, :ROWS, :BAND]


def _band_by_rows(x, v):
    corners = jnp.stack([jnp.arange(ROWS)] * 2, 1)
    numbers = lax.ScatterDimensionNumbers((0, 2), (1,), (1, 2))
    return lax.scatter(x, corners, v, numbers, unique_indices=True, mode="promise_in_bounds")


PROMISES = {"unique_indices": True, "indices_are_sorted": True, "mode": "promise_in_bounds"}
CASES = {  # our view, hand-written reads, hand-written writes, and torch's pure write
    "slice": (
        lambda x, i: js.view(x).select(1, i),
        [lambda x, i: x[:, i]],
        [
            lambda x, i, v: x.at[:, i].set(v),
            lambda x, i, v: lax.dynamic_update_index_in_dim(x, v, i, 1),
        ],
        lambda x, v: torch.select_scatter(x, v, 1, 5),
    ),
    "diagonal": (
        lambda x, i: js.view(x).diagonal(1, 1, 2),
        [lambda x, i: jnp.diagonal(x, 1, 1, 2), lambda x, i: x.reshape(BATCH, -1)[:, 1 :: N + 1]],
        [lambda x, i, v: x.at[_diagonal()].set(v, **PROMISES)],
        lambda x, v: torch.diagonal_scatter(x, v, 1, 1, 2),
    ),
    "band": (
        lambda x, i: js.view(x).unfold(2, BAND).diagonal(0, 1, 2).transpose((0, 2, 1)),
        [lambda x, i: x.at[_band()].get(**PROMISES), lambda x, i: _skewed_band(x)],
        [lambda x, i, v: x.at[_band()].set(v, **PROMISES), lambda x, i, v: _band_by_rows(x, v)],
        None,
    ),
    "window": (
        lambda x, i: js.view(x).unfold(2, 64, 4).select(2, i),
        [lambda x, i: lax.dynamic_slice_in_dim(x, 4 * i, 64, 2)],
        [lambda x, i, v: lax.dynamic_update_slice_in_dim(x, v, 4 * i, 2)],
        None,
    ),
}


def _entrants(ours, others, *args, **options):
    fns = {"jaxshape": ours} | {f"plain:idiom {k + 1}": fn for k, fn in enumerate(others)}
    return {name: Jitted(fn, *args, **options) for name, fn in fns.items()}


def views():
    table = Table(f"Views of ({BATCH}, {N}, {N})", "plain", "torch")
    x, i = sample(BATCH, N, N), jnp.int32(5)
    for case, (view, reads, writes, in_torch) in CASES.items():
        v = 1 + sample(*view(x, i).shape)
        table.row(
            f"{case}, get", race(_entrants(lambda x, i, view=view: view(x, i).get(), reads, x, i))
        )

        def write(x, i, v, view=view):
            return view(x, i).set(v)

        table.row(f"{case}, set in place", race(_entrants(write, writes, x, i, v, donate=True)))
        if in_torch:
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
