"""The pad modes that copy cells of the array. Every kernel and plan learns them from this table.

With two cells at each end, [a b c] becomes:

    edge    a a [a b c] c c        reflect      c b [a b c] b a
    wrap    b c [a b c] a b        symmetric    b a [a b c] c b
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from jaxshape._types.dims import Dim, symbolic

# For type checkers: "constant", and the names in `COPYING`.
PadModeName: TypeAlias = Literal["constant", "reflect", "symmetric", "edge", "wrap"]
# Integers, in an array of NumPy's or of JAX's.
_Integers: TypeAlias = Any
# Ours, for each that torch calls otherwise.
TORCHS = {"replicate": "edge", "circular": "wrap", "zeros": "constant"}


class CopyRule(NamedTuple):
    """A pad mode. It needs only a `source`: the other fields make very long padding cheap."""

    # Which cell of an axis of `length` is shown at each of `cells`. Those below 0 and from `length`
    # on are padding, at any distance, and the rest show themselves. It runs in NumPy and in JAX, so
    # use only `.clip` and arithmetic on integers: no booleans.
    source: Callable[[_Integers, Dim], _Integers]
    # For an axis of some length, after how many cells the whole padded axis repeats itself, if it
    # does.
    ring: Callable[[int], int] | None = None
    is_flat: bool = False  # all the padding at one end shows the same cell


def _reflected_ring(length: Dim) -> Dim:
    return max(2 * length - 2, 1)


def _reflected(cells: _Integers, length: Dim) -> _Integers:
    ring = _reflected_ring(length)
    return (cells % ring).clip(max=ring - cells % ring)


def _symmetric(cells: _Integers, length: Dim) -> _Integers:
    ring = 2 * length
    return (cells % ring).clip(max=ring - 1 - cells % ring)


COPYING = {
    "reflect": CopyRule(_reflected, ring=_reflected_ring),
    "symmetric": CopyRule(_symmetric, ring=lambda length: 2 * length),
    "edge": CopyRule(lambda cells, length: cells.clip(0, length - 1), is_flat=True),
    "wrap": CopyRule(lambda cells, length: cells % length, ring=lambda length: length),
}

# A symbolic length is taken to be this. Cells in its upper half are counted from the end.
_VERY_LONG = 2**60


class Copied(NamedTuple):
    """A stretch of `cells` cells of padding. They show the cells from `first`, `step` apart."""

    first: Dim
    cells: int
    step: int


class CopiedEnds(NamedTuple):
    """The stretches of padding `before` an axis, and those `after` it."""

    before: list[Copied]
    after: list[Copied]


def _stretches(shown: np.ndarray) -> list[Copied]:
    """Cells, as the fewest stretches."""
    found = []
    while shown.size:
        steps = np.diff(shown)
        step = int(steps[0]) if steps.size else 0
        (turns,) = np.nonzero(steps != step)
        cells = int(turns[0]) + 1 if turns.size else shown.size
        found.append(Copied(int(shown[0]), cells, step))
        shown = shown[cells:]
    return found


def _shown(mode: str, length: int, low: int, high: int) -> np.ndarray:
    """The cells that an axis's `low` padding shows, and then those that its `high` padding does."""
    cells = np.concatenate([np.arange(-low, 0), length + np.arange(high)])
    return np.asarray(COPYING[mode].source(cells, length))


def copied_ends(mode: str, length: Dim, low: int, high: int) -> CopiedEnds:
    """What `low` cells of padding before an axis show, and `high` cells after it.

    The three cells before a reflected [a b c d e] are one stretch: from cell 3, with a step of -1.
    """
    known = _VERY_LONG if symbolic(length) else length

    def of_length(copied: Copied) -> Copied:
        is_near_end = 2 * copied.first > known
        return copied._replace(first=copied.first - known + length) if is_near_end else copied

    ends = np.split(_shown(mode, known, low, high), [low])
    return CopiedEnds(*(list(map(of_length, _stretches(end))) for end in ends))


def least_length(mode: str, low: int, high: int) -> int:
    """How long a symbolic axis must be, to have the cells that its padding copies."""
    shown = _shown(mode, _VERY_LONG, low, high)
    return 1 + int(np.minimum(shown, _VERY_LONG - 1 - shown).max(initial=0))


def pads_alike(mode: str, length: int, kept: range, low: int, high: int) -> bool:
    """Whether an axis has the same padding once it is cropped to the `kept` cells."""
    cropped = kept.start + _shown(mode, len(kept), low, high)
    return np.array_equal(cropped, _shown(mode, length, low, high))
