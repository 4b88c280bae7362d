"""When a contraction is a sum of shifted products: "nt,t->n" with 3 taps is a sum of three."""

import math

from jaxshape._types.contraction import Contraction
from jaxshape._types.dims import symbolic

# The result's windows may have steps that give up to so many phases. Without shifts, a transposed
# 3x3 by 2 takes 1.3 times as long.
MOST_PHASES = 4
# Beside the taps, so many channels may be summed. Without shifts, a 3x3 filter of RGB takes 1.2
# times as long.
MOST_CHANNELS = 4


def phases(c: Contraction) -> int:
    """How many ways the steps of the result's windows interleave its cells."""
    return math.prod(c.step(-1, line[0]) for line in c.windows(-1))


def unrolled(c: Contraction) -> list[int]:
    """The labels that get a product for each of their values."""
    return sorted(c.summed | {tap for line in c.windows(-1) for tap in line[1:]})


def products(c: Contraction) -> int | None:
    """How many shifted products it takes, if it sums only taps and perhaps a very few channels."""
    labels = unrolled(c)
    if not c.taps or symbolic(*(c.sizes[k] for k in labels)) or phases(c) > MOST_PHASES:
        return None
    sums_positions = any(line[0] in labels for line in c.windows(-1))
    if sums_positions or c.count(set(labels) - c.taps) > MOST_CHANNELS:
        return None
    return c.count(labels)
