"""Find a patch in a noisy photo, then denoise the photo by gradient descent."""

import time

import jax
import jax.numpy as jnp
import media

import jaxshape as js

PATCH, NOISE, STEPS = 16, 0.1, 60


@jax.jit
def find(photo, patch):
    """The top left corner of the window that is most like `patch`. Both are grey."""
    windows = js.view(photo).unfold((0, 1), PATCH)  # built, they would be 256 times the photo
    squares = js.reduce_windows(photo**2, (0, 1), PATCH)
    distances = squares - 2 * js.einsum("hwij,ij->hw", windows, patch, precision="highest")
    return js.unravel_index(distances.argmin(), distances.shape)


def roughness(photo):
    """Total variation by `roll`, and the spread within each 3x3 patch by a view."""
    edges = sum((photo - js.roll(photo, 1, axis)) ** 2 for axis in (0, 1))
    patches = js.view(photo).unfold((0, 1), 3, padding="same", pad_mode="reflect")
    spread = patches.var((3, 4)) + (patches.mean((3, 4)) - photo) ** 2
    return sum(jnp.sqrt(squares.sum(-1) + 1e-3).sum() for squares in (edges, spread))


@jax.jit
def denoise(noisy):
    gradient = jax.grad(lambda photo: ((photo - noisy) ** 2).sum() / 2 + 0.075 * roughness(photo))
    return jax.lax.fori_loop(0, STEPS, lambda _, photo: photo - 0.06 * gradient(photo), noisy)


def main():
    args = media.arguments(__doc__, media.PHOTOS / "astronaut.png", "photo.png")
    clean = jnp.asarray(media.read_photo(args.path, smallest=PATCH))
    noisy = clean + NOISE * jax.random.normal(jax.random.key(0), clean.shape)
    print(f"{args.path.name}: {clean.shape[1]}x{clean.shape[0]}, on {jax.default_backend()}")

    grey = clean.mean(-1)
    contrast = js.reduce_windows(grey, (0, 1), PATCH, reduce="var")
    top, left = js.unravel_index(contrast.argmax(), contrast.shape).tolist()
    row, column = find(noisy.mean(-1), grey[top : top + PATCH, left : left + PATCH]).tolist()
    print(f"patch cut at {(top, left)}, found in the noisy photo at {(row, column)}")

    start = time.perf_counter()
    denoised = denoise(noisy).block_until_ready()
    print(f"{STEPS} gradient steps in {time.perf_counter() - start:.1f} s, compiling included")
    before, after = media.psnr(noisy, clean), media.psnr(denoised, clean)
    print(f"PSNR {before:.1f} dB before, {after:.1f} dB after")

    found = js.view(noisy).narrow(0, row, PATCH).narrow(1, column, PATCH)
    marked = found.apply(lambda pixels: pixels * jnp.array([[[0.3, 2.0, 0.3]]]))
    media.save_panels(args.out, {"before, with the patch in green": marked, "after": denoised})


if __name__ == "__main__":
    main()
