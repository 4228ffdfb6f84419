"""What the tables and the study's page say of each scan, gathered without reading any scan."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext.cohort import folder as files
from monai_ext.cohort.cache import Cache
from monai_ext.cohort.ledger import Failure
from monai_ext.cohort.provenance import PROVENANCE
from monai_ext.errors import InputError
from monai_ext.flags.measurements import SPACING_UNKNOWN
from monai_ext.flags.results import CORRECTIONS_NOT_MEASURED
from monai_ext.measurements.columns import table_columns

KEY_COLUMNS = ("patient", "visit", "date", "eye")
VERSION_COLUMNS = ("retinaseg_version", "weights_sha256", "format_version")
PLAIN_COLUMNS = ("spacing_origin", "valid_fraction", "doubtful_fraction")
_SIZE_COLUMN = re.compile(r"(?!.*_spacing_um|scanned_area).*_(um|nl|mm2)")


class Record(NamedTuple):
    """One scan of a cohort.

    Attributes:
        row: Its cells in ``measurements.csv``.
        flags: As its ``measurements.json`` words them.
        files: `Provenance.files`.
    """

    row: dict[str, Any]
    flags: Sequence[str] = ()
    files: Mapping[str, str] = {}

    @property
    def name(self) -> str:
        """That of its result folder."""
        return self.row["scan"]


def read_records(output_dir: Path, failures: Mapping[str, Failure]) -> list[Record]:
    """Every result and failure, by name. Only results that have changed are read again."""
    records = {}
    with Cache(output_dir, "results") as cache:
        for folder in files.find_results(output_dir):
            stored = cache.get(_stamp(folder), partial(_read, folder))
            records[folder.name] = Record(*stored)
    for name, (reason, source, series, keys) in failures.items():
        keys = keys or _keys_in(records.get(name))
        row = {"scan": name, "status": "failed", "reason": reason, **keys}
        records[name] = Record({**row, "source": source, "series": series})
    return [records[name] for name in sorted(records)]


def sizes_in(row: Mapping[str, Any]) -> dict[str, float | None]:
    """The cells that hold a thickness or a lesion's size."""
    return {column: row[column] for column in filter(_SIZE_COLUMN.fullmatch, row)}


def codes_of(flags: Iterable[str]) -> str:
    """The codes of worded flags, as tables list them."""
    return " ".join(dict.fromkeys(flag.partition(":")[0] for flag in flags))


def _keys_in(record: Record | None) -> dict[str, str]:
    row = record.row if record else {}
    return {key: row[key] for key in KEY_COLUMNS if row.get(key)}


def _stamp(folder: Path) -> str:
    """A folder's name, with the sizes and times of the files on which a record depends."""
    stamp = []
    for name in (files.PENDING, PROVENANCE, files.MEASUREMENTS, *files.EDITABLE_FILES):
        with suppress(OSError):
            stat = os.stat(f"{folder}/{name}")  # noqa: PTH116 (several times faster)
            stamp += [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return f"{folder.name} {stamp}"


def _why_not_measured(content: Mapping[str, Any]) -> str:
    flags = content["flags"]
    if not (content["valid_fraction"] or content.get("lesion_coverage")):
        return "".join(flags[:1]) or "Every column is marked as ungradable."
    return " ".join([one for one in flags if codes_of([one]) == SPACING_UNKNOWN.code] or flags)


def _saved_over(folder: Path) -> bool:
    """Whether a label map is newer than its result. Hashing all of a study's would be slow."""
    written = (folder / PROVENANCE).stat().st_mtime_ns
    paths = [folder / name for name in files.EDITABLE_FILES]
    return any(path.exists() and path.stat().st_mtime_ns > written for path in paths)


def _read(folder: Path) -> Record:
    row: dict[str, Any] = {"scan": folder.name, "status": "failed"}
    try:
        provenance = files.read_provenance(folder)
        row |= {**provenance.keys, "source": provenance.source, "series": provenance.series}
        content = json.loads((folder / files.MEASUREMENTS).read_bytes())
        flags, review = content["flags"], provenance.latest.review
        numbers = table_columns(content)
        measured = any(value is not None for value in sizes_in(numbers).values())
        status = "rejected" if review == "rejected" else "ok" if measured else "not_measured"
        reason = "" if measured else _why_not_measured(content)
        if _saved_over(folder) and files.edited_files(folder, provenance):
            flags = [CORRECTIONS_NOT_MEASURED.text(folder.name), *flags]
        row |= {"eye": content["eye"], **numbers}
        row |= {f"{axis}_spacing_um": value for axis, value in content["spacing_um"].items()}
        row |= {key: content[key] for key in (*PLAIN_COLUMNS, *VERSION_COLUMNS)}
        row |= {"status": status, "reason": reason, "review": review, "flags": codes_of(flags)}
        return Record(row, flags, provenance.files)
    except InputError as error:
        reason = str(error)
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        reason = f"{folder / files.MEASUREMENTS}: is missing or damaged; segment the scan again"
    return Record({**row, "reason": reason})
