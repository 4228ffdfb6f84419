"""Flags about a scan's geometry and pixels, and about DICOM and image files."""

from monai_ext.flags.flag import Flag, Remedy

GIVE_SPACING = Remedy("give the spacing", "--spacing-um AXIAL LATERAL BSCAN")

NO_SIGNAL = Flag("no_signal", "The scan is blank or holds only noise. Nothing is measured.")
NOT_A_RETINA = Flag(
    "not_a_retina", "The image does not look like a B-scan of the retina. Nothing is measured."
)
CORNEA = Flag(
    "not_a_retina", "The image looks like a cornea, not like a retina. Nothing is measured."
)
UPSIDE_DOWN = Flag(
    "upside_down", "The vitreous seems to lie below the retina; flip the scan. Nothing is measured."
)

INVALID_PIXELS = Flag("invalid_pixels", "{count} pixels were not finite and count as black.")
INTENSITY_STRETCHED = Flag(
    "intensity_stretched", "The pixels had no usual range and were stretched."
)
LINEAR_INTENSITY = Flag("linear_intensity", "The pixels were linear, so their logarithm was taken.")
IMAGES_SKIPPED = Flag("images_skipped", "{count} other images in the folder were left out.")

EYE_OVERRIDDEN = Flag("eye_overridden", "The file says {stated}, but {given} was given.")
EYE_KEPT = Flag(
    "eye_kept",
    "The file says {stated}, which was used, though {given} was given for the cohort.",
    Remedy("overrule the file", "--eye {given}"),
)
OPTIC_DISC_SCAN = Flag(
    "optic_disc_scan", "This is a scan of the optic disc, so it has no fovea or ETDRS fields."
)
SIDES_CONFLICT = Flag(
    "sides_conflict",
    "The B-scans' positions and their lines on the localiser disagree about the {sides} sides, so "
    "neither was believed.",
    scope="raster",
)
PATTERN_FROM_CONTENT = {
    pattern: Flag("pattern_from_content", wording)
    for pattern, wording in {
        "circle": "The picture ends where it starts, like a circle scan.",
        "radial": "The B-scans all cross in their middle, like the spokes of a radial scan.",
        "repeated": "The B-scans show the same places again and again. Export one of each.",
        "unrelated": "The B-scans are too unlike to be one eye's, in order. Give each on its own.",
    }.items()
}
BSCANS_REORDERED = Flag("bscans_reordered", "The B-scans were put in order of their positions.")
BSCANS_MISSING = Flag(
    "bscans_missing",
    "{missing} of {total} B-scans are missing, the first after B-scan {after} (counting from 0).",
)
BSCANS_UNEVEN = Flag(
    "bscans_uneven", "The B-scans are unevenly spaced, so their own positions count."
)
RASTER_ROTATED = Flag(
    "raster_rotated",
    "The B-scans do not run from left to right in the fundus view, so nasal and temporal are not "
    "the image's sides.",
    scope="raster",
)

POSITIONS_PLACEHOLDER = Flag(
    "positions_placeholder",
    "A converter numbered the B-scans' positions, so they do not say which end is superior.",
    scope="grid",
)

SPACING_VARIES = Flag("spacing_varies", "The frames differ in their pixel spacing.")
SPACING_WITHOUT_POSITIONS = Flag(
    "spacing_without_positions",
    "The B-scans have no positions, so {keyword} was taken as their distance.",
)
SPACING_IN_MICROMETRES = Flag(
    "spacing_in_micrometres", "The file's spacing was read as µm, not as mm."
)
SPACING_IMPLAUSIBLE = Flag(
    "spacing_implausible", "The file's spacing ({stated}) was not used.", GIVE_SPACING
)
SPACING_SWAPPED = Flag(
    "spacing_swapped",
    "The file's axial and lateral spacing ({axial_um:g} and {lateral_um:g} µm) seem to be swapped "
    "and were not used.",
    GIVE_SPACING,
)
SPACING_PLACEHOLDER = Flag(
    "spacing_placeholder",
    "The file's spacing ({stated}) is what a converter writes for none, and was not used.",
    GIVE_SPACING,
)
SPACING_CONFLICT = Flag(
    "spacing_conflict",
    "The B-scans lie {by_planes_um:.0f} µm apart by their positions and {by_lines_um:.0f} µm by "
    "the localiser, so neither was used.",
    GIVE_SPACING,
)
SPACING_KEPT = Flag(
    "spacing_kept",
    "The scan's own spacing ({stated}) was used, though another was given for the cohort.",
)
SPACING_MIXED = Flag("spacing_mixed", "The {axes} spacing is the scan's own; the rest was given.")
SPACING_UNUSUAL = Flag(
    "spacing_unusual", "The given axial spacing exceeds the lateral; check both."
)
