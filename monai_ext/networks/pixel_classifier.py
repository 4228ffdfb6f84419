"""The pixel-wise comparator: a MONAI U-Net that names each pixel's layer and lesion."""

from collections.abc import Sequence

import torch
from monai.networks.nets.unet import UNet
from torch import Tensor, nn
from torch.nn import functional

from monai_ext.schemes import LabelScheme


class PixelClassifier(nn.Module):
    """Layers and lesions have a softmax each, so that either can be trained without the other."""

    def __init__(
        self, *, scheme: LabelScheme, channels: Sequence[int], residual_units: int
    ) -> None:
        super().__init__()
        self.scheme = scheme
        self.outputs = [len(scheme.boundaries) + 1, 1 + len(scheme.lesions)]
        strides = [2] * (len(channels) - 1)
        self.multiple = 2 ** len(strides)
        self.unet = UNet(
            2, 1, sum(self.outputs), channels, strides, num_res_units=residual_units, norm="batch"
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> list[Tensor]:
        """Float32 logits of regions ``(N, S + 1, H, W)`` and lesions ``(N, 1 + K, H, W)``."""
        height, width = image.shape[2:]
        padding = (0, -width % self.multiple, 0, -height % self.multiple)
        logits = self.unet(functional.pad(image, padding))[:, :, :height, :width]
        return list(logits.contiguous().float().split(self.outputs, dim=1))
