"""Random work on arrays so large that XLA:CPU hands their reductions to its library, YNNPACK.

Ours is compiled as a user's program is, with LLVM's optimiser. The reference is plain `jnp` on
gathered windows, in float64, with that library switched off.
"""

from typing import NamedTuple

import dense_attention as dense
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from helpers import near
from table import equal

import jaxshape as js

OPTIMISED = {"xla_backend_optimization_level": 3}
WITHOUT_LIBRARY = {"xla_cpu_experimental_ynn_fusion_type": ""}
TABLE = np.float32([1, 2])


class Operands(NamedTuple):
    windows: js.View | jax.Array  # (batch, *positions, channels, *taps)
    centre: jax.Array  # (batch, *positions, channels)
    scale: jax.Array  # a scalar
    rank: int  # of a window

    @property
    def taps(self):
        return tuple(range(-self.rank, 0))

    @property
    def around(self):
        """The centre, to broadcast against the windows."""
        return jnp.expand_dims(self.centre, self.taps)

    def map(self, fn):
        is_view = isinstance(self.windows, js.View)
        return self.windows.map(fn) if is_view else jnp.vectorize(fn)(self.windows)

    def einsum(self, subscripts, *others):
        """With P for the positions and T for the taps."""
        subscripts = subscripts.replace("P", "xyz"[: self.rank]).replace("T", "ijk"[: self.rank])
        einsum = js.einsum if isinstance(self.windows, js.View) else jnp.einsum
        return einsum(subscripts, self.windows, *others)

    def filled(self, *axes):
        """The scale, broadcast to some axes of the windows. XLA can see that it does not vary."""
        return jnp.full([self.windows.shape[axis] for axis in axes], self.scale)


def _of_table(o, fn):
    table = TABLE.astype(o.scale.dtype)
    return o.map(lambda cell: fn(table * o.scale, cell))


WORK = {
    "a function that sums": lambda o: _of_table(o, lambda t, v: (t * v).sum()).sum(o.taps),
    "its mean": lambda o: (_of_table(o, lambda t, v: jnp.sin(t * v) @ t) * o.around).mean(o.taps),
    "a lookup": lambda o: _of_table(o, lambda t, v: v * t[(v > 0).astype(int)]).sum(o.taps),
    "product": lambda o: (1 + o.windows * o.around / 64).prod(o.taps),
    "differences": lambda o: ((o.windows - o.around) ** 2 * o.scale).sum(o.taps),
    "for each tap": lambda o: (abs(o.windows + 0.25) * o.around).mean(tuple(range(o.centre.ndim))),
    "variance": lambda o: (o.windows * o.scale).var(o.taps),
    "correlation": lambda o: o.einsum("bPcT,bPc->bPT", o.centre),
    "lags": lambda o: o.einsum("bPcT,bPc->cT", o.centre),
    "depthwise": lambda o: o.einsum("bPcT,cT->bPc", o.filled(o.rank + 1, *o.taps)),
    "three operands": lambda o: o.einsum("bPcT,bPc,T->bP", o.centre, o.filled(*o.taps)),
}


def draw(seed):
    """An array; `run(unfold, x, scale)`, which is the work; and our `unfold` and the plain one."""
    rng = np.random.default_rng(24_000 + seed)
    work, rank = list(WORK.values())[seed % len(WORK)], int(rng.integers(1, 4))
    size = int(rng.choice([[2, 7, 33, 101], [2, 3, 9], [2, 3, 5]][rank - 1]))
    batch, channels = int(rng.choice([1, 2])), int(rng.choice([1, 2, 3, 16]))
    cells = min(rng.uniform(8_000, 80_000), 1e6 / size**rank)
    side = max(round((cells / (batch * channels)) ** (1 / rank)), size)
    x = rng.integers(-2, 3, (batch, *[side] * rank, channels)).astype(np.float32)
    # Where this keeps one cell, the input is a broadcast, which XLA may fuse into a reduction.
    sliced = tuple(slice(1 if rng.random() < 0.2 else None) for _ in x.shape)
    axes, padding = tuple(range(1, rank + 1)), str(rng.choice(["same", "causal"]))
    sources = ref.unfold(ref.cells(x.shape), axes, size, padding=padding, fill_value=-1)

    def on_view(y):
        return js.view(y).unfold(axes, size, padding=padding)

    def gathered(y):
        return y.ravel().at[sources].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    def run(unfold, x, scale):
        x = jnp.broadcast_to(x[sliced], x.shape)
        return work(Operands(unfold(x), x, scale, rank))

    return x, run, on_view, gathered


def check(ours, plain, *args):
    found = jax.jit(ours, compiler_options=OPTIMISED)(*args)
    with jax.enable_x64():
        wide = (arg.astype(float) for arg in args)
        expected = jax.jit(plain, compiler_options=WITHOUT_LIBRARY)(*wide)
    jax.tree.map(near, found, expected)


@pytest.mark.parametrize("seed", range(66))
def test_values_and_gradients(seed):
    x, run, on_view, gathered = draw(seed)

    # XLA fuses a cotangent into a sum only if nothing else reads it.
    varied = (0, 1) if seed % 4 == 0 else (0,)

    def with_gradients(unfold):
        def loss(x, scale):
            out = run(unfold, x, scale)
            # The cotangent of a plain sum is one more broadcast.
            return (out.sum() if seed % 2 else (out**2).sum()), out

        def of_one(x, scale):
            gradients, out = jax.grad(loss, varied, has_aux=True)(x, scale)
            return out, *gradients

        return jax.vmap(of_one) if seed % 3 == 0 else of_one

    args = (np.stack([x, -x]), np.float32([1, -2])) if seed % 3 == 0 else (x, np.float32(-2))
    check(with_gradients(on_view), with_gradients(gathered), *args)


@pytest.mark.parametrize("seed", range(12))
def test_attention(seed):
    rng, rank = np.random.default_rng(25_000 + seed), 1 + seed % 3
    side = round(rng.uniform(300, 900) ** (1 / rank))
    shape = rng.integers(1, 3), *[side] * rank, rng.integers(1, 4), rng.choice([2, 16])
    size, dilation = int(rng.choice([3, 7, side])), int(rng.choice([1, 2]))
    arrays = rng.normal(size=(3, 2, *shape)).astype(np.float32)
    bias = rng.normal(size=(shape[-2], *[2 * size - 1] * rank)).astype(np.float32)

    def with_gradients(attention):
        def loss(query, key, value, bias):
            row = bias.reshape(shape[-2], -1)
            extras = {"sinks": row[:, 0], "soft_cap": 5, "scale": row[0, 1]}
            extras["score_fn"] = lambda score, batch, head, *_: score * row[head, 2] + row[0, 3]
            options = {"dilation": dilation, "bias": bias} | (extras if seed % 4 > 1 else {})
            out = attention(query, key, value, size, **options)
            return out.sum() if seed % 2 else (out**2).sum()

        return jax.vmap(jax.value_and_grad(loss, (0, 1, 2, 3)), (0, 0, 0, None))

    check(*map(with_gradients, (js.nn.local_attention, dense.attention)), *arrays, bias)


@pytest.mark.parametrize(
    "total",
    [
        lambda x: js.view(x).sum(3),
        lambda x: js.reduce_windows(x, 3, 64)[..., 0],
        lambda x: js.view(x).mean(3) * 64,
        lambda x: js.einsum("abcd->abc", x),
    ],
)
def test_the_sum_of_a_product_that_does_not_vary_along_a_kept_axis(total):
    rows, cells = np.arange(33, dtype=np.float32), np.arange(33 * 64, dtype=np.float32) % 5
    rows, cells = rows.reshape(33, 1, 1, 1), cells.reshape(33, 1, 1, 64)
    found = jax.jit(lambda a, b: total(jnp.broadcast_to(a, (33, 256, 3, 64)) * b))(cells, rows)
    equal(found, np.broadcast_to((rows * cells).sum(3), (33, 256, 3)))


def test_a_function_that_sums_under_vmap():
    def rolling(x, scale):
        windows = js.view(x).unfold(0, 7, padding="causal")
        return windows.map(lambda cell: (TABLE * scale * cell).sum()).sum(1)

    scales = np.float32([1, -2])
    gradient = jax.grad(lambda x: jax.vmap(rolling)(x, scales).sum())(jnp.ones((2, 8192)))
    windows_of_cell = np.minimum(np.arange(8192, 0, -1), 7)
    equal(gradient, np.outer(3 * scales, windows_of_cell))
