"""Pooling, mapping and per-row rolls."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

import jaxshape as js
from benchmarks import cases
from benchmarks.harness import Jitted, Table, gradient, race, sample
from benchmarks.jobs import Input, Job, table_of_jobs


def _reduce_window(x, reduce, window, strides):
    if reduce == "max":
        return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, "VALID")
    return lax.reduce_window(x, 0.0, lax.add, window, strides, "VALID") / math.prod(window)


def _with_gradient(fn, x, cotangent):
    y, pull = jax.vjp(fn, x)
    return y, *pull(cotangent)


@table_of_jobs("Strided and N-d reductions, beside lax.reduce_window", "lax")
def pooling():
    for shape, axes, size, step in cases.POOLS:
        window, strides = (
            tuple(n if a in axes else 1 for a in range(len(shape))) for n in (size, step)
        )
        for reduce in "mean", "max":
            ours = partial(js.reduce_windows, axis=axes, size=size, step=step, reduce=reduce)
            theirs = partial(_reduce_window, reduce=reduce, window=window, strides=strides)
            name, x = f"{reduce} of {size} by {step}", Input(shape)
            yield Job(name, (x,), ours, {"lax": theirs}, has_ties=reduce == "max")
            if reduce == "mean":
                yield Job(
                    f"{name}, value and gradient",
                    (x, Input(js.shapes.reduce_windows(shape, axes, size, step))),
                    partial(_with_gradient, ours),
                    extras={"lax": partial(_with_gradient, theirs)},
                    has_gradient=False,
                )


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


@table_of_jobs("roll_along_axis, beside vmap(jnp.roll)", "jnp")
def roll_along_axis():
    for shape in (4096, 1024), (64, 65536), (65536, 32):
        shifts = Input(shape[:1], lambda rows: 7 * jnp.arange(rows), is_differentiated=False)
        ours = partial(js.roll_along_axis, axis=1)
        yield Job("roll_along_axis", (Input(shape), shifts), ours, {"jnp": jax.vmap(jnp.roll)})


TABLES = [pooling, fold_means, scaling, roll_along_axis]
