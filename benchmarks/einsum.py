"""Computing on views, beside `lax.conv`, built windows, hand-written shifts and torch."""

import os
from functools import partial

import jax.numpy as jnp

import jaxshape as js
from benchmarks import torches
from benchmarks.cases import draw_einsum, on_windows
from benchmarks.harness import Jitted, Table, gradients, race, sample
from benchmarks.idioms import convolve, shifted
from benchmarks.jobs import Input, Job, centred, table_of_jobs, weights

IMAGE = (2, 56, 56, 96)
PEERS = "lax", "built", "shifts", "torch"

# Sums of many products differ more between two forms. Models run them all in bfloat16.
_job = partial(Job, tolerance=1e-2, is_narrow_too=True)


def _depthwise_by_lax(x, kernel):
    return convolve(x, kernel[..., None, :], x.shape[-1])


def _depthwise_by_shifts(x, kernel):
    return sum(y * kernel[tap] for tap, y in shifted(x, len(kernel), kernel.ndim - 1))


def _depthwise(shape, size, **options):
    rank = len(shape) - 2
    subscripts = "bhwcij,ijc->bhwc" if rank == 2 else "bnct,tc->bnc"
    forms = on_windows(subscripts, size, axes=(1, 2)[:rank])
    plain = {"lax": _depthwise_by_lax}
    if size**rank <= 49:  # larger windows take too long to compile, or too much memory
        plain |= {"built": forms["built"], "shifts": _depthwise_by_shifts}
    return _job(
        "depthwise " + "x".join([str(size)] * rank),
        (Input(shape), weights(*(size,) * rank, shape[-1])),
        forms["jaxshape"],
        plain,
        torch={
            "torch:last": torches.Form(torches.depthwise),
            "torch:first": torches.Form(torches.depthwise, torches.channels_first),
        },
        **options,
    )


@table_of_jobs("Depthwise convolution", *PEERS)
def depthwise():
    yield _depthwise(IMAGE, 7, is_headline=True)
    yield _depthwise(IMAGE, 3)
    yield _depthwise((8, 1024, 256), 31)


def _filtered_by_shifts(x, filters):
    return sum(y * filters[..., *tap, None] for tap, y in shifted(x, 7))


def _correlation_by_shifts(x, query):
    taps = [(y * query).sum(-1) for _, y in shifted(x, 7)]
    return jnp.stack(taps, -1).reshape(*x.shape[:3], 7, 7)


def _neighbourhoods(name, subscripts, other, by_shifts, in_torch=None, **options):
    forms = on_windows(subscripts, 7)
    by_einsum = torches.Form(partial(torches.einsum_of_windows, subscripts, 7))
    return _job(
        name,
        (Input(IMAGE), other),
        forms["jaxshape"],
        plain={"shifts": by_shifts, "built": forms["built"]},
        torch={"torch": by_einsum} | (in_torch or {}),
        **options,
    )


@table_of_jobs("7x7 neighbourhoods", *PEERS, "torch loop")
def local():
    filters = Input((*IMAGE[:3], 7, 7))
    yield _neighbourhoods(
        "a filter for each pixel",
        "bhwcij,bhwij->bhwc",
        filters,
        _filtered_by_shifts,
        is_headline=True,
    )
    query = Input(IMAGE, partial(sample, seed=2))
    by_taps = {"torch loop": torches.Form(partial(torches.correlation_by_taps, 7))}
    yield _neighbourhoods(
        "correlation", "bhwcij,bhwc->bhwij", query, _correlation_by_shifts, by_taps
    )


def _patches_by_reshape(x, kernel):
    return jnp.einsum("bhiwjc,ijco->bhwo", x.reshape(-1, 14, 16, 14, 16, 3), kernel)


@table_of_jobs("Work with contracted channels", "lax")
def dense():
    yield _job(
        "dense 3x3",
        (Input(IMAGE), weights(3, 3, 96, 96, make=centred)),
        on_windows("bhwcij,ijco->bhwo", 3)["jaxshape"],
        {"lax": convolve},
    )
    yield _job(
        "16x16 patches, beside jnp.einsum",
        (Input((8, 224, 224, 3)), weights(16, 16, 3, 384, make=centred)),
        on_windows("bhwcij,ijco->bhwo", 16, 16)["jaxshape"],
        {"lax": _patches_by_reshape},
    )
    yield _job(
        "plain arrays, beside jnp.einsum",
        (Input((8, 256, 256)),) * 2,
        partial(js.einsum, "bij,bjk->bik"),
        {"lax": partial(jnp.einsum, "bij,bjk->bik")},
    )


def _masked_scores(key, query):
    position = jnp.arange(query.shape[1])
    is_near = jnp.abs(position[:, None] - position) <= 128
    return jnp.where(is_near, jnp.einsum("bqc,bkc->bqk", query, key), 0)


def band():
    """Dense attention has a score for every pair, so the two results do not compare."""
    table = Table("A band of 257 in (8, 4096, 64), beside dense", "lax")
    query, ours = sample(8, 4096, 64), on_windows("bnct,bnc->bnt", 257, axes=1)["jaxshape"]
    nbytes = 2 * query.nbytes + query.nbytes * 257 / 64
    for case, make in ("scores", Jitted), ("their gradient", gradients):
        programs = {"jaxshape": make(ours, query, query), "lax": make(_masked_scores, query, query)}
        notes = f"scratch {programs['jaxshape'].scratch / nbytes:.1f}"
        table.row(case, race(programs, ["lax"]), notes)


@table_of_jobs("Large windows", "lax")
def large():
    yield _depthwise((2, 56, 56, 32), 31)
    yield _depthwise((4, 50_000, 1), 4001)


@table_of_jobs("Random work, beside building the windows", "built")
def _random():
    for seed in range(*map(int, os.environ.get("SWEEP_SEEDS", "0:64").split(":"))):
        name, forms, shapes = draw_einsum(seed)
        yield _job(name, tuple(map(Input, shapes)), forms["jaxshape"], {"built": forms["built"]})


def sweep():
    ratios = _random().ratios["built"]
    print(f"\n{sum(ratio < 1 / 1.25 for ratio in ratios)} are over 25% slower.")


TABLES = [depthwise, local, dense, band, large, sweep]
