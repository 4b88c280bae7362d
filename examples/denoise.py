"""Denoise a photo by a bilateral filter and by non-local means, and check both against SciPy."""

import time

import jax
import jax.numpy as jnp
import media
import numpy as np
from scipy import ndimage

import jaxshape as js

NOISE = 0.08
SIZE, SPACE_SIGMA, VALUE_SIGMA = 7, 1.5, 2.5 * NOISE  # of the bilateral filter
SEARCH, PATCH, STRENGTH = 11, 5, 0.6 * NOISE  # of non-local means
MIRRORED = {"padding": "same", "pad_mode": "reflect"}
CHECKED = 96  # SciPy is slow, so it checks a corner of this size

OFFSETS = np.arange(SIZE) - SIZE // 2
BELL = np.exp(-(OFFSETS[:, None] ** 2 + OFFSETS**2) / (2 * SPACE_SIGMA**2)).astype(np.float32)


@jax.jit
def bilateral(photo):
    """A mean of each pixel's neighbours, weighted by how near they are, and how alike."""
    w = js.view(photo).unfold((0, 1), SIZE, **MIRRORED)  # (height, width, 3, SIZE, SIZE)
    k = BELL * (-((w - photo[..., None, None]) ** 2) / (2 * VALUE_SIGMA**2)).map(jnp.exp)
    return (k * w).sum((3, 4)) / k.sum((3, 4))


@jax.jit
def non_local_means(photo):
    """A mean of each pixel's neighbours, weighted by how alike the patches around them are."""
    near = js.view(photo).unfold((0, 1), SEARCH, **MIRRORED)

    # The distances are a reduction, and so are stored. A loop keeps those of one row of offsets.
    def add_row(row, sums):
        shifted = near.select(3, row, mode="clip")  # (height, width, 3, SEARCH)
        squares = ((shifted - photo[..., None]) ** 2).mean(2, keepdims=True)
        distances = js.reduce_windows(squares, (0, 1), PATCH, reduce="mean", **MIRRORED)
        k = jnp.exp(-jnp.maximum(distances - 2 * NOISE**2, 0) / STRENGTH**2)
        return sums[0] + (k * shifted).sum(3), sums[1] + k.sum(3)

    zeros = jnp.zeros_like(photo), jnp.zeros_like(photo[..., :1])
    total, weight = jax.lax.fori_loop(0, SEARCH, add_row, zeros)
    return total / weight


def scipy_bilateral(photo):
    def of_window(cells):
        k = BELL.ravel() * np.exp(-((cells - cells[SIZE**2 // 2]) ** 2) / (2 * VALUE_SIGMA**2))
        return k @ cells / k.sum()

    return ndimage.generic_filter(photo, of_window, (SIZE, SIZE, 1), mode="mirror")


def scipy_non_local_means(photo):
    total, weight = 0, 0
    for offset in np.ndindex(SEARCH, SEARCH):
        shift = (*(SEARCH // 2 - np.array(offset)), 0)
        shifted = ndimage.shift(photo, shift, order=0, mode="mirror")
        squares = ((shifted - photo) ** 2).mean(2, keepdims=True)
        distances = ndimage.uniform_filter(squares, (PATCH, PATCH, 1), mode="mirror")
        k = np.exp(-np.maximum(distances - 2 * NOISE**2, 0) / STRENGTH**2)
        total, weight = total + k * shifted, weight + k
    return total / weight


FILTERS = {
    "bilateral filter": (bilateral, scipy_bilateral),
    "non-local means": (non_local_means, scipy_non_local_means),
}


def main():
    args = media.arguments(__doc__, media.PHOTOS / "astronaut.png", "denoise.png")
    clean = jnp.asarray(media.read_photo(args.path, smallest=SEARCH))
    noisy = clean + NOISE * jax.random.normal(jax.random.key(0), clean.shape)
    corner = noisy[:CHECKED, :CHECKED]
    print(f"{args.path.name}: {clean.shape[1]}x{clean.shape[0]}, on {jax.default_backend()}")

    panels = {f"noisy, {media.psnr(noisy, clean):.1f} dB": noisy}
    print(*panels)
    for name, (ours, theirs) in FILTERS.items():
        ours(noisy).block_until_ready()  # which compiles it
        start = time.perf_counter()
        denoised = ours(noisy).block_until_ready()
        milliseconds = 1e3 * (time.perf_counter() - start)
        error = np.abs(ours(corner) - theirs(np.asarray(corner, float))).max()
        title = f"{name}, {media.psnr(denoised, clean):.1f} dB"
        print(f"{title} in {milliseconds:.0f} ms; within {error:.0e} of SciPy")
        if not error < 1e-4:
            raise SystemExit(f"the {name} does not match SciPy")
        panels[title] = denoised
    media.save_panels(args.out, panels)


if __name__ == "__main__":
    main()
