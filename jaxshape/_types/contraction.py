"""A sum of products, each of whose operands is read through strides, and so is its result."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from jaxshape._types.dims import Dim, Shape, symbolic
from jaxshape._types.dtypes import product_accumulator
from jaxshape._types.layout import Layout


def rough(size: Dim) -> int:
    """A size to plan by. A symbol is taken to be large."""
    return 1024 if symbolic(size) else size


class Labels(NamedTuple):
    """Subscripts as numbers: the labels of each operand and of the result, and each one's size."""

    operands: tuple[Shape, ...]
    result: Shape
    sizes: Shape

    @property
    def shape(self) -> Shape:
        """The result's shape."""
        return tuple(self.sizes[label] for label in self.result)


class ProductDtypes(NamedTuple):
    """The dtype in which the operands are multiplied, and that to which their sum is rounded."""

    operands: Any
    result: Any


@dataclass(frozen=True)
class Contraction:
    """For every value of every label, add the product of the operands' cells to the result's cell.

    `terms` are the operands and, last, the result. Each has an axis for every label, which does not
    move if the term lacks that label. So a gradient is the same sum with two terms swapped.
    """

    terms: tuple[Layout, ...]
    dtype: Any  # of the result; the operands may be narrower
    precision: Any = None

    @property
    def sizes(self) -> Shape:
        """The size of each label."""
        return self.terms[0].shape

    def labels(self, term: int) -> set[int]:
        """The labels that a term depends on."""
        return {label for label, axis in enumerate(self.terms[term].axes) if axis.moved}

    def count(self, labels: Iterable[int]) -> int:
        """Roughly how many values `labels` take together."""
        return math.prod(rough(self.sizes[label]) for label in labels)

    def cells(self, term: int) -> int:
        """Roughly how many cells a term's array has."""
        return math.prod(map(rough, self.terms[term].base))

    def windows(self, term: int) -> list[list[int]]:
        """The labels that share an axis of a term's array, each time from the longest."""
        layout = self.terms[term]
        lines = (layout.running_along(along) for along in range(len(layout.base)))
        return [layout.longest_first(line) for line in lines if len(line) > 1]

    @property
    def taps(self) -> set[int]:
        """The labels to fix, so that no term has windows."""
        return {
            k for term in range(len(self.terms)) for line in self.windows(term) for k in line[1:]
        }

    @property
    def summed(self) -> set[int]:
        """The labels that the result lacks."""
        return {k for k, size in enumerate(self.sizes) if size != 1} - self.labels(-1)

    @property
    def held(self) -> set[int]:
        """The labels that some operand depends on."""
        return set().union(*map(self.labels, range(len(self.terms) - 1)))

    @property
    def summed_alone(self) -> set[int]:
        """The labels to sum that are not shared by two operands, so need no product."""
        operands = [self.labels(term) for term in range(len(self.terms) - 1)]
        return {k for k in self.summed if sum(k in labels for labels in operands) < 2}

    @property
    def elementwise(self) -> bool:
        """Whether it is no matrix product: some operand has every label, or none is summed."""
        operands = [self.labels(term) for term in range(len(self.terms) - 1)]
        return self.held in operands or not self.summed & self.held

    @property
    def one_product(self) -> bool:
        """Whether one product of two built operands is the result, with nothing to add after it."""
        return len(self.terms) == 3 and not self.summed_alone and not self.windows(-1)

    @property
    def product_accumulator(self) -> Any:
        """The dtype in which to add products."""
        return product_accumulator(self.dtype)

    def with_dtype(self, dtype: Any) -> "Contraction":
        """The same sum, with a result of `dtype`."""
        return replace(self, dtype=dtype)

    def with_terms(self, terms: Iterable[Layout]) -> "Contraction":
        """The same sum, of other terms."""
        return replace(self, terms=tuple(terms))

    def resized(self, label: int, size: Dim) -> "Contraction":
        """The sum over the first `size` values of `label`."""
        return self.with_terms(term.sliced(label, 0, size, 1) for term in self.terms)

    def transposed(self, place: int, dtype: Any) -> "Contraction":
        """The sum whose first operand is this one's result, and whose result is operand `place`.

        That operand has `dtype`.
        """
        others = self.terms[:place] + self.terms[place + 1 : -1]
        return replace(self, terms=(self.terms[-1], *others, self.terms[place]), dtype=dtype)

    def batched(self, lengths: Shape, size: Dim) -> "Contraction":
        """With a new label of `size` on a new leading axis, which operands have at `lengths`."""
        pairs = zip(self.terms, (*lengths, size), strict=True)
        return self.with_terms(term.batched(length, size) for term, length in pairs)
