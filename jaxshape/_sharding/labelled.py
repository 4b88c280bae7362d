"""Computing on views whose axes are labelled, on any mesh.

A label that slides a window along an axis of some array is one that `read` can split, with its
padding. So devices exchange edges, and the kernel sees plain layouts of one device's arrays.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._jax.types import varying_like, weakly
from jaxshape._kernels.basics.arrays import where
from jaxshape._kernels.contraction import dense
from jaxshape._kernels.contraction.op import contract
from jaxshape._kernels.contraction.terms import only_moving
from jaxshape._kernels.statistics import named as statistics
from jaxshape._kernels.statistics import of_views as view_statistics
from jaxshape._kernels.statistics import summaries
from jaxshape._kernels.views import stages as views
from jaxshape._kernels.views import strided
from jaxshape._kernels.views.lines import has_lines
from jaxshape._kernels.views.slices import fill_for
from jaxshape._kernels.windows.padding import pad_axes
from jaxshape._sharding import mesh, pieces
from jaxshape._sharding.views import spec_through
from jaxshape._sharding.windows import Operand, part_counts, read
from jaxshape._types import cuts
from jaxshape._types.contraction import Contraction, Labels, ProductDtypes, rough
from jaxshape._types.dims import Shape, symbolic
from jaxshape._types.dtypes import accumulator, cast, statistic_dtype
from jaxshape._types.geometry import Axis, Geometry
from jaxshape._types.layout import Layout, Viewed
from jaxshape._types.stages import built_cells, compact, gathers, last_of, read_cells, with_last
from jaxshape._types.statistic import Statistic


class _Term(NamedTuple):
    """An array, the `padding` that it still lacks, and a layout of the padded array."""

    x: jax.Array
    layout: Layout
    padding: tuple[Axis, ...] = ()
    fill: Any = None


def _term(view: Viewed, dtype: Any, linear: bool) -> _Term:
    """The last stage of `view`, from a fixed origin. If `linear`, what it would fill with is 0."""
    x, stages, (*places, (origin, ok, _)) = view
    blank: Any = 0 if linear else fill_for(x, view.certain)
    padding: tuple[Axis, ...] = ()
    layout, fill = stages[-1].layout, None
    x, blank = cast(x, dtype), blank if blank is None or linear else cast(blank, dtype)
    places = [
        p._replace(fill=None if linear or p.fill is None else cast(p.fill, dtype)) for p in places
    ]
    if built_cells(stages) and gathers(stages, read_cells(layout)):
        cells, reading = compact(last_of(view))
        part = with_last(Viewed(x, stages, [*places, view.places[-1]]), cells)
        return _Term(views.get(part.stages, x, part.places, blank), reading)
    if places:
        padding, fill = stages[-2].padding, places[-1].fill
        x = views.get([*stages[:-2], stages[-2]._replace(padding=())], x, places, blank)
    fixed = not any(isinstance(at, jax.Array) for at in origin) and ok is True
    padded = Geometry(padding, 0).put(
        x.shape, tuple(axis.after_padding().length for axis in padding)
    )
    layout = replace(layout, origin=tuple(origin))
    if (
        fixed
        and 0 not in layout.base
        and padded == layout.base
        and has_lines(layout)
        and not any(a.sparse for a in padding)
    ):
        return _Term(x, layout, padding, fill)
    x, flat = pad_axes(x, padding, fill), layout.without_diagonals()
    if 0 in layout.shape + layout.base or not has_lines(flat):
        own = tuple(label for label, axis in enumerate(layout.axes) if axis.moved)
        x = strided.read(x.reshape(layout.base), only_moving(layout), origin)
        flat = Layout.whole(x.shape).labelled(own, layout.shape)
    else:
        box = strided.Box(flat, flat.origin)
        x = box.take(x.reshape(flat.base))
        flat = Layout(box.extents, flat.axes, tuple(flat.bounds(a)[0] for a in range(x.ndim)))
    return _Term(x if ok is True else where(ok, x, blank), flat)


def _slide(term: _Term, label: int) -> Axis | None:
    """The windows that `label` slides along the term's array, if they are that simple."""
    layout = term.layout
    if len(moved := layout.axes[label].moved) != 1:
        return None
    along, (count, steps) = moved[0], layout.axes[label]
    taps = [layout.axes[k] for k in layout.running_along(along) if k != label]
    before, extent = layout.bounds(along)
    size, gap = (taps[0].size, abs(taps[0].steps[along])) if taps else (1, 1)
    if len(taps) > 1 or steps[along] < 0 or symbolic(count, size, extent, layout.origin[along]):
        return None
    first, length = layout.origin[along] - before, term.x.shape[along]
    axis = next(
        (a for a in term.padding if a.position == along), Axis(along, length, 0, crop=(first, 0))
    )
    if size > count or first != axis.crop[0] or symbolic(length):
        return None
    return replace(axis, count=count, size=size, step=steps[along], dilation=gap)


def _over(
    kernel: Callable[..., jax.Array],
    terms: Sequence[_Term],
    result: Shape,
    sums: bool,
    shards: Shape,
) -> jax.Array:
    """`kernel(layouts, arrays)`, whose result has the labels `result`.

    Only if it `sums` the other labels may those be split. `shards` are each label's for certain.
    """
    sizes = terms[0].layout.shape
    slides: dict[int, list[Axis | None]] = {}
    for label in range(len(sizes)) if 0 not in sizes else ():
        own = [_slide(term, label) for term in terms]
        simple = all(
            axis or not term.layout.axes[label].moved for axis, term in zip(own, terms, strict=True)
        )
        taken = any(
            a and b and a.position == b.position
            for axes in slides.values()
            for a, b in zip(axes, own, strict=True)
        )
        if (
            simple
            and not taken
            and any(axis and axis.size > 1 for axis in own)
            and (sums or label in result)
        ):
            slides[label] = own
    # Each part gives one entry of a label that is summed, on an axis after the result's own.
    order = [*result, *(label for label in slides if label not in result)]
    geometry = Geometry(tuple(Axis(order.index(k), sizes[k], sizes[k]) for k in slides), len(order))
    operands, split = [], []
    for t, term in enumerate(terms):
        axes = tuple(own[t] for own in slides.values())
        split.append({axis.position for axis in axes if axis})
        rest = tuple(axis for axis in term.padding if axis.position not in split[-1])
        operands.append(Operand(pad_axes(term.x, rest, term.fill), axes, term.fill))
    parts = part_counts(geometry, operands, [shards[k] for k in slides])
    parts = tuple(
        n if k in result or sizes[k] % n == 0 else 1 for k, n in zip(slides, parts, strict=True)
    )

    def local(own: Geometry, *arrays: jax.Array) -> jax.Array:
        layouts = []
        for term, x, axes in zip(terms, arrays, split, strict=True):
            layout = term.layout
            for label, count in zip(slides, own.counts, strict=True):
                layout = layout.sliced(label, 0, count, 1)
            origin = (
                term.layout.bounds(a)[0] if a in axes else at for a, at in enumerate(layout.origin)
            )
            layouts.append(Layout(x.shape, layout.axes, tuple(origin)))
        return jax.tree.map(lambda y: jnp.expand_dims(y, summed), kernel(layouts, arrays))

    def total(y: jax.Array) -> jax.Array:
        if all(y.shape[axis] == 1 for axis in summed):
            return lax.squeeze(y, summed)
        return y.sum(summed, y.dtype)

    summed = range(len(result), len(order))
    return jax.tree.map(total, read(local, geometry, None, *operands, parts=parts))


def _names(operands: Sequence[Viewed], labels: Labels) -> list[Any]:
    """The explicit mesh axes that split each label. The result's labels have first claim."""
    offers = [
        (label, names)
        for view, own in zip(operands, labels.operands, strict=True)
        for label, names in zip(own, spec_through(view, slid=True), strict=True)
        if names is not None
    ]
    found: list[Any] = [None] * len(labels.sizes)
    for label, names in sorted(offers, key=lambda offer: offer[0] not in labels.result):
        if found[label] is None and not set(jax.tree.leaves(names)) & set(jax.tree.leaves(found)):
            found[label] = names
    return found


def _run(
    kernel: Callable[..., jax.Array],
    operands: Sequence[Viewed],
    labels: Labels,
    dtypes: Sequence[Any],
    sums: bool = True,
    linear: bool = False,
) -> jax.Array:
    """`kernel` on `operands`, each in its dtype. If `linear`, it is so in the first."""
    names, grid = _names(operands, labels), mesh.mesh_of(*(view.x for view in operands))
    shards = [mesh.devices_of(grid, own) for own in names]

    def whole(*data: Any) -> jax.Array:
        terms = []
        for k, ((x, places), own) in enumerate(zip(data, labels.operands, strict=True)):
            last = stages[k][-1]._replace(layout=stages[k][-1].layout.labelled(own, labels.sizes))
            terms.append(
                _term(Viewed(x, [*stages[k][:-1], last], places), dtypes[k], linear and k == 0)
            )
        return _over(kernel, terms, labels.result, sums, tuple(shards))

    stages = [view.stages for view in operands]
    spec = _result_spec(operands, labels)
    return mesh.run(whole, spec, *((view.x, view.places) for view in operands))


def _result_spec(operands: Sequence[Viewed], labels: Labels) -> list[Any]:
    """The explicit mesh axes that split each axis of the result."""
    names, grid = _names(operands, labels), mesh.mesh_of(*(view.x for view in operands))
    even = [
        size % mesh.devices_of(grid, own) == 0
        for size, own in zip(labels.sizes, names, strict=True)
    ]
    return [names[label] if even[label] else None for label in labels.result]


def _in_parts(work: pieces.Work, operands: Sequence[Viewed], labels: Labels) -> Any:
    """`pieces.run`. Parts are uneven, so if there are any, only the compiler may split them."""
    if cuts.find(operands, labels, work.ties) is None:
        return pieces.run(work, operands, labels)
    stages = [view.stages for view in operands]

    def whole(*data: Any) -> Any:
        given = [Viewed(x, own, places) for (x, places), own in zip(data, stages, strict=True)]
        return pieces.run(work, given, labels)

    spec = _result_spec(operands, labels)
    return mesh.run(whole, spec, *((view.x, view.places) for view in operands))


def _copies_cells(view: Viewed) -> bool:
    """Whether cells are copied on the way to the kernel, so that their gradients add there."""
    *earlier, last = view.stages
    padding = [axis for stage in earlier for axis in stage.padding]
    return (
        any(stage.layout.crowded for stage in earlier)
        or any(axis.copies or axis.sparse for axis in padding)
        or any(place.fill is not None for place in view.places)
        or not has_lines(last.layout.without_diagonals())
    )


def _sum_of_products(
    operands: Sequence[Viewed],
    labels: Labels,
    operand_dtypes: Sequence[Any],
    dtype: Any,
    precision: Any,
    linear: bool,
) -> jax.Array:
    """The sum in `dtype`, of operands that each have their own. `linear` is as in `_run`."""
    # A part's share of a sum must not be rounded.
    wide = accumulator(dtype) if cuts.find(operands, labels) else dtype
    part = functools.partial(_sum_of_part, operand_dtypes, wide, precision, linear)
    work = pieces.Work(part, merge=lambda sums, _: sums.sum(0, sums.dtype))
    return cast(_in_parts(work, operands, labels), dtype)


def _sum_of_part(
    operand_dtypes: Sequence[Any],
    dtype: Any,
    precision: Any,
    linear: bool,
    operands: Sequence[Viewed],
    labels: Labels,
) -> jax.Array:
    """As `_sum_of_products`, all at once."""

    def kernel(layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> jax.Array:
        sizes = layouts[0].shape
        result = Layout.whole(tuple(sizes[k] for k in labels.result)).labelled(labels.result, sizes)
        # One device's share of a sum must not be rounded.
        partial = any(n != labels.sizes[k] for k, n in enumerate(sizes) if k not in labels.result)
        c = Contraction((*layouts, result), accumulator(dtype) if partial else dtype, precision)
        arrays = list(map(cast, arrays, operand_dtypes))
        if not linear and dense.suits(c):
            return dense.run(c, labels, arrays)
        return contract(c, *arrays)

    on_the_way = [
        accumulator(own) if _copies_cells(view) else own
        for view, own in zip(operands, operand_dtypes, strict=True)
    ]
    return cast(_run(kernel, operands, labels, on_the_way, linear=linear), dtype)


def einsum(
    operands: Sequence[Viewed], labels: Labels, dtypes: ProductDtypes, precision: Any
) -> jax.Array:
    """The sum of products."""
    each = [dtypes.operands] * len(operands)
    return _sum_of_products(operands, labels, each, dtypes.result, precision, linear=False)


def add_einsum(
    view: Viewed, operands: Sequence[Viewed], labels: Labels, dtypes: ProductDtypes, precision: Any
) -> jax.Array:
    """The view's array plus the sum of products: the transpose of a sum over the view."""
    # One plain operand takes the result's place. Where there is none, the number 1 does.
    plain = [
        k
        for k, (one, own) in enumerate(zip(operands, labels.operands, strict=True))
        if one.plain
        and len(set(own)) == len(own)
        and one.x.shape == tuple(labels.sizes[n] for n in own)
    ]
    k = max(plain, key=lambda k: math.prod(map(rough, operands[k].x.shape)), default=None)
    given, own = (jnp.ones(()), ()) if k is None else (operands[k].x, labels.operands[k])
    given = cast(given, dtypes.operands)
    rest = [j for j in range(len(operands)) if j != k]
    swapped = Labels((labels.result, *(labels.operands[j] for j in rest)), own, labels.sizes)
    x = varying_like(
        cast(view.x, dtypes.result),
        *(one.x for one in operands),
        *(y for y in jax.tree.leaves(view.places) if isinstance(y, jax.Array)),
    )

    def summed(y: jax.Array) -> jax.Array:
        factors = [view._replace(x=y), *(operands[j] for j in rest)]
        each = [dtypes.result] + [dtypes.operands] * len(rest)
        total = _sum_of_products(factors, swapped, each, given.dtype, precision, linear=True)
        return mesh.run(lambda z: z, mesh.spec_of(given), total)

    spread, given = jax.linear_transpose(summed, x), varying_like(given, x)
    if jnp.issubdtype(given.dtype, jnp.integer):  # whose negation may wrap
        return x + spread(given)[0]
    # Cells outside the view get +0.0, and only subtracting that leaves -0.0 as it is.
    return x - spread(-given)[0]


def reduce(view: Viewed, how: Statistic, axes: Shape) -> jax.Array:
    """`how` over `axes` of the view."""
    ready = view._replace(x=statistics.prepared(how, view.x))
    every = tuple(range(len(view.shape)))
    labels = Labels((every,), tuple(a for a in every if a not in axes), view.shape)
    ties = how.name in ("max", "min")
    dtype = statistic_dtype(how.name, view.x.dtype)

    def rounded(part: Sequence[Viewed], own: Labels) -> jax.Array:
        return cast(_reduce_part(how, axes, ties, part, own), dtype)

    return weakly(_in_parts(pieces.Work(rounded, None, ties), [ready], labels), view.x)


def _reduce_part(
    how: Statistic, axes: Shape, ties: bool, operands: Sequence[Viewed], labels: Labels
) -> jax.Array:
    """As `reduce`, of one view that is `prepared`, and with no rounding to a narrow dtype."""
    dtype = operands[0].x.dtype
    run = functools.partial(_run, dtypes=[accumulator(dtype)], sums=False)

    def kernel(layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> jax.Array:
        if how.name in ("var", "std") and arrays[0].dtype != dtype:
            return view_statistics.narrow_variance(how, axes, layouts[0], arrays[0], dtype)
        return view_statistics.reduce(how, axes, layouts[0], arrays[0])

    if cuts.find(operands, labels, ties) is None:
        return run(kernel, operands, labels)
    summary = summaries.summary_of(how, dtype, math.prod(labels.sizes[axis] for axis in axes))

    def summarise(reduced: Shape, layouts: Sequence[Layout], arrays: Sequence[jax.Array]) -> Any:
        def reducer(name: str, x: jax.Array) -> jax.Array:
            return view_statistics.reduce(Statistic(name), reduced, layouts[0], x)

        return summary.of_part(reducer, arrays[0])

    def of_part(part: Sequence[Viewed], own: Labels) -> Any:
        reduced = tuple(k for k in range(len(own.sizes)) if k not in own.result)
        return run(functools.partial(summarise, reduced), part, own)

    work = pieces.Work(of_part, summary.merge, ties)
    return summary.finish(pieces.run(work, operands, labels))
