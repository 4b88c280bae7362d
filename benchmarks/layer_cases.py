"""Convolutions from real models."""

from typing import NamedTuple


class Layer(NamedTuple):
    name: str
    batch: int
    lengths: tuple
    inputs: int
    outputs: int
    size: int
    groups: int = 1
    stride: int = 1
    dilation: int = 1
    upsampling: int = 1
    causal: bool = False

    def shapes(self, channels_first):
        """Of the input and of the kernel, as torch or as Flax lays them out."""
        taps, each = (self.size,) * len(self.lengths), self.inputs // self.groups
        if channels_first:
            return (self.batch, self.inputs, *self.lengths), (self.outputs, each, *taps)
        return (self.batch, *self.lengths, self.inputs), (*taps, each, self.outputs)

    def run(self, convolve, channels_first, x, kernel):
        rank, reach = len(self.lengths), (self.size - 1) * self.dilation
        axes = "DHW"[-rank:]
        numbers = None if channels_first else (f"N{axes}C", f"{axes}IO", f"N{axes}C")
        padding = (reach, 0) if self.causal else (reach // 2, reach - reach // 2)
        each = [(n,) * rank for n in (self.stride, padding, self.upsampling, self.dilation)]
        return convolve(x, kernel, *each, numbers, self.groups)


LAYERS = [
    Layer("MobileNet, depthwise 3x3", 4, (56, 56), 144, 144, 3, 144),
    Layer("MobileNet, by 2", 4, (112, 112), 96, 96, 3, 96, stride=2),
    Layer("MobileNet, 5x5 on 7x7", 8, (7, 7), 960, 960, 5, 960),
    Layer("ConvNeXt, 7x7", 2, (56, 56), 96, 96, 7, 96),
    Layer("DeepLab, depthwise dilated by 6", 2, (33, 33), 512, 512, 3, 512, dilation=6),
    Layer("depthwise, two filters each", 4, (56, 56), 32, 64, 3, 32),
    Layer("ResNeXt, 32 groups of 4", 2, (56, 56), 128, 128, 3, 32),
    Layer("ResNeXt, 32 groups of 8, by 2", 2, (56, 56), 256, 256, 3, 32, stride=2),
    Layer("ResNeXt, 32 groups of 32", 4, (7, 7), 1024, 1024, 3, 32),
    Layer("RegNet, 13 groups of 16", 16, (14, 14), 208, 208, 3, 13),
    Layer("ShuffleNet, 1x1 in 3 groups", 4, (28, 28), 240, 240, 1, 3),
    Layer("AlexNet, 2 groups", 2, (27, 27), 96, 256, 5, 2),
    Layer("Conformer, depthwise 31", 4, (500,), 256, 256, 31, 256),
    Layer("Mamba, causal 4", 2, (1024,), 1536, 1536, 4, 1536, causal=True),
    Layer("wav2vec2, 128 in 16 groups", 1, (250,), 768, 768, 128, 16),
    Layer("X3D, depthwise 3x3x3", 1, (8, 28, 28), 108, 108, 3, 108),
    Layer("ResNet, dense 3x3", 2, (56, 56), 64, 64, 3),
    Layer("ResNet's stem, by 2", 2, (224, 224), 3, 64, 7, stride=2),
    Layer("DCGAN, transposed", 4, (16, 16), 128, 64, 4, upsampling=2),
    Layer("depthwise, transposed", 4, (28, 28), 64, 64, 4, 64, upsampling=2),
    Layer("4 groups, transposed", 2, (28, 28), 128, 128, 4, 4, upsampling=2),
]
