"""`fold`, from its arguments to the `Writer` of its reduction."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxshape._core.call import Call
from jaxshape._geometry.plan.arguments import Windowing
from jaxshape._geometry.plan.windows import check_positions
from jaxshape._geometry.types import Geometry
from jaxshape._jax import meshes
from jaxshape._jax.lowering import Target
from jaxshape._jax.meshes import Spec
from jaxshape._jax.stand_in import stand_in
from jaxshape._jax.weak_types import weakly
from jaxshape._sharding import entry
from jaxshape._types.dims import Ints, Shape
from jaxshape._types.dtypes import DType
from jaxshape._types.values import Array, Fill, PyTree
from jaxshape._windows import on_mesh
from jaxshape._windows.kernels.extreme_writer import ExtremeWriter
from jaxshape._windows.kernels.mean_writer import MeanWriter
from jaxshape._windows.kernels.weights import weights_of
from jaxshape._windows.kernels.writers import Part, SumWriter, Writer
from jaxshape._windows.plan import checks

# From a writer, the windows and their weights to the state of all windows.
_Collect: TypeAlias = Callable[[Writer[Any], PyTree, jax.Array | None], Any]


class FoldData(NamedTuple):
    """The arrays of a call, beside the windows."""

    weights: Array | str | None
    fill: Fill


class FoldSettings(NamedTuple):
    """The rest of a call. `dtype` is that of the result."""

    length: Ints
    asked: Windowing
    reduce: str
    dtype: DType


def checked(shape: Shape, data: FoldData, settings: FoldSettings) -> Geometry:
    """Where windows of `shape` lie."""
    call = Call("fold", shape)
    geometry = checks.fold(call, settings.length, settings.asked)
    checks.check_fold_reduce(call, geometry, settings.reduce, data.weights)
    check_positions(call, geometry, always=settings.reduce != "sum" or data.fill is not None)
    return geometry


def _whole(geometry: Geometry, writer: Writer[Any], w: jax.Array, weights: jax.Array | None) -> Any:
    return writer.state(Part.whole(geometry), w, weights)


def folded(
    collect: _Collect | None,
    geometry: Geometry,
    settings: FoldSettings,
    spec: Spec,
    w: PyTree,
    data: FoldData,
) -> jax.Array:
    """The array that the windows `w` fold to, which `spec` shards.

    With a way to `collect` their state, they are any pytree that has a `dtype`.
    """
    dtype, has_zeros = settings.dtype, not isinstance(data.weights, str)
    weights = None if data.weights is None else weights_of(data.weights, geometry.sizes, dtype)
    state = collect or functools.partial(_whole, geometry)

    def by(writer: Writer[Any], w: PyTree, weights: jax.Array | None, fill: Fill) -> jax.Array:
        return writer.finish(state(writer, w, weights), fill)

    if settings.reduce == "sum":
        by_sum = functools.partial(by, SumWriter(geometry, dtype))
        return entry.run(by_sum, spec, w, weights, data.fill)
    # The `exact` writer gives the values, and the `plain` one only the derivatives.
    plain: Writer[Any]
    exact: Writer[Any]
    if settings.reduce == "mean":
        mean = MeanWriter(geometry, w.dtype, dtype, weights is not None, has_zeros, exact=False)
        plain, exact = mean, replace(mean, exact=True)
    else:  # As its own stand-in, it keeps its rules: see `releases.LOOPS_DROP_DERIVATIVE_RULES`.
        plain = exact = ExtremeWriter(geometry, dtype, settings.reduce)

    def exactly(target: Target, w: PyTree, weights: jax.Array | None, fill: Fill) -> jax.Array:
        found = None if collect else exact.at_once(target, w, weights, fill)
        return by(exact, w, weights, fill) if found is None else found

    kernel = functools.partial(stand_in, functools.partial(by, plain), exactly)
    return entry.run(kernel, spec, w, weights, data.fill)


def fold_built(arrays: tuple[jax.Array, FoldData], settings: FoldSettings) -> jax.Array:
    """The program of `fold`, for an array of windows."""
    given, data = arrays
    w = given if given.ndim > 1 else given[None]  # the one window of a 0-d array
    geometry = checked(given.shape, data, settings)
    checks.check_even_fold(Call("fold", given.shape), geometry, w)
    spec = meshes.spec_of(w)
    del spec[geometry.taps_at : geometry.taps_at + len(geometry.axes)]
    if 0 in w.shape:
        x = entry.zeros(geometry.folded(w.shape), settings.dtype, spec, w)
        return weakly(x if data.fill is None else jnp.full_like(x, data.fill), given)
    parts = on_mesh.parts_of(geometry, w) if meshes.open_devices(w) > 1 else None
    collect = functools.partial(on_mesh.state, geometry, parts) if parts else None
    x = folded(collect, geometry, settings, spec, w, data)
    return weakly(x if given.ndim > 1 else x[0], given)
