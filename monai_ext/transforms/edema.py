"""Cystoid edema painted into graded B-scans."""

import numpy as np
from scipy.ndimage import gaussian_filter, grey_closing

from monai_ext.transforms.affine import Sample
from monai_ext.transforms.noise import grain
from monai_ext.transforms.pathology import RandPathologyd


class RandEdemad(RandPathologyd):
    """Swell the nuclear layers into a dome and fill them with cysts, often a few tall ones."""

    def _edit(self, sample: Sample, rows: np.ndarray) -> np.ndarray:
        if not {"IPL/INL", "OPL/ONL", "IS/OS"} <= set(self.names):
            return rows
        inner, outer = self.names.index("IPL/INL"), self.names.index("OPL/ONL")
        uniform, thickness = self.R.uniform, np.diff(rows, axis=0)
        centre = self._random_centre()
        if self.R.rand() < 0.5:  # At the fovea, if it is in view: the inner retina is thinnest.
            within = slice(self.window[0] + 12, self.window[1] - 12)
            centre = within.start + (rows[outer] - rows[0])[within].argmin()
        level = self._outer_nuclear_level(sample, rows)
        outer_gain = self._bump(centre + uniform(-12, 12), uniform(25, 110)) * uniform(0, 75)
        dome = self._bump(centre, uniform(15, 70))
        inner_gain = dome * max(uniform(-25, 70), 0)
        rise, sag, tall = np.zeros((3, len(dome)))
        if self.R.rand() < 0.65:
            rise, sag, tall = self._tall_cysts(centre + uniform(-4, 4))
            inner_gain += dome**2 * uniform(5, 50)
            outer_gain += dome * uniform(0, 25)
        thickness[outer] += outer_gain
        thickness[inner] += inner_gain
        # A tall cyst grows at its neighbours' expense, pushing the outer plexiform layer down.
        squeeze = np.zeros_like(thickness)
        squeeze[:inner] = np.maximum(rise, dome * inner_gain / 160)
        squeeze[inner + 1 : outer + 1] = sag
        taken = thickness * squeeze
        thickness -= taken
        thickness[inner] += taken.sum(axis=0)
        moved = self._set_thickness(sample, rows, thickness)

        depth = np.arange(sample["image"].shape[1])[:, None]
        cysts = np.zeros(sample["image"].shape[1:], dtype=bool)
        for layer, gain, wide, floor in (
            (inner, inner_gain, 5, 0.03),
            (outer, outer_gain, 12, 0.2),
        ):
            top = moved[layer] + 1
            bottom = moved[layer + 1] - np.maximum(thickness[layer] * floor, 1.5 + 30 * floor)
            fullness = self._cyst_profile(gain, widest=wide)
            offset = np.abs(depth - (top + bottom) / 2) * 2
            if layer == inner:
                tall_cysts = offset < (bottom - top) * tall
                fullness *= sag == 0
            else:
                fullness *= sag < 0.45
            cysts |= offset < (bottom - top) * fullness
        self._paint(sample, cysts, level * uniform(0.35, 0.95), "IRF")
        if tall.any():
            self._paint(sample, tall_cysts, level * uniform(0.45, 1.15), "IRF")
        self._scatter_foci(sample, moved[inner], moved[outer + 1], outer_gain + inner_gain)
        # Edema dims what lies under it.
        shade = (outer_gain + inner_gain) / 150 * uniform(0, 0.6)
        sample["image"][0] *= 1 - shade * ((depth - moved[outer + 1]) / 6 + 1.5).clip(0, 1)
        return moved

    def _tall_cysts(self, centre: float) -> np.ndarray:
        """One large cyst and up to three neighbours, parted by thin walls.

        Returns:
            For each column, the shares of the layers above and below that the cysts displace, and
            the share of their own layer that they fill.
        """
        uniform, shares = self.R.uniform, np.zeros((3, len(self.columns)))
        half_width, floor = uniform(5, 24), uniform(0.35, 0.92)
        edges, rise = [centre - half_width, centre + half_width], uniform(0.2, 0.9)
        for _ in range(self.R.choice([1, 2, 3, 3, 4])):
            if self.window[0] + 2 < centre < self.window[1] - 2:
                inside = 1 - self._distance(centre, half_width) ** uniform(2, 5)
                cyst = rise * inside**0.7, floor * inside**0.4, inside**0.15 * (inside > 0.1)
                shares = np.maximum(shares, cyst)
            side, half_width = self.R.randint(2), uniform(4, 15)
            outwards = 2 * side - 1
            centre = edges[side] + outwards * (half_width + uniform(-0.5, 1.5))
            edges[side] = centre + outwards * half_width
            rise *= uniform(0, 0.8)
            floor = min(floor * uniform(0.75, 1.1), 0.92)
        # The boundaries pass under the walls rather than climbing each.
        shares[:2] = grey_closing(shares[:2], size=(1, self.R.randint(3, 12)))
        return shares

    def _cyst_profile(self, gain: np.ndarray, widest: float) -> np.ndarray:
        """For each column, the share of a layer's thickness that a row of cysts fills."""
        fullness, edge = np.zeros_like(gain), 0.0
        least_gain = self.R.uniform(4, 16)
        while edge < len(gain):
            half_width = self.R.uniform(1.3, widest)
            centre = edge + half_width
            if gain[min(int(centre), len(gain) - 1)] > least_gain and self.R.rand() < 0.9:
                distance = (np.abs(self.columns - centre) / half_width).clip(0, 1)
                fullness += (1 - distance**3) ** 0.4 * self.R.uniform(0.65, 1)
            edge = centre + half_width + self.R.uniform(0, 1.6)
        return fullness * (gain > 1)

    def _scatter_foci(
        self, sample: Sample, top: np.ndarray, bottom: np.ndarray, gain: np.ndarray
    ) -> None:
        """Add the bright specks that come with edema, and at times a clump that casts a shadow."""
        columns = self.R.choice(self.columns, self.R.randint(25))
        columns = columns[gain[columns] > 8]
        rows = self.R.uniform(top[columns], bottom[columns]).astype(int)
        for row, column in zip(rows.clip(0), columns, strict=True):
            speck = sample["image"][0, row : row + self.R.randint(2, 7), column : column + 2]
            speck[:, : self.R.randint(1, 3)] += self.R.uniform(0.1, 0.55)
        if len(columns) and self.R.rand() < 0.3:
            image, uniform = sample["image"][0], self.R.uniform
            down = (np.arange(len(image))[:, None] - rows[0]) / uniform(3, 11)
            across = (self.columns - columns[0]) / uniform(1.5, 9)
            clump = down**2 + across**2 + grain(self.R, image.shape, 0.5) < 0.8
            image *= 1 - uniform(0.2, 0.7) * np.exp(-(across**4)) * down.clip(0, 1)
            image += gaussian_filter(clump * uniform(0.4, 0.8), 0.6)
