"""Arithmetic on dimensions, which are integers or, under `jax.export`, symbolic."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax

# Symbolic dimensions have no public type. They behave as integers, but a comparison may raise.
Dim: TypeAlias = int
Shape: TypeAlias = tuple[Dim, ...]
Ints: TypeAlias = int | Sequence[int]


def symbolic(*dims: Any) -> bool:
    """Whether any of `dims` is symbolic."""
    return any(map(jax.export.is_symbolic_dim, dims))


def at_least(a: Dim, b: Dim) -> bool | None:
    """`a >= b`, or None where that depends on the value of a symbol."""
    if not symbolic(a, b):
        return a >= b
    if jax.core.max_dim(a, b) == a:
        return True
    return False if jax.core.max_dim(a + 1, b) == b else None


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b`, rounded up."""
    return (a + b - 1) // b


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with `dims` in the place of `axis`."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])
