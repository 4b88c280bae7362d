"""Rules of `nn.unfold` and `nn.fold`."""

import math
from typing import NamedTuple

from jaxshape._core.call import Call
from jaxshape._geometry.plan.arguments import integer_per_axis
from jaxshape._types.dims import Ints, Shape


class Patching(NamedTuple):
    """The arguments that place the patches, as the user gave them."""

    kernel_size: Ints
    dilation: Ints
    padding: Ints
    stride: Ints


class Patches(NamedTuple):
    """Each field has an entry for the height and one for the width."""

    image: Shape
    kernel: Shape
    dilation: Shape
    padding: Shape
    stride: Shape

    @property
    def spans(self) -> Shape:
        """How far a patch reaches."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @property
    def padded(self) -> Shape:
        """The image's size, with its padding."""
        return tuple(n + 2 * pad for n, pad in zip(self.image, self.padding, strict=True))

    @property
    def counts(self) -> Shape:
        """How many patches there are."""
        each = zip(self.padded, self.spans, self.stride, strict=True)
        return tuple((n - span) // stride + 1 for n, span, stride in each)


def _patches(call: Call, image: Shape, asked: Patching) -> Patches:
    of_kernel = call.arg("kernel_size", asked.kernel_size)
    patches = Patches(
        image,
        kernel=integer_per_axis(of_kernel, 2),
        dilation=integer_per_axis(call.arg("dilation", asked.dilation), 2),
        padding=integer_per_axis(call.arg("padding", asked.padding), 2, least=0),
        stride=integer_per_axis(call.arg("stride", asked.stride), 2),
    )
    problem = f"spans {patches.spans}, which does not fit the padded image, {patches.padded}"
    for length, span in zip(patches.padded, patches.spans, strict=True):
        of_kernel.require(length, span, problem)
    return patches


def unfold(call: Call, asked: Patching) -> Patches:
    """The patches of the call's images."""
    if call.rank not in (3, 4):
        raise call.error("x must be (N, C, H, W) or (C, H, W)")
    return _patches(call, call.shape[-2:], asked)


def fold(call: Call, output_size: object, asked: Patching) -> Patches:
    """The patches of an image of `output_size`, which must be the call's columns."""
    if call.rank not in (2, 3):
        raise call.error("columns must be (N, C * kh * kw, L) or (C * kh * kw, L)")
    arg = call.arg("output_size", output_size)
    patches = _patches(call, integer_per_axis(arg, 2, symbols=True), asked)
    *_, rows, count = call.shape
    if rows % math.prod(patches.kernel) != 0:
        raise call.error(
            f"C * kh * kw is {rows}, which the kernel {patches.kernel} does not divide"
        )
    if count != math.prod(patches.counts):
        raise arg.error(f"has {' by '.join(map(str, patches.counts))} patches, and not {count}")
    return patches
