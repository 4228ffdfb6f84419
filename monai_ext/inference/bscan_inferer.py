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
from monai_ext.transforms.working_grid import SMALLEST_SIDE, TISSUE_LEVEL, working_bscans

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


def unpadded(bscan: Tensor) -> tuple[slice, slice]:
    """The rows and columns of a working B-scan ``(h, w)`` between any blank ones at its edges."""
    peaks, blank = (bscan.amax(dim=1), bscan.amax(dim=0)), bscan.min()
    rows, columns = ((peak > blank).nonzero()[:, 0].tolist() for peak in peaks)
    if min(len(rows), len(columns)) < SMALLEST_SIDE:
        return slice(0, bscan.shape[0]), slice(0, bscan.shape[1])
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


class BScanInferer(Inferer):
    """Predict each B-scan of working images ``(N, 1, h, w, D)`` on its own.

    The network sees only the band of rows that holds tissue, or all of them if the retina that it
    finds reaches the band's edge.

    Args:
        trim_padding: Hide blank rows and columns at the edges, which would shift the network's
            strides and so move lesions by a few percent.
    """

    def __init__(self, *, amp: bool = True, trim_padding: bool = True) -> None:
        self.amp = amp
        self.trim_padding = trim_padding

    def __call__(self, inputs: Tensor, network: SDRetinaNet) -> Prediction:  # type: ignore[override]
        volumes = working_bscans(inputs)
        bscans, network = volumes.flatten(0, 1), fold_batch_norms(network)
        count, height, width = bscans.shape
        # From NumPy, whose zeros take no memory in the rows that stay empty.
        shape = (count, 1 + len(network.engine.tops), height, width)
        lesions = torch.from_numpy(np.zeros(shape, dtype=np.float16))
        lesions[:, 0] = 1
        lines = torch.empty((2, count, network.boundary_count, width))
        whole = slice(0, height), slice(0, width)

        def predict(indices: Iterator[int]) -> None:
            # One context for them all, so that the weights are cast once.
            with torch.no_grad(), autocast(bscans.device, enabled=self.amp):
                for index in indices:
                    bscan = bscans[index]
                    down, across = unpadded(bscan) if self.trim_padding else whole
                    picture = bscan[down, across].contiguous()[None, None]
                    band, chances, rows, spread = self._predict(network, picture)
                    lesions[index, :, down, across][:, band] = chances
                    margins = across.start, width - across.stop
                    found = torch.stack([rows + down.start, spread])
                    lines[:, index] = functional.pad(found, margins, mode="replicate")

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
