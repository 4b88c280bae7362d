"""A contraction over a long band, as matrix products of blocks.

A block of positions meets one stretch of the windowed array. The term that has both the position
and the tap is then the diagonals of a matrix for each block.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxshape._kernels.basics.arrays import cut, pad, split
from jaxshape._kernels.contraction.terms import Runner, rewritten
from jaxshape._types.contraction import Contraction
from jaxshape._types.dims import ceil_div, symbolic
from jaxshape._types.layout import Layout, Stride


class Band(NamedTuple):
    """The band's two labels, the terms with its windows and its diagonals, and what they lack."""

    position: int
    tap: int
    windowed: int
    diagonals: int
    channels: int


def find(c: Contraction) -> Band | None:
    """The longest band in tidy terms, if there is one."""
    found = []
    for windowed in range(3) if len(c.terms) == 3 else ():
        for line in c.windows(windowed):
            others = [term for term in range(3) if term != windowed]
            diagonals, rows = sorted(others, key=lambda term: line[-1] not in c.labels(term))
            unit = all(abs(sum(c.terms[windowed].axes[k].steps)) == 1 for k in line)
            shared = {k for term in others for own in c.windows(term) for k in own}
            fits = (
                len(line) == 2
                and unit
                and not shared & set(line)
                and not symbolic(*(c.sizes[k] for k in line))
            )
            if (
                fits
                and set(line) <= c.labels(diagonals)
                and set(line) & c.labels(rows) == {line[0]}
            ):
                channels = c.labels(windowed) & c.labels(rows) - c.labels(diagonals)
                found.append(Band(line[0], line[1], windowed, diagonals, c.count(channels)))
    return max(found[::-1], key=lambda band: c.sizes[band.tap], default=None)


def run(then: Runner, c: Contraction, band: Band, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, of tidy terms whose band runs forward. A new last label counts within a block."""
    count, size = c.sizes[band.position], c.sizes[band.tap]
    block = ceil_div(count, ceil_div(count, min(max(size - 1, 64), 256)))
    blocks, width = ceil_div(count, block), block + size - 1

    def relabelled(
        term: Layout, x: jax.Array, position: Stride, tap: Stride, row: Stride
    ) -> Layout:
        axes = list(term.axes)
        axes[band.position], axes[band.tap] = position, tap
        return Layout(x.shape, (*axes, row), term.origin)

    def in_blocks(term: Layout, windowed: bool, x: jax.Array) -> tuple[jax.Array, Layout]:
        position, tap = term.axes[band.position], term.axes[band.tap]
        x = pad(x, position.moved[0], 0, blocks * block - count)
        row = position.scaled(block, int(not windowed))
        return x, relabelled(term, x, position.scaled(blocks, block), tap.scaled(width, 1), row)

    def skewed(term: Layout, x: jax.Array) -> tuple[jax.Array, Layout]:
        ends = term.axes[band.position].moved[0], term.axes[band.tap].moved[0]
        order = [a for a in range(x.ndim) if a not in ends] + list(ends)
        x, rows = x.transpose(order), x.ndim - 2
        x = split(pad(x, rows, 0, blocks * block - count), rows, blocks, block)
        # Rows one longer than they are read at start one cell further on each time.
        x = lax.collapse(pad(x, rows + 2, 0, block), rows + 1, rows + 3)
        x = jnp.reshape(cut(x, rows + 1, 0, block * width), (*x.shape[:rows], blocks, block, width))
        axes = [
            Stride(axis.size, (*(axis.steps[a] for a in order[:rows]), 0, 0, 0))
            for axis in term.axes
        ]
        moved = Layout(x.shape, tuple(axes), (*(term.origin[a] for a in order[:rows]), 0, 0, 0))
        position, row, tap = Layout.whole(x.shape).axes[rows:]
        return x, relabelled(moved, x, position, tap, row)

    rewrites = [
        functools.partial(skewed, term)
        if k == band.diagonals
        else functools.partial(in_blocks, term, k == band.windowed)
        for k, term in enumerate(c.terms)
    ]
    return rewritten(then, c, arrays, rewrites)
