"""When a contraction is a convolution, or one of its two transposes.

In "bnct,tco->bno", on windows "bnct", b is the batch, n the position and t the tap. c is the input
channels, and o the output channels. A label that all three terms have would be the groups.

A filter of 6 taps by 2 over c channels is also one of 3 taps by 1 over 2 * c: the two cells of each
step, its phases, become channels. That is its polyphase form, whose transpose needs no dilation.
"""

import math
from typing import NamedTuple

from jaxshape._contraction.plan import shifts
from jaxshape._contraction.plan.scratch import fits_built
from jaxshape._contraction.types import Contraction
from jaxshape._jax.lowering import Target
from jaxshape._types.dims import ceil_div, symbolic

_RESULT = 2  # the term
_MOST_SPATIAL_AXES = 3  # that cuDNN has
# XLA:CPU's convolution is only fast as a matrix product with so many channels. Without it, a 3x3 of
# 32 takes 3.0 times as long. With it, one from 3 channels to 2 takes 14 times.
WIDE_CHANNELS = 8
# Unless it goes by phases, its transpose multiplies all the zeros of a long step. So it may have so
# many phases. As a convolution, a dilated 9x9 by 8 takes 30 times as long.
MOST_TRANSPOSED_PHASES = 16
# By phases, the taps are padded with zeros. Their share times the outputs is the work wasted, in
# channels. With no limit, the gradient of a 3x3 kernel by 2 with 128 outputs takes 1.8 times as
# long.
MOST_WASTED_CHANNELS = 16
# On a GPU, a term is mostly padding if it is over so many times the other two. Without this, a
# depthwise 29x29 on 14x14 takes 5 times its arrays in scratch, and not 0.
MOST_PADDED = 3


class Convolution(NamedTuple):
    """Which terms are the image, the kernel and the output, and which labels are what."""

    image: int  # the term that has the windows
    kernel: int
    output: int
    positions: list[int]
    taps: list[int]
    batch: list[int]
    groups: list[int]
    inputs: list[int]
    outputs: list[int]
    by_phases: bool = False  # the cells of each step become channels, so that the step is 1

    @property
    def is_transposed(self) -> bool:
        """Whether it writes the image, and so multiplies the kernel by padding."""
        return self.image == _RESULT


def _read_as(c: Contraction, image: int, kernel: int, output: int) -> Convolution | None:
    """The labels' roles, if the terms can have these."""
    x, k, y = c.labels(image), c.labels(kernel), c.labels(output)
    # The kernel has one label of each window, and the output has the other.
    pairs = [line if line[1] in k else line[::-1] for line in c.windows(image)]
    positions, taps = [position for position, _ in pairs], [tap for _, tap in pairs]
    shared = (x & k) | (x & y) | (k & y)
    lonely = {label for label, size in enumerate(c.sizes) if size != 1} - shared
    if lonely or not set(positions) <= y - k or not set(taps) <= k - y:
        return None
    rest = x - {*positions, *taps}
    return Convolution(
        image,
        kernel,
        output,
        positions,
        taps,
        batch=sorted(rest - k),
        groups=sorted(rest & k & y),
        inputs=sorted(rest - y),
        outputs=sorted((k & y) - x),
    )


def _recognised(c: Contraction) -> Convolution | None:
    windowed = [term for term in range(len(c.terms)) if c.windows(term)]
    if len(c.terms) != 3 or len(windowed) != 1:
        return None
    (image,) = windowed
    lines = c.windows(image)
    if len(lines) > _MOST_SPATIAL_AXES or any(len(line) != 2 for line in lines):
        return None
    # Either other term can be the kernel. As a rule, it has the first window's shorter label.
    kernel, output = sorted({0, 1, 2} - {image}, key=lambda term: lines[0][1] not in c.labels(term))
    return _read_as(c, image, kernel, output)


def _swapped(found: Convolution) -> Convolution:
    """The same sum, read with the kernel and the output in each other's places."""
    return found._replace(
        kernel=found.output,
        output=found.kernel,
        positions=found.taps,
        taps=found.positions,
        batch=found.inputs,
        inputs=found.batch,
    )


def _has_images_as_kernel(c: Contraction, found: Convolution) -> bool:
    """Whether the filter, being longer than the images, was taken for the output.

    XLA:GPU would then store the padded images, which are mostly padding.
    """
    image, kernel, output = c.cells(found.image), c.cells(found.kernel), c.cells(found.output)
    return output < kernel and image > MOST_PADDED * (kernel + output)


def is_wide(c: Contraction, found: Convolution) -> bool:
    """Whether it has so many channels, in and out, that a CPU has no faster way."""
    return min(c.count(found.inputs), c.count(found.outputs)) >= WIDE_CHANNELS


def _is_fast_on_cpu(c: Contraction, found: Convolution) -> bool:
    if found.groups or shifts.phases(c) > MOST_TRANSPOSED_PHASES:
        return False
    # A narrow gradient is 1.7 times as fast on built windows. A 7x7 stem's forward pass is not.
    if found.output != _RESULT and not is_wide(c, found) and fits_built(c):
        return False
    many_inputs = c.count(found.inputs) >= WIDE_CHANNELS
    many_outputs = c.count(found.outputs) >= WIDE_CHANNELS
    if found.is_transposed:  # it writes the inputs. With 3, a 9x9 takes 2.9 times as long.
        return many_inputs
    # A kernel's gradient sums over all positions, so is never thin. But if it is no matrix product,
    # as for a filter of 7 on one channel, the convolution takes 2 to 6 times as long.
    is_kernel_gradient = found.kernel == _RESULT and not c.elementwise
    return many_inputs or many_outputs or is_kernel_gradient


def _steps(c: Contraction, found: Convolution) -> list[int]:
    return [abs(c.step(found.image, position)) for position in found.positions]


def share_of_zeros(c: Contraction, found: Convolution) -> float:
    """How many zeros there are for each tap, once padded to whole steps. For 3 by 2, 1 / 3."""
    pairs = zip(found.taps, _steps(c, found), strict=True)
    padded = math.prod(ceil_div(c.sizes[tap], step) * step for tap, step in pairs)
    return float(padded / c.count(found.taps) - 1)


def _suits_phases(c: Contraction, found: Convolution) -> bool:
    """Whether it is a gradient of a strided convolution that a CPU does faster by phases.

    Otherwise, that for the image takes 1.6 times as long, and that for the kernel 2.5.
    """
    if math.prod(_steps(c, found)) == 1:
        return False
    if found.output == _RESULT:  # the zeros among the taps would meet the image, unchecked
        return False
    # Phases would mix up the channels of groups, and a dilated tap may skip a phase.
    if found.groups or any(abs(c.step(found.image, tap)) != 1 for tap in found.taps):
        return False
    if share_of_zeros(c, found) * c.count(found.outputs) > MOST_WASTED_CHANNELS:
        return False
    if not is_wide(c, found) and fits_built(c):  # one matrix product of built windows is as fast
        return False
    # A kernel's gradient takes the batch as channels. With many, and many outputs, it gains little.
    is_thin = min(c.count(found.batch), c.count(found.outputs)) < WIDE_CHANNELS
    return found.is_transposed or is_thin


def find(c: Contraction, target: Target) -> Convolution | None:
    """The convolution that tidy terms make, if they do, and `target` is fast at it."""
    found = _recognised(c)
    if found and target.gpu and _has_images_as_kernel(c, found):
        found = _swapped(found)
    if not found or symbolic(*(c.sizes[label] for label in found.groups + found.taps)):
        return None
    on_one_cpu = target.cpu and target.local  # a mesh may split the channels that phases would join
    if on_one_cpu and _suits_phases(c, found):
        return found._replace(by_phases=True)
    return None if target.cpu and not _is_fast_on_cpu(c, found) else found
