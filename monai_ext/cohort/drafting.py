"""A first manifest for a folder tree, from the names of its folders and files."""

import logging
import os
import re
from contextlib import suppress
from datetime import date
from pathlib import Path

from tqdm import tqdm

from monai_ext.cohort.dates import YEARS
from monai_ext.cohort.outcome import report_passed_over
from monai_ext.cohort.table import as_csv
from monai_ext.errors import InputError, writing_to
from monai_ext.geometry import Spacing
from monai_ext.io.atomic import write_at_once
from monai_ext.io.discovery import discover
from monai_ext.io.laterality import eye_named
from monai_ext.io.reading import read_scan
from monai_ext.io.source import ScanSource, split_suffix

logger = logging.getLogger(__name__)

COLUMNS = ("scan", "patient", "visit", "date", "eye", "series", *Spacing._fields)
_SEPARATORS = " _-."
_DATE = re.compile(r"(?<!\d)(\d{4})([-_.]?)(\d\d)\2(\d\d)(?!\d)")
# A lone R or L may be an initial, so it counts only at the end of a name.
_EYE = re.compile(r"(?i)(?<![^\W_])(OD|OS|right|left|[RL]$)(?![^\W_])([ _-]eye)?")


def draft_manifest(folder: str | Path, output: str | Path, *, from_headers: bool = False) -> Path:
    """Write a manifest with a row for each scan in `folder`, for a person to check.

    The first folder below `folder` is taken as the patient and the next as the visit; in their
    absence, the parts of the file's name are. Dates and eyes are read from any part of the path.

    Args:
        from_headers: Take patient ID, date and eye from the scans' headers where these state them.
    """
    root, output = Path(folder).expanduser(), Path(output)
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder; give the one that holds the study's scans")
    if output.exists():
        raise InputError(f"{output}: exists already; choose another name")
    if output.suffix.lower() != ".csv":
        raise InputError(f"{output}: a manifest is drafted as CSV; end its name with .csv")
    scans, passed_over = discover([root])
    report_passed_over(passed_over, listed_in=None)
    rows = []
    for source in tqdm(scans, unit="scan", disable=None if from_headers else True):
        row = {"scan": _way_to(source.path, output.parent), "series": source.series}
        row |= _named_keys(source, root) | (_stated_keys(source) if from_headers else {})
        rows.append([row.get(column) for column in COLUMNS])
    with writing_to(output.parent):
        write_at_once(output, as_csv([COLUMNS, *rows]))
    return output


def _way_to(path: Path, start: Path) -> str:
    """Relative where that is possible, and never in a form that starts a formula."""
    with suppress(ValueError):
        path = Path(os.path.relpath(path.absolute(), start.resolve()))
    return re.sub(r"^(?=[=+\-@ ])", "./", path.as_posix())


def _named_keys(source: ScanSource, root: Path) -> dict[str, str]:
    parts = [*source.path.relative_to(root).parts] or [root.resolve().name]
    if source.path.is_file():
        parts[-1] = split_suffix(source.path)[0]
    if len(parts) == 1:
        parts = re.split(r"[_ ]", parts[0], maxsplit=1)
    patient, *rest = parts
    days = {day for part in rest for day in _dates_in(part)}
    eyes = {eye_named(found[1]) for part in parts for found in _EYE.finditer(part)}
    others = [_EYE.sub("", _DATE.sub("", part) if _dates_in(part) else part) for part in rest]
    visits = [name.strip(_SEPARATORS) for name in others]
    # Below a folder that is named by its date alone, a name such as "oct" is not a visit's.
    dated = next((index + 1 for index, part in enumerate(rest) if _dates_in(part)), None)
    keys = {"patient": _EYE.sub("", patient).strip(_SEPARATORS) or patient}
    keys["visit"] = next(filter(None, visits[:dated]), "")
    if len(days) == 1:
        keys["date"] = days.pop().isoformat()
    if len(eyes) == 1 and source.series is None:  # The series of one file may be of both eyes.
        keys["eye"] = str(eyes.pop())
    return keys


def _dates_in(name: str) -> list[date]:
    days = []
    for year, _, month, day in _DATE.findall(name):
        with suppress(ValueError):
            days.append(date(int(year), int(month), int(day)))
    return [day for day in days if day.year in YEARS]


def _stated_keys(source: ScanSource) -> dict[str, str]:
    try:
        scan = read_scan(source)
    except InputError as error:
        logger.warning("%s", error)
        return {}
    header = scan.examination
    keys = {"patient": header.patient_id, "date": header.date, "eye": scan.geometry.eye}
    return {column: str(value) for column, value in keys.items() if value}
