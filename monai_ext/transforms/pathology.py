"""Edema and detachments painted into graded B-scans, with labels to match.

Graded sets hold few eyes with tall cysts or a lifted retina, and boundaries fail there first.
Samples are as in `affine`; sizes are pixels of the default working grid.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from monai.transforms.transform import RandomizableTransform
from scipy.ndimage import find_objects, gaussian_filter, grey_closing

from monai_ext.schemes import LESION_UNIONS, LabelScheme
from monai_ext.transforms.affine import Sample, fill_gaps

NARROWEST_WINDOW = 32
NOISE_STOCK = 2**20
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


def grain(rng: np.random.RandomState, shape: tuple[int, ...], level: float) -> np.ndarray:
    """Zero-mean noise with standard deviation `level`, correlated along the rows like speckle."""
    padded = (shape[0] + 1, *shape[1:])
    stock = _noise_stock(NOISE_STOCK + 2 ** math.prod(padded).bit_length())
    noise = stock[rng.randint(NOISE_STOCK) :][: math.prod(padded)].reshape(padded)
    return (noise[1:] + noise[:-1]) * np.float32(level / 2**0.5)


@lru_cache(maxsize=8)
def _noise_stock(size: int) -> np.ndarray:
    """Cutting noise from a stock takes a tenth of the time of drawing it."""
    return np.random.default_rng(0).standard_normal(size, dtype=np.float32)


class _RandPathologyd(RandomizableTransform):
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


class RandLayerThicknessd(_RandPathologyd):
    """Thicken or thin each layer locally, the nerve fibres most, as eyes and atrophy do."""

    def _edit(self, sample: Sample, rows: np.ndarray) -> np.ndarray:
        thickness = np.diff(rows, axis=0)
        for index, layer in enumerate(thickness):
            change = self.R.uniform(-0.5, 1.1) if index == 0 else self.R.triangular(-0.6, 0, 0.5)
            layer *= np.exp(change * self._bump(self._random_centre(), self.R.uniform(15, 120)))
        return self._set_thickness(sample, rows, thickness)


class RandEdemad(_RandPathologyd):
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


class RandDetachmentd(_RandPathologyd):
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
