"""A contraction as a loop over blocks of one label, each of which is a smaller contraction."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.fence import stored
from jaxshape._jax.target import Target
from jaxshape._kernels.basics.arrays import cut
from jaxshape._kernels.contraction.terms import Runner, blank_result
from jaxshape._types.contraction import Contraction
from jaxshape._types.dtypes import accumulator, cast, index_dtype
from jaxshape._types.layout import Layout


def run(
    target: Target,
    then: Runner,
    c: Contraction,
    label: int,
    block: int,
    unrolled: bool,
    arrays: Sequence[jax.Array],
) -> jax.Array:
    """The sum, of tidy terms, `block` values of `label` at a time."""
    result, (blocks, left) = c.terms[-1], divmod(c.sizes[label], block)

    def boxed(term: Layout, first: Any, size: int) -> tuple[Layout, int, Any]:
        """A block of a term on the box that bounds it, and the axis and the start of that box."""
        if not term.axes[label].moved:
            return term.sliced(label, 0, size, 1), -1, 0
        (along,) = term.axes[label].moved
        part, base, origin = term.sliced(label, 0, size, 1), list(term.base), list(term.origin)
        origin[along], base[along] = part.bounds(along)
        start = term.origin[along] - origin[along] + first * term.axes[label].steps[along]
        return Layout(tuple(base), part.axes, tuple(origin)), along, start

    def take(x: jax.Array, box: Layout, along: int, start: Any) -> jax.Array:
        if along < 0:
            return x
        if unrolled:
            return cut(x, along, start, box.base[along])
        x = lax.dynamic_slice_in_dim(x, start, box.base[along], along, allow_negative_indices=False)
        return stored(target, x) if target.cpu else x  # where a fused one would not be vectorised

    def part(first: Any, size: int) -> jax.Array:
        boxes = [boxed(term, first, size) for term in c.terms]
        return then(
            c.with_terms(box for box, _, _ in boxes),
            [take(x, *box) for x, box in zip(arrays, boxes, strict=False)],
        )

    def add(total: jax.Array, first: Any, size: int) -> jax.Array:
        box, along, start = boxed(result, first, size)
        both = take(total, box, along, start) + part(first, size)
        if along < 0:
            return both
        return lax.dynamic_update_slice_in_dim(
            total, stored(target, both), start, along, allow_negative_indices=False
        )

    moved = result.axes[label].moved
    apart = moved and result.running_along(moved[0]) == [label]  # each block has its own cells
    if not apart and c.dtype != accumulator(c.dtype):  # the blocks' sums must not be rounded
        wide = c.with_dtype(accumulator(c.dtype))
        return cast(run(target, then, wide, label, block, unrolled, arrays), c.dtype)
    if unrolled and apart:
        return lax.concatenate([part(first, 1) for first in range(blocks)], moved[0])
    total = blank_result(c, arrays[0])
    if unrolled:
        return functools.reduce(lambda y, first: add(y, first, 1), range(blocks), total)
    firsts = block * lax.iota(index_dtype(*(n for term in c.terms for n in term.base)), blocks)
    if apart:
        parts = jnp.moveaxis(lax.map(lambda first: part(first, block), firsts), 0, moved[0])
        parts = lax.collapse(parts, moved[0], moved[0] + 2)
        return lax.concatenate([parts, part(blocks * block, left)], moved[0]) if left else parts
    total, _ = lax.scan(lambda y, first: (add(y, first, block), None), total, firsts)
    return add(total, blocks * block, left) if left else total
