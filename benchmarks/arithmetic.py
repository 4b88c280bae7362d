"""Arithmetic on views, beside the same line on built windows, in torch and in `torch.compile`."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp

import jaxshape as js
from benchmarks import arithmetic_cases as cases
from benchmarks import idioms, torches
from benchmarks.harness import sample
from benchmarks.jobs import HostForm, Input, Job, one_example_at_a_time, table_of_jobs, weights

IMAGES = (4, 512, 512)


def _on_gathered(line, images, shape):
    def of_images(x):
        padded = jnp.pad(x, [(0, 0), *((size // 2, size // 2) for size in shape.shape)], "edge")
        return line(idioms.unfolds((1, 2), len(shape), 1)["plain:gather"](padded), x, shape)

    return one_example_at_a_time(of_images, images)


def _job(name, line, size, **options):
    """Any gradient is for the images."""
    shape = weights(size, size, make=lambda *lengths: 0.5 + sample(*lengths))
    eager = partial(torches.on_edged_windows, line)
    return Job(
        f"{name}, {size}x{size}",
        (Input(IMAGES), shape._replace(is_differentiated=False)),
        cases.on_view(line),
        plain={"built": cases.on_built(line)},
        torch={
            "torch": torches.Form(eager),
            "torch.compile": torches.Form(torches.compiled(eager)),
        },
        reference=partial(_on_gathered, line),
        **options,
    )


def _bilateral_by_opencv(images, shape):
    """It does less work: its window is a disk, and it looks its exponentials up in a table."""
    import cv2

    return [cv2.bilateralFilter(image, len(shape), 0.1, 2.0) for image in images]


@table_of_jobs("Arithmetic on windows", "built", "torch", "torch.compile", "opencv")
def filters():
    opencv = {"on_host": {"opencv": HostForm(_bilateral_by_opencv)}, "unchecked": ("opencv",)}
    yield _job(
        "bilateral filter", cases.bilateral, 7, is_narrow_too=True, is_headline=True, **opencv
    )
    yield _job("sum of absolute differences", cases.absolute_differences, 7, has_gradient=False)
    yield _job("dilation by a shaped element", cases.dilation, 7, has_gradient=False)
    yield _job("rank", cases.rank, 7, has_gradient=False)
    # Its built windows would take 441 times the images.
    yield replace(_job("bilateral filter", cases.bilateral, 21), plain={}, torch={})


SERIES, SIZE = (6, 50_000), 400


def _spelling(name, line, rolled, in_torch=None, arrays=1, **options):
    """`line` of the windows of some series, which `rolled` spells through `reduce_windows`."""

    def on(unfold, line):
        return lambda *series: line(*map(unfold, series))

    eager = on(lambda x: x.unfold(1, SIZE, 1), in_torch or line)
    built = on(partial(js.unfold, axis=1, size=SIZE), line)
    return Job(
        name,
        tuple(Input(SERIES, partial(_near_one, seed)) for seed in range(arrays)),
        on(lambda x: js.view(x).unfold(1, SIZE), line),
        plain={"built": built},
        torch={"torch.compile": torches.Form(torches.compiled(eager))},
        extras={"reduce_windows": partial(rolled, partial(js.reduce_windows, axis=1, size=SIZE))},
        reference=partial(one_example_at_a_time, built),
        **options,
    )


def _near_one(seed, *shape):
    """Numbers whose long products stay in range."""
    return 1 + (sample(*shape, seed=seed) - 0.5) / 16


@table_of_jobs("Lines that slide, on windows of 400", "reduce_windows", "torch.compile")
def spellings():
    forward_only = partial(_spelling, has_gradient=False)
    yield _spelling("(w**2).mean", lambda w: (w**2).mean(-1), lambda r, x: r(x**2, reduce="mean"))
    yield forward_only("(w > 1).sum", lambda w: (w > 1).sum(-1), lambda r, x: r(x > 1))
    yield _spelling("(a * b).sum", lambda a, b: (a * b).sum(-1), lambda r, x, y: r(x * y), arrays=2)
    yield _spelling(
        "abs(w).max",
        lambda w: abs(w).max(-1),
        lambda r, x: r(abs(x), reduce="max"),
        lambda w: abs(w).amax(-1),
        has_ties=True,
    )
    yield forward_only("w.argmax", lambda w: w.argmax(-1), lambda r, x: r(x, reduce="argmax"))
    yield _spelling("w.prod", lambda w: w.prod(-1), lambda r, x: r(x, reduce="prod"))
    yield _spelling(
        "w.mean(where=w > 1)",
        lambda w: w.mean(-1, where=w > 1),
        lambda r, x: r(x, reduce="mean", where=x > 1),
        lambda w: w.where(w > 1, 0).sum(-1) / (w > 1).sum(-1),
    )


TABLES = [filters, spellings]
