"""Patches of images and volumes, beside torch and einops."""

import math
from functools import partial

import einops
import torch.nn.functional as F

import jaxshape as js
from benchmarks import idioms, torches
from benchmarks.harness import Jitted, Table, copy, gradient, race, sample
from benchmarks.torches import to_torch


def patches():
    table = Table("Patches", "torch", "plain", "copy")
    for shape in (4, 32, 64, 64), (8, 64, 56, 56), (2, 3, 512, 512):
        x, (batch, _, *hw) = sample(*shape), shape
        ours = partial(js.unfold, axis=(2, 3), size=3, padding=1)
        w = ours(x)
        columns = to_torch(w.transpose(0, 1, 4, 5, 2, 3).reshape(batch, -1, math.prod(hw)))
        forward = {
            "jaxshape": Jitted(ours, x),
            "torch": partial(F.unfold, to_torch(x), 3, padding=1),
            "copy": copy(w),
        }
        table.row(
            f"3x3 of {shape}", race(forward, unchecked=["torch"])
        )  # its axes have another order
        theirs = {"torch": partial(F.fold, columns, hw, 3, padding=1)}
        table.row("its gradient", race({"jaxshape": gradient(ours, x, w)} | theirs))
        table.row(
            "its fold",
            race(
                {"jaxshape": Jitted(partial(js.fold, axis=(2, 3), length=hw, padding=1), w)}
                | theirs
            ),
        )
    x, geometry = sample(2, 4, 34, 34, 34), ((2, 3, 4), 3, 1)
    fns = {"jaxshape": lambda x: js.unfold(x, *geometry)} | idioms.unfolds(*geometry)
    w = fns["jaxshape"](x)
    forward = {name: Jitted(fn, x) for name, fn in fns.items()}
    table.row(
        f"3x3x3 of {x.shape}",
        race(forward | {"torch": partial(torches.unfold, to_torch(x), *geometry)}),
    )
    backward = {name: gradient(fn, x, w) for name, fn in fns.items()}
    table.row(
        "its gradient",
        race(backward | {"torch": partial(torches.fold, to_torch(w), x.shape, *geometry)}),
    )
    for shape, axes, place, pattern in [
        ((32, 224, 224, 3), (1, 2), "adjacent", "b (h p) (w q) c -> b h w p q c"),
        ((32, 3, 224, 224), (2, 3), "last", "b c (h p) (w q) -> b c h w p q"),
    ]:
        fns = {
            "jaxshape": partial(js.unfold, axis=axes, size=16, step=16, window_axis=place),
            "plain:einops": partial(einops.rearrange, pattern=pattern, p=16, q=16),
        }
        table.row(
            f"16x16 of {shape}",
            race({name: Jitted(fn, sample(*shape)) for name, fn in fns.items()}),
        )
        x = sample(*shape)
        w = fns["jaxshape"](x)
        table.row("its gradient", race({name: gradient(fn, x, w) for name, fn in fns.items()}))


TABLES = [patches]
