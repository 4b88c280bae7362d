"""STFT of a WAV file, a low-pass filter, and the inverse STFT."""

import jax
import jax.numpy as jnp
import media
import numpy as np
import soundfile

import jaxshape as js

SIZE, HOP, CUTOFF_HZ = 512, 160, 1500
FRAMES = {"padding": SIZE // 2, "tail": "pad"}
WINDOW = np.hanning(SIZE + 1)[None, :-1].astype(np.float32)


def stft(sound):
    return jnp.fft.rfft(js.unfold(sound, 0, SIZE, HOP, **FRAMES) * WINDOW)


def istft(spectrum, length):
    """Least squares: each frame is weighted by the window, and the sum by its squares."""
    frames = jnp.fft.irfft(spectrum)
    squares = js.fold(jnp.broadcast_to(WINDOW**2, frames.shape), 0, length, HOP, **FRAMES)
    return js.fold(frames, 0, length, HOP, weights=WINDOW[0], **FRAMES) / squares


@jax.jit
def filtered(sound, keep):
    return istft(jnp.where(keep[None], stft(sound), 0), len(sound))


def main():
    args = media.arguments(__doc__, media.SPEECH, "stft.png")
    heard = args.out.with_name(f"{args.out.stem}-filtered.wav")
    media.check_apart(heard, args.path)
    sound, rate = media.read_sound(args.path)
    hertz = np.fft.rfftfreq(SIZE, 1 / rate)
    print(f"{args.path.name}: {len(sound) / rate:.1f} s at {rate} Hz")
    print(f"round trip error {jnp.abs(filtered(sound, hertz >= 0) - sound).max():.1e}")

    low = filtered(sound, hertz <= CUTOFF_HZ)
    before, after = (np.abs(stft(s)) ** 2 + 1e-20 for s in (sound, low))
    high = hertz > 1.2 * CUTOFF_HZ
    fall = 10 * np.log10(before[:, high].sum() / after[:, high].sum())
    print(f"energy above {1.2 * CUTOFF_HZ:.0f} Hz fell by {fall:.0f} dB")

    shown = (1 + np.log10(power / before.max()).T[::-1] / 8 for power in (before, after))
    media.save_panels(args.out, dict(zip(("before", "after"), shown, strict=True)))
    soundfile.write(heard, np.asarray(low), rate)
    print(f"saved {heard}")


if __name__ == "__main__":
    main()
