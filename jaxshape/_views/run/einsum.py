"""`einsum` of views, and `add_einsum` through one, which is its transpose."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import PrecisionLike

from jaxshape._contraction.kernels import dense
from jaxshape._contraction.kernels.op import contract
from jaxshape._contraction.plan.choice import suits_jnp_einsum
from jaxshape._contraction.types import Contraction, Labels, ProductDtypes
from jaxshape._jax import meshes, ynnpack
from jaxshape._jax.meshes import varying_like
from jaxshape._sharding import entry
from jaxshape._strided.types import Layout
from jaxshape._types.dims import rough
from jaxshape._types.dtypes import DType, accumulator, cast
from jaxshape._views.run import in_place, parts
from jaxshape._views.types.chain import Viewed


class _Sum(NamedTuple):
    """A sum of products in `dtype`, of operands that each have their own."""

    operand_dtypes: Sequence[DType]
    dtype: DType
    precision: PrecisionLike
    will_transpose: bool = False  # for the first operand, so it must be linear in that


def _kernel(
    wanted: _Sum, labels: Labels, layouts: Sequence[Layout], arrays: Sequence[jax.Array]
) -> jax.Array:
    """The sum on one device."""
    sizes = layouts[0].shape
    result = Layout.having(labels.result, sizes)
    is_a_share = any(sizes[k] != labels.sizes[k] for k in labels.reduced)
    dtype = accumulator(wanted.dtype) if is_a_share else wanted.dtype  # which must not be rounded
    c = Contraction((*layouts, result), dtype, wanted.precision)
    arrays = list(map(cast, arrays, wanted.operand_dtypes))
    if not wanted.will_transpose and suits_jnp_einsum(c):
        return dense.run(c, labels, arrays)
    return contract(c, *arrays)


def _added(shares: jax.Array, axes: Sequence[int]) -> jax.Array:
    return ynnpack.before_sum(shares).sum(tuple(axes), shares.dtype)


def _sum_of_part(wanted: _Sum, operands: Sequence[Viewed], labels: Labels) -> jax.Array:
    dtypes = list(map(in_place.loading_dtype, operands, wanted.operand_dtypes))
    kernel = functools.partial(_kernel, wanted, labels)
    total = in_place.run(
        kernel, operands, labels, dtypes, merge=_added, first_is_linear=wanted.will_transpose
    )
    return cast(total, wanted.dtype)


def _sum(wanted: _Sum, operands: Sequence[Viewed], labels: Labels) -> jax.Array:
    of_part = wanted
    if parts.is_parted(operands, labels):  # a part's share of a sum must not be rounded
        of_part = wanted._replace(dtype=accumulator(wanted.dtype))
    work = parts.Work(functools.partial(_sum_of_part, of_part), merge=_added)
    return cast(parts.run(work, operands, labels), wanted.dtype)


def einsum(
    operands: Sequence[Viewed], labels: Labels, dtypes: ProductDtypes, precision: PrecisionLike
) -> jax.Array:
    """The sum of products."""
    return _sum(_Sum([dtypes.operands] * len(operands), dtypes.result, precision), operands, labels)


def _largest_plain(operands: Sequence[Viewed], labels: Labels) -> int | None:
    """The largest operand that is an array with one whole axis for each of its labels."""
    plain = []
    for k, (view, names) in enumerate(zip(operands, labels.operands, strict=True)):
        whole = view.x.shape == tuple(labels.sizes[label] for label in names)
        if view.is_plain and whole and len(set(names)) == len(names):
            plain.append(k)
    return max(plain, key=lambda k: math.prod(map(rough, operands[k].x.shape)), default=None)


def _add_by_transposing(
    dtypes: ProductDtypes, precision: PrecisionLike, views: Sequence[Viewed], every: Labels
) -> jax.Array:
    """The first view's array, plus the sum of the products of the others.

    Adding "n,t->nt" through a view is the transpose of reading "nt,t->n" from it. So one plain
    operand takes the place of the result. Where there is none, the number 1 does.
    """
    view, *operands = views
    labels = Labels(every.operands[1:], every.operands[0], every.sizes)
    swapped = _largest_plain(operands, labels)
    given = cast(jnp.ones(()) if swapped is None else operands[swapped].x, dtypes.operands)
    given_labels = () if swapped is None else labels.operands[swapped]
    rest = [k for k in range(len(operands)) if k != swapped]
    reading = Labels(
        (labels.result, *(labels.operands[k] for k in rest)), given_labels, labels.sizes
    )
    operand_dtypes = [dtypes.result] + [dtypes.operands] * len(rest)
    wanted = _Sum(operand_dtypes, given.dtype, precision, will_transpose=True)

    def read(y: jax.Array) -> jax.Array:
        total = _sum(wanted, [view._replace(x=y), *(operands[k] for k in rest)], reading)
        return entry.run(lambda z: z, meshes.spec_of(given), total)  # split as `given` is

    x = view.x
    write, given = jax.linear_transpose(read, x), varying_like(given, x)
    if jnp.issubdtype(given.dtype, jnp.integer):  # whose negation may wrap
        return x + write(given)[0]
    # Cells outside the view get +0.0, and only subtracting that leaves -0.0 as it is.
    return x - write(-given)[0]


def add_einsum(
    view: Viewed,
    operands: Sequence[Viewed],
    labels: Labels,
    dtypes: ProductDtypes,
    precision: PrecisionLike,
) -> jax.Array:
    """The view's array plus the sum of products, which has the labels of the view."""
    add = functools.partial(_add_by_transposing, dtypes, precision)
    return parts.added(add, view._replace(x=cast(view.x, dtypes.result)), operands, labels)
