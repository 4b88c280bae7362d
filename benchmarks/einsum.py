"""Computing on views, beside `lax.conv`, built windows, hand-written shifts and torch."""

import os
from functools import partial

import jax.numpy as jnp
import torch
import torch.nn.functional as F

import jaxshape as js
from benchmarks.cases import draw_einsum, on_windows
from benchmarks.harness import Jitted, Table, gradients, race, sample
from benchmarks.idioms import convolve, shifted
from benchmarks.torches import to_torch, with_backward

IMAGE = (2, 56, 56, 96)
PEERS = "lax", "built", "shifts", "torch"


def both_ways(table, case, fns, args, torches=()):
    """Rows for the work and for its gradient. Of several forms in torch, the best counts."""
    forward = {name: Jitted(fn, *args) for name, fn in fns.items()}
    backward = {name: gradients(fn, *args) for name, fn in fns.items()}
    cells = sum(x.nbytes for x in (*args, forward["jaxshape"]()))
    for name, fn, layout in torches:
        theirs = [layout(to_torch(args[0])), to_torch(args[1])]
        forward[name] = partial(fn, *theirs)
        backward[name] = with_backward(fn, backward["jaxshape"].args[0], *theirs)
    for label, programs in (case, forward), ("its gradient", backward):
        times, ours = race(programs, tolerance=1e-2), programs["jaxshape"]
        if forms := [t for name, t in times.items() if name.startswith("torch:")]:
            times["torch"] = min(forms)
        table.row(
            label,
            times,
            f"scratch {ours.scratch / cells:.1f}, compiles in {ours.compile_seconds:.1f} s",
        )


def _channels_first(x):
    return x.movedim(-1, 1).contiguous().movedim(1, -1)


def _torch_depthwise(x, k):
    if x.ndim == 3:  # as one row of an image, which has the faster kernel
        return _torch_depthwise(x[:, None], k[None])[:, 0]
    y = F.conv2d(x.movedim(-1, 1), k.movedim(-1, 0)[:, None], padding="same", groups=x.shape[-1])
    return y.movedim(1, -1)


def _torch_windows(subscripts, x, y):
    return torch.einsum(subscripts, F.pad(x, (0, 0, 3, 3, 3, 3)).unfold(1, 7, 1).unfold(2, 7, 1), y)


def _torch_taps(x, y):
    x = F.pad(x, (0, 0, 3, 3, 3, 3))
    taps = [(x[:, i : i + 56, j : j + 56] * y).sum(-1) for i in range(7) for j in range(7)]
    return torch.stack(taps, -1).unflatten(-1, (7, 7))


def depthwise():
    table = Table("Depthwise convolution", *PEERS)
    for shape, size in (IMAGE, 7), (IMAGE, 3), ((8, 1024, 256), 31):
        rank = len(shape) - 2
        subscripts = "bhwcij,ijc->bhwc" if rank == 2 else "bnct,tc->bnc"
        fns = on_windows(subscripts, size, axes=(1, 2)[:rank]) | {
            "lax": lambda x, k: convolve(x, k[..., None, :], x.shape[-1]),
            "shifts": lambda x, k: sum(y * k[tap] for tap, y in shifted(x, len(k), k.ndim - 1)),
        }
        forms = [
            ("torch:last", _torch_depthwise, torch.clone),
            ("torch:first", _torch_depthwise, _channels_first),
        ]
        args = sample(*shape), sample(*(size,) * rank, shape[-1])
        both_ways(table, f"{'x'.join([str(size)] * rank)} of {shape}", fns, args, forms)


def local():
    table = Table(f"7x7 neighbourhoods of {IMAGE}", *PEERS, "torch loop")
    x, subscripts = sample(*IMAGE), "bhwcij,bhwij->bhwc"
    fns = on_windows(subscripts, 7)
    fns["shifts"] = lambda x, w: sum(y * w[..., *tap, None] for tap, y in shifted(x, 7))
    forms = [("torch", partial(_torch_windows, subscripts), torch.clone)]
    both_ways(table, "a filter for each pixel", fns, (x, sample(*IMAGE[:3], 7, 7)), forms)
    fns = on_windows(subscripts := "bhwcij,bhwc->bhwij", 7)
    fns["shifts"] = lambda x, q: jnp.stack([(y * q).sum(-1) for _, y in shifted(x, 7)], -1).reshape(
        *IMAGE[:3], 7, 7
    )
    forms = [
        ("torch", partial(_torch_windows, subscripts), torch.clone),
        ("torch loop", _torch_taps, torch.clone),
    ]
    both_ways(table, "correlation", fns, (x, x[::-1]), forms)


def _masked_scores(k, q):
    position = jnp.arange(q.shape[1])
    return jnp.where(
        jnp.abs(position[:, None] - position) <= 128, jnp.einsum("bqc,bkc->bqk", q, k), 0
    )


def dense():
    table = Table("Work with contracted channels", "lax")
    fns = {"jaxshape": on_windows("bhwcij,ijco->bhwo", 3)["jaxshape"], "lax": convolve}
    both_ways(table, f"dense 3x3 of {IMAGE}", fns, (sample(*IMAGE), sample(3, 3, 96, 96) - 0.5))
    fns = {
        "jaxshape": on_windows("bhwcij,ijco->bhwo", 16, 16)["jaxshape"],
        "lax": lambda x, k: jnp.einsum("bhiwjc,ijco->bhwo", x.reshape(8, 14, 16, 14, 16, 3), k),
    }
    both_ways(
        table,
        "16x16 patches, beside jnp.einsum",
        fns,
        (sample(8, 224, 224, 3), sample(16, 16, 3, 384) - 0.5),
    )
    fns = {
        "jaxshape": partial(js.einsum, "bij,bjk->bik"),
        "lax": partial(jnp.einsum, "bij,bjk->bik"),
    }
    both_ways(table, "plain arrays, beside jnp.einsum", fns, (sample(8, 256, 256),) * 2)
    q, ours = sample(8, 4096, 64), on_windows("bnct,bnc->bnt", 257, axes=1)["jaxshape"]
    for case, make in (
        ("a band of 257 in (8, 4096, 64), beside dense", Jitted),
        ("its gradient", gradients),
    ):
        programs = {"jaxshape": make(ours, q, q), "lax": make(_masked_scores, q, q)}
        cells = 2 * q.nbytes + q.nbytes * 257 / 64
        table.row(
            case, race(programs, ["lax"]), f"scratch {programs['jaxshape'].scratch / cells:.1f}"
        )


def large():
    table = Table("Large windows", "lax")
    for shape, size in ((2, 56, 56, 32), 31), ((4, 50_000, 1), 4001):
        rank = len(shape) - 2
        subscripts = "bhwcij,ijc->bhwc" if rank == 2 else "bnct,tc->bnc"
        ours = on_windows(subscripts, size, axes=(1, 2)[:rank])["jaxshape"]
        fns = {"jaxshape": ours, "lax": lambda x, k: convolve(x, k[..., None, :], x.shape[-1])}
        both_ways(
            table, f"{size} of {shape}", fns, (sample(*shape), sample(*(size,) * rank, shape[-1]))
        )


def sweep():
    table = Table("Random work, beside building the windows", "built")
    for seed in range(*map(int, os.environ.get("SWEEP_SEEDS", "0:64").split(":"))):
        case, fns, shapes = draw_einsum(seed)
        both_ways(table, case, fns, [sample(*shape) for shape in shapes])
    table.close()
    print(f"\n{sum(ratio < 1 / 1.25 for ratio in table.ratios['built'])} are over 25% slower.")


TABLES = [depthwise, local, dense, large, sweep]
