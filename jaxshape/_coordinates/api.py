"""`unravel_index` and `ravel_multi_index`."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxshape._coordinates import kernels
from jaxshape._coordinates.plan import checks as plan
from jaxshape._coordinates.plan.on_host import bits, ravel, unravel
from jaxshape._core import host
from jaxshape._core.call import Call, parse_mode
from jaxshape._core.host import as_integers, fitted_to_device
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import compiled, static
from jaxshape._jax.report import report
from jaxshape._sharding import entry
from jaxshape._types.values import Index, Mode, fixed


def _entries(shape: object) -> object:
    """`shape` as part of a program's data: its JAX arrays are traced, and the rest is static."""
    if isinstance(shape, list | tuple) and any(isinstance(size, jax.Array) for size in shape):
        return tuple(map(_entries, shape))
    return shape if isinstance(shape, jax.Array) else static(shape)


def unravel_index(
    indices: ArrayLike | Sequence[object],
    shape: ArrayLike | Sequence[ArrayLike],
    *,
    mode: Mode = None,
) -> jax.Array:
    """The coordinates of row-major flat indices, stacked on a new first axis.

    It is exact in every integer dtype, even where the product of `shape` overflows. Index with the
    result as `x[tuple(coords)]`: `x[coords]` would index the first axis alone.

    Args:
        indices: Integers of any shape. Negative ones are out of range.
        shape: An integer, a sequence or a 1-D array. It may be traced.
        mode: What an index out of range gives. `"fill"`: -1 for every coordinate. `"clip"`: the
            first or the last element. `"wrap"`: the element at the remainder. With `None`, Python
            and NumPy indices raise; a JAX array acts as `"fill"`, and is reported under `checkify`.

    Returns:
        Shape `(len(shape), *indices.shape)`. int64 for 64-bit indices under x64; otherwise int32,
            unless a coordinate may need more.

    Examples:
        >>> js.unravel_index(jnp.array([1, 7, 11]), (3, 4)).tolist()
        [[0, 1, 2], [1, 3, 3]]
        >>> js.unravel_index(2**40 + 5, (2**20, 2**21)).tolist()
        [524288, 5]
    """
    if isinstance(indices, jax.Array) and getattr(indices.dtype, "kind", "") in ("i", "u"):
        return _unravel_index((indices, _entries(shape)), mode)
    array = as_integers("unravel_index", "indices", indices)
    if not isinstance(array, jax.Array):
        call = Call("unravel_index", array.shape)
        sizes, arg = plan.sizes(call, shape), call.arg("indices", indices)
        if (known := plan.known(sizes)) is not None:
            limit = plan.Limit(array, math.prod(known), f"shape={shape!r}")
            mode = plan.checked(arg, mode, [limit])
            if not (host.fits(array) and host.fits(known)):
                return plan.worked_out(arg, unravel(array, known, mode))
        array = array if host.fits(array) else bits(array)
    return _unravel_index((array, _entries(shape)), mode)


@compiled
def _unravel_index(data: tuple[jax.Array, object], mode: Mode) -> jax.Array:
    index, shape = data
    in_bits = index.dtype == jnp.bool_  # see `bits`
    first_axis = 1 if in_bits else 0
    call = Call("unravel_index", index.shape[first_axis:])
    mode, given = parse_mode(call, mode), plan.sizes(call, shape)
    sizes = plan.operands(given)
    # No coordinate is larger than its index, unless a negative index wraps.
    reach = 2**64 if in_bits or mode == "wrap" else plan.bound(index)
    largest = [min(plan.bound(size) - 1, reach) for size in sizes]
    for size, most in zip(sizes, largest, strict=True):
        if isinstance(size, int):
            call.arg("shape", shape).check_fits(most)
    dtypes = plan.dtypes([index], sizes, max(largest, default=0))
    what = "a value that" if in_bits else "{}, which"
    problem = f"indices holds {what} is out of range for {plan.name(given)}"
    complaint = plan.complaint(call, mode, problem)

    def run(index: jax.Array, sizes: Sequence[Index]) -> jax.Array:
        coords, valid = kernels.unravel(index, sizes, mode, dtypes)
        return report(coords, valid, None if in_bits else index, complaint)

    return entry.run(run, (None, *meshes.spec_of(index)[first_axis:]), index, sizes)


def ravel_multi_index(
    coords: ArrayLike | Sequence[object],
    shape: ArrayLike | Sequence[ArrayLike],
    *,
    mode: Mode = None,
) -> jax.Array:
    """The row-major flat indices of coordinates: the inverse of `unravel_index`.

    It never overflows silently. With x64 off, it raises if Python or NumPy coordinates give an
    index past int32, or if JAX arrays could. If `shape` is traced, an index that overflows is -1,
    and is reported under `checkify`.

    Args:
        coords: Integers stacked on the first axis, or a sequence of arrays that broadcast together.
            Negative ones are out of range.
        shape: An integer, a sequence or a 1-D array. It may be traced.
        mode: As in [`unravel_index`][jaxshape.unravel_index], for each coordinate.

    Examples:
        >>> js.ravel_multi_index(jnp.array([[0, 1, 2], [1, 3, 3]]), (3, 4)).tolist()
        [1, 7, 11]
    """
    if isinstance(coords, jax.Array):
        return _ravel_multi_index((coords, _entries(shape)), mode)
    call, rows = plan.rows(coords)
    arg, sizes = call.arg("coords", coords), plan.sizes(call, shape)
    plan.check_count(call, shape, sizes)
    limits = [
        plan.Limit(row, size, f"axis {axis} of length {size}")
        for axis, (row, size) in enumerate(zip(rows, sizes, strict=True))
        if isinstance(row, np.ndarray) and type(size) is int
    ]
    checked_mode = plan.checked(arg, mode, limits)
    if len(limits) == len(rows):  # the host knows everything
        mode, known = checked_mode, tuple(map(fixed, sizes))
        if not (rows and host.fits(math.prod(known) - 1)):
            return plan.worked_out(arg, ravel(rows, known, mode, call.shape[1:]))
    pairs = zip(rows, sizes, strict=True)
    rows = [fitted_to_device(arg, row, size if mode == "wrap" else None) for row, size in pairs]
    return _ravel_multi_index((rows, _entries(shape)), mode)


@compiled
def _ravel_multi_index(data: tuple[object, object], mode: Mode) -> jax.Array:
    coords, shape = data
    call, rows = plan.rows(coords)
    mode, given = parse_mode(call, mode), plan.sizes(call, shape)
    plan.check_count(call, shape, given)
    if not rows:
        return jnp.zeros(call.shape[1:], jnp.int32)
    sizes = plan.operands(given)
    largest = math.prod(map(plan.bound, sizes)) - 1
    dtypes = plan.dtypes(rows, sizes, largest)
    outside = plan.complaint(call, mode, f"coords are out of range for {plan.name(given)}")
    overflows = None
    if plan.known(given) is None:
        advice = ": enable x64" if dtypes.result == jnp.int32 else ""
        overflows = plan.complaint(call, None, f"the flat index overflows {dtypes.result}{advice}")
    else:
        call.arg("shape", shape).check_fits(largest)

    def run(rows: Sequence[jax.Array], sizes: Sequence[Index]) -> jax.Array:
        found = kernels.ravel(rows, sizes, mode, dtypes)
        flat = jnp.where(found.in_range & found.fits, found.flat, -1)
        flat = report(flat, found.in_range, None, outside)
        return report(flat, found.fits | ~found.in_range, None, overflows)

    broadcast = jnp.broadcast_arrays(*rows)
    return entry.run(run, meshes.spec_of(broadcast[0]), broadcast, sizes)
