"""Read a scan of any format into the one record that the rest of the package uses."""

from collections.abc import Sequence
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.geometry import Eye
from monai_ext.io.discovery import find_scans
from monai_ext.io.guards import naming_failures
from monai_ext.io.laterality import eye_named
from monai_ext.io.readers import read_stored
from monai_ext.io.settling import settle
from monai_ext.io.source import ScanSource
from monai_ext.io.spacing import parse_user_spacing
from monai_ext.volume import Scan


def read_scan(
    source: ScanSource | str | Path,
    *,
    spacing_um: Sequence[float | None] | None = None,
    eye: Eye | None = None,
    overrule: bool = True,
) -> Scan:
    """Read one scan.

    Args:
        source: An entry from `find_scans`, or a file or folder that holds exactly one scan.
        spacing_um: Axial, lateral and optionally B-scan spacing, in place of the file's.
        eye: ``"R"`` or ``"L"``, in place of the file's.
        overrule: If false, `spacing_um` and `eye` only fill in what the file lacks.

    Returns:
        Its uint8 pixels ``(H, W, D)``, with whatever is known of their geometry.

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
        stored = read_stored(source)
        return settle(
            stored, flags=source.flags, spacing=user_spacing, eye=user_eye, overrule=overrule
        )


def parse_eye(eye: str) -> Eye:
    """Validate a user's eye. OD, OS, right and left are taken too, in any letter case."""
    if (side := eye_named(eye)) is None:
        raise InputError(f"eye {eye!r} must be R or L")
    return side


def _only_scan(path: str | Path) -> ScanSource:
    sources = find_scans([path])
    if len(sources) > 1:
        raise InputError(f"{path}: holds {len(sources)} scans; pick one from find_scans")
    return sources[0]
