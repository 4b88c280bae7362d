"""Which explicit mesh axes go on splitting the labels of a view, and of a result."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxshape._contraction.types import Labels
from jaxshape._jax import meshes
from jaxshape._jax.meshes import MeshAxes
from jaxshape._types.dims import Shape, rough
from jaxshape._views.types.chain import Stage, Viewed


def _heir(stage: Stage, slides: bool, along: int) -> int | None:
    """The label that takes over the mesh axes of one axis of the stage's array."""
    layout = stage.layout
    if slides:
        return max(layout.running_along(along), key=lambda k: rough(layout.shape[k]), default=None)
    label = layout.label_of_whole(along)
    return None if label in [axis.array_axis for axis in stage.padding] else label


def spec_through(view: Viewed, slides: bool = False) -> list[MeshAxes]:
    """For each label, the explicit mesh axes that split it: those of an axis that it shows whole.

    For a kernel that `slides`, an axis passes them to its longest label, however that runs.
    """
    spec, shape = meshes.spec_of(view.x), view.x.shape
    for stage in view.stages:
        spec = stage.layout.inherited(shape, spec, functools.partial(_heir, stage, slides))
        shape = stage.padded_shape
    return spec


class Split(NamedTuple):
    """How a computation on views is split over explicit mesh axes."""

    shards: Shape  # of each label
    spec: list[MeshAxes]  # of the result


def split_of(operands: Sequence[Viewed], labels: Labels) -> Split:
    """Each mesh axis splits one label. The result's labels have first claim."""
    offers = [
        (label, names)
        for view, view_labels in zip(operands, labels.operands, strict=True)
        for label, names in zip(view_labels, spec_through(view, slides=True), strict=True)
        if names is not None
    ]
    claimed: list[MeshAxes] = [None] * len(labels.sizes)
    for label, names in sorted(offers, key=lambda offer: offer[0] not in labels.result):
        is_free = set(jax.tree.leaves(names)).isdisjoint(jax.tree.leaves(claimed))
        if claimed[label] is None and is_free:
            claimed[label] = names
    mesh = meshes.mesh_of(*(view.x for view in operands))
    shards = tuple(meshes.devices_of(mesh, names) for names in claimed)
    spec = [claimed[k] if labels.sizes[k] % shards[k] == 0 else None for k in labels.result]
    return Split(shards, spec)
