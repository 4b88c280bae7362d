"""`einsum`."""

import jax
from jax.lax import PrecisionLike
from jax.typing import ArrayLike, DTypeLike

from jaxshape._contraction.plan.subscripts import labels as labels_of
from jaxshape._core.call import Call
from jaxshape._jax.weak_types import weakly
from jaxshape._types.dtypes import cast
from jaxshape._views.api.arithmetic import as_expression
from jaxshape._views.api.view import View
from jaxshape._views.plan import einsum as plan
from jaxshape._views.plan import expressions
from jaxshape._views.run import evaluation, products, programs
from jaxshape._views.run.programs import as_data


def einsum(
    subscripts: str,
    *operands: ArrayLike | View,
    optimize: str | bool | list[tuple[int, ...]] = "auto",
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: object = None,
) -> jax.Array:
    """`jnp.einsum` of arrays and views, which reads the views in place.

    Whatever the subscripts, temporary memory stays within a few times the operands' arrays plus the
    result, in gradients of every order too. Padding takes part like any other value, so a NaN in a
    kernel reaches the results at the border as well. Floats narrower than 32 bits are added in
    float32, yet an accelerator's matrix product or convolution takes them as they are. As in
    `jnp.einsum` of three operands or more, the product of a pair may be rounded to the result's
    dtype.

    Args:
        subscripts: As in `jnp.einsum`, with `...`, implicit results, repeated labels, and labels
            that broadcast from a size of 1.
        operands: Arrays and [`View`][jaxshape.View]s. If one is computed from windows, the products
            are taken element by element, and not by a matrix product.
        optimize: Any that `jnp.einsum` takes, so that this can stand in for it. It has no effect:
            the order of the products follows their cost and the bound on temporary memory.
        precision: Of any matrix product or dense convolution, as in `jnp.einsum`. Other work on
            windows that overlap, such as a stencil, keeps the whole precision of its dtype.
        preferred_element_type: The result's dtype, as in `jnp.einsum`. Given that, operands may
            have dtypes that JAX does not promote, such as float8 and bfloat16.
        out_sharding: How to split the result over an explicit mesh, as in `jnp.einsum`.

    Examples:
        >>> windows = js.view(jnp.arange(5)).unfold(0, 3, padding="same")
        >>> js.einsum("it,t->i", windows, jnp.array([1, 10, 100])).tolist()
        [100, 210, 321, 432, 43]
    """
    given = [as_expression("einsum", "operands", operand) for operand in operands]
    dtype = preferred_element_type
    if all(map(expressions.may_be_built, given)):
        chains = [as_data(evaluation.as_chain(one)) for one in given]
        return programs.einsum(chains, subscripts, optimize, precision, dtype, out_sharding)
    labels = labels_of(subscripts, [one.shape for one in given])
    call, types = Call("einsum", given[0].shape), [one.type.scalar for one in given]
    wanted = plan.result_type(call, types, precision, dtype, optimize)
    result = products.summed(call, given, labels, wanted.dtype)
    return plan.resharded(call, weakly(cast(result, wanted.dtype), wanted), out_sharding)
