"""One axis of `nn.local_attention`'s positions, and the pieces that it is cut into.

A dilation of 2 makes two sequences of an axis: its even positions, and its odd ones. A position's
row is its number in its sequence. A block is some neighbouring queries of one sequence, and its
span is the keys that they need. For windows of 5, rows 8 to 11 have the span of rows 6 to 13.

On a mesh, each device first gets a part: an equal number of the queries, and the keys at their
positions, with the edges that their windows reach. With no mesh there is one part.
"""

from dataclasses import dataclass

from jax.core import min_dim

from jaxshape._types.dims import Dim, ceil_div, symbolic
from jaxshape.nn._attention.types import Border

# A long span is made a multiple of this. A GPU's matrix products would pad it otherwise.
_ALIGNMENT, _LONG_SPAN = 8, 64


@dataclass(frozen=True)
class AttentionAxis:
    """One axis of positions."""

    queries: Dim
    keys: Dim
    size: int
    dilation: int
    step: int
    causal: bool
    border: Border  # "omit" if it is causal
    is_aligned: bool  # each query lies at the key of its own number, as it does not in decoding
    parts: int = 1
    block: int = 1

    @property
    def before(self) -> int:
        """How many rows a window has before its own, away from the border."""
        return self.size - 1 if self.causal else self.size // 2

    @property
    def per_part(self) -> Dim:
        """How many queries each part has."""
        return ceil_div(self.queries, self.parts)

    @property
    def sequences(self) -> int:
        """How many have a query in each part. Number 0 is that of the part's first query."""
        return self.dilation if symbolic(self.per_part) else min(self.dilation, self.per_part)

    @property
    def rows(self) -> Dim:
        """How many queries the longest sequence of a part has."""
        return ceil_div(self.per_part, self.dilation)

    @property
    def blocks(self) -> Dim:
        """How many each sequence of a part has."""
        return ceil_div(self.rows, self.block)

    @property
    def most_span(self) -> int:
        """The length of a span, or at a symbolic length, the most that it may be."""
        rows = self.block + self.size - 1 + self.step - 1
        if rows > _LONG_SPAN:
            rows = ceil_div(rows, _ALIGNMENT) * _ALIGNMENT
        is_bounded = self.border != "wrap" and not symbolic(self.keys)
        return min(rows, ceil_div(self.keys, self.dilation)) if is_bounded else rows

    @property
    def span(self) -> Dim:
        """How many keys each block meets."""
        if self.border == "wrap":  # where a key may stand at both ends, for different queries
            return self.most_span
        return min_dim(self.most_span, ceil_div(self.keys, self.dilation))

    @property
    def edges(self) -> tuple[Dim, Dim]:
        """How many keys a part borrows on each side: as far as windows reach, or there are any."""
        rows = [self.before + self.step - 1, self.size - 1 - self.before + self.step - 1]
        if self.causal:
            rows = [self.before, 0]
        elif self.border == "shift":
            # A window at the border takes from other parts all the rows that its own lacks. The
            # last part lacks the most. Any part that is at the border has a row at least.
            in_last = self.queries - (self.parts - 1) * self.per_part
            is_known = self.is_aligned and not symbolic(in_last)
            lacking = self.size - (max(in_last // self.dilation, 1) if is_known else 1)
            rows = [min(max(count, lacking), self.size - 1) for count in rows]
        has_ends = self.is_aligned and self.border != "wrap"
        most = (self.parts - 1) * self.per_part if has_ends else self.keys
        return min_dim(rows[0] * self.dilation, most), min_dim(rows[1] * self.dilation, most)

    @property
    def held_keys(self) -> Dim:
        """How many keys each part has, with its edges."""
        return self.per_part + sum(self.edges)
