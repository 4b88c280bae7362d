"""Rewriting a contraction's terms, and running one whose windows are few enough to build."""

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.types import varying_like
from jaxshape._kernels import strided
from jaxshape._kernels.arrays import along, cut
from jaxshape._kernels.lines import factored, lines_of
from jaxshape._types.contraction import Contraction, rough
from jaxshape._types.layout import Layout, Stride

# A linear map of a term's array, with the layout that shows the same cells of what it returns.
Rewrite: TypeAlias = Callable[[jax.Array], tuple[jax.Array, Layout]]
Runner: TypeAlias = Callable[[Contraction, Sequence[jax.Array]], jax.Array]


def zeros_for(layout: Layout, like: jax.Array) -> jax.Array:
    """An array for `layout` to view, with the dtype of `like`."""
    return varying_like(jnp.zeros(layout.base, like.dtype), like)


def rewritten(
    run: Runner, c: Contraction, arrays: Sequence[jax.Array], rewrites: Sequence[Rewrite]
) -> jax.Array:
    """`run` on rewritten terms. The result goes back through its rewrite's transpose."""
    blank = zeros_for(c.terms[-1], arrays[0])
    new, terms = zip(*(f(x) for f, x in zip(rewrites, (*arrays, blank), strict=True)), strict=True)
    result = run(c.with_terms(terms), new[:-1])
    return jax.linear_transpose(lambda y: rewrites[-1](y)[0], blank)(result)[0]  # type: ignore[no-any-return]


def tidy(layout: Layout, x: jax.Array) -> tuple[jax.Array, Layout]:
    """Rewrite a term so that each axis of its array is one label, or the whole of some windows.

    The longest label of an axis runs forward.
    """
    layout = layout.without_diagonals()
    lines, backward = lines_of(layout, layout.origin)
    x, lines = factored(x.reshape(layout.base), lines)
    steps, origin = [[0] * x.ndim for _ in layout.axes], [0] * x.ndim
    for axis, line in enumerate(lines):
        turned = max(line.legs, key=lambda leg: rough(leg.size)).place in backward
        x = lax.rev(cut(x, axis, 0, line.extent), [axis] * turned)
        for place, size, step in line.legs:
            against = (place in backward) != turned
            steps[place][axis] = -step if against else step
            origin[axis] += (size - 1) * step * against
    axes = (Stride(axis.size, tuple(own)) for axis, own in zip(layout.axes, steps, strict=True))
    return x, Layout(x.shape, tuple(axes), tuple(origin))


def only_moving(layout: Layout) -> Layout:
    """`layout` without the labels that it lacks."""
    return layout.with_axes([axis for axis in layout.axes if axis.moved])


def subscripts(c: Contraction) -> str:
    """The sum as `jnp.einsum` takes it, of arrays that have their own labels alone."""
    held = set().union(*map(c.labels, range(len(c.terms) - 1)))
    letters = dict(zip(sorted(held), string.ascii_letters, strict=False))
    words = ["".join(letters[k] for k in sorted(c.labels(t) & held)) for t in range(len(c.terms))]
    return f"{','.join(words[:-1])}->{words[-1]}"


def built(cpu: bool, c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    """Build each operand's windows, multiply, and add the result's back."""
    values = [
        strided.read(x, only_moving(t), t.origin) for x, t in zip(arrays, c.terms, strict=False)
    ]
    labels = [sorted(c.labels(term)) for term in range(len(arrays))]
    held, kept = sorted(set().union(*labels)), sorted(c.labels(-1))
    product: Any
    if cpu and (held in labels or not c.summed & set(held)):  # XLA:CPU's batched dot is slower
        spread = (
            along(y, len(held), list(map(held.index, own)))
            for y, own in zip(values, labels, strict=True)
        )
        product = lax.reduce_sum(
            functools.reduce(jnp.multiply, spread), [a for a, k in enumerate(held) if k not in kept]
        )
    else:
        product = jnp.einsum(subscripts(c), *values, precision=c.precision)
    for label in c.summed - set(held):
        product *= jnp.asarray(c.sizes[label]).astype(product.dtype)
    result = only_moving(c.terms[-1])
    product = lax.broadcast_in_dim(
        product, result.shape, [a for a, k in enumerate(kept) if k in held]
    )
    pull = jax.linear_transpose(
        lambda y: strided.read(y, result, result.origin), zeros_for(result, product)
    )
    return pull(product)[0]  # type: ignore[no-any-return]
