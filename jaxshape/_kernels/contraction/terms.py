"""What the formulations share: rewriting a contraction's terms, and building their windows.

A rewrite is a linear map of a term's array, such as padding 10 positions to 12. An operand goes
through it. The result is computed at 12, and comes back through its transpose, as 10.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxshape._jax.types import varying_like
from jaxshape._kernels.views import strided
from jaxshape._types.contraction import Contraction
from jaxshape._types.dtypes import DType, cast
from jaxshape._types.layout import Layout


class Term(NamedTuple):
    """An array, and the layout through which a contraction reads or writes it."""

    array: jax.Array
    layout: Layout


Rewrite: TypeAlias = Callable[[Term], Term]
# Something that computes a contraction of some arrays.
Runner: TypeAlias = Callable[[Contraction, Sequence[jax.Array]], jax.Array]


def zero_result(c: Contraction, like: jax.Array) -> jax.Array:
    """Zeros for the result of `c`, which under `shard_map` vary as `like` does."""
    return varying_like(jnp.zeros(c.terms[-1].base, c.dtype), like)


def rewritten(
    run: Runner, c: Contraction, arrays: Sequence[jax.Array], rewrites: Sequence[Rewrite]
) -> jax.Array:
    """`run`, with one of `rewrites` on each term."""
    zeros = zero_result(c, arrays[0])
    old = map(Term, (*arrays, zeros), c.terms)
    new = [rewrite(term) for rewrite, term in zip(rewrites, old, strict=True)]
    result = run(c.with_terms(term.layout for term in new), [term.array for term in new[:-1]])
    back = jax.linear_transpose(lambda y: rewrites[-1](Term(y, c.terms[-1])).array, zeros)
    return back(result)[0]


def windows_of(c: Contraction, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """What each operand's term shows of its array, with an axis for each of its own labels."""
    pairs = zip(arrays, c.terms[:-1], strict=True)
    return [strided.read(x, term.without_broadcasts()) for x, term in pairs]


def einsum(c: Contraction, subscripts: str, values: Sequence[jax.Array], dtype: DType) -> jax.Array:
    """`jnp.einsum` of the `values` that the terms of `c` show, with a result of `dtype`."""
    if c.summed_alone:  # it would widen these operands alone, and then refuse to mix them
        values = [cast(y, dtype) for y in values]
    return jnp.einsum(subscripts, *values, precision=c.precision, preferred_element_type=dtype)
