"""U-Nets that turn B-scans into the features which the boundary and lesion heads read."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from monai.networks.nets.efficientnet import EfficientNetBNFeatures
from torch import Tensor, nn
from torch.nn import functional

from monai_ext.networks.pretrained import use_timm_conventions


def conv_block(
    in_channels: int,
    out_channels: int,
    kernel: tuple[int, int] = (3, 3),
    stride: tuple[int, int] = (1, 1),
    lateral_dilation: int = 1,
) -> nn.Sequential:
    """Convolution, batch norm and ReLU."""
    padding, dilation = (kernel[0] // 2, kernel[1] // 2 * lateral_dilation), (1, lateral_dilation)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class Backbone(nn.Module):
    """Maps ``(N, 1, H, W)`` to ``(N, out_channels, H / stride[0], W / stride[1])``.

    Attributes:
        stride: The rows and columns of the image that each feature covers.
        multiple: H and W must be multiples of these.
    """

    out_channels: int
    stride: tuple[int, int]
    multiple: tuple[int, int]


class CompactUNet(Backbone):
    """A U-Net for CPUs, with added skips and no features at full resolution.

    Args:
        channels: The width of each level, finest first.
        depths: The encoder's convolutions at each level, after the one that enters it.
        context: The lateral dilations of further, residual convolutions at the coarsest level. They
            let BM under a wide PED be placed from the retina on both sides of it.
        stride: Of the first level. The finest level costs most, and the heads can tell apart the
            pixels that one feature covers.
    """

    def __init__(
        self,
        *,
        channels: Sequence[int] = (32, 48, 64, 96, 128),
        depths: Sequence[int] = (0, 1, 2, 2, 2),
        context: Sequence[int] = (),
        stride: Sequence[int] = (2, 1),
    ) -> None:
        super().__init__()
        self.out_channels = channels[0]
        rows, columns = self.stride = (stride[0], stride[1])
        coarsest = 2 ** (len(channels) - 1)
        self.multiple = (rows * coarsest, columns * coarsest)
        entries = [conv_block(1, channels[0], kernel=(7, 2 * columns + 1), stride=self.stride)]
        entries += [conv_block(fine, coarse, stride=(2, 2)) for fine, coarse in pairwise(channels)]
        self.encoder = nn.ModuleList(
            nn.Sequential(entry, *(conv_block(width, width) for _ in range(depth)))
            for entry, width, depth in zip(entries, channels, depths, strict=True)
        )
        self.context = nn.ModuleList(
            conv_block(channels[-1], channels[-1], lateral_dilation=step) for step in context
        )
        upwards = list(pairwise(reversed(channels)))
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in upwards)
        self.decoder = nn.ModuleList(conv_block(fine, fine) for _, fine in upwards)

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for level in self.encoder:
            features = level(features)
            skips.append(features)
        skips.pop()
        for widen in self.context:
            features = features + widen(features)
        for narrow, decode in zip(self.narrow, self.decoder):  # noqa: B905 (TorchScript)
            upsampled = functional.interpolate(narrow(features), scale_factor=2.0)
            features = decode(upsampled.add_(skips.pop()))
        return features


class EfficientUNet(Backbone):
    """The paper's backbone: an EfficientNet-b4 encoder and four decoder stages."""

    ENCODER_CHANNELS = (24, 32, 56, 160, 448)

    def __init__(self, *, decoder_channels: Sequence[int] = (512, 256, 128, 64)) -> None:
        super().__init__()
        self.out_channels = decoder_channels[-1]
        self.stride = (1, 1)
        self.multiple = (32, 32)
        # The default momentum of 0.01 leaves the running statistics far behind in short runs.
        norm = ("batch", {"eps": 1e-5, "momentum": 0.1})
        self.encoder = EfficientNetBNFeatures(
            "efficientnet-b4", pretrained=False, in_channels=1, norm=norm
        )
        del self.encoder._conv_head, self.encoder._bn1, self.encoder._fc
        self.encoder.set_swish(memory_efficient=False)
        use_timm_conventions(self.encoder)
        *skips, deepest = self.ENCODER_CHANNELS
        widths = zip(pairwise([deepest, *decoder_channels]), reversed(skips), strict=True)
        self.decoder = nn.ModuleList(
            nn.Sequential(conv_block(coarse + skip, fine), conv_block(fine, fine))
            for (coarse, fine), skip in widths
        )

    def forward(self, image: Tensor) -> Tensor:
        skips = self.encoder(image)
        features = skips.pop()
        for decode in self.decoder:
            upsampled = functional.interpolate(features, scale_factor=2.0)
            features = decode(torch.cat([upsampled, skips.pop()], dim=1))
        return functional.interpolate(features, scale_factor=2.0, mode="bilinear")
