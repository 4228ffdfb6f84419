"""Supervised Dice and cross-entropy for `PixelClassifier`, on batches from `BScanBatches`."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_ext.inference.pixel_inferer import extract_boundaries
from monai_ext.losses.boundary import masked_mean
from monai_ext.losses.lesion import (
    coarse_pixels,
    graded_cross_entropy,
    known_pixels,
    lesion_dice_loss,
    resolve_coarse_marks,
)
from monai_ext.networks.pixel_classifier import PixelClassifier
from monai_ext.objectives.batch_labels import Batch
from monai_ext.objectives.previews import Strip, draw_preview
from monai_ext.precision import autocast
from monai_ext.topology import depth_below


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
        background, found = lesions.softmax(dim=1).tensor_split([1], dim=1)
        return {
            "layer_cross_entropy": masked_mean(errors, graded[:, 0]),
            "layer_dice": lesion_dice_loss(regions.softmax(dim=1), one_hot, graded),
            "cross_entropy": graded_cross_entropy(background, found, reference, valid),
            "dice": lesion_dice_loss(found, reference, valid),
        }

    def preview(self, batch: Batch) -> dict[str, np.ndarray]:
        """The batch's labels over its prediction."""
        image, scheme = batch["image"], self.network.scheme
        regions, lesions = self._logits(image)
        layers = regions.argmax(dim=1).cpu().numpy()
        rows = np.stack([extract_boundaries(one, len(scheme.boundaries))[0] for one in layers])
        strips = {
            "Reference, where graded": Strip(image, batch["lesions"], batch["rows"]),
            "Prediction": Strip(image, lesions.softmax(dim=1)[:, 1:], torch.from_numpy(rows)),
        }
        return {"overlay": draw_preview(strips, scheme)}
