"""Each named reduction of a computed view, as one or more passes that each reduce a formula.

No pass stores a cell. A later one computes them again, beside the earlier one's result: so
`logsumexp` is a maximum m, and then the sum of exp(value - m).
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels.named import root
from jaxshape._rolling.types import Statistic
from jaxshape._types.dtypes import (
    DType,
    accumulator,
    inexact,
    is_inexact,
    statistic_dtype,
)
from jaxshape._views.run import formula_moments, parts, winners
from jaxshape._views.run.formulas import Cells, reduce
from jaxshape._views.types.chain import Viewed

_BYTE = np.dtype(np.uint8)  # a kernel's booleans


def _logsumexp(cells: Cells, dtype: DType) -> jax.Array:
    wide = accumulator(inexact(dtype))
    cells = cells.rounding_alike().map(lambda value: value.astype(wide))
    largest = reduce(cells.map(jnp.real), "max", jnp.finfo(wide).dtype)
    shift = cells.along(cells.kept, jnp.where(jnp.isfinite(largest), largest, 0).astype(wide))
    total = reduce(cells.map(lambda value, by: jnp.exp(value - by), shift), "sum", wide)
    # Where every cell is -inf, so is the result, and the logarithm's derivative must stay finite.
    return jnp.log(jnp.where(total == 0, 1, total)) + largest.astype(wide)


def _extreme(cells: Cells, name: winners.Extreme, dtype: DType) -> jax.Array:
    def at_winner(given: Cells) -> jax.Array:
        return reduce(winners.only_first(given, name, dtype), "sum", dtype)

    if not is_inexact(dtype):
        return reduce(cells, name, dtype)
    return stand_in(at_winner, lambda _, given: reduce(given, name, dtype), cells)


def _at_once(how: Statistic, cells: Cells, dtype: DType) -> jax.Array:
    result = statistic_dtype(how.name, dtype)
    number = _BYTE if dtype == jnp.bool_ else dtype
    match how.name:
        case "get" | "einsum":
            found = reduce(cells, "sum", number)
        case "sum" | "prod":
            found = reduce(cells, how.name, accumulator(result))
        case "any" | "all":
            truths = cells.map(lambda value: value.astype(bool))
            found = reduce(truths, "max" if how.name == "any" else "min", _BYTE)
        case "max" | "min":
            found = _extreme(cells, how.name, number)
        case "argmax" | "argmin":
            found = winners.first(cells, "max" if how.name == "argmax" else "min", number).place
        case "mean":
            found = formula_moments.mean(cells, dtype)
        case "var":
            found = formula_moments.variance(cells, number, how.ddof)
        case "std":
            found = root(formula_moments.variance(cells, number, how.ddof))
        case name:
            assert name == "logsumexp"
            found = _logsumexp(cells, dtype)
    return lax.convert_element_type(found, result)


def statistic(how: Statistic, cells: Cells, dtype: DType) -> jax.Array:
    """`how` of `cells`, whose values have `dtype`. "get" reduces no label."""
    at_once = functools.partial(_at_once, how, dtype=dtype)
    is_narrow = is_inexact(dtype) and accumulator(dtype) != dtype
    if not is_narrow or how.name not in ("mean", "var", "std", "logsumexp"):
        return at_once(cells)

    # Their passes keep several wide arrays: too much beside narrow ones. A GPU keeps fewer,
    # since it copies no operand. On a mesh, blocks might cut across devices.
    def on_target(target: Target, given: Cells) -> jax.Array:
        def of_block(operands: Sequence[Viewed], _: object) -> jax.Array:
            return at_once(replace(given, operands=tuple(operands)))

        if target.gpu or not target.local:
            return at_once(given)
        return parts.in_blocks(of_block, given.operands, given.labels)

    return stand_in(at_once, on_target, cells)
