"""Reading and writing through a view, on any mesh. Axes that it shows whole stay sharded."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxshape._kernels.views import stages as views
from jaxshape._kernels.views import strided
from jaxshape._kernels.views.slices import fill_for
from jaxshape._sharding import mesh
from jaxshape._types.contraction import rough
from jaxshape._types.geometry import Geometry
from jaxshape._types.layout import Layout, Place, Viewed


def spec_through(view: Viewed, slid: bool = False) -> list[Any]:
    """For each axis of the view, the explicit mesh axes that go on splitting it.

    If `slid`, an axis of the array passes them to the longest that runs along it, however it does.
    """
    spec, shape = mesh.spec_of(view.x), view.x.shape
    for layout, _, padding in view.stages:
        new: list[Any] = [None] * len(layout.axes)
        for along, whole in enumerate(Layout.whole(shape).axes if layout.base == shape else ()):
            places = [place for place, axis in enumerate(layout.axes) if axis == whole]
            if slid:
                places = sorted(layout.running_along(along), key=lambda p: -rough(layout.shape[p]))
            if places and (slid or places[0] not in (axis.position for axis in padding)):
                new[places[0]] = spec[along]
        lengths = tuple(axis.after_padding().length for axis in padding)
        spec, shape = new, Geometry(padding, 0).put(layout.shape, lengths)
    return spec


def get(view: Viewed) -> jax.Array:
    """What the view shows."""
    shares = any(stage.layout.crowded or stage.padding for stage in view.stages)
    kernel, blank = functools.partial(views.get, view.stages), fill_for(view.x, view.certain)
    return mesh.run_move(kernel, spec_through(view), view.x, view.places, blank, shares=shares)


def write(view: Viewed, values: jax.Array) -> jax.Array:
    """The array with `values`, of its dtype, in the view's cells."""
    kernel, shares = (
        functools.partial(views.write, view.stages, values.dtype),
        values.shape != view.shape,
    )
    return mesh.run_move(kernel, mesh.spec_of(view.x), view.x, values, view.places, shares=shares)


def add(view: Viewed, values: jax.Array) -> jax.Array:
    """The array with `values`, of its dtype, added to the cells of a view with no padding."""
    (layout, _, _), (place,) = view.stages[0], view.places

    def kernel(x: jax.Array, values: jax.Array, place: Place) -> jax.Array:
        full = jnp.broadcast_to(values, layout.shape)
        return strided.add(x.reshape(layout.base), layout, place.origin, full, place.ok).reshape(
            x.shape
        )

    return mesh.run(kernel, mesh.spec_of(view.x), view.x, values, place)
