"""Flags about stored results and their corrections."""

from monai_ext.flags.flag import Flag, Remedy

CORRECTED = Flag("corrected", "These numbers include a person's changes to {files}.")
CORRECTIONS_NOT_MEASURED = Flag(
    "corrections_not_measured",
    "The label maps were edited after they were measured.",
    Remedy("update the numbers"),
)
REJECTED = Flag("rejected", "A person rejected this result, so its numbers are withheld.")
NO_DICOM_SEG = Flag("no_dicom_seg", "The source is not DICOM.")
DIFFERENT_WEIGHTS = Flag("different_weights", "The visits were segmented by different models.")

SIDE_UNKNOWN = Flag(
    "side_unknown", "No change is taken, since the eye is unknown; give it in the manifest."
)
BASELINE_NOT_MEASURED = Flag(
    "baseline_not_measured",
    "No change is taken, since the first visit's scan, {scan}, has no numbers. To start from the "
    "next visit, empty that scan's patient in the manifest.",
)
BASELINE_UNCLEAR = Flag(
    "baseline_unclear",
    "No change is taken, since the earlier scan {scan} may be of this eye; give its eye in the "
    "manifest.",
)
SEVERAL_BASELINES = Flag(
    "several_baselines",
    "The first visit has several scans, and {scan}, the last to be listed, is the baseline.",
)
MAPS_MISSING = Flag(
    "maps_missing",
    "No change is taken, since the maps of this scan or its baseline are missing or damaged; run "
    "the manifest again.",
)
DATES_CONFLICT = Flag(
    "dates_conflict",
    "This eye's visits have another order by name than by date. The dates were followed; check "
    "them in the manifest.",
)
OTHER_EYE = Flag(
    "other_eye",
    "The vessels do not match those at the first visit; check that the manifest has the right "
    "patient and eye for both scans.",
)
OTHER_PATIENT = Flag(
    "other_patient",
    "No change is taken, since both the vessels and the file's header differ from those at the "
    "first visit. Mend the manifest or, if it is right, accept this scan in review.",
)
IMPLAUSIBLE_JUMP = Flag(
    "implausible_jump",
    "Since {scan}, {measure} has changed by {step:+.0f} {unit}; check both scans.",
)
