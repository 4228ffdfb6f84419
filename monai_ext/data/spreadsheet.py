"""Data list entries from a spreadsheet saved as CSV."""

import csv
import io
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from monai_ext.data.datalist import Entry, describe_invalid
from monai_ext.errors import InputError
from monai_ext.io.guards import LARGEST_SHAPE
from monai_ext.io.source import FORMAT_BY_SUFFIX

SPACING_COLUMNS = ("axial_um", "lateral_um", "bscan_um")
PLAIN_COLUMNS = ("patient", "series", "split", "fold", "duke_grader")
LABEL_COLUMNS = ("bscans", "boundaries", "boundary_names", "bscans_boundaries")
COLUMNS = ("scan", *PLAIN_COLUMNS, *SPACING_COLUMNS, *LABEL_COLUMNS)
CLASS_KINDS = ("mask", "values", "bscans")
CLASS_COLUMN = re.compile(rf"({'|'.join(CLASS_KINDS)})_(.+)")
KNOWN_CLASSES = {name.lower(): name for name in ("fluid", "IRF", "SRF", "SHRM", "PED")}
SPLIT_SYNONYMS = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
}
BLANKS = ("", "-", "na", "n/a", "nan", "none", "null")


def read_spreadsheet(path: Path) -> list[Entry]:
    """One entry for each row below the header. Paths are relative to the file's folder."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: it is not UTF-8 text; save it as 'CSV UTF-8'") from error
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        try:
            headers = ([_column_name(cell) for cell in row] for row in rows)
            if header := next((names for names in headers if {"patient", "scan"} <= {*names}), []):
                _check_header(header)
                entries = [_entry(header, row) for row in rows if any(row)]
                return [entry.rebased(path.resolve().parent, None) for entry in entries]
        except (ValueError, csv.Error) as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{path}, line {reader.line_num}: {cause}") from error
    raise InputError(f"{path}: no header row names the columns 'patient' and 'scan'")


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lower())


def _is_read(name: str, header: list[str]) -> bool:
    match = CLASS_COLUMN.fullmatch(name)
    return name in COLUMNS or bool(match and f"mask_{match[2]}" in header)


def _check_header(header: list[str]) -> None:
    """Other columns are ignored, unless they look misspelt and so would silently drop labels."""
    for name in filter(None, header):
        near = [*COLUMNS, *(f"{kind}_{name.rpartition('_')[2]}" for kind in CLASS_KINDS)]
        if not _is_read(name, header):
            if get_close_matches(name, near, cutoff=0.8) and not name.startswith("note"):
                raise _unknown_column(name)
        elif header.count(name) > 1:
            raise ValueError(f"the column {name!r} appears twice")


def _unknown_column(name: str) -> ValueError:
    return ValueError(
        f"unknown column {name!r}; use {', '.join(COLUMNS)}, or mask_CLASS with values_CLASS and "
        "bscans_CLASS. To have it ignored, start its name with 'note'"
    )


def _entry(header: list[str], row: list[str]) -> Entry:
    if any(row[len(header) :]):
        raise ValueError("there are more cells than columns; quote a cell that holds a comma")
    cells = {k: cell for k, cell in zip(header, row, strict=False) if cell.lower() not in BLANKS}
    for name, cell in cells.items():
        names_a_file = cell.lower().endswith((".npz", *FORMAT_BY_SUFFIX))
        if names_a_file and not (_is_read(name, header) or name.startswith("note")):
            raise _unknown_column(name)
    fields: dict[str, Any] = {name: cells[name] for name in PLAIN_COLUMNS if name in cells}
    if "scan" in cells:
        fields["scan"] = _path(cells["scan"])
    if split := cells.get("split", "").lower():
        fields["split"] = SPLIT_SYNONYMS.get(split, split)
    if "duke_grader" in cells:
        fields["duke_grader"] = int(cells["duke_grader"])
    if spacing := [_decimal(cells[name]) for name in SPACING_COLUMNS if name in cells]:
        if not all(name in cells for name in SPACING_COLUMNS[:2]):
            raise ValueError("spacing needs both axial_um and lateral_um")
        fields["spacing_um"] = spacing
    if "boundaries" in cells:
        fields["boundaries"] = {"file": _path(cells["boundaries"]), **_graded(cells, "boundaries")}
        if "boundary_names" in cells:
            fields["boundaries"]["names"] = re.split(r"[\s,;]+", cells["boundary_names"].upper())
    classes = [name.removeprefix("mask_") for name in cells if name.startswith("mask_")]
    fields["lesions"] = {
        KNOWN_CLASSES.get(name, name): {
            "file": _path(cells[f"mask_{name}"]),
            "values": _numbers(cells.get(f"values_{name}")),
            **_graded(cells, name),
        }
        for name in classes
    }
    return Entry(**fields)


def _path(cell: str) -> Path:
    return Path(cell.replace("\\", "/"))


def _decimal(cell: str) -> str:
    if re.fullmatch(r"[1-9]\d?,\d{3}", cell):
        raise ValueError(f"{cell!r} could be a decimal or thousands; write it with a point")
    return cell.replace(",", ".")


def _graded(cells: Mapping[str, str], label: str) -> dict[str, list[int] | None]:
    return {"bscans": _numbers(cells.get(f"bscans_{label}", cells.get("bscans")))}


def _numbers(cell: str | None) -> list[int] | None:
    """Read ``0 5 10-12``. Without a cell, or with ``all``, there is no restriction."""
    if cell is None or cell.lower() == "all":
        return None
    numbers: list[int] = []
    for part in re.split(r"[\s,;]+", re.sub(r"\s*[-–]\s*", "-", cell).strip(",;")):
        match = re.fullmatch(r"(\d+)(?:\.0+)?(?:-(\d+))?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= max(LARGEST_SHAPE):
            raise ValueError(f"{cell!r} is not a list of whole numbers such as '0 5 10-12'")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return numbers
