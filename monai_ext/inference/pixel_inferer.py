"""Boundaries from a pixel classifier, extracted as SD-RetinaNet's authors do for theirs."""

import numpy as np
import torch
from monai.inferers.inferer import Inferer
from monai.transforms.utils import get_largest_connected_component_mask
from scipy.ndimage import distance_transform_edt
from torch import Tensor, nn

from monai_ext.precision import autocast
from monai_ext.transforms.predictions import Prediction, batch_prediction
from monai_ext.transforms.sample import fill_gaps
from monai_ext.transforms.working_grid import working_bscans


def extract_boundaries(regions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each region's largest component, from ``(H, W)`` labels 0 to `count`.

    Returns:
        Rows ``(count, W)``, bridged where a column misses the component, and each column's
        distance from one that has it.
    """
    rows, gaps = np.zeros((2, count, regions.shape[1]), dtype=np.float32)
    for index in range(count):
        if not (region := regions == index + 1).any():
            rows[index], gaps[index] = rows[index - 1], regions.shape[1]
            continue
        largest = get_largest_connected_component_mask(region)
        found = largest.any(axis=0)
        rows[index] = fill_gaps(np.where(found, largest.argmax(axis=0) - 0.5, np.nan))
        gaps[index] = distance_transform_edt(~found)
    return rows, gaps


class PixelInferer(Inferer):
    """Predict each B-scan of ``(N, 1, h, w, D)``. The spread is 0 in found columns."""

    def __init__(self, *, amp: bool = True) -> None:
        self.amp = amp

    def __call__(self, inputs: Tensor, network: nn.Module) -> Prediction:  # type: ignore[override]
        parts = []
        for bscan in working_bscans(inputs).flatten(0, 1):
            with autocast(inputs.device, enabled=self.amp):
                regions, lesions = (logits[0].cpu() for logits in network(bscan[None, None]))
            lines = extract_boundaries(regions.max(dim=0).indices.numpy(), len(regions) - 1)
            parts.append((lesions.softmax(dim=0).half(), *map(torch.from_numpy, lines)))
        return batch_prediction(*map(torch.stack, zip(*parts, strict=True)), volumes=len(inputs))
