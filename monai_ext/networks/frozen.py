"""SD-RetinaNet with fixed weights, arranged for speed.

A feature of the backbone covers a cell of several pixels. Putting every logit at its own pixel
would cost as much as decoding it, so only the results are put there.
"""

import math
from typing import NamedTuple

import torch
from monai.networks.utils import eval_mode
from torch import Tensor, nn

from monai_ext.networks.decoding import locate_in_columns
from monai_ext.networks.folding import fold_batch_norms
from monai_ext.networks.quantised import QuantisedUNet, can_quantise
from monai_ext.networks.sd_retinanet import SDRetinaNet
from monai_ext.precision import autocast_dtype

# A pixel is plain background unless some lesion has these odds against it.
LEAST_ODDS = 0.02
LOG2_E = math.log2(math.e)


class Findings(NamedTuple):
    """What the network finds in a batch of images, in float32 and on the CPU.

    Attributes:
        rows: ``(N, S, W)``, as from `locate_in_columns`, like `spread`.
        pixels: ``(3, P)``, the image, row and column of each pixel that may be of a lesion.
        chances: ``(1 + K, P)``, their probabilities, the background's first.
    """

    rows: Tensor
    spread: Tensor
    pixels: Tensor
    chances: Tensor


class FrozenNetwork:
    """A copy of a network for prediction alone.

    Args:
        amp: Whether to compute in the device's fastest type, and a `CompactUNet` on an x86
            processor in 8-bit integers. Decoding is always in float32.
    """

    def __init__(self, network: SDRetinaNet, *, amp: bool) -> None:
        self.original, self.weights, self.amp = network, _weights(network), amp
        device = self.weights.device
        self.dtype = autocast_dtype(device) if amp else torch.float32
        folded = fold_batch_norms(network)
        for layer in folded.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(self.dtype)  # Autocast would do it for every image.
        self.backbone = folded.backbone
        if amp and can_quantise(network.backbone, device, self.dtype):
            with eval_mode(network):
                self.backbone = QuantisedUNet(network.backbone, self.dtype)
        self.heads = [(head[:-1], head[-1]) for head in (folded.boundary_head, folded.lesion_head)]

    def is_copy_of(self, network: nn.Module, *, amp: bool) -> bool:
        """Whether a new copy would be the same. The original may have been trained or moved."""
        if network is not self.original or amp != self.amp:
            return False
        weights = _weights(network)
        same_type = not amp or self.dtype == autocast_dtype(weights.device)
        return same_type and weights.device == self.weights.device and weights.equal(self.weights)

    def __call__(self, images: Tensor, height: int) -> Findings:
        """Predict the first `height` rows of images ``(N, 1, H, W)``.

        H and W must be multiples of the backbone's `multiple`.
        """
        kind, reduced = images.device.type, self.dtype != torch.float32
        with torch.autocast(kind, self.dtype if reduced else None, enabled=reduced):
            features = self.backbone(images)
            boundaries, lesions = [
                self._cells(hidden(features), last) for hidden, last in self.heads
            ]
        with torch.autocast(kind, enabled=False):
            parts = *_boundaries(boundaries, height), *_lesions(lesions)
        return Findings(*(part.cpu() for part in parts))

    def _cells(self, features: Tensor, head: nn.Module) -> Tensor:
        """Logits ``(N, C, r, c, h, w)`` for h × w cells of r × c pixels, each plane contiguous."""
        count, _, height, width = features.shape
        weight, bias = head.get_parameter("weight").flatten(1), head.get_parameter("bias")
        logits = torch.addmm(bias[:, None], weight, features.movedim(1, -1).flatten(0, 2).T)
        return logits.view(-1, *self.backbone.stride, count, height, width).movedim(3, 0)


def _weights(network: nn.Module) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in network.state_dict().values()])


def _boundaries(cells: Tensor, height: int) -> tuple[Tensor, Tensor]:
    """The rows and spreads ``(N, S, W)`` of boundary logits by cell."""
    count, boundaries, _, columns, _, width = cells.shape
    # Each column of a cell passes for a boundary of its own.
    by_row = cells.permute(0, 1, 3, 4, 2, 5)
    logits = torch.empty(by_row.shape, device=cells.device).copy_(by_row)
    logits = logits.view(count, boundaries * columns, -1, width)[:, :, :height]
    # In place and in powers of two, which takes a third of a softmax's time.
    torch.add(logits.amax(dim=2, keepdim=True) * -LOG2_E, logits, alpha=LOG2_E, out=logits)
    lines = locate_in_columns(logits.exp2_())
    rows, spread = (
        line.unflatten(1, (boundaries, columns)).transpose(2, 3).flatten(2) for line in lines
    )
    return rows, spread


def _lesions(cells: Tensor) -> tuple[Tensor, Tensor]:
    """The `Findings.pixels` and `Findings.chances` of lesion logits by cell."""
    _, classes, rows, columns, _, _ = cells.shape
    strongest = cells[:, 1:].amax(dim=1) if classes > 1 else cells[:, 0] - math.inf
    likely = strongest.sub_(cells[:, 0]).sub_(math.log(LEAST_ODDS)).relu_().bool()
    image, row, column, down, across = likely.nonzero(as_tuple=True)
    places = likely.flatten().nonzero().T.expand(classes, -1)
    chances = cells.movedim(1, 0).flatten(1).gather(1, places).float().softmax(dim=0)
    return torch.stack([image, down * rows + row, across * columns + column]), chances
