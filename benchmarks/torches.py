"""The same work in torch, on JAX's device. This module loads without torch, but does not run."""

import functools
import importlib.util
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

IS_INSTALLED = importlib.util.find_spec("torch") is not None
if IS_INSTALLED:
    import torch
    import torch.nn.functional as F

    # Each is a GPU's alone. JAX too uses TF32 there, and tries cuDNN's algorithms.
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.benchmark = True


class Form(NamedTuple):
    """A function of tensors. The first is given its `layout` in memory before any timing."""

    fn: Callable
    layout: Callable = lambda x: x


def device():
    """torch's name for JAX's default device, or None if torch cannot run there."""
    if not IS_INSTALLED:
        return None
    if jax.default_backend() == "gpu" and torch.cuda.is_available():
        return "cuda"
    return "cpu" if jax.default_backend() == "cpu" else None


def to_torch(x):
    return torch.from_dlpack(jax.block_until_ready(x)).clone()


def flattened(tensors):
    """All their cells in one row, in float32."""
    return torch.cat([x.detach().flatten().float() for x in tensors])


def wait_for(result):
    """Return once any tensors of `result` are computed."""
    if any(getattr(leaf, "is_cuda", False) for leaf in jax.tree.leaves(result)):
        torch.cuda.synchronize()


def with_backward(fn, cotangent, tensors, varied):
    """A call that gives the value of `fn`, and the gradients of the `tensors` in `varied`."""
    tensors = [x.detach().requires_grad_(k in varied) for k, x in enumerate(tensors)]
    inputs, cotangent = [tensors[k] for k in varied], to_torch(cotangent)

    def both():
        value = fn(*tensors)
        return value, *torch.autograd.grad(value, inputs, cotangent)

    return both


def compiled(fn):
    """`torch.compile(fn)`, from its first call."""

    @functools.cache
    def program():
        # Jobs share some code, and after 8 compiles of it torch would run the rest eagerly.
        torch.compiler.config.recompile_limit = 256
        return torch.compile(fn, dynamic=False, fullgraph=True)

    return lambda *tensors, **options: program()(*tensors, **options)


def windows(x, axes, size, step=1):
    """A view of the windows, whose taps come last."""
    for axis in axes:
        x = x.unfold(axis, size, step)
    return x


def unfold(x, axes, size, step, order=None):
    w = windows(x, axes, size, step)
    return (w.permute(order) if order else w).clone(memory_format=torch.contiguous_format)


def fold(g, shape, axes, size, step, order=None):
    """What autograd runs for `unfold`, without autograd's overhead."""
    g = g.permute(np.argsort(order).tolist()) if order else g
    for axis in reversed(axes):
        sizes = [shape[a] if a == axis else n for a, n in enumerate(g.shape[:-1])]
        g = torch.ops.aten.unfold_backward(g, sizes, axis, size, step)
    return g


def on_edged_windows(line, x, shape):
    """One of the lines of `arithmetic_cases`, on the windows of the images `x`."""
    size = len(shape)
    padded = F.pad(x[None], (size // 2,) * 4, mode="replicate")[0]
    return line(windows(padded, (1, 2), size), x, shape)


def statistic(name, axes, size, x):
    """A statistic of each window."""
    w, taps = windows(x, axes, size), tuple(range(-len(axes), 0))
    if name == "var":
        return w.var(taps, correction=0)
    if name == "median":
        return w.flatten(x.ndim).median(-1).values
    return getattr(w, "amax" if name == "max" else name)(taps)


def channels_first(x):
    """Images with channels last, stored with them first."""
    return x.movedim(-1, 1).contiguous().movedim(1, -1)


def depthwise(x, kernel):
    if x.ndim == 3:  # as one row of an image, which has the faster kernel
        return depthwise(x[:, None], kernel[None])[:, 0]
    filters = kernel.movedim(-1, 0)[:, None]
    return F.conv2d(x.movedim(-1, 1), filters, padding="same", groups=x.shape[-1]).movedim(1, -1)


def _padded(images, size):
    return F.pad(images, (0, 0, *(size // 2,) * 4))


def einsum_of_windows(subscripts, size, x, y):
    return torch.einsum(subscripts, windows(_padded(x, size), (1, 2), size), y)


def correlation_by_taps(size, x, y):
    padded, (_, height, width, _) = _padded(x, size), x.shape
    shifted = (padded[:, i : i + height, j : j + width] for i, j in np.ndindex(size, size))
    return torch.stack([(tap * y).sum(-1) for tap in shifted], -1).unflatten(-1, (size, size))


def masked_attention(make_mask):
    """Dense attention on arrays in JAX's layout, under NumPy's booleans from `make_mask()`."""
    mask = functools.cache(lambda: torch.from_numpy(make_mask()).to(device()))

    def attend(*arrays):
        heads_first = (x.flatten(1, -3).transpose(1, 2) for x in arrays)
        out = F.scaled_dot_product_attention(*heads_first, mask())
        return out.transpose(1, 2).reshape(arrays[0].shape)

    return attend


def flex_attention(sees, block):
    """Compiled FlexAttention on arrays in JAX's layout. `sees(query, key)` is of flat positions."""

    @functools.cache
    def program(length):
        from torch.nn.attention import flex_attention as flex

        lengths = {"Q_LEN": length, "KV_LEN": length, "BLOCK_SIZE": block, "device": device()}
        mask = flex.create_block_mask(lambda _, __, i, j: sees(i, j), None, None, **lengths)
        return functools.partial(compiled(flex.flex_attention), block_mask=mask)

    def attend(*arrays):
        heads_first = [x.flatten(1, -3).transpose(1, 2) for x in arrays]
        return program(heads_first[0].shape[2])(*heads_first).transpose(1, 2)

    return attend


def monai_tiles(model, tile, batch, x):
    """Tiled inference of NumPy's `x`, at half overlap and with Gaussian weights."""
    from monai.inferers import sliding_window_inference

    return sliding_window_inference(torch.from_numpy(x), tile, batch, model, 0.5, "gaussian")
