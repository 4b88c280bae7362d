"""The contraction as a multilinear op, whose every derivative is another contraction."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax import linear
from jaxshape._jax.target import Target
from jaxshape._kernels.contraction import band, choice, convolution, loop, shifts, terms
from jaxshape._types.contraction import Contraction
from jaxshape._types.dims import Shape


def contract(c: Contraction, *arrays: jax.Array) -> jax.Array:
    """The sum, of arrays of one dtype."""
    return linear.apply(Contract(c), *arrays)


@dataclass(frozen=True)
class Contract:
    """The op behind `contract`."""

    c: Contraction

    def shape(self, shape: Shape) -> Shape:
        return self.c.terms[-1].base

    def run(self, target: Target, /, *arrays: jax.Array) -> jax.Array:
        if 0 in self.c.sizes:
            return terms.zeros_for(self.c.terms[-1], arrays[0])
        return _run(target, True, self.c, arrays)

    def pull(self, place: int, cotangent: jax.Array, /, *others: jax.Array) -> jax.Array:
        return contract(self.c.transposed(place), cotangent, *others)

    def batched(self, /, *arrays: jax.Array) -> jax.Array:
        lengths = tuple(x.shape[0] for x in arrays)
        return contract(self.c.batched(lengths, next((n for n in lengths if n != 1), 1)), *arrays)


def _run(target: Target, finite: bool, c: Contraction, arrays: Sequence[jax.Array]) -> jax.Array:
    rewrites = [functools.partial(terms.tidy, term) for term in c.terms]
    return terms.rewritten(functools.partial(_run_tidy, target, finite), c, arrays, rewrites)


def _run_tidy(
    target: Target, finite: bool, c: Contraction, arrays: Sequence[jax.Array]
) -> jax.Array:
    again = functools.partial(_run, target, finite)
    how = choice.choose(c, target.cpu, jnp.issubdtype(arrays[0].dtype, jnp.floating), finite)
    if isinstance(how, choice.Built):
        return terms.built(target, c, arrays)
    if isinstance(how, choice.Shifts):
        return shifts.run(target, c, arrays)
    if isinstance(how, choice.Loop):
        return loop.run(target, again, c, *how, arrays)
    if isinstance(how, band.Band):
        taps, windowed, fast = [how.tap], how.windowed, functools.partial(band.run, again, c, how)
        risky = None if how.diagonals == 2 else 1 - how.diagonals
    else:
        taps, windowed, fast = how.taps, how.terms[0], functools.partial(convolution.run, c, how)
        risky = how.terms[1] if windowed == 2 else None
    if backward := [k for k in taps if sum(c.terms[windowed].axes[k].steps) < 0]:
        return again(c.with_terms(term.flipped(backward) for term in c.terms), arrays)
    if risky is None:
        return fast(arrays)
    # This operand meets zeros that are no part of the sum, where a NaN or an infinity would spread.
    # The fast way runs outside the branch, where XLA:CPU has its best convolution.
    careful = functools.partial(_run_tidy, target, False, c, arrays)
    return lax.cond(
        jnp.isfinite(arrays[risky]).all(), lambda y: y, lambda _: careful(), fast(arrays)
    )
