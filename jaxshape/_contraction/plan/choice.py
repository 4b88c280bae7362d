"""Which formulation runs a contraction. The rules look at its strides, dtypes and target.

A depthwise 7x7 filter is `Shifts` on a CPU, and a `Convolution` on a GPU. At 31x31 a CPU takes a
`Loop` over some rows of taps, each block of which is chosen for again.
"""

import string
from dataclasses import dataclass, replace
from typing import TypeAlias

import jax.numpy as jnp

from jaxshape._contraction.plan import band, convolution, fused, loops, pairs, shifts
from jaxshape._contraction.plan.band import Band
from jaxshape._contraction.plan.convolution import Convolution
from jaxshape._contraction.plan.loops import Loop
from jaxshape._contraction.plan.pairs import Pair
from jaxshape._contraction.plan.scratch import fits_built, room
from jaxshape._contraction.types import Contraction, Formula
from jaxshape._jax.lowering import Target
from jaxshape._strided.plan.collisions import shows_twice
from jaxshape._types.dims import symbolic
from jaxshape._types.dtypes import DType

# As a rule, up to this many shifted products fuse into one loop. With no limit, a depthwise 31x31
# takes 20 times as long.
MOST_PRODUCTS = 64
# A formula's cost counts its instructions. Its shifts fuse into one loop up to this cost in all.
# With no limit, XLA stores each: 7x7 sums of lgamma take 25 times their arrays, and not 2.5.
MOST_COST = 3000
# On built windows, XLA:CPU stores about one step of a formula for this much of its cost. Counted as
# none, the gradient of a 7x7 sum of i0 takes 12 times its arrays, and 5 times as long.
COST_PER_STORED = 64
# From this cost, a slope is summed beside the values. If not, a kernel density's gradient takes
# 2.3 times as long, and a bilateral filter's 1.4.
LEAST_COST_FOR_SLOPE = 10
# A band's matrix products need at least this many channels. Without them, a band of 129 on 16 takes
# over 40 times as long.
BAND_CHANNELS = 8
# On a CPU they also need at least this many taps. Without them, a band of 16 takes 3.4 times as
# long. With them, a 3x3 correlation takes twice as long.
BAND_TAPS_ON_CPU = 12


@dataclass(frozen=True)
class Built:
    """Build the windows, of one block at a time if there are `loops`, from the outermost."""

    loops: tuple[Loop, ...] = ()


@dataclass(frozen=True)
class Fused:
    """Leave it to the compiler not to build the windows."""


@dataclass(frozen=True)
class Shifts:
    """Add shifted products."""


Formulation: TypeAlias = Built | Fused | Shifts | Loop | Pair | Band | Convolution


def suits_jnp_einsum(c: Contraction) -> bool:
    """Whether no windows overlap, and `jnp.einsum` keeps the promised precision and room."""
    if 0 in c.sizes or len(c.sizes) > len(string.ascii_letters):
        return False
    if any(shows_twice(term.without_broadcasts()) for term in c.terms):
        return False
    # It sums a label that only one operand has in the result's dtype, however narrow.
    if c.dtype != c.product_accumulator and c.summed_alone:
        return False
    return (c.summed | c.labels(-1)) <= c.held and fits_built(c)


def operands_times_zeros(c: Contraction, how: Band | Convolution) -> list[int]:
    """The operands that are multiplied by zeros that are no part of the sum.

    A NaN or an infinity in one would spread.
    """
    if isinstance(how, Band):
        # Unless the diagonals are the result, their matrices have zeros around the band.
        return {0: [1], 1: [0]}.get(how.diagonals, [])
    if not how.is_transposed:  # a kernel's gradient by phases only has extra taps, which it drops
        return []
    # The kernel meets the padding. Any zeros among its taps meet the output.
    has_added_taps = how.by_phases and convolution.share_of_zeros(c, how) > 0
    return [how.kernel, how.output] if has_added_taps else [how.kernel]


def _convolution(
    c: Contraction, target: Target, operand_dtype: DType, may_add_zeros: bool
) -> Convolution | None:
    # XLA widens the operands of a convolution of 8 bits, or of one with a wider result.
    is_float = jnp.issubdtype(operand_dtype, jnp.floating)
    if not is_float or operand_dtype != c.dtype or operand_dtype.itemsize == 1:
        return None
    found = convolution.find(c, target)
    return found if found and (may_add_zeros or not operands_times_zeros(c, found)) else None


def _band(c: Contraction, target: Target, may_add_zeros: bool) -> Band | Loop | None:
    found = band.find(c)
    if not found or found.channels < BAND_CHANNELS:
        return None
    if target.cpu and c.sizes[found.tap] < BAND_TAPS_ON_CPU:  # others have units for matrices
        return None
    if not may_add_zeros and operands_times_zeros(c, found):
        return None
    # Its blocks are several times the diagonals, so it takes any other taps one at a time.
    others = c.taps - {found.position, found.tap}
    if not others:
        return found
    return None if symbolic(c.sizes[min(others)]) else Loop(min(others), 1)


def _on_gpu(
    c: Contraction, target: Target, operand_dtype: DType, may_add_zeros: bool
) -> Formulation:
    """A library's convolution, or else one fused kernel, or matrix products of built windows."""
    found, fuses = _convolution(c, target, operand_dtype, may_add_zeros), fused.suits(c)
    if found and c.elementwise and fuses:
        # A stencil has no channels for cuDNN's depthwise kernels, and fused, needs no padded copy.
        # A transposed convolution would need a conditional, which makes the host wait.
        is_depthwise = bool(found.groups) and not c.windows(-1)
        return found if is_depthwise else Fused()
    if found:
        return found
    # A sum that may add no zeros is the fallback for a NaN, which almost never runs. Its scratch is
    # always set aside, so it had better be small than fast.
    if fuses and (c.elementwise or not may_add_zeros):
        return Fused()
    return Built(loops.to_build(c, operand_dtype))


def _for_formula(c: Contraction, formula: Formula, target: Target) -> Formulation:
    """No library knows a formula, and it cannot be taken in pairs. All else serves it."""
    if not c.summed and not c.taps:  # so all that it makes is its result
        return Built()
    if target.gpu:
        return Fused() if fused.suits(c) else Built(loops.to_build(c, c.dtype))
    most = min(max(MOST_COST // max(formula.cost, 1), 1), MOST_PRODUCTS)
    products = shifts.products(c)
    if products is not None and products <= most:
        return Shifts()
    if products is not None:
        if_built = formula._replace(scratch=1 + formula.cost // COST_PER_STORED)
        return loops.to_fit(replace(c, formula=if_built), most) or Built()
    # With no matrix product to sum them, even one tap's values may be too many to build.
    one_tap_fits = c.count(c.held - c.taps) <= room(c)
    if target.cpu and one_tap_fits and (loop := loops.tap_by_tap(c)):
        return loop
    if not target.local:  # a mesh may split any label but a tap, so loop over others only at need
        if fits_built(c):
            return Built()
        if fixed_taps := [tap for tap in sorted(c.taps) if not symbolic(c.sizes[tap])]:
            return Loop(fixed_taps[0], 1)
    return Built(loops.to_build(c, c.dtype))


def _folds_an_operand(c: Contraction) -> bool:
    """Whether the result has windows, and an operand is as large as they are, as in "n,nt->nt".

    Building the product then costs nothing, while shifts would make a padded copy of that operand,
    and take 1.7 times as long over 3x3 patches.
    """
    every_label = c.labels(-1) | c.summed
    plain_operands = (term for term in range(len(c.terms) - 1) if not c.windows(term))
    return bool(c.windows(-1)) and any(c.labels(term) == every_label for term in plain_operands)


def choose(
    c: Contraction, target: Target, operand_dtype: DType, may_add_zeros: bool
) -> Formulation:
    """The formulation for tidy terms. Unless it `may_add_zeros`, no NaN can spread in it."""
    if c.formula:
        return _for_formula(c, c.formula, target)
    if pair := pairs.find(c, room(c)):
        return pair
    if target.gpu:
        return _on_gpu(c, target, operand_dtype, may_add_zeros)
    as_convolution = _convolution(c, target, operand_dtype, may_add_zeros)
    if as_convolution and (not target.cpu or convolution.is_wide(c, as_convolution)):
        return as_convolution
    if target.cpu and _folds_an_operand(c):
        return Built()
    products = shifts.products(c)
    if products is not None and products <= MOST_PRODUCTS:
        return Shifts()
    # More shifts than that beat a narrow convolution, or built windows. But where a loop could take
    # a few at a time, it is as fast, and compiles sooner.
    has_no_such_loop = products is None or as_convolution is not None
    if target.cpu and has_no_such_loop and shifts.suits_at_need(c):
        return Shifts()
    if as_convolution:  # a narrow one
        return as_convolution
    if jnp.issubdtype(operand_dtype, jnp.floating) and (banded := _band(c, target, may_add_zeros)):
        return banded
    if target.cpu and (loop := loops.tap_by_tap(c)):
        return loop
    return loops.to_fit(c, MOST_PRODUCTS) or Built()
