"""Data list entries from a spreadsheet."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from monai_ext.data.datalist import Entry, describe_invalid, lesion_name
from monai_ext.io.guards import LARGEST_SHAPE
from monai_ext.io.readers import FORMAT_BY_SUFFIX
from monai_ext.io.tables import (
    BLANKS,
    SCAN_COLUMNS,
    Row,
    Table,
    as_micrometres,
    as_path,
    as_whole_number,
    naming_place,
    read_table,
    unknown_column,
)

logger = logging.getLogger(__name__)

SPACING_COLUMNS = ("axial_um", "lateral_um", "bscan_um")
GRADED_WORDS = ("graded", "annotated", "labelled", "labeled")
COLUMNS: Mapping[str, Sequence[str]] = {
    **SCAN_COLUMNS,
    "split": ("data split",),
    "fold": ("cv fold",),
    "duke_grader": (),
    "boundaries": ("boundary file", "boundaries file"),
    "boundary_names": (),
    "bscans": [text for word in GRADED_WORDS for text in (f"{word} bscans", f"bscans {word}")],
    "bscans_boundaries": ("boundaries bscans", "boundary bscans"),
}
CLASS_COLUMNS = (
    re.compile(r"(?P<kind>mask|values|bscans)_(?P<lesion>.+)"),
    re.compile(r"(?P<lesion>fluid|irf|srf|ped|shrm|drusen)_(?P<kind>mask|values|bscans)"),
)
SPLIT_SYNONYMS = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
}
# How a column under another header gives itself away: by that header, or by any of its cells.
TELLTALES = {
    "'axial_um', 'lateral_um' or 'bscan_um'": (r"spacing|resolution|(pixel|voxel).?size", "(?!)"),
    "'bscans' (counted from 0) or bscans_CLASS": (
        rf"b.?scan|slice|frame|section|({'|'.join(GRADED_WORDS)})(?!.(by|on|at)\b)",
        r"all|(?!\d+-\d+-|\d+,\d+$)\d{1,3}([\s,;–-]+\d{1,3})+",  # No dates or decimals.
    ),
    "'split' or 'fold'": (
        r"split|partition|(^|[\W_])fold(?!er)",
        "train(ing)?|validation",
    ),
    "'boundaries', 'boundary_names', mask_CLASS or values_CLASS": (
        r"boundar|mask|^values?\b",
        rf".+({'|'.join(map(re.escape, FORMAT_BY_SUFFIX))})",
    ),
}


def read_spreadsheet(path: Path) -> list[Entry]:
    """One entry for each row below the header. Paths are relative to the file's folder."""
    table = read_table(path, COLUMNS, required=("patient", "scan"), further=_class_column)
    with naming_place(table.place):
        _check_columns(table)
    if ignored := [header for header in table.others if not header.lower().startswith("note")]:
        logger.warning("%s: ignoring the columns %s", path, ", ".join(map(repr, ignored)))
    entries = []
    for row in table.rows:
        with naming_place(row.place):
            entries.append(_entry(row).rebased(path.resolve().parent, None))
    return entries


def _class_column(header: str) -> str | None:
    words = re.sub(r"[\s_():-]+", "_", header.lower()).strip("_").replace("b_scans", "bscans")
    match = next(filter(None, (pattern.fullmatch(words) for pattern in CLASS_COLUMNS)), None)
    return f"{match['kind']}_{match['lesion']}" if match else None


def _check_columns(table: Table) -> None:
    """Refuse a column that would be ignored although it seems to say what was graded, or how."""
    names = table.rows[0].typed.keys() - {*table.others, *COLUMNS}
    for name in sorted(names):
        if f"mask_{name.partition('_')[2]}" not in names:
            raise unknown_column(name, "after a class that has a mask_CLASS column")
    for header in table.others:
        cells = [row.typed[header].lower() for row in table.rows]
        for meant, (in_header, as_cell) in TELLTALES.items():
            told = re.search(in_header, header.lower()) or any(
                re.fullmatch(as_cell, cell) for cell in cells
            )
            if told and any(cells) and not header.lower().startswith("note"):
                raise unknown_column(header, meant)


def _entry(row: Row) -> Entry:
    cells = row.cells
    fields: dict[str, Any] = {"patient": cells["patient"], "scan": as_path(cells["scan"])}
    for name in cells.keys() & {"series", "fold", "duke_grader"}:
        fields[name] = as_whole_number(cells[name])
    if split := cells.get("split", "").lower():
        fields["split"] = SPLIT_SYNONYMS.get(split, split)
    if spacing := [as_micrometres(cells[name]) for name in SPACING_COLUMNS if name in cells]:
        if not all(name in cells for name in SPACING_COLUMNS[:2]):
            raise ValueError("spacing needs both axial_um and lateral_um")
        fields["spacing_um"] = spacing
    if "boundaries" in cells:
        fields["boundaries"] = _label(row, "boundaries", "boundaries")
        if "boundary_names" in cells:
            fields["boundaries"]["names"] = re.split(r"[\s,;]+", cells["boundary_names"].upper())
    classes = [name.removeprefix("mask_") for name in cells if name.startswith("mask_")]
    fields["lesions"] = {
        lesion_name(name): {
            **_label(row, f"mask_{name}", name),
            "values": _numbers(cells.get(f"values_{name}", "")),
        }
        for name in classes
    }
    restricted = row.typed.get("bscans", "").lower() == "none" or _numbers(cells.get("bscans", ""))
    if "duke_grader" in cells and (classes or "boundaries" in cells or restricted):
        raise ValueError("a Duke file holds its own labels; give others in a row of their own")
    try:
        return Entry(**fields)
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from error


def _label(row: Row, column: str, part: str) -> dict[str, Any]:
    """A label file with its graded B-scans."""
    cell = row.typed.get(f"bscans_{part}") or row.typed.get("bscans", "")
    if cell and cell.lower() in set(BLANKS) - {"none"}:
        raise ValueError(
            f"{cell!r} could mean that all B-scans of {column} are graded or that none is; "
            "write 'all', 'none' or their numbers"
        )
    bscans = [] if cell.lower() == "none" else _numbers(cell)
    return {"file": as_path(row.cells[column]), "bscans": bscans}


def _numbers(cell: str) -> list[int] | None:
    """Read ``0 5 10-12``. An empty cell, or ``all``, is no restriction."""
    if cell.lower() in ("", "all"):
        return None
    numbers: dict[int, None] = {}
    parts = re.sub(r" ?[-–] ?", "-", " ".join(cell.split())).strip("[],; ")
    for part in re.split(r"[ ,;]+", parts):
        match = re.fullmatch(r"(\d+)(?:\.0+)?(?:-(\d+))?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= max(LARGEST_SHAPE):
            raise ValueError(f"{cell!r} is not a list of whole numbers such as '0 5 10-12'")
        numbers |= dict.fromkeys(range(int(match[1]), int(match[2] or match[1]) + 1))
    return list(numbers)
