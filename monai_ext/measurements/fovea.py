"""Finding the centre of the fovea.

Three signs are added, each the logarithm of a ratio between a spot and its surroundings: the inner
layers thin out, the surface lacks bright nerve fibres, and the retina forms a pit or, in edema, a
dome. The first two outlast edema, which the thinnest point of the retina does not.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from monai_ext.measurements.en_face import Axis, EnFace
from monai_ext.measurements.quality import sample_rows

# Gaussian widths of the spot and of its surroundings, for thickness and for brightness.
THICKNESS_SIGMAS_UM = (150.0, 700.0)
BRIGHTNESS_SIGMAS_UM = (300.0, 900.0)
SURFACE_DEPTHS_UM = (12.0, 24.0, 36.0)
# Places are tried this far apart, if these shares of spot and surroundings show retina.
STEP_UM, MIN_SUPPORTS = 40.0, (0.5, 0.75)
# Among like candidates the one nearer the scan's centre wins.
PREFERENCE_SIGMA_UM = 3500.0
# The summed signs below which there is no fovea, and below which it should be checked.
MIN_EVIDENCE, CLEAR_EVIDENCE = 0.4, 0.65


class Fovea(NamedTuple):
    """The fovea's zero-based fractional A-scan and B-scan, who placed it and on what evidence."""

    ascan: float
    bscan: float
    origin: Literal["found", "user"] = "user"
    evidence: float | None = None


def find_fovea(
    image: np.ndarray,
    names: Sequence[str],
    rows: np.ndarray,
    *,
    valid: np.ndarray,
    grid: EnFace,
    axial_um: float,
) -> Fovea | None:
    """Search a raster ``(H, W, D)`` with boundaries ``(S, W, D)``. It may hold no fovea."""
    if names[0] != "ILM":
        return None
    places_um = [np.arange(0, axis.centres_um[-1], STEP_UM) for axis in grid]

    kernels = {
        sigma: [_kernel(axis, um, sigma) for axis, um in zip(grid, places_um, strict=True)]
        for sigma in THICKNESS_SIGMAS_UM + BRIGHTNESS_SIGMAS_UM
    }

    def blur(values: np.ndarray, sigma_um: float) -> np.ndarray:
        across, along = kernels[sigma_um]
        return across @ (values * valid).astype(np.float32) @ along.T + 1e-6

    support = {sigma: blur(valid, sigma) for sigma in kernels}

    def dip(values: np.ndarray, sigmas_um: Sequence[float]) -> np.ndarray:
        spot, surroundings = (blur(values, sigma) / support[sigma] for sigma in sigmas_um)
        return np.log(surroundings / spot)

    surface = np.mean([sample_rows(image, rows[0] + um / axial_um) for um in SURFACE_DEPTHS_UM], 0)
    evidence = dip(surface / (np.median(surface, axis=0) + 1), BRIGHTNESS_SIGMAS_UM)
    evidence += np.abs(dip(rows[-1] - rows[0], THICKNESS_SIGMAS_UM))
    if "IPL/INL" in names:
        evidence += np.maximum(dip(rows[names.index("IPL/INL")] - rows[0], THICKNESS_SIGMAS_UM), 0)
    for sigma, least in zip(THICKNESS_SIGMAS_UM, MIN_SUPPORTS, strict=True):
        evidence *= support[sigma] > least

    offsets = [(um - um[-1] / 2) / PREFERENCE_SIGMA_UM for um in places_um]
    score = evidence * np.outer(*(np.exp(-0.5 * offset**2) for offset in offsets))
    best = np.unravel_index(score.argmax(), score.shape)
    if score[best] < MIN_EVIDENCE:
        return None
    summit = np.maximum(evidence - 0.8 * evidence[best], 0)
    hills, _ = ndimage.label(summit)
    x_um, y_um = np.multiply(ndimage.center_of_mass(summit, hills, hills[best]), STEP_UM)
    return Fovea(
        grid.ascans.index_at(x_um), grid.bscans.index_at(y_um), "found", float(score[best])
    )


def _kernel(axis: Axis, places_um: np.ndarray, sigma_um: float) -> np.ndarray:
    """The share of a Gaussian at each place that falls on each sample, ``(places, N)``."""
    sigmas_um = np.sqrt(sigma_um**2 + axis.widths_um**2 / 12)  # A sample is a box, not a point.
    distances = ((axis.centres_um - places_um[:, None]) / sigmas_um).astype(np.float32)
    heights = (axis.widths_um / (sigmas_um * np.sqrt(2 * np.pi))).astype(np.float32)
    return heights * np.exp(-0.5 * np.minimum(distances**2, 50))
