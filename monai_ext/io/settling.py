"""Turn what any reader found into a scan, believing only what holds up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.flags.scans import OPTIC_DISC_SCAN, PATTERN_FROM_CONTENT
from monai_ext.geometry import Eye, Geometry, Spacing
from monai_ext.io.given import apply_given
from monai_ext.io.intensity import to_display
from monai_ext.io.likeness import FEW, pattern_of
from monai_ext.io.scan_lines import describe_gaps
from monai_ext.io.source import StoredScan
from monai_ext.io.spacing import check_file_spacing
from monai_ext.io.voxel_grid import contiguous
from monai_ext.volume import Scan


def settle(
    stored: StoredScan,
    *,
    flags: Sequence[Flag] = (),
    spacing: Spacing | None = None,
    eye: Eye | None = None,
    overrule: bool = True,
) -> Scan:
    """Bring the pixels to the display scale, and settle the pattern, the spacing and the eye.

    Args:
        flags: What was noticed while finding the scan.
        spacing: The user's. With `eye` and `overrule`, see `apply_given`.
    """
    geometry = stored.geometry
    if geometry.region == "anterior":
        raise InputError("says that it shows the front of the eye; give a scan of the retina")
    bscans, intensity_flags = to_display(stored.bscans)
    image = contiguous(bscans).transpose(1, 2, 0)
    scan = Scan(image, geometry, dict(stored.device_rows), stored.fundus, stored.examination)
    region_flags = (OPTIC_DISC_SCAN,) if geometry.region == "disc" else ()
    geometry = replace(
        geometry,
        eye_origin="file" if geometry.eye else None,
        flags=(*flags, *geometry.flags, *region_flags, *intensity_flags),
    )
    geometry = check_file_spacing(_with_pattern(geometry, scan), image.shape)
    geometry = apply_given(geometry, spacing, eye, overrule=overrule)
    if stored.offsets is not None and geometry.pattern == "raster":
        geometry = _with_gaps(geometry, stored.offsets)
    return scan.with_geometry(geometry)


def _with_pattern(geometry: Geometry, scan: Scan) -> Geometry:
    """Readers say raster unless they know better, so ask the content where nothing bears it out."""
    if geometry.pattern != "raster":
        return geometry
    bscans = scan.image.transpose(2, 0, 1)
    known_layout = geometry.first_bscan or geometry.spacing_origin == "nominal"
    said_to_be_sparse = geometry.spacing.bscan_um and 1 < len(bscans) <= FEW
    if known_layout or said_to_be_sparse:
        return replace(geometry, pattern="raster" if len(bscans) > 1 else "line")
    pattern = pattern_of(bscans, scan.imaged)
    flags = (PATTERN_FROM_CONTENT[pattern],) if pattern in PATTERN_FROM_CONTENT else ()
    return replace(geometry, pattern=pattern, flags=geometry.flags + flags)


def _with_gaps(geometry: Geometry, offsets: np.ndarray) -> Geometry:
    """Give B-scans that are not evenly spaced their own positions, once the spacing is settled."""
    flags, step_um = describe_gaps(offsets), geometry.spacing.bscan_um
    positions_um = tuple((offsets * step_um).tolist()) if flags and step_um else None
    return replace(geometry, bscan_positions_um=positions_um, flags=geometry.flags + flags)
