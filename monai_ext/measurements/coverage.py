"""Means and volumes over a part of the fundus, or ``None`` if too little of it was measured.

A short gap is bridged from its two sides, like a missing B-scan. What then remains unknown is never
taken as dry or as average: a number is given only if its region is covered well enough, and if it
would hardly change were each unknown place like the known ones about it.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_ext.measurements.en_face import Axis, EnFace
from monai_ext.measurements.lesions import UM3_PER_NL

# The least share of a region before gaps are bridged: for a mean, and for a volume, since lesions
# differ more from one B-scan to the next than thickness does.
MIN_MEASURED, MIN_VOLUME_MEASURED = 0.65, 0.8
# The share of a region that must be known for a volume, and of a whole scan's middle as well.
MIN_VOLUME_COVERAGE, MIN_MIDDLE_COVERAGE = 0.85, 0.97
MIDDLE = 0.6
# Registration leaves the sides ragged. Within this share of the width, the scan just ends there.
RIM = 0.04
# How far the unknown part may be expected to move a number: a share of it, or at least this much.
TOLERANCE, TOLERANCE_UM, TOLERANCE_NL = 0.02, 5.0, 1.0


class Region(NamedTuple):
    """A part of the fundus.

    Attributes:
        areas_um2: ``(W, D)``, how much of each column's patch lies in it.
        nearest_um2: ``(W, D)``, how much of it lies nearest to each column, scanned or not.
        core: ``(W, D)`` bool, a part in which even a small unknown patch may hide a lesion.
        rim: ``(W, 1)`` bool, where a lesion may run out of view as it may out of the scan.
    """

    areas_um2: np.ndarray
    nearest_um2: np.ndarray
    core: np.ndarray | None = None
    rim: np.ndarray | bool = False

    @classmethod
    def whole_scan(cls, grid: EnFace, picture: slice) -> Region:
        """All B-scans, over the A-scans of `picture`."""
        inside = np.zeros(grid.areas_um2.shape, dtype=bool)
        inside[picture] = True
        across, along = (
            np.abs(um - (um[0] + um[-1]) / 2) <= MIDDLE / 2 * (um[-1] - um[0])
            for um in (grid.ascans.centres_um[picture], grid.bscans.centres_um)
        )
        core = inside.copy()
        core[picture] = np.outer(across, along)
        rim = np.ones((len(inside), 1), dtype=bool)
        rim[picture, 0] = np.abs(np.linspace(-0.5, 0.5, len(across))) > 0.5 - RIM
        # Padding is no part of the scan, yet a lesion that a person draws in it counts.
        return cls(grid.areas_um2, grid.without_gaps().areas_um2 * inside, core, rim)

    @property
    def area_um2(self) -> float:
        """Its whole area, scanned or not."""
        return float(self.nearest_um2.sum(dtype=float))

    def without(self, columns: np.ndarray) -> Region:
        """What is left of the region once these columns are no part of it."""
        return Region(self.areas_um2 * ~columns, self.nearest_um2 * ~columns)

    def share(self, columns: np.ndarray) -> float:
        """How much of the region these columns cover."""
        return min(_weighted(columns, self.areas_um2) / self.area_um2, 1.0)


class Filled(NamedTuple):
    """A map ``(W, D)`` with its short gaps bridged: 0 where unknown, or there a guess."""

    known: np.ndarray
    guessed: np.ndarray


class Coverage:
    """The columns of a grid in which one kind of quantity was measured.

    Args:
        bridgeable: The columns that their neighbours may stand in for.

    Attributes:
        known: ``(W, D)`` bool, the columns that were measured or bridged.
    """

    def __init__(self, grid: EnFace, measured: np.ndarray, bridgeable: np.ndarray | bool) -> None:
        self.measured = measured
        index = np.arange(measured.size).reshape(measured.shape)
        across = _bridges(grid.ascans, measured, index)
        along = (array.T for array in _bridges(grid.bscans, measured.T, index.T))
        spans_um, *ends = (np.stack(pair) for pair in zip(across, along, strict=True))
        spanned = np.isfinite(spans_um).any(axis=0) & ~measured
        short = spans_um <= np.reshape([axis.widest_bridge_um + 1 for axis in grid], (2, 1, 1))
        self.bridged = spanned & short.any(axis=0) & bridgeable
        self.known = measured | self.bridged
        way = np.where(short.sum(axis=0) == 1, short[1], spans_um.argmin(axis=0))[spanned]
        self._spanned = spanned
        self._before, self._after, self._weights = (
            np.choose(way, array[:, spanned]) for array in ends
        )
        self._nearest = index
        if measured.any() and not (measured | spanned).all():
            steps_um = [np.median(axis.widths_um) for axis in grid]
            at = ndimage.distance_transform_edt(
                ~(measured | spanned), steps_um, return_distances=False, return_indices=True
            )
            self._nearest = index[tuple(at)]

    def fill(self, values: np.ndarray) -> Filled:
        """Complete a map ``(W, D)`` from its measured columns."""
        filled = np.where(self.measured, values, 0).astype(np.float32)
        before, after = filled.take(self._before), filled.take(self._after)
        filled[self._spanned] = before + self._weights * (after - before)
        return Filled(filled * self.known, filled.take(self._nearest))

    def covers(self, region: Region, least: float) -> bool:
        """Whether the share `least` of a region is known."""
        enough = region.share(self.measured) >= min(least, MIN_MEASURED)
        return enough and region.share(self.known) >= least

    def covers_lesions(self, region: Region) -> bool:
        """Whether too little of a region is unknown to hide a lesion."""
        if region.core is not None and region.core.any():
            core = Region(region.areas_um2 * region.core, region.nearest_um2 * region.core)
            if core.share(self.known) < MIN_MIDDLE_COVERAGE:
                return False
        seen = region.share(self.measured) >= MIN_VOLUME_MEASURED
        return seen and region.share(self.known) >= MIN_VOLUME_COVERAGE

    def mean_um(self, thickness_um: Filled, region: Region) -> float:
        """The mean over the known part of a region that this `covers`."""
        weights = region.areas_um2
        return _weighted(thickness_um.known, weights) / _weighted(self.known, weights)

    def is_unbiased(self, thickness_um: Filled, region: Region) -> bool:
        """Whether that mean can stand for the whole region."""
        mean_um = self.mean_um(thickness_um, region)
        guess_um = _weighted(thickness_um.guessed, region.nearest_um2) / region.area_um2
        return abs(guess_um - mean_um) <= max(TOLERANCE * mean_um, TOLERANCE_UM)


def volume_in_nl(heights_um: Filled, region: Region) -> float | None:
    """A lesion's volume in a covered region, unless it seems to run on into the unknown part."""
    volume_nl = _weighted(heights_um.known, region.areas_um2) / UM3_PER_NL
    guessed_um = np.where(region.rim, heights_um.known, heights_um.guessed)
    guess_nl = _weighted(guessed_um, region.nearest_um2) / UM3_PER_NL
    return volume_nl if guess_nl - volume_nl <= max(TOLERANCE * volume_nl, TOLERANCE_NL) else None


def _weighted(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.einsum("wd,wd", values, weights, dtype=float))


def _bridges(axis: Axis, measured: np.ndarray, index: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each column, the bridge along the first axis between the nearest measured ones.

    Returns:
        Its span, infinite if it lacks an end; the `index` of both ends; the second one's weight.
    """
    last = len(measured) - 1
    sample = np.arange(last + 1)[:, None]
    before = np.maximum.accumulate(np.where(measured, sample, -1))
    after = np.minimum.accumulate(np.where(measured, sample, last + 1)[::-1])[::-1]
    has_ends = (before >= 0) & (after <= last)
    before, after = before.clip(min=0), after.clip(max=last)
    start_um = axis.centres_um[before]
    span_um = axis.centres_um[after] - start_um
    weights = (axis.centres_um[:, None] - start_um) / np.maximum(span_um, 1e-6)
    ends = (np.take_along_axis(index, end, axis=0) for end in (before, after))
    return np.where(has_ends, span_um, np.inf), *ends, weights
