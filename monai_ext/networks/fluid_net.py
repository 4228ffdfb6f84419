"""A shared 3D encoder, global reasoning attention and decoders that upsample differently."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_ext.errors import InputError
from monai_ext.networks.volume_blocks import (
    BACKBONES,
    NeighbourMixing,
    Triple,
    Upsampling,
    convolutions,
    unstack_bscans,
    upsampler,
)

# Heads start by giving lesions about 2%, near their share of a patch.
BACKGROUND_LOGIT = 4.0


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The sizes of a `FluidNet`, finest level first. The defaults are the paper's V-Net.

    Attributes:
        backbone: ``"vnet"``, ``"unet"`` or ``"resnet"``.
        encoder_blocks: Convolutions at each level; for ResNet, residual blocks after the first.
        decoder_blocks: Convolutions at each level but the coarsest.
        planar_levels: This many fine levels convolve within B-scans only.
        neighbour_levels: After these, each B-scan's features are mixed with its neighbours'.
        halve_bscans: Whether each level halves the B-scan axis along with the other two.
        stem_stride: Squares of this side are folded into channels on the way in, and unfolded on
            the way out, so that the finest level is cheap and the output keeps its resolution.
        light_upsampling: Interpolate after a 1×1×1 convolution instead of before a full one.
        dropout: Of whole channels, after the encoder and before each output.
    """

    backbone: str = "vnet"
    channels: Sequence[int] = (16, 32, 64, 128, 256)
    encoder_blocks: Sequence[int] = (1, 2, 3, 3, 3)
    decoder_blocks: Sequence[int] = (1, 2, 3, 3)
    planar_levels: int = 0
    neighbour_levels: Sequence[int] = ()
    halve_bscans: bool = True
    stem_stride: int = 1
    light_upsampling: bool = False
    dropout: float = 0.5

    def __post_init__(self) -> None:
        if self.backbone not in BACKBONES:
            raise InputError(f"backbone {self.backbone!r} must be one of {list(BACKBONES)}")
        if not len(self.channels) == len(self.encoder_blocks) == len(self.decoder_blocks) + 1:
            raise InputError(
                f"{len(self.channels)} levels of channels need as many encoder_blocks, "
                "and one fewer decoder_blocks"
            )
        if not set(self.neighbour_levels) <= set(range(len(self.channels))):
            raise InputError(f"neighbour_levels must lie between 0 and {len(self.channels) - 1}")

    @property
    def stride(self) -> Triple:
        """From one level to the next, as ``(D, H, W)``."""
        return (2 if self.halve_bscans else 1, 2, 2)

    def kernel(self, level: int) -> Triple:
        """The convolutions' size at a level, as ``(D, H, W)``."""
        return (1 if level < self.planar_levels else 3, 3, 3)


class DecoderStage(nn.Module):
    """Upsample to a level, take in its skip and convolve."""

    def __init__(self, sizes: Architecture, level: int, upsampling: Upsampling) -> None:
        super().__init__()
        channels, kernel = sizes.channels[level], sizes.kernel(level)
        self.concatenates = BACKBONES[sizes.backbone].concatenates_skips
        self.upsample = upsampler(
            upsampling,
            sizes.channels[level + 1],
            channels,
            stride=sizes.stride,
            kernel=None if sizes.light_upsampling else kernel,
        )
        merged = 2 * channels if self.concatenates else channels
        self.body = convolutions(merged, channels, sizes.decoder_blocks[level], kernel)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        fine = self.upsample(coarse).to(skip.dtype)
        return self.body(torch.cat([fine, skip], dim=1) if self.concatenates else fine + skip)


class Decoder(nn.Module):
    """From every level's features to logits ``(N, C, D, H, W)``."""

    def __init__(self, sizes: Architecture, classes: int, upsampling: Upsampling) -> None:
        super().__init__()
        levels = reversed(range(len(sizes.decoder_blocks)))
        self.stages = nn.ModuleList(DecoderStage(sizes, level, upsampling) for level in levels)
        self.dropout = nn.Dropout3d(float(sizes.dropout))
        self.stem_stride = sizes.stem_stride
        # A 1×1×1 convolution, in the form whose gradients stay channels last.
        self.head = nn.Linear(sizes.channels[0], classes * sizes.stem_stride**2)
        nn.init.constant_(self.head.bias[: sizes.stem_stride**2], BACKGROUND_LOGIT)

    def forward(self, levels: list[Tensor]) -> Tensor:
        features = levels[-1]
        for index, stage in enumerate(self.stages):
            features = stage(features, levels[-2 - index])
        folded = self.head(self.dropout(features).permute(0, 2, 3, 4, 1)).flatten(0, 1)
        logits = functional.pixel_shuffle(folded.permute(0, 3, 1, 2).contiguous(), self.stem_stride)
        return unstack_bscans(logits, features.shape[0])


class FluidNet(nn.Module):
    """Segment patches ``(N, 1, H, W, D)`` of any size, with intensities from 0 to 1.

    Args:
        lesion_classes: K. Logits have K + 1 channels, the background's first.
        decoders: How each decoder upsamples. Inference uses the first.
        attention: Applied to the features of `attention_level`, which feed both its skip and the
            next level.
    """

    def __init__(
        self,
        *,
        lesion_classes: int = 1,
        architecture: Architecture = Architecture(),
        decoders: Sequence[Upsampling] = get_args(Upsampling),
        attention: nn.Module | None = None,
        attention_level: int = 3,
    ) -> None:
        super().__init__()
        sizes, channels = architecture, architecture.channels
        if not decoders or not set(decoders) <= set(get_args(Upsampling)):
            raise InputError(f"decoders {decoders} must be a list from {get_args(Upsampling)}")
        if attention is not None and attention_level not in range(len(channels)):
            raise InputError(f"attention_level must lie between 0 and {len(channels) - 1}")
        self.stem_stride = sizes.stem_stride
        self.multiples = [
            stem * stride ** (len(channels) - 1)
            for stem, stride in zip(
                (1, self.stem_stride, self.stem_stride), sizes.stride, strict=True
            )
        ]
        stages = [
            convolutions(self.stem_stride**2, channels[0], sizes.encoder_blocks[0], sizes.kernel(0))
        ]
        for level, count in enumerate(sizes.encoder_blocks[1:], start=1):
            stage = BACKBONES[sizes.backbone].stage
            stages.append(
                stage(
                    channels[level - 1], channels[level], count, sizes.kernel(level), sizes.stride
                )
            )
        for level in sizes.neighbour_levels:
            stages[level] = nn.Sequential(stages[level], NeighbourMixing(channels[level]))
        if attention is not None:
            stages[attention_level] = nn.Sequential(stages[attention_level], attention)
        stages[-1] = nn.Sequential(stages[-1], nn.Dropout3d(float(sizes.dropout)))
        self.encoder = nn.ModuleList(stages)
        self.decoders = nn.ModuleList(Decoder(sizes, lesion_classes + 1, kind) for kind in decoders)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        """The first decoder's logits, ``(N, K + 1, H, W, D)``."""
        return _restore(self.decoders[0](self._encode(image)), image)

    def decode_all(self, image: Tensor) -> list[Tensor]:
        """Every decoder's logits."""
        levels = self._encode(image)
        return [_restore(decoder(levels), image) for decoder in self.decoders]

    def _encode(self, image: Tensor) -> list[Tensor]:
        bscans = image.permute(0, 4, 1, 2, 3)
        depth, height, width = bscans.shape[1], bscans.shape[3], bscans.shape[4]
        along, down, across = self.multiples
        padding = (0, -width % across, 0, -height % down, 0, 0, 0, -depth % along)
        padded = functional.pad(bscans, padding)
        folded = functional.pixel_unshuffle(padded.flatten(0, 1), self.stem_stride)
        channels_last = folded.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        features = unstack_bscans(channels_last, image.shape[0])
        levels = []
        for stage in self.encoder:
            features = stage(features)
            levels.append(features)
        return levels


def _restore(logits: Tensor, image: Tensor) -> Tensor:
    """Undo the padding and the change of axes."""
    height, width, depth = image.shape[2:]
    return logits[:, :, :depth, :height, :width].permute(0, 1, 3, 4, 2)
