"""Whisper's log-mel front end and convolution stem, for one clip. `check_models.py` runs it."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxshape as js

RATE, SAMPLES, FRAME, HOP = 16_000, 480_000, 400, 160
WINDOW = np.hanning(FRAME + 1)[None, :-1].astype(np.float32)


def mel_filters(bands):
    """Triangles of equal area on Slaney's scale: linear to 1 kHz, or 15 mel, then logarithmic."""
    slope = np.log(6.4) / 27
    mel = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / slope, bands + 2)
    corners = np.where(mel < 15, mel * 1000 / 15, 1000 * np.exp((mel - 15) * slope))
    hertz = np.fft.rfftfreq(FRAME, 1 / RATE)
    triangles = [
        np.interp(hertz, c, [0, 2 / (c[2] - c[0]), 0])
        for c in zip(corners, corners[1:], corners[2:], strict=False)
    ]
    return np.stack(triangles, 1).astype(np.float32)


def frames(sound):
    """One frame centred on each hop, but for the frame that starts at the very end."""
    return js.unfold(sound, 0, FRAME, HOP, padding=(FRAME // 2, FRAME // 2 - 1), pad_mode="reflect")


def log_mel(sound, bands):
    spectrum = jnp.fft.rfft(frames(sound) * WINDOW)
    mel = jnp.log10(jnp.maximum((spectrum.real**2 + spectrum.imag**2) @ mel_filters(bands), 1e-10))
    return (jnp.maximum(mel, mel.max() - 8) + 4) / 4


def convolve(x, kernel, step):
    """(time, channels) by a kernel of (outputs, channels, taps)."""
    return js.einsum("tck,ock->to", js.view(x).unfold(0, 3, step, padding=1), kernel)


def forward(weights, sound):
    """The features of 30 s of sound at 16 kHz, and what the stem makes of them."""
    x = features = log_mel(sound, weights["model.encoder.conv1.weight"].shape[1])
    for name, step in ("model.encoder.conv1", 1), ("model.encoder.conv2", 2):
        x = convolve(x, weights[f"{name}.weight"], step) + weights[f"{name}.bias"][None]
        x = jax.nn.gelu(x, approximate=False)
    return features, x
