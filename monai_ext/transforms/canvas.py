"""A graded B-scan as something to stretch and paint on, in micrometres, with labels to match."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import find_objects, gaussian_filter, gaussian_filter1d

from monai_ext.schemes import BOUNDARY_NAMES, LESION_UNIONS, LabelScheme
from monai_ext.transforms.noise import grain
from monai_ext.transforms.sample import Sample, fill_gaps

# Where a boundary that is not graded is taken to lie between its graded neighbours, by the depths
# of a healthy retina's.
USUAL_DEPTHS_UM = dict(
    zip(BOUNDARY_NAMES, (0, 35, 75, 110, 145, 170, 240, 260, 285, 311, 315), strict=True)
)
# A painted lesion is centred at least this far from the end of the graded stretch.
EDGE_CLEARANCE_UM = 270.0
# The blur of a painted edge, down and across.
EDGE_BLUR_UM = (3.1, 9.0)


class Canvas:
    """Edits a sample in place, in the stretch of columns where its boundaries are graded.

    Attributes:
        x: ``(W,)``, each column's position.
        z: ``(H, 1)``, each row's depth.
        depths: ``(W,)`` by name, for the scheme's boundaries and all the standard ones, without
            gaps and in order.
        window: The first and last position that is graded.
        centres: The first and last on which a lesion may be centred.
        noise: The standard deviation of the B-scan's own speckle.
        nuclear_level: The grey level of the darkest retinal tissue, which fluid is darker than.
    """

    def __init__(
        self,
        sample: Sample,
        graded: np.ndarray,
        scheme: LabelScheme,
        spacing_um: Sequence[float],
        rng: np.random.RandomState,
    ) -> None:
        self.sample, self.scheme, self.rng = sample, scheme, rng
        self.image = sample.image[0]
        self.pixel_um = np.array(spacing_um, dtype=np.float32)
        self.z = np.arange(len(self.image), dtype=np.float32)[:, None] * self.pixel_um[0]
        self.x = np.arange(len(graded), dtype=np.float32) * self.pixel_um[1]
        self.window = self.x[graded][[0, -1]]
        self.centres = self.window + np.multiply(EDGE_CLEARANCE_UM, (1, -1))
        self.depths = self._all_depths()
        middle = (self.depths["OPL/ONL"] + self.depths["ELM"]) / 2 / self.pixel_um[0]
        nuclear = self.image[middle.astype(int).clip(0, len(self.z) - 1), range(len(graded))][
            graded
        ]
        self.nuclear_level = float(np.median(nuclear))
        self.noise = float(np.median(np.abs(np.diff(nuclear)))) + 0.004

    def _all_depths(self) -> dict[str, np.ndarray]:
        lines = zip(self.scheme.boundaries, self.sample.rows * self.pixel_um[0], strict=True)
        known = {name: fill_gaps(line) for name, line in lines if np.isfinite(line).any()}
        standard = [name for name in known if name in USUAL_DEPTHS_UM]
        for name in BOUNDARY_NAMES:
            usual = [USUAL_DEPTHS_UM[other] for other in standard]
            shares = [np.interp(USUAL_DEPTHS_UM[name], usual, one) for one in np.eye(len(usual))]
            known.setdefault(name, np.dot(shares, [known[other] for other in standard]))
        ordered = np.maximum.accumulate([known[name] for name in BOUNDARY_NAMES])
        return known | dict(zip(BOUNDARY_NAMES, ordered, strict=True))

    def finish(self) -> None:
        """Write the moved boundaries back, where they were graded and are still in view."""
        for line, name in zip(self.sample.rows, self.scheme.boundaries, strict=True):
            moved = self.depths.get(name, line) / self.pixel_um[0]
            visible = np.isfinite(line) & (moved >= 0) & (moved <= len(self.z) - 1)
            line[:] = np.where(visible, moved, np.nan)
        if self.sample.limits is not None:
            self.sample.limits[:] = np.nan

    def random_position(self) -> float:
        return self.rng.uniform(*self.centres)

    def distance(self, centre: float, radius: float) -> np.ndarray:
        """From 0 at `centre` to 1 at `radius` from it, or at an ungraded edge if that is nearer."""
        first, last = self.window
        left = radius if first == 0 else np.clip(centre - first, 1, radius)
        right = radius if last == self.x[-1] else np.clip(last - centre, 1, radius)
        return np.maximum((centre - self.x) / left, (self.x - centre) / right).clip(0, 1)

    def bump(self, centre: float, radius: float) -> np.ndarray:
        """A smooth hill of height 1."""
        return np.cos(self.distance(centre, radius) * np.pi / 2) ** 2

    def ripple(self, length: float) -> np.ndarray:
        """A random line of unit variance that is smooth over `length`."""
        line = self.smooth(self.rng.normal(size=len(self.x)), length)
        return (line - line.mean()) / line.std()

    def smooth(self, line: np.ndarray, length: float) -> np.ndarray:
        return gaussian_filter1d(line, length / self.pixel_um[1], mode="nearest")

    def between(self, top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        """The pixels ``(H, W)`` from one depth down to another."""
        return (self.z >= top) & (self.z < bottom)

    def below(self, depth: np.ndarray, *, over: float) -> np.ndarray:
        """``(H, W)`` from 0 at `depth` to 1 at the distance `over` under it."""
        return ((self.z - depth.astype(np.float32)) / np.float32(over)).clip(0, 1)

    def thickness(self) -> dict[str, np.ndarray]:
        """The thickness of the layer under each standard boundary but BM."""
        layers = np.diff([self.depths[name] for name in BOUNDARY_NAMES], axis=0)
        return dict(zip(BOUNDARY_NAMES, layers, strict=False))

    def restack(
        self, thickness: dict[str, np.ndarray], gaps: dict[str, np.ndarray] | None = None
    ) -> None:
        """Stack layers of a new `thickness` on BM, stretching the image and its lesions.

        Args:
            gaps: Spaces to open, each over the boundary that names it, for the caller to paint.
        """
        old, new, depth = [self.depths["BM"]], [self.depths["BM"]], self.depths["BM"]
        for lower, upper in zip(BOUNDARY_NAMES[::-1], BOUNDARY_NAMES[-2::-1], strict=False):
            if gaps and lower in gaps:
                depth = depth - gaps[lower]
                old.append(old[-1])
                new.append(depth)
            depth = depth - thickness[upper]
            old.append(self.depths[upper])
            new.append(depth)
            self.depths[upper] = depth
        before, after = (np.array(knots[::-1], dtype=np.float32) for knots in (old, new))
        for name in self.depths.keys() - set(BOUNDARY_NAMES):
            self.depths[name] = _moved(self.depths[name], before, after)
        self._resample(_moved(self.z, after, before) / self.pixel_um[0])

    def _resample(self, source: np.ndarray) -> None:
        """Take each pixel from the fractional row `source` of its column."""
        height, width = self.image.shape
        source = source.clip(0, height - 1.001)
        above = source.astype(np.int32)
        share, flat = source - above.astype(np.float32), above * width + np.arange(width)
        for plane in filter(np.any, (self.image, *self.sample.lesions)):
            plane[:] = plane.take(flat) * (1 - share) + plane.take(flat + width) * share
        # Stretched speckle would give the edit away, so it is topped up.
        lost = (1 - np.gradient(source, axis=0)).clip(0, 1)
        self.image += lost * grain(self.rng, (height, width), 0.8 * self.noise)

    def paint(
        self, mask: np.ndarray, level: float | np.ndarray, *, label: str | None, cover: float = 1.0
    ) -> None:
        """Fill `mask` with speckled grey levels and, if given, label it as that lesion class.

        Args:
            cover: The paint's opacity.
        """
        if not mask.any():
            return
        (tight,) = find_objects(mask.view(np.uint8))
        box = tuple(slice(max(axis.start - 4, 0), axis.stop + 4) for axis in tight)
        blur = EDGE_BLUR_UM / self.pixel_um
        opacity = gaussian_filter(mask[box].astype(np.float32), blur)
        fill = np.broadcast_to(level, mask.shape)[box]
        fill = fill + grain(self.rng, fill.shape, self.noise * self.rng.uniform(0.7, 1.3))
        # Real walls are soft and real lesions streaked, so that sharpness is no cue to the layer.
        soft = gaussian_filter(opacity, self.rng.triangular(0, 0, 2) * blur)
        streaks = 1 + 0.08 * self.ripple(45)[box[1]]
        self.image[box] += soft * cover * (fill * streaks - self.image[box])
        if label:
            self.label(opacity, label, box)

    def label(self, share: np.ndarray, lesion: str, box: tuple[slice, ...] = ()) -> None:
        """Give a share of each pixel to a class, or to the scheme's union that holds it."""
        for plane, name in zip(self.sample.lesions, self.scheme.lesions, strict=True):
            plane[box] += share * ((lesion in LESION_UNIONS.get(name, (name,))) - plane[box])

    def attenuate(self, gain: np.ndarray) -> None:
        """Scale the signal by `gain` ``(H, W)``. The speckle of the background stays."""
        gain = gain.astype(np.float32)
        floor = np.float32(min(self.nuclear_level / 4, 0.06))
        self.image[:] = floor + (self.image - floor) * gain
        self.image += (1 - gain).clip(0, 1) * grain(self.rng, gain.shape, 0.6 * self.noise)


def _moved(depths: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Where `depths` go when each column is stretched so that `old` ``(n, W)`` land on `new`."""
    shifts = new - old
    moved = depths + shifts[0]
    for index in np.flatnonzero(np.abs(np.diff(shifts, axis=0)).max(axis=1) > 0.04):
        through = (depths - old[index]) / np.maximum(old[index + 1] - old[index], 0.004)
        moved += (shifts[index + 1] - shifts[index]) * through.clip(0, 1)
    return moved
