"""The core ops, beside torch, plain JAX and a copy."""

import timeit
from functools import partial

import jax
import jax.numpy as jnp
import torch

import jaxshape as js
from benchmarks import cases, idioms
from benchmarks.harness import Jitted, Table, copy, gradient, race, sample
from benchmarks.torches import to_torch, torch_fold, torch_unfold


def unfold():
    table = Table("unfold", "torch", "plain", "copy")
    for shape, size, step in cases.WINDOWS:
        x = sample(*shape)
        fns = {"jaxshape": partial(js.unfold, axis=1, size=size, step=step)} | idioms.unfolds(
            [1], size, step
        )
        contenders = {name: Jitted(fn, x) for name, fn in fns.items()}
        contenders["torch"] = partial(torch_unfold, to_torch(x), [1], size, step)
        contenders["copy"] = copy(contenders["jaxshape"]())
        table.row(f"{shape}, {size}, {step}", race(contenders))
    table.close()


def fold():
    table = Table("The gradient of unfold, and fold", "fold", "torch", "plain", "read")
    for shape, size, step in cases.WINDOWS:
        x, w = sample(*shape), sample(*js.shapes.unfold(shape, 1, size, step))
        fns = {"jaxshape": partial(js.unfold, axis=1, size=size, step=step)} | idioms.unfolds(
            [1], size, step
        )
        contenders = {name: gradient(fn, x, w) for name, fn in fns.items()}
        contenders["fold"] = Jitted(partial(js.fold, axis=1, length=shape[1], step=step), w)
        contenders["plain:loop"] = Jitted(
            partial(idioms.fold_by_loop, length=shape[1], step=step), w
        )
        contenders["torch"] = partial(torch_fold, to_torch(w), shape, [1], size, step)
        contenders["read"] = Jitted(jnp.sum, w)
        table.row(f"{shape}, {size}, {step}", race(contenders))
    table.close()


def _both_ways(table, case, fns, x, *rest, extra=None):
    forward = {name: Jitted(fn, x, *rest) for name, fn in fns.items()}
    table.row(case, race(forward | (extra or {})))
    g = sample(*forward["jaxshape"]().shape)
    backward = {name: gradient(fn, x, g, *rest) for name, fn in fns.items()}
    table.row(f"{case}, gradient", race(backward | ({"copy": extra["copy"]} if extra else {})))


def as_strided():
    table = Table("as_strided, beside the op that its strides amount to", "op")
    x = sample(64, 256, 256)
    for case, shape, strides, offset, op in cases.STRIDED:
        ours = partial(js.as_strided, shape=shape, strides=strides, offset=offset)
        _both_ways(table, case, {"jaxshape": ours, "op": op}, x)
    table.close()


def roll():
    table = Table("roll", "torch", "jnp", "copy")
    for shape, axes in cases.ROLLS:
        x = sample(*shape)
        extra = {
            "torch": partial(torch.roll, to_torch(x), (3,) * len(axes or [0]), axes),
            "copy": copy(x),
        }
        fns = {"jaxshape": partial(js.roll, axis=axes), "jnp": partial(jnp.roll, axis=axes)}
        static = {name: partial(fn, shift=3) for name, fn in fns.items()}
        _both_ways(table, f"{shape}, axes {axes}", static, x, extra=extra)
        _both_ways(table, f"{shape}, axes {axes}, traced", fns, x, jnp.int32(3), extra=extra)
    table.close()


def unravel_index():
    table = Table("unravel_index of 2^20 indices", "jnp")
    for shape in (7, 11, 13, 17, 61), (300, 500, 7), (1080, 1920):
        indices = jnp.arange(2**20) % 1_000_000
        fns = {
            "jaxshape": js.unravel_index,
            "jnp": lambda i, shape: jnp.unravel_index(i, tuple(shape)),
        }
        table.row(
            shape,
            race({name: Jitted(partial(fn, shape=shape), indices) for name, fn in fns.items()}),
        )
        table.row(
            f"{shape}, traced",
            race({name: Jitted(fn, indices, jnp.array(shape)) for name, fn in fns.items()}),
        )
    table.close()


def slices():
    table = Table("Slices under jit", "jnp")
    x, i = sample(64, 1, 256, 256), jnp.int32(5)
    for case, ours, theirs in cases.SLICES:
        _both_ways(table, case, {"jaxshape": ours, "jnp": theirs}, x, i)
    table.close()


def exported():
    table = Table("Exported programs, whose time under plain jit is the peer's", "jit")
    for case, fn, x in [
        ("fold", partial(js.fold, axis=1, length=480000, step=160), sample(8, 2998, 400)),
        (
            "fold, 3x3",
            partial(js.fold, axis=(2, 3), length=56, padding=1),
            sample(8, 64, 56, 56, 3, 3),
        ),
        *(
            (name, partial(js.reduce_windows, axis=1, size=250, reduce=name), sample(8, 65536))
            for name in ("mean", "max", "var")
        ),
        (
            "pooling",
            partial(js.reduce_windows, axis=(1, 2), size=3, step=2, reduce="max"),
            sample(16, 112, 112, 32),
        ),
    ]:
        table.row(
            case,
            race(
                {
                    "jaxshape": Jitted(jax.export.export(jax.jit(fn))(x).call, x),
                    "jit": Jitted(fn, x),
                }
            ),
        )


def eager():
    table = Table("An eager call on a small array, beside the same program under a bare jit", "jit")
    x, i = sample(8, 1, 8), jnp.arange(8)
    for case, fn, arg in [
        ("unfold", lambda x: js.unfold(x, 2, 3, 2), x),
        ("unfold, 2-D", lambda x: js.unfold(x, (0, 2), (3, 3), padding="same"), x),
        ("fold", lambda x: js.fold(x, 1, 8), x),
        ("reduce_windows", lambda x: js.reduce_windows(x, 2, 3), x),
        ("diagonal", lambda x: js.diagonal(x, 0, 0, 2), x),
        ("as_strided", lambda x: js.as_strided(x, (3, 3), (2, 1)), x),
        ("select", lambda x: js.select(x, 0, 3), x),
        ("narrow", lambda x: js.narrow(x, 0, 3, 2), x),
        ("roll", lambda x: js.roll(x, 3, 0), x),
        ("roll, 2-D", lambda x: js.roll(x, (3, 1), (0, 2)), x),
        ("expand_dims", lambda x: js.expand_dims(x, (0, 2)), x),
        ("squeeze", lambda x: js.squeeze(x, 1), x),
        ("unravel_index", lambda i: js.unravel_index(i, (2, 4)), i),
        ("ravel_multi_index", lambda i: js.ravel_multi_index(i, (9,) * 8), i),
    ]:
        calls = {"jaxshape": partial(fn, arg), "jit": partial(jax.jit(fn), arg)}
        turns = [
            {name: timeit.timeit(call, number=300) / 300 for name, call in calls.items()}
            for _ in range(15)
        ]
        table.row(case, {name: min(turn[name] for turn in turns) for name in calls})
    table.close()


TABLES = [unfold, fold, as_strided, roll, unravel_index, slices, exported, eager]
