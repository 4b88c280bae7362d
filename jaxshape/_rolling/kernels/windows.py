"""The windows of a padded array, as every statistic sees them.

For windows of 2 on [1 ? 3 4], where "?" is missing, `counts` is [1 1 2].
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxshape._core.arrays import where
from jaxshape._geometry.types import Geometry
from jaxshape._jax.dispatch import STATIC
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels import footprints, sliding
from jaxshape._rolling.kernels.runs import SUM, Reduction, Run, Summary
from jaxshape._rolling.types import Footprint
from jaxshape._types.dtypes import is_inexact
from jaxshape._types.values import Count

Result = TypeVar("Result")

# Runs of up to so many cells are not stored before the next axis, but made again for each of its
# taps. Stored, 2x2 max pooling takes 1.8 times as long. Made again, 7x7 sums take 2.3.
MOST_REMADE = 3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows:
    """The windows of a padded array, and which of their cells count."""

    geometry: Geometry = field(metadata=STATIC)
    footprint: Footprint = field(default=None, metadata=STATIC)
    present: jax.Array | None = None
    phases: int = field(default=1, metadata=STATIC)  # see `sliding`

    @property
    def cells(self) -> int:
        """How many cells a window holds when none is missing."""
        return self.footprint.count(True) if self.footprint else self.geometry.cells

    @property
    def counted(self) -> np.ndarray:
        """For each place of a window, whether its cell counts."""
        return np.array(self.footprint or [True] * self.geometry.cells)

    @property
    def start(self) -> int:
        """The place in a window of its first cell that counts."""
        return self.footprint.index(True) if self.footprint else 0

    def cell(self, x: jax.Array, place: int) -> jax.Array:
        """The cell of `x` at `place` in each window, counted row by row."""
        return footprints.at_place(x, self.geometry, place)

    def _run(self, how: Reduction[Summary], summary: Summary) -> Run[Summary]:
        how, run = replace(how, phases=self.phases), Run(summary)
        if self.present is not None:
            run = Run(summary, self.present.astype(jnp.uint8))
        if self.footprint:
            return footprints.reduce(how, run, self.geometry, self.footprint)
        for axis in reversed(self.geometry.axes):
            if run.cells > MOST_REMADE:
                run = how.stored(run)
            run = sliding.along_axis(how, run, axis)
        return run

    def reduce(self, how: Reduction[Summary], summary: Summary) -> Summary:
        """The summary of each window, in row-major order, from the `summary` of each cell."""
        return self._run(how, summary).summary

    def masked(self, x: jax.Array, value: ArrayLike) -> jax.Array:
        """`x`, with `value` where a cell is missing."""
        return x if self.present is None else where(self.present, x, value)

    def total(self, x: jax.Array) -> jax.Array:
        """The sum of each window of `x`, which is 0 where a cell is missing."""
        return self.reduce(SUM, x)

    def counts(self) -> Count:
        """How many cells are present in each window."""
        how: Reduction[None] = Reduction(lambda parts: None)
        run = self._run(how, None)
        # In one loop with a sum by phases, a CPU takes 1.7 times as long over means of 499.
        return (how.stored(run) if sliding.suits_phases(*self.geometry.axes) else run).count

    def phased_on_gpu(self, work: Callable[..., Result], *arrays: object) -> Result:
        """`work(self, *arrays)`, by phases where they pay."""
        # A stand-in has no transpose for integers, which `jax.linear_transpose` may ask for.
        floats = all(is_inexact(x.dtype) for x in jax.tree.leaves(arrays))
        if not floats or not sliding.suits_phases(*self.geometry.axes):
            return work(self, *arrays)

        def on_target(target: Target, windows: Windows, *given: object) -> Result:
            return work(replace(windows, phases=sliding.phases_on(target)), *given)

        return stand_in(work, on_target, self, *arrays, transposes=True)
