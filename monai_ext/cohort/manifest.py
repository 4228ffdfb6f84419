"""A study's manifest: a table that gives each scan its patient, visit, date, eye and spacing."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from monai_ext.cohort.dates import read_dates
from monai_ext.cohort.facts import ScanFacts
from monai_ext.cohort.identity import ListedScan
from monai_ext.errors import InputError
from monai_ext.geometry import Spacing
from monai_ext.io.discovery import PassedOver, discover
from monai_ext.io.naming import with_unique_names
from monai_ext.io.reading import parse_eye
from monai_ext.io.source import ScanSource
from monai_ext.io.tables import (
    SCAN_COLUMNS,
    Row,
    as_micrometres,
    as_path,
    as_whole_number,
    first_spellings,
    naming_place,
    read_table,
)

logger = logging.getLogger(__name__)

COLUMNS = {
    **SCAN_COLUMNS,
    "visit": ("visit id", "visit name", "visit no", "visit number", "timepoint", "session"),
    "date": ("visit date", "scan date", "exam date", "study date", "date of visit", "date of scan"),
    "eye": ("laterality", "side", "study eye"),
}


class Listing(NamedTuple):
    """The scans of a run, and the files among its inputs that are part of none."""

    entries: list[ListedScan]
    passed_over: list[PassedOver]


def list_scans(inputs: Sequence[str | Path], manifest: str | Path | None = None) -> Listing:
    """The scans that a `manifest` lists, or without one those in files and folders."""
    if manifest is not None:
        return read_manifest(Path(manifest))
    scans, passed_over = discover(inputs)
    return Listing([ListedScan(source) for source in scans], passed_over)


def read_manifest(path: Path) -> Listing:
    """One entry for each row. A row whose scan cannot be found becomes a scan that fails.

    Raises:
        InputError: With the line, for a cell that cannot be understood.
    """
    table = read_table(path, COLUMNS, required=["scan"])
    if table.others:
        logger.warning("%s: ignoring the columns %s", path, ", ".join(map(repr, table.others)))
    dates = read_dates({row.place: row.cells["date"] for row in table.rows if "date" in row.cells})
    with naming_place(str(path)):
        patients = first_spellings(filter(None, (_text(row, "patient") for row in table.rows)))
    if patients and (unnamed := [row.place for row in table.rows if not _text(row, "patient")]):
        more = f" and {len(unnamed) - 1} more" * (len(unnamed) > 1)
        logger.warning("%s%s: no patient is given, so no change is taken", unnamed[0], more)
    listed: dict[tuple[str, int | None], tuple[Row, ListedScan]] = {}
    passed_over: list[PassedOver] = []
    for row in table.rows:
        with naming_place(row.place):
            source = _find_scan(path.parent, row.cells, passed_over)
            keys = _keys(row, patients, dates.get(row.place))
            entry = ListedScan(source, keys, _facts(row.cells))
        first, same = listed.setdefault((entry.path, source.series), (row, entry))
        if (same.keys, same.facts) != (entry.keys, entry.facts):
            line = first.place.rpartition(", ")[2]
            raise InputError(f"{row.place}: its scan is also on {line}; keep one of the two")
    entries = [entry for _, entry in listed.values()]
    named = with_unique_names([entry.source for entry in entries])
    entries = [replace(entry, source=source) for entry, source in zip(entries, named, strict=True)]
    used = {file.resolve() for source in named for file in source.files} | {path.resolve()}
    unused = [one for one in dict.fromkeys(passed_over) if one.path.resolve() not in used]
    return Listing(entries, unused)


def _text(row: Row, column: str) -> str:
    """Without the guard against formulas, and the ``.0`` that programs add to whole numbers."""
    text = re.sub(r"^'(?=[=+\-@])", "", row.cells.get(column, ""))
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def _keys(row: Row, patients: Mapping[str, str], day: date | None) -> dict[str, str]:
    return {
        "patient": patients.get(_text(row, "patient"), ""),
        "visit": _text(row, "visit"),
        "date": day.isoformat() if day else "",
        "eye": _facts(row.cells).eye or "",
    }


def _facts(cells: Mapping[str, str]) -> ScanFacts:
    spacing_um = [
        as_micrometres(cells[axis]) if axis in cells else None for axis in Spacing._fields
    ]
    eye = cells.get("eye")
    if eye is not None:
        eye = parse_eye(re.sub(r"(?i)\.|\s*eye$|(?<=^[RL])E$", "", eye))
    return ScanFacts(spacing_um if any(spacing_um) else None, eye)


def _find_scan(root: Path, cells: Mapping[str, str], passed_over: list[PassedOver]) -> ScanSource:
    path = root / as_path(cells["scan"]).expanduser()
    series = as_whole_number(cells["series"]) if "series" in cells else None
    try:
        scans, others = discover([path])
    except InputError as error:
        return ScanSource(path.name, path, (path,), series=series, problem=str(error))
    passed_over += others
    own = [one for one in scans if one.path == path and one.series == series]
    if len(scans) == 1 and (series is None or scans[0].problem or not (series or scans[0].series)):
        return scans[0]
    if len(own) == 1:
        return own[0]
    numbers = [str(one.series) for one in scans if one.path == path and one.series is not None]
    remedy = f"give one of the series {', '.join(numbers)}" if numbers else "give each its own row"
    cause = f"holds {len(scans)} scans" if series is None else f"has no series {series}"
    problem = f"{path}: {cause}; {remedy if len(scans) > 1 else 'leave its series empty'}"
    return ScanSource(path.name, path, (path,), series=series, problem=problem)
