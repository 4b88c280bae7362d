"""Reducing a function of one cell of each of some views, by a monoid.

This takes the way of `einsum`: by parts, to the normal forms, over the devices, to a contraction.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from jaxshape._contraction.kernels import formula, masks
from jaxshape._contraction.kernels.masks import Masked
from jaxshape._contraction.types import Contraction, Formula, Labels
from jaxshape._core.carries import each_summed_wide
from jaxshape._core.monoids import MonoidName, from_zero
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import arrays_of
from jaxshape._jax.functions import retyping
from jaxshape._jax.functions.rounding import with_rounded_products
from jaxshape._jax.functions.scalar_traces import Demands
from jaxshape._jax.stand_in import stand_in
from jaxshape._sharding import entry
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes, symbolic
from jaxshape._types.dtypes import DType, cast
from jaxshape._views.on_mesh.specs import split_of
from jaxshape._views.run import in_place, parts
from jaxshape._views.types.chain import Viewed


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cells:
    """What is to be reduced: a `Masked` value for each value of the labels.

    `fn` gives it, for one cell of each operand.
    """

    operands: tuple[Viewed, ...]  # each has every label
    fn: Partial  # a pytree, of the arrays that it closes over
    kept: Axes = field(metadata={"static": True})  # the labels of the result
    demands: Demands = field(metadata={"static": True})
    masked: bool = field(metadata={"static": True})  # whether any cell may be left out
    is_bare: bool = field(metadata={"static": True})  # the view had no arithmetic, but for a mask

    @property
    def labels(self) -> Labels:
        """Those of the operands and of the result."""
        sizes = self.operands[0].shape
        return Labels((tuple(range(len(sizes))),) * len(self.operands), self.kept, sizes)

    def along(self, labels: Axes, x: jax.Array) -> Viewed:
        """An array that has an axis for each of `labels`, as one more operand."""
        view = Viewed.of(x)
        return view.with_layout(view.layout.relabelled(labels, self.labels.sizes))

    def _then(self, change: Callable[..., Masked], more: Sequence[Viewed]) -> "Cells":
        count = len(self.operands)

        def changed(fn: Partial, *cells: jax.Array) -> Masked:
            return change(fn(*cells[:count]), *cells[count:])

        return replace(self, operands=(*self.operands, *more), fn=Partial(changed, self.fn))

    def map(self, fn: Callable[..., jax.Array], *more: Viewed) -> "Cells":
        """With each value replaced by `fn` of it, and of one cell of each of `more`."""
        return self._then(lambda cell, *others: cell._replace(value=fn(cell.value, *others)), more)

    def rounding_alike(self) -> "Cells":
        """The same cells, each of which has the same value in every pass."""
        return replace(self, fn=Partial(with_rounded_products, self.fn))

    def only(self, test: Callable[..., jax.Array], *more: Viewed) -> "Cells":
        """With a cell left out unless `test` holds, for one cell of each of `more`."""

        def tested(cell: Masked, *others: jax.Array) -> Masked:
            holds = test(*others)
            return cell._replace(present=holds if cell.present is None else cell.present & holds)

        return replace(self._then(tested, more), masked=True)


def _kernel(
    cells: Cells,
    reduction: MonoidName,
    dtype: DType,
    layouts: Sequence[Layout],
    arrays: Sequence[jax.Array],
) -> jax.Array:
    """The reduction on one device."""
    # Some were widened to be padded, and the formula takes each in its own dtype.
    arrays = [cast(x, view.x.dtype) for x, view in zip(arrays, cells.operands, strict=True)]
    result = Layout.having(cells.kept, layouts[0].shape)

    def contraction(fn: Callable[..., jax.Array], scratch: int = 1) -> Contraction:
        return Contraction((*layouts, result), dtype, formula=Formula(fn, reduction, scratch))

    def in_blocks(fn: Partial, xs: Sequence[jax.Array]) -> jax.Array:
        same_fn = each_summed_wide(fn)

        def of_blocks(*blocks: jax.Array) -> jax.Array:
            return masks.of_blocks(same_fn(), identity, dtype, *blocks)

        c = contraction(of_blocks, cells.demands.widest)
        return formula.in_blocks(c, *xs)

    identity = from_zero(reduction, dtype).identity
    if not cells.demands.is_plain:
        return retyping.unvarying(in_blocks, cells.fn, arrays)
    of_scalars = functools.partial(masks.of_scalars, cells.fn, identity, dtype)
    fused = functools.partial(formula.contract, contraction(of_scalars))
    if reduction != "prod":
        return fused(*arrays)
    # Where a cell is 0, a product's derivative is no sum of a formula. So JAX derives it.
    twin = contraction(functools.partial(formula.of_each_cell, of_scalars, dtype))
    return stand_in(functools.partial(formula.in_blocks, twin), lambda _, *xs: fused(*xs), *arrays)


def _without_fillers(cells: Cells) -> Cells:
    """Leave out the windows that fill a device's part, where a label does not split evenly.

    Their results are dropped, but a derivative that is infinite there would still reach the array.
    """
    devices = meshes.open_devices(*(view.x for view in cells.operands))
    layouts = [view.layout for view in cells.operands]
    lines = [one.running_along(along) for one in layouts for along in range(len(one.base))]
    for label in cells.kept:
        size = cells.labels.sizes[label]
        slides = any(label in line and len(line) > 1 for line in lines)
        if slides and not symbolic(size) and size % devices != 0:
            genuine = cells.along((label,), jnp.ones(size, bool))  # a part is filled with False
            cells = cells.only(lambda is_genuine: is_genuine, genuine)
    return cells


def _reduced(cells: Cells, reduction: MonoidName, dtype: DType) -> jax.Array:
    merge = from_zero(reduction, dtype).reduce

    def of_part(operands: Sequence[Viewed], labels: Labels) -> jax.Array:
        part = _without_fillers(replace(cells, operands=tuple(operands)))
        dtypes = [in_place.loading_dtype(view, view.x.dtype) for view in part.operands]
        kernel = functools.partial(_kernel, part, reduction, dtype)
        return in_place.run(kernel, part.operands, part.labels, dtypes, merge=merge)

    work = parts.Work(of_part, merge=lambda stack, _: merge(stack, [0]))
    return parts.run(work, cells.operands, cells.labels)


def _constant(leaf: object) -> object:
    return lax.stop_gradient(leaf) if isinstance(leaf, jax.Array) else leaf


def reduce(cells: Cells, reduction: MonoidName, dtype: DType) -> jax.Array:
    """The `reduction` of the values in `dtype`, which is not bool.

    Only a sum and a product have derivatives.
    """
    if reduction not in ("sum", "prod"):
        cells = jax.tree.map(_constant, cells)
    if not jax.tree.leaves(cells.fn):
        return _reduced(cells, reduction, dtype)
    # The arrays that it closes over must enter an explicit mesh's kernel as arguments.
    spec = split_of(cells.operands, cells.labels).spec
    of_cells = functools.partial(_reduced, reduction=reduction, dtype=dtype)
    arrays, call = arrays_of(functools.partial(entry.run, of_cells, spec), cells)
    if not meshes.mesh_of(*arrays).explicit_axes:
        return call(*arrays)
    # An eager gradient would give the mesh's type to whatever it kept of the function's own values.
    return jax.checkpoint(call, prevent_cse=False)(*arrays)
