"""Check the default back end, then time every op and gradient there beside plain JAX and a copy.

It needs only jax, numpy, pytest and chex. The table is saved for pasting into a report.
"""

import argparse
import contextlib
import io
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax

import jaxshape as js
from benchmarks import idioms
from benchmarks.harness import Jitted, Table, copy, gradient, race, sample

TESTS = [
    "tests/test_conformance.py",
    "tests/test_transforms.py::TestVariants",
    "tests/test_transforms.py::test_a_computed_input",
    "tests/test_transforms.py::test_vmap",
    "tests/test_dtypes.py::test_values_move_bit_for_bit",
    "tests/test_dtypes.py::test_a_special_cotangent_reaches_only_its_source",
    "tests/test_exactness.py::test_the_mean_of_equal_cells_is_their_value",
    "tests/test_exactness.py::test_means_of_whole_numbers_are_correctly_rounded",
]
frames = idioms.unfolds([1], 64, 16)["plain:gather"]


def _slide(x, start, op):
    return lax.reduce_window(x, start, op, (1, 64), (1, 1), "VALID")


def _windows(x):
    return js.view(x).unfold((1, 2), 7, padding="same")


def _convolve(x, kernel, groups=1):
    numbers = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers, groups)


def _overlap_add(w):
    cells = 16 * jnp.arange(w.shape[1])[:, None] + jnp.arange(64)
    return jnp.zeros((len(w), 16 * w.shape[1] + 48)).at[:, cells].add(w)


def _blend(x):
    return _overlap_add(jnp.tanh(frames(x))) / _overlap_add(jnp.ones_like(frames(x[:1])))


def cases(batch):
    """Each op's name, its input, and the work in jaxshape and in plain JAX. `i` is traced."""
    rows, image, cube = sample(batch, 16384), sample(batch, 32, 32, 64), sample(batch, 128, 128)
    taps, dense, n = sample(7, 7, 64), sample(7, 7, 64, 16) - 0.5, jnp.arange(128)
    shape, indices = (30, 50, 70), (1e5 * rows).astype(int)

    def rolling(reduce, size=64, step=1):
        return lambda x, i: js.reduce_windows(x, 1, size, step, reduce=reduce)

    def built(x):
        return js.unfold(x, (1, 2), 7, padding="same")

    return [
        ("unfold", rows, lambda x, i: js.unfold(x, 1, 64, 16), lambda x, i: frames(x)),
        ("fold", frames(rows), lambda w, i: js.fold(w, 1, 16384, 16), lambda w, i: _overlap_add(w)),
        ("rolling mean", rows, rolling("mean"), lambda x, i: _slide(x, 0.0, lax.add) / 64),
        ("rolling max", rows, rolling("max"), lambda x, i: _slide(x, -jnp.inf, lax.max)),
        ("rolling var", rows, rolling("var", 64, 16), lambda x, i: frames(x).var(-1)),
        (
            "rolling median",
            rows,
            rolling("median", 9),
            lambda x, i: jnp.median(js.unfold(x, 1, 9), -1),
        ),
        (
            "depthwise einsum",
            image,
            lambda x, i: js.einsum("bhwcij,ijc->bhwc", _windows(x), taps),
            lambda x, i: _convolve(x, taps[:, :, None], 64),
        ),
        (
            "dense einsum",
            image,
            lambda x, i: js.einsum("bhwcij,ijco->bhwo", _windows(x), dense),
            lambda x, i: _convolve(x, dense),
        ),
        (
            "correlation",
            image,
            lambda x, i: js.einsum("bhwcij,bhwc->bhwij", _windows(x), x),
            lambda x, i: jnp.einsum("bhwcij,bhwc->bhwij", built(x), x),
        ),
        (
            "add_einsum",
            image,
            lambda x, i: _windows(x).add_einsum("bhwc,ijc->bhwcij", x, taps),
            lambda x, i: x + _convolve(x, taps[::-1, ::-1, None], 64),
        ),
        (
            "map_windows",
            rows,
            lambda x, i: js.map_windows(lambda w: jnp.tanh(w).sum(1), x, 1, 64, 16),
            lambda x, i: jnp.tanh(frames(x)).sum(2).T,
        ),
        (
            "map_tiles",
            rows,
            lambda x, i: js.map_tiles(jnp.tanh, x, 1, 64, 16, batch_size=256),
            lambda x, i: _blend(x),
        ),
        ("roll", rows, lambda x, i: js.roll(x, i, 1), lambda x, i: jnp.roll(x, i, 1)),
        (
            "roll_along_axis",
            rows,
            lambda x, i: js.roll_along_axis(x, i * n[:batch], 1),
            lambda x, i: jax.vmap(jnp.roll)(x, i * n[:batch]),
        ),
        ("select", cube, lambda x, i: js.select(x, 1, i, mode="clip"), lambda x, i: x[:, i]),
        (
            "narrow",
            cube,
            lambda x, i: js.narrow(x, 1, i, 99, mode="clip"),
            lambda x, i: lax.dynamic_slice_in_dim(x, i, 99, 1),
        ),
        (
            "diagonal",
            cube,
            lambda x, i: js.diagonal(x, 1, 1, 2),
            lambda x, i: jnp.diagonal(x, 1, 1, 2),
        ),
        (
            "as_strided",
            cube,
            lambda x, i: js.as_strided(x, x.shape, (16384, 1, 128)),
            lambda x, i: x.mT,
        ),
        (
            "view set",
            cube,
            lambda x, i: js.view(x).diagonal(0, 1, 2).set(0),
            lambda x, i: x.at[:, n, n].set(0),
        ),
        (
            "expand_dims, squeeze",
            cube,
            lambda x, i: js.squeeze(js.expand_dims(x, (0, 2)), 0),
            lambda x, i: x[:, None],
        ),
        (
            "unravel_index",
            indices,
            lambda x, i: js.unravel_index(x, shape, mode="clip"),
            lambda x, i: jnp.stack(jnp.unravel_index(x, shape)),
        ),
        (
            "ravel_multi_index",
            jnp.stack([indices % 30] * 3),
            lambda x, i: js.ravel_multi_index(x, shape, mode="clip"),
            lambda x, i: jnp.ravel_multi_index(tuple(x), shape, mode="clip"),
        ),
    ]


def time_all(batch):
    table, i = Table("A peer's time over jaxshape's", "plain", "copy"), jnp.int32(5)
    for name, x, ours, plain in cases(batch):
        fns = {"jaxshape": ours, "plain": plain}
        forward = {who: Jitted(fn, x, i) for who, fn in fns.items()}
        out = forward["jaxshape"]()
        table.row(name, race(forward | {"copy": copy(out)}, rounds=3, tolerance=2e-2))
        if jnp.issubdtype(x.dtype, jnp.floating):
            backward = {who: gradient(fn, x, out, i) for who, fn in fns.items()}
            # Libraries differ in which of equal cells gets the gradient.
            unchecked = ["plain"] * name.endswith(("max", "median"))
            table.row("its gradient", race(backward | {"copy": copy(x)}, unchecked, 3, 2e-2))
    table.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="some of the tests, and small arrays")
    parser.add_argument("--out", type=Path, default=Path("out/device.md"))
    args = parser.parse_args()
    # Before this process takes the accelerator's memory for itself.
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--optimised", *TESTS]
    tests = subprocess.run(
        command + ["-m", "not sweep"] * args.short, stdout=subprocess.PIPE, text=True
    )
    print(tests.stdout)
    report, device = io.StringIO(), jax.devices()[0]
    try:
        with contextlib.redirect_stdout(report):
            print(f"jax {jax.__version__} on {device.platform}, {device.device_kind}")
            lines = tests.stdout.splitlines()
            print(
                "\nTests:",
                *lines[-1:],
                *(f"\n- {line}" for line in lines if line.startswith("FAILED")),
            )
            time_all(1 if args.short else 16 if device.platform == "cpu" else 128)
    finally:
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.out.write_text(report.getvalue())
        print(f"{report.getvalue()}\nsaved {args.out}")
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
