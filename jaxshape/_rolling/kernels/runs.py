"""A run is a stretch of neighbouring cells. A reduction keeps a summary of each, and merges those.

For a sum of [1 2 3 4], the runs of one cell are the array, and those of two are [3 5 7]. Each run
also counts the cells that are present in it, which is all that any reduction knows of missing ones.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._core.arrays import cut
from jaxshape._geometry.types import Axis
from jaxshape._jax import ynnpack
from jaxshape._jax.fences import end_pass
from jaxshape._types.dims import Dim
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.values import Count

# An array, or a pytree of them.
Summary = TypeVar("Summary")


@dataclass(frozen=True)
class Run(Generic[Summary]):
    """At each cell, the `summary` of the run of so many `cells` that starts there."""

    summary: Summary
    count: Count = 1  # of the cells that are present. It is an integer if none is missing.
    cells: int = 1  # that it spans. In a footprint, these include the gap up to the next run.

    @property
    def present(self) -> jax.Array | None:
        """Where it holds any cell, unless that is everywhere."""
        return self.count > 0 if isinstance(self.count, jax.Array) else None

    def mapped(self, fn: Callable[[jax.Array], jax.Array]) -> "Run[Summary]":
        """The run with `fn` of each of its arrays."""
        count = fn(self.count) if isinstance(self.count, jax.Array) else self.count
        return Run(jax.tree.map(fn, self.summary), count, self.cells)


def _store_all(summary: Summary) -> Summary:
    return jax.tree.map(end_pass, summary)


@dataclass(frozen=True)
class Reduction(Generic[Summary]):
    """How to `merge` the summaries of neighbouring runs, in their order."""

    merge: Callable[[Sequence[Run[Summary]]], Summary]
    # A faster way, if there is one, to merge a whole axis: it takes summaries and the axis.
    merge_axis: Callable[[Summary, int], Summary] | None = None
    store: Callable[[Summary], Summary] = _store_all  # ends a pass
    ends_passes: bool = False  # `merge` does so itself, so it takes any number of runs
    # All cells of each window are equal. The summary has one entry for each window from the start.
    uniform: bool = False
    phases: int = 1  # long windows go by so many: see `sliding`. `Windows.reduce` sets this.

    def take(self, run: Run[Summary], axis: Axis, start: Dim) -> Run[Summary]:
        """The run at `start` in each window of `axis`."""
        if self.uniform:
            return run
        return run.mapped(lambda x: in_each_window(x, axis, start))

    def merged(self, parts: Sequence[Run[Summary]]) -> Run[Summary]:
        """The run that `parts` make together."""
        if len(parts) == 1:
            return parts[0]
        return Run(self.merge(parts), total_count(parts), sum(part.cells for part in parts))

    def stored(self, run: Run[Summary]) -> Run[Summary]:
        """`run`, at the end of a pass."""
        if self.uniform:
            return run
        count = end_pass(run.count) if isinstance(run.count, jax.Array) else run.count
        return replace(run, summary=self.store(run.summary), count=count)

    def repeated(self, run: Run[Summary], times: int) -> Run[Summary]:
        """`run`, so many `times` in a row."""
        if times == 1:
            return run
        half = self.stored(self.repeated(run, times // 2))
        return self.merged([half, half, run] if times % 2 else [half, half])


def total_count(parts: Sequence[Run[Summary]]) -> Count:
    """How many cells are present in all `parts`. An array has the narrowest dtype that is safe."""
    if parts[0].present is None:
        return sum(part.count for part in parts)
    cells = sum(part.cells for part in parts)
    dtype = np.min_scalar_type(cells) if cells < 2**16 else index_dtype(cells)
    return functools.reduce(lax.add, (jnp.asarray(part.count, dtype) for part in parts))


def in_each_window(x: jax.Array, axis: Axis, start: Dim) -> jax.Array:
    """The cell of `x` that lies `start` cells into each window of `axis`."""
    along = axis.array_axis
    if x.shape[along] == 1 and axis.count != 0:  # it does not vary here
        return x
    even = cut(x, along, start, axis.even_count, axis.step)
    if axis.back == 0:
        return even
    return lax.concatenate([even, cut(x, along, start + axis.last, 1)], along)


def pairwise(combine: Callable[[Summary, Summary], Summary]) -> Reduction[Summary]:
    """The reduction by a function of two summaries, for which missing cells hold an identity."""
    return Reduction(lambda parts: functools.reduce(combine, (part.summary for part in parts)))


SUM: Reduction[jax.Array] = replace(
    pairwise(lax.add),
    merge_axis=lambda x, axis: lax.reduce_sum(ynnpack.before_sum(x), (axis,)),
)
