"""Maxima and minima of sliding windows, and the first cell that attains them.

A winner is found by comparing cells with each other, never with a second read of themselves, which
XLA may round differently.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import end_pass, fence, stored
from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import monoid, positions, where
from jaxshape._kernels.statistics.sliding import MOST_FUSED, Reduction, Run


def _first_best(name: str, values: Sequence[jax.Array], present: Any, labels: Any) -> Any:
    """The label of the first of `values` that is present and extreme. A NaN beats all numbers."""
    best, label, seen = values[0], labels[0], present[0]
    for k in range(1, len(values)):
        value, here, other = values[k], present[k], labels[k]
        if k % MOST_FUSED == 0:
            best, label = end_pass(best), end_pass(label)
        wins = ~(value <= best if name == "max" else value >= best) & ~jnp.isnan(best)
        if here is not None:  # a missing cell holds the identity, so it can only tie
            wins, seen = wins | (here & ~seen), seen | here
        best, label = jnp.where(wins, value, best), jnp.where(wins, other, label)
    return label


def _stored_label(count: int, target: Target, label: jax.Array) -> jax.Array:
    """`label`, one of `count`, decided once.

    A GPU pays for each byte, and a CPU for each change of width.
    """
    kept = label.astype(jnp.uint8) if target.gpu and count <= 2**8 else label
    return stored(target, kept).astype(label.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _merge(name: str, values: Sequence[jax.Array], present: Any) -> jax.Array:
    combine, best = monoid(name, values[0].dtype).combine, values[0]
    for k in range(1, len(values)):
        best = combine(end_pass(best) if k % MOST_FUSED == 0 else best, values[k])
    return best


@_merge.defjvp
def _(name: str, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    values, present = primals
    labels = [jnp.int32(k) for k in range(len(values))]
    winner = stand_in(
        None,
        functools.partial(_stored_label, len(values)),
        _first_best(name, values, present, labels),
    )
    return _merge(name, *primals), lax.select_n(winner, *tangents[0])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 2))
def _along(name: str, x: jax.Array, axis: int) -> jax.Array:
    return (jnp.max if name == "max" else jnp.min)(x, axis)


@_along.defjvp
def _(name: str, axis: int, primals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> Any:
    (x,), (dx,) = primals, tangents
    winner = fence((jnp.argmax if name == "max" else jnp.argmin)(x, axis, keepdims=True))
    index = positions(x.ndim, axis, x.shape[axis])
    return _along(name, x, axis), where(index == winner.astype(index.dtype), dx, 0).sum(axis)


def extreme(name: str, dtype: Any) -> Reduction:
    """The "max" or the "min". Its derivative follows the first cell that attains it."""
    ordered = not jnp.issubdtype(dtype, jnp.complexfloating)  # as argmax needs
    return Reduction(
        lambda parts: _merge(name, [p.summary for p in parts], [p.present for p in parts]),
        (lambda run, axis, _: _along(name, run.summary, axis)) if ordered else None,
        ends_passes=True,  # so the gradient keeps one winner, and not one for each pass
    )


def place_of_extreme(name: str) -> Reduction:
    """The "max" or the "min" with its place in the run, as a pair."""

    def merge(parts: Sequence[Run]) -> Any:
        values, present = [part.summary[0] for part in parts], [part.present for part in parts]
        starts = itertools.accumulate((part.cells for part in parts), initial=0)
        places = [part.summary[1] + start for part, start in zip(parts, starts, strict=False)]
        return _merge(name, values, present), _first_best(name, values, present, places)

    return Reduction(merge)
