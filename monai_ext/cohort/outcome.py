"""How each scan of a cohort ended, and how failures are told."""

import errno
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from monai_ext.cohort.folder import MEASUREMENTS, REPORT
from monai_ext.cohort.table import TABLE
from monai_ext.errors import InputError, find_input_error

# These would strike every later scan too, so they end the run.
_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class Outcome(NamedTuple):
    """One scan's end.

    Attributes:
        folder: Where its results are, unless it failed.
        status: ``"reused"`` and ``"edited"`` both mean that an earlier result was kept, the latter
            with label maps that a person has changed since they were measured.
        reason: Why it failed, in one line.
    """

    folder: Path
    status: Literal["done", "reused", "edited", "failed"]
    reason: str = ""


class ScansFailedError(InputError):
    """Some scans failed. The others' results and the table have been written."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        reasons = [outcome.reason for outcome in outcomes if outcome.status == "failed"]
        count = f" ({len(reasons)} of {len(outcomes)} scans failed; {TABLE} lists them)"
        super().__init__(reasons[0] + (count if len(outcomes) > 1 else ""))
        self.outcomes = list(outcomes)


def failure_reasons(outcomes: Sequence[Outcome]) -> dict[str, str]:
    """The reason for each failed scan's name."""
    return {folder.name: reason for folder, status, reason in outcomes if status == "failed"}


def failure(folder: Path, subject: Path, error: Exception) -> Outcome:
    """Record an error against the one scan `subject`, but raise one that concerns them all."""
    if isinstance(error, OSError) and error.errno in _STORAGE_ERRORS:
        raise error
    reason = str(find_input_error(error) or f"{subject}: {type(error).__name__}: {error}")
    return Outcome(folder, "failed", " ".join(reason.splitlines()))


def describe(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Tell of a run without failures: one scan's key numbers and flags, or a cohort's counts."""
    if len(outcomes) == 1:
        folder = outcomes[0].folder
        content = json.loads((folder / MEASUREMENTS).read_bytes())
        if (thickness_um := content["central_subfield_thickness_um"]) is not None:
            yield f"central subfield thickness: {thickness_um:.0f} um"
        volumes_nl = content["lesion_volume_nl"].items()
        yield from (f"{name}: {nl:.1f} nL" for name, nl in volumes_nl if nl is not None)
        yield from content["flags"]
        yield f"results: {folder / REPORT if (folder / REPORT).is_file() else folder}"
    elif outcomes:
        done = sum(outcome.status == "done" for outcome in outcomes)
        kept = f", {len(outcomes) - done} kept from an earlier run" if done < len(outcomes) else ""
        yield f"{done} scans done{kept}: {outcomes[0].folder.parent / TABLE}"
    for folder, status, _ in outcomes:
        if status == "edited":
            yield f"{folder}: its label maps were edited; run 'retinaseg measure' to update it"
