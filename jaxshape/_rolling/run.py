"""`reduce_windows`, from checked inputs to the kernel of a statistic."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._geometry.operands import Windowed
from jaxshape._geometry.types import Axis, Geometry
from jaxshape._jax import meshes
from jaxshape._rolling.kernels import functions, named
from jaxshape._rolling.kernels.functions import Combine
from jaxshape._rolling.plan.statistics import stretches
from jaxshape._rolling.types import Statistic
from jaxshape._sharding.entry import read
from jaxshape._types.dims import replaced
from jaxshape._types.dtypes import cast
from jaxshape._types.values import Fill


class AlignedInputs(NamedTuple):
    """Arrays of one rank, which cells of them are present, and what to pad each with."""

    arrays: list[jax.Array]
    where: jax.Array | None
    fills: list[Fill]

    @classmethod
    def aligned(
        cls, arrays: list[jax.Array], where: jax.Array | None, fills: list[Fill], from_end: bool
    ) -> "AlignedInputs":
        """The inputs, with axes of length 1 added: in front if `from_end`, or else behind."""
        ranks = [x.ndim for x in arrays]
        rank = max(1, *ranks)

        def at_rank(x: jax.Array, given_rank: int) -> jax.Array:
            before = (rank if from_end else given_rank) - x.ndim
            return x.reshape((1,) * before + x.shape + (1,) * (rank - before - x.ndim))

        pairs = zip(fills, arrays, strict=True)
        return cls(
            arrays=list(map(at_rank, arrays, ranks)),
            where=None if where is None else at_rank(where, min(ranks)),  # which it broadcasts to
            fills=[None if fill is None else cast(fill, x.dtype) for fill, x in pairs],
        )


def _where_mask(geometry: Geometry, where: jax.Array) -> Windowed:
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
            masks.append(Windowed(inside, axes))
    return masks


def _reduce(
    kernel: Callable[..., list[jax.Array]],
    how: Statistic,
    geometry: Geometry,
    inputs: AlignedInputs,
    results_like: Sequence[jax.Array],
    *shared: object,
) -> list[jax.Array]:
    """`kernel(geometry, arrays, masks, *shared)`, over each stretch of the windows."""
    sealed = [named.with_sealed_gradient(how, geometry, x) for x in inputs.arrays]
    arrays = [named.behind_barrier(how, x) for x in sealed]
    where = None if inputs.where is None else named.behind_barrier(how, inputs.where)
    specs = [jax.P(*meshes.spec_of(x)) for x in results_like]

    def of(stretch: Geometry) -> list[jax.Array]:
        pairs = zip(arrays, inputs.fills, strict=True)
        operands = [Windowed(x, stretch.axes, fill) for x, fill in pairs]
        masks = _masks(stretch, arrays[0].ndim, where)
        return read(kernel, stretch, specs, operands, masks, *shared)

    parts = map(of, stretches(how, geometry, arrays[0], has_mask=where is not None))
    return [lax.concatenate(ys, geometry.array_axes[0]) for ys in zip(*parts, strict=True)]


def by_name(how: Statistic, geometry: Geometry, inputs: AlignedInputs) -> jax.Array:
    """A named statistic of each window."""

    def kernel(
        local: Geometry, arrays: list[jax.Array], masks: list[jax.Array], fill: Fill
    ) -> list[jax.Array]:
        result = named.statistic(how, local, arrays, masks, fill)
        return [cast(result, how.dtype(*(x.dtype for x in arrays)))]

    (result,) = _reduce(kernel, how, geometry, inputs, inputs.arrays[:1], inputs.fills[0])
    return result


def by_function(
    how: Statistic, geometry: Geometry, inputs: AlignedInputs, combine: Combine
) -> list[jax.Array]:
    """Each window of the arrays, reduced by the user's function."""
    kernel = functools.partial(functions.reduce, how)
    return _reduce(kernel, how, geometry, inputs, inputs.arrays, combine, inputs.fills)
