"""Computing on views a part at a time, as `cuts.find` says."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._types import cuts, stages
from jaxshape._types.contraction import Labels
from jaxshape._types.dims import replaced
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.layout import Viewed


class Work(NamedTuple):
    """What to `compute` of each part's operands and labels, and how to `merge` what that gives.

    `merge` gets the results of the parts of a reduced label, stacked on a leading axis, and the
    size of each part. Without it, `compute` gets the parts that would need it. `ties` is as in
    `cuts.find`.
    """

    compute: Callable[[Sequence[Viewed], Labels], Any]
    merge: Callable[[Any, Sequence[int]], Any] | None
    ties: bool = False


def _narrowed(view: Viewed, own: Sequence[int], label: int, first: Any, size: int) -> Viewed:
    """`size` entries of `label` from `first`. `own` labels the view's axes."""
    layout = stages.last_of(view)
    for axis, name in enumerate(own):
        if name == label and view.shape[axis] != 1:  # or else it broadcasts
            layout = layout.sliced(axis, first, size, 1)
    return stages.with_last(view, layout)


def _stacked(
    work: Work, operands: Sequence[Viewed], labels: Labels, label: int, blocks: cuts.Blocks
) -> Any:
    """The result of each of `blocks`, on a new leading axis."""

    def one(first: Any) -> Any:
        pairs = zip(operands, labels.operands, strict=True)
        parts = [_narrowed(view, own, label, first, blocks.size) for view, own in pairs]
        return run(work, parts, labels._replace(sizes=replaced(labels.sizes, label, blocks.size)))

    if blocks.number == 1:
        return jax.tree.map(lambda y: y[None], one(blocks.first))
    dtype = index_dtype(*(n for view in operands for n in view.stages[-1].layout.base))
    firsts = blocks.first + blocks.size * lax.iota(dtype, blocks.number)
    # The gradient gathers each block again, and so stores none.
    return lax.map(jax.checkpoint(one, prevent_cse=False), firsts)


def _joined(axis: int, *stacks: jax.Array) -> jax.Array:
    """Stacked results, laid end to end along their `axis`."""
    rows = [lax.collapse(jnp.moveaxis(stack, 0, axis), axis, axis + 2) for stack in stacks]
    return lax.concatenate(rows, axis)


def _later_labels_first(
    work: Work, operands: Sequence[Viewed], labels: Labels, earlier: Sequence[int]
) -> Any:
    """Keep the `earlier` labels until all others are reduced, then merge along them in order."""
    assert work.merge
    kept = sorted([*labels.result, *earlier])
    partial = run(work, operands, labels._replace(result=tuple(kept)))
    leading = jnp.moveaxis(partial, [kept.index(label) for label in earlier], range(len(earlier)))
    stack = lax.collapse(leading, 0, len(earlier))
    return work.merge(stack, [1] * len(stack))


def run(work: Work, operands: Sequence[Viewed], labels: Labels) -> Any:
    """What `work.compute` would give for all of `operands` at once."""
    operands = list(map(stages.cropped, operands))
    cut = cuts.find(operands, labels, work.ties)
    if cut is None or (cut.label not in labels.result and work.merge is None):
        return work.compute(operands, labels)
    earlier = cuts.reduced_before(labels, cut.label)
    if work.ties and cut.label not in labels.result and earlier:
        return _later_labels_first(work, operands, labels, earlier)
    stacks = [_stacked(work, operands, labels, cut.label, blocks) for blocks in cut.parts]
    if cut.label in labels.result:
        return jax.tree.map(functools.partial(_joined, labels.result.index(cut.label)), *stacks)
    assert work.merge
    sizes = [blocks.size for blocks in cut.parts for _ in range(blocks.number)]
    return work.merge(jax.tree.map(lambda *ys: lax.concatenate(ys, 0), *stacks), sizes)
