"""`select` and `narrow`."""

import functools
from typing import Any

import jax
from jax import lax
from jax.typing import ArrayLike

from jaxshape._jax.dispatch import compiled, number, remembered
from jaxshape._kernels.views import slices as kernel
from jaxshape._plan import slices as plan
from jaxshape._plan.call import Call
from jaxshape._plan.inputs import as_array
from jaxshape._sharding import mesh
from jaxshape._types.span import Mode, Span

_selected = remembered(lambda shape, *rest: plan.select(Call("select", shape), *rest))
_narrowed = remembered(lambda shape, *rest: plan.narrow(Call("narrow", shape), *rest))


def select(x: ArrayLike, axis: int, index: ArrayLike, *, mode: Mode = None) -> jax.Array:
    """One slice of `x`, with `axis` dropped.

    Args:
        x: The array.
        axis: The axis to index.
        index: It may be negative, traced, or a symbolic dimension.
        mode: What an index out of range gives. `"fill"`: the value that `jnp.take` fills with, and
            a zero gradient. `"clip"`: the nearest slice. `"wrap"`: the slice at the remainder. With
            `None`, a Python or NumPy index raises; a JAX array acts as `"fill"`, and is reported
            under `checkify`.

    Examples:
        >>> js.select(jnp.arange(6).reshape(2, 3), 1, -1).tolist()
        [2, 5]
        >>> js.select(jnp.arange(3.0), 0, jnp.int32(7)).tolist()
        nan
    """
    x = as_array("select", "x", x)
    span, start = _selected(x.shape, axis, index, mode)
    return _take((x, number(x, start)), span, False, True)


def narrow(
    x: ArrayLike, axis: int, start: ArrayLike, length: int, *, mode: Mode = None
) -> jax.Array:
    """`length` entries of `axis`, from `start`.

    Args:
        x: The array.
        axis: The axis to shorten.
        start: It may be negative, traced, or a symbolic dimension. It is in range if all the
            entries are.
        length: How many entries to keep, from 0 to the length of the axis.
        mode: What a start out of range gives, as in [`select`][jaxshape.select]. `"fill"` fills the
            whole result, `"clip"` takes the nearest start that fits, and `"wrap"` reads the axis as
            a ring.

    Examples:
        >>> js.narrow(jnp.arange(5), 0, 1, 3).tolist()
        [1, 2, 3]
        >>> js.narrow(jnp.arange(5), 0, 3, 3, mode="wrap").tolist()
        [3, 4, 0]
    """
    x = as_array("narrow", "x", x)
    span, first = _narrowed(x.shape, axis, start, length, mode)
    return _take((x, number(x, first)), span, mode == "wrap" and span.length not in (0, 1), False)


@compiled
def _take(data: Any, span: Span, ring: bool, drops: bool) -> jax.Array:
    x, start = data
    first, ok = kernel.locate(span, start)
    spec = mesh.spec_of(x)
    spec[span.axis] = None
    take = functools.partial(kernel.take, span, ring)
    x = mesh.run_move(take, spec, x, first, ok, kernel.fill_for(x, ok))
    return lax.squeeze(x, (span.axis,)) if drops else x
