"""Compare `convnext.py`, `whisper.py` and `swin.py` with transformers."""

import argparse
import functools
import tempfile
from pathlib import Path

import convnext
import jax
import media
import numpy as np
import pretrained
import swin
import torch
import transformers
import whisper


def agrees(what, ours, theirs, limit):
    gap = np.abs(np.asarray(ours) - np.asarray(theirs)).max()
    print(f"{what}: within {gap:.1e} of transformers; the limit is {limit:.0e}")
    return gap <= limit


def check_whisper(folder, speech):
    clips, weights = pretrained.clips(speech), pretrained.weights(folder, "model.encoder.conv")
    features, stem = jax.jit(jax.vmap(whisper.forward, (None, 0)))(weights, clips)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    x = extractor(list(clips), sampling_rate=whisper.RATE, return_tensors="pt").input_features
    yield agrees("Whisper, log-mel", features, x.mT, 1e-4)
    encoder = transformers.WhisperModel.from_pretrained(folder, dtype=torch.float32).encoder
    for layer in encoder.conv1, encoder.conv2:
        x = torch.nn.functional.gelu(layer(x))
    yield agrees("Whisper, stem", stem, x.mT, 1e-4)


def check_swin(folder, photo):
    config, weights = pretrained.settings(folder), pretrained.weights(folder)
    forward = jax.jit(jax.vmap(functools.partial(swin.forward, config), (None, 0)))
    for size in (224, 224), (250, 333):
        images = pretrained.images(folder, size, photo)
        logits = forward(weights, images)
        # A fresh model for each size: a layer that once met a small map never shifts again.
        model = transformers.SwinForImageClassification.from_pretrained(folder)
        theirs = model(torch.from_numpy(images).permute(0, 3, 1, 2)).logits
        label = config["id2label"][str(logits[0].argmax())]
        yield agrees(f"Swin at {size[0]}x{size[1]} sees '{label}'", logits, theirs, 1e-3)


def random_convnext(folder):
    """Save a ConvNeXt-T in which every weight matters."""
    torch.manual_seed(0)
    config = transformers.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
    model = transformers.ConvNextForImageClassification(config)
    for weights in model.parameters():
        weights.data += 0.02 * torch.randn_like(weights)
    model.save_pretrained(folder)
    return folder


def check_convnext(folder):
    forward = functools.partial(
        convnext.forward, pretrained.settings(folder), pretrained.weights(folder)
    )
    model = transformers.ConvNextForImageClassification.from_pretrained(folder)
    images = np.random.default_rng(0).normal(size=(2, 224, 250, 3)).astype(np.float32)
    logits, pull = jax.vjp(jax.jit(forward), images)
    with torch.enable_grad():
        given = torch.from_numpy(images).requires_grad_()
        theirs = model(given.permute(0, 3, 1, 2)).logits
        theirs.backward(theirs.detach())
    yield agrees("ConvNeXt, logits", logits, theirs.detach(), 1e-3)
    yield agrees("ConvNeXt, gradient", pull(logits)[0], given.grad, 1e-3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whisper", default=pretrained.WHISPER, help="a model's name, or a folder")
    parser.add_argument("--swin", default=pretrained.SWIN, help="a model's name, or a folder")
    parser.add_argument("--convnext", help="a model's name, or a folder; default: random weights")
    parser.add_argument("--speech", type=Path, default=media.SPEECH)
    parser.add_argument("--photo", type=Path, default=media.PHOTOS / "chelsea.png")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with (
        torch.no_grad(),
        jax.default_matmul_precision("highest"),
        tempfile.TemporaryDirectory() as new,
    ):
        given = args.convnext or random_convnext(new)
        results = [
            *check_convnext(pretrained.folder(given, ["config.json", "model.safetensors"])),
            *check_whisper(pretrained.folder(args.whisper), args.speech),
            *check_swin(pretrained.folder(args.swin), args.photo),
        ]
    if not all(results):
        raise SystemExit("a model disagrees with transformers")


if __name__ == "__main__":
    main()
