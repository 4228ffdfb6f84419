"""The scans of each eye in a study, in the order of its visits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from monai_ext.cohort.records import Record
from monai_ext.io.tables import patient_key

DAYS_BY_UNIT = {"d": 1, "w": 7, "m": 30.4, "y": 365.25}
_FIRST_VISITS = {"screening": -1, "scr": -1, "baseline": 0, "bl": 0}
_NUMBERED = re.compile(r"(\D*?)\W*(\d+(?:\.\d+)?)\W*(\D*)")
_UNIT = re.compile(r"d(ays?)?|w(ee)?k?s?|m(o|onths?|th)?|y(r|ears?)?")


class FollowedEye(NamedTuple):
    """One patient's eye.

    Attributes:
        side: ``"R"``, ``"L"``, or ``""`` for all of the patient's scans that do not say.
        visits: The scans of each visit, the first visit first.
        dates_conflict: Whether the visits' names have another order than their dates.
    """

    patient: str
    side: str
    visits: list[list[Record]]
    dates_conflict: bool

    @property
    def scans(self) -> list[Record]:
        """Of all visits, in order."""
        return [record for visit in self.visits for record in visit]


def followed_eyes(records: Sequence[Record], listed: Sequence[str]) -> list[FollowedEye]:
    """Group the scans that have a patient.

    Visits are ordered by their dates if all have one, else by their names if these count up, and
    else as the scans' names are `listed`.
    """
    place = {name: index for index, name in enumerate(listed)}
    groups = defaultdict(list)
    for record in sorted(records, key=lambda record: place.get(record.name, len(place))):
        if patient := record.row.get("patient"):
            groups[patient_key(patient), record.row.get("eye") or ""].append(record)
    return [_in_order(side, groups[patient, side]) for patient, side in sorted(groups)]


def fittest(visit: Sequence[Record], *, like: Record | None = None) -> Record:
    """The scan of a visit that gives the most, among those of the same kind as `like`."""

    def fitness(record: Record) -> tuple[bool, ...]:
        row = record.row
        is_raster = bool(row.get("bscan_spacing_um"))
        alike = is_raster == (like is None or bool(like.row.get("bscan_spacing_um")))
        return row["status"] == "ok", alike, row.get("central_subfield_thickness_um") is not None

    return max(visit, key=fitness)


def _in_order(side: str, scans: list[Record]) -> FollowedEye:
    names = [(record.row.get("visit") or "").casefold() for record in scans]
    dates = [record.row.get("date") or "" for record in scans]
    counts, dated = _counts(names), all(dates)
    # Scans without a visit's name are one visit only if they share a date.
    as_listed = [names.index(name) if name or dated else n for n, name in enumerate(names)]
    times = list(zip(dates if dated else [""] * len(scans), counts or as_listed, strict=True))
    visits = defaultdict(list)
    for record, time in zip(scans, times, strict=True):
        visits[time].append(record)
    ranks = [rank for _, rank in sorted(visits)]
    ordered = [visits[time] for time in sorted(visits)]
    return FollowedEye(
        scans[0].row["patient"], side, ordered, bool(counts) and ranks != sorted(ranks)
    )


def _counts(names: Sequence[str]) -> list[float]:
    """A number for each name such as "baseline", "week 4" or "V2"; none if they do not compare."""
    counts, scales = [], set()
    for name in names:
        if name in _FIRST_VISITS:
            counts.append(float(_FIRST_VISITS[name]))
        elif found := _NUMBERED.fullmatch(name):
            word = (found[1] + found[3]).strip("_ ")
            days = DAYS_BY_UNIT[word[0]] if _UNIT.fullmatch(word) else None
            counts.append(float(found[2]) * (days or 1))
            scales.add(None if days else word)
        else:
            return []
    return counts if len(scales) <= 1 else []
