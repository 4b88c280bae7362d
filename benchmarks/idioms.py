"""Windows as people write them in plain JAX. Window axes come last."""

import itertools
import math

import jax
import jax.numpy as jnp
from jax import lax


def _count(x, axis, size, step):
    return (x.shape[axis] - size) // step + 1


def _gather(x, axis, size, step):
    index = step * jnp.arange(_count(x, axis, size, step))[:, None] + jnp.arange(size)[None]
    return x.at[(slice(None),) * axis + (index,)].get(mode="promise_in_bounds")


def _dynamic_slices(x, axis, size, step):
    starts = step * jnp.arange(_count(x, axis, size, step))
    return jax.vmap(lambda i: lax.dynamic_slice_in_dim(x, i, size, axis), out_axes=axis)(starts)


def _blocks(x, axis, size, step):
    """Shifted blocks of one step each. Its gradient is a sum of padded blocks."""
    count, pieces = _count(x, axis, size, step), -(-size // step)
    spare = (count + pieces - 1) * step - x.shape[axis]
    x = lax.pad(x, x.dtype.type(0), [(0, spare * (a == axis), 0) for a in range(x.ndim)])
    x = x.reshape(*x.shape[:axis], -1, step, *x.shape[axis + 1 :])
    blocks = [lax.slice_in_dim(x, j, j + count, axis=axis) for j in range(pieces)]
    return lax.slice_in_dim(jnp.concatenate(blocks, axis + 1), 0, size, axis=axis + 1)


def _axis_by_axis(one_axis, axes, size, step):
    def unfold(x):
        for axis in axes:
            x = jnp.moveaxis(one_axis(x, axis, size, step), axis + 1, -1)
        return x

    return unfold


def _stacked_slices(axes, size, step):
    def unfold(x):
        taps = []
        for corner in itertools.product(range(size), repeat=len(axes)):
            tap = x
            for axis, j in zip(axes, corner, strict=True):
                tap = lax.slice_in_dim(tap, j, x.shape[axis] - size + j + 1, step, axis)
            taps.append(tap)
        return jnp.stack(taps, -1).reshape(taps[0].shape + (size,) * len(axes))

    return unfold


def unfolds(axes, size, step):
    """The idioms that compile in reasonable time for this geometry."""
    found = {
        "gather": _axis_by_axis(_gather, axes, size, step),
        "dynamic_slice": _axis_by_axis(_dynamic_slices, axes, size, step),
    }
    if math.ceil(size / step) <= 64 // len(axes) ** 2:
        found["blocks"] = _axis_by_axis(_blocks, axes, size, step)
    if size ** len(axes) <= 27:
        found["slices"] = _stacked_slices(axes, size, step)
    return {f"plain:{name}": fn for name, fn in found.items()}


def fold_by_loop(w, length, step):
    """Overlap-add of (batch, windows, channels, size), a window at a time."""

    def add(i, x):
        cells = lax.dynamic_slice_in_dim(x, i * step, w.shape[3], 1)
        return lax.dynamic_update_slice_in_dim(x, cells + w[:, i].swapaxes(1, 2), i * step, 1)

    return lax.fori_loop(0, w.shape[1], add, jnp.zeros((w.shape[0], length, w.shape[2]), w.dtype))


def shifted(x, size, rank=2):
    """Each tap, with `x` as that tap sees it."""
    x = jnp.pad(x, [(0, 0), *[(size // 2,) * 2] * rank, (0, 0)])
    for tap in itertools.product(range(size), repeat=rank):
        yield (
            tap,
            x[:, *(slice(j, j + n - size + 1) for j, n in zip(tap, x.shape[1:], strict=False))],
        )


def convolve(x, kernel, groups=1):
    space = "HW"[: x.ndim - 2]
    numbers = f"N{space}C", f"{space}IO", f"N{space}C"
    return lax.conv_general_dilated(
        x, kernel, (1,) * len(space), "SAME", None, None, numbers, groups
    )
