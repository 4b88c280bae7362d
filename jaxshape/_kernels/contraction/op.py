"""The contraction as a multilinear op, whose every derivative is another contraction."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax import linear
from jaxshape._jax.target import Target
from jaxshape._kernels.contraction import (
    band,
    choice,
    convolution,
    fused,
    loop,
    pairs,
    precision,
    shifts,
    terms,
)
from jaxshape._types.contraction import Contraction
from jaxshape._types.dims import Shape
from jaxshape._types.dtypes import accumulator, cast, working_dtype


def contract(c: Contraction, *arrays: jax.Array) -> jax.Array:
    """The sum, in `c.dtype`."""
    return linear.apply(Contract(c, tuple(x.dtype for x in arrays)), *arrays)


@dataclass(frozen=True)
class Contract(linear.LinearOp):
    """The op behind `contract`."""

    c: Contraction
    operand_dtypes: tuple[Any, ...]

    def dtype(self, dtype: Any) -> Any:
        return self.c.dtype

    def shape(self, shape: Shape) -> Shape:
        return self.c.terms[-1].base

    def run(self, target: Target, /, *arrays: jax.Array) -> jax.Array:
        c = self.c
        if 0 in c.sizes:
            return terms.blank_result(c, arrays[0])
        if precision.asks_for_float64(c.precision):
            with jax.enable_x64():
                return _run_in(working_dtype(jnp.float64, c.dtype), target, c, arrays)
        # XLA:CPU has no narrow products, and widens their operands at every read. No back end
        # multiplies mixed dtypes, such as a float32 cotangent and a bfloat16 kernel.
        if target.cpu or len(set(self.operand_dtypes)) > 1:
            return _run_in(working_dtype(c.dtype, *self.operand_dtypes), target, c, arrays)
        return _run(target, c, arrays, finite=True)

    def pull(self, place: int, cotangent: jax.Array, /, *others: jax.Array) -> jax.Array:
        return contract(self.c.transposed(place, self.operand_dtypes[place]), cotangent, *others)

    def batched(self, /, *arrays: jax.Array) -> jax.Array:
        lengths = tuple(x.shape[0] for x in arrays)
        # A batch of stencils is a matrix product, but must be as precise as each alone.
        widest = max(self.operand_dtypes, key=jax.dtypes.itemsize_bits)
        c = replace(self.c, precision=precision.for_products(self.c, widest))
        return contract(c.batched(lengths, next((n for n in lengths if n != 1), 1)), *arrays)


def _run_in(dtype: Any, target: Target, c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, with the operands and every step in `dtype`."""
    arrays = [cast(x, dtype) for x in arrays]
    return cast(_run(target, c.with_dtype(dtype), arrays, finite=True), c.dtype)


def _run(target: Target, c: Contraction, arrays: Sequence[jax.Array], *, finite: bool) -> jax.Array:
    """The sum. If `finite`, it may assume that a kernel holds no NaN, provided that it checks."""
    rewrites = [functools.partial(terms.tidy, term) for term in c.terms]
    return terms.rewritten(functools.partial(_run_tidy, target, finite=finite), c, arrays, rewrites)


def _built_in_blocks(
    target: Target, loops: Sequence[choice.Loop], c: Contraction, arrays: Sequence[jax.Array]
) -> jax.Array:
    if not loops:
        return terms.built(target, c, arrays)
    inner = functools.partial(_built_in_blocks, target, loops[1:])
    return loop.run(target, inner, c, *loops[0], arrays)


def _run_tidy(
    target: Target, c: Contraction, arrays: Sequence[jax.Array], *, finite: bool
) -> jax.Array:
    again = functools.partial(_run, target, finite=finite)
    c = replace(c, precision=precision.for_products(c, arrays[0].dtype))
    how = choice.choose(c, target, arrays[0].dtype, finite)
    if isinstance(how, choice.Built):
        return terms.built(target, c, arrays)
    if isinstance(how, choice.BuiltInBlocks):
        return _built_in_blocks(target, how.loops, c, arrays)
    if isinstance(how, choice.Shifts):
        wide = accumulator(c.dtype)
        return cast(shifts.run(target, c, [cast(x, wide) for x in arrays]), c.dtype)
    if isinstance(how, choice.Fused):
        return fused.run(target, c, arrays)
    if isinstance(how, pairs.Pair):
        return pairs.run(again, how, arrays)
    if isinstance(how, choice.Loop):
        return loop.run(target, again, c, *how, arrays)
    if isinstance(how, band.Band):
        sliding, windowed = [how.position, how.tap], how.windowed
        fast = functools.partial(band.run, again, c, how)
        risky = None if how.diagonals == 2 else 1 - how.diagonals
    else:
        sliding, windowed = how.positions + how.taps, how.terms[0]
        fast = functools.partial(convolution.run, c, how)
        risky = how.terms[1] if windowed == 2 else None
    if backward := [k for k in sliding if sum(c.terms[windowed].axes[k].steps) < 0]:
        return again(c.with_terms(term.flipped(backward) for term in c.terms), arrays)
    if risky is None:
        return fast(arrays)
    # This operand meets zeros that are no part of the sum, where a NaN or an infinity would spread.
    # The fast way runs outside the branch, where XLA:CPU has its best convolution.
    careful = functools.partial(_run_tidy, target, c, arrays, finite=False)
    return lax.cond(
        jnp.isfinite(arrays[risky]).all(), lambda y: y, lambda _: careful(), fast(arrays)
    )
