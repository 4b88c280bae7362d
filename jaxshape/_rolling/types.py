"""What a reduction is, and what it may ask of the cells that it reduces."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias

import jax
import jax.numpy as jnp

from jaxshape._core.monoids import Extreme, MonoidName
from jaxshape._types.dtypes import DType
from jaxshape._types.values import Count

# The cells of a window that count, in row-major order, or None for all.
Footprint: TypeAlias = tuple[bool, ...] | None
Interpolation: TypeAlias = Literal["linear", "midpoint", "lower", "higher", "nearest"]


class Groups(Protocol):
    """A group of cells for each result, such as a window, and the ways to merge each group.

    Missing cells have no part in any. Narrow floats give float32. A group that is too small for a
    way gives anything. Windows that slide have these ways, and so do the cells of a formula.
    """

    how: "Statistic"  # what is wanted of them

    @property
    def count(self) -> Count:
        """How many cells are present. It broadcasts to the results."""

    def map(self, fn: Callable[[jax.Array], jax.Array]) -> Self:
        """With `fn` of each cell."""

    def combined(self, name: MonoidName) -> jax.Array:
        """By a monoid, whose identity a missing cell holds. A sum widens as `how.dtype` says."""

    def mean(self) -> jax.Array:
        """As exact as `_core/means.py` promises."""

    def variance(self) -> jax.Array:
        """With `how.ddof`. Or for cells that are pairs, the covariance."""

    def logsumexp(self) -> jax.Array:
        """It is -inf for no cells."""

    def place(self, extreme: Extreme) -> jax.Array:
        """That of the first cell to attain the `extreme`, counted row by row."""

    def quantile(self) -> jax.Array:
        """The one that `how.q` and `how.method` ask for."""


class Reducer(NamedTuple):
    """One reduction: `prepare` each cell, `merge` each group, and `finish` what that gives."""

    name: str
    merge: Callable[[Any], jax.Array]  # of `Groups`; a pair's also have a correlation
    dtype: Callable[[DType], DType]  # of the result, from that of the cells
    # What a group with too few cells gives. With None, that is the merge's own identity.
    empty: float | None
    # It may meet cells that are in no window. If its derivative is NaN there, so is their gradient.
    prepare: Callable[[jax.Array], jax.Array] | None = None
    finish: Callable[[jax.Array], jax.Array] = lambda merged: merged
    options: tuple[str, ...] = ()  # which of "ddof", "q" and "method" it takes
    takes_pair: bool = False  # of arrays
    needs_reals: bool = False
    is_linear: bool = False  # as a convolution is, which pads with zeros and has a cheap gradient
    picks_cell: bool = False  # the first of equal ones, so their order matters
    gives_places: bool = False
    # Which gradients of its group a NaN reaches, even times 0.
    spreads_nan: Literal["to all", "to others", None] = None
    counts: bool = False  # so its result must hold the size of a group
    # Whether it rests on each cell having one value, however often XLA computes that cell.
    compares_reads: bool = True

    @property
    def sorts(self) -> bool:
        """Whether it ranks the cells, so that it must see each copy of one that repeats."""
        return "method" in self.options


class Statistic(NamedTuple):
    """A reduction with its settings."""

    reducer: Reducer
    footprint: Footprint = None
    min_count: int | None = None
    ddof: int = 0
    q: float = 0.5
    method: str = "linear"

    @property
    def interpolates(self) -> bool:
        """Whether a quantile may lie between two cells. If not, it keeps their dtype."""
        return self.method in ("linear", "midpoint")

    def dtype(self, *dtypes: DType) -> DType:
        """That of the result, for one array or a pair."""
        if not self.interpolates:
            return dtypes[0]
        first, *second = map(self.reducer.dtype, dtypes)
        return jnp.result_type(first, *second) if second else first
