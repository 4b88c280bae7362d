"""Rules of `sliding_window_view` and `diag_embed`."""

from typing import NamedTuple

from jaxshape._core.call import Call
from jaxshape._types.dims import Axes, Shape


class Slides(NamedTuple):
    """Windows of `sizes`, which are taken along `axes` in turn, and leave `shape`."""

    axes: Axes
    sizes: Shape
    shape: Shape


def sliding_window_view(call: Call, window_shape: object, axis: object) -> Slides:
    """Where the windows lie."""
    arg = call.arg("window_shape", window_shape)
    sizes = tuple(arg.bounded(size, 0) for size in arg.integers())
    axes = tuple(range(call.rank)) if axis is None else call.arg("axis", axis).axes(call.rank)
    if len(sizes) != len(axes):
        which = "axes of the input" if axis is None else f"in axis={axis!r}"
        raise arg.error(f"must have one entry for each of the {len(axes)} {which}")
    counts = list(call.shape)
    for along, size in zip(axes, sizes, strict=True):
        arg.require(counts[along], size, f"does not fit axis {along}, which has {counts[along]}")
        counts[along] -= size - 1
    return Slides(axes, sizes, (*counts, *sizes))


class Matrices(NamedTuple):
    """A result of `shape`, whose rows and columns lie along `axes`."""

    axes: tuple[int, int]
    offset: int  # of the diagonal
    shape: Shape


def diag_embed(call: Call, offset: object, axis1: object, axis2: object) -> Matrices:
    """Where the matrices lie."""
    if call.rank == 0:
        raise call.error("needs an input with one axis or more")
    rows = call.arg("axis1", axis1).axis(call.rank + 1)
    columns = call.arg("axis2", axis2).axis(call.rank + 1)
    if rows == columns:
        raise call.arg("axis2", axis2).error(f"is the same axis as axis1={axis1}; they must differ")
    *shape, length = call.shape
    shift = call.arg("offset", offset).integer()
    for along in sorted((rows, columns)):
        shape.insert(along, length + abs(shift))
    return Matrices((rows, columns), shift, call.result(tuple(shape)))
