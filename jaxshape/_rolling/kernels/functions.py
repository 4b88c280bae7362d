"""Reducing sliding windows by the user's own function of two cells.

It need only be associative, since runs are merged in order: windows of 4 are
`fn(fn(fn(a, b), c), d)`. It has no identity, so a missing cell is skipped, and not filled.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial, PyTreeDef

from jaxshape._core.arrays import where
from jaxshape._rolling import table
from jaxshape._rolling.kernels.named import SlidingGroups
from jaxshape._rolling.kernels.runs import Reduction, Run
from jaxshape._types.dims import Axes, Shape
from jaxshape._types.values import Fill

Arrays: TypeAlias = list[jax.Array]
Combine: TypeAlias = Callable[[Arrays, Arrays], Arrays]


def cellwise(
    fn: Callable[..., object], tree: PyTreeDef, shapes: Sequence[Shape], axes: Axes, from_end: bool
) -> Combine:
    """`fn` of two pytrees with one cell along `axes`, as a function of two lists of whole arrays.

    Those have one rank. `shapes` are their own, which lack leading axes if `from_end`, and else
    trailing ones. The result is a pytree, whose leaves are the arrays of `fn`.
    """

    def as_given(cell: jax.Array, shape: Shape) -> jax.Array:
        cell, rank = lax.expand_dims(cell, axes), max(len(shape), 1)
        return lax.reshape(cell, cell.shape[-rank:] if from_end else cell.shape[:rank])

    def of_cells(fn: Callable[..., object], a: Arrays, b: Arrays) -> Arrays:
        first, second = (jax.tree.unflatten(tree, map(as_given, xs, shapes)) for xs in (a, b))
        results = jax.tree.leaves(fn(first, second))
        return [y.reshape(like.shape) for y, like in zip(results, a, strict=True)]

    of_arrays = of_cells
    for axis in sorted(axes):  # so the outermost takes the last axis
        of_arrays = jax.vmap(of_arrays, (None, axis, axis), axis)
    return Partial(of_arrays, fn)


def _either(first: jax.Array, a: Arrays, b: Arrays) -> Arrays:
    return [jnp.where(first, x, y) for x, y in zip(a, b, strict=True)]


def _merge(combine: Combine, parts: Sequence[Run[Arrays]]) -> Arrays:
    state, seen = parts[0].summary, parts[0].present
    for part in parts[1:]:
        here = part.present
        if seen is None or here is None:
            state = combine(state, part.summary)
            continue
        # An empty run borrows the other's value. If both are empty, `combine` gets zeros.
        a, b = _either(seen, state, part.summary), _either(here, part.summary, state)
        state = _either(seen & here, combine(a, b), a)
        seen = seen | here
    return state


def reduce(groups: SlidingGroups, combine: Combine, fills: Sequence[Fill]) -> Arrays:
    """Each window of any number of arrays. An empty one gives each array's fill."""
    cells = groups.filled(missing=0)
    results = groups.windows.reduce(Reduction(functools.partial(_merge, combine)), cells)
    valid = table.valid_groups(groups)
    if valid is None:
        return results
    pairs = zip(results, fills, strict=True)
    return [where(valid, y, np.nan if groups.how.min_count else fill) for y, fill in pairs]
