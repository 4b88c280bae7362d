"""Arithmetic on windows. Each line runs as it is on a view, on built windows, and in torch.

A case takes the windows `w` of the images `x`, whose taps are the last two axes, and a `shape` for
one window.
"""

import jax
import jax.numpy as jnp

import jaxshape as js

TAPS = (3, 4)
EDGE = {"padding": "same", "pad_mode": "edge"}


def exp(values):
    if isinstance(values, js.View):
        return values.map(jnp.exp)
    return jnp.exp(values) if isinstance(values, jax.Array) else values.exp()


def _max(values):
    return values.amax(TAPS) if hasattr(values, "amax") else values.max(TAPS)


def bilateral(w, x, shape):
    k = shape * exp(-((w - x[..., None, None]) ** 2) / 0.02)
    return (k * w).sum(TAPS) / k.sum(TAPS)


def absolute_differences(w, x, shape):
    return abs(w - x[..., None, None]).sum(TAPS)


def dilation(w, x, shape):
    return _max(w + shape)


def rank(w, x, shape):
    return (w < x[..., None, None]).sum(TAPS)


def on_view(case):
    return lambda x, shape: case(js.view(x).unfold((1, 2), shape.shape, **EDGE), x, shape)


def on_built(case):
    return lambda x, shape: case(js.unfold(x, (1, 2), shape.shape, **EDGE), x, shape)
