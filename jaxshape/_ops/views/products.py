"""`einsum` and `add_einsum` of computed views, whose product is one more formula."""

import functools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxshape._jax.types import varying_like, weakly
from jaxshape._ops.views import computed, evaluation
from jaxshape._ops.views.evaluation import Wanted
from jaxshape._plan.call import Call
from jaxshape._plan.views import expressions
from jaxshape._types.contraction import Labels
from jaxshape._types.dtypes import DType, cast, working_dtype
from jaxshape._types.expression import Expression
from jaxshape._types.statistic import Statistic
from jaxshape._types.view import Viewed


def summed(call: Call, given: Sequence[Expression], labels: Labels, result: DType) -> jax.Array:
    """The sum of the products of `given`, in `result` or a wider dtype."""
    dtype = working_dtype(result, *(one.type.dtype for one in given))

    def product(*cells: jax.Array) -> jax.Array:
        return functools.reduce(operator.mul, (cell.astype(dtype) for cell in cells))

    pairs = zip(given, labels.operands, strict=True)
    factors = [expressions.relabelled(one, names, labels.sizes) for one, names in pairs]
    wanted = Wanted(Statistic("sum"), labels.result)
    return evaluation.reduce(computed.applied(call, product, factors), wanted)


def add_through(call: Call, view: Viewed, given: Sequence[Expression], labels: Labels) -> jax.Array:
    """The array x of `view`, which is inexact, with that sum added through it.

    That is x + d/dy sum(view(y) * products), which is the same for any y.
    """
    arrays = [leaf for leaf in jax.tree.leaves((view, given)) if isinstance(leaf, jax.Array)]
    x = varying_like(cast(view.x, working_dtype(view.x.dtype)), *arrays)
    every = Labels((labels.result, *labels.operands), (), labels.sizes)

    def total(y: jax.Array) -> jax.Array:
        return summed(call, [Expression((view._replace(x=y),)), *given], every, x.dtype)

    unused, pull = jax.vjp(total, jnp.zeros_like(x))
    # Cells outside the view get +0.0, and only subtracting that leaves -0.0 as it is.
    (negated,) = pull(-jnp.ones_like(unused))
    return weakly(cast(x - negated, view.x.dtype), view.x)
