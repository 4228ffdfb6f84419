"""Thickness maps of the retina and its layers, and the tilt that lengthens them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from monai_ext.measurements.en_face import EnFace
from monai_ext.measurements.fovea import Fovea
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Segmentation

# Devices and trials disagree on where the retina ends, so each choice is given by name: with the
# subretinal and sub-RPE spaces; without the sub-RPE space; without the RPE too; and without all.
RETINA = "ILM to BM"
RETINA_WITH_RPE = "ILM to OB-RPE"
RETINA_ABOVE_RPE = "ILM to IB-RPE"
NEUROSENSORY_RETINA = "neurosensory retina"
WHOLE_RETINA = (RETINA, RETINA_WITH_RPE, RETINA_ABOVE_RPE, NEUROSENSORY_RETINA)
SUBRETINAL_LESIONS = ("SRF", "SHRM")
# Tilt is BM's slope within this distance of the fovea.
TILT_RADIUS_UM = 1500.0
# A tilt that lengthens thickness by more than this share is flagged.
NOTABLE_STRETCH = 0.02


def retina_alone(segmentation: Segmentation) -> Segmentation:
    """Drop any boundaries above the ILM or below BM, so that the outermost are the retina's."""
    names = list(segmentation.scheme.boundaries)
    kept = slice(
        names.index("ILM") if "ILM" in names else 0,
        names.index("BM") + 1 if "BM" in names else None,
    )
    rows, uncertainty = (
        None if array is None else array[kept]
        for array in (segmentation.rows, segmentation.uncertainty_rows)
    )
    return Segmentation(LabelScheme(names[kept]), segmentation.lesions, rows, uncertainty)


def thickness_maps_um(
    names: Sequence[str],
    rows: np.ndarray,
    axial_um: float,
    valid: np.ndarray,
    lesion_maps_um: Mapping[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """Axial distances between boundaries ``(S, W, D)``, for the whole retina and for each layer.

    Returns:
        ``(W, D)`` float32 maps, NaN where `valid` is false. Layers are ``"<upper> to <lower>"``.
    """
    row = dict(zip(names, rows, strict=True))
    scale_um = np.where(valid, axial_um, np.nan).astype(np.float32)
    maps_um = {
        f"{top} to {bottom}": (row[bottom] - row[top]) * scale_um
        for top, bottom in [("ILM", "BM"), ("ILM", "IB-RPE"), *pairwise(names), ("ILM", "OB-RPE")]
        if top in row and bottom in row
    }
    if RETINA_ABOVE_RPE in maps_um and set(SUBRETINAL_LESIONS) <= set(lesion_maps_um):
        subretinal_um = sum(lesion_maps_um[name] for name in SUBRETINAL_LESIONS)
        maps_um[NEUROSENSORY_RETINA] = np.maximum(maps_um[RETINA_ABOVE_RPE] - subretinal_um, 0)
    return maps_um


def tilt_degrees(
    floor_um: np.ndarray, valid: np.ndarray, grid: EnFace, fovea: Fovea | None
) -> float | None:
    """The slope of BM ``(W, D)`` about the fovea, or else the grid's middle."""
    centre_um = grid.position_um(*fovea[:2]) if fovea else [axis.centres_um.mean() for axis in grid]
    x, y = (axis.centres_um - um for axis, um in zip(grid, centre_um, strict=True))
    near = valid & (np.hypot(x[:, None], y) < TILT_RADIUS_UM)
    if not near.any():
        return None
    depths_um = np.where(near, floor_um, np.nan)
    return float(np.degrees(np.arctan(np.hypot(_slope(depths_um, x), _slope(depths_um.T, y)))))


def stretch_by_tilt(degrees: float | None) -> float:
    """The share by which an A-scan through a tilted retina is longer than the retina is thick."""
    return float(1 / np.cos(np.radians(degrees or 0)) - 1)


def _slope(depths_um: np.ndarray, positions_um: np.ndarray) -> float:
    """The median slope along the first axis, over steps long enough to outweigh eye movement."""
    lag = max(1, int(np.searchsorted(positions_um - positions_um[0], TILT_RADIUS_UM / 2)))
    steps_um = (positions_um[lag:] - positions_um[:-lag]).clip(min=1)
    slopes = (depths_um[lag:] - depths_um[:-lag]) / steps_um[:, None]
    return float(np.nanmedian(slopes)) if np.isfinite(slopes).any() else 0.0
