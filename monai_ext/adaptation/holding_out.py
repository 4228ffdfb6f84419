"""Which of a lab's patients train a model and which judge it."""

import math
from collections.abc import Sequence

from monai_ext.data.datalist import Entry
from monai_ext.errors import InputError

# One patient in this many is held out. Without labels, further ones would only cost time.
FOLDS, MOST_UNGRADED_PATIENTS = 4, 8


def is_graded(entry: Entry) -> bool:
    """Whether a person labelled any of a scan."""
    return bool(entry.case().graded_parts)


def is_held_out(entry: Entry) -> bool:
    """Whether a scan validates the run."""
    return entry.split_in(0) == "validation"


def hold_out(entries: Sequence[Entry]) -> list[Entry]:
    """The entries to use, from a curated list. The held-out ones are all graded, or none is.

    Raises:
        InputError: If no patient is left to train on, or to judge by.
    """
    if any(is_held_out(entry) and is_graded(entry) for entry in entries):
        entries = [entry for entry in entries if is_graded(entry) or not is_held_out(entry)]
    elif not any(map(is_held_out, entries)):
        placed = {e.patient for e in entries if is_graded(e) or e.split or e.fold is not None}
        free = sorted({entry.patient for entry in entries} - placed)
        chosen = free[:: max(FOLDS, math.ceil(len(free) / MOST_UNGRADED_PATIENTS))]
        entries = [e.model_copy(update={"fold": 0}) if e.patient in chosen else e for e in entries]
    if not {"train", "validation"} <= {entry.split_in(0) for entry in entries}:
        raise InputError(
            "adapting needs one patient to train on and another to judge by; give each patient's "
            "scans a folder of their own, and leave some patients without a split or fold"
        )
    return list(entries)
