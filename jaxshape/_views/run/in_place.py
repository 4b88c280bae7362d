"""The way from views to a kernel that reads them in place: `einsum`'s, or a reduction's."""

from collections.abc import Sequence
from dataclasses import replace

import jax

from jaxshape._contraction.types import Labels
from jaxshape._sharding import entry
from jaxshape._types.dtypes import DType, accumulator, cast
from jaxshape._types.values import Fill
from jaxshape._views.kernels import forms as kernels
from jaxshape._views.kernels.indices import blank_of
from jaxshape._views.on_mesh import forms
from jaxshape._views.on_mesh.forms import Kernel, Loaded, Merge
from jaxshape._views.on_mesh.specs import split_of
from jaxshape._views.plan import normal_form
from jaxshape._views.types.chain import Viewed


def load(view: Viewed, dtype: DType, is_linear: bool = False) -> Loaded:
    """The normal form of `view`, in `dtype`. If it `is_linear`, its fills and its blank are 0."""

    def constant(value: Fill) -> Fill:
        return None if is_linear or value is None else cast(value, dtype)

    form = normal_form.in_place([replace(s, fill=constant(s.fill)) for s in view.stages])
    return Loaded(form, kernels.load(form, cast(view.x, dtype), constant(blank_of(view))))


def loading_dtype(view: Viewed, dtype: DType) -> DType:
    """`dtype`; or a wide one where padding copies a cell, so that the copies' gradients add."""
    return accumulator(dtype) if normal_form.copies_cells(view.stages) else dtype


def run(
    kernel: Kernel,
    operands: Sequence[Viewed],
    labels: Labels,
    dtypes: Sequence[DType],
    *,
    merge: Merge | None,
    first_is_linear: bool = False,
) -> jax.Array:
    """`kernel` on `operands`, each in its dtype, and with an axis for every label.

    With a way to `merge` their parts, even the labels that the result lacks may be split.
    """
    split = split_of(operands, labels)

    def on_any_mesh(*views: Viewed) -> jax.Array:
        loaded = []
        for k, view in enumerate(views):
            view = view.with_layout(view.layout.relabelled(labels.operands[k], labels.sizes))
            loaded.append(load(view, dtypes[k], is_linear=first_is_linear and k == 0))
        return forms.run(kernel, loaded, labels.result, split.shards, merge)

    return entry.run(on_any_mesh, split.spec, *operands)
