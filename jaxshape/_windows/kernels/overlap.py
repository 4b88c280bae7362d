"""Combining windows back into one array, in the form that its target runs fastest.

As a rule, that is `passes` over each axis in turn, or one transpose where windows only touch. A GPU
does it all in one kernel: with a term for each cell of a small window, or else by `skew`.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, scalar
from jaxshape._core.monoids import Monoid
from jaxshape._geometry.kernels import unpad_axis
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax import releases
from jaxshape._jax.fences import end_pass, seal
from jaxshape._jax.lowering import Target
from jaxshape._types.dims import symbolic
from jaxshape._windows.kernels import passes, skew
from jaxshape._windows.plan import skew as skew_plan

# Rows of these lengths, in windows that just touch, are interleaved faster than transposed.
# Transposed, 2x2 patches take 1.9 times as long.
INTERLEAVED_ROWS = (1, 2, 4)
# On a GPU, windows of so few cells are added tap by tap. That takes no transpose, as `skew` may.
# XLA's estimates by taps and by `skew` are 152 and 242 µs for 3x3 by 2. For 400 by 160, they are
# 1,289 and 128.
FEW_TAPS = 32


def _by_taps(w: jax.Array, geometry: Geometry, monoid: Monoid) -> jax.Array:
    """Overlap evenly spaced windows on every axis at once, with a term for each of their cells."""

    def term(tap: tuple[int, ...]) -> jax.Array:
        cells = w[(slice(None),) * geometry.taps_at + tap]
        config = [(0, 0, 0)] * cells.ndim
        for axis, j in zip(geometry.axes, tap, strict=True):
            before, after = j * axis.dilation, (axis.size - 1 - j) * axis.dilation
            config[axis.array_axis] = (before, after, axis.simplified().step - 1)
        return monoid.widened(lax.pad(cells, scalar(cells, monoid.identity), config))

    taps = itertools.product(*map(range, geometry.sizes))
    return functools.reduce(monoid.combine, map(term, taps))


def _abutting(w: jax.Array, geometry: Geometry) -> jax.Array:
    """Lay windows that just touch side by side, in one transpose."""
    at, rank = geometry.taps_at, len(geometry.axes)
    taps = {along: [at + index] for index, along in enumerate(geometry.array_axes)}
    outer = [*range(at), *range(at + rank, w.ndim)]
    groups = [[a, *taps.get(along, [])] for along, a in enumerate(outer)]
    shape = [math.prod(w.shape[a] for a in group) for group in groups]
    return lax.reshape(end_pass(lax.transpose(w, list(itertools.chain(*groups)))), shape)


def _growth(axis: Axis) -> float:
    """How many times larger overlapping along `axis` makes the array, if it does."""
    if symbolic(axis.count, axis.kept):
        return 1
    length = axis.kept if passes.is_scattered(axis) else axis.reach
    return max(length / (axis.count * axis.size), 1)


def _axis_by_axis(w: jax.Array, geometry: Geometry, monoid: Monoid) -> jax.Array:
    """Overlap each axis in turn, and last of all those that make the array larger."""
    left = list(geometry.axes)
    for axis in sorted(reversed(geometry.axes), key=_growth):  # noqa: C414
        w = passes.overlap_axis(w, axis, geometry.taps_at + left.index(axis), monoid)
        left.remove(axis)
    return w


def _untiled(target: Target, w: jax.Array) -> jax.Array:
    """`w`, for a transpose to read in a loop that XLA:CPU does not tile."""
    if not (releases.TILES_TRANSPOSES and target.cpu and target.local):
        return w
    return jnp.where(lax.optimization_barrier(True), w, jnp.zeros_like(w))  # a broadcast that stays


def _has_few_taps(geometry: Geometry) -> bool:
    """Whether `_by_taps` is a GPU's fastest way."""
    is_regular = geometry.evenly_spaced and not any(map(passes.is_scattered, geometry.axes))
    return is_regular and geometry.cells <= FEW_TAPS


def _are_corners(geometry: Geometry) -> bool:
    """Whether each window is the corners of a pixel or a voxel, which any target adds `_by_taps`.

    Axis by axis, a CPU takes 2 to 4 times as long over voxels.
    """
    are_pairs = all(axis.size == 2 and axis.step == 1 for axis in geometry.axes)
    return len(geometry.axes) > 1 and geometry.evenly_spaced and are_pairs


def _are_patches(geometry: Geometry) -> bool:
    """Whether the windows just touch, on several axes."""
    touching = all(axis.step == axis.size and axis.dilation == 1 for axis in geometry.axes)
    return len(geometry.axes) > 1 and geometry.evenly_spaced and touching


def _is_bare_transpose(w: jax.Array, geometry: Geometry) -> bool:
    """Whether these are patches with channels after their taps, and with no tail to be padded."""
    leaves_no_tail = all(axis.reach == axis.padded for axis in geometry.axes)
    return _are_patches(geometry) and leaves_no_tail and not geometry.has_taps_last(w.shape)


def _abuts(w: jax.Array, geometry: Geometry) -> bool:
    """Whether `_abutting` is the fastest way."""
    is_interleaved = geometry.axes[-1].size in INTERLEAVED_ROWS
    return _are_patches(geometry) and geometry.has_taps_last(w.shape) and not is_interleaved


def overlap(target: Target, w: jax.Array, geometry: Geometry, monoid: Monoid) -> jax.Array:
    """Combine windows, and drop the padding. A cell in no window gets the identity, or 0."""
    if target.gpu and _has_few_taps(geometry):
        w = _by_taps(w, geometry, monoid)
    elif _are_corners(geometry):
        w = seal(_by_taps(w, geometry, monoid))
    elif target.gpu and geometry.shares and skew_plan.suits(geometry):
        return skew.overlap(monoid.widened(w), geometry, monoid)
    elif _abuts(w, geometry):
        w = monoid.widened(_abutting(w, geometry))
    elif _is_bare_transpose(w, geometry):
        # If XLA tiles this loop, 16x16 patches of RGB take 3.7 times as long. The price is that a
        # sum over the channels straight after it takes up to 3 times as long.
        w = _axis_by_axis(_untiled(target, w), geometry, monoid)
    else:
        w = _axis_by_axis(w, geometry, monoid)
    for axis in geometry.axes:
        if passes.is_scattered(axis):
            w = cut(w, axis.array_axis, -axis.crop[0], axis.length)
        else:
            w = unpad_axis(cut(w, axis.array_axis, 0, axis.padded), axis)
    return w
