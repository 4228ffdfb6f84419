"""Random affine crops of a B-scan that move its boundaries and lesions with it.

The training transforms share one sample layout, of float32 arrays: ``"image"`` ``(1, H, W)`` in
[0, 1], ``"rows"`` ``(S, W)`` with NaN where ungraded, and ``"lesions"`` ``(K, H, W)``.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from monai.transforms.transform import Randomizable, Transform
from torch.nn import functional

Sample = dict[str, np.ndarray]
# Emphasising bright pixels this much puts a B-scan's centre of mass in the retina.
BRIGHTNESS_POWER = 4
# The retina sits a little low in a crop, which leaves room for it to swell.
RETINA_POSITION = (0.56, 0.5)


def fill_gaps(line: np.ndarray) -> np.ndarray:
    """Interpolate across the NaNs of a boundary that has at least one graded column."""
    graded = np.flatnonzero(np.isfinite(line))
    return np.interp(np.arange(len(line)), graded, line[graded])


def warp_boundaries(
    rows: np.ndarray, matrix: np.ndarray, offset: np.ndarray, size: Sequence[int]
) -> np.ndarray:
    """Move each (row, column) point to ``matrix @ point + offset`` and resample on the columns.

    Gaps, folds and points outside an image of `size` become NaN.
    """
    warped = np.full((len(rows), size[1]), np.nan, dtype=np.float32)
    for index in np.flatnonzero(np.isfinite(rows).any(axis=1)):
        points = np.stack([fill_gaps(rows[index]), np.arange(rows.shape[1])])
        points = matrix @ points + offset[:, None]
        points[0, np.isnan(rows[index])] = np.nan
        moved_rows, columns = points if matrix[1, 1] > 0 else points[:, ::-1]
        furthest = np.maximum.accumulate(columns)
        moved_rows[furthest > np.minimum.accumulate(columns[::-1])[::-1]] = np.nan
        warped[index] = np.interp(range(size[1]), furthest, moved_rows, left=np.nan, right=np.nan)
    return np.where((warped >= 0) & (warped <= size[0] - 1), warped, np.nan)


def warp_sample(
    sample: Mapping[str, np.ndarray], matrix: np.ndarray, offset: np.ndarray, size: Sequence[int]
) -> Sample:
    """Apply the map of `warp_boundaries`, adding ``"inside"``, which is false on padding."""
    extent = np.array(sample["image"].shape[1:])
    inverse = np.linalg.inv(matrix)
    # grid_sample wants (column, row) pairs that run from -1 to 1 between the image's edges.
    steps = (2 * inverse / extent[:, None])[::-1].astype(np.float32)
    origin = ((1 - 2 * inverse @ offset) / extent - 1)[::-1].astype(np.float32)
    rows, columns = np.ogrid[: size[0], : size[1]]
    grid = np.empty((2, *size), dtype=np.float32)
    for axis in range(2):
        grid[axis] = (origin[axis] + steps[axis, 0] * rows) + steps[axis, 1] * columns
    pixels = torch.from_numpy(np.concatenate([sample["image"], sample["lesions"]]))
    warped = functional.grid_sample(
        pixels[None], torch.from_numpy(grid).permute(1, 2, 0)[None], align_corners=False
    )[0].numpy()
    return {
        **sample,
        "image": warped[: len(sample["image"])],
        "lesions": warped[len(sample["image"]) :],
        "rows": warp_boundaries(sample["rows"], matrix, offset, size),
        "inside": (np.abs(grid[:1]) <= 1) & (np.abs(grid[1:]) <= 1),
    }


class RandAffineCropd(Randomizable, Transform):
    """Crop around the retina through a random affine map that may mirror but never inverts it.

    Ranges are symmetric, in pixels of the working grid, and most draws lie near their middle.
    A sample may stack neighbouring B-scans as channels, and name its own ``"centre"`` pixel.

    Args:
        size: The crop's rows and columns.
        rotation: In radians.
        shear: Rows per column, which is how a tilted eye appears, and columns per row.
        scale: The largest axial and lateral magnification.
        shift: Axial and lateral translation, as fractions of `size`.
        edge_share: This share of crops lies at either end of the B-scan, where the optic disc and
            blank margins are, and boundaries are seldom graded.
    """

    def __init__(
        self,
        *,
        size: Sequence[int],
        rotation: float,
        shear: Sequence[float],
        scale: Sequence[float],
        shift: Sequence[float],
        edge_share: float = 0.0,
    ) -> None:
        self.size = np.array(size)
        self.edge_share = edge_share
        self.limits = np.array([rotation, *shear, *np.log(scale), *(self.size * shift)])

    def __call__(self, data: Mapping[str, np.ndarray]) -> Sample:
        draws = self.R.triangular(-1, 0, 1, size=len(self.limits)) * self.limits
        angle, tilt, lean = draws[:3]
        cos, sin = np.cos(angle), np.sin(angle)
        scale = np.exp(draws[3:5]) * (1, self.R.choice([-1, 1]))
        matrix = np.array([[cos, -sin], [sin, cos]]) @ [[1, tilt], [lean, 1]] @ np.diag(scale)
        reach = self.size[1] / abs(scale[1]) / 2
        centre = data["centre"] if "centre" in data else self._centre(data, reach)
        offset = (self.size - 1) * RETINA_POSITION + draws[5:] - matrix @ centre
        return warp_sample(data, matrix, offset, self.size.tolist())

    def _centre(self, data: Mapping[str, np.ndarray], reach: float) -> np.ndarray:
        """A point in the retina from which `reach` columns each way are graded, if any are."""
        image = data["image"][0]
        graded = np.flatnonzero(np.isfinite(data["rows"]).any(axis=0))
        first, last = graded[[0, -1]] if len(graded) else (0, image.shape[1] - 1)
        slack = max((last - first) / 2 - reach, 0)
        column = (first + last) / 2 + self.R.uniform(-slack, slack)
        if self.edge_share and self.R.rand() < self.edge_share and image.shape[1] > 2 * reach:
            column = self.R.choice([reach, image.shape[1] - reach])
        nearby = image[:, max(int(column - reach), 0) : int(column + reach) + 1 : 8]
        brightness = (nearby**BRIGHTNESS_POWER).sum(axis=1) + 1e-9
        return np.array([np.average(np.arange(len(image)), weights=brightness), column])
