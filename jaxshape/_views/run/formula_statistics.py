"""The ways to merge cells that cannot slide, each as one or more passes that reduce a formula.

No pass stores a cell. A later one computes them again, beside the earlier one's result: so
`logsumexp` is a maximum m, and then the sum of exp(value - m).
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp

from jaxshape._core.monoids import Extreme, MonoidName
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.types import Groups, Statistic
from jaxshape._sharding import entry
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import accumulator, index_dtype, inexact, is_inexact
from jaxshape._types.values import Count
from jaxshape._views.on_mesh.specs import split_of
from jaxshape._views.run import formula_moments, formula_quantiles, winners
from jaxshape._views.run.cells import Cells
from jaxshape._views.run.formulas import reduce


@dataclass(frozen=True)
class FormulaGroups(Groups):
    """The `cells` of each result, of which `how` is wanted."""

    how: Statistic
    cells: Cells

    @functools.cached_property
    def count(self) -> Count:
        size = self.cells.group_size
        if self.cells.masked:
            return reduce(self.cells.presence, "sum", index_dtype(size))
        return jnp.asarray(size) if symbolic(size) else size

    def map(self, fn: Callable[[jax.Array], jax.Array]) -> Self:
        dtype = jax.eval_shape(fn, jax.ShapeDtypeStruct((), self.cells.dtype)).dtype
        return replace(self, cells=self.cells.map(fn, dtype=dtype))

    def combined(self, name: MonoidName) -> jax.Array:
        if name != "max" and name != "min":
            return reduce(self.cells, name, accumulator(self.how.dtype(self.cells.dtype)))
        extreme, dtype = name, self.cells.number_dtype

        def at_winner(given: Cells) -> jax.Array:
            return winners.value_of(winners.first(given, extreme, dtype), given, dtype)

        if not is_inexact(dtype):
            return reduce(self.cells, extreme, dtype)
        return stand_in(at_winner, lambda _, given: reduce(given, extreme, dtype), self.cells)

    def mean(self) -> jax.Array:
        return formula_moments.mean(self.cells, self.count)

    def variance(self) -> jax.Array:
        return formula_moments.variance(self.cells, self.count, self.how.ddof)

    def logsumexp(self) -> jax.Array:
        wide = accumulator(inexact(self.cells.dtype))
        cells = self.cells.rounding_alike().map(lambda value: value.astype(wide))
        largest = reduce(cells.map(jnp.real), "max", jnp.finfo(wide).dtype)
        shift = cells.along(cells.kept, jnp.where(jnp.isfinite(largest), largest, 0).astype(wide))
        total = reduce(cells.map(lambda value, by: jnp.exp(value - by), shift), "sum", wide)
        # Where every cell is -inf, so is the result, and the logarithm's derivative must be finite.
        return jnp.log(jnp.where(total == 0, 1, total)) + largest.astype(wide)

    def place(self, extreme: Extreme) -> jax.Array:
        return winners.first(self.cells, extreme, self.cells.number_dtype).place

    def quantile(self) -> jax.Array:
        spec = split_of(self.cells.operands, self.cells.labels).spec  # which its tables would lack
        kernel = functools.partial(formula_quantiles.quantile, self.how)
        return entry.run(kernel, spec, self.cells, self.count)
