"""Taking tiles in the order of `plan/order.py`, and a batch of them a group at a time."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxshape._core.arrays import dynamic_cut
from jaxshape._core.blocks import equal_blocks, scan_blocks
from jaxshape._jax.lowering import Target
from jaxshape._jax.stand_in import stand_in
from jaxshape._tiles.types import Blend, TileOrder
from jaxshape._types.dtypes import index_dtype
from jaxshape._types.values import Index

Carry = TypeVar("Carry")
Entries = TypeVar("Entries")

# So few groups are written out. In a loop, 11 take 83 launches and not 46, and 7 times the scratch.
FEW_GROUPS = 16


def _colour_by_colour(order: TileOrder, turns: jax.Array) -> jax.Array:
    """Find each one's colour along every axis, and then its place in the grid of that colour."""
    numbers, rest = jnp.zeros_like(turns), turns
    sides: list[jax.Array] = []  # of the grid of each one's colour
    for k, one in enumerate(order.colourings):
        # Every tile along this axis stands for so many of those that have the colours so far.
        unit = math.prod(sides) * math.prod(later.tiles for later in order.colourings[k + 1 :])
        fewest, longer = divmod(one.tiles, one.colours)  # the first `longer` colours have one more
        rank = rest // unit
        colour = jnp.maximum(rank // (fewest + 1), (rank - longer) // fewest)
        rest -= (colour * fewest + jnp.minimum(colour, longer)) * unit
        sides.append(fewest + (colour < longer).astype(turns.dtype))
        numbers += colour * one.stride
    for one, side in zip(order.colourings[::-1], sides[::-1], strict=True):
        rest, index = jnp.divmod(rest, side)
        numbers += index * one.colours * one.stride
    return numbers


def numbers_at(order: TileOrder, turns: jax.Array) -> jax.Array:
    """The row-major numbers of the tiles that take these `turns`."""

    def on_target(target: Target, turns: jax.Array) -> jax.Array:
        return _colour_by_colour(order, turns) if target.gpu else turns

    return turns if order.together == 1 else stand_in(None, on_target, turns)


def goes_in_groups(target: Target, blend: Blend) -> bool:
    """Whether several tiles are blended at once. One by one, a GPU launches kernels for each."""
    return target.gpu and blend.together > 1


def in_groups(
    step: Callable[[Carry, Entries], Carry], carry: Carry, entries: Entries, together: int
) -> Carry:
    """`carry`, after a `step` with each `together` rows of the arrays in `entries`."""
    rows = len(jax.tree.leaves(entries)[0])

    def of_group(size: int, before: Carry, first: Index) -> tuple[Carry, None]:
        group = jax.tree.map(lambda x: dynamic_cut(x, 0, first, size), entries)
        return step(before, group), None

    blocks = equal_blocks(rows, together, unrolled=rows // together <= FEW_GROUPS)
    carry, _ = scan_blocks(of_group, carry, blocks, index_dtype(rows))
    return carry
