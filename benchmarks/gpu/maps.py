"""`map_windows` and `map_tiles`, beside loops that also hold one batch at a time."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

import jaxshape as js
from benchmarks import plain
from benchmarks.gpu.case import Case


def looped_windows(fn, x, size, step, batch):
    """`fn` of each window along axis 1, stacked. Its gradient computes each batch again."""

    def one(start):
        return fn(lax.dynamic_slice_in_dim(x, start, size, 1))

    starts = jnp.arange(0, x.shape[1] - size + 1, step)
    return lax.map(jax.checkpoint(one, prevent_cse=False), starts, batch_size=batch)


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
    forms = plain.looped_tiles(jnp.tanh, (1,), 400, 100)
    yield Case(
        "map_tiles of 400, 16 at once", (shape,), ours, *forms, atomic_gradient=True, loops=True
    )
    overlaps = (1056, 32, None), (1050, 32, "gaussian"), (560, 16, None), (312, 8, "gaussian")
    for side, step, weights in overlaps:
        geometry = {"axis": (0, 1), "size": 64, "step": step}
        yield Case(
            f"map_tiles of 1,024 at step {step}, {weights or 'no'} weights, 128 at once",
            ((side, side, 3),),
            partial(js.map_tiles, jnp.tanh, **geometry, weights=weights, batch_size=128),
            {},
            most_launches=8 * (48 if step == 8 else 24),  # for 8 batches
            atomic_gradient=True,
            loops=True,
        )
    for side, size in (256, 96), (256, 32):
        geometry = {"axis": (2, 3, 4), "size": size, "step": size // 2}
        ours = partial(js.map_tiles, _doubled, **geometry, weights="gaussian")
        forms = plain.looped_tiles(_doubled, (2, 3, 4), size, size // 2, plain.gaussian(size))
        yield Case(f"map_tiles of {size}^3", ((1, 4, side, side, side),), ours, *forms, loops=True)


SUITES = [maps]
