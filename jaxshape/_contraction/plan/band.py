"""When a contraction has a band: "ntc,nc->nt", on windows "ntc", is one of a matrix "n" by "n"."""

from typing import NamedTuple

from jaxshape._contraction.types import Contraction
from jaxshape._types.dims import ceil_div, symbolic


class Band(NamedTuple):
    """A band's two labels, and the roles that the three terms have in it."""

    position: int
    tap: int
    windowed: int  # the term that has its windows
    diagonals: int  # the term that has an axis for each of the two labels
    channels: int  # how many values the other two terms share, and the diagonals lack
    block: int  # how many positions each matrix product takes


def _band(c: Contraction, windowed: int, line: list[int]) -> Band | None:
    """The band that one `line` of a term's windows makes, if it does."""
    if len(line) != 2 or symbolic(*(c.sizes[label] for label in line)):
        return None
    position, tap = line
    others = [term for term in range(3) if term != windowed]
    diagonals, rows = sorted(others, key=lambda term: tap not in c.labels(term))
    in_other_windows = {k for term in others for labels in c.windows(term) for k in labels}
    if any(abs(c.step(windowed, label)) != 1 or label in in_other_windows for label in line):
        return None
    if not set(line) <= c.labels(diagonals) or set(line) & c.labels(rows) != {position}:
        return None
    channels = (c.labels(windowed) & c.labels(rows)) - c.labels(diagonals)
    # A block has about as many positions as the band has taps.
    count = c.sizes[position]
    block = ceil_div(count, ceil_div(count, c.sizes[tap] - 1))
    return Band(position, tap, windowed, diagonals, c.count(channels), block)


def find(c: Contraction) -> Band | None:
    """The longest band in tidy terms, if there is one. Of equal ones, the last."""
    if len(c.terms) != 3:
        return None
    bands = [_band(c, term, line) for term in range(3) for line in c.windows(term)]
    return max(filter(None, reversed(bands)), key=lambda band: c.sizes[band.tap], default=None)
