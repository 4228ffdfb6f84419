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
        forerunner: A scan of the patient that is earlier than all of these, and has no eye.
    """

    patient: str
    side: str
    visits: list[list[Record]]
    dates_conflict: bool
    forerunner: Record | None = None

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
    by_patient = defaultdict(list)
    for record in sorted(records, key=lambda record: place.get(record.name, len(place))):
        if patient := record.row.get("patient"):
            by_patient[patient_key(patient)].append(record)
    return [
        _followed(side, scans)
        for _, scans in sorted(by_patient.items())
        for side in sorted({*map(_side, scans)})
    ]


def _side(record: Record) -> str:
    return record.row.get("eye") or ""


def _followed(side: str, scans: Sequence[Record]) -> FollowedEye:
    """One eye among a patient's scans."""
    eye = _in_order(side, [scan for scan in scans if _side(scan) == side])
    earliest = _in_order(side, [scan for scan in scans if _side(scan) in (side, "")]).visits[0]
    return eye if side in map(_side, earliest) else eye._replace(forerunner=earliest[0])


def fittest(visit: Sequence[Record], *, like: Record | None = None) -> Record:
    """The last of `all_fittest`, so that a file which replaces another in a manifest wins."""
    return all_fittest(visit, like=like)[-1]


def all_fittest(visit: Sequence[Record], *, like: Record | None = None) -> list[Record]:
    """The scans of a visit that give the most, among those of the same kind as `like`."""

    def fitness(record: Record) -> tuple[bool, ...]:
        row = record.row
        is_raster = bool(row.get("bscan_spacing_um"))
        alike = is_raster == (like is None or bool(like.row.get("bscan_spacing_um")))
        return row["status"] == "ok", alike, row.get("central_subfield_thickness_um") is not None

    best = max(map(fitness, visit))
    return [record for record in visit if fitness(record) == best]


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
