"""Computing on views a part at a time, where `plan/parts.py` says so. Most have one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
from jax import lax

from jaxshape._contraction.types import Labels
from jaxshape._core.blocks import end_to_end, map_blocks, scan_blocks
from jaxshape._core.carries import each_summed_wide
from jaxshape._jax import meshes
from jaxshape._sharding import entry
from jaxshape._types.dims import Axes, replaced
from jaxshape._types.dtypes import DType, index_dtype, is_inexact
from jaxshape._types.values import Index
from jaxshape._views.on_mesh.specs import split_of
from jaxshape._views.plan import parts
from jaxshape._views.plan.stages import cropped
from jaxshape._views.types.chain import Viewed

# From some operands and their labels to an array, which has an axis for each label of the result.
Compute: TypeAlias = Callable[[Sequence[Viewed], Labels], jax.Array]


class Work(NamedTuple):
    """What to `compute` of each part's operands and labels, and how to `merge` what that gives."""

    compute: Compute
    # It gets the results of the parts of a reduced label, stacked along the axes that it is given.
    # If it is None, only the result's labels are parted, and `compute` does the rest.
    merge: Callable[[jax.Array, Sequence[int]], jax.Array] | None


def is_parted(operands: Sequence[Viewed], labels: Labels) -> bool:
    """Whether there is more than one part."""
    return parts.find([view.stages for view in operands], labels) is not None


def _narrowed(view: Viewed, view_labels: Axes, label: int, first: Index, size: int) -> Viewed:
    """`size` values of `label` from `first`."""
    layout = view.layout
    for axis, name in enumerate(view_labels):
        if name == label and view.shape[axis] != 1:  # or else it broadcasts
            layout = layout.sliced(axis, first, size)
    return view.with_layout(layout)


def block(
    operands: Sequence[Viewed], labels: Labels, label: int, first: Index, size: int
) -> tuple[list[Viewed], Labels]:
    """The operands and labels of `size` values of `label` from `first`."""
    pairs = zip(operands, labels.operands, strict=True)
    narrowed = [_narrowed(view, names, label, first, size) for view, names in pairs]
    return narrowed, labels._replace(sizes=replaced(labels.sizes, label, size))


def _index_dtype(operands: Sequence[Viewed]) -> DType:
    return index_dtype(*(n for view in operands for n in view.layout.base))


def by_parts(
    work: Work, operands: Sequence[Viewed], labels: Labels, parting: parts.Parting | None = None
) -> jax.Array:
    """The work, in its parts, or those of `parting`. Each may be parted again."""
    operands = [Viewed(view.x, cropped(view.stages)) for view in operands]
    parting = parting or parts.find([view.stages for view in operands], labels)
    if parting is None or (work.merge is None and parting.label not in labels.result):
        return work.compute(operands, labels)
    same_operands = each_summed_wide(operands)

    def of_block(views: Sequence[Viewed], size: int, first: Index) -> jax.Array:
        return by_parts(work, *block(views, labels, parting.label, first, size))

    def compute(size: int, first: Index) -> jax.Array:
        if not isinstance(first, jax.Array):
            return of_block(operands, size, first)
        # In a loop, the gradient builds each block again, and so stores none.
        trip = jax.checkpoint(lambda at: of_block(same_operands(), size, at), prevent_cse=False)
        return trip(first)

    stacks = map_blocks(compute, parting.parts, _index_dtype(operands))
    if work.merge and parting.label not in labels.result:
        return work.merge(lax.concatenate(stacks, 0), [0])
    return end_to_end(labels.result.index(parting.label), *stacks)


def run(work: Work, operands: Sequence[Viewed], labels: Labels) -> jax.Array:
    """What `work.compute` would give for all of `operands` at once."""
    if not is_parted(operands, labels):
        return by_parts(work, operands, labels)
    # Parts are uneven, so only the compiler may split them over devices.
    spec = split_of(operands, labels).spec
    return entry.run(lambda *views: by_parts(work, views, labels), spec, *operands)


def _in_turn(add: Compute, views: Sequence[Viewed], labels: Labels) -> jax.Array:
    views = [Viewed(view.x, cropped(view.stages)) for view in views]
    parting = parts.find([view.stages for view in views], labels)
    if parting is None:
        return add(views, labels)

    def one(size: int, so_far: jax.Array, first: Index) -> tuple[jax.Array, None]:
        latest = views[0]._replace(x=so_far), *views[1:]
        return _in_turn(add, *block(latest, labels, parting.label, first, size)), None

    total, _ = scan_blocks(one, views[0].x, parting.parts, _index_dtype(views))
    return total


def added(add: Compute, view: Viewed, operands: Sequence[Viewed], labels: Labels) -> jax.Array:
    """The array of `view`, which has the result's labels, with something added through it.

    `add` does that by a transpose, and gets `view` as a first operand. Workaround
    `integer_loops_do_not_transpose`, for every release: integers go part by part.
    """
    arrays = [leaf for leaf in jax.tree.leaves((view, operands)) if isinstance(leaf, jax.Array)]
    x = meshes.varying_like(view.x, *arrays)
    views = view._replace(x=x), *operands
    every = Labels((labels.result, *labels.operands), (), labels.sizes)
    if is_inexact(x.dtype) or not is_parted(views, every):
        return add(views, every)
    return entry.run(lambda *given: _in_turn(add, given, every), meshes.spec_of(x), *views)
