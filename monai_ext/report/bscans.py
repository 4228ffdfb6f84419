"""What the B-scan viewer shows: every B-scan, its overlays and its proportions."""

from typing import Any

import numpy as np
from PIL import Image, ImageColor

from monai_ext.measurements.change import Visit
from monai_ext.report.colours import boundary_colours, lesion_colours, paint_labels
from monai_ext.report.embedding import embed_array, embed_picture

# The B-scans share this much of the page, but none gets less than the minimum.
PICTURE_BYTES = 5_600_000
MIN_BYTES_PER_BSCAN = 24_000
# Pairs of reduction and JPEG quality. The first that fits a B-scan's share is taken.
ENCODINGS = ((1, 85), (1, 70), (1, 50), (2, 75), (2, 50), (3, 50), (4, 50), (8, 50))
# Likewise for the points through which the boundaries are drawn.
BOUNDARY_POINTS = 300_000
MIN_POINTS_PER_BOUNDARY = 128
STEPS_PER_ROW = 16
AXIAL_STRETCH = 2.5
ASPECT_RANGE = (1.3, 3.0)
SCALE_BAR_UM = 200


def first_bscan_shown(visit: Visit) -> int:
    """The B-scan through the fovea, else the one with most lesion, else the middle one."""
    if fovea := visit.measurements.fovea:
        return round(fovea.bscan)
    counts = [np.count_nonzero(bscan) for bscan in visit.segmentation.lesions.transpose(2, 0, 1)]
    return int(np.argmax(counts)) if any(counts) else len(counts) // 2


def bscan_viewer(visit: Visit) -> dict[str, Any]:
    """The data that ``viewer.js`` reads."""
    height, width, count = visit.scan.image.shape
    axial_um, lateral_um, _ = visit.scan.geometry.spacing
    aspect, scale_bar = width / height, None
    if axial_um and lateral_um:
        aspect *= lateral_um / (AXIAL_STRETCH * axial_um)
        scale_bar = [SCALE_BAR_UM / lateral_um, SCALE_BAR_UM / axial_um]
    quality, fovea = visit.measurements.quality, visit.measurements.fovea
    return {
        "width": width,
        "height": height,
        "aspect": float(np.clip(aspect, *ASPECT_RANGE)),
        "scaleBar": scale_bar,
        "fovea": fovea and [fovea.ascan, round(fovea.bscan)],
        "pictures": _pictures(visit, max(PICTURE_BYTES // count, MIN_BYTES_PER_BSCAN)),
        "boundaries": _boundaries(visit),
        "excluded": embed_array(np.packbits(~quality.valid.T), "u1"),
        "doubtful": embed_array(np.packbits(quality.doubtful.T), "u1"),
        "review": list(quality.review_order),
    }


def _pictures(visit: Visit, bytes_each: int) -> list[tuple[str, str]]:
    """Each B-scan and its lesions, which are ``""`` where there are none."""
    classes = visit.segmentation.scheme.lesions
    colours = [ImageColor.getrgb(rgb) for rgb in lesion_colours(classes).values()]
    pictures, start = [], 0
    for index in range(visit.scan.image.shape[2]):
        image = Image.fromarray(visit.scan.image[..., index])
        labels = visit.segmentation.lesions[..., index]
        overlay = paint_labels(labels, colours) if labels.any() else None
        for step in range(start, len(ENCODINGS)):
            reduction, quality = ENCODINGS[step]
            reduced = image.reduce(reduction)
            grey, lesions = embed_picture(reduced, "jpeg", quality=quality), ""
            if overlay:
                lesions = embed_picture(overlay.resize(reduced.size), "png", compress_level=3)
            if len(grey) + len(lesions) <= bytes_each:
                break
        pictures.append((grey, lesions))
        # Neighbours are alike, so try a better encoding only when there is clearly room.
        roomy = len(grey) + len(lesions) < 0.6 * bytes_each
        start = max(step - roomy, 0)
    return pictures


def _boundaries(visit: Visit) -> dict[str, Any] | None:
    rows = visit.segmentation.rows
    if rows is None:
        return None
    boundary_count, width, count = rows.shape
    points = max(BOUNDARY_POINTS // (boundary_count * count), MIN_POINTS_PER_BOUNDARY)
    columns = np.linspace(0, width - 1, min(points, width)).round().astype(int)
    steps = (rows[:, columns].transpose(2, 0, 1) + 0.5) * STEPS_PER_ROW
    return {
        "colours": list(boundary_colours(visit.segmentation.scheme.boundaries).values()),
        "columns": columns.tolist(),
        "rows": embed_array(steps.round().clip(0, np.iinfo(np.uint16).max), "<u2"),
        "stepsPerRow": STEPS_PER_ROW,
    }
