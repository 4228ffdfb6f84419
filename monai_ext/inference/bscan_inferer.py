"""Running SD-RetinaNet over the B-scans of a volume."""

from collections.abc import Iterator

import numpy as np
import torch
from monai.inferers.inferer import Inferer
from torch import Tensor
from torch.nn import functional

from monai_ext.inference.threads import share_out
from monai_ext.networks.decoding import locate_boundaries
from monai_ext.networks.folding import fold_batch_norms
from monai_ext.networks.sd_retinanet import SDRetinaNet
from monai_ext.precision import autocast
from monai_ext.transforms.predictions import Prediction, batch_prediction
from monai_ext.transforms.working_grid import TISSUE_LEVEL, working_bscans

# The band is found in blocks of these rows and columns.
BLOCK = (8, 8)
MARGIN_ROWS = 24
# Whole strides of the network, so that it samples a band as it does the whole B-scan.
BAND_STEP = 32
# A band is too tight if a boundary comes this near to one of its cut edges.
CLEARANCE_ROWS = 8


def tissue_blocks(bscan: Tensor) -> Tensor:
    """Which blocks of a working B-scan ``(1, 1, h, w)`` in [0, 1] hold tissue, as a bool image."""
    return functional.avg_pool2d(bscan, BLOCK)[0, 0] * 255 > TISSUE_LEVEL


def bright_band(bscan: Tensor) -> slice:
    """The rows of a working B-scan ``(1, 1, h, w)`` in [0, 1] that hold tissue, with a margin."""
    height = bscan.shape[2]
    tissue = tissue_blocks(bscan).any(dim=1).nonzero()[:, 0] * BLOCK[0]
    if not len(tissue):
        return slice(0, height)
    top, bottom = int(tissue[0]) - MARGIN_ROWS, int(tissue[-1]) + MARGIN_ROWS
    first_step, last_step = top // BAND_STEP, bottom // BAND_STEP + 1
    return slice(max(first_step * BAND_STEP, 0), min(last_step * BAND_STEP, height))


class BScanInferer(Inferer):
    """Predict each B-scan of working images ``(N, 1, h, w, D)`` on its own.

    The network sees only the band of rows that holds tissue, or all of them if the retina that it
    finds reaches the band's edge.
    """

    def __init__(self, *, amp: bool = True) -> None:
        self.amp = amp

    def __call__(self, inputs: Tensor, network: SDRetinaNet) -> Prediction:  # type: ignore[override]
        volumes = working_bscans(inputs)
        bscans, network = volumes.flatten(0, 1), fold_batch_norms(network)
        count, height, width = bscans.shape
        # From NumPy, whose zeros take no memory in the rows that stay empty.
        shape = (count, 1 + len(network.engine.tops), height, width)
        lesions = torch.from_numpy(np.zeros(shape, dtype=np.float16))
        lesions[:, 0] = 1
        lines = torch.empty((2, count, network.boundary_count, width))

        def predict(indices: Iterator[int]) -> None:
            # One context for them all, so that the weights are cast once.
            with torch.no_grad(), autocast(bscans.device, enabled=self.amp):
                for index in indices:
                    band, *parts = self._predict(network, bscans[index].contiguous()[None, None])
                    lesions[index, :, band], lines[0, index], lines[1, index] = parts

        share_out(predict, count, device=bscans.device)
        return batch_prediction(lesions, *lines, volumes=len(volumes))

    def _predict(
        self, network: SDRetinaNet, bscan: Tensor, band: slice | None = None
    ) -> tuple[slice, Tensor, Tensor, Tensor]:
        """The band, its lesion probabilities, and the boundaries' rows and spreads."""
        height, band = bscan.shape[2], band or bright_band(bscan)
        boundary_logits, lesion_logits = network.logits(bscan[:, :, band])
        with autocast(bscan.device, enabled=False):
            rows, spread = locate_boundaries(boundary_logits)
            lesions = lesion_logits.softmax(dim=1)
        rows += band.start
        cuts_top = band.start > 0 and rows.min() < band.start + CLEARANCE_ROWS
        if cuts_top or (band.stop < height and rows.max() > band.stop - CLEARANCE_ROWS):
            return self._predict(network, bscan, slice(0, height))
        return band, lesions[0], rows[0], spread[0]
