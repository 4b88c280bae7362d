"""One pass over the cells of a formula, which reduces them by a monoid."""

import functools

import jax
from jax import lax

from jaxshape._core.monoids import MonoidName, from_zero
from jaxshape._rolling.table import REDUCERS
from jaxshape._rolling.types import Statistic
from jaxshape._types.dtypes import DType, cast
from jaxshape._views.run import parts, sliding
from jaxshape._views.run.cells import Cells, contracted, genuine_windows, in_parts, run_in_place


def _constant(leaf: object) -> object:
    return lax.stop_gradient(leaf) if isinstance(leaf, jax.Array) else leaf


def reduce(cells: Cells, reduction: MonoidName, dtype: DType) -> jax.Array:
    """The `reduction` of the values in `dtype`, which is not bool.

    Only a sum and a product have derivatives.
    """
    merge = from_zero(reduction, dtype).reduce
    in_several = parts.is_parted(cells.operands, cells.labels)

    def of_part(part: Cells) -> jax.Array:
        # Padded windows of windows cannot slide as a whole, but their parts can.
        if in_several and reduction in REDUCERS:
            how = Statistic(REDUCERS[reduction]._replace(dtype=lambda _: dtype))
            values = part.map(lambda value: value.astype(dtype), dtype=dtype)
            if sliding.suits(how, values):
                return cast(sliding.reduce(how, values), dtype)
        for genuine in genuine_windows(part).values():
            part = part.only(lambda is_genuine: is_genuine, genuine)
        kernel = functools.partial(contracted, part, reduction, dtype)
        return run_in_place(kernel, part.operands, part.kept, merge)

    if reduction not in ("sum", "prod"):
        cells = jax.tree.map(_constant, cells)
    return in_parts(of_part, cells, merge)


def values(cells: Cells) -> jax.Array:
    """The values of `cells` that keep every label."""
    return cast(reduce(cells, "sum", cells.number_dtype), cells.dtype)
