"""The core ops, beside torch, plain JAX and a copy."""

import operator
import timeit
from functools import partial

import jax
import jax.numpy as jnp

import jaxshape as js
from benchmarks import cases, idioms, torches
from benchmarks.harness import Jitted, Table, race, sample
from benchmarks.jobs import Input, Job, table_of_jobs, traced

SPEECH = cases.WINDOWS[0]  # the frames of a spectrogram


@table_of_jobs("unfold", "torch", "plain", "copy")
def unfold():
    for case in cases.WINDOWS:
        shape, size, step = case
        yield Job(
            f"unfold {size} by {step}",
            (Input(shape),),
            partial(js.unfold, axis=1, size=size, step=step),
            idioms.unfolds([1], size, step),
            {"torch": torches.Form(partial(torches.unfold, axes=[1], size=size, step=step))},
            has_gradient=False,  # which is the next table
            is_narrow_too=True,
            is_headline=case == SPEECH,
        )


def _fold(shape, size, step, **options):
    length = shape[1]

    def source(windows):
        return len(windows), *shape[1:]

    def pulled(unfold, windows):
        _, pull = jax.vjp(unfold, jnp.zeros(source(windows), windows.dtype))
        return pull(windows)[0]

    plain = {name: partial(pulled, fn) for name, fn in idioms.unfolds([1], size, step).items()}
    return Job(
        f"overlap-add {size} by {step}",
        (Input(js.shapes.unfold(shape, 1, size, step)),),
        partial(pulled, partial(js.unfold, axis=1, size=size, step=step)),
        plain | {"plain:loop": partial(idioms.fold_by_loop, length=length, step=step)},
        {"torch": torches.Form(lambda w: torches.fold(w, source(w), [1], size, step))},
        extras={"fold": partial(js.fold, axis=1, length=length, step=step), "read": jnp.sum},
        has_gradient=False,
        is_narrow_too=True,
        **options,
    )


@table_of_jobs("The gradient of unfold, and fold", "fold", "torch", "plain", "read")
def fold():
    for case in cases.WINDOWS:
        yield _fold(*case, is_headline=case == SPEECH)


@table_of_jobs("as_strided, beside the op that its strides amount to", "op")
def as_strided():
    def ours(strides, offset, op, x):
        return js.as_strided(x, jax.eval_shape(op, x).shape, strides, offset)

    def gathered(strides, offset, op, x):
        positions = jnp.indices(jax.eval_shape(op, x).shape, sparse=True)
        return x.ravel()[offset + sum(map(operator.mul, positions, strides))]

    for name, _, strides, offset, op in cases.STRIDED:
        yield Job(
            name,
            (Input((64, 256, 256)),),
            partial(ours, strides, offset, op),
            {"op": op},
            reference=partial(gathered, strides, offset, op),
        )


@table_of_jobs("roll", "torch", "jnp", "copy")
def roll():
    for shape, axes in cases.ROLLS:
        ours, theirs = partial(js.roll, axis=axes), partial(jnp.roll, axis=axes)
        shifts = (3,) * len(axes or [0])
        in_torch = {"torch": torches.Form(lambda x, *_, by=shifts, on=axes: x.roll(by, on or ()))}
        name, x = f"roll on axes {axes}", Input(shape)
        yield Job(name, (x,), partial(ours, shift=3), {"jnp": partial(theirs, shift=3)}, in_torch)
        yield Job(f"{name}, traced", (x, traced(3)), ours, {"jnp": theirs}, in_torch)


@table_of_jobs("unravel_index", "jnp")
def unravel_index():
    def theirs(indices, shape):
        return jnp.unravel_index(indices, tuple(shape))

    indices = Input((2**20,), lambda count: jnp.arange(count) % 1_000_000)
    job = partial(Job, has_gradient=False)
    for shape in (7, 11, 13, 17, 61), (300, 500, 7), (1080, 1920):
        ours, plain = partial(js.unravel_index, shape=shape), {"jnp": partial(theirs, shape=shape)}
        yield job(f"in {shape}", (indices,), ours, plain)
        yield job(
            f"in {shape}, traced", (indices, traced(shape)), js.unravel_index, {"jnp": theirs}
        )


@table_of_jobs("Slices under jit", "jnp")
def slices():
    for name, ours, theirs in cases.SLICES:
        yield Job(name, (Input((64, 1, 256, 256)), traced(5)), ours, {"jnp": theirs})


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
