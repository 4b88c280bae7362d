"""Weights from Hugging Face or from a folder, and real inputs to go with them."""

import json
from pathlib import Path

import huggingface_hub
import jax.numpy as jnp
import media
import numpy as np
import safetensors.numpy
import scipy.signal
import skimage.transform
import whisper

WHISPER, SWIN = "openai/whisper-tiny", "microsoft/swin-tiny-patch4-window7-224"
FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]
LANGUAGE_FILES = ["config.json", "tokenizer.json", "model.safetensors"]


def folder(model, files=FILES):
    """`model` if it is a folder, and otherwise the download of the model of that name."""
    try:
        local = Path(model).is_dir()
        path = Path(
            model if local else huggingface_hub.snapshot_download(model, allow_patterns=files)
        )
    except (OSError, ValueError) as error:
        raise SystemExit(f"{model} is no folder, and cannot be downloaded: {error}") from None
    if missing := [name for name in files if not (path / name).exists()]:
        raise SystemExit(f"{model} has no {', '.join(missing)}")
    return path


def settings(path, name="config"):
    return json.loads((path / f"{name}.json").read_text())


def weights(path, prefix=""):
    arrays = safetensors.numpy.load_file(path / "model.safetensors")
    return {
        name: jnp.asarray(array, jnp.float32)
        for name, array in arrays.items()
        if name.startswith(prefix) and array.dtype.kind != "i"
    }


def clips(path=media.SPEECH):
    """A batch of two for Whisper: the sound, and its second half, each padded or cut to 30 s."""
    sound, rate = media.read_sound(path)
    sound = scipy.signal.resample_poly(sound, whisper.RATE, rate)
    return np.stack(
        [
            np.pad(s, (0, whisper.SAMPLES))[: whisper.SAMPLES]
            for s in (sound, sound[len(sound) // 2 :])
        ]
    )


def images(model, size, path=media.PHOTOS / "chelsea.png"):
    """A batch of two for the Swin in the folder `model`: the photo, and its mirror image."""
    scale = settings(model, "preprocessor_config")
    photo = (skimage.transform.resize(media.read_photo(path), size) - scale["image_mean"]) / scale[
        "image_std"
    ]
    return np.stack([photo, photo[:, ::-1]]).astype(np.float32)
