"""A layer of neighbourhood attention, checked against dense masked attention.

Each pixel attends to the square around it, with a learned bias for each offset. At the border the
square is cut short, where NATTEN moves it inward.
"""

import argparse

import jax
import jax.numpy as jnp
import pretrained

import jaxshape as js

PARTS = "query", "key", "value", "output"


def local_attention(q, k, v, bias):
    """Over (batch, height, width, heads, features), with a `bias` of (heads, size, size)."""

    def around(x):
        return js.view(x).unfold((1, 2), bias.shape[1:], padding="same")

    scores = js.einsum("byxhf,byxhfij->byxhij", q, around(k)) + bias
    inside = around(jnp.ones((1, *q.shape[1:3], 1), bool)).get()
    return js.einsum("byxhij,byxhfij->byxhf", jax.nn.softmax(scores, (4, 5), inside), around(v))


def dense_attention(q, k, v, bias):
    rows, columns = (
        jnp.arange(n) - jnp.arange(n)[:, None] + (size - 1) // 2
        for n, size in zip(q.shape[1:3], bias.shape[1:], strict=True)
    )
    table = bias.at[:, rows[:, None, :, None], columns[None, :, None, :]]
    masked = table.get(mode="fill", fill_value=-jnp.inf, wrap_negative_indices=False)
    scores = jnp.einsum("byxhf,bijhf->bhyxij", q, k) + masked
    return jnp.einsum("bhyxij,bijhf->byxhf", jax.nn.softmax(scores, (4, 5)), v)


def layer(attention, weights, x):
    """The layer, on (batch, height, width, channels)."""

    def linear(name, y):
        return y @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    heads = len(weights["offsets"])
    q, k, v = (linear(name, x).reshape(*x.shape[:3], heads, -1) for name in PARTS[:3])
    mixed = attention(q / q.shape[-1] ** 0.5, k, v, weights["offsets"])
    return linear("output", mixed.reshape(x.shape))


def random_weights(channels=64, heads=2, size=7):
    shapes = {"offsets": (heads, size, size)}
    for name in PARTS:
        shapes |= {f"{name}.weight": (channels, channels), f"{name}.bias": (channels,)}
    keys = jax.random.split(jax.random.key(0), len(shapes))
    return {
        name: jax.random.normal(key, shapes[name]) / 8
        for name, key in zip(shapes, keys, strict=True)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = sorted(weights := random_weights())
    parser.add_argument(
        "--weights", help=f"a folder whose model.safetensors has {', '.join(names)}"
    )
    if folder := parser.parse_args().weights:
        weights = pretrained.weights(pretrained.folder(folder, ["model.safetensors"]))
        if missing := [name for name in names if name not in weights]:
            raise SystemExit(f"{folder} has no weights named {', '.join(missing)}")
    x, cotangent = jax.random.normal(jax.random.key(1), (2, 2, 13, 17, len(weights["key.bias"])))

    def run(attention):
        out, pull = jax.vjp(lambda weights, x: layer(attention, weights, x), weights, x)
        return jax.tree.leaves((out, pull(cotangent)))

    with jax.default_matmul_precision("highest"):
        pairs = zip(*jax.jit(lambda: (run(local_attention), run(dense_attention)))(), strict=True)
    out, *gradients = (float(jnp.abs(a - b).max() / (1 + jnp.abs(b).max())) for a, b in pairs)
    print(f"result within {out:.1e}, gradients within {max(gradients):.1e}")
    if not all(gap < 1e-4 for gap in (out, *gradients)):
        raise SystemExit("local and dense attention disagree")


if __name__ == "__main__":
    main()
