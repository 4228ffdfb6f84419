"""Flags about scanners' own files and general volume formats."""

from monai_ext.flags.flag import Flag
from monai_ext.flags.scans import GIVE_SPACING

CIRRUS_SPACING = Flag(
    "spacing_nominal", "The file has no spacing. A Cirrus cube's 6×6×2 mm was used."
)
DUKE_SPACING = Flag(
    "spacing_nominal",
    "The file has no spacing. It has the layout of the Duke DME set, whose published spacing was "
    "used.",
)
SPACING_INCOMPLETE = Flag(
    "spacing_incomplete", "E2E files hold no lateral or B-scan spacing.", GIVE_SPACING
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
