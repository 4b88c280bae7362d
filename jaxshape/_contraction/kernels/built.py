"""A contraction whose windows are few enough to build.

For "nt,t->n" with 3 taps on 10 cells, build the (8, 3) windows, multiply, and sum. If the result is
the one with windows, the product is added back through them. A formula and its reduction take the
places of the product and the sum, here as in `shifts` and `fused`.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._contraction.kernels import loop, terms
from jaxshape._contraction.plan.choice import MOST_COST
from jaxshape._contraction.plan.loops import Loop
from jaxshape._contraction.plan.scratch import subscripts
from jaxshape._contraction.types import Contraction
from jaxshape._core.arrays import cut, spread
from jaxshape._jax.fences import end_pass
from jaxshape._jax.lowering import Target
from jaxshape._strided.kernels import strided
from jaxshape._types.dims import ceil_div, symbolic
from jaxshape._types.dtypes import cast

# XLA:CPU stores a whole product in order to reduce it. So up to this many slices of one summed axis
# are added in the product's own loop. Otherwise, a 7x7 correlation takes 3.4 times as long.
MOST_SLICES = 32
# A slice of the innermost axis keeps a whole vector: 16 floats, with AVX-512.
_LANES = 16
# A product whose only sum is over fewer innermost cells than this is cut into single ones. Left to
# XLA's reduction, 12 channels take 7.5 times as long.
SHORT_SUM = 16


def _lanes(target: Target, c: Contraction, length: int) -> int:
    """The fewest cells that a slice keeps, of an innermost summed axis of `length`."""
    is_only_sum = not c.formula and c.count(c.summed) == length
    # Thin slices of an axis that a mesh has split would each be sent to every device.
    return 1 if is_only_sum and target.local and length < SHORT_SUM else _LANES


def _slices(target: Target, c: Contraction, factors: Sequence[jax.Array], axis: int) -> int:
    """Into how many slices a summed axis can be cut."""
    shape = jnp.broadcast_shapes(*(y.shape for y in factors))
    length, innermost = shape[axis], axis == len(shape) - 1
    # Another axis may be split over devices.
    may_be_split = not target.local and not innermost
    if may_be_split or symbolic(length):
        return 1
    lanes = _lanes(target, c, length) if innermost else 1
    most = min(length // lanes, MOST_SLICES)
    if c.formula:  # which is compiled again for each slice
        most = min(most, MOST_COST // max(c.formula.cost, 1))
    most = max(most, 1)
    # A short last slice is padded in every factor. That adds nothing only to a product.
    if c.formula:
        return max((n for n in range(1, most + 1) if length % (n * lanes) == 0), default=1)
    return 1 if any(y.shape[axis] == 1 for y in factors) else most


def _partly_summed(
    target: Target, c: Contraction, factors: Sequence[jax.Array], summed: Sequence[int]
) -> jax.Array:
    """The product, with the slices of one of the `summed` axes added up."""
    counts = ((_slices(target, c, factors, axis), axis) for axis in summed)
    count, axis = max(counts, default=(1, 0))
    if count == 1 or not target.cpu:
        return terms.value(c, factors)
    width = ceil_div(max(y.shape[axis] for y in factors), count)

    def product(first: int) -> jax.Array:
        slices = [y if y.shape[axis] == 1 else cut(y, axis, first, width) for y in factors]
        return terms.value(c, slices)

    products = (product(k * width) for k in range(count))
    # Unless this is stored, a 7x7 correlation takes 4.2 times as long.
    return end_pass(functools.reduce(terms.monoid_of(c).combine, products))


def _multiplied(target: Target, c: Contraction, values: Sequence[jax.Array]) -> jax.Array:
    """`jnp.einsum` as a product and a sum, which XLA:CPU runs faster than a batched dot."""
    labels = [sorted(c.labels(term)) for term in range(len(values))]
    widest = labels.index(max(labels, key=len))

    def memory_order(label: int) -> tuple[list[int], int]:
        return c.terms[widest].strides[label].array_axes, -abs(c.step(widest, label))

    order = sorted(c.held, key=memory_order)
    factors = [
        spread(y, len(order), [order.index(label) for label in of_operand])
        for y, of_operand in zip(values, labels, strict=True)
    ]
    summed = [axis for axis, label in enumerate(order) if label in c.summed]
    partial = _partly_summed(target, c, factors, summed)
    # A formula's value is repeated along any label that no operand has.
    unheld = set(order).difference(*labels)
    shape = [c.sizes[k] if k in unheld else n for k, n in zip(order, partial.shape, strict=True)]
    total = terms.monoid_of(c).reduce(jnp.broadcast_to(partial, shape), summed)
    kept = [label for label in order if label not in c.summed]
    return total.transpose([kept.index(label) for label in sorted(kept)])


def run(target: Target, c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, of tidy terms."""
    values = terms.windows_of(c, arrays)
    if c.formula or (target.cpu and c.elementwise):
        total = _multiplied(target, c, values)
    else:
        # One matrix product adds widely by itself. Anything that adds after it needs wide values.
        dtype = c.dtype if c.one_product else c.product_accumulator
        total = terms.einsum(c, subscripts(c), values, dtype)
    for label in c.summed - c.held:  # which only repeats the sum
        total *= jnp.asarray(c.sizes[label]).astype(total.dtype)
    result = c.terms[-1].without_broadcasts()
    held = [axis for axis, label in enumerate(sorted(c.labels(-1))) if label in c.held]
    total = lax.broadcast_in_dim(total, result.shape, held)
    like = terms.empty_result(c.with_dtype(total.dtype), total)
    return cast(strided.transposed_read(total, result, like), c.dtype)


def in_loops(
    target: Target, loops: Sequence[Loop], c: Contraction, arrays: Sequence[jax.Array]
) -> jax.Array:
    """As `run`, for one block at a time of nested `loops`, from the outermost."""
    if not loops:
        return run(target, c, arrays)
    return loop.run(functools.partial(in_loops, target, loops[1:]), loops[0], c, arrays)
