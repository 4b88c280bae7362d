"""Pooling, patches, mapping and per-row rolls."""

import math
from functools import partial

import einops
import jax
import jax.numpy as jnp
import torch.nn.functional as F
from jax import lax

import jaxshape as js
from benchmarks import cases, idioms
from benchmarks.harness import Jitted, Table, copy, gradient, race, sample
from benchmarks.torches import to_torch, torch_fold, torch_unfold


def _reduce_window(x, reduce, window, strides):
    if reduce == "max":
        return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, "VALID")
    return lax.reduce_window(x, 0.0, lax.add, window, strides, "VALID") / math.prod(window)


def _with_gradient(fn, x, cotangent):
    y, pull = jax.vjp(fn, x)
    return y, *pull(cotangent)


def pooling():
    table = Table("Strided and N-d reductions, beside lax.reduce_window", "lax")
    for shape, axes, size, step in cases.POOLS:
        x = sample(*shape)
        window, strides = (
            tuple(n if a in axes else 1 for a in range(x.ndim)) for n in (size, step)
        )
        for reduce in "mean", "max":
            fns = {
                "jaxshape": partial(
                    js.reduce_windows, axis=axes, size=size, step=step, reduce=reduce
                ),
                "lax": partial(_reduce_window, reduce=reduce, window=window, strides=strides),
            }
            case, g = f"{reduce}, {shape}, {size}, {step}", fns["jaxshape"](x)
            table.row(case, race({name: Jitted(fn, x) for name, fn in fns.items()}))
            table.row(
                f"{case}, gradient",
                race(
                    {name: gradient(fn, x, g) for name, fn in fns.items()},
                    ["lax"] * (reduce == "max"),
                ),
            )
            if reduce == "mean":
                both = {name: Jitted(partial(_with_gradient, fn), x, g) for name, fn in fns.items()}
                table.row(f"{case}, value and gradient", race(both))
    table.close()


def fold_means():
    table = Table("fold by a mean, beside fold by a sum", "sum")
    one_axis = [(shape, (1,), size, step) for shape, size, step in cases.WINDOWS]
    for shape, axes, size, step in one_axis + cases.TILES:
        w = sample(*js.shapes.unfold(shape, axes, size, step))
        for weights in None, "gaussian":
            lengths = [shape[axis] for axis in axes]
            fold = partial(js.fold, axis=axes, length=lengths, step=step, weights=weights)
            programs = {"jaxshape": Jitted(partial(fold, reduce="mean"), w), "sum": Jitted(fold, w)}
            table.row(f"{shape}, {size}, {step}, {weights}", race(programs, ["sum"]))
    table.close()


def scaling():
    print("\n### Growth, and scratch memory over the input's size\n")
    print(
        "| op | input, size | ms | scratch | gradient, ms | scratch | compile, s |\n"
        + "|---" * 7
        + "|"
    )
    ops = {
        reduce: partial(js.reduce_windows, axis=1, reduce=reduce)
        for reduce in ("mean", "max", "var", "median")
    }
    ops["map_windows"] = lambda x, size: js.map_windows(
        lambda w: jnp.tanh(w).sum(1), x, 1, size, 20, batch_size=16
    )
    ops["map_tiles"] = lambda x, size: js.map_tiles(jnp.tanh, x, 1, size, size // 4, batch_size=16)
    for name, op in ops.items():
        for length, size in (65536, 400), (655360, 400), (65536, 4000):
            x, fn = sample(8, length), partial(op, size=size)
            programs = [forward := Jitted(fn, x), gradient(fn, x, forward())]
            times = race(dict(enumerate(programs)), unchecked=[1]).values()
            cells = (
                f"{t * 1e3:.3g} | {p.scratch / x.nbytes:.1f}"
                for t, p in zip(times, programs, strict=True)
            )
            slowest = max(program.compile_seconds for program in programs)
            print(
                f"| {name} | {x.shape}, {size} | {' | '.join(cells)} | {slowest:.2f} |", flush=True
            )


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
        race(forward | {"torch": partial(torch_unfold, to_torch(x), *geometry)}),
    )
    backward = {name: gradient(fn, x, w) for name, fn in fns.items()}
    table.row(
        "its gradient",
        race(backward | {"torch": partial(torch_fold, to_torch(w), x.shape, *geometry)}),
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


def roll_along_axis():
    table = Table("roll_along_axis, beside vmap(jnp.roll)", "jnp")
    for shape in (4096, 1024), (64, 65536), (65536, 32):
        x, shifts = sample(*shape), 7 * jnp.arange(shape[0])
        fns = {"jaxshape": partial(js.roll_along_axis, axis=1), "jnp": jax.vmap(jnp.roll)}
        table.row(shape, race({name: Jitted(fn, x, shifts) for name, fn in fns.items()}))
        table.row(
            f"{shape}, gradient",
            race({name: gradient(fn, x, x, shifts) for name, fn in fns.items()}),
        )
    table.close()


TABLES = [pooling, fold_means, scaling, patches, roll_along_axis]
