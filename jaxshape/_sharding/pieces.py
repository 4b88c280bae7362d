"""Computing on a view in `stages.pieces`, so that it builds few windows to pad them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.target import Target
from jaxshape._kernels.means import divide
from jaxshape._sharding.views import spec_through
from jaxshape._types import stages
from jaxshape._types.contraction import Labels
from jaxshape._types.dims import Shape, replaced
from jaxshape._types.layout import Layout, Viewed
from jaxshape._types.statistic import Statistic

Reducer: TypeAlias = Callable[[Viewed, Statistic, Shape], jax.Array]


def _pieces(view: Viewed) -> stages.Pieces | None:
    """How to cut `view`, unless an explicit mesh splits that axis: the pieces would be uneven."""
    found = stages.pieces(view)
    return found if found and spec_through(view, slid=True)[found.axis] is None else None


def of_operands(
    operands: Sequence[Viewed], labels: Labels
) -> tuple[int, list[tuple[list[Viewed], Labels]]] | None:
    """The label along which to cut a product, if any, and each piece's operands and labels."""

    def piece(label: int, first: int, count: int) -> tuple[list[Viewed], Labels]:
        views = list(operands)
        for k, own in enumerate(labels.operands):
            for axis in range(len(own)):
                if own[axis] == label and views[k].shape[axis] != 1:  # or else it broadcasts
                    views[k] = stages.sliced(views[k], axis, first, count)
        return views, labels._replace(sizes=replaced(labels.sizes, label, count))

    for view, own in zip(operands, labels.operands, strict=True):
        if found := _pieces(view):
            label = own[found.axis]
            return label, [piece(label, *span) for span in found.spans]
    return None


def _mean_of_pieces(means: list[jax.Array], sums: list[jax.Array], cells: list[int]) -> jax.Array:
    """The mean of pieces that hold so many `cells` each.

    It is the `sums` over the count, which is correctly rounded for whole numbers. Where those
    overflow it weighs the `means`, and where the means are equal it is their value.
    """

    def weighted(means: list[jax.Array], _: list[jax.Array]) -> jax.Array:
        terms = (mean * (count / sum(cells)) for mean, count in zip(means, cells, strict=True))
        return functools.reduce(lax.add, terms)

    def exact(_: Target, means: list[jax.Array], sums: list[jax.Array]) -> jax.Array:
        total = functools.reduce(lax.add, sums)
        mean = jnp.where(jnp.isfinite(total), divide(total, sum(cells)), weighted(means, sums))
        equal = functools.reduce(jnp.logical_and, (y == means[0] for y in means))
        return jnp.where(equal, means[0], mean)

    return stand_in(weighted, exact, means, sums)


def _can_merge(how: Statistic, view: Viewed, cuts_first_axis: bool) -> bool:
    """Whether `how` of the pieces gives that of the whole, as precisely."""
    if how.name in ("max", "min"):
        return cuts_first_axis  # or else the first cell of a tie may be in a later piece
    if how.name == "mean":
        return bool(jnp.issubdtype(view.x.dtype, jnp.inexact))  # a sum of integers may wrap
    return how.name == "sum"  # a variance would need the pieces' means before they are rounded


def reduce(reduce_whole: Reducer, view: Viewed, how: Statistic, axes: Shape) -> jax.Array:
    """`reduce_whole` over the sorted `axes`, a piece at a time where that builds fewer windows."""
    view = stages.cropped(view)
    found = _pieces(view)
    if found is None:
        return reduce_whole(view, how, axes)
    parts = [stages.sliced(view, found.axis, *span) for span in found.spans]

    def of_each(statistic: Statistic) -> list[jax.Array]:
        return [reduce(reduce_whole, part, statistic, axes) for part in parts]

    if found.axis not in axes:
        place = found.axis - sum(axis < found.axis for axis in axes)
        return lax.concatenate(of_each(how), place)
    if not _can_merge(how, view, cuts_first_axis=found.axis == axes[0]):
        return reduce_whole(view, how, axes)
    if how.name == "mean":
        cells = [math.prod(part.shape[axis] for axis in axes) for part in parts]
        return _mean_of_pieces(of_each(how), of_each(Statistic("sum")), cells)
    results = jnp.stack(of_each(how))
    return reduce_whole(Viewed.of(results, Layout.whole(results.shape)), how, (0,))
