"""What tracing can see of the device mesh, and the way onto an explicit one."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding

from jaxshape._jax.stand_in import arrays_of, stand_in
from jaxshape._jax.types import type_of, varying_like
from jaxshape._kernels.basics.moves import move
from jaxshape._types.dims import Shape
from jaxshape._types.geometry import Geometry


def mesh_of(*arrays: Any) -> Any:
    """The mesh of the context, or else of one of `arrays`. It may be empty."""
    meshes = [type_of(leaf).sharding.mesh for leaf in arrays]
    context = jax.sharding.get_abstract_mesh()
    return next((mesh for mesh in (context, *meshes) if not mesh.empty), context)


def spec_of(x: Any) -> list[Any]:
    """For each axis of `x`, the explicit mesh axes that split it, or None."""
    spec = tuple(type_of(x).sharding.spec)
    return [*spec, *[None] * (len(x.shape) - len(spec))]


def shards(x: Any, axis: int) -> int:
    """Into how many parts explicit mesh axes split `axis` of `x`."""
    return devices_of(type_of(x).sharding.mesh, spec_of(x)[axis])


def devices_of(mesh: Any, names: Any) -> int:
    """How many devices an entry of a spec splits its axis over."""
    return math.prod(mesh.shape[name] for name in jax.tree.leaves(names))


def auto_devices(*arrays: Any) -> int:
    """Over how many devices the compiler may split any axis of `arrays`, without telling."""
    mesh = mesh_of(*arrays)
    return math.prod(mesh.shape[name] for name in mesh.auto_axes)


def run(kernel: Callable[..., Any], spec: Iterable[Any], *args: Any) -> Any:
    """`kernel(*args)`, split by the compiler. On an explicit mesh, `spec` shards the result.

    For a list of results, it is a list of `PartitionSpec`s.
    """
    arrays, call = arrays_of(kernel, *args)
    mesh = mesh_of(*arrays)
    if not mesh.explicit_axes:
        return kernel(*args)
    spec = list(spec)
    several = bool(spec) and isinstance(spec[0], jax.P)
    sharding = jax.tree.map(lambda p: NamedSharding(mesh, p), spec if several else jax.P(*spec))
    auto: Callable[..., Any]
    auto = jax.sharding.auto_axes(call, axes=mesh.explicit_axes, out_sharding=sharding)
    if mesh.manual_axes:  # shard_map cannot keep a gradient's residuals from inside auto_axes
        auto = jax.checkpoint(auto, prevent_cse=False)
    return auto(*arrays)


def run_move(
    kernel: Callable[..., jax.Array], spec: Iterable[Any], *args: Any, shares: bool = False
) -> jax.Array:
    """As `run`, for a kernel that only moves values: see `move`."""
    return run(lambda *given: move(kernel, *given, shares=shares), spec, *args)


def kernel_context(*arrays: Any) -> contextlib.AbstractContextManager[Any]:
    """The context in which `run` traces a kernel of `arrays`."""
    mesh = mesh_of(*arrays)
    if not mesh.explicit_axes:
        return contextlib.nullcontext()
    types = dict.fromkeys(mesh.explicit_axes, AxisType.Auto)
    return jax.sharding.use_abstract_mesh(mesh.update_axis_types(types))


def kernel_type(of: Any, shape: Shape, dtype: Any = None) -> Any:
    """The type that an array of the type `of` has in `kernel_context`, at `shape`."""
    context = jax.sharding.get_abstract_mesh()
    sharding = NamedSharding(of.sharding.mesh if context.empty else context, jax.P())
    return of.update(shape=shape, dtype=dtype or of.dtype, sharding=sharding)


def zeros(shape: Shape, dtype: Any, spec: Iterable[Any], *like: Any) -> jax.Array:
    """Zeros with the type of a loop's carry: sharded by `spec`, and varying as `like` do."""
    mesh = mesh_of(*like)
    sharding = NamedSharding(mesh, jax.P(*spec)) if mesh.explicit_axes else None
    return varying_like(jnp.zeros(shape, dtype, out_sharding=sharding), *like)


def whole_along(x: Any, positions: Sequence[int]) -> list[Any]:
    """`spec_of(x)`, with the axes at `positions` not split."""
    return [None if a in positions else names for a, names in enumerate(spec_of(x))]


def window_type(of: Any, shape: Shape, positions: Sequence[int]) -> Any:
    """The type of a window of `shape`, taken along `positions` from an array of the type `of`."""
    return of.update(
        shape=shape, sharding=of.sharding.update(spec=jax.P(*whole_along(of, positions)))
    )


def idle_axes(
    inputs: Sequence[jax.Array], geometries: Sequence[Geometry], others: Sequence[jax.Array]
) -> tuple[tuple[str, ...], int]:
    """The mesh axes that are free to share windows out, and their number of devices.

    An Auto axis does not tell what it splits, so it is left to a leading batch that it divides.
    """
    mesh, pairs = mesh_of(*inputs, *others), list(zip(inputs, geometries, strict=True))
    specs = [whole_along(x, geometry.positions) for x, geometry in pairs]
    busy = jax.tree.leaves((specs, [spec_of(x) for x in others]))
    batches = [x.shape[0] for x, geometry in pairs if 0 not in geometry.positions]
    names = [name for name in mesh.explicit_axes if name not in busy] or [
        name for name in mesh.auto_axes if all(n % mesh.shape[name] != 0 for n in batches)
    ]
    devices = math.prod(mesh.shape[name] for name in names)
    return tuple(names) if devices > 1 else (), devices


def shared_out(
    fn: Callable[[Any, Any], Any], names: tuple[str, ...], common: Any, batch: Any
) -> Any:
    """`fn(common, batch)`, with the leading axis of `batch` split over the mesh axes `names`."""
    mesh = mesh_of(*jax.tree.leaves((common, batch)))
    explicit = set(names) <= set(mesh.explicit_axes)

    def leading(first: Any, x: jax.Array) -> Any:
        if explicit:
            return jax.reshard(x, NamedSharding(mesh, jax.P(first, *spec_of(x)[1:])))
        spec = jax.P(first, *[jax.P.UNCONSTRAINED] * (x.ndim - 1))
        return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec))

    def shared(_: Any, common: Any, batch: Any) -> Any:
        results = fn(common, jax.tree.map(functools.partial(leading, names), batch))
        return jax.tree.map(functools.partial(leading, None), results)

    if not names or (explicit and jax.make_jaxpr(fn)(common, batch).effects):
        return fn(common, batch)
    # A `vmap` further out may be using an explicit axis unseen, so only the compiler may split it.
    return (
        stand_in(fn, shared, common, batch, batches=False)
        if explicit
        else shared(None, common, batch)
    )
