"""Supervised Dice and cross-entropy for `PixelClassifier`, on batches from `BScanBatches`."""

from collections.abc import Mapping

import numpy as np
from skimage.color import label2rgb
from torch import Tensor, nn
from torch.nn import functional

from monai_ext.losses.boundary import masked_mean
from monai_ext.losses.lesion import (
    coarse_pixels,
    known_pixels,
    lesion_dice_loss,
    partial_cross_entropy,
    resolve_coarse_marks,
)
from monai_ext.networks.pixel_classifier import PixelClassifier
from monai_ext.precision import autocast
from monai_ext.topology import depth_below

Batch = Mapping[str, Tensor]


class PixelObjective(nn.Module):
    """Layers are learned in the columns where every boundary is graded."""

    def __init__(self, *, network: PixelClassifier, amp: bool = True) -> None:
        super().__init__()
        self.network = network
        self.amp = amp

    def _logits(self, image: Tensor) -> list[Tensor]:
        with autocast(image.device, enabled=self.amp):
            return self.network(image)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        regions, lesions = self._logits(batch["image"])
        rows, inside = batch["rows"], batch["inside"]
        labels = (depth_below(rows, regions.shape[2]) >= 0).sum(dim=1)
        graded = rows.isfinite().all(dim=1)[:, None, None] & inside
        errors = functional.cross_entropy(regions, labels, reduction="none")
        one_hot = regions.new_zeros(regions.shape).scatter_(1, labels[:, None], 1)
        valid = known_pixels(batch["lesions"], batch["graded"], batch["incomplete"]) & inside
        marks = batch["lesions"].where(valid, 0)
        reference = resolve_coarse_marks(marks, coarse_pixels(marks).nonzero(), lesions[:, 1:])
        return {
            "layer_cross_entropy": masked_mean(errors, graded[:, 0]),
            "layer_dice": lesion_dice_loss(regions.softmax(dim=1), one_hot, graded),
            "cross_entropy": partial_cross_entropy(lesions, reference, valid),
            "dice": lesion_dice_loss(lesions.softmax(dim=1)[:, 1:], reference, valid),
        }

    def preview(self, batch: Batch) -> dict[str, np.ndarray]:
        """The batch side by side with its layers coloured."""
        labels = self._logits(batch["image"])[0].argmax(dim=1)
        layers, grey = (
            np.hstack(list(part.cpu().numpy())) for part in (labels, batch["image"][:, 0])
        )
        return {"overlay": label2rgb(layers, grey, bg_label=0).clip(0, 1)}
