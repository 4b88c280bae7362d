"""Reads and writes through views, each with its hand-written forms. It needs no torch."""

import jax.numpy as jnp
from jax import lax

import jaxshape as js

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
CASES = {  # our view, hand-written reads, and hand-written writes
    "slice": (
        lambda x, i: js.view(x).select(1, i),
        [lambda x, i: x[:, i]],
        [
            lambda x, i, v: x.at[:, i].set(v),
            lambda x, i, v: lax.dynamic_update_index_in_dim(x, v, i, 1),
        ],
    ),
    "diagonal": (
        lambda x, i: js.view(x).diagonal(1, 1, 2),
        [lambda x, i: jnp.diagonal(x, 1, 1, 2), lambda x, i: x.reshape(BATCH, -1)[:, 1 :: N + 1]],
        [lambda x, i, v: x.at[_diagonal()].set(v, **PROMISES)],
    ),
    "band": (
        lambda x, i: js.view(x).unfold(2, BAND).diagonal(0, 1, 2).transpose((0, 2, 1)),
        [lambda x, i: x.at[_band()].get(**PROMISES), lambda x, i: _skewed_band(x)],
        [lambda x, i, v: x.at[_band()].set(v, **PROMISES), lambda x, i, v: _band_by_rows(x, v)],
    ),
    "window": (
        lambda x, i: js.view(x).unfold(2, 64, 4).select(2, i),
        [lambda x, i: lax.dynamic_slice_in_dim(x, 4 * i, 64, 2)],
        [lambda x, i, v: lax.dynamic_update_slice_in_dim(x, v, 4 * i, 2)],
    ),
}
