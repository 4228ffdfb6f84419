"""Flags that say why a measurement is withheld or in doubt, and how to obtain it."""

from monai_ext.flags.flag import Flag, Remedy

RETINA_NOT_FOUND = Flag(
    "retina_not_found",
    "The model cannot find the retina's upper or lower surface. Nothing is measured.",
)
COLUMNS_EXCLUDED = Flag(
    "columns_excluded",
    "{share:.0%} of the A-scans show no whole retina (optic disc, blink, image edge or no BM "
    "found) and are not measured.",
)
LOW_CONFIDENCE = Flag(
    "low_confidence",
    "The model is unsure of the boundaries in {share:.0%} of the A-scans; review them before using "
    "these numbers.",
)
NO_BOUNDARIES = Flag(
    "no_boundaries",
    "This model segments no layers, so it gives no thickness and finds no fovea; combine it with "
    "one that does through --lesion-bundle.",
)

SINGLE_BSCAN = Flag("single_bscan", "One B-scan gives no volumes, fovea or ETDRS fields.")
NOT_A_RASTER = Flag("not_a_raster", "A {pattern} scan gives no volumes, fovea or ETDRS fields.")
BSCANS_UNORDERED = Flag(
    "bscans_unordered", "The B-scans' positions form no raster, so it is not measured."
)
SPACING_UNKNOWN = Flag(
    "spacing_unknown",
    "Whatever depends on the missing spacing is withheld.",
    Remedy("give it in µm", "--spacing-um {values}"),
)
EYE_UNKNOWN = Flag(
    "eye_unknown",
    "Nasal and temporal fields are withheld.",
    Remedy("state a right eye (or a left one, with L)", "--eye R"),
    scope="grid",
)
BSCAN_ORDER_UNKNOWN = Flag(
    "bscan_order_unknown",
    "Superior and inferior fields are withheld.",
    Remedy("state that B-scan 0 is superior (or inferior)", "--first-bscan superior"),
    scope="grid",
)

FOVEA_NOT_FOUND = Flag(
    "fovea_not_found",
    "ETDRS fields and volumes within 1, 3 and 6 mm are withheld.",
    Remedy("place the fovea", "--fovea ASCAN BSCAN"),
)
FOVEA_UNCERTAIN = Flag(
    "fovea_uncertain",
    "The fovea is indistinct; check it.",
    Remedy("confirm it (or move it, with other numbers)", "--fovea {ascan:.1f} {bscan:.1f}"),
)
FIELDS_INCOMPLETE = Flag(
    "fields_incomplete",
    "The scan does not show all of {count} of the 9 ETDRS fields; values rest on the part shown, "
    "or are withheld if that is too small.",
)

ORDER_ASSUMED = Flag("order_assumed", "Both visits are taken to order their B-scans alike.")
NOT_ALIGNED = Flag(
    "not_aligned", "Matching maps needs a fovea in both visits, scanned the same way."
)
