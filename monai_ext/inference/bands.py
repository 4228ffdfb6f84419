"""The part of each working B-scan that the network needs to see."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monai_ext.transforms.working_grid import SMALLEST_SIDE, TISSUE_LEVEL

# Tissue is found in blocks of these rows and columns.
BLOCK = (8, 8)
# Below, the bright choroid is margin enough.
ROWS_ABOVE, ROWS_BELOW = 16, 8
# Whole strides of the network, so that it samples a band as it does the whole B-scan.
BAND_STEP = 32
# A band is too tight if a boundary comes this near to one of its edges.
CLEARANCE_ROWS = 8
DEEPENING_ROWS = 2 * BAND_STEP


class Band(NamedTuple):
    """The `rows` and `columns` of a B-scan to predict, and all the `picture_rows` that it has."""

    bscan: int
    rows: slice
    columns: slice
    picture_rows: slice

    @property
    def height(self) -> int:
        return self.rows.stop - self.rows.start

    @property
    def width(self) -> int:
        return self.columns.stop - self.columns.start

    def holding(self, boundaries: Tensor) -> Band:
        """This band, widened where boundaries, in the B-scan's rows, come near to its edge."""
        top, bottom = (float(row) for row in boundaries.aminmax())
        start, stop = self.rows.start, self.rows.stop
        if top < start + CLEARANCE_ROWS:  # A tall cyst's dim roof may lie anywhere above.
            start = self.picture_rows.start
        if bottom > stop - CLEARANCE_ROWS:
            stop = min(stop + DEEPENING_ROWS, self.picture_rows.stop)
        return self._replace(rows=slice(start, stop))


def tissue_blocks(bscan: Tensor) -> Tensor:
    """Which blocks of a working B-scan ``(1, 1, h, w)`` in [0, 1] hold tissue, as a bool image."""
    strips = bscan[0, 0].unfold(0, BLOCK[0], BLOCK[0]).mean(dim=2)  # Faster than pooling both ways.
    return functional.avg_pool1d(strips, BLOCK[1]) * 255 > TISSUE_LEVEL


def bright_band(bscan: Tensor) -> slice:
    """The rows of a working B-scan ``(1, 1, h, w)`` in [0, 1] that hold tissue, with a margin."""
    return _around(tissue_blocks(bscan).any(dim=1).cpu().numpy(), slice(0, bscan.shape[2]))


def find_bands(bscans: Tensor, *, trim_padding: bool) -> list[Band]:
    """The bands of working B-scans ``(D, h, w)``. It waits for a GPU twice, whatever their number.

    Args:
        trim_padding: Whether blank rows and columns at the edges are left out of the picture.
    """
    count, height, width = bscans.shape
    pictures = _unpadded(bscans) if trim_padding else [(slice(0, height), slice(0, width))] * count
    tissue = torch.zeros((count, height // BLOCK[0]), dtype=torch.bool, device=bscans.device)
    for index, picture in enumerate(pictures):
        found = tissue_blocks(bscans[index][picture][None, None]).any(dim=1)
        tissue[index, : len(found)] = found
    return [
        Band(index, _around(found, rows), columns, rows)
        for index, (found, (rows, columns)) in enumerate(
            zip(tissue.cpu().numpy(), pictures, strict=True)
        )
    ]


def _around(tissue: np.ndarray, picture: slice) -> slice:
    """The rows around those blocks of the `picture`'s rows that hold `tissue`."""
    if not len(rows := np.flatnonzero(tissue) * BLOCK[0]):
        return picture
    top = int(rows[0] - ROWS_ABOVE) // BAND_STEP * BAND_STEP
    bottom = (int(rows[-1] + ROWS_BELOW) // BAND_STEP + 1) * BAND_STEP
    return slice(picture.start + max(top, 0), min(picture.start + bottom, picture.stop))


def _unpadded(bscans: Tensor) -> list[tuple[slice, slice]]:
    """The rows and columns of each B-scan between any blank ones at its edges."""
    _, height, width = bscans.shape
    peaks = torch.cat([bscans.amax(dim=2), bscans.amax(dim=1)], dim=1)
    pictures = []
    for shown in (peaks > bscans.amin(dim=(1, 2))[:, None]).cpu().numpy():
        rows, columns = np.flatnonzero(shown[:height]), np.flatnonzero(shown[height:])
        if min(len(rows), len(columns)) < SMALLEST_SIDE:
            rows, columns = np.arange(height), np.arange(width)
        pictures.append((_span(rows), _span(columns)))
    return pictures


def _span(indices: np.ndarray) -> slice:
    return slice(int(indices[0]), int(indices[-1]) + 1)
