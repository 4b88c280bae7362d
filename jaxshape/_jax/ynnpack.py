"""Keeping clear of the faults of YNNPACK, the library to which XLA:CPU hands a large reduction.

XLA hands it the arithmetic that leads to the reduction too. In JAX 0.10.2, it gets these wrong:

- A sum of products, if neither factor varies along an axis that is kept. It reads stray memory.
- A sum of a broadcast, along the broadcast axis and another. Its threads race.
- A sum of a very wide matrix product, or of its squares: github.com/jax-ml/jax/issues/39103.
- A sum of products of 7 or 8 axes, which may crash: github.com/jax-ml/jax/issues/39257.
- A maximum or minimum, which skips a NaN.

JAX 0.11.2 still has the first and the last, and 0.12.2 has none. No kernel can tell whether its
input is a broadcast, so on those releases a reduction of products gets a stored array, and a user's
function is kept from the library altogether.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxshape._jax import releases
from jaxshape._jax.fences import end_pass

_MOST_AXES = 8  # of an array that the library takes


def before_sum(x: jax.Array) -> jax.Array:
    """`x`, stored, so that the library gets a plain array to add up."""
    is_at_risk = releases.WRONG_REDUCTIONS and jnp.issubdtype(x.dtype, jnp.floating)
    return end_pass(x, of="value") if is_at_risk else x


def out_of_reach(fn: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """`fn(*arrays)`, of which the library gets no part, nor of its derivatives.

    This is for a user's function, whose sums a fence cannot reach. It is mapped over so many axes
    of length 1 that every array it computes has too many for the library. Those axes cost nothing,
    so they are added on any back end.
    """
    if not releases.WRONG_REDUCTIONS:
        return fn(*arrays)
    added = tuple(range(_MOST_AXES + 1))
    for _ in added:
        fn = jax.vmap(fn)
    return fn(*(jnp.expand_dims(x, added) for x in arrays)).squeeze(added)
