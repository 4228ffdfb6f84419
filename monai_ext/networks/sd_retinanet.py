"""SD-RetinaNet's anatomy module and topology engine (Fazekas et al.)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_ext.networks.backbones import Backbone, conv_block
from monai_ext.networks.decoding import expected_rows
from monai_ext.networks.wrapped_backbone import WrappedBackbone
from monai_ext.schemes import LabelScheme
from monai_ext.topology import TopologyEngine

# Lesions are rare, so the background starts this many logits ahead.
BACKGROUND_HEAD_START = 4.0


class Anatomy(NamedTuple):
    """The anatomy module's output before the topology engine, in float32.

    Attributes:
        probabilities: ``(N, S, H, W)``, P: each boundary's distribution over the rows.
        rows: ``(N, S, W)``, p: its expectation.
        background: ``(N, 1, H, W)``, the probability of no lesion.
        lesions: ``(N, K, H, W)``, ℓ: that of each lesion class.
    """

    probabilities: Tensor
    rows: Tensor
    background: Tensor
    lesions: Tensor


class SDRetinaNet(nn.Module):
    """Boundaries and lesions of B-scans ``(N, 1, H, W)`` of any size.

    Args:
        backbone: A `Backbone`, or any network that a `WrappedBackbone` takes.
        head_channels: The width of a hidden 3×3 convolution in each head, or 0 for none.
    """

    def __init__(self, *, backbone: nn.Module, scheme: LabelScheme, head_channels: int = 0) -> None:
        super().__init__()
        self.backbone = backbone if isinstance(backbone, Backbone) else WrappedBackbone(backbone)
        self.boundary_count = len(scheme.boundaries)
        self.boundary_head = self._head(self.boundary_count, head_channels)
        self.lesion_head = self._head(1 + len(scheme.lesions), head_channels)
        bias = self.lesion_head.get_parameter("output.bias")
        nn.init.constant_(bias[: math.prod(self.backbone.stride)], BACKGROUND_HEAD_START)
        self.engine = TopologyEngine(scheme)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _head(self, outputs: int, hidden: int) -> nn.Sequential:
        """Each output has one channel for each of the pixels that a feature covers, row by row."""
        head, width = nn.Sequential(), self.backbone.out_channels
        if hidden:
            head.add_module("hidden", conv_block(width, hidden))
        channels = outputs * math.prod(self.backbone.stride)
        head.add_module("output", nn.Conv2d(hidden or width, channels, 1))
        return head

    def logits(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Boundary logits ``(N, S, H, W)`` and lesion logits ``(N, 1 + K, H, W)``.

        They are float32 under autocast too, since bfloat16 cannot tell rows above 256 apart.
        """
        height, width = image.shape[2:]
        rows, columns = self.backbone.multiple
        padding = (0, (columns - width % columns) % columns, 0, (rows - height % rows) % rows)
        features = self.backbone(functional.pad(image, padding))
        return (
            self._unfold(self.boundary_head(features))[:, :, :height, :width],
            self._unfold(self.lesion_head(features))[:, :, :height, :width],
        )

    def _unfold(self, logits: Tensor) -> Tensor:
        count, _, height, width = logits.shape
        rows, columns = self.backbone.stride
        cells = logits.contiguous().view(count, -1, rows, columns, height, width)
        pixels = cells.permute(0, 1, 4, 2, 5, 3).reshape(count, -1, height * rows, width * columns)
        return pixels.float()

    def anatomy(self, image: Tensor) -> Anatomy:
        """The unconstrained prediction, on which most losses act."""
        boundary_logits, lesion_logits = self.logits(image)
        probabilities = boundary_logits.softmax(dim=2)
        sizes = [1, lesion_logits.shape[1] - 1]
        background, lesions = lesion_logits.softmax(dim=1).split(sizes, dim=1)
        return Anatomy(probabilities, expected_rows(probabilities), background, lesions)

    def forward(self, image: Tensor) -> Tensor:
        """The binary spatial factors ``(N, S + 1 + K, H, W)``; see `Topology`."""
        anatomy = self.anatomy(image)
        return self.engine(anatomy.rows, anatomy.lesions).factors
