"""How each scan of a cohort ended, and how failures are told."""

import errno
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from monai_ext.cohort.folder import MEASUREMENTS, REPORT
from monai_ext.cohort.ledger import INDEX, TABLE
from monai_ext.errors import InputError, find_input_error
from monai_ext.flags import Flag
from monai_ext.io.discovery import PassedOver

logger = logging.getLogger(__name__)

MAX_NAMED_FILES = 10
# These would strike every later scan too, so they end the run.
_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class Outcome(NamedTuple):
    """One scan's end.

    Attributes:
        folder: Where its results are, unless it failed.
        status: ``"reused"`` and ``"edited"`` both mean that an earlier result was kept, the latter
            although it is outdated, because a person has corrected or reviewed it.
        reason: Why it failed, in one line.
        flags: Those of its numbers, if they were measured just now.
    """

    folder: Path
    status: Literal["done", "reused", "edited", "failed"]
    reason: str = ""
    flags: tuple[Flag, ...] = ()


class ScansFailedError(InputError):
    """Some scans failed. The others' results and the table have been written."""

    def __init__(self, outcomes: Sequence[Outcome], *, tabulated: bool = True) -> None:
        reasons = [outcome.reason for outcome in outcomes if outcome.status == "failed"]
        where = f"; {TABLE} lists them" if tabulated else ""
        count = f" ({len(reasons)} of {len(outcomes)} scans failed{where})"
        super().__init__(reasons[0] + (count if len(outcomes) > 1 else ""))
        self.outcomes = list(outcomes)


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
        yield from [flag.text(folder) for flag in outcomes[0].flags] or content["flags"]
        yield f"results: {folder / REPORT if (folder / REPORT).is_file() else folder}"
    elif outcomes:
        done = sum(outcome.status == "done" for outcome in outcomes)
        kept = f", {len(outcomes) - done} kept from an earlier run" if done < len(outcomes) else ""
        yield f"{done} scans done{kept}: {outcomes[0].folder.parent / TABLE}"
        yield f"study page: {outcomes[0].folder.parent / INDEX}"
    if held := [outcome.folder for outcome in outcomes if outcome.status == "edited"]:
        which = f"{held[0]} and {len(held) - 1} more" if len(held) > 1 else held[0]
        yield (
            f"{which}: not segmented again, to keep a person's corrections or review; for this "
            "model's own result, choose another output folder"
        )


def report_passed_over(passed_over: Sequence[PassedOver], *, listed_in: Path | None) -> None:
    """Warn of the files that are part of no scan, or of the first few if a table lists them."""
    named = passed_over[:MAX_NAMED_FILES] if listed_in else passed_over
    for path, reason in named:
        logger.warning("passed over %s: %s", path, reason)
    if more := len(passed_over) - len(named):
        logger.warning("passed over %d more; %s lists them", more, listed_in)
