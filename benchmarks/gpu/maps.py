"""`map_windows` and `map_tiles`, beside loops that also hold one batch at a time."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxshape as js
from benchmarks.gpu import plain
from benchmarks.gpu.case import Case


def looped_windows(fn, x, size, step, batch):
    """`fn` of each window along axis 1, stacked. Its gradient computes each batch again."""

    def one(start):
        return fn(lax.dynamic_slice_in_dim(x, start, size, 1))

    starts = jnp.arange(0, x.shape[1] - size + 1, step)
    return lax.map(jax.checkpoint(one, prevent_cse=False), starts, batch_size=batch)


def _looped_tiles(fn, axes, size, step, weights, exact, x):
    shape = [size if axis in axes else length for axis, length in enumerate(x.shape)]
    starts = [
        [*range(0, length - size, step), length - size] if axis in axes else [0]
        for axis, length in enumerate(x.shape)
    ]
    weights = jnp.broadcast_to(weights, [size if axis in axes else 1 for axis in range(x.ndim)])

    def updated(y, corner, op, tile):
        return lax.dynamic_update_slice(
            y, op(lax.dynamic_slice(y, corner, tile.shape), tile), corner
        )

    def add(state, corner):
        tile = fn(lax.dynamic_slice(x, corner, shape)).astype(jnp.float32)
        terms = (lax.add, tile * weights), (lax.add, weights), (lax.max, tile), (lax.min, tile)
        return [updated(y, corner, *term) for y, term in zip(state, terms, strict=False)], None

    covered = [length if axis in axes else 1 for axis, length in enumerate(x.shape)]
    state = [jnp.zeros(x.shape), jnp.zeros(covered)]
    if exact:
        state += [jnp.full(x.shape, -np.inf), jnp.full(x.shape, np.inf)]
    corners = jnp.array(list(itertools.product(*starts)))
    total, weight, *extremes = lax.scan(jax.checkpoint(add, prevent_cse=False), state, corners)[0]
    if not exact:
        return (total / weight).astype(x.dtype)
    high, low = extremes
    return jnp.where(high == low, high, plain.quotient(total, weight)).astype(x.dtype)


def looped_tiles(fn, axes, size, step, weights=np.float32(1)):  # noqa: B008
    """A weighted mean of tiles that is right for equal ones, and the usual one, which is not."""
    usual = partial(_looped_tiles, fn, axes, size, step, weights, False)
    exact = partial(_looped_tiles, fn, axes, size, step, weights, True)
    return {"loop": plain.with_derivative(exact, usual)}, {"loop": usual}


def _summed(window):
    return jnp.tanh(window).sum(1)


def _doubled(tile):
    return 2 * tile


def maps():
    shape = (256, 65536)
    ours = partial(js.map_windows, _summed, axis=1, size=400, step=20, batch_size=256)
    looped = partial(looped_windows, _summed, size=400, step=20, batch=256)
    yield Case(
        "map_windows of 400", (shape,), ours, {"lax.map": looped}, atomic_gradient=True, loops=True
    )
    ours = partial(js.map_tiles, jnp.tanh, axis=1, size=400, step=100, batch_size=16)
    forms = looped_tiles(jnp.tanh, (1,), 400, 100)
    yield Case(
        "map_tiles of 400, 16 at once", (shape,), ours, *forms, atomic_gradient=True, loops=True
    )
    for side, size in (256, 96), (256, 32):
        bell = np.exp(-32 * (np.arange(size, dtype=np.float32) / size - 0.5 + 0.5 / size) ** 2)
        weights = np.maximum(np.einsum("i,j,k->ijk", bell, bell, bell), 1e-3)
        geometry = {"axis": (2, 3, 4), "size": size, "step": size // 2}
        ours = partial(js.map_tiles, _doubled, **geometry, weights="gaussian")
        forms = looped_tiles(_doubled, (2, 3, 4), size, size // 2, weights)
        yield Case(f"map_tiles of {size}^3", ((1, 4, side, side, side),), ours, *forms, loops=True)


SUITES = [maps]
