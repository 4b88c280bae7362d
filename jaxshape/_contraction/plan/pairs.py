"""A contraction of three operands or more, two at a time.

In "nct,tc,cd->nd", windows meet a depthwise kernel and then a dense one. The first two make a small
array "nc", so it pays to store that, and to give each step the formulation that suits it.

The array between may have windows of its own. In "hwij,i,j->hw", the first two make "hwj", which is
stored as a padded image: the first step takes "w" and "j" as the one axis that they run along.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from jaxshape._contraction.types import Contraction
from jaxshape._strided.types import Layout, Stride, unit_step
from jaxshape._types.dims import symbolic


class Pair(NamedTuple):
    """The `first` step contracts two `operands`. The `second` takes its result, then the others."""

    operands: tuple[int, int]
    first: Contraction
    second: Contraction

    @property
    def products(self) -> int:
        """How many multiplications both steps take."""
        return sum(step.count(range(len(step.sizes))) for step in (self.first, self.second))


class _GaplessLine(NamedTuple):
    """Some `labels` that share an axis of an array, and their `layout` in what they span."""

    labels: list[int]
    layout: Layout


def _gapless_lines(c: Contraction, term: int, among: set[int]) -> list[_GaplessLine]:
    """The windows that labels `among` make in a term, where they skip no cell.

    The other step then runs over every cell that they span. One that they skip would take part
    there with a cotangent of 0, and a NaN in it would spread.
    """
    found, whole = [], c.terms[term]
    for sharing in c.windows(term):
        labels = [label for label in sharing if label in among]
        if len(labels) < 2 or symbolic(*(c.sizes[label] for label in labels)):
            continue
        (along,) = whole.strides[labels[0]].array_axes
        steps = [
            stride.steps[along] if k in labels else 0 for k, stride in enumerate(whole.strides)
        ]
        extent, gapless = 1, True
        for label in sorted(labels, key=lambda k: abs(steps[k])):
            gapless &= abs(steps[label]) <= extent
            extent += (c.sizes[label] - 1) * abs(steps[label])
        strides = tuple(Stride(size, (step,)) for size, step in zip(c.sizes, steps, strict=True))
        origin = sum((c.sizes[label] - 1) * max(-steps[label], 0) for label in labels)
        if gapless:
            found.append(_GaplessLine(labels, Layout((extent,), strides, (origin,))))
    return found


def _between(c: Contraction, kept: set[int], lines: Sequence[_GaplessLine]) -> Layout:
    """The array between the steps: an axis for each of `lines`, and for each other `kept` label."""
    by_label = {min(line.labels): line.layout for line in lines}
    for label in kept - {k for line in lines for k in line.labels}:
        by_label[label] = Layout.whole((c.sizes[label],)).relabelled((label,), c.sizes)
    ordered = [by_label[label] for label in sorted(by_label)]
    strides = (
        Stride(size, tuple(one.strides[label].steps[0] for one in ordered))
        for label, size in enumerate(c.sizes)
    )
    base = tuple(one.base[0] for one in ordered)
    return Layout(base, tuple(strides), origin=tuple(one.origin[0] for one in ordered))


def _merged(c: Contraction, line: _GaplessLine) -> Contraction:
    """`c` with the labels of `line` as one, which runs over every cell that they span."""
    first, *others = line.labels
    (extent,) = line.layout.base
    (origin,) = line.layout.origin

    def one(term: Layout) -> Layout:
        array_axes = term.strides[first].array_axes
        unit = unit_step(len(term.base), array_axes[0]) if array_axes else term.still(1).steps
        strides = list(term.strides)
        strides[first] = Stride(extent, unit)
        for label in others:
            strides[label] = term.still(1)
        return term.advanced(unit, -origin).with_strides(strides)

    return c.with_terms(map(one, c.terms))


def _unused_labels_shrunk(c: Contraction) -> Contraction:
    """`c` with a size of 1 for each label that no term has, which would repeat the sum."""
    for label in c.summed - c.held:
        c = c.resized(label, 1)
    return c


def _pair(c: Contraction, operands: tuple[int, int]) -> Pair:
    rest = [term for term in range(len(c.terms) - 1) if term not in operands]
    inside = c.labels(operands[0]) | c.labels(operands[1])
    later = set().union(*map(c.labels, rest))
    kept = inside & (later | c.labels(-1))

    # Windows that only pass through the first step are left unbuilt until the second.
    passing = [
        line
        for term, other in (operands, operands[::-1])
        for line in _gapless_lines(c, term, kept - c.labels(other))
    ]
    # Windows of the result that the second step has no part in are added up by the first: in
    # the gradient "hw,j,i->hwij", the first step folds "w" and "j" into one axis.
    finished = kept - later - {label for line in passing for label in line.labels}
    folded = _gapless_lines(c, -1, finished)

    between = _between(c, kept, passing + folded)
    first = c.with_terms((*(c.terms[term] for term in operands), between))
    second = c.with_terms((between, *(c.terms[term] for term in rest), c.terms[-1]))
    for line in passing:
        first = _merged(first, line)
    for line in folded:
        second = _merged(second, line)
    return Pair(operands, _unused_labels_shrunk(first), _unused_labels_shrunk(second))


def find(c: Contraction, most_cells: int) -> Pair | None:
    """The pair that saves most work, of those whose product has at most `most_cells`."""
    count = len(c.terms) - 1
    if count < 3 or not c.summed <= c.held:
        return None
    pairs = (_pair(c, operands) for operands in itertools.combinations(range(count), 2))
    at_once = c.count(range(len(c.sizes)))
    useful = [p for p in pairs if p.first.cells(-1) <= most_cells and p.products < at_once]
    return min(useful, key=lambda pair: pair.products, default=None)
