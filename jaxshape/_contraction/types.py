"""A sum of products, each of whose operands is read through strides, and so is its result.

A label is one of the letters in `einsum`'s subscripts, as a number. In "nt,t->n", n is label 0 and
t is label 1. Where two labels run along one axis of an array they make windows: the longer is the
position, which counts the windows, and the shorter is the tap, which counts a window's cells.

A `Formula` may take the place of the product, and another reduction that of the sum.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
from jax.lax import PrecisionLike

from jaxshape._core.monoids import MonoidName
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes, Dim, Shape, rough
from jaxshape._types.dtypes import DType, product_accumulator


class Labels(NamedTuple):
    """Subscripts as numbers: the labels of each operand and of the result, and each one's size."""

    operands: tuple[Axes, ...]
    result: Axes
    sizes: Shape

    @property
    def result_shape(self) -> Shape:
        """The size of each of the result's labels."""
        return tuple(self.sizes[label] for label in self.result)

    @property
    def reduced(self) -> Axes:
        """The labels that the result lacks."""
        return tuple(label for label in range(len(self.sizes)) if label not in self.result)


class ProductDtypes(NamedTuple):
    """The dtype in which the operands are multiplied, and that to which their sum is rounded."""

    operands: DType
    result: DType


class Formula(NamedTuple):
    """A function `fn` of one cell of each operand, and the `reduction` of its values."""

    fn: Callable[..., jax.Array]
    reduction: MonoidName = "sum"  # only a sum may have windows in its result
    scratch: int = 1  # how many cells it may store for each value, in its gradient too
    cost: int = 1  # roughly how many instructions it takes


@dataclass(frozen=True)
class Contraction:
    """For every value of every label, add the product of the operands' cells to the result's cell.

    `terms` are the operands and, last, the result. Each has an axis for every label, which does not
    move if the term lacks that label. So a gradient is the same sum with two terms swapped.
    """

    terms: tuple[Layout, ...]
    dtype: DType  # of the result; the operands may be narrower
    precision: PrecisionLike = None
    formula: Formula | None = None  # in the place of the product

    @property
    def reduction(self) -> MonoidName:
        """How the values that land on one cell of the result are combined."""
        return self.formula.reduction if self.formula else "sum"

    @property
    def sizes(self) -> Shape:
        """The size of each label."""
        return self.terms[0].shape

    def labels(self, term: int) -> set[int]:
        """The labels that a term depends on."""
        return {label for label, stride in enumerate(self.terms[term].strides) if stride.array_axes}

    def count(self, labels: Iterable[int]) -> int:
        """Roughly how many values `labels` take together."""
        return math.prod(rough(self.sizes[label]) for label in labels)

    def cells(self, term: int) -> int:
        """Roughly how many cells a term's array has."""
        return math.prod(map(rough, self.terms[term].base))

    def windows(self, term: int) -> list[list[int]]:
        """The labels that share an axis of a term's array: a position, and then its taps."""
        layout = self.terms[term]
        lines = (layout.running_along(along) for along in range(len(layout.base)))
        return [layout.longest_first(line) for line in lines if len(line) > 1]

    def step(self, term: int, label: int) -> int:
        """The step of a label along the one axis of a term's array that it runs along, or 0."""
        return sum(self.terms[term].strides[label].steps)

    @property
    def taps(self) -> set[int]:
        """The labels to fix, so that no term has windows."""
        lines = [line for term in range(len(self.terms)) for line in self.windows(term)]
        return {tap for line in lines for tap in line[1:]}

    @property
    def summed(self) -> set[int]:
        """The labels that the result lacks."""
        return {k for k, size in enumerate(self.sizes) if size != 1} - self.labels(-1)

    @property
    def held(self) -> set[int]:
        """The labels that some operand depends on. A formula counts as depending on all."""
        if self.formula:
            return self.summed | self.labels(-1)
        return set().union(*map(self.labels, range(len(self.terms) - 1)))

    @property
    def summed_alone(self) -> set[int]:
        """The labels to sum that are not shared by two operands, so need no product."""
        uses = [label for term in range(len(self.terms) - 1) for label in self.labels(term)]
        return {label for label in self.summed if uses.count(label) < 2}

    @property
    def elementwise(self) -> bool:
        """Whether it is no matrix product: some operand has every label, or none is summed."""
        operands = [self.labels(term) for term in range(len(self.terms) - 1)]
        return self.formula is not None or self.held in operands or not self.summed & self.held

    @property
    def one_product(self) -> bool:
        """Whether one product of two built operands is the result, with nothing to add after it."""
        is_pair = len(self.terms) == 3 and not self.formula
        return is_pair and not self.summed_alone and not self.windows(-1)

    @property
    def product_accumulator(self) -> DType:
        """The dtype in which to add products."""
        return product_accumulator(self.dtype)

    def with_dtype(self, dtype: DType) -> "Contraction":
        """The same sum, with a result of `dtype`."""
        return replace(self, dtype=dtype)

    def with_terms(self, terms: Iterable[Layout]) -> "Contraction":
        """The same sum, of other terms."""
        return replace(self, terms=tuple(terms))

    def resized(self, label: int, size: Dim) -> "Contraction":
        """The sum over the first `size` values of `label`."""
        return self.with_terms(term.sliced(label, 0, size, 1) for term in self.terms)

    def transposed(self, operand: int, dtype: DType) -> "Contraction":
        """The sum whose first operand is this one's result, and whose result is `operand`.

        That operand has `dtype`.
        """
        others = self.terms[:operand] + self.terms[operand + 1 : -1]
        return replace(self, terms=(self.terms[-1], *others, self.terms[operand]), dtype=dtype)

    def batched(self, lengths: Shape) -> "Contraction":
        """With a new label on a new leading axis, which operands have at `lengths`, some at 1."""
        size = next((n for n in lengths if n != 1), 1)
        pairs = zip(self.terms, (*lengths, size), strict=True)
        return self.with_terms(term.batched(length, size) for term, length in pairs)
