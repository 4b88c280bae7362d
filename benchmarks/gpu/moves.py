"""The ops that move cells, and `fold`."""

from functools import partial

import jax
import jax.numpy as jnp

import jaxshape as js
from benchmarks import cases, idioms, plain, view_cases
from benchmarks.gpu.case import INDEX, Case, all_wide, wide


def _unfold_and_fold(shape, axes, size, step):
    name = f"{size}, step {step}, of {shape}"
    unfold = partial(js.unfold, axis=axes, size=size, step=step)
    yield Case(f"unfold {name}", (shape,), unfold, all_wide(idioms.unfolds(axes, size, step)))
    fold = partial(js.fold, axis=axes, length=[shape[axis] for axis in axes], step=step)
    windows = js.shapes.unfold(shape, axes, size, step)
    yield Case(f"fold {name}", (windows,), fold, all_wide(plain.folds(shape, axes, size, step)))


def windows():
    for (batch, *rest), size, step in cases.WINDOWS:
        yield from _unfold_and_fold((8 * batch, *rest), (1,), size, step)
    yield from _unfold_and_fold((32, 64, 58, 58), (2, 3), 3, 1)
    yield from _unfold_and_fold((8, 3, 514, 514), (2, 3), 3, 1)
    yield from _unfold_and_fold((8, 16, 34, 34, 34), (2, 3, 4), 3, 1)
    yield from _unfold_and_fold((256, 3, 224, 224), (2, 3), 16, 16)


def unfold_sweep():
    for seed in range(40):
        drawn = cases.draw_unfolding(seed)
        forms = cases.unfolding_forms(drawn)
        shape = (16 * drawn.shape[0], *drawn.shape[1:])
        yield Case(f"unfold sweep {seed}", (shape,), forms.pop("jaxshape"), all_wide(forms))


def strides():
    for name, shape, steps, offset, op in cases.STRIDED:
        ours = partial(js.as_strided, shape=shape, strides=steps, offset=offset)
        yield Case(f"as_strided, {name}", ((64, 256, 256),), ours, {"op": wide(op)})
    for name, ours, theirs in cases.SLICES:
        yield Case(name, ((256, 1, 256, 256), INDEX), ours, {"jnp": theirs})


def rolls():
    for (first, *rest), axes in cases.ROLLS:
        shape = (4 * first, *rest)
        ours, theirs = partial(js.roll, axis=axes), partial(jnp.roll, axis=axes)
        name = f"roll on {axes} of {shape}"
        yield Case(name, (shape,), partial(ours, shift=3), {"jnp": partial(theirs, shift=3)})
        yield Case(f"{name}, traced", (shape, INDEX), ours, {"jnp": theirs})
    for shape in (16384, 1024), (256, 65536), (524288, 32):
        args = shape, jax.ShapeDtypeStruct(shape[:1], jnp.int32)
        ours = partial(js.roll_along_axis, axis=1)
        yield Case(f"roll_along_axis of {shape}", args, ours, {"jnp": jax.vmap(jnp.roll)})


def coordinates():
    indices = jax.ShapeDtypeStruct((2**24,), jnp.int32)
    for shape in (7, 11, 13, 17, 61), (300, 500, 7), (1080, 1920):
        rank = len(shape)
        for name, args, ours, theirs in [
            (
                f"unravel_index in {shape}",
                (indices,),
                partial(js.unravel_index, shape=shape, mode="clip"),
                lambda i, shape=shape: jnp.stack(jnp.unravel_index(i, shape)),
            ),
            (
                f"unravel_index in {rank} traced lengths",
                (indices, jax.ShapeDtypeStruct((rank,), jnp.int32)),
                partial(js.unravel_index, mode="clip"),
                lambda i, shape: jnp.stack(jnp.unravel_index(i, tuple(shape))),
            ),
            (
                f"ravel_multi_index in {shape}",
                (jax.ShapeDtypeStruct((rank, 2**24), jnp.int32),),
                partial(js.ravel_multi_index, shape=shape, mode="clip"),
                lambda c, shape=shape: jnp.ravel_multi_index(tuple(c), shape, mode="clip"),
            ),
        ]:
            yield Case(name, args, ours, {"jnp": theirs}, differentiable=False)


def views():
    shape = view_cases.BATCH, view_cases.N, view_cases.N
    for name, (view, reads, writes) in view_cases.CASES.items():

        def get(x, i, view=view):
            return view(x, i).get()

        def write(x, i, values, view=view):
            return view(x, i).set(values)

        shown = jax.eval_shape(get, jax.ShapeDtypeStruct(shape, jnp.float32), INDEX).shape
        for verb, args, ours, forms in [
            ("get", (shape, INDEX), get, reads),
            ("set", (shape, INDEX, shown), write, writes),
        ]:
            numbered = {f"idiom {k + 1}": fn for k, fn in enumerate(forms)}
            if (verb, name) == ("get", "slice"):  # an index out of range must give NaN
                numbered = {"fill": lambda x, i: x.at[:, i].get(mode="fill")}
            yield Case(f"view's {verb}, {name}", args, ours, numbered)


SUITES = [windows, unfold_sweep, strides, rolls, coordinates, views]
