"""The figures of the AMD protocol, for B-scans that have rough outlines or only a diagnosis."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Annotation, Segmentation

WET, HEALTHY = "CNV", "NORMAL"
# The protocol's scans have these rows, and are taken to be this wide.
ROW_UM, WIDTH_UM = 3.87, 6000.0
# An outline's floor counts as BM where it is this tall, less some columns at each end.
SMALLEST_HEIGHT_ROWS, RIM_COLUMNS = 8, 4
# A jump is a move by these rows within this share of the width, beyond the running median.
JUMP_ROWS, JUMP_SHARE, TREND_SHARE = {"BM": 15, "ILM": 30}, 0.01, 0.25
CENTRE_SHARE, LEAST_MEASURED_SHARE = 1 / 6, 0.75
LARGEST_FALSE_AREA_UM2 = 2000.0
GROUPS = ("", "/flagged", "/unflagged")


def outline_floor(outline: np.ndarray) -> np.ndarray:
    """The lowest row ``(W, D)`` of an outline ``(H, W, D)``, NaN where it is low or ending."""
    tall = outline.sum(axis=0) >= SMALLEST_HEIGHT_ROWS
    body = ndimage.minimum_filter1d(tall, 2 * RIM_COLUMNS + 1, axis=0, mode="constant")
    return np.where(body, len(outline) - 1 - outline[::-1].argmax(axis=0), np.nan)


def jumps(rows: np.ndarray, limit: float) -> bool:
    """Whether a boundary ``(W, D)`` leaves its course abruptly."""
    width = len(rows)
    detail = rows - ndimage.median_filter(rows, (int(TREND_SHARE * width) | 1, 1), mode="nearest")
    stretches = sliding_window_view(detail, max(round(JUMP_SHARE * width), 1) + 1, axis=0)
    return bool((np.ptp(stretches, axis=-1) > limit).any())


def elevation_mask(lesions: np.ndarray, membrane: np.ndarray, scheme: LabelScheme) -> np.ndarray:
    """All from a column's uppermost PED, SHRM or drusen voxel down to BM, fluid aside."""
    raised, fluid = (
        np.isin(lesions, [plane + 1 for plane in scheme.planes_in(label)])
        for label in ("elevation", "fluid")
    )
    above_membrane = np.arange(len(lesions))[:, None, None] < membrane
    return np.logical_or.accumulate(raised) & above_membrane & ~fluid


class WetAMDProtocol(Metric):
    """BM's error and jumps in wet AMD, lost centres, and false lesions in healthy eyes.

    ``bm_error_um`` is pooled over columns, and given again for those that quality control flags and
    those that it does not. The other figures are shares of scans.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        rows = _rows_by_name(segmentation)
        figures: Figures = {}
        if outline := annotation.lesions.get("elevation"):
            predicted = elevation_mask(segmentation.lesions, rows["BM"], segmentation.scheme)
            figures["elevation_shared_voxels"] = int((predicted & outline.mask).sum())
            figures["elevation_voxels"] = int(predicted.sum() + outline.mask.sum())
        elif annotation.diagnosis == WET:
            figures["jumps"] = float(any(jumps(rows[n], limit) for n, limit in JUMP_ROWS.items()))
        elif annotation.diagnosis == HEALTHY:
            area_um2 = (segmentation.lesions > 0).mean(axis=1).sum() * ROW_UM * WIDTH_UM
            figures["false_lesions"] = float(area_um2 > LARGEST_FALSE_AREA_UM2)
        return figures

    def compare_screened(
        self,
        segmentation: Segmentation,
        annotation: Annotation,
        valid: np.ndarray,
        doubtful: np.ndarray,
    ) -> Figures:
        if annotation.diagnosis != WET:
            return {}
        if (outline := annotation.lesions.get("elevation")) is None:
            side = round(len(valid) * (1 - CENTRE_SHARE) / 2)
            return {"centre_lost": float(valid[side:-side].mean() < LEAST_MEASURED_SHARE)}
        errors_um = np.abs(_rows_by_name(segmentation)["BM"] - outline_floor(outline.mask)) * ROW_UM
        flagged = doubtful | ~valid
        figures: Figures = {}
        for group, columns in zip(GROUPS, (True, flagged, ~flagged), strict=True):
            if (errors := errors_um[columns & np.isfinite(errors_um)]).size:
                figures |= {f"bm_error_um{group}": errors.mean(), f"bm_columns{group}": errors.size}
        return figures

    def summarise(self, cases: CaseFigures) -> Figures:
        def values(key: str) -> list[float]:
            return [case[key] for case in cases if key in case]

        figures: Figures = {}
        for group in GROUPS:
            if columns := values(f"bm_columns{group}"):
                error = np.average(values(f"bm_error_um{group}"), weights=columns)
                figures |= {f"bm_error_um{group}": float(error), f"bm_columns{group}": sum(columns)}
        for key in ("jumps", "centre_lost", "false_lesions"):
            if shares := values(key):
                figures |= {key: float(np.mean(shares)), f"{key}_scans": len(shares)}
        if total := sum(values("elevation_voxels")):
            figures["elevation_dice"] = 2 * sum(values("elevation_shared_voxels")) / total
        return figures


def _rows_by_name(segmentation: Segmentation) -> dict[str, np.ndarray]:
    if segmentation.rows is None:
        raise InputError("the AMD protocol needs a model with boundaries")
    return dict(zip(segmentation.scheme.boundaries, segmentation.rows, strict=True))
