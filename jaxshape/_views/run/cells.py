"""A function of one cell of each of some views, and how it reaches a kernel.

This takes the way of `einsum`: to the normal forms, over the devices, to a contraction.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxshape._contraction.kernels import formula, masks
from jaxshape._contraction.kernels.masks import Masked
from jaxshape._contraction.types import Contraction, Formula, Labels
from jaxshape._core.carries import each_summed_wide
from jaxshape._core.monoids import MonoidName, from_zero
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import STATIC, arrays_of
from jaxshape._jax.functions import retyping
from jaxshape._jax.functions.rounding import with_rounded_products
from jaxshape._jax.functions.scalar_traces import Demands
from jaxshape._jax.stand_in import stand_in
from jaxshape._sharding import entry
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes, Dim, symbolic
from jaxshape._types.dtypes import DType, cast
from jaxshape._views.on_mesh.forms import Kernel, Merge
from jaxshape._views.on_mesh.specs import split_of
from jaxshape._views.run import in_place, parts
from jaxshape._views.types.chain import Viewed

_SHOWS_CELL = Partial(Masked)


def labels_of(operands: Sequence[Viewed], kept: Axes) -> Labels:
    """Those of `operands` that each have every label, and of a result that has those `kept`."""
    sizes = operands[0].shape
    return Labels((tuple(range(len(sizes))),) * len(operands), kept, sizes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cells:
    """What is to be reduced: a `Masked` value for each value of the labels.

    `fn` gives it, for one cell of each operand. The defaults are those of a bare view.
    """

    operands: tuple[Viewed, ...]  # each has every label
    dtype: DType = field(metadata=STATIC)  # of the values, unless `map` was not told it
    kept: Axes = field(metadata=STATIC)  # the labels of the result
    demands: Demands = field(default=Demands(is_plain=True, widest=1, cost=0), metadata=STATIC)
    masked: bool = field(default=False, metadata=STATIC)  # whether any cell may be left out
    is_bare: bool = field(default=True, metadata=STATIC)  # the values are the first operand's
    fn: Partial = _SHOWS_CELL  # a pytree, of the arrays that it closes over

    @property
    def labels(self) -> Labels:
        """Those of the operands and of the result."""
        return labels_of(self.operands, self.kept)

    @property
    def shows_operand(self) -> bool:
        """Whether the values are just the cells of the one operand, and all are present."""
        return self.fn.func is Masked

    @property
    def group_size(self) -> Dim:
        """How many cells there are for each result, present or not."""
        return math.prod(self.labels.sizes[label] for label in self.labels.reduced)

    @property
    def number_dtype(self) -> DType:
        """`dtype`, but a kernel's booleans are bytes."""
        return np.dtype(np.uint8) if self.dtype == jnp.bool_ else self.dtype

    @property
    def presence(self) -> "Cells":
        """True in each cell. One that is left out counts as False."""
        return self.map(lambda _: jnp.asarray(True), dtype=np.dtype(bool))

    @property
    def without_mask(self) -> "Cells":
        """The same values, with none left out."""
        return replace(self._then(lambda cell: Masked(cell.value), ()), masked=False)

    def along(self, labels: Axes, x: jax.Array) -> Viewed:
        """An array that has an axis for each of `labels`, as one more operand."""
        view = Viewed.of(x)
        return view.with_layout(view.layout.relabelled(labels, self.labels.sizes))

    def _then(self, change: Callable[..., Masked], more: Sequence[Viewed]) -> "Cells":
        count = len(self.operands)

        def changed(fn: Partial, *cells: jax.Array) -> Masked:
            return change(fn(*cells[:count]), *cells[count:])

        operands = (*self.operands, *more)
        return replace(self, operands=operands, fn=Partial(changed, self.fn), is_bare=False)

    def map(
        self, fn: Callable[..., jax.Array], *more: Viewed, dtype: DType | None = None
    ) -> "Cells":
        """With each value replaced by `fn` of it, and of one cell of each of `more`."""
        cells = self._then(lambda cell, *others: cell._replace(value=fn(cell.value, *others)), more)
        return cells if dtype is None else replace(cells, dtype=dtype)

    def rounding_alike(self) -> "Cells":
        """The same cells, each of which has the same value in every pass."""
        return replace(self, fn=Partial(with_rounded_products, self.fn), is_bare=False)

    def only(self, test: Callable[..., jax.Array], *more: Viewed) -> "Cells":
        """With a cell left out unless `test` holds, for one cell of each of `more`."""

        def tested(cell: Masked, *others: jax.Array) -> Masked:
            holds = test(*others)
            return cell._replace(present=holds if cell.present is None else cell.present & holds)

        return replace(self._then(tested, more), masked=True)


def contracted(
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


def genuine_windows(cells: Cells) -> dict[int, Viewed]:
    """For each position that does not split evenly over the devices, a mask as one more operand.

    It is False in the windows that fill up a part. Their results are dropped, but a derivative that
    is infinite there would still reach the array.
    """
    devices = meshes.open_devices(*(view.x for view in cells.operands))
    masks = {}
    for layout in (view.layout for view in cells.operands):
        for line in map(layout.running_along, range(len(layout.base))):
            if len(line) < 2 or (position := layout.longest_first(line)[0]) not in cells.kept:
                continue
            size = layout.shape[position]
            if not symbolic(size) and size % devices != 0:
                masks[position] = cells.along((position,), jnp.ones(size, bool))
    return masks


def run_in_place(
    kernel: Kernel, operands: Sequence[Viewed], kept: Axes, merge: Merge | None = None
) -> jax.Array:
    """`in_place.run`, for `operands` that have every label, and a result that has those `kept`."""
    dtypes = [in_place.loading_dtype(view, view.x.dtype) for view in operands]
    return in_place.run(kernel, operands, labels_of(operands, kept), dtypes, merge=merge)


def work_on(cells: Cells, of_part: Callable[[Cells], jax.Array], merge: Merge | None) -> parts.Work:
    """`of_part`, for the operands of any part of `cells`."""
    return parts.Work(lambda views, _: of_part(replace(cells, operands=tuple(views))), merge)


def in_parts(of_part: Callable[[Cells], jax.Array], cells: Cells, merge: Merge | None) -> jax.Array:
    """`of_part(cells)`, in the parts of `parts.run`."""

    def compute(given: Cells) -> jax.Array:
        return parts.run(work_on(given, of_part, merge), given.operands, given.labels)

    if not jax.tree.leaves(cells.fn):
        return compute(cells)
    # The arrays that the function closes over must enter an explicit mesh's kernel as arguments.
    spec = split_of(cells.operands, cells.labels).spec
    arrays, call = arrays_of(functools.partial(entry.run, compute, spec), cells)
    if not meshes.mesh_of(*arrays).explicit_axes:
        return call(*arrays)
    # An eager gradient would give the mesh's type to whatever it kept of the function's own values.
    return jax.checkpoint(call, prevent_cse=False)(*arrays)
