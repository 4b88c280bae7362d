"""The example models, beside the same models with plain JAX in the place of jaxshape."""

import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import check_models
import convnext
import jax
import jax.numpy as jnp
import numpy as np
import pretrained
import swin
import torch
import transformers
import whisper
from jax import lax

from benchmarks.harness import Jitted, Table, race, sample
from benchmarks.torches import to_torch


def _frames(sound):
    padded = jnp.pad(sound, whisper.FRAME // 2, "reflect")
    starts = jnp.arange(0, len(sound), whisper.HOP)
    return jax.vmap(lambda i: lax.dynamic_slice_in_dim(padded, i, whisper.FRAME))(starts)


def _convolve(x, kernel, step):
    numbers = "NWC", "OIW", "NWC"
    return lax.conv_general_dilated(x[None], kernel, (step,), [(1, 1)], dimension_numbers=numbers)[
        0
    ]


def _partition(x, size, shift=0):
    x = jnp.pad(x, [(0, -x.shape[0] % size), (0, -x.shape[1] % size), (0, 0)])
    x = jnp.roll(x, -shift, (0, 1)) if shift else x
    return x.reshape(x.shape[0] // size, size, x.shape[1] // size, size, -1).swapaxes(1, 2)


def _reassemble(squares, shape, shift):
    rows, columns, size = squares.shape[:3]
    x = squares.swapaxes(1, 2).reshape(rows * size, columns * size, -1)
    return (jnp.roll(x, shift, (0, 1)) if shift else x)[: shape[0], : shape[1]]


def _relative_bias(table, size):
    place = np.indices((size, size)).reshape(2, -1)
    rows, columns = place[:, :, None] - place[:, None] + size - 1
    return table[rows * (2 * size - 1) + columns].transpose(2, 0, 1)


def _compare(table, case, module, plain, forward, *args, in_torch=None):
    """`in_torch` has torch's contenders for "forward" and for "gradient"."""

    def loss(weights, x):
        return (forward(weights, x) ** 2).mean()

    def gradients(weights, x):
        to_weights, to_input = jax.grad(loss, (0, 1))(weights, x)
        return jnp.stack([jnp.abs(g).mean() for g in (to_input, *to_weights.values())])

    for way, fn in ("forward", forward), ("gradient", gradients):
        ours = Jitted(partial(fn), *args)
        with mock.patch.multiple(module, **plain):
            theirs = Jitted(partial(fn), *args)
        notes = (
            f"compiles in {ours.compile_seconds:.1f} s, against {theirs.compile_seconds:.1f}; "
            f"{ours.scratch / 2**20:.0f} MiB of scratch, against {theirs.scratch / 2**20:.0f}"
        )
        torches = in_torch[way] if in_torch else {}
        # torch returns the whole gradients, which do not compare with their means.
        unchecked = torches if way == "gradient" else ()
        times = race({"jaxshape": ours, "plain": theirs} | torches, unchecked)
        table.row(f"{case}, {way}", times, notes)


def _depthwise(x, kernel):
    numbers = "NHWC", "OIHW", "NHWC"
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers, x.shape[-1])


def _patches(x, kernel):
    numbers = "NHWC", "OIHW", "NHWC"
    return lax.conv_general_dilated(x, kernel, kernel.shape[2:], "VALID", dimension_numbers=numbers)


def _by_transformers(model, images):
    """Its forward pass and its gradient, in each of torch's two layouts."""
    given = to_torch(images).permute(0, 3, 1, 2)
    layouts = {"torch:last": given, "torch:first": given.contiguous()}

    @torch.inference_mode()
    def forward(x):
        return model(x).logits

    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((model(x).logits ** 2).mean(), [x, *model.parameters()])

    return {
        fn.__name__: {name: partial(fn, x) for name, x in layouts.items()}
        for fn in (forward, gradient)
    }


def convnext_tiny():
    table = Table("ConvNeXt-T on a batch of two at 224x224", "plain", "torch")
    images = sample(2, 224, 224, 3)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(check_models.random_convnext(folder))
        config, weights = pretrained.settings(path), pretrained.weights(path)
        model = transformers.ConvNextForImageClassification.from_pretrained(path)
    _compare(
        table,
        "ConvNeXt-T",
        convnext,
        {"depthwise": _depthwise, "patches": _patches},
        partial(convnext.forward, config),
        weights,
        images,
        in_torch=_by_transformers(model, images),
    )


def models():
    table = Table("Models, on a batch of two", "plain")
    weights = pretrained.weights(pretrained.folder(pretrained.WHISPER), "model.encoder.conv")
    plain = {"frames": _frames, "convolve": _convolve}
    _compare(
        table,
        "Whisper",
        whisper,
        plain,
        jax.vmap(lambda w, x: whisper.forward(w, x)[1], (None, 0)),
        weights,
        jnp.asarray(pretrained.clips()),
    )
    folder = pretrained.folder(pretrained.SWIN)
    forward, weights = (
        jax.vmap(partial(swin.forward, pretrained.settings(folder)), (None, 0)),
        pretrained.weights(folder),
    )
    plain = {"partition": _partition, "reassemble": _reassemble, "relative_bias": _relative_bias}
    for size in (224, 224), (250, 333):
        _compare(
            table,
            f"Swin at {size}",
            swin,
            plain,
            forward,
            weights,
            jnp.asarray(pretrained.images(folder, size)),
        )


TABLES = [convnext_tiny, models]
