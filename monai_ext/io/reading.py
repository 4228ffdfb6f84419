"""Read a scan of any format into the one record that the rest of the package uses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags.scans import EYE_OVERRIDDEN
from monai_ext.geometry import Eye, Geometry
from monai_ext.io.discovery import find_scans
from monai_ext.io.guards import naming_failures
from monai_ext.io.intensity import to_display
from monai_ext.io.laterality import eye_named
from monai_ext.io.readers import read_stored
from monai_ext.io.scan_lines import describe_gaps
from monai_ext.io.source import ScanSource
from monai_ext.io.spacing import apply_user_spacing, check_file_spacing, parse_user_spacing
from monai_ext.io.voxel_grid import contiguous
from monai_ext.volume import Scan


def read_scan(
    source: ScanSource | str | Path,
    *,
    spacing_um: Sequence[float] | None = None,
    eye: Eye | None = None,
) -> Scan:
    """Read one scan.

    Args:
        source: An entry from `find_scans`, or a file or folder that holds exactly one scan.
        spacing_um: Axial, lateral and optionally B-scan spacing, in place of the file's.
        eye: ``"R"`` or ``"L"``, in place of the file's.

    Raises:
        InputError: With one line that names the file, the cause and the remedy.
    """
    user_spacing = None if spacing_um is None else parse_user_spacing(spacing_um)
    user_eye = None if eye is None else parse_eye(eye)
    if not isinstance(source, ScanSource):
        source = _only_scan(source)
    if source.problem:
        raise InputError(source.problem)
    with naming_failures(source.path):
        stored, geometry, offsets = read_stored(source)
        bscans, intensity_flags = to_display(stored)
    image = contiguous(bscans).transpose(1, 2, 0)

    geometry = replace(
        geometry,
        eye_origin="file" if geometry.eye else None,
        pattern="line" if len(bscans) == 1 and geometry.pattern == "raster" else geometry.pattern,
        flags=source.flags + geometry.flags + intensity_flags,
    )
    geometry = check_file_spacing(geometry, image.shape)
    if user_spacing:
        geometry = apply_user_spacing(geometry, user_spacing)
    if user_eye:
        flags = geometry.flags
        if geometry.eye not in (None, user_eye):
            flags += (EYE_OVERRIDDEN(stated=geometry.eye, given=user_eye),)
        geometry = replace(geometry, eye=user_eye, eye_origin="user", flags=flags)
    return Scan(image, geometry if offsets is None else _with_gaps(geometry, offsets))


def parse_eye(eye: str) -> Eye:
    """Validate a user's eye. OD, OS, right and left are taken too, in any letter case."""
    if (side := eye_named(eye)) is None:
        raise InputError(f"eye {eye!r} must be R or L")
    return side


def _with_gaps(geometry: Geometry, offsets: np.ndarray) -> Geometry:
    """Give B-scans that are not evenly spaced their own positions, once the spacing is settled."""
    flags, step_um = describe_gaps(offsets), geometry.spacing.bscan_um
    positions_um = tuple((offsets * step_um).tolist()) if flags and step_um else None
    return replace(geometry, bscan_positions_um=positions_um, flags=geometry.flags + flags)


def _only_scan(path: str | Path) -> ScanSource:
    sources = find_scans([path])
    if len(sources) > 1:
        raise InputError(f"{path}: holds {len(sources)} scans; pick one from find_scans")
    return sources[0]
