"""Heat carried by a wind on a torus, and its gradient, split over eight devices and on one."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxshape as js

SIDE, STEPS = 256, 50
LAPLACIAN = np.array([[1, 4, 1], [4, -20, 4], [1, 4, 1]], np.float32) / 6


def step(heat, _):
    around = js.view(heat).unfold((0, 1), 3, padding="same", pad_mode="wrap")
    heat = heat + 0.2 * js.einsum("hwij,ij->hw", around, LAPLACIAN)
    return heat + 0.3 * jnp.tanh(js.roll(heat, 1, 1) - heat), None


@jax.jit
def simulate(start):
    """The final heat, and the gradient to the start of how strong its hot spots are."""

    def hot_spots(start):
        heat, _ = jax.lax.scan(step, start, length=STEPS)
        return (js.reduce_windows(heat, (0, 1), 8, 8, reduce="mean") ** 2).sum(), heat

    gradient, heat = jax.grad(hot_spots, has_aux=True)(start)
    return heat, gradient


def main():
    jax.config.update("jax_num_cpu_devices", 8)
    devices = jax.devices() if jax.device_count() >= 8 else jax.devices("cpu")
    start = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    mesh = jax.make_mesh((2, 4), ("rows", "columns"), devices=devices[:8])
    whole = simulate(jax.device_put(start, devices[0]))
    with jax.set_mesh(mesh):
        split = simulate(jax.device_put(start, jax.P("rows", "columns")))
    for name, one, eight in zip(("heat", "gradient"), whole, split, strict=True):
        shard = eight.addressable_shards[0].data.shape
        gap = np.abs(np.asarray(one) - np.asarray(eight)).max()
        print(f"{name}: 8 shards of {shard}, within {gap:.1e} of one device")
        if not gap < 1e-5:
            raise SystemExit("eight devices and one disagree")


if __name__ == "__main__":
    main()
