"""Rewriting a contraction's terms, and running one whose windows are few enough to build."""

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import stored
from jaxshape._jax.target import Target
from jaxshape._jax.types import varying_like
from jaxshape._kernels.basics.arrays import along, cut
from jaxshape._kernels.views import strided
from jaxshape._kernels.views.lines import factored, lines_of
from jaxshape._types.contraction import Contraction
from jaxshape._types.dims import ceil_div, symbolic
from jaxshape._types.dtypes import cast
from jaxshape._types.layout import Layout, Stride

# A linear map of a term's array, with the layout that shows the same cells of what it returns.
Rewrite: TypeAlias = Callable[[jax.Array], tuple[jax.Array, Layout]]
Runner: TypeAlias = Callable[[Contraction, Sequence[jax.Array]], jax.Array]


def blank_result(c: Contraction, like: jax.Array) -> jax.Array:
    """Zeros for the result of `c`, which under `shard_map` vary as `like` does."""
    return varying_like(jnp.zeros(c.terms[-1].base, c.dtype), like)


def rewritten(
    run: Runner, c: Contraction, arrays: Sequence[jax.Array], rewrites: Sequence[Rewrite]
) -> jax.Array:
    """`run` on rewritten terms. The result goes back through its rewrite's transpose."""
    blank = blank_result(c, arrays[0])
    new, terms = zip(*(f(x) for f, x in zip(rewrites, (*arrays, blank), strict=True)), strict=True)
    result = run(c.with_terms(terms), new[:-1])
    return jax.linear_transpose(lambda y: rewrites[-1](y)[0], blank)(result)[0]


def tidy(layout: Layout, x: jax.Array) -> tuple[jax.Array, Layout]:
    """Rewrite a term so that each axis of its array is one label, or the whole of some windows.

    The longest label of an axis runs forward.
    """
    layout = layout.without_diagonals()
    lines, backward = lines_of(layout, layout.origin)
    x, lines = factored(x.reshape(layout.base), lines)
    steps, origin = [[0] * x.ndim for _ in layout.axes], [0] * x.ndim
    for axis, line in enumerate(lines):
        turned = layout.longest_first(leg.place for leg in line.legs)[0] in backward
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
    held = c.held
    letters = dict(zip(sorted(held), string.ascii_letters, strict=False))
    words = ["".join(letters[k] for k in sorted(c.labels(t) & held)) for t in range(len(c.terms))]
    return f"{','.join(words[:-1])}->{words[-1]}"


def windows_of(c: Contraction, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """What each operand's term shows of its array, with an axis for each of its own labels."""
    pairs = zip(arrays, c.terms[:-1], strict=True)
    return [strided.read(x, only_moving(term), term.origin) for x, term in pairs]


def _thinned(target: Target, factors: Sequence[jax.Array], axes: Sequence[int]) -> jax.Array:
    """The product, with slices of one of `axes` added in its own loop.

    XLA:CPU would store all of it to reduce it.
    """
    shape = jnp.broadcast_shapes(*(y.shape for y in factors))
    options = []
    for axis in axes:
        length, lanes = shape[axis], 16 if axis == len(shape) - 1 else 1
        # Another axis may be split over devices. A last slice must be padded in every factor.
        whole = (target.local or lanes > 1) and all(y.shape[axis] == length for y in factors)
        if whole and not symbolic(length) and (most := min(length // lanes, 32)) > 1:
            even = (n for n in range(most, most // 2, -1) if length % (n * lanes) == 0)
            options.append((next(even, most), axis))
    if not options:
        return functools.reduce(jnp.multiply, factors)
    terms, axis = max(options)
    width = ceil_div(shape[axis], terms)
    slices = ([cut(y, axis, k * width, width) for y in factors] for k in range(terms))
    products = (functools.reduce(jnp.multiply, ys) for ys in slices)
    return stored(target, functools.reduce(lax.add, products))


def _multiplied(target: Target, c: Contraction, values: Sequence[jax.Array]) -> jax.Array:
    """`jnp.einsum` as a product and a sum, which XLA:CPU runs faster than a batched dot."""
    labels = [sorted(c.labels(term)) for term in range(len(values))]
    widest = c.terms[labels.index(max(labels, key=len))]
    order = sorted(
        set().union(*labels), key=lambda k: (widest.axes[k].moved, -abs(sum(widest.axes[k].steps)))
    )
    spread = (
        along(y, len(order), [order.index(k) for k in own])
        for y, own in zip(values, labels, strict=True)
    )
    summed = [axis for axis, k in enumerate(order) if k in c.summed]
    product = lax.reduce_sum(_thinned(target, list(spread), summed), summed)
    kept = [k for k in order if k not in c.summed]
    return product.transpose([kept.index(k) for k in sorted(kept)])


def einsum(c: Contraction, words: str, values: Sequence[jax.Array], dtype: Any) -> jax.Array:
    """`jnp.einsum` of the `values` that the terms of `c` show, with a result of `dtype`."""
    if c.summed_alone:  # it would widen these operands alone, and then refuse to mix them
        values = [cast(y, dtype) for y in values]
    return jnp.einsum(words, *values, precision=c.precision, preferred_element_type=dtype)


def built(target: Target, c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    """Build each operand's windows, multiply, and add the result's back."""
    values, held = windows_of(c, arrays), c.held
    if target.cpu and c.elementwise:
        product = _multiplied(target, c, values)
    else:
        # One matrix product adds widely by itself. Anything that adds after it needs wide values.
        dtype = c.dtype if c.one_product else c.product_accumulator
        product = einsum(c, subscripts(c), values, dtype)
    for label in c.summed - held:
        product *= jnp.asarray(c.sizes[label]).astype(product.dtype)
    result = only_moving(c.terms[-1])
    own = [axis for axis, k in enumerate(sorted(c.labels(-1))) if k in held]
    blank = blank_result(c.with_dtype(product.dtype), product)
    pull = jax.linear_transpose(lambda y: strided.read(y, result, result.origin), blank)
    return cast(pull(lax.broadcast_in_dim(product, result.shape, own))[0], c.dtype)
