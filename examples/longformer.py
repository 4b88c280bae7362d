"""Longformer's banded attention from views, checked against dense masked attention.

Each query attends to the keys within `reach` of it. The windows of keys and values are never built.
"""

import jax
import jax.numpy as jnp

import jaxshape as js


def banded_attention(q, k, v, reach):
    """Attention over (batch, heads, length, features)."""

    def around(x):
        return js.view(x).unfold(2, 2 * reach + 1, padding=reach)

    scores = js.einsum("bhnf,bhnft->bhnt", q, around(k)) / q.shape[-1] ** 0.5
    real = around(jnp.ones((1, 1, q.shape[2]), bool)).get()
    return js.einsum("bhnt,bhnft->bhnf", jax.nn.softmax(scores, where=real), around(v))


def dense_attention(q, k, v, reach):
    position = jnp.arange(q.shape[2])
    near = jnp.abs(position[:, None] - position[None]) <= reach
    scores = jnp.einsum("bhqf,bhkf->bhqk", q, k) / q.shape[-1] ** 0.5
    return jax.nn.softmax(scores, where=near[None, None]) @ v


def differences(batch, length=512, reach=32):
    """How far the result, then the gradient to each of q, k and v, is from the dense one."""
    arrays = jax.random.normal(jax.random.key(batch), (4, batch, 4, length, 32))

    def run(attention, q, k, v, cotangent):
        out, pull = jax.vjp(lambda *qkv: attention(*qkv, reach), q, k, v)
        return jnp.stack([out, *pull(cotangent)])

    with jax.default_matmul_precision("highest"):
        gaps = jax.jit(lambda a: run(banded_attention, *a) - run(dense_attention, *a))(arrays)
    return jnp.abs(gaps).max((1, 2, 3, 4)).tolist()


def main():
    for batch in 1, 2:
        out, *gradients = gaps = differences(batch)
        print(f"batch {batch}: result within {out:.1e}, gradients within {max(gradients):.1e}")
        if not all(gap < 1e-4 for gap in gaps):
            raise SystemExit("banded and dense attention disagree")


if __name__ == "__main__":
    main()
