"""What the B-scan viewer shows: each B-scan with its labels, and their proportions."""

from collections.abc import Collection, Iterator
from enum import IntFlag
from typing import Any

import numpy as np
from PIL import Image

from monai_ext.measurements.change import Visit
from monai_ext.measurements.quality import Quality
from monai_ext.report.colours import boundary_colours, lesion_colours
from monai_ext.report.embedding import embed_array, embed_picture, embed_runs
from monai_ext.volume import Scan

# The B-scans share this much of the page, but none gets less than the minimum.
PICTURE_BYTES = 5_200_000
MIN_BYTES_PER_BSCAN = 24_000
# Pairs of reduction and JPEG quality. The first that fits a B-scan's share is taken.
SHARP_ENCODINGS = ((1, 85), (1, 70), (1, 50))
ENCODINGS = (*SHARP_ENCODINGS, (1, 35), (2, 75), (2, 50), (3, 50), (4, 50), (8, 50))
# Likewise for the points through which the boundaries are drawn.
BOUNDARY_POINTS = 500_000
MIN_POINTS_PER_BOUNDARY = 128
MAX_STEP, MAX_STEPS_PER_ROW = np.iinfo(np.uint16).max, 16
AXIAL_STRETCH = 2.5
# A viewer opens on the retina with this share of the rows above and below it.
ROOM_AROUND_RETINA = 0.08
# The width over the height of the viewer, and of a B-scan whose spacing is unknown.
ASPECT_RANGE = (1.7, 3.0)


class Mark(IntFlag):
    """What is known of a column."""

    EXCLUDED = 1
    DOUBTFUL = 2
    UNGRADABLE = 4


def first_bscan_shown(visit: Visit) -> int:
    """The B-scan through the fovea, else the one with most lesion, else the middle one."""
    if fovea := visit.measurements.fovea:
        return round(fovea.bscan)
    counts = [np.count_nonzero(bscan) for bscan in visit.segmentation.lesions.transpose(2, 0, 1)]
    return int(np.argmax(counts)) if any(counts) else len(counts) // 2


def bscan_viewer(visit: Visit) -> dict[str, Any]:
    """All that ``viewer.js`` reads, for a page that must hold it within a few megabytes.

    The B-scans to review, and the one shown first, keep their full resolution in any case.
    """
    scan, segmentation = visit.scan, visit.segmentation
    frame, marks = viewer_frame(visit), marks_of(visit.measurements.quality)
    sharp = {frame["first"], *frame["review"]}
    lines = max(len(frame["boundaries"]) + frame["deviceLines"], 1) * scan.image.shape[2]
    points = max(BOUNDARY_POINTS // lines, MIN_POINTS_PER_BOUNDARY)
    bscans = []
    for index, (picture, reduction) in enumerate(_pictures(scan.image, sharp)):
        labels = pack_labels(
            scan,
            index,
            rows=None if segmentation.rows is None else segmentation.rows[..., index],
            lesions=segmentation.lesions[..., index],
            marks=marks[:, index],
            points=None if index in sharp else points,
        )
        bscans.append({"picture": picture, "reduction": reduction, **labels})
    return {**frame, "bscans": bscans}


def viewer_frame(visit: Visit) -> dict[str, Any]:
    """What a scan's B-scans have in common."""
    height, width, _ = visit.scan.image.shape
    axial_um, lateral_um, _ = visit.scan.geometry.spacing
    scheme, fovea = visit.segmentation.scheme, visit.measurements.fovea
    first = first_bscan_shown(visit)
    # The width and height at which a pixel is drawn: in lateral micrometres, if they are known.
    pixel = [float(np.clip(width / height, *ASPECT_RANGE)) * height / width, 1.0]
    if axial_um and lateral_um:
        pixel = [lateral_um, AXIAL_STRETCH * axial_um]
    middle_row, reach_rows = _retina_rows(visit, first)
    return {
        "width": width,
        "height": height,
        "axialUm": axial_um,
        "lateralUm": lateral_um,
        "pixel": pixel,
        "aspect": float(np.clip(width * pixel[0] / (height * pixel[1]), *ASPECT_RANGE)),
        "anchor": [fovea.ascan if fovea else width / 2, middle_row],
        "reachRows": reach_rows,
        "fovea": fovea and [fovea.ascan, round(fovea.bscan)],
        "first": first,
        "review": list(visit.measurements.quality.review_order),
        "boundaries": list(boundary_colours(scheme.boundaries).items()),
        "lesions": list(lesion_colours(scheme.lesions).items()),
        "deviceLines": len(visit.scan.device_rows),
        "stepsPerRow": _steps_per_row(height),
        "marks": {name.lower(): mark.value for name, mark in Mark.__members__.items()},
    }


def marks_of(quality: Quality) -> np.ndarray:
    """Each column's `Mark`, as ``(W, D)`` uint8."""
    return (Mark.EXCLUDED * ~quality.valid | Mark.DOUBTFUL * quality.doubtful).astype(np.uint8)


def pack_labels(
    scan: Scan,
    index: int,
    *,
    rows: np.ndarray | None,
    lesions: np.ndarray,
    marks: np.ndarray,
    points: int | None = None,
) -> dict[str, str]:
    """One B-scan's boundaries ``(S, W)``, lesions ``(H, W)`` and marks ``(W,)``, as text.

    Args:
        points: Through how many evenly spaced A-scans the lines run. By default through all.
    """
    height, width = lesions.shape
    theirs = [line[:, index] for line in scan.device_rows.values()]
    columns = np.linspace(0, width - 1, min(points or width, width)).round().astype(int)
    lines = np.reshape([*(() if rows is None else rows), *theirs], (-1, width))[:, columns]
    steps = ((lines + 0.5) * _steps_per_row(height)).round().clip(1, MAX_STEP)
    return {
        "lines": embed_array(np.nan_to_num(steps), "<u2"),  # 0 is a gap in the device's line.
        "lesions": embed_runs(lesions),
        "marks": embed_runs(marks),
    }


def _retina_rows(visit: Visit, bscan: int) -> tuple[float, float]:
    """The middle of the retina in one B-scan, and how far from it the view must reach in any."""
    height, rows = len(visit.scan.image), visit.segmentation.rows
    if rows is None or not visit.measurements.quality.valid[:, bscan].any():
        return height / 2, height
    surfaces = rows[[0, -1]]
    middle = float(np.median(surfaces[..., bscan].mean(axis=0)))
    return middle, float(np.percentile(abs(surfaces - middle), 99.5)) + ROOM_AROUND_RETINA * height


def _steps_per_row(height: int) -> float:
    return min(MAX_STEPS_PER_ROW, MAX_STEP / height)


def _pictures(image: np.ndarray, sharp: Collection[int]) -> Iterator[tuple[str, int]]:
    """Each B-scan as a JPEG, with the factor by which it is reduced."""
    count, start = image.shape[2], 0
    bytes_each = max(PICTURE_BYTES // count, MIN_BYTES_PER_BSCAN)
    for index in range(count):
        bscan = Image.fromarray(image[..., index])
        stop = len(SHARP_ENCODINGS if index in sharp else ENCODINGS)
        for step in range(min(start, stop - 1), stop):
            reduction, quality = ENCODINGS[step]
            picture = embed_picture(bscan.reduce(reduction), "jpeg", quality=quality)
            if len(picture) <= bytes_each:
                break
        yield picture, reduction
        # Neighbours are alike, so try a better encoding only when there is clearly room.
        start = max(step - (len(picture) < 0.6 * bytes_each), 0)
