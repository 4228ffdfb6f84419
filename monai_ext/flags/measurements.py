"""Flags that say why a measurement is withheld or in doubt, and how to obtain it."""

from monai_ext.flags.flag import Flag, Remedy

RETINA_NOT_FOUND = Flag(
    "retina_not_found",
    "The model cannot find the retina's upper or lower surface. Nothing is measured.",
)
COLUMNS_EXCLUDED = Flag(
    "columns_excluded",
    "{share:.0%} of the A-scans show no whole retina (optic disc, blink, image edge or no BM "
    "found) and give no thickness.",
)
RETINA_CUT_OFF = Flag(
    "retina_cut_off",
    "In {bscans} B-scans the retina runs beyond the picture's edge, where it may be folded back; "
    "no thickness is taken there.",
)
TILTED = Flag(
    "tilted",
    "The retina is tilted by {degrees:.0f}°. Thickness is taken along the A-scan, so it is up to "
    "{excess:.0%} more than in a level scan.",
)
GAPS_BRIDGED = Flag(
    "gaps_bridged",
    "Short gaps without a retina in view, {share:.1%} of the scan, were bridged from their sides. "
    "A lesion that they cut has no surface area.",
)
MEAN_THICKNESS_WITHHELD = Flag(
    "mean_thickness_withheld",
    "The A-scans that give a thickness cannot stand for the whole scan, so its mean is withheld.",
)
LESIONS_WITHHELD = Flag(
    "lesions_withheld",
    "{share:.1%} of the retina is not in view and may hold lesions, so sizes over the whole scan "
    "are withheld.",
)
LESIONS_CLEARED = Flag(
    "lesions_cleared",
    "Version 0.1.0 removed any lesions where it was unsure of BM, so they are unknown there; "
    "segment the scan into a new folder, or draw them.",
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
NOT_A_RASTER = Flag(
    "not_a_raster",
    "The B-scans form no raster (their pattern is {pattern}), so they give no volumes, fovea or "
    "ETDRS fields.",
)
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
CONFIRM_FOVEA = Remedy(
    "confirm it (or move it, with other numbers)", "--fovea {ascan:.1f} {bscan:.1f}"
)
FOVEA_UNCERTAIN = Flag("fovea_uncertain", "The fovea is indistinct; check it.", CONFIRM_FOVEA)
FOVEA_CONTESTED = Flag(
    "fovea_uncertain",
    "More than one place looks like the fovea, and the nearest to fixation was taken; check it.",
    CONFIRM_FOVEA,
)
FIELDS_INCOMPLETE = Flag(
    "fields_incomplete",
    "Part of the ETDRS grid was not scanned or cannot be measured. A value is withheld where the "
    "rest cannot stand for its whole field or disc.",
)

ORDER_ASSUMED = Flag("order_assumed", "Both visits are taken to order their B-scans alike.")
PLACE_ASSUMED = Flag(
    "place_assumed", "No landmark aligns the visits, so they are taken to show the same place."
)
NOT_ALIGNED = Flag(
    "not_aligned",
    "The visits cannot be laid on each other, so a change is given only for whole discs on the "
    "fovea.",
)
COMPARED_IN_PART = Flag(
    "compared_in_part",
    "Changes are taken over what both visits show: {baseline:.0%} of the baseline and {later:.0%} "
    "of this one.",
)
EYE_UNCONFIRMED = Flag(
    "eye_unconfirmed", "The scans' vessels do not confirm that this is the baseline's eye."
)
TILT_DIFFERS = Flag(
    "tilt_differs", "The visits differ in tilt, which alone can change thickness by {excess:+.0%}."
)
DRUSEN_DIFFER = Flag(
    "drusen_differ",
    "Only one visit's model tells PED from drusen, so the change in drusen is withheld; segment "
    "both visits with one model.",
)
ELEVATIONS_RENAMED = Flag(
    "elevations_renamed",
    "An elevation counts as drusen at one visit and as PED at the other, so read the two changes "
    "as their sum.",
)
TURNED = Flag(
    "turned",
    "The eye has turned between the visits, so the edges of ETDRS fields and of the change maps do "
    "not show quite the same retina.",
)
FOCUS_DIFFERS = Flag(
    "focus_differs",
    "The device gave the visits other scales for their focus, so the change is taken at the "
    "baseline's, and has no surface area.",
)
DATES_BACKWARDS = Flag(
    "dates_backwards",
    "Its file is dated before that of {other}, so a gain may read as a loss; name the visits in "
    "order of date.",
)
