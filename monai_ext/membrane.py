"""Bruch's membrane as a stiff sheet.

Under a PED or a scar the membrane often gives no signal, and column by column a network takes the
RPE or a vessel's wall for it. But it does not bend over such short distances, so the columns in
which it is plain tell where it runs.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d

# Beyond this spread, a column counts for rapidly less.
SURE_SPREAD_UM = 8.0
# From stiff and tolerant to supple and strict: the length over which the curve is smoothed, and the
# height above the last curve at which a column counts a quarter.
STAGES_UM = ((400.0, np.inf), (400.0, 60.0), (300.0, 40.0), (180.0, 30.0), (110.0, 24.0))
# Below the curve a column may lie this many times as far: a myopic eye's bowl is real, whereas a
# hump is the RPE.
DEPTH_TOLERANCE = 2.0
SMALLEST_WIDTH = 5
# A bridge rests on columns that are this sure, and this near to the curve.
PIER_UM = 20.0
# Its error grows by this share of the distance from its piers: twice what we measured by hiding
# 0.9 to 3.9 mm of a sure BM in 175 real B-scans.
BRIDGE_ERROR = 0.025


def fit_membrane(rows: np.ndarray, spread: np.ndarray, spacing_um: Sequence[float]) -> np.ndarray:
    """A robust smoothing spline through each B-scan's sure columns; all are ``(D, W)`` rows."""
    if rows.shape[1] < SMALLEST_WIDTH:
        return rows
    axial_um, lateral_um = spacing_um
    curve, certainty = rows, _certainty(spread * axial_um)
    for length_um, tolerance_um in STAGES_UM:
        distance = np.maximum(curve - rows, (rows - curve) / DEPTH_TOLERANCE)
        agreement = _falling(distance * axial_um / tolerance_um)
        # A stretch is passed over only between two that agree. Beyond the last, a straight
        # continuation would cut into the choroid of a myopic eye.
        before = np.maximum.accumulate(agreement, axis=1)
        after = np.maximum.accumulate(agreement[:, ::-1], axis=1)[:, ::-1]
        agreement = np.maximum(agreement, 1 - np.minimum(before, after))
        curve = _smoothing_spline(rows, certainty * agreement, length_um / lateral_um)
    return curve.astype(rows.dtype)


def bridge_spread(
    curves: np.ndarray, rows: np.ndarray, spread: np.ndarray, spacing_um: Sequence[float]
) -> np.ndarray:
    """How many rows the fit to `rows` may be off: infinitely many past the last sure column."""
    axial_um, lateral_um = spacing_um
    piers = np.maximum(spread, np.abs(curves - rows)) * axial_um < PIER_UM
    x = np.arange(rows.shape[1])
    before = x - np.maximum.accumulate(np.where(piers, x, -np.inf), axis=1)
    after = np.minimum.accumulate(np.where(piers, x, np.inf)[:, ::-1], axis=1)[:, ::-1] - x
    reach_um = np.where(np.isinf(before + after), np.inf, np.minimum(before, after)) * lateral_um
    return (PIER_UM + BRIDGE_ERROR * reach_um) / axial_um


def join_bscans(curves: np.ndarray, spread: np.ndarray, spacing_um: Sequence[float]) -> np.ndarray:
    """Where a raster's membrane ``(D, W)`` is unsure, hold it between its neighbouring B-scans'.

    The eye moves between B-scans, so each neighbour is first shifted and tilted to match.
    """
    if len(curves) < 3 or curves.shape[1] < SMALLEST_WIDTH:
        return curves
    axial_um, lateral_um = spacing_um
    certainty = _certainty(spread * axial_um)
    own, neighbours = curves[1:-1], []
    for side in (slice(None, -2), slice(2, None)):
        weights = np.minimum(certainty[1:-1], certainty[side])
        neighbours.append(curves[side] + _straight_line(own - curves[side], weights))
    doubt = 1 - _falling(spread[1:-1] * axial_um / (2 * SURE_SPREAD_UM))
    pull = (np.median([own, *neighbours], axis=0) - own) * doubt
    joined = curves.copy()
    joined[1:-1] += gaussian_filter1d(pull, STAGES_UM[-1][0] / lateral_um, axis=1, mode="nearest")
    return joined


def _certainty(spread_um: np.ndarray) -> np.ndarray:
    return (1 + (spread_um.astype(float) / SURE_SPREAD_UM) ** 2) ** -1.5


def _falling(distance: np.ndarray) -> np.ndarray:
    """Geman and McClure's weight: 1 at 0, a quarter at 1, and then falling fast."""
    return (1 + distance.astype(float) ** 2) ** -2


def _smoothing_spline(rows: np.ndarray, weights: np.ndarray, length: float) -> np.ndarray:
    """Minimise the weighted squared distances plus `length`⁴ times the squared curvature."""
    count, width = rows.shape
    weights = weights / np.quantile(weights, 0.75, axis=1, keepdims=True) + 1e-6
    inner = np.ones(width - 2)
    bands = np.zeros((3, width))
    for offset, products in enumerate(([1, 4, 1], [-2, -2], [1])):
        bands[offset, : width - offset] = np.convolve(inner, products)
    # B-scans do not touch each other's bands, so one system solves them all.
    system = np.tile(bands * length**4, count)
    system[0] += weights.ravel()
    middle = np.median(rows, axis=1, keepdims=True)
    offsets = solveh_banded(system, (weights * (rows - middle)).ravel(), lower=True)
    return middle + offsets.reshape(count, width)


def _straight_line(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted least-squares line through each row of `values`."""
    x = np.broadcast_to(np.arange(values.shape[1]), values.shape)
    x = x - np.average(x, axis=1, weights=weights, keepdims=True)
    slope = (weights * x * values).sum(axis=1) / (weights * x**2).sum(axis=1)
    return np.average(values, axis=1, weights=weights, keepdims=True) + slope[:, None] * x
