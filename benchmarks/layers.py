"""`nn.conv_general_dilated` beside `lax`'s, alone and in a Flax model, which torch runs too."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import torch
from jax import lax

import jaxshape as js
from benchmarks.harness import Jitted, Table, gradients, race, sample
from benchmarks.layer_cases import LAYERS
from benchmarks.torches import to_torch

CONVOLUTIONS = {"jaxshape": js.nn.conv_general_dilated, "lax": lax.conv_general_dilated}
BLOCKS = (24, 2), (24, 1), (32, 2), (32, 1), (64, 2), (64, 1)  # MobileNet's channels and strides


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
        for channels, stride in BLOCKS:
            wide = 6 * x.shape[-1]
            y = nn.relu6(layer(x, wide))
            y = nn.relu6(layer(y, wide, 3, strides=stride, feature_group_count=wide))
            y = layer(y, channels)
            x = x + y if x.shape == y.shape else y
        return nn.Dense(10)(x.mean((1, 2)))


class TorchLayer(torch.nn.Module):
    """A convolution and a layer norm, with channels last."""

    def __init__(self, given, channels, size=1, **options):
        super().__init__()
        self.conv = torch.nn.Conv2d(given, channels, size, padding=size // 2, **options)
        self.norm = torch.nn.LayerNorm(channels)

    def forward(self, x):
        return self.norm(self.conv(x.movedim(-1, 1)).movedim(1, -1))


class TorchMobileNet(torch.nn.Module):
    """As `MobileNet`, with weights of its own."""

    def __init__(self):
        super().__init__()
        given, relu6 = 16, torch.nn.ReLU6()
        self.stem = torch.nn.Sequential(TorchLayer(3, given, 3, stride=2), relu6)
        self.blocks = torch.nn.ModuleList()
        for channels, stride in BLOCKS:
            wide = 6 * given
            depthwise = TorchLayer(wide, wide, 3, stride=stride, groups=wide)
            layers = TorchLayer(given, wide), relu6, depthwise, relu6, TorchLayer(wide, channels)
            self.blocks.append(torch.nn.Sequential(*layers))
            given = channels
        self.head = torch.nn.Linear(given, 10)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            y = block(x)
            x = x + y if x.shape == y.shape else y
        return self.head(x.mean((1, 2)))


def _step_in_torch(model, images):
    weights = list(model.parameters())
    loss = -model(images).log_softmax(-1)[:, 0].mean()
    pairs = zip(weights, torch.autograd.grad(loss, weights), strict=True)
    return [w.detach() - 0.01 * g for w, g in pairs]


def training():
    table = Table("One step of training a Flax model", "lax", "torch")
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
    steps["torch"] = partial(_step_in_torch, TorchMobileNet(), to_torch(images))
    table.row("MobileNet, 8 of 96x96", race(steps, ["torch"]), f"they compile in {seconds} s")


TABLES = [convolutions, training]
