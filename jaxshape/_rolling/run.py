"""`reduce_windows`, from its arrays to the kernel of a statistic."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.call import Call
from jaxshape._geometry.operands import Windowed
from jaxshape._geometry.plan.arguments import Windowing
from jaxshape._geometry.plan.windows import check_even
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax import meshes
from jaxshape._jax.weak_types import weakly
from jaxshape._rolling import table
from jaxshape._rolling.kernels import functions, named
from jaxshape._rolling.kernels.functions import Combine
from jaxshape._rolling.kernels.nans import spreading_nan
from jaxshape._rolling.plan import statistics as plan
from jaxshape._rolling.plan.statistics import StatisticOptions
from jaxshape._rolling.types import Statistic
from jaxshape._sharding.entry import read
from jaxshape._types.dims import replaced
from jaxshape._types.dtypes import DType, cast
from jaxshape._types.values import Array, Fill, PyTree


class Data(NamedTuple):
    """The arrays of a call: `x`, which cells of it are present, and what to pad each leaf with."""

    x: PyTree
    where: Array | None
    fills: list[Fill]

    def aligned(self, dtypes: Sequence[DType], from_end: bool) -> "Data":
        """With `x` as a list in `dtypes`, of one rank. New axes go in front if `from_end`."""
        arrays = list(map(cast, jax.tree.leaves(self.x), dtypes))
        ranks = [x.ndim for x in arrays]
        rank = max(1, *ranks)

        def at_rank(x: Array, given_rank: int) -> Array:
            before = (rank if from_end else given_rank) - x.ndim
            return x.reshape((1,) * before + x.shape + (1,) * (rank - before - x.ndim))

        # The mask broadcasts to the arrays of the lowest rank.
        where = None if self.where is None else at_rank(self.where, min(ranks))
        pairs = zip(self.fills, dtypes, strict=True)
        fills = [None if fill is None else cast(fill, dtype) for fill, dtype in pairs]
        return Data(list(map(at_rank, arrays, ranks)), where, fills)


def _where_mask(geometry: Geometry, where: jax.Array) -> Windowed:
    """`where`, as an operand. Constant padding is present, so it varies along an axis with any."""

    def varies(axis: Axis) -> bool:
        has_constants = axis.pad != (0, 0) and not axis.copies
        return where.shape[axis.array_axis] != 1 or has_constants or axis.length == 1

    axes = tuple(axis if varies(axis) else None for axis in geometry.axes)
    shape = geometry.put(where.shape, tuple(axis.length if axis else 1 for axis in axes))
    return Windowed(jnp.broadcast_to(where, shape), axes, fill=jnp.asarray(True))


def _masks(geometry: Geometry, rank: int, where: jax.Array | None) -> list[Windowed]:
    """Operands that together tell which cells are present: `where`, and omitted padding."""
    masks = [] if where is None else [_where_mask(geometry, where)]
    for axis in geometry.axes:
        if axis.mode == "omit" and (axis.pad != (0, 0) or axis.repeats != (0, 0)):
            inside = jnp.ones(replaced((1,) * rank, axis.array_axis, axis.length), bool)
            axes = tuple(other if other is axis else None for other in geometry.axes)
            masks.append(Windowed(inside, axes, marks_padding=True))
    return masks


def _kernel(
    how: Statistic,
    geometry: Geometry,
    arrays: list[jax.Array],
    masks: list[jax.Array],
    fills: list[Fill],
    combine: Combine | None,
) -> list[jax.Array]:
    """The results on one device: one for a name, and one for each array for a function."""
    groups = named.groups_of(how, geometry, arrays, masks)
    if combine:
        return functions.reduce(groups, combine, fills)
    dtype = how.dtype(*(x.dtype for x in arrays))
    return [cast(table.reduce(groups, dtype, fills[0]), dtype)]


def _by_stretches(
    how: Statistic, geometry: Geometry, data: Data, combine: Combine | None
) -> list[jax.Array]:
    """`_kernel` of all windows, for `data` that is aligned."""
    sealed = [named.with_sealed_gradient(how, geometry, x) for x in data.x]
    arrays = [named.behind_barrier(how, x) for x in sealed]
    where = None if data.where is None else named.behind_barrier(how, jnp.asarray(data.where))
    specs = [jax.P(*meshes.spec_of(x)) for x in (arrays if combine else arrays[:1])]
    kernel = functools.partial(_kernel, how)

    def of(stretch: Geometry) -> list[jax.Array]:
        pairs = zip(arrays, data.fills, strict=True)
        operands = [Windowed(x, stretch.axes, fill) for x, fill in pairs]
        masks = _masks(stretch, arrays[0].ndim, where)
        return read(kernel, stretch, specs, operands, masks, data.fills, combine)

    parts = map(of, plan.stretches(how, geometry, arrays[0], has_mask=where is not None))
    return [lax.concatenate(ys, geometry.array_axes[0]) for ys in zip(*parts, strict=True)]


def reduce_windows(
    reduce: object, data: Data, asked: Windowing, options: StatisticOptions, dtypes: list[DType]
) -> PyTree:
    """The program, for a name or a traced function. The arrays are reduced in `dtypes`."""
    given, tree = jax.tree.flatten(data.x)
    call, shapes = Call(plan.NAME, given[0].shape), [x.shape for x in given]
    geometries = plan.geometries(data.x, asked, reduce, options.footprint)
    geometry = geometries[shapes.index(max(shapes, key=len))]  # that of the highest rank
    how = plan.statistic(call, geometry, reduce, options)
    plan.check_data(call, how, geometry, given, dtypes, data.where)
    from_end = plan.from_end(given, asked.axis)
    data = data.aligned(dtypes, from_end)
    for x in data.x:
        check_even(call, asked, geometry, x)
    if not callable(reduce):
        result = spreading_nan(how, lambda own: _by_stretches(own, geometry, data, None)[0])
        return weakly(result.reshape(geometry.put(call.shape, geometry.counts)), *given)
    combine = functions.cellwise(reduce, tree, shapes, geometry.array_axes, from_end)
    results = zip(_by_stretches(how, geometry, data, combine), given, geometries, strict=True)
    shaped = [weakly(y.reshape(own.put(x.shape, own.counts)), x) for y, x, own in results]
    return jax.tree.unflatten(tree, shaped)
