"""An output folder as a whole: its scans, each eye's visits, and what to look at first."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from monai_ext.cohort.changes import ScanChange, measure_changes
from monai_ext.cohort.folder import write_lock
from monai_ext.cohort.ledger import Ledger
from monai_ext.cohort.provenance import json_sha256
from monai_ext.cohort.records import Record, codes_of, read_records
from monai_ext.cohort.visits import FollowedEye, fittest, followed_eyes
from monai_ext.flags.measurements import FOVEA_NOT_FOUND, FOVEA_UNCERTAIN, LESIONS_WITHHELD
from monai_ext.flags.results import (
    CORRECTIONS_NOT_MEASURED,
    DATES_CONFLICT,
    IMPLAUSIBLE_JUMP,
    OTHER_EYE,
    OTHER_PATIENT,
)

# A scan's doubt is the share of its columns that are doubtful or excluded, plus these.
DOUBT_WITHOUT_NUMBERS = 2.0
DOUBT_BY_FLAG = {
    OTHER_PATIENT.code: 5.0,
    OTHER_EYE.code: 3.0,
    IMPLAUSIBLE_JUMP.code: 3.0,
    CORRECTIONS_NOT_MEASURED.code: 1.0,
    DATES_CONFLICT.code: 0.5,
    FOVEA_NOT_FOUND.code: 0.5,
    LESIONS_WITHHELD.code: 0.5,
    FOVEA_UNCERTAIN.code: 0.25,
}
DOUBT_PER_JUMP_LIMIT = 0.25
# More visits do not fit side by side, and each new one would cost more than the last.
MAX_COMPARED = 6


class Compared(NamedTuple):
    """The title of each scan in a comparison by its name, and a hash of all that it shows."""

    titles: dict[str, str]
    key: str


@dataclass(frozen=True)
class Study:
    """All that the tables and the study's page show.

    Attributes:
        records: In the order of their names.
        changes: By name, for the scans of `eyes`.
    """

    records: list[Record]
    eyes: list[FollowedEye]
    changes: dict[str, ScanChange]

    @classmethod
    def of(cls, ledger: Ledger) -> Study:
        """Gather the results beside `ledger`."""
        records = read_records(ledger.output_dir, ledger.failures)
        eyes = followed_eyes(records, ledger.listed)
        return cls(records, eyes, measure_changes(ledger.output_dir, eyes) if eyes else {})

    def flags_of(self, record: Record) -> list[str]:
        """Those of its change, then its own."""
        change = self.changes.get(record.name)
        return [*(change.flags if change else ()), *record.flags]

    def doubt_of(self, record: Record) -> float:
        """How much a scan needs a person's look; 0 for none."""
        row, change = record.row, self.changes.get(record.name)
        doubt = sum(DOUBT_BY_FLAG.get(code, 0) for code in codes_of(self.flags_of(record)).split())
        if row["status"] != "ok":
            return doubt + DOUBT_WITHOUT_NUMBERS
        doubt += DOUBT_PER_JUMP_LIMIT * change.jump if change else 0
        return doubt + row["doubtful_fraction"] + 1 - row["valid_fraction"]

    def comparisons(self) -> dict[str, Compared]:
        """By its baseline, what each eye's comparison shows: that and the latest visits."""
        comparisons = {}
        for eye in self.eyes:
            first, *later = map(fittest, eye.visits)
            later = [record for record in later if not self.changes[record.name].row.get("reason")]
            if later:
                shown = [first, *later[1 - MAX_COMPARED :]]
                titles = {record.name: _title(record) for record in shown}
                key = json_sha256([titles, [record.files for record in shown]])
                comparisons[first.name] = Compared(titles, key)
        return comparisons

    def visits_around(self, name: str) -> dict[str, str]:
        """The titles, by name, of a scan, its baseline and the visits before and after it.

        It is empty for a scan that cannot be compared with any other.
        """
        for eye in self.eyes:
            for place, visit in enumerate(eye.visits):
                if ours := [record for record in visit if record.name == name]:
                    before, after = eye.visits[:place], eye.visits[place + 1 : place + 2]
                    shown = map(fittest, [*before[:1], *before[-1:], ours, *after])
                    titles = {
                        record.name: _title(record)
                        for record in shown
                        if not self.changes[record.name].row.get("reason")
                    }
                    return titles if name in titles and len(titles) > 1 else {}
        return {}

    def most_doubtful_first(self) -> list[Record]:
        """With the scans that a person has reviewed at the end."""

        def rank(record: Record) -> tuple[bool, float]:
            return record.row.get("review", "unreviewed") != "unreviewed", -self.doubt_of(record)

        return sorted(self.records, key=rank)


def _title(record: Record) -> str:
    patient, *when = (record.row[key] for key in ("patient", "visit", "date"))
    return ", ".join([patient, *([*filter(None, when)] or [record.name])])


def read_study(output_dir: Path) -> Study:
    """The study in an output folder, as it is now."""
    with write_lock(output_dir):
        return Study.of(Ledger.read(output_dir))
