"""Rules of `expand_dims` and `squeeze`."""

import warnings

from jaxshape._core.call import Arg, Call
from jaxshape._types.dims import Axes, symbolic


def _some_axes(arg: Arg) -> Axes:
    if arg.value is None or not (axes := arg.integers()):
        raise arg.error("names no axis; give at least one")
    return axes


def _warn_if_repeated(arg: Arg, axes: Axes) -> None:
    if len(set(axes)) < len(axes):
        warnings.warn(str(arg.error("has a repeated axis, which counts once")), stacklevel=5)


def expand_dims(call: Call, axis: object) -> Axes:
    """The numbers of the new axes in the result, in order."""
    arg = call.arg("axis", axis)
    given = _some_axes(arg)
    written = set(given)
    added = {arg.from_front(a, call.rank + len(written)) for a in written}
    if len(added) < len(written):
        raise arg.error(
            "writes one position both as a positive and as a negative number, which leaves the "
            "result's rank ambiguous; write each position once"
        )
    _warn_if_repeated(arg, given)
    return tuple(sorted(added))


def squeeze(call: Call, axis: object) -> Axes:
    """The axes to drop, in order."""
    arg = call.arg("axis", axis)
    if axis is None:
        for length in filter(symbolic, call.shape):
            arg.require(length, 2, "cannot tell whether a symbolic length is 1; name the axes")
        return tuple(a for a, length in enumerate(call.shape) if length == 1)
    axes = tuple(arg.from_front(a, call.rank) for a in _some_axes(arg))
    for a in axes:
        if call.shape[a] != 1:
            raise arg.error(
                f"names an axis of length {call.shape[a]}; only length 1 can be dropped"
            )
    _warn_if_repeated(arg, axes)
    return tuple(sorted(set(axes)))
