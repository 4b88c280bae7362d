"""A contraction as one fused sum of shifted products.

Where the result is the one with windows, no product is moved or scattered: the operands are read
at the mirrored shifts instead, once for each phase of the step.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import stored
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import cut, pad, positions, where
from jaxshape._kernels.views import strided
from jaxshape._types.contraction import Contraction, rough
from jaxshape._types.dims import ceil_div
from jaxshape._types.layout import Layout, Stride


def unrolled(c: Contraction) -> list[int]:
    """The labels that get a product for each of their values."""
    return sorted(c.summed | {tap for line in c.windows(-1) for tap in line[1:]})


def run(target: Target, c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, of tidy terms."""
    result, fixed = c.terms[-1], unrolled(c)
    # The label that runs along each axis of the result, its step, and how far taps shift it.
    labels = [
        next(k for k in result.running_along(a) if k not in fixed) for a in range(len(result.base))
    ]
    steps = [result.axes[k].steps[a] for a, k in enumerate(labels)]
    counts = [ceil_div(n, step) for n, step in zip(result.base, steps, strict=True)]
    spare = [count - c.sizes[k] for count, k in zip(counts, labels, strict=True)]

    def prepared(x: jax.Array, term: Layout) -> tuple[jax.Array, Layout]:
        origin = list(term.origin)
        for k, more in zip(labels, spare, strict=True):
            for along in term.axes[k].moved:
                room = more * abs(term.axes[k].steps[along])
                x, origin[along] = pad(x, along, room, room), origin[along] + room
        # Or the padding, and whatever made the operand, is fused into every product.
        reads = c.count(range(len(c.sizes))) / math.prod(map(rough, term.base))
        x = stored(target, x) if target.cpu and (reads >= 1.5 or any(spare)) else x
        return x, Layout(x.shape, term.axes, tuple(origin))

    operands = list(map(prepared, arrays, c.terms))
    # Past a label's ends, a product needs a mask unless every operand shows padding there.
    alone = (c.labels(t) - set(itertools.chain(*c.windows(t))) for t in range(len(arrays)))
    padded = set.intersection(*alone)
    unsafe = [more != 0 and k not in padded for k, more in zip(labels, spare, strict=True)]
    # Tied to the operands, or XLA would hoist every mask out of a loop and store it.
    zero = lax.optimization_barrier((jnp.int32(0), arrays))[0]

    def product(values: Sequence[int], shifts: Sequence[int]) -> jax.Array:
        factors = []
        for x, term in operands:
            for k, value in (
                *zip(fixed, values, strict=True),
                *zip(labels, (-s for s in shifts), strict=True),
            ):
                term = term.advanced(term.axes[k].steps, value)
            axes = (
                Stride(n if term.axes[k].moved else 1, term.axes[k].steps)
                for k, n in zip(labels, counts, strict=True)
            )
            factors.append(strided.read(x, term.with_axes(list(axes)), term.origin))
        y = jnp.broadcast_to(functools.reduce(jnp.multiply, factors), counts)
        for axis in itertools.compress(range(y.ndim), unsafe):
            at = positions(y.ndim, axis, counts[axis]) + zero
            y = where((at >= shifts[axis]) & (at < shifts[axis] + c.sizes[labels[axis]]), y, 0)
        return y

    sums: dict[tuple[int, ...], jax.Array] = {}
    for values in itertools.product(*(range(c.sizes[k]) for k in fixed)):
        at = result
        for k, value in zip(fixed, values, strict=True):
            at = at.advanced(result.axes[k].steps, value)
        moves = [divmod(offset, step) for offset, step in zip(at.origin, steps, strict=True)]
        y, phase = product(values, [shift for shift, _ in moves]), tuple(p for _, p in moves)
        sums[phase] = sums[phase] + y if phase in sums else y
    if math.prod(steps) == 1:
        return sums[phase]
    every = itertools.product(*map(range, steps))
    phases = [stored(target, sums[p]) if p in sums else jnp.zeros_like(y) for p in every]
    return _interleaved(phases, steps, result.base)


def _interleaved(phases: list[jax.Array], steps: Sequence[int], shape: Sequence[int]) -> jax.Array:
    for axis, step in reversed(list(enumerate(steps))):
        groups = (jnp.stack(phases[k : k + step], axis + 1) for k in range(0, len(phases), step))
        phases = [cut(lax.collapse(y, axis, axis + 2), axis, 0, shape[axis]) for y in groups]
    return phases[0]
