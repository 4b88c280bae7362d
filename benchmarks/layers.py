"""`nn.conv_general_dilated` beside `lax`'s, alone and in a Flax model."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
from jax import lax

import jaxshape as js
from benchmarks.harness import Jitted, Table, gradients, race, sample
from benchmarks.layer_cases import LAYERS

CONVOLUTIONS = {"jaxshape": js.nn.conv_general_dilated, "lax": lax.conv_general_dilated}


def convolutions():
    print("\n### Convolutions: lax's time over jaxshape's, with channels last and first\n")
    print("| layer | forward | gradient |\n|---|---|---|")
    for layer in LAYERS:
        cells = []
        for compile_ in Jitted, gradients:
            ratios = []
            for channels_first in False, True:
                arrays = [sample(*shape) - 0.5 for shape in layer.shapes(channels_first)]
                programs = {
                    name: compile_(partial(layer.run, fn, channels_first), *arrays)
                    for name, fn in CONVOLUTIONS.items()
                }
                times = race(programs, tolerance=1e-2)
                ratios.append(f"{times['lax'] / times['jaxshape']:.3g}")
            cells.append(", ".join(ratios))
        print(f"| {layer.name} | {' | '.join(cells)} |", flush=True)


class MobileNet(nn.Module):
    """The first stages of MobileNetV2."""

    convolve: Callable

    @nn.compact
    def __call__(self, x):
        def layer(y, channels, size=1, **options):
            conv = nn.Conv(channels, (size, size), conv_general_dilated=self.convolve, **options)
            return nn.LayerNorm()(conv(y))

        x = nn.relu6(layer(x, 16, 3, strides=2))
        for channels, stride in (24, 2), (24, 1), (32, 2), (32, 1), (64, 2), (64, 1):
            wide = 6 * x.shape[-1]
            y = nn.relu6(layer(x, wide))
            y = nn.relu6(layer(y, wide, 3, strides=stride, feature_group_count=wide))
            y = layer(y, channels)
            x = x + y if x.shape == y.shape else y
        return nn.Dense(10)(x.mean((1, 2)))


def training():
    table = Table("One step of training a Flax model", "lax")
    images = sample(8, 96, 96, 3)
    weights = jax.jit(MobileNet(lax.conv_general_dilated).init)(jax.random.key(0), images)

    def step(model, weights, images):
        def loss(weights):
            return -nn.log_softmax(model.apply(weights, images))[:, 0].mean()

        moved = jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights))
        return tuple(jax.tree.leaves(moved))

    steps = {
        name: Jitted(partial(step, MobileNet(fn)), weights, images)
        for name, fn in CONVOLUTIONS.items()
    }
    seconds = " and ".join(f"{one.compile_seconds:.1f}" for one in steps.values())
    table.row("MobileNet, 8 of 96x96", race(steps), f"they compile in {seconds} s")


TABLES = [convolutions, training]
