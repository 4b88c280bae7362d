"""Running a kernel over windows, along axes that may be split over devices.

An axis in one part is padded, and that is all. An axis in several has its edges exchanged, and the
kernel is mapped over the parts, so it sees one device's share and nothing else.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxshape._jax.stand_in import stand_in
from jaxshape._kernels.basics.arrays import positions, where
from jaxshape._kernels.windows.coverage import covered
from jaxshape._kernels.windows.fold import Writer
from jaxshape._kernels.windows.padding import pad_axes
from jaxshape._sharding import halo, mesh
from jaxshape._sharding.halo import Partition
from jaxshape._types.dims import Shape, ceil_div, replaced, symbolic
from jaxshape._types.geometry import Axis, Geometry

# A split that is only possible is not worth borrowing from more neighbours than this.
_MOST_HOPS = 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Operand:
    """An array that a kernel reads by windows. Any other argument is shared by all parts.

    `axes` has, for each axis of the call's geometry, the array's own windows, or None if it does
    not vary there. Windows of one cell split it with no halo: so an operand of positions tells a
    kernel where its part lies.
    """

    value: jax.Array
    axes: tuple[Axis | None, ...] = field(metadata={"static": True})
    fill: Any = None


def one_each(axis: Axis, position: int) -> Axis:
    """The axis at `position` of an operand that has one entry for each window of `axis`."""
    return Axis(position, axis.count, axis.count)


def masks(geometry: Geometry, rank: int, where: jax.Array | None) -> list[Operand]:
    """Operands that together tell which cells are present: `where`, and omitted padding."""
    found, axes = [], geometry.axes
    if where is not None:
        varies = [
            where.shape[a.position] != 1 or (a.pad != (0, 0) and not a.copies) or a.length == 1
            for a in axes
        ]
        own = tuple(axis if keep else None for axis, keep in zip(axes, varies, strict=True))
        shape = geometry.put(where.shape, tuple(a.length if a else 1 for a in own))
        found.append(Operand(jnp.broadcast_to(where, shape), own, jnp.asarray(True)))
    for omits in (
        axis for axis in axes if axis.mode == "omit" and (axis.pad, axis.repeats) != ((0, 0),) * 2
    ):
        inside = jnp.ones(replaced((1,) * rank, omits.position, omits.length), bool)
        found.append(Operand(inside, tuple(axis if axis is omits else None for axis in axes)))
    return found


def _each_operand(fn: Callable[[Operand], Any], args: Any, other: Any = lambda leaf: leaf) -> Any:
    def one(leaf: Any) -> Any:
        return fn(leaf) if isinstance(leaf, Operand) else other(leaf)

    return jax.tree.map(one, args, is_leaf=lambda leaf: isinstance(leaf, Operand))


def _with_axis(x: Operand, k: int, axis: Axis | None, value: jax.Array | None = None) -> Operand:
    axes = (*x.axes[:k], axis, *x.axes[k + 1 :])
    return Operand(x.value if value is None else value, axes, x.fill)


def part_counts(geometry: Geometry, args: Any, certain: Sequence[int] = ()) -> Shape:
    """Into how many parts to cut each axis, so that devices exchange only edges.

    Inside `mesh.run` all axes look Auto, so its caller tells the shards that are `certain`.
    """
    operands: list[Operand] = []
    _each_operand(operands.append, args)
    devices = mesh.auto_devices(*(x.value for x in operands))
    counts = []
    for k, axis in enumerate(geometry.axes):
        own = [(x.value, a) for x in operands if (a := x.axes[k])]
        shards = max((mesh.shards(value, a.position) for value, a in own), default=1)
        parts = shards * devices
        if any(n > 1 for n in certain):
            parts = shards = certain[k]
        axes = [axis, *(a for _, a in own)]
        if parts == 1 or any(symbolic(a.length, a.count) or a.sparse or not a.length for a in axes):
            counts.append(1)
            continue
        if axis.length < 4 * parts:
            parts = shards * math.gcd(ceil_div(axis.length, shards), devices)
        near = all(sum((p := Partition(a, parts)).halo) <= _MOST_HOPS * p.chunk for a in axes)
        counts.append(1 if axis.count < 2 else parts if near else shards)
    return tuple(counts)


def _padded(args: Any, parts: Shape) -> Any:
    """Make the padding that no part will make for itself."""

    def one(x: Operand) -> Operand:
        pairs = zip(x.axes, parts, strict=True)
        whole = tuple(a for a, n in pairs if a and (n == 1 or not Partition(a, n).pads_itself))
        axes = tuple(a.after_padding() if a and a in whole else a for a in x.axes)
        return Operand(pad_axes(x.value, whole, x.fill), axes, x.fill)

    return _each_operand(one, args)


def _unshifted(axis: Axis, moved: bool) -> Axis:
    """An even spacing, right for all windows but the last or, if `moved`, for that one alone.

    Every part runs the same program, so none can place one window differently.
    """
    return replace(axis, back=0, pad=(axis.pad[0] + moved * axis.back, axis.pad[1]))


def _over_parts(fn: Callable[[Any], Any], args: Any, k: int, parts: int, position: int) -> Any:
    """Map `fn` over the parts of axis `k` of each operand. Its results stack at `position`."""
    values, axes = [], []

    def fetch(x: Operand) -> None:
        axis = x.axes[k]
        values.append(halo.fetch(x.value, Partition(axis, parts), x.fill) if axis else x.value)
        axes.append(axis and axis.position)

    def one(*local: jax.Array) -> Any:
        each = iter(local)
        return fn(_each_operand(lambda x: replace(x, value=next(each)), args))

    _each_operand(fetch, args)
    return jax.vmap(one, tuple(axes), position, axis_size=parts)(*values)


def _read(kernel: Callable[..., Any], geometry: Geometry, parts: Shape, k: int, args: Any) -> Any:
    if k == len(parts):
        return kernel(geometry, *_each_operand(lambda x: x.value, args))
    axis = geometry.axes[k]
    if parts[k] == 1:
        return _read(kernel, geometry.with_axis(axis.after_padding()), parts, k + 1, args)
    local = geometry.with_axis(Partition(_unshifted(axis, False), parts[k]).local)

    def spaced(moved: bool) -> Any:
        even = _each_operand(
            lambda x: _with_axis(x, k, (a := x.axes[k]) and _unshifted(a, moved)), args
        )
        inner = functools.partial(_read, kernel, local, parts, k + 1)
        y = _over_parts(inner, even, k, parts[k], axis.position)
        return halo.joined(y, axis.position, axis.count)

    def last_moved(even: jax.Array, moved: jax.Array) -> jax.Array:
        last = positions(even.ndim, axis.position, axis.count) == axis.count - 1
        return jnp.where(last, moved, even)

    return jax.tree.map(last_moved, spaced(False), spaced(True)) if axis.back else spaced(False)


def read(
    kernel: Callable[..., Any],
    geometry: Geometry,
    spec: Iterable[Any] | None,
    *args: Any,
    moves: bool = False,
    parts: Shape | None = None,
) -> Any:
    """`kernel(geometry, *args)` on padded arrays, which gives one entry for each window.

    `geometry` places those entries in the result, which `spec` shards. If the kernel only `moves`
    values, every dtype passes bit for bit. A caller inside `mesh.run` gives `parts`, and no `spec`.
    """
    parts = part_counts(geometry, args) if parts is None else parts

    def whole(*given: Any) -> Any:
        return _read(kernel, geometry, parts, 0, _padded(given, parts))

    if spec is None:
        return whole(*args)
    if moves:
        return mesh.run_move(whole, spec, *args, shares=geometry.shares)
    return mesh.run(whole, spec, *args)


def _write(how: Writer, geometry: Geometry, parts: Shape, k: int, args: Any) -> Any:
    if k == len(parts):
        return how.kernel(geometry, *_each_operand(lambda x: x.value, args))
    axis = geometry.axes[k]
    if parts[k] == 1:
        return _write(how, geometry, parts, k + 1, args)

    def spaced(moved: bool) -> Any:
        partition, (real, *rest) = Partition(_unshifted(axis, moved), parts[k]), args
        if axis.back or axis.count % parts[k]:
            last = positions(1, 0, axis.count) == axis.count - 1
            keep = last == moved if axis.back else jnp.ones_like(last)
            own = tuple(one_each(axis, 0) if j == k else None for j in range(len(parts)))
            real = (*real[:k], Operand(keep, own), *real[k + 1 :])
        inner = functools.partial(_write, how, geometry.with_axis(partition.local), parts, k + 1)
        y = _over_parts(inner, (real, *rest), k, parts[k], axis.position)
        return halo.deposit(y, partition, how.op)

    return how.op.combine(spaced(False), spaced(True)) if axis.back else spaced(False)


def write(
    how: Writer, geometry: Geometry, spec: Iterable[Any], *args: Any, exact: Writer | None = None
) -> jax.Array:
    """Combine what `how` makes of `args` into the array that has the windows of `geometry`.

    If there is an `exact` way, it gives the values, and `how` only the derivatives.
    """
    parts = part_counts(geometry, args)

    def whole(writer: Writer, *given: Any) -> jax.Array:
        x = _write(writer, geometry, parts, 0, ((None,) * len(parts), *_padded(given, parts)))
        if max(parts) > 1:  # a cell beyond every part's windows holds the identity so far
            x = jax.tree.map(lambda y: where(covered(geometry, y.ndim), y, 0), x)
        return writer.finish(x, *_each_operand(lambda operand: operand.value, given))

    def both(*given: Any) -> jax.Array:
        if exact is None:
            return whole(how, *given)
        return stand_in(functools.partial(whole, how), lambda _, *xs: whole(exact, *xs), *given)

    return mesh.run(both, spec, *args)
