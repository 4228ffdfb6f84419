"""Subretinal fluid, drusen and detachments of the RPE painted into graded B-scans."""

import numpy as np
from scipy.ndimage import gaussian_filter

from monai_ext.transforms.affine import Sample
from monai_ext.transforms.pathology import RandPathologyd, move_knots


class RandDetachmentd(RandPathologyd):
    """Lift the retina off the RPE with fluid, the RPE off Bruch's membrane, or both."""

    def _edit(self, sample: Sample, rows: np.ndarray) -> np.ndarray:
        if not {"IS/OS", "IB-RPE", "BM"} <= set(self.names):
            return rows
        level, uniform = self._outer_nuclear_level(sample, rows), self.R.uniform
        kind = self.R.rand()
        if kind < 0.6:
            drusen = self.R.rand() < 0.55
            gap = np.zeros(len(self.columns))
            for _ in range(self.R.randint(1, 7 if drusen else 3)):
                half_width = np.exp(uniform(*np.log((3, 18) if drusen else (16, 55))))
                shape = self._bump(self._random_centre(), half_width) ** uniform(0.5, 1)
                gap = np.maximum(gap, shape * half_width * uniform(0.7, 2))
            rows, mask = self._open_gap(sample, rows, "BM", gap)
            brightness = uniform(1.2, 2.4) if drusen else uniform(0.3, 1.4)
            self._paint(sample, mask, level * brightness, "PED")
            if drusen:  # Graders outline drusen together with the RPE over them.
                depth = np.arange(len(mask))[:, None]
                lifted = (depth >= rows[self.names.index("IB-RPE")]) & (depth < rows[-1])
                self._label(sample, lifted & (gap > 2.5), "drusen")
        if kind > 0.4:
            half_width = uniform(8, 90)
            shape = self._bump(self._random_centre(), half_width) ** uniform(0.6, 1)
            gap = shape * min(half_width * uniform(0.3, 1.6), 90)
            rows, mask = self._open_gap(sample, rows, "IB-RPE", gap)
            self._paint(sample, mask, level * uniform(0.2, 0.85), "SRF")
        return rows

    def _open_gap(
        self, sample: Sample, rows: np.ndarray, floor: str, gap: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lift all that is above the boundary `floor`; return the boundaries and the gap's mask."""
        index = self.names.index(floor)
        old = np.insert(rows, index, rows[index], axis=0)
        new = old.copy()
        new[: index + 1] -= gap
        # The inner retina drapes over a narrow elevation instead of copying it.
        relief = (gap - gaussian_filter(gap, 6)).clip(0, (rows[index - 1] - rows[0]) / 3)
        new[: index - 1] += relief * np.linspace(1, 0, index - 1)[:, None] ** 0.5
        new = np.minimum.accumulate(new[::-1])[::-1]
        move_knots(sample, old, new, self.R)
        depth = np.arange(sample["image"].shape[1])[:, None]
        mask = (depth >= new[index]) & (depth < new[index + 1] - 0.5)
        return np.delete(new, index, axis=0), mask
