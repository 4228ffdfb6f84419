"""Finding the centre of the fovea.

Four signs are added, each the logarithm of a ratio between a spot and its surroundings: the nerve
fibre layer thins, the surface lacks its brightness, the inner layers thin out, and the retina forms
a pit or, in edema, a dome. All are taken above IS/OS, where no detachment of wet AMD reaches, and
the first two outlast edema, which the thinnest point of the retina does not.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from monai_ext.measurements.coverage import Coverage
from monai_ext.measurements.en_face import Axis, EnFace
from monai_ext.measurements.exclusions import sample_rows

# Gaussian widths of the spot and of its surroundings: for thickness, and for the nerve fibres.
THICKNESS_SIGMAS_UM = (150.0, 700.0)
FIBRE_SIGMAS_UM = (350.0, 1000.0)
SURFACE_DEPTHS_UM = (12.0, 24.0, 36.0)
# Added to the nerve fibre layer, whose ratios would otherwise be noise where it is absent.
FIBRE_FLOOR_UM = 5.0
# Atrophy also makes a pit, but the fibres run on over it. Below this dip, evidence is cut.
CLEAR_FIBRE_DIP = 0.35
# Inner layers count as no thicker than this multiple of their median, or a cyst's rim seems thin.
MAX_SWELLING = 1.3
# Places are tried this far apart, if these shares of spot and surroundings show retina.
STEP_UM, MIN_SUPPORTS = 40.0, (0.8, 0.65)
# A peak with this share of the best one's evidence competes with it, if it is this far away.
RIVAL_SHARE, RIVAL_DISTANCE_UM = 0.75, 400.0
# The centre is that of the part of its hill that rises above this share of the peak.
SUMMIT_SHARE = 0.8
# The summed signs below which there is no fovea, and below which it should be checked.
MIN_EVIDENCE, CLEAR_EVIDENCE = 0.5, 0.7


class Fovea(NamedTuple):
    """The fovea's zero-based fractional A-scan and B-scan, who placed it and on what evidence.

    Attributes:
        contested: Whether another place competed, so that the nearer to fixation was taken.
    """

    ascan: float
    bscan: float
    origin: Literal["found", "user"] = "user"
    evidence: float | None = None
    contested: bool = False


def find_fovea(
    image: np.ndarray,
    names: Sequence[str],
    rows: np.ndarray,
    *,
    coverage: Coverage,
    grid: EnFace,
    axial_um: float,
) -> Fovea | None:
    """Search a raster ``(H, W, D)`` with boundaries ``(S, W, D)``. It may hold no fovea.

    Args:
        coverage: The columns whose inner retina can be trusted.
    """
    valid = coverage.known
    if names[0] != "ILM" or not valid.any():
        return None
    # The eye fixates the middle of the scan. Places lie evenly about it, as in a mirrored scan.
    ascans = np.flatnonzero(valid.any(axis=1))[[0, -1]]
    ends_um = [grid.ascans.centres_um[ascans], grid.bscans.centres_um[[0, -1]]]
    counts = [np.ptp(ends) // (2 * STEP_UM) for ends in ends_um]
    offsets_um = [np.arange(-count, count + 1) * STEP_UM for count in counts]
    places_um = [ends.mean() + um for ends, um in zip(ends_um, offsets_um, strict=True)]
    depths_um = {
        name: coverage.fill((row - rows[0]) * axial_um).known
        for name, row in zip(names, rows, strict=True)
        if name in ("RNFL/GCL", "IPL/INL", "IS/OS", names[-1])
    }
    surface = np.mean([sample_rows(image, rows[0] + um / axial_um) for um in SURFACE_DEPTHS_UM], 0)
    blur = _Blur(grid, places_um, valid)
    evidence = _evidence(blur, coverage.fill(surface).known, depths_um)
    supported = np.all(
        [
            blur.support[um] > least
            for um, least in zip(THICKNESS_SIGMAS_UM, MIN_SUPPORTS, strict=True)
        ],
        axis=0,
    )
    evidence *= supported

    highest = ndimage.maximum_filter(evidence, 2 * round(RIVAL_DISTANCE_UM / STEP_UM) + 1)
    peaks = (evidence == highest) & (evidence >= max(RIVAL_SHARE * evidence.max(), MIN_EVIDENCE))
    # A slope that rises to the rim of a gap, or of the scan, may have its true peak beyond.
    peaks &= ndimage.binary_erosion(supported, np.ones((3, 3)), iterations=2)
    if not peaks.any():
        return None
    from_fixation_um = np.hypot(offsets_um[0][:, None], offsets_um[1])
    best = np.unravel_index(np.where(peaks, from_fixation_um, np.inf).argmin(), peaks.shape)
    summit = np.maximum(evidence - SUMMIT_SHARE * evidence[best], 0)
    hills, _ = ndimage.label(summit)
    centre = ndimage.center_of_mass(summit, hills, hills[best])
    ascan, bscan = (
        axis.index_at(um[0] + at * STEP_UM)
        for axis, um, at in zip(grid, places_um, centre, strict=True)
    )
    return Fovea(ascan, bscan, "found", float(evidence[best]), bool(peaks.sum() > 1))


class _Blur:
    """Gaussian means of a map's valid columns at the places that are tried."""

    def __init__(self, grid: EnFace, places_um: Sequence[np.ndarray], valid: np.ndarray) -> None:
        self.valid = valid
        self._kernels = {
            sigma: [_kernel(axis, um, sigma) for axis, um in zip(grid, places_um, strict=True)]
            for sigma in THICKNESS_SIGMAS_UM + FIBRE_SIGMAS_UM
        }
        self.support = {sigma: self._sum(valid, sigma) for sigma in self._kernels}

    def dip(self, values: np.ndarray, sigmas_um: Sequence[float]) -> np.ndarray:
        """How much lower a spot is than its surroundings."""
        spot, surroundings = (self._sum(values, sigma) / self.support[sigma] for sigma in sigmas_um)
        return np.log(surroundings / spot)

    def _sum(self, values: np.ndarray, sigma_um: float) -> np.ndarray:
        across, along = self._kernels[sigma_um]
        known = (values * self.valid).astype(np.float32)
        return np.linalg.multi_dot([across, known, along.T]) + 1e-6


def _evidence(blur: _Blur, surface: np.ndarray, depths_um: dict[str, np.ndarray]) -> np.ndarray:
    """Add the signs that these boundaries allow, from their depths below the ILM."""
    evidence = blur.dip(surface / (np.median(surface, axis=0) + 1), FIBRE_SIGMAS_UM)
    retina_um = depths_um.get("IS/OS", [*depths_um.values()][-1])
    pit = blur.dip(retina_um, THICKNESS_SIGMAS_UM)
    evidence += np.maximum(pit, -pit / 2)  # A dome can also rise beside the fovea.
    if (inner_um := depths_um.get("IPL/INL")) is not None:
        inner_um = np.minimum(inner_um, MAX_SWELLING * np.median(inner_um[blur.valid]))
        evidence += np.maximum(blur.dip(inner_um, THICKNESS_SIGMAS_UM), 0)
    if "RNFL/GCL" in depths_um:
        fibres = blur.dip(depths_um["RNFL/GCL"] + FIBRE_FLOOR_UM, FIBRE_SIGMAS_UM)
        evidence = (evidence + fibres) * (fibres / CLEAR_FIBRE_DIP).clip(0.5, 1)
    return evidence


def _kernel(axis: Axis, places_um: np.ndarray, sigma_um: float) -> np.ndarray:
    """The share of a Gaussian at each place that falls on each sample, ``(places, N)``."""
    sigmas_um = np.sqrt(sigma_um**2 + axis.widths_um**2 / 12)  # A sample is a box, not a point.
    distances = ((axis.centres_um - places_um[:, None]) / sigmas_um).astype(np.float32)
    heights = (axis.widths_um / (sigmas_um * np.sqrt(2 * np.pi))).astype(np.float32)
    return heights * np.exp(-0.5 * np.minimum(distances**2, 50))
