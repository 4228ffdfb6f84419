"""Matching two rasters by their retinal and choroidal vessels, which outlast treatment."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from monai_ext.measurements.en_face import Axis, EnFace
from monai_ext.measurements.exclusions import sample_rows
from monai_ext.volume import Scan, Segmentation

# Depths below a boundary at which vessels show: as shadows on the RPE, and in the choroid.
BANDS_UM = (
    ("IB-RPE", range(-30, 21, 10)),
    ("BM", range(30, 110, 15)),
    ("BM", range(110, 230, 20)),
)
# Along a B-scan, a vessel is the detail between these Gaussian widths.
VESSEL_SIGMAS_UM = (40.0, 250.0)
# Contrast is capped at this multiple of its spread, so that no single feature decides.
MAX_CONTRAST = 2.5
PIXEL_UM = 50.0
# Added before the logarithm, so that noise in the dark has little contrast.
LOG_FLOOR = 10.0
# How far the eye may have turned and fixation may have moved, and how much must then overlap.
TURNS_DEGREES = (0, -2.5, 2.5, -5, 5, -7.5, 7.5)
MAX_SHIFT_UM, MIN_OVERLAP = 3000.0, 0.4
# Devices' lateral scales disagree this much. The others are tried only if the first does not fit.
SCALES = (1.0, 0.95, 1.05)
# Scans of different eyes stay below this strength.
MIN_STRENGTH = 7.0
# Any two eyes fit loosely over a range of shifts. One eye fits within this distance only.
PEAK_SIGMA_UM = 250.0


class Pattern(NamedTuple):
    """A raster's vessels on square pixels about its middle.

    Attributes:
        contrast: ``(C, X, Y)``, for each of its views.
        known: ``(X, Y)``, 1 where the scan shows them.
    """

    contrast: np.ndarray
    known: np.ndarray

    def reversed(self) -> Pattern:
        """With its B-scans in the opposite order."""
        return Pattern(self.contrast[..., ::-1], self.known[:, ::-1])


class Match(NamedTuple):
    """The best fit of two rasters.

    Attributes:
        strength: How far it stands above the fits at other shifts, in standard deviations.
        shift_um: Where the first one's middle lies from the second one's.
        turned: Whether it took a turn or another scale.
    """

    strength: float
    shift_um: tuple[float, float]
    turned: bool


def vessel_views(scan: Scan, segmentation: Segmentation) -> np.ndarray:
    """En-face views ``(C, W, D)`` uint8 that show vessels. Without layers, one of whole A-scans."""
    axial_um, rows = scan.geometry.spacing.axial_um, segmentation.rows
    row = {} if rows is None else dict(zip(segmentation.scheme.boundaries, rows, strict=True))
    if axial_um is None or not {"ILM", "RNFL/GCL", "IB-RPE", "BM"} <= set(row):
        return scan.image[::3].mean(axis=0, dtype=np.float32)[None].round().astype(np.uint8)
    views = [
        np.mean([sample_rows(scan.image, row[name] + um / axial_um) for um in band_um], axis=0)
        for name, band_um in BANDS_UM
    ]
    views.append((row["RNFL/GCL"] - row["ILM"]) * axial_um)  # It bulges over each vessel.
    return np.round(views).clip(0, 255).astype(np.uint8)


def vessel_pattern(views: np.ndarray, known: np.ndarray, grid: EnFace) -> Pattern:
    """Keep the narrow detail of `views` ``(C, W, D)`` in their `known` columns."""
    weighted = np.array([*(np.log(views + LOG_FLOOR) * known), known], dtype=np.float32)
    fine, coarse = (
        ndimage.gaussian_filter1d(weighted, sigma_um / grid.ascans.widths_um[0], axis=1, truncate=3)
        for sigma_um in VESSEL_SIGMAS_UM
    )
    contrast = (fine[:-1] / (fine[-1] + 1e-6) - coarse[:-1] / (coarse[-1] + 1e-6)) * known
    spread = np.sqrt(np.square(contrast).sum(axis=(1, 2), keepdims=True) / max(known.sum(), 1))
    contrast = (contrast / (spread + 1e-3)).clip(-MAX_CONTRAST, MAX_CONTRAST)
    across, along = map(_to_pixels, grid)
    return Pattern(across @ contrast.astype(np.float32) @ along.T, across @ weighted[-1] @ along.T)


def match_vessels(first: Pattern, second: Pattern) -> Match:
    """Correlate two patterns at every shift and turn."""
    reach = round(MAX_SHIFT_UM / PIXEL_UM)
    sizes = np.maximum(first.known.shape, second.known.shape)
    shape = [fft.next_fast_len(int(size) + reach + 1, real=True) for size in sizes]
    middles = np.subtract(second.known.shape, first.known.shape) // 2
    window = np.ix_(
        *((np.arange(-reach, reach + 1) + at) % n for at, n in zip(middles, shape, strict=True))
    )
    overlap = fft.rfft2(second.known, shape) * fft.rfft2(first.known, shape).conj()
    overlap = fft.irfft2(overlap, shape)[window].clip(min=1)
    enough = overlap > max(MIN_OVERLAP * min(first.known.sum(), second.known.sum()), 1)
    if not enough.any():
        return Match(0.0, (0.0, 0.0), False)

    fixed, scores = fft.rfft2(second.contrast, shape), []
    for scale in SCALES:
        for degrees in TURNS_DEGREES:
            moved = fft.rfft2(_turn(first.contrast, degrees, scale), shape)
            score = fft.irfft2((fixed * moved.conj()).sum(axis=0), shape)[window] / np.sqrt(overlap)
            score -= ndimage.gaussian_filter(score, PEAK_SIGMA_UM / PIXEL_UM)
            scores.append(enough * score)
        trial, x, y = np.unravel_index(np.argmax(scores), np.shape(scores))
        score = scores[trial]
        strength = float(score[x, y] / (score[enough].std() + 1e-6))
        if strength >= MIN_STRENGTH:
            break
    shift = np.array([_summit(score[:, y], int(x)), _summit(score[x], int(y))]) - reach
    return Match(strength, tuple((shift * PIXEL_UM).tolist()), bool(trial))


def _turn(views: np.ndarray, degrees: float, scale: float) -> np.ndarray:
    """Rotate and scale ``(C, X, Y)`` about its middle."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix, middle = (
        scale * np.array([[cos, -sin], [sin, cos]]),
        np.subtract(views.shape[1:], 1) / 2,
    )
    offset = middle - matrix @ middle
    return np.stack([ndimage.affine_transform(view, matrix, offset, order=1) for view in views])


def _to_pixels(axis: Axis) -> np.ndarray:
    """The matrix ``(pixels, N)`` that interpolates samples onto pixels, leaving gaps empty."""
    count = axis.centres_um[-1] // (2 * PIXEL_UM)
    pixels_um = axis.centres_um[-1] / 2 + np.arange(-count, count + 1) * PIXEL_UM
    reach_um = np.maximum(axis.widths_um, PIXEL_UM)
    weights = (1 - np.abs(pixels_um[:, None] - axis.centres_um) / reach_um).clip(min=0)
    return (weights / weights.sum(axis=1, keepdims=True).clip(min=1)).astype(np.float32)


def _summit(scores: np.ndarray, best: int) -> float:
    """The fractional index of the top of a parabola through a peak and its neighbours."""
    before, peak, after = scores.take(best + np.arange(-1, 2), mode="clip")
    return float(best + 0.5 * (before - after) / min(before - 2 * peak + after, -1e-9))
