"""A view's `sum`, `mean`, `max`, `min`, `var` and `std`."""

import functools
import math
from collections.abc import Sequence

import jax

from jaxshape._contraction.types import Labels
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._rolling.kernels import named
from jaxshape._rolling.types import Statistic
from jaxshape._strided.types import Layout
from jaxshape._types.dims import Axes
from jaxshape._types.dtypes import accumulator, cast, statistic_dtype
from jaxshape._views.kernels import reductions, summaries
from jaxshape._views.run import in_place, parts
from jaxshape._views.types.chain import Viewed


def _at_once(how: Statistic, operands: Sequence[Viewed], labels: Labels) -> jax.Array:
    (view,) = operands

    def kernel(layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> jax.Array:
        return reductions.reduce(how, labels.reduced, layouts[0], arrays[0])

    found = in_place.run(kernel, operands, labels, [accumulator(view.x.dtype)], merge=None)
    return cast(found, statistic_dtype(how.name, view.x.dtype))


def _by_summaries(how: Statistic, view: Viewed, labels: Labels) -> jax.Array:
    """The statistic of a view whose reduced labels are in parts."""
    cells = math.prod(labels.sizes[label] for label in labels.reduced)
    way = summaries.in_parts(how, view.x.dtype, cells)

    def summarise(part: Sequence[Viewed], part_labels: Labels) -> object:
        def kernel(layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> object:
            def reducer(name: str, x: jax.Array) -> jax.Array:
                return reductions.reduce(Statistic(name), part_labels.reduced, layouts[0], x)

            return way.summarise(reducer, arrays[0])

        return in_place.run(kernel, part, part_labels, [accumulator(view.x.dtype)], merge=None)

    return way.finish(parts.run(parts.Work(summarise, way.merge, how.has_ties), [view], labels))


def _of_part(how: Statistic, operands: Sequence[Viewed], labels: Labels) -> jax.Array:
    (view,) = operands
    dtype, at_once = view.x.dtype, functools.partial(_at_once, how)
    if parts.is_parted(operands, labels, how.has_ties):
        return cast(_by_summaries(how, view, labels), statistic_dtype(how.name, dtype))
    if how.name not in ("var", "std") or accumulator(dtype) == dtype or len(labels.reduced) < 2:
        return at_once(operands, labels)

    # From one axis to the next, two pairs of wide arrays are live: four times the narrow input and
    # result. A GPU's memory is too scarce for that. (A formula is the other way round.)
    def on_target(target: Target, given: Sequence[Viewed]) -> jax.Array:
        if target.gpu and target.local:
            return parts.in_blocks(at_once, given, labels)
        return at_once(given, labels)

    return stand_in(lambda given: at_once(given, labels), on_target, operands)


def reduce(view: Viewed, how: Statistic, reduced: Axes) -> jax.Array:
    """`how` over the labels `reduced`, which are in order."""
    every = tuple(range(len(view.shape)))
    labels = Labels((every,), tuple(k for k in every if k not in reduced), view.shape)
    work = parts.Work(functools.partial(_of_part, how), merge=None, ties=how.has_ties)
    return parts.run(work, [view._replace(x=named.prepared(how, view.x))], labels)
