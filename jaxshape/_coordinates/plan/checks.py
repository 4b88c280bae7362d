"""Rules of `unravel_index` and `ravel_multi_index`."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._core.call import Arg, Call, parse_mode
from jaxshape._core.host import as_integers
from jaxshape._types.dims import Shape, symbolic
from jaxshape._types.dtypes import DType, widest
from jaxshape._types.values import Array, Index, Mode

# Each entry is an integer, a symbolic dimension or a traced scalar.
Sizes: TypeAlias = tuple[Index, ...]


def sizes(call: Call, shape: object) -> Sizes:
    """The entries of `shape`, each static or traced."""
    arg = call.arg("shape", shape)
    entries = tuple(arg.operand(item) for item in arg.items())
    if any(type(entry) is int and entry < 0 for entry in entries):
        raise arg.error("has a negative size; each must be at least 0")
    return entries


def known(entries: Sizes) -> Shape | None:
    """The entries, if every one is a plain integer."""
    plain = tuple(entry for entry in entries if type(entry) is int)
    return plain if len(plain) == len(entries) else None


def name(entries: Sizes) -> str:
    """How a message refers to the shape."""
    return "shape" if known(entries) is None else f"shape={entries}"


def check_count(call: Call, shape: object, entries: Sizes) -> None:
    """Raise unless the input stacks one coordinate per entry of `shape`."""
    if call.shape[:1] != (len(entries),):
        raise call.arg("shape", shape).error(
            f"means that coords must stack {len(entries)} coordinates on its first axis"
        )


class Limit(NamedTuple):
    """Python or NumPy `values` must lie below `stop`, which is that `of` something."""

    values: np.ndarray
    stop: int
    of: str


def checked(arg: Arg, mode: object, limits: Sequence[Limit]) -> Mode:
    """With no mode, raise unless host integers keep their `limits`; nothing is left to report."""
    if given := parse_mode(arg.call, mode):
        return given
    for limit in limits:
        if limit.values.size == 0:
            continue
        for value in int(limit.values.min()), int(limit.values.max()):
            if not 0 <= value < limit.stop:
                valid = (
                    f"valid values are 0 to {limit.stop - 1}"
                    if limit.stop
                    else "it has no elements"
                )
                problem = f"holds {value}, which is out of range for {limit.of}: {valid}"
                raise arg.error(problem, IndexError)
    return "fill"


def rows(coords: object) -> tuple[Call, list[Array]]:
    """The call of `ravel_multi_index` on `coords`, and one array of them for each axis."""
    function = "ravel_multi_index"
    if not isinstance(coords, list | tuple):
        array = as_integers(function, "coords", coords)
        count = array.shape[0] if array.ndim else 0
        return Call(function, array.shape), [array[k, ...] for k in range(count)]
    arrays = [as_integers(function, "coords", row) for row in coords]
    shapes = [array.shape for array in arrays]
    try:
        return Call(function, (len(arrays), *jnp.broadcast_shapes(*shapes))), arrays
    except ValueError:
        arg = Call(function, (len(arrays),)).arg("coords", coords)
        raise arg.error(f"has arrays of shapes {shapes}, which must broadcast together") from None


def worked_out(arg: Arg, exact: np.ndarray) -> jax.Array:
    """A result that the host has found, on the device."""
    arg.check_fits(exact.max(initial=0))
    return jnp.asarray(exact.astype(widest()))


def complaint(call: Call, mode: Mode, problem: str) -> str | None:
    """What `checkify` is to say of `problem`, if anything."""
    return str(call.error(problem)) if mode is None else None


def operands(entries: Sizes) -> list[Index]:
    """`entries` with symbolic dimensions as traced scalars."""
    return [jnp.asarray(size) if symbolic(size) else size for size in entries]


def bound(size: Index) -> int:
    """The most that a static or a traced integer can be."""
    return int(jnp.iinfo(size.dtype).max) if isinstance(size, jax.Array) else int(size)


class Dtypes(NamedTuple):
    """The unsigned dtype to `work` in, and that of the `result`."""

    work: DType
    result: DType


def dtypes(arrays: Sequence[Array], entries: Sequence[Index], largest: int) -> Dtypes:
    """The dtypes for results up to `largest`."""
    wide = largest >= 2**31 or any(array.dtype.itemsize == 8 for array in arrays)
    result = widest() if wide else jnp.dtype(jnp.int32)
    long = any(isinstance(size, jax.Array) and size.dtype.itemsize == 8 for size in entries)
    return Dtypes(jnp.dtype(jnp.uint64 if long or result.itemsize == 8 else jnp.uint32), result)
