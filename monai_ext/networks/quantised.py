"""The compact U-Net in 8-bit integers, which x86 processors multiply several times as fast.

No scans are needed to calibrate it, as each batch norm says over what range its output lies. A
feature is stored as a uint8 count of its channel's unit, and the units are folded into the weights.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from monai_ext.networks.backbones import Backbone, CompactUNet

# Features are clipped this many standard deviations above their mean.
REACH = 8.0
MOST_UNITS = 255
# With larger weights, processors without VNNI would overflow in adding two products.
LARGEST_WEIGHT = 64
# oneDNN lays out weights for one size of image. That layout serves nearly all others.
USUAL_SIZE = (256, 384)


def can_quantise(backbone: nn.Module, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether `QuantisedUNet` can take a backbone's place, and would be faster."""
    wide_vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    runs = device.type == "cpu" and wide_vectors and torch.backends.mkldnn.is_available()
    return runs and dtype != torch.float16 and type(backbone) is CompactUNet


class Counting(NamedTuple):
    """A uint8 value ``v`` stands for ``step * (v - zero)`` units."""

    step: float
    zero: int


PLAIN = Counting(1.0, 0)


class IntegerConv:
    """A convolution of uint8 features by oneDNN.

    Args:
        units: Of the input's channels and of the output's.
        size: The input's usual height and width.
    """

    def __init__(self, conv: Any, units: tuple[Tensor, Tensor], size: Sequence[int]) -> None:
        weight = conv.weight * units[0][:, None, None] / units[1][:, None, None, None]
        scales = weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-12) / LARGEST_WEIGHT
        integers = _round_kernels(weight / scales[:, None, None, None])
        geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        shape = (1, conv.in_channels, *size)
        packed = torch.ops.onednn.qconv_prepack(integers, scales, *PLAIN, *geometry, shape)
        self.weights = packed, scales, torch.zeros(len(scales), dtype=torch.long)
        self.settings = conv.bias / units[1], *geometry

    def __call__(
        self,
        features: Tensor,
        counting: Counting = PLAIN,
        *,
        dtype: torch.dtype | None = None,
        then: str = "relu",
    ) -> Tensor:
        """The output in its units, rounded to uint8 unless a float `dtype` is given."""
        return torch.ops.onednn.qconv_pointwise(
            features, *counting, *self.weights, *self.settings, *PLAIN, dtype, then, [], ""
        )

    def add_to(self, other: Tensor, features: Tensor, counting: Counting) -> Tensor:
        """Add the output to `other` in place. The sum follows `counting`."""
        operands = features, *PLAIN, *self.weights, other, *self.settings
        return torch.ops.onednn.qconv2d_pointwise.binary(
            *operands, *counting, None, *PLAIN, "sum", None, None, [], None
        )


class QuantisedUNet(Backbone):
    """Gives nearly the features of a `CompactUNet` in evaluation mode, as `dtype`."""

    @torch.no_grad()
    def __init__(self, unet: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.out_channels, self.dtype = unet.out_channels, dtype
        self.stride, self.multiple = unet.stride, unet.multiple
        unit, size, skips = torch.tensor([1 / MOST_UNITS]), list(USUAL_SIZE), []
        self.encoder: list[list[IntegerConv]] = [[] for _ in unet.encoder]
        for convs, level in zip(self.encoder, unet.encoder, strict=True):
            for conv, norm, _ in level:
                before, unit = unit, _unit_after(norm)
                convs.append(IntegerConv(fuse_conv_bn_eval(conv, norm), (before, unit), size))
                size = [side // step for side, step in zip(size, conv.stride, strict=True)]
            skips.append((unit, size))
        skips.pop()
        self.context: list[tuple[IntegerConv, Tensor]] = []
        for conv, norm, _ in unet.context:
            before, unit = unit, unit.hypot(_unit_after(norm))
            widen = IntegerConv(fuse_conv_bn_eval(conv, norm), (before, unit), size)
            self.context.append((widen, (before / unit)[:, None, None]))
        self.decoder: list[tuple[IntegerConv, IntegerConv]] = []
        for narrowing, (conv, norm, _) in zip(unet.narrow, unet.decoder, strict=True):
            skip_unit, size = skips.pop()
            narrow = IntegerConv(narrowing, (unit, skip_unit), size)
            unit = _unit_after(norm) if skips else torch.ones_like(skip_unit)
            decode = IntegerConv(fuse_conv_bn_eval(conv, norm), (skip_unit, unit), size)
            self.decoder.append((narrow, decode))

    def forward(self, image: Tensor) -> Tensor:
        if len(image) > 1:  # So that none sets the range of another's sums.
            return torch.cat([self.forward(one) for one in image.split(1)])
        features, skips = _to_uint8(image * MOST_UNITS), []
        for level in self.encoder:
            for conv in level:
                features = conv(features)
            skips.append(features)
        skips.pop()
        for widen, rescaling in self.context:
            features = _to_uint8(widen(features, dtype=torch.float32).add_(features * rescaling))
        for narrow, decode in self.decoder:
            # No batch norm bounds this sum, so its range is measured on the coarser level.
            counting = _counting_of_sum(narrow(features, dtype=torch.float32, then="none"))
            upsampled = functional.interpolate(features, scale_factor=2.0)
            summed = narrow.add_to(skips.pop(), upsampled, counting)
            features = decode(summed, counting, dtype=None if skips else self.dtype)
        return features


def _unit_after(norm: nn.BatchNorm2d) -> Tensor:
    reach = norm.bias + REACH * norm.weight.abs()
    # A channel that is nearly dead may still be added to a lively one.
    return reach.clamp(min=reach.median() / 2).clamp(min=1e-6) / MOST_UNITS


def _counting_of_sum(added: Tensor) -> Counting:
    """One that holds all of `added` on top of a skip connection, which seldom passes half full."""
    low, high = (float(value) for value in added.movedim(1, -1).aminmax())
    low, high = min(low, 0), max(high, 0) + MOST_UNITS / 2
    step = (high - low) / MOST_UNITS
    return Counting(step, round(-low / step))


def _round_kernels(weight: Tensor) -> Tensor:
    """Round to int8 so that each kernel nearly keeps its sum, which smooth features depend on."""
    shifted = weight.clone()
    for _ in range(4):
        lacking = (weight - shifted.round()).sum(dim=(2, 3), keepdim=True).round()
        shifted += lacking / (2 * weight[0, 0].numel())
    return shifted.round().clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT).to(torch.int8)


def _to_uint8(units: Tensor) -> Tensor:
    return units.add_(0.5).clamp_(0, MOST_UNITS).to(torch.uint8)
