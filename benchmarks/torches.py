"""The same work in torch."""

import jax
import numpy as np
import torch

DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


def to_torch(x):
    tensor = torch.from_numpy(np.array(x, np.float32))
    return tensor.to(DEVICE, getattr(torch, x.dtype.name))


def with_backward(fn, cotangent, *args):
    """A call that runs `fn`, and gives the gradients of all of `args`."""
    args, cotangent = [x.detach().requires_grad_() for x in args], to_torch(cotangent)
    return lambda: torch.autograd.grad(fn(*args), args, cotangent)


def torch_unfold(x, axes, size, step, order=None):
    for axis in axes:
        x = x.unfold(axis, size, step)
    return (x.permute(order) if order else x).clone(memory_format=torch.contiguous_format)


def torch_fold(g, shape, axes, size, step, order=None):
    """What autograd runs for `torch_unfold`, without autograd's overhead."""
    g = g.permute(np.argsort(order).tolist()) if order else g
    for axis in reversed(axes):
        sizes = [shape[a] if a == axis else n for a, n in enumerate(g.shape[:-1])]
        g = torch.ops.aten.unfold_backward(g, sizes, axis, size, step)
    return g
