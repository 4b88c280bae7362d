"""A view that was indexed by arrays: one gather reads it, and one scatter adds through it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxshape._jax import shardings
from jaxshape._jax.types import weakly
from jaxshape._kernels.basics.monoids import monoid
from jaxshape._kernels.views.gather import gather, scatter_add
from jaxshape._kernels.views.indices import blank_of, settled
from jaxshape._plan.call import Call
from jaxshape._sharding import mesh
from jaxshape._sharding.specs import spec_through
from jaxshape._types.dtypes import accumulator, cast
from jaxshape._types.values import Fill
from jaxshape._types.view import Chain, Viewed


def _gather(view: Viewed, blank: Fill) -> jax.Array:
    return gather(view.stages, view.x, blank)


def resolved(chain: Chain) -> Viewed:
    """`chain` as a settled view of an array: its own, or what arrays have picked of that."""
    if isinstance(chain, Viewed):
        return settled(chain)
    source = resolved(chain.source)
    Call("view.__getitem__", source.x.shape).result(source.shape)  # which may be too large
    cells = mesh.run_move(_gather, spec_through(source), source, blank_of(source), shares=True)
    return settled(Viewed(weakly(cells, source.x), chain.stages))


def _scatter(values: jax.Array, view: Viewed) -> jax.Array:
    wide = cast(view.x, values.dtype)
    total = mesh.run(scatter_add, shardings.spec_of(view.x), view.stages, wide, values)
    return cast(total, view.x.dtype)


def added(add: Callable[[Viewed], jax.Array], chain: Chain) -> jax.Array:
    """The array of `chain`, with something added through it. `add` does that for a plain view.

    For a picked one, it adds to patches of nothing, and those are then added through the source.
    """
    if isinstance(chain, Viewed):
        return add(settled(chain))
    dtype = accumulator(chain.x.dtype)
    nothing = jnp.full(chain.source.shape, monoid("sum", dtype).identity, dtype)
    patches = add(settled(Viewed(nothing, chain.stages)))
    return added(functools.partial(_scatter, patches), chain.source)
