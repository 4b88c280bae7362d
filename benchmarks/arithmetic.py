"""Arithmetic on views, beside the same line on built windows, in torch and in `torch.compile`."""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks import arithmetic_cases as cases
from benchmarks.harness import Jitted, Table, gradient, race, sample
from benchmarks.torches import to_torch, with_backward

IMAGES = (4, 512, 512)


def _in_torch(case, shape):
    size = len(shape)

    def run(x):
        padded = F.pad(x[None], (size // 2,) * 4, mode="replicate")[0]
        return case(padded.unfold(1, size, 1).unfold(2, size, 1), x, shape)

    return run


def _rows(table, name, case, size, peers=True, backward=False):
    """The work, and perhaps its gradient for the images."""
    x, shape, cotangent = sample(*IMAGES), 0.5 + sample(size, size), sample(*IMAGES)
    fns = {"jaxshape": cases.on_view(case)}
    theirs = {}
    if peers:
        fns["built"] = cases.on_built(case)
        eager = _in_torch(case, to_torch(shape))
        theirs = {"torch": eager, "torch.compile": torch.compile(eager)}

    forward = {peer: Jitted(fn, x, shape) for peer, fn in fns.items()}
    forward |= {peer: partial(fn, to_torch(x)) for peer, fn in theirs.items()}
    rows = {f"{name}, {size}x{size}": forward}
    if backward:
        pulled = {peer: gradient(fn, x, cotangent, shape) for peer, fn in fns.items()}
        pulled |= {peer: with_backward(fn, cotangent, to_torch(x)) for peer, fn in theirs.items()}
        rows["its gradient"] = pulled
    for label, programs in rows.items():
        jitted = {peer: programs[peer] for peer in fns}
        scratch = ", ".join(f"{peer} {one.scratch / 2**20:.0f}" for peer, one in jitted.items())
        seconds = programs["jaxshape"].compile_seconds
        table.row(label, race(programs), f"MiB of scratch: {scratch}; compiles in {seconds:.1f} s")


def arithmetic():
    table = Table(f"Arithmetic on windows of {IMAGES}", "built", "torch", "torch.compile")
    _rows(table, "bilateral filter", cases.bilateral, 7, backward=True)
    _rows(table, "sum of absolute differences", cases.absolute_differences, 7)
    _rows(table, "dilation by a shaped element", cases.dilation, 7)
    _rows(table, "rank", cases.rank, 7)
    _rows(table, "bilateral filter", cases.bilateral, 21, peers=False, backward=True)
    table.close()


TABLES = [arithmetic]
