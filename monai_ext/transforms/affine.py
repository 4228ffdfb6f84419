"""Random crops of a B-scan that tilt, bend and scale it, and move its labels with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from monai.config.type_definitions import KeysCollection
from torch.nn import functional

from monai_ext.transforms.sample import SAMPLE_KEYS, RandSampleTransformd, Sample, fill_gaps

# Emphasising bright pixels this much puts a B-scan's centre of mass in the retina.
BRIGHTNESS_POWER = 4
# The retina sits a little low in a crop, which leaves room for it to swell.
RETINA_POSITION = (0.56, 0.5)
# A staphyloma or a dome-shaped macula raises BM with the RPE, and is no PED. As shares of `sag`.
RIDGE_CHANCE, RIDGE_HEIGHT, RIDGES_PER_CROP = 0.25, 0.35, (0.6, 1.4)


class Warp(NamedTuple):
    """Moves each (row, column) point to ``matrix @ point + offset`` in an image of `size`.

    Attributes:
        bend: ``(W,)``, the rows by which each column of the new image then moves down.
    """

    matrix: np.ndarray
    offset: np.ndarray
    size: Sequence[int]
    bend: np.ndarray | float = 0.0

    def lines(self, rows: np.ndarray) -> np.ndarray:
        """Resample lines ``(..., W)``. Gaps, folds and points outside the image become NaN."""
        height, width = self.size
        warped = np.full((*rows.shape[:-1], width), np.nan, dtype=np.float32)
        for index in map(tuple, np.argwhere(np.isfinite(rows).any(axis=-1))):
            points = np.stack([fill_gaps(rows[index]), np.arange(rows.shape[-1])])
            points = self.matrix @ points + self.offset[:, None]
            points[0, np.isnan(rows[index])] = np.nan
            moved, columns = points if self.matrix[1, 1] > 0 else points[:, ::-1]
            furthest = np.maximum.accumulate(columns)
            moved[furthest > np.minimum.accumulate(columns[::-1])[::-1]] = np.nan
            warped[index] = np.interp(np.arange(width), furthest, moved, left=np.nan, right=np.nan)
        warped += self.bend
        return np.where((warped >= 0) & (warped <= height - 1), warped, np.nan)

    def apply(self, sample: Sample) -> None:
        """Warp a sample in place, and say which of its pixels are no padding."""
        extent, inverse = np.array(sample.image.shape[1:]), np.linalg.inv(self.matrix)
        # grid_sample wants (column, row) pairs that run from -1 to 1 between the image's edges.
        steps = (2 * inverse / extent[:, None])[::-1].astype(np.float32)
        origin = ((1 - 2 * inverse @ self.offset) / extent - 1)[::-1].astype(np.float32)
        rows, columns = np.ogrid[: self.size[0], : self.size[1]]
        grid = np.empty((2, *self.size), dtype=np.float32)
        for plane, start, (down, across) in zip(grid, origin, steps, strict=True):
            plane[:] = (start + down * rows) + (across * columns - down * self.bend)
        marked, channels = sample.lesions.any(axis=(1, 2)), len(sample.image)
        pixels = torch.from_numpy(np.concatenate([sample.image, sample.lesions[marked]]))
        warped = functional.grid_sample(
            pixels[None], torch.from_numpy(grid).permute(1, 2, 0)[None], align_corners=False
        )[0].numpy()
        sample.image = warped[:channels]
        sample.lesions = np.zeros((len(sample.lesions), *self.size), dtype=np.float32)
        sample.lesions[marked] = warped[channels:]
        sample.rows = self.lines(sample.rows)
        sample.limits = None if sample.limits is None else self.lines(sample.limits)
        sample.inside = (np.abs(grid[:1]) <= 1) & (np.abs(grid[1:]) <= 1)


class RandAffineCropd(RandSampleTransformd):
    """Crop around the retina through a random affine map that may mirror but never inverts it.

    Ranges are symmetric, in pixels of the working grid, and most draws lie near their middle.
    A sample may stack neighbouring B-scans as channels.

    Args:
        size: The crop's rows and columns.
        rotation: In radians.
        shear: Rows per column, which is how a tilted eye appears, and columns per row.
        scale: The largest axial and lateral magnification.
        shift: Axial and lateral translation, as fractions of `size`.
        sag: The most by which the crop is bent into a myopic eye's bowl, as a fraction of its
            height. It is bent half as far the other way.
        edge_share: This share of crops lies at either end of the B-scan, where the optic disc and
            blank margins are, and boundaries are seldom graded.
    """

    def __init__(
        self,
        keys: KeysCollection = SAMPLE_KEYS,
        *,
        size: Sequence[int],
        rotation: float,
        shear: Sequence[float],
        scale: Sequence[float],
        shift: Sequence[float],
        sag: float = 0.0,
        edge_share: float = 0.0,
    ) -> None:
        super().__init__(keys)
        self.size = np.array(size)
        self.sag_rows = sag * size[0]
        self.edge_share = edge_share
        self.ranges = np.array([rotation, *shear, *np.log(scale), *(self.size * shift)])

    def _change(self, sample: Sample) -> None:
        draws = self.R.triangular(-1, 0, 1, size=len(self.ranges)) * self.ranges
        angle, tilt, lean = draws[:3]
        cos, sin = np.cos(angle), np.sin(angle)
        scale = np.exp(draws[3:5]) * (1, self.R.choice([-1, 1]))
        matrix = np.array([[cos, -sin], [sin, cos]]) @ [[1, tilt], [lean, 1]] @ np.diag(scale)
        reach = self.size[1] / abs(scale[1]) / 2
        centre = self._centre(sample, reach) if sample.centre is None else sample.centre
        offset = (self.size - 1) * RETINA_POSITION + draws[5:] - matrix @ centre
        Warp(matrix, offset, self.size.tolist(), self._bend()).apply(sample)

    def _bend(self) -> np.ndarray:
        x = np.linspace(-1, 1, self.size[1])
        bowl = self.R.triangular(-0.5, 0, 1) * (1 / 3 - x**2)
        ridges = np.sin(np.pi * (self.R.uniform(*RIDGES_PER_CROP) * x + self.R.uniform(0, 2)))
        ridges *= self.R.uniform(0, RIDGE_HEIGHT) * (self.R.rand() < RIDGE_CHANCE)
        return (self.sag_rows * (bowl + ridges)).astype(np.float32)

    def _centre(self, sample: Sample, reach: float) -> np.ndarray:
        """A point in the retina from which `reach` columns each way are graded, if any are."""
        image = sample.image[0]
        graded = np.flatnonzero(np.isfinite(sample.rows).any(axis=0))
        first, last = graded[[0, -1]] if len(graded) else (0, image.shape[1] - 1)
        slack = max((last - first) / 2 - reach, 0)
        column = (first + last) / 2 + self.R.uniform(-slack, slack)
        if self.edge_share and self.R.rand() < self.edge_share and image.shape[1] > 2 * reach:
            column = self.R.choice([reach, image.shape[1] - reach])
        nearby = image[:, max(int(column - reach), 0) : int(column + reach) + 1 : 8]
        brightness = (nearby**BRIGHTNESS_POWER).sum(axis=1) + 1e-9
        return np.array([np.average(np.arange(len(image)), weights=brightness), column])
