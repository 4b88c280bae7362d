"""Arithmetic on dimensions, which are integers or, under `jax.export`, symbolic."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax

# Symbolic dimensions have no public type. They behave as integers, but a comparison may raise.
Dim: TypeAlias = int
Shape: TypeAlias = tuple[Dim, ...]
Ints: TypeAlias = int | Sequence[int]
# The numbers of some axes, or of some labels.
Axes: TypeAlias = tuple[int, ...]
# An amount at the low end of an axis, and one at the high end.
Ends: TypeAlias = tuple[Dim, Dim]

# What a symbolic size counts as, where a plan compares sizes.
_SYMBOL_SIZE = 1024


_is_symbol: Callable[..., bool] = jax.export.is_symbolic_dim


def symbolic(*dims: object) -> bool:
    """Whether any of `dims` is symbolic."""
    return any(map(_is_symbol, dims))


def rough(size: Dim) -> int:
    """A size to plan by. A symbol is taken to be large."""
    return _SYMBOL_SIZE if symbolic(size) else size


def at_least(a: Dim, b: Dim) -> bool | None:
    """`a >= b`, or None where that depends on the value of a symbol."""
    try:
        return a >= b
    except jax.errors.InconclusiveDimensionOperation:
        return None


def broadcasts(shape: Shape, to: Shape) -> bool:
    """Whether an array of `shape` broadcasts `to` another."""
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(have in (1, want) for have, want in pairs)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b`, rounded up."""
    return (a + b - 1) // b


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with `dims` in the place of `axis`."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])
