"""Each scan's change since its eye's first visit, and the jumps that deserve a look."""

import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_ext.cohort.cache import Cache
from monai_ext.cohort.folder import MAPS
from monai_ext.cohort.records import KEY_COLUMNS, Record, codes_of, sizes_in
from monai_ext.cohort.result import read_result
from monai_ext.cohort.visits import FollowedEye, all_fittest
from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.flags.results import (
    BASELINE_NOT_MEASURED,
    BASELINE_UNCLEAR,
    DATES_CONFLICT,
    DIFFERENT_WEIGHTS,
    IMPLAUSIBLE_JUMP,
    MAPS_MISSING,
    OTHER_EYE,
    OTHER_PATIENT,
    SEVERAL_BASELINES,
    SIDE_UNKNOWN,
)
from monai_ext.measurements.change import DifferentEyesError, measure_change
from monai_ext.measurements.columns import table_columns
from monai_ext.measurements.maps import Maps

# Those before and those after the measurements.
CHANGE_COLUMNS = (
    ("scan", *KEY_COLUMNS, "baseline_scan", "days_since_baseline"),
    ("reason", "flags"),
)
# From one visit to the next, more than this is rare even after a first injection.
JUMP_LIMITS = {
    "central_subfield_thickness_um": ("central thickness", 150, "µm"),
    "ilm_to_bm_mean_um": ("mean thickness", 75, "µm"),
    **{f"{name}_volume_nl": (name, 1000, "nL") for name in ("fluid", "PED", "SHRM")},
    "drusen_volume_nl": ("drusen", 200, "nL"),
}


class ScanChange(NamedTuple):
    """One scan against its baseline.

    Attributes:
        row: Its cells in ``changes.csv``.
        flags: Worded as in files.
        jump: Its greatest step from the visit before, in `JUMP_LIMITS`, if that is implausible.
    """

    row: dict[str, Any]
    flags: list[str]
    jump: float = 0.0


def measure_changes(output_dir: Path, eyes: Sequence[FollowedEye]) -> dict[str, ScanChange]:
    """By scan, eye after eye. A pair of visits is measured once, until either changes."""
    changes: dict[str, ScanChange] = {}
    with Cache(output_dir, "changes") as cache:
        for eye in eyes:
            own = {one.name: _change(output_dir, eye, one, cache) for one in eye.scans}
            for baseline in {change.row["baseline_scan"] for change in own.values()}:
                own |= _jumps([c for c in own.values() if c.row["baseline_scan"] == baseline])
            changes |= own
    for change in changes.values():
        change.row["flags"] = codes_of(change.flags)
    return changes


def _change(output_dir: Path, eye: FollowedEye, record: Record, cache: Cache) -> ScanChange:
    *rivals, baseline = all_fittest(eye.visits[0], like=record)
    row = {key: record.row.get(key) for key in CHANGE_COLUMNS[0]} | {"patient": eye.patient}

    def withheld(flag: Flag) -> ScanChange:
        empty = dict.fromkeys(sizes_in(record.row))
        return ScanChange(
            row | empty | {"reason": flag.text(record.name)}, [flag.text(record.name)]
        )

    if not eye.side:
        return withheld(SIDE_UNKNOWN)
    if eye.forerunner and record.row["status"] == "ok":
        return withheld(BASELINE_UNCLEAR(scan=eye.forerunner.name))
    row["baseline_scan"] = baseline.name
    if all(days := [one.row.get("date") for one in (baseline, record)]):
        first, later = (date.fromisoformat(str(day)) for day in days)
        row["days_since_baseline"] = (later - first).days
    if record.row["status"] != "ok":
        return ScanChange({**row, "reason": record.row["reason"]}, [])
    if baseline.row["status"] != "ok":
        return withheld(BASELINE_NOT_MEASURED(scan=baseline.name))
    try:
        folders = [output_dir / one.name for one in (baseline, record)]
        pair = f"{baseline.files[MAPS]} {record.files[MAPS]}"
        numbers, flags, refuted = cache.get(pair, lambda: _measure(*folders))
    except OSError, EOFError, LookupError, ValueError, zipfile.BadZipFile:
        return withheld(MAPS_MISSING)
    if refuted and record.row["review"] == "unreviewed":
        return withheld(OTHER_PATIENT)
    flags = [] if record is baseline else flags
    notes = [DATES_CONFLICT] if eye.dates_conflict else []
    if rivals:
        notes.append(SEVERAL_BASELINES(scan=baseline.name))
    if baseline.row["weights_sha256"] != record.row["weights_sha256"]:
        notes.append(DIFFERENT_WEIGHTS)
    return ScanChange(row | numbers, [*flags, *(flag.text(record.name) for flag in notes)])


def _measure(baseline: Path, later: Path) -> tuple[dict[str, Any], list[str], bool]:
    """The change's columns and flags, and whether vessels and headers both refute the manifest."""
    maps, flags, refuted = [], [], False
    for folder in (baseline, later):
        with np.load(folder / MAPS) as stored:
            maps.append(Maps.from_arrays(stored))
    try:
        change = measure_change(*maps)
    except DifferentEyesError:
        change, flags = measure_change(*maps, same_eye=True), [OTHER_EYE.text()]
        with suppress(InputError):  # The scans may have been put away.
            first, second = (read_result(one).scan.examination for one in (baseline, later))
            refuted = first.is_same_patient(second) is False
    content = change.to_json()
    return table_columns(content), [*flags, *content["flags"]], refuted


def _jumps(changes: Sequence[ScanChange]) -> Mapping[str, ScanChange]:
    """Flag each scan that leaps from the visit before, unless it only returns from such a leap."""
    steps: dict[str, list[tuple[float, Flag]]] = {}
    for column, (measure, limit, unit) in JUMP_LIMITS.items():
        known = [change.row for change in changes if change.row.get(column) is not None]
        before_leap = None
        for earlier, later in pairwise(known):
            step = later[column] - earlier[column]
            returns = before_leap is not None and abs(later[column] - before_leap) <= limit
            before_leap = earlier[column] if abs(step) > limit and not returns else None
            if before_leap is not None:
                flag = IMPLAUSIBLE_JUMP(measure=measure, step=step, unit=unit, scan=earlier["scan"])
                steps.setdefault(later["scan"], []).append((abs(step) / limit, flag))
    jumped = {}
    for row, flags, _ in changes:
        if leaps := steps.get(row["scan"]):
            size, flag = max(leaps, key=lambda leap: leap[0])
            jumped[row["scan"]] = ScanChange(row, [flag.text(row["scan"]), *flags], size)
    return jumped
