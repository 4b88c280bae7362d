"""One axis of `nn.local_attention`'s positions, and the pieces that it is cut into.

A dilation of 2 makes two sequences of an axis: its even positions, and its odd ones. No window
joins them, so each is a problem with no dilation. A position's row is its number in its sequence.

On a mesh, each device first gets a part: an equal number of the queries, and the keys at their
positions, with the edges that their windows reach. It pads those to whole rows. The rows of keys
before and after those of its queries are its halo. With no mesh there is one part.

A part's queries are taken in blocks. For windows of 5, rows 8 to 11 make a block of 4, which needs
a span of 8 keys: rows 6 to 13.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from jax.core import min_dim

from jaxshape._types.dims import Dim, ceil_div, symbolic


class Halo(NamedTuple):
    """How many keys, or rows of them, lie before some queries, and after them."""

    before: Dim
    after: Dim


class EqualSequences(NamedTuple):
    """Neighbouring sequences that are equally long."""

    width: int  # how many they are
    query_start: int  # the position, among the queries, of the first sequence's first
    key_start: int
    query_rows: int
    key_rows: int


@dataclass(frozen=True)
class AttentionAxis:
    """One axis of positions."""

    queries: Dim
    keys: Dim
    size: int
    dilation: int
    step: int
    causal: bool
    shifts: bool  # a window moves inward at the border
    parts: int = 1
    block: int = 1
    span_count: int = 1  # of each block

    @property
    def before(self) -> int:
        """How many rows a window has before its own, away from the border."""
        return self.size - 1 if self.causal else self.size // 2

    @property
    def past(self) -> Dim:
        """How many keys lie before the first query."""
        return self.keys - self.queries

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
        """How many rows of queries each part has."""
        return ceil_div(self.per_part, self.dilation)

    @property
    def runs(self) -> list[EqualSequences]:
        """The sequences that have queries, from that of the first. The lengths must be known."""
        count, lead = self.sequences, self.past % self.dilation
        # A run ends where the next sequence has a query fewer, or begins again at the first key.
        ends = {0, self.queries % self.dilation, min(self.dilation - lead, count), count}
        # Rows that no window reaches are left out, in whole steps, so that no step moves.
        unseen_rows = max(self.past // self.dilation - self.before, 0) // self.step * self.step
        runs = []
        for query_start, stop in itertools.pairwise(sorted(ends)):
            key_start = (lead + query_start) % self.dilation + unseen_rows * self.dilation
            query_rows = ceil_div(self.queries - query_start, self.dilation)
            key_rows = ceil_div(self.keys - key_start, self.dilation)
            runs.append(
                EqualSequences(stop - query_start, query_start, key_start, query_rows, key_rows)
            )
        return runs

    @property
    def _farthest(self) -> Halo:
        """How many rows the windows of any part may reach beyond its queries."""
        if self.causal:
            return Halo(self.before, 0)
        after = self.size - 1 - self.before
        inside = Halo(self.before + self.step - 1, after + self.step - 1)
        if not self.shifts or self.parts == 1:
            return inside
        if symbolic(self.queries):  # so a part may have a single row
            return Halo(self.size - 1, self.size - 1)
        # A window at the border takes from other parts all the rows that its own lacks. The last
        # part lacks the most. If it is empty, an earlier one is at the border, with a row at least.
        in_last_part = self.queries - (self.parts - 1) * self.per_part
        lacking = self.size - max(in_last_part // self.dilation, 1)
        return Halo(*(min(max(rows, lacking), self.size - 1) for rows in inside))

    @property
    def edges(self) -> Halo:
        """How many keys each part borrows: as far as windows reach, but no more than there are."""
        others = (self.parts - 1) * self.per_part
        before, after = (rows * self.dilation for rows in self._farthest)
        return Halo(min_dim(before, self.past + others), min_dim(after, others))

    @property
    def halo(self) -> Halo:
        """As `edges`, but in rows: enough for any sequence that has a query."""
        if self.parts > 1 and symbolic(self.queries, self.keys):
            # The bounds below would nest divisions, which JAX is slow to compare: an export takes 7
            # times as long. This looser one still keeps a vast window from making a vast halo.
            return Halo(*(min_dim(rows, self.keys) for rows in self._farthest))
        # The last sequence of the last part has the most rows before it.
        last = self.past + (self.parts - 1) * self.per_part + self.sequences - 1
        # The first of the first has the most after it.
        later_rows = ceil_div(self.queries, self.dilation) - self.rows
        before, after = self._farthest
        return Halo(min_dim(before, last // self.dilation), min_dim(after, later_rows))

    @property
    def key_rows(self) -> Dim:
        """How many rows of keys each part has."""
        return self.rows + sum(self.halo)

    @property
    def blocks(self) -> Dim:
        """How many each part has."""
        return ceil_div(self.rows, self.block)

    @property
    def reach(self) -> int:
        """How many rows of keys a block needs."""
        wanted = self.block + self.size - 1 + self.step - 1
        return wanted if symbolic(self.key_rows) else min(wanted, self.key_rows)

    @property
    def span(self) -> int:
        """How many rows of keys a block is planned to meet at a time."""
        return ceil_div(self.reach, self.span_count)

    @property
    def fitted_span(self) -> Dim:
        """How many it does meet: fewer, if a symbolic length turns out shorter than `span`."""
        return min_dim(self.span, self.key_rows)
