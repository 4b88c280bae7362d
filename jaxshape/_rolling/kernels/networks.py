"""Picking ranks by minima and maxima alone, which vectorise where XLA's sort does not.

A sorting network is a fixed list of exchanges, each of which puts two wires in order. For three
wires it is (0, 2), (0, 1), (1, 2). Each wire here is a whole array: one tap of every window.

A bitonic run rises and then falls, as [1 4 3 2] does. The minima and the maxima of its two halves,
[1 2] and [3 4], are bitonic again, and all of the first lie below all of the second.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._core.arrays import cut, pad, split
from jaxshape._types.dims import ceil_div

# How many steps of a bitonic merge one pass over the array takes. At 1, XLA's estimate for
# medians of 251 on an H100 is 1.5 times as long, in 106 launches for 67. A CPU takes 1.1 to 1.4.
STEPS_PER_PASS = 2


def in_order(values: Sequence[jax.Array]) -> list[jax.Array]:
    """`values`, sorted cell by cell with Batcher's merge exchange. XLA drops what is not used."""
    wires = list(values)
    top = 2 ** (len(wires) - 1).bit_length() // 2  # the largest power of two below their number
    run = top
    while run:
        reach, side, apart = top, 0, run
        while apart:
            for i in range(len(wires) - apart):
                if i & run == side:
                    a, b = wires[i], wires[i + apart]
                    wires[i], wires[i + apart] = lax.min(a, b), lax.max(a, b)
            reach, side, apart = reach >> 1, run, reach - run
        run >>= 1
    return wires


def _cleaned(pieces: list[jax.Array]) -> list[jax.Array]:
    """The first steps of a bitonic merge, on the equal pieces of a sequence."""
    half = len(pieces) // 2
    if half == 0:
        return pieces
    low, high = pieces[:half], pieces[half:]
    return _cleaned(list(map(lax.min, low, high))) + _cleaned(list(map(lax.max, low, high)))


def _merged(x: jax.Array, mirrored: bool = False) -> jax.Array:
    """Sort each bitonic run of `x`, which is (runs, cells, columns).

    If `mirrored`, both halves of a run rise.
    """
    shape = x.shape
    while (cells := x.shape[1]) > 1:
        count = min(cells, 2**STEPS_PER_PASS)
        pieces = [cut(x, 1, k * cells // count, cells // count) for k in range(count)]
        if mirrored:
            pieces[count // 2 :] = [lax.rev(y, (1,)) for y in reversed(pieces[count // 2 :])]
        x = lax.concatenate(_cleaned(pieces), 1).reshape(-1, cells // count, shape[2])
        mirrored = False
    return x.reshape(shape)


def _sorted_blocks(x: jax.Array, longest: int) -> dict[int, jax.Array]:
    """For each power of two up to `longest`, the rows of `x` in sorted blocks of that many."""
    levels = {1: x[:, None]}
    while (size := 2 * max(levels)) <= longest:
        levels[size] = _merged(levels[size // 2].reshape(-1, size, x.shape[-1]), mirrored=True)
    return levels


def sliding_ranks(keys: jax.Array, size: int, ranks: Sequence[int]) -> list[jax.Array]:
    """The cell of each of `ranks`, in every window of `size` along the last axis.

    A group of neighbouring windows shares most of its cells, and of those only as many as the group
    has windows can be the answer. Each half of the group shares a block more, which halves those
    candidates, down to one window and one cell. So a window costs O(log(size)**2).

    Take a size of 4, and so a group of 4 windows on the cells 0 to 6. All share cell 3. The first
    two also share the block [1 2], and the last two [4 5]. Then each window adds one last cell: 0,
    4, 2 or 6. To merge a sorted block into the candidates and keep the middle half of the result,
    reverse it, and clip it between their lower and their upper half.
    """
    info, count = jnp.iinfo(keys.dtype), keys.shape[-1] - size + 1
    group = 2 ** (size.bit_length() - 1)  # windows in a group
    groups = ceil_div(count, group)
    shared = size - group + 1  # the cells that all windows of a group hold

    def columns(start: int) -> jax.Array:
        """The `group` cells from `start` on in each group, as a column."""
        return cut(keys, keys.ndim - 1, start, groups * group).reshape(-1, group).T

    # The cells before and after the shared ones, which only some windows of a group hold.
    # Those before start one cell early, so that blocks end where the shared cells begin.
    before, after = (_sorted_blocks(columns(start), group // 2) for start in (-1, size))
    room = 2 ** (shared - 1).bit_length()
    core = pad(cut(columns(group - 1), 0, 0, shared), 0, 0, room - shared, info.max)
    core = pad(_sorted_blocks(core, room)[room], 1, group, 0, info.min)
    # The candidates, as (ranks * subgroups, windows in a subgroup, groups).
    x = lax.concatenate([cut(core, 1, rank + 1, group, value=info.max) for rank in ranks], 0)
    while (half := x.shape[1] // 2) > 0:
        x = split(x, 0, len(ranks), x.shape[0] // len(ranks))
        blocks = lax.rev(before[half][1::2], (1,)), lax.rev(after[half][::2], (1,))
        middles = [jnp.clip(block[None], x[:, :, :half], x[:, :, half:]) for block in blocks]
        x = _merged(lax.concatenate(middles, 2).reshape(-1, half, x.shape[-1]))
    x = x.reshape(len(ranks), group, -1)
    return [cut(y.T.reshape(*keys.shape[:-1], -1), keys.ndim - 1, 0, count) for y in x]
