"""The style encoder and image decoder, which let unlabelled B-scans teach the anatomy module."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

CHANNELS = 16
HIDDEN_UNITS = 32
LEAK = 0.2
STAGES = 4


class Style(NamedTuple):
    """A diagonal Gaussian over style factors, each ``(N, dimensions)``."""

    mean: Tensor
    log_variance: Tensor

    def sample(self) -> Tensor:
        return self.mean + torch.randn_like(self.mean) * (self.log_variance / 2).exp()


class StyleEncoder(nn.Module):
    """A variational encoder of how bright each spatial factor is in an image of any size."""

    def __init__(self, *, factors: int, dimensions: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise([1 + factors] + [CHANNELS] * STAGES):
            self.layers.append(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False))
            self.layers.append(nn.BatchNorm2d(outputs))
            self.layers.append(nn.LeakyReLU(LEAK))
        self.head = _perceptron(CHANNELS, 2 * dimensions)

    def forward(self, image: Tensor, factors: Tensor) -> Style:
        pooled = self.layers(torch.cat([image, factors], dim=1)).mean(dim=(2, 3))
        return Style(*self.head(pooled).chunk(2, dim=1))


class FiLMBlock(nn.Module):
    """A residual block whose channels the style scales and shifts, with no spatial information."""

    def __init__(self, in_channels: int, dimensions: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(in_channels, CHANNELS, 3, padding=1)
        self.second = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)
        self.modulation = _perceptron(dimensions, 2 * CHANNELS)

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        scale, shift = self.modulation(style)[..., None, None].chunk(2, dim=1)
        features = functional.leaky_relu(self.first(features), LEAK)
        return features + functional.leaky_relu(self.second(features) * (1 + scale) + shift, LEAK)


class ImageDecoder(nn.Module):
    """Paint spatial factors ``(N, factors, H, W)`` in a style, giving an image in [0, 1]."""

    def __init__(self, *, factors: int, dimensions: int) -> None:
        super().__init__()
        widths = [factors] + [CHANNELS] * (STAGES - 1)
        self.blocks = nn.ModuleList(FiLMBlock(width, dimensions) for width in widths)
        self.output = nn.Conv2d(CHANNELS, 1, 3, padding=1)

    def forward(self, factors: Tensor, style: Tensor) -> Tensor:
        for block in self.blocks:
            factors = block(factors, style)
        return self.output(factors).float().sigmoid()


def _perceptron(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN_UNITS), nn.LeakyReLU(LEAK), nn.Linear(HIDDEN_UNITS, outputs)
    )
