"""A contraction of three operands or more, two at a time.

In "nct,tc,cd->nd", windows meet a depthwise kernel and then a dense one. The first two make a small
array "nc", so it pays to store that, and to give each step the formulation that suits it.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxshape._kernels.contraction.terms import Runner
from jaxshape._types.contraction import Contraction
from jaxshape._types.dims import Shape
from jaxshape._types.dtypes import cast
from jaxshape._types.layout import Layout


class Pair(NamedTuple):
    """The two `operands` to contract first, and the labels of their product that are `kept`."""

    operands: tuple[int, int]
    kept: Shape
    products: int  # how many multiplications both steps take


def _pair(c: Contraction, operands: tuple[int, int]) -> Pair:
    inside = c.labels(operands[0]) | c.labels(operands[1])
    others = (term for term in range(len(c.terms)) if term not in operands)
    outside = set().union(*map(c.labels, others))
    return Pair(operands, tuple(sorted(inside & outside)), c.count(inside) + c.count(outside))


def find(c: Contraction, most_cells: int) -> Pair | None:
    """The pair that saves most work, of those whose product has at most `most_cells`."""
    count = len(c.terms) - 1
    if count < 3 or not c.summed <= c.held:
        return None
    pairs = (_pair(c, operands) for operands in itertools.combinations(range(count), 2))
    at_once = c.count(range(len(c.sizes)))
    useful = [p for p in pairs if c.count(p.kept) <= most_cells and p.products < at_once]
    return min(useful, key=lambda pair: pair.products, default=None)


def _without_unused_labels(c: Contraction) -> Contraction:
    """A label that no term has would count as a sum of so many equal values."""
    for label in c.summed - c.held:
        c = c.resized(label, 1)
    return c


def run(then: Runner, c: Contraction, pair: Pair, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum. As in `jnp.einsum`, the pair's product has the result's dtype."""
    shape = tuple(c.sizes[label] for label in pair.kept)
    between = Layout.whole(shape).labelled(pair.kept, c.sizes)
    first = c.with_terms((*(c.terms[k] for k in pair.operands), between))
    product = then(_without_unused_labels(first), [arrays[k] for k in pair.operands])

    rest = [k for k in range(len(arrays)) if k not in pair.operands]
    second = c.with_terms((between, *(c.terms[k] for k in rest), c.terms[-1]))
    factors = [product, *(cast(arrays[k], c.dtype) for k in rest)]
    return then(_without_unused_labels(second), factors)
