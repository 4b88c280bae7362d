"""A contraction as a loop over blocks of one label, each of which is a smaller contraction.

For "nt,t->n" with 100 taps in blocks of 50, the first trip reads `x[:-50]` and `kernel[:50]`, and
the second `x[50:]` and `kernel[50:]`. Their results are added, or for a formula, combined by its
own reduction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
from jax import lax

from jaxshape._contraction.kernels.terms import Runner, empty_result, monoid_of
from jaxshape._contraction.plan.loops import Loop
from jaxshape._contraction.types import Contraction
from jaxshape._core.arrays import cut, dynamic_cut
from jaxshape._core.blocks import end_to_end, equal_blocks, map_blocks, scan_blocks
from jaxshape._jax.fences import end_pass, fence
from jaxshape._strided.types import Layout
from jaxshape._types.dims import replaced
from jaxshape._types.dtypes import accumulator, cast, index_dtype
from jaxshape._types.values import Index, fixed


class _Sliced(NamedTuple):
    """A term's `layout` for one block, on the slice of its array from `start` along one axis."""

    layout: Layout
    along: int | None = None  # None if the term lacks the label, so that all blocks read it whole
    start: Index = 0


def _sliced(term: Layout, label: int, first: Index, size: int) -> _Sliced:
    layout = term.sliced(label, 0, size)
    if not term.strides[label].array_axes:
        return _Sliced(layout)
    (along,) = term.strides[label].array_axes
    bounds, origin = layout.bounds(along), list(term.origin)
    start = origin[along] - bounds.before + first * term.strides[label].steps[along]
    origin[along] = bounds.before
    base = replaced(term.base, along, bounds.extent)
    return _Sliced(Layout(base, layout.strides, tuple(origin)), along, start)


@dataclass(frozen=True)
class _Trips:
    """The steps of one loop. `then` computes each block."""

    then: Runner
    c: Contraction
    loop: Loop
    arrays: Sequence[jax.Array]

    def _slice(self, x: jax.Array, block: _Sliced) -> jax.Array:
        if block.along is None:
            return x
        length = block.layout.base[block.along]
        if self.loop.unrolled:
            return cut(x, block.along, fixed(block.start), length)
        x = dynamic_cut(x, block.along, block.start, length)
        return end_pass(x)  # fused, a 7x7 correlation takes 2.3 times as long

    def _tied(self, first: Index) -> Sequence[jax.Array]:
        """The operands. XLA would hoist any step of a formula that it can, and store each tap's.

        In bfloat16, the gradient of 1,001 absolute differences would take 13 times the scratch.
        """
        if self.c.formula is None or self.loop.recomputed or not isinstance(first, jax.Array):
            return self.arrays
        _, arrays = lax.optimization_barrier((first, list(self.arrays)))
        return arrays

    def result(self, size: int, first: Index) -> jax.Array:
        """The sum over `size` values of the label from `first`, on its slice of the result."""

        def compute() -> jax.Array:
            blocks = [_sliced(term, self.loop.label, first, size) for term in self.c.terms]
            slices = list(map(self._slice, self._tied(first), blocks))
            return self.then(self.c.with_terms(block.layout for block in blocks), slices)

        return jax.checkpoint(compute, prevent_cse=False)() if self.loop.recomputed else compute()

    def added_to(self, size: int, total: jax.Array, first: Index) -> tuple[jax.Array, None]:
        """`total`, with that result added."""
        block = _sliced(self.c.terms[-1], self.loop.label, first, size)
        both = monoid_of(self.c).combine(self._slice(total, block), self.result(size, first))
        if block.along is not None:
            both = fence(both)  # fused, a transposed 15x15 filter takes 1.8 times as long
            both = lax.dynamic_update_slice_in_dim(
                total, both, block.start, block.along, allow_negative_indices=False
            )
        return both, None


def run(then: Runner, loop: Loop, c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, of tidy terms."""
    blocks = equal_blocks(c.sizes[loop.label], loop.block, unrolled=loop.unrolled)
    dtype = index_dtype(*(n for term in c.terms for n in term.base))
    result = c.terms[-1]
    array_axes = result.strides[loop.label].array_axes
    has_own_cells = array_axes and result.running_along(array_axes[0]) == [loop.label]
    if has_own_cells:  # so no two blocks meet
        stacks = map_blocks(_Trips(then, c, loop, arrays).result, blocks, dtype)
        return end_to_end(array_axes[0], *stacks)
    wide = c.with_dtype(accumulator(c.dtype))  # the blocks' sums must not be rounded
    start = empty_result(wide, arrays[0])
    total, _ = scan_blocks(_Trips(then, wide, loop, arrays).added_to, start, blocks, dtype)
    return cast(total, c.dtype)
