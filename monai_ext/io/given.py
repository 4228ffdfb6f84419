"""Apply the spacing and the eye that a user gives to what a file states."""

import math
from dataclasses import replace

from monai_ext.flags.scans import (
    EYE_KEPT,
    EYE_OVERRIDDEN,
    GIVE_SPACING,
    SPACING_KEPT,
    SPACING_MIXED,
    SPACING_UNUSUAL,
)
from monai_ext.geometry import Eye, Geometry, Spacing
from monai_ext.io.spacing import describe_axes, looks_swapped, name_axes

# A given distance this close to the file's is the same one, rounded.
SAME_SPACING = 0.01


def apply_given(
    geometry: Geometry, spacing: Spacing | None, eye: Eye | None, *, overrule: bool = True
) -> Geometry:
    """Fill in what the file lacks, axis by axis, and with `overrule` replace what it states."""
    if spacing:
        geometry = _with_spacing(geometry, spacing, overrule)
    if eye is None or (eye == geometry.eye and not overrule):
        return geometry
    if geometry.eye in (None, eye):
        return replace(geometry, eye=eye, eye_origin="user")
    if overrule:
        flags = (*geometry.flags, EYE_OVERRIDDEN(stated=geometry.eye, given=eye))
        return replace(geometry, eye=eye, eye_origin="user", flags=flags)
    return replace(geometry, flags=(*geometry.flags, EYE_KEPT(stated=geometry.eye, given=eye)))


def _with_spacing(geometry: Geometry, given: Spacing, overrule: bool) -> Geometry:
    stated = geometry.spacing
    if geometry.pattern != "raster":
        given = given._replace(bscan_um=None)
    pairs = list(zip(given, stated, strict=True))
    used = Spacing(*(new if overrule or not old else None for new, old in pairs))
    kept = Spacing(*(None if new else old for new, old in zip(used, stated, strict=True)))
    spacing = Spacing(*(new or old for new, old in zip(used, stated, strict=True)))

    flags = list(geometry.flags)
    if any(used):
        # What was said of the file's spacing holds only while some of that spacing does.
        outdated = [flag for flag in flags if flag.code.startswith("spacing_")]
        outdated = [flag for flag in outdated if not any(kept) or flag.remedy == GIVE_SPACING]
        flags = [flag for flag in flags if flag not in outdated]
        if any(kept) and geometry.spacing_origin != "user":
            flags.append(SPACING_MIXED(axes=name_axes(kept)))
        if looks_swapped(spacing):
            flags.append(SPACING_UNUSUAL)
    pairs = list(zip(given, kept, strict=True))
    if any(new and old and not math.isclose(new, old, rel_tol=SAME_SPACING) for new, old in pairs):
        flags.append(SPACING_KEPT(stated=describe_axes(kept)))

    positions_um = geometry.bscan_positions_um
    if positions_um and used.bscan_um and stated.bscan_um:
        positions_um = tuple(um * used.bscan_um / stated.bscan_um for um in positions_um)
    origin = "user" if any(used) else geometry.spacing_origin
    return replace(
        geometry,
        spacing=spacing,
        spacing_origin=origin,
        scale_from_focus=geometry.scale_from_focus and not used.lateral_um,
        bscan_positions_um=positions_um,
        flags=tuple(flags),
    )
