"""Arithmetic on views, beside the same line on built windows, in torch and in `torch.compile`."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp

from benchmarks import arithmetic_cases as cases
from benchmarks import idioms, torches
from benchmarks.harness import sample
from benchmarks.jobs import Input, Job, one_example_at_a_time, table_of_jobs, weights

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


@table_of_jobs("Arithmetic on windows", "built", "torch", "torch.compile")
def filters():
    yield _job("bilateral filter", cases.bilateral, 7, is_narrow_too=True, is_headline=True)
    yield _job("sum of absolute differences", cases.absolute_differences, 7, has_gradient=False)
    yield _job("dilation by a shaped element", cases.dilation, 7, has_gradient=False)
    yield _job("rank", cases.rank, 7, has_gradient=False)
    # Its built windows would take 441 times the images.
    yield replace(_job("bilateral filter", cases.bilateral, 21), plain={}, torch={})


TABLES = [filters]
