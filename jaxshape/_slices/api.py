"""`select` and `narrow`."""

import functools
from collections.abc import Callable

import jax
from jax.typing import ArrayLike

from jaxshape._core.call import Call, hints_at_torch
from jaxshape._core.inputs import as_array
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import compiled, number, remembered
from jaxshape._jax.meshes import Spec
from jaxshape._sharding import entry
from jaxshape._slices import kernels, plan
from jaxshape._slices.types import Span
from jaxshape._types.values import Index, Mode

_selected = remembered(lambda shape, *rest: plan.select(Call("select", shape), *rest))
_narrowed = remembered(lambda shape, *rest: plan.narrow(Call("narrow", shape), *rest))


@hints_at_torch
def select(x: ArrayLike, axis: int, index: ArrayLike, *, mode: Mode = None) -> jax.Array:
    """One slice of `x`, with `axis` dropped.

    Args:
        x: The array.
        axis: The axis to index.
        index: It may be negative, traced, or a symbolic dimension.
        mode: What an index out of range gives. `"fill"`: the value that `jnp.take` fills with, and
            a zero gradient. `"clip"`: the nearest slice. `"wrap"`: the slice at the remainder. With
            `None`, a Python or NumPy index raises; a JAX array acts as `"fill"`, and is reported
            under `checkify`. An empty axis has no slice to show, so there all three modes fill.

    Examples:
        >>> js.select(jnp.arange(6).reshape(2, 3), 1, -1).tolist()
        [2, 5]
        >>> js.select(jnp.arange(3.0), 0, jnp.int32(7)).tolist()
        nan
    """
    x = as_array("select", "x", x)
    located = _selected(x.shape, axis, index, mode)
    return _select((x, number(x, located.start)), located.span)


@compiled
def _select(data: tuple[jax.Array, Index | None], span: Span) -> jax.Array:
    x, start = data
    spec = meshes.spec_of(x)
    del spec[span.axis]
    return _read(kernels.select, spec, span, x, start)


@hints_at_torch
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
    located = _narrowed(x.shape, axis, start, length, mode)
    return _narrow((x, number(x, located.start)), located.span, mode == "wrap")


@compiled
def _narrow(data: tuple[jax.Array, Index | None], span: Span, wraps: bool) -> jax.Array:
    x, start = data
    may_cross_edge = wraps and span.length not in (0, 1)
    kernel = kernels.around if may_cross_edge else kernels.narrow
    return _read(kernel, meshes.whole_along(x, [span.axis]), span, x, start)


def _read(
    kernel: Callable[..., jax.Array], spec: Spec, span: Span, x: jax.Array, index: Index | None
) -> jax.Array:
    start = kernels.locate(span, index)
    blank = None if start.in_range is True else kernels.blank(x)
    return entry.run_move(functools.partial(kernel, span), spec, x, start, blank)
