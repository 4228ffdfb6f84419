"""Check the spacing that a file states or a user gives."""

from collections.abc import Sequence
from dataclasses import replace

from monai_ext.errors import InputError
from monai_ext.flags.scans import (
    SPACING_IMPLAUSIBLE,
    SPACING_IN_MICROMETRES,
    SPACING_PLACEHOLDER,
    SPACING_SWAPPED,
)
from monai_ext.geometry import Geometry, Spacing

AXIS_NAMES = ("axial", "lateral", "B-scan")
# Wide enough for every commercial device, and for its scans shrunk several times.
PLAUSIBLE_UM = ((0.5, 50.0), (1.0, 250.0), (1.0, 3000.0))
MAX_EXTENT_UM = 40_000.0
PLACEHOLDER_UM = 1000.0  # Converters write 1 mm where they know nothing.
MAX_NATIVE_AXIAL_UM = 5.0
# What OCT-Converter writes for each axis when it knows nothing. Its set for Cirrus fits no scan,
# so that one is doubted in any format to which the file was converted later.
CONVERTER_UM = ((2, 15, 20), (2, 10, 15, 20), (4, 20, 50, 200))
CONVERTED_CIRRUS = Spacing(2, 2, 4)


def name_axes(spacing: Spacing) -> str:
    """Write the axes that have a distance as ``axial and lateral``."""
    return " and ".join(name for name, um in zip(AXIS_NAMES, spacing, strict=True) if um)


def describe_axes(spacing: Spacing) -> str:
    """Write the known distances as ``axial 3.87 µm, lateral 11 µm``."""
    named = zip(AXIS_NAMES, spacing, strict=True)
    return ", ".join(f"{name} {um:g} µm" for name, um in named if um is not None)


def converter_placeholders(spacing: Spacing) -> Spacing:
    """Those distances of a converted file that the converter made up."""
    axes = zip(spacing, CONVERTER_UM, strict=True)
    return Spacing(*(um if um and round(um, 3) in made_up else None for um, made_up in axes))


def without(spacing: Spacing, doubted: Spacing) -> Spacing:
    """Drop the distances that `doubted` has."""
    axes = zip(spacing, doubted, strict=True)
    return Spacing(*(um if doubt is None else None for um, doubt in axes))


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
    if rejected := describe_axes(without(stated, spacing)):
        flags += (SPACING_IMPLAUSIBLE(stated=rejected),)
    if spacing == CONVERTED_CIRRUS:
        flags += (SPACING_PLACEHOLDER(stated=describe_axes(spacing)),)
        spacing = Spacing()
    if looks_swapped(spacing):
        flags += (SPACING_SWAPPED(axial_um=spacing.axial_um, lateral_um=spacing.lateral_um),)
        spacing = Spacing(bscan_um=spacing.bscan_um)
    return replace(
        geometry,
        spacing=spacing,
        spacing_origin=(geometry.spacing_origin or "file") if any(spacing) else None,
        flags=flags,
    )


def parse_user_spacing(spacing_um: Sequence[float | None]) -> Spacing:
    """Validate a user's axial, lateral and optional B-scan spacing. Any may be ``None``."""
    try:
        values = [None if value is None else float(value) for value in spacing_um]
    except TypeError, ValueError:
        values = []
    if isinstance(spacing_um, str) or len(values) not in (2, 3):
        raise InputError(
            f"spacing {spacing_um!r} must be two or three numbers in µm: axial, lateral, B-scan"
        )
    for name, value, (low, high) in zip(AXIS_NAMES, values, PLAUSIBLE_UM, strict=False):
        if value is not None and not low <= value <= high:
            raise InputError(
                f"{name} spacing {value:g} is outside {low:g} to {high:g} µm; give micrometres "
                "in the order axial, lateral, B-scan"
            )
    return Spacing(*values)


def _divide_by_1000(spacing: Spacing) -> Spacing:
    return Spacing(*(value and value / 1000 for value in spacing))
