"""Check the spacing that a file states, and apply the one that a user gives."""

from collections.abc import Sequence
from dataclasses import replace

from monai_ext.errors import InputError
from monai_ext.flags.scans import (
    GIVE_SPACING,
    SPACING_IMPLAUSIBLE,
    SPACING_IN_MICROMETRES,
    SPACING_MIXED,
    SPACING_SWAPPED,
    SPACING_UNUSUAL,
)
from monai_ext.geometry import Geometry, Spacing

AXIS_NAMES = ("axial", "lateral", "B-scan")
# Wide enough for every commercial device, and for its scans shrunk several times.
PLAUSIBLE_UM = ((0.5, 50.0), (1.0, 250.0), (1.0, 3000.0))
MAX_EXTENT_UM = 40_000.0
PLACEHOLDER_UM = 1000.0  # Converters write 1 mm where they know nothing.
MAX_NATIVE_AXIAL_UM = 5.0


def keep_plausible(spacing: Spacing, shape: Sequence[int]) -> Spacing:
    """Drop each distance that no OCT scan of `shape` ``(H, W, D)`` could have."""
    kept = [
        round(float(value), 4)
        if value is not None
        and low <= value <= high
        and value * (length - 1) <= MAX_EXTENT_UM
        and abs(value - PLACEHOLDER_UM) > 1e-3
        else None
        for value, length, (low, high) in zip(spacing, shape, PLAUSIBLE_UM, strict=True)
    ]
    return Spacing(*kept)


def is_in_micrometres(spacing: Spacing, shape: Sequence[int]) -> bool:
    """Whether micrometres were stored as millimetres, making every distance 1000 times too long."""
    axial, lateral, _ = keep_plausible(_divide_by_1000(spacing), shape)
    return axial is not None and lateral is not None and 1 < axial < lateral


def looks_swapped(spacing: Spacing) -> bool:
    """Whether rows lie further apart than A-scans, and than any device's rows."""
    axial, lateral, _ = spacing
    return bool(axial and lateral and axial > max(1.05 * lateral, MAX_NATIVE_AXIAL_UM))


def check_file_spacing(geometry: Geometry, shape: Sequence[int]) -> Geometry:
    """Keep what is believable of a file's spacing for a scan ``(H, W, D)``, and flag the rest."""
    stated, flags = geometry.spacing, geometry.flags
    if geometry.pattern != "raster":
        stated = stated._replace(bscan_um=None)
    if is_in_micrometres(stated, shape):
        stated = _divide_by_1000(stated)
        if stated.bscan_um == 1:
            stated = stated._replace(bscan_um=None)
        flags += (SPACING_IN_MICROMETRES,)
    spacing = keep_plausible(stated, shape)
    rejected = [
        f"{name} {value:g} µm"
        for name, value, kept in zip(AXIS_NAMES, stated, spacing, strict=True)
        if value is not None and kept is None
    ]
    if rejected:
        flags += (SPACING_IMPLAUSIBLE(stated=", ".join(rejected)),)
    if looks_swapped(spacing):
        flags += (SPACING_SWAPPED(axial_um=spacing.axial_um, lateral_um=spacing.lateral_um),)
        spacing = Spacing(bscan_um=spacing.bscan_um)
    return replace(
        geometry,
        spacing=spacing,
        spacing_origin=(geometry.spacing_origin or "file") if any(spacing) else None,
        flags=flags,
    )


def parse_user_spacing(spacing_um: Sequence[float]) -> Spacing:
    """Validate a user's axial, lateral and optional B-scan spacing."""
    try:
        values = [float(value) for value in spacing_um]
    except (TypeError, ValueError):
        values = []
    if isinstance(spacing_um, str) or len(values) not in (2, 3):
        raise InputError(
            f"spacing {spacing_um!r} must be two or three numbers in µm: axial, lateral, B-scan"
        )
    for name, value, (low, high) in zip(AXIS_NAMES, values, PLAUSIBLE_UM, strict=False):
        if not low <= value <= high:
            raise InputError(
                f"{name} spacing {value:g} is outside {low:g} to {high:g} µm; give micrometres "
                "in the order axial, lateral, B-scan"
            )
    return Spacing(*values)


def apply_user_spacing(geometry: Geometry, given: Spacing) -> Geometry:
    """Replace the file's spacing. Its B-scan distance stays if the user gives none."""
    spacing = given
    if given.bscan_um is None:
        spacing = given._replace(bscan_um=geometry.spacing.bscan_um)
    kept_from_file = spacing != given
    flags = [
        flag
        for flag in geometry.flags
        if not flag.code.startswith("spacing_") or (kept_from_file and flag.remedy != GIVE_SPACING)
    ]
    if kept_from_file:
        flags.append(SPACING_MIXED)
    if looks_swapped(given):
        flags.append(SPACING_UNUSUAL)
    return replace(
        geometry,
        spacing=spacing,
        spacing_origin="user",
        flags=tuple(flags),
    )


def _divide_by_1000(spacing: Spacing) -> Spacing:
    return Spacing(*(value and value / 1000 for value in spacing))
