"""A segmented scan as an eyepy volume."""

from typing import TYPE_CHECKING

import numpy as np

from monai_ext.volume import Scan, Segmentation

if TYPE_CHECKING:
    from eyepy import EyeVolume

LATERALITIES = {"R": "OD", "L": "OS", None: None}


def eyepy_volume(scan: Scan, segmentation: Segmentation, valid: np.ndarray) -> EyeVolume:
    """The scan with a layer annotation for each boundary and a pixel annotation for each class.

    eyepy's first B-scan is the inferior one, so a raster that starts superiorly is reversed.

    Args:
        valid: ``(W, D)`` bool. Boundaries are NaN in the other columns.
    """
    import eyepy
    from skimage.transform import AffineTransform, warp

    geometry, (_, width, depth) = scan.geometry, scan.image.shape
    order = slice(None, None, -1 if geometry.first_bscan == "superior" else 1)
    bscans = np.ascontiguousarray(scan.image.transpose(2, 0, 1)[order])
    is_scaled = all(geometry.spacing[: 3 if depth > 1 else 2])
    unit = "mm" if is_scaled else "pixel"
    axial, lateral, step = ((um or np.nan) / 1000 if is_scaled else 1.0 for um in geometry.spacing)
    offsets = np.arange(depth) * step if depth > 1 else np.zeros(1)
    if is_scaled and geometry.bscan_positions_um:
        offsets = np.divide(geometry.bscan_positions_um, 1000)[order]
        offsets = np.abs(offsets - offsets[0])

    # eyepy would stretch any field to a square, and its grids with it. Centre it in one instead.
    span = offsets[-1] / lateral
    side = max(width, round(span) + 1)
    left, top = (side - width) / 2, (side - 1 - span) / 2
    to_fundus = AffineTransform(scale=(1, span / max(depth - 1, 1) or 1), translation=(left, top))
    laterality = LATERALITIES[geometry.eye]
    fundus = eyepy.EyeEnface(
        warp(bscans[::-1].mean(axis=1), to_fundus.inverse, output_shape=(side, side)),
        meta=eyepy.EyeEnfaceMeta(lateral, lateral, unit, laterality=laterality),
    )
    lines = [
        eyepy.EyeBscanMeta((left * lateral, y), ((left + width - 1) * lateral, y), unit)
        for y in ((top + span) * lateral - offsets).tolist()
    ]
    meta = eyepy.EyeVolumeMeta(step, lateral, axial, unit, lines, laterality=laterality)
    volume = eyepy.EyeVolume(bscans, meta, fundus, to_fundus)

    if segmentation.rows is not None:
        for name, rows in zip(segmentation.scheme.boundaries, segmentation.rows, strict=True):
            volume.add_layer_annotation(np.where(valid, rows, np.nan).T[order], name=name)
    lesions = segmentation.lesions.transpose(2, 0, 1)[order]
    for name, label in segmentation.scheme.lesion_labels.items():
        volume.add_pixel_annotation(lesions == label, name=name)
    return volume
