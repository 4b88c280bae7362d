"""`einsum` and `add_einsum` of computed views, whose product is one more formula."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._contraction.types import Labels
from jaxshape._core.call import Call
from jaxshape._jax.meshes import varying_like
from jaxshape._jax.weak_types import weakly
from jaxshape._rolling.table import EINSUM
from jaxshape._rolling.types import Statistic
from jaxshape._types.dtypes import DType, cast, is_inexact, working_dtype
from jaxshape._views.plan import expressions
from jaxshape._views.run import computed, evaluation, parts
from jaxshape._views.run.evaluation import Wanted
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import Expression


def summed(call: Call, given: Sequence[Expression], labels: Labels, result: DType) -> jax.Array:
    """The sum of the products of `given`, in `result` or a wider dtype."""
    dtype = working_dtype(result, *(one.type.dtype for one in given))

    def product(*cells: jax.Array) -> jax.Array:
        return functools.reduce(operator.mul, (cell.astype(dtype) for cell in cells))

    pairs = zip(given, labels.operands, strict=True)
    factors = [expressions.relabelled(one, names, labels.sizes) for one, names in pairs]
    wanted = Wanted(Statistic(EINSUM), labels.result)
    return evaluation.reduce(computed.applied(call, product, factors), wanted)


def _added(call: Call, view: Viewed, given: Sequence[Expression], labels: Labels) -> jax.Array:
    """The array x of `view`, plus d/dy sum(view(y) * products), which is the same for any y."""
    x = view.x

    def total(y: jax.Array) -> jax.Array:
        return summed(call, [Expression((view._replace(x=y),)), *given], labels, x.dtype)

    if not is_inexact(x.dtype):
        return x + jax.linear_transpose(total, x)(jnp.ones_like(x, shape=()))[0]
    unused, pull = jax.vjp(total, jnp.zeros_like(x))
    # Cells outside the view get +0.0, and only subtracting that leaves -0.0 as it is.
    return x - pull(-jnp.ones_like(unused))[0]


def add_through(call: Call, view: Viewed, given: Sequence[Expression], labels: Labels) -> jax.Array:
    """The array of `view`, with the sum of the products of `given` added through it."""
    # JAX transposes a cast of integers to 0. So x gets, beforehand, the very type of the products.
    dtype = working_dtype(view.x.dtype, *(one.type.dtype for one in given))
    constants = [y for one in given for y in one.constants]
    x = varying_like(lax.convert_element_type(view.x, dtype), *constants)
    chains = [chain for one in given for chain in one.operands]
    names = [own for one, own in zip(given, labels.operands, strict=True) for _ in one.operands]

    def add(views: Sequence[Viewed], of_part: Labels) -> jax.Array:
        rest = iter(views[1:])
        factors = [replace(one, operands=tuple(islice(rest, len(one.operands)))) for one in given]
        every = Labels((labels.result, *labels.operands), (), of_part.sizes)
        return _added(call, views[0], factors, every)

    total = parts.added(add, view._replace(x=x), chains, labels._replace(operands=tuple(names)))
    return weakly(cast(total, view.x.dtype), view.x)
