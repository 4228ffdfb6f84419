"""Stages of the V-Net, U-Net and ResNet34 backbones, on features ``(N, C, D, H, W)``.

B-scans come first here, and channels last in memory, which is the layout that convolves fastest.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

Triple = tuple[int, int, int]
Upsampling = Literal["transposed", "trilinear", "nearest"]


class SameConv3d(nn.Conv3d):
    """A convolution that keeps the size and is safe under bfloat16.

    On CPUs, PyTorch's bfloat16 3×3×3 convolution returns wrong weight gradients for a depth of
    exactly two. A third slice of zeros, which the padding would have supplied anyway, avoids that.
    A kernel within one B-scan runs as a 2D convolution, whose gradients take half the time.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel: Triple, bias: bool = True
    ) -> None:
        super().__init__(in_channels, out_channels, kernel, padding="same", bias=bias)

    def forward(self, features: Tensor) -> Tensor:
        if self.kernel_size[0] == 1:
            padding = (self.kernel_size[1] // 2, self.kernel_size[2] // 2)
            planar = functional.conv2d(
                stack_bscans(features), self.weight[:, :, 0], self.bias, padding=padding
            )
            return unstack_bscans(planar, features.shape[0])
        if features.shape[2] == 2:
            deeper = functional.pad(features, (0, 0, 0, 0, 0, 1))
            return self._conv_forward(deeper, self.weight, self.bias)[:, :, :2]
        return self._conv_forward(features, self.weight, self.bias)


class HalvingConv3d(nn.Conv3d):
    """A convolution whose kernel is its stride. Within B-scans it runs as a 2D one."""

    def __init__(self, in_channels: int, out_channels: int, stride: Triple) -> None:
        super().__init__(in_channels, out_channels, stride, stride)

    def forward(self, features: Tensor) -> Tensor:
        if self.stride[0] > 1:
            return self._conv_forward(features, self.weight, self.bias)
        bscans, kernel = stack_bscans(features), self.weight[:, :, 0]
        planar = functional.conv2d(bscans, kernel, self.bias, self.stride[1:])
        return unstack_bscans(planar, features.shape[0])


class DoublingConv3d(nn.ConvTranspose3d):
    """The transpose of `HalvingConv3d`.

    Within B-scans it runs as a 1×1 convolution whose channels are unfolded into pixels, since a
    CPU's transposed bfloat16 convolution takes three times as long over its gradients.
    """

    def __init__(self, in_channels: int, out_channels: int, stride: Triple) -> None:
        super().__init__(in_channels, out_channels, stride, stride)

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        if self.stride[0] > 1:
            return functional.conv_transpose3d(features, self.weight, self.bias, self.stride)
        count, _, depth, height, width = features.shape
        _, down, across = self.stride
        kernel = self.weight[:, :, 0].permute(2, 3, 1, 0).flatten(0, 2)[:, :, None, None]
        bias = self.bias
        assert bias is not None  # For TorchScript.
        folded = functional.conv2d(stack_bscans(features), kernel, bias.repeat(down * across))
        by_row = folded.permute(0, 2, 3, 1).reshape(-1, width, down, across * self.out_channels)
        shape = [count, depth, height * down, width * across, self.out_channels]
        return by_row.transpose(1, 2).reshape(shape).permute(0, 4, 1, 2, 3)


class NeighbourMixing(nn.Module):
    """Add a convolution of how the mean of a B-scan's two neighbours differs from its own features.

    The order of the B-scans does not matter to it. The first and last stand in for their missing
    neighbours, so it leaves a single B-scan, or copies of one, unchanged.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolution = SameConv3d(channels, channels, (1, 3, 3), bias=False)

    def forward(self, features: Tensor) -> Tensor:
        bscans = features.permute(0, 2, 3, 4, 1)
        index = torch.arange(bscans.shape[1], device=features.device)
        adjacent = ((index[:, None] - index).abs() == 1).to(features.dtype)
        own = (index[:, None] == index).to(features.dtype) * adjacent.sum(dim=1)
        differences = ((adjacent - own) / 2)[None] @ bscans.flatten(2)
        return features + self.convolution(differences.view_as(bscans).permute(0, 4, 1, 2, 3))


def activated(layer: nn.Module, channels: int) -> nn.Sequential:
    """A layer followed by batch norm and ReLU."""
    return nn.Sequential(layer, nn.BatchNorm3d(channels), nn.ReLU(inplace=True))


def convolutions(in_channels: int, channels: int, count: int, kernel: Triple) -> nn.Module:
    """`count` plain convolutions."""
    widths = pairwise([in_channels, *[channels] * count])
    return nn.Sequential(*(activated(SameConv3d(a, b, kernel), b) for a, b in widths))


class ResidualBlock(nn.Module):
    """ResNet's basic block."""

    def __init__(self, channels: int, kernel: Triple) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            convolutions(channels, channels, 1, kernel),
            SameConv3d(channels, channels, kernel),
            nn.BatchNorm3d(channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.branch(features))


def _halve(in_channels: int, channels: int, stride: Triple) -> nn.Module:
    return activated(HalvingConv3d(in_channels, channels, stride), channels)


def _vnet_stage(
    before: int, channels: int, count: int, kernel: Triple, stride: Triple
) -> nn.Module:
    body = convolutions(channels, channels, count, kernel)
    return nn.Sequential(_halve(before, channels, stride), body)


def _unet_stage(
    before: int, channels: int, count: int, kernel: Triple, stride: Triple
) -> nn.Module:
    return nn.Sequential(nn.MaxPool3d(stride), convolutions(before, channels, count, kernel))


def _resnet_stage(
    before: int, channels: int, count: int, kernel: Triple, stride: Triple
) -> nn.Module:
    blocks = (ResidualBlock(channels, kernel) for _ in range(count))
    return nn.Sequential(_halve(before, channels, stride), *blocks)


class EncoderDesign(NamedTuple):
    """How an encoder builds each level after its first, and how decoders take in its skips."""

    stage: Callable[[int, int, int, Triple, Triple], nn.Module]
    concatenates_skips: bool


BACKBONES = {
    "vnet": EncoderDesign(_vnet_stage, concatenates_skips=False),
    "unet": EncoderDesign(_unet_stage, concatenates_skips=True),
    "resnet": EncoderDesign(_resnet_stage, concatenates_skips=False),
}


def stack_bscans(features: Tensor) -> Tensor:
    """``(N, C, D, H, W)`` as ``(N·D, C, H, W)``."""
    return features.transpose(1, 2).flatten(0, 1)


def unstack_bscans(bscans: Tensor, count: int) -> Tensor:
    """``(N·D, C, H, W)`` as ``(N, C, D, H, W)``."""
    _, channels, height, width = bscans.shape
    return bscans.reshape(count, -1, channels, height, width).transpose(1, 2)


class Interpolation(nn.Module):
    """Enlarge features by whole factors."""

    def __init__(self, factors: Sequence[int], mode: str) -> None:
        super().__init__()
        self.factors = list(factors)
        self.mode = mode

    def forward(self, features: Tensor) -> Tensor:
        count, _, depth, height, width = features.shape
        size = [depth * self.factors[0], height * self.factors[1], width * self.factors[2]]
        if self.factors[0] == 1:
            # The same result from four neighbours instead of eight.
            mode = "nearest" if self.mode == "nearest" else "bilinear"
            return unstack_bscans(self._resize(stack_bscans(features), size[1:], mode), count)
        return self._resize(features, size, self.mode)

    def _resize(self, features: Tensor, size: list[int], mode: str) -> Tensor:
        corners = None if mode == "nearest" else True
        return functional.interpolate(features, size, mode=mode, align_corners=corners)


def upsampler(
    kind: Upsampling, in_channels: int, channels: int, *, stride: Triple, kernel: Triple | None
) -> nn.Module:
    """One of the three ways up.

    Args:
        kernel: Of the convolution that follows an interpolation. With ``None`` a 1×1×1 convolution
            precedes it instead, on the coarser grid.
    """
    if kind == "transposed":
        return activated(DoublingConv3d(in_channels, channels, stride), channels)
    enlarge = Interpolation(stride, kind)
    if kernel is None:
        return nn.Sequential(convolutions(in_channels, channels, 1, (1, 1, 1)), enlarge)
    return nn.Sequential(enlarge, convolutions(in_channels, channels, 1, kernel))
