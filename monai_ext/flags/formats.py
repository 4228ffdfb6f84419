"""Flags about scanners' own files and general volume formats."""

from monai_ext.flags.flag import Flag
from monai_ext.flags.scans import GIVE_SPACING

CIRRUS_SPACING = Flag(
    "spacing_nominal",
    "The file has no spacing. A Cirrus cube's {side_mm:g}×{side_mm:g}×2 mm was used.",
)
CIRRUS_LINE_SPACING = Flag(
    "spacing_incomplete",
    "The file has no spacing. A Cirrus scan's depth of 2 mm was used, but the operator sets a "
    "line's length.",
    GIVE_SPACING,
)
DUKE_SPACING = Flag(
    "spacing_nominal",
    "The file has no spacing. It has the layout of the Duke DME set, whose published spacing was "
    "used.",
)
E2E_SPACING = Flag(
    "spacing_nominal",
    "The file gives angles, not lengths. The device's model eye was used, in which a degree is "
    "{um_a_degree:.0f} µm at the scan's focus.",
)
SERIES_INCOMPLETE = Flag("series_incomplete", "{found} of {total} B-scans are there.")
AXES_FROM_CONTENT = Flag(
    "axes_from_content", "The order of the axes was told from the image itself."
)
SPACING_OUT_OF_ORDER = Flag(
    "spacing_swapped",
    "The file's spacing is not in the order of the image's axes and was not used.",
    GIVE_SPACING,
)
