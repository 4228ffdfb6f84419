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
