"""Stretching the layers of graded B-scans and painting lesions in, with labels to match.

Graded sets hold few eyes with tall cysts or a lifted retina, and boundaries fail there first.
Samples are as in `affine`; sizes are pixels of the default working grid.
"""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
from monai.transforms.transform import RandomizableTransform
from scipy.ndimage import find_objects, gaussian_filter

from monai_ext.schemes import LESION_UNIONS, LabelScheme
from monai_ext.transforms.affine import Sample, fill_gaps
from monai_ext.transforms.noise import grain

NARROWEST_WINDOW = 32
OUTER_BOUNDARIES = ("ELM", "IS/OS", "IB-RPE", "OB-RPE", "BM")


def move_knots(
    sample: Sample, old: np.ndarray, new: np.ndarray, rng: np.random.RandomState
) -> None:
    """Stretch each column in place so that the ordered rows `old` ``(n, W)`` land on `new`."""
    height, width = sample["image"].shape[1:]
    rows = np.arange(height, dtype=np.float32)[:, None]
    old, new = old.astype(np.float32), new.astype(np.float32)
    shifts = old - new
    source = rows + shifts[0]
    for index in np.flatnonzero(np.abs(np.diff(shifts, axis=0)).max(axis=1) > 0.01):
        through = (rows - new[index]) / np.maximum(new[index + 1] - new[index], 1e-3)
        source += (shifts[index + 1] - shifts[index]) * through.clip(0, 1)
    source = source.clip(0, height - 1.001)
    above = source.astype(np.int32)
    share, flat = source - above.astype(np.float32), above * width + np.arange(width)
    for plane in filter(np.any, (*sample["image"], *sample["lesions"])):
        plane[:] = plane.take(flat) * (1 - share) + plane.take(flat + width) * share
    # Stretched speckle would give the edit away, so it is topped up.
    lost = (1 - np.gradient(source, axis=0)).clip(0, 1)
    sample["image"][0] += lost * grain(rng, (height, width), 0.022)


class RandPathologyd(RandomizableTransform):
    """Edits a stretch of columns in which every boundary is graded, or does nothing."""

    def __init__(self, *, scheme: LabelScheme, prob: float) -> None:
        super().__init__(prob)
        self.names = list(scheme.boundaries)
        self.classes = list(scheme.lesions)

    def __call__(self, data: Mapping[str, np.ndarray]) -> Sample:
        self.randomize(None)
        complete = np.flatnonzero(np.isfinite(data["rows"]).all(axis=0))
        if not self._do_transform or len(complete) < NARROWEST_WINDOW:
            return dict(data)
        sample = {key: value.copy() for key, value in data.items()}
        self.window = complete[0], complete[-1]
        self.columns = np.arange(data["rows"].shape[1])
        rows = np.maximum.accumulate([fill_gaps(line) for line in data["rows"]])
        moved = self._edit(sample, rows)
        visible = np.isfinite(data["rows"]) & (moved >= 0) & (moved <= data["image"].shape[1] - 1)
        return {**sample, "rows": np.where(visible, moved, np.nan).astype(np.float32)}

    @abstractmethod
    def _edit(self, sample: Sample, rows: np.ndarray) -> np.ndarray:
        """Change the image and lesions in place and return the moved boundaries."""

    def _distance(self, centre: float, half_width: float) -> np.ndarray:
        """From 0 at `centre` to 1 at `half_width` columns, or at an ungraded edge if nearer."""
        first, last = self.window
        left = half_width if first == 0 else min(half_width, centre - first)
        right = half_width if last == self.columns[-1] else min(half_width, last - centre)
        return np.maximum((centre - self.columns) / left, (self.columns - centre) / right).clip(
            0, 1
        )

    def _bump(self, centre: float, half_width: float) -> np.ndarray:
        return np.cos(self._distance(centre, half_width) * np.pi / 2) ** 2

    def _random_centre(self) -> float:
        return self.R.uniform(self.window[0] + 12, self.window[1] - 12)

    def _set_thickness(self, sample: Sample, rows: np.ndarray, thickness: np.ndarray) -> np.ndarray:
        """Stack layers of the new `thickness` on the deepest boundary; return their boundaries."""
        moved = np.vstack([rows[-1] - thickness[::-1].cumsum(axis=0)[::-1], rows[-1]])
        move_knots(sample, rows, moved, self.R)
        return moved

    def _paint(self, sample: Sample, mask: np.ndarray, level: float, lesion: str) -> None:
        """Fill `mask` with a grey level and label it as `lesion`, or as a union that holds it."""
        if not mask.any():
            return
        (tight,) = find_objects(mask.view(np.uint8))
        box = tuple(slice(max(axis.start - 4, 0), axis.stop + 4) for axis in tight)
        sample, mask = {key: sample[key][:, *box] for key in ("image", "lesions")}, mask[box]
        opacity = gaussian_filter(mask.astype(np.float32), (0.8, 0.4))
        fill = level + grain(self.R, mask.shape, self.R.uniform(0.012, 0.035))
        # Real walls are soft and real fluid is streaked, so that sharpness is no cue to the layer.
        cover = gaussian_filter(opacity, self.R.triangular(0, 0, 1.0) * np.array([1.5, 0.8]))
        streaks = 1 + gaussian_filter(self.R.normal(0, 0.25, mask.shape[1]), 2)
        sample["image"][0] += (
            cover * self.R.uniform(0.75, 1) * (fill * streaks - sample["image"][0])
        )
        self._label(sample, opacity, lesion)

    def _label(self, sample: Sample, opacity: np.ndarray, lesion: str) -> None:
        for plane, name in zip(sample["lesions"], self.classes, strict=True):
            is_this_class = lesion in LESION_UNIONS.get(name, (name,))
            plane += opacity * (is_this_class - plane)

    def _outer_nuclear_level(self, sample: Sample, rows: np.ndarray) -> float:
        """The grey level of the darkest retinal tissue, which fluid is darker than."""
        outer = next(i for i, name in enumerate(self.names) if name in OUTER_BOUNDARIES)
        middle = (rows[outer - 1] + rows[outer]) / 2
        middle = middle.astype(int).clip(0, sample["image"].shape[1] - 1)
        return float(np.median(sample["image"][0, middle, self.columns]))


class RandLayerThicknessd(RandPathologyd):
    """Thicken or thin each layer locally, the nerve fibres most, as eyes and atrophy do."""

    def _edit(self, sample: Sample, rows: np.ndarray) -> np.ndarray:
        thickness = np.diff(rows, axis=0)
        for index, layer in enumerate(thickness):
            change = self.R.uniform(-0.5, 1.1) if index == 0 else self.R.triangular(-0.6, 0, 0.5)
            layer *= np.exp(change * self._bump(self._random_centre(), self.R.uniform(15, 120)))
        return self._set_thickness(sample, rows, thickness)
