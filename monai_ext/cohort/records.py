"""What the tables and the study's page say of each scan, gathered without reading any scan."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from monai_ext import __version__
from monai_ext.cohort import folder as files
from monai_ext.cohort.ledger import Failure
from monai_ext.cohort.provenance import PROVENANCE
from monai_ext.errors import InputError
from monai_ext.flags.results import CORRECTIONS_NOT_MEASURED
from monai_ext.io.atomic import write_at_once
from monai_ext.measurements.etdrs import DIAMETERS_MM
from monai_ext.measurements.thickness import RETINA, RETINA_ABOVE_RPE

CACHE = ".retinaseg-cache.json"
VERSION_COLUMNS = ("retinaseg_version", "weights_sha256", "format_version")
# A scan counts as measured if it has a value under one of these.
MAIN_KEYS = ("mean_thickness_um", "lesion_volume_nl", "lesion_cross_section_mm2")
LESION_KEYS = (
    "lesion_volume_nl",
    *(f"lesion_volume_{mm}mm_nl" for mm in DIAMETERS_MM),
    "lesion_surface_area_mm2",
    "lesion_cross_section_mm2",
)


def table_columns(content: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten the content of a ``measurements.json``, keeping the whole retina's thickness only."""
    row = {"eye": content["eye"]}
    row["central_subfield_thickness_um"] = content["central_subfield_thickness_um"]
    for key in LESION_KEYS:
        row |= {key.replace("lesion", name): value for name, value in content[key].items()}
    for layer in (RETINA, RETINA_ABOVE_RPE):
        prefix = re.sub(r"\W", "_", layer).lower()
        means = content["etdrs_thickness_um"].get(layer, {})
        row |= {f"{prefix}_{field}_um": value for field, value in means.items()}
        if layer in content["mean_thickness_um"]:
            row[f"{prefix}_mean_um"] = content["mean_thickness_um"][layer]
    row |= {f"{field}_coverage": value for field, value in content["etdrs_coverage"].items()}
    row |= {f"{axis}_spacing_um": value for axis, value in content["spacing_um"].items()}
    for key in ("spacing_origin", "valid_fraction", "doubtful_fraction"):
        row[key] = content[key]
    return row


@dataclass(frozen=True)
class Record:
    """One scan of a cohort.

    Attributes:
        row: Its cells in ``measurements.csv``.
        flags: As its ``measurements.json`` words them.
        files: `Provenance.files`.
        stamp: The sizes and times of the files from which this was read.
    """

    row: dict[str, Any]
    flags: list[str] = field(default_factory=list)
    files: Mapping[str, str] = field(default_factory=dict)
    stamp: list[int] = field(default_factory=list)

    @property
    def name(self) -> str:
        """That of its result folder."""
        return self.row["scan"]


def read_records(output_dir: Path, failures: Mapping[str, Failure]) -> list[Record]:
    """Every result and failure, by name. Only results that have changed are read again."""
    cached: dict[str, Record] = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        content = json.loads((output_dir / CACHE).read_bytes())
        cached = {one["row"]["scan"]: Record(**one) for one in content[__version__]}
    records = {}
    for folder in files.find_results(output_dir):
        stamp, record = _stamp(folder), cached.get(folder.name)
        records[folder.name] = record if record and record.stamp == stamp else _read(folder, stamp)
    if records != cached:
        write_at_once(output_dir / CACHE, json.dumps({__version__: [*map(vars, records.values())]}))
    for name, (reason, source, series, keys) in failures.items():
        keys = {**_keys_in(records.get(name)), **keys}
        row = {"scan": name, "status": "failed", "reason": reason, **keys}
        records[name] = Record({**row, "source": source, "series": series})
    return [records[name] for name in sorted(records)]


def _keys_in(record: Record | None) -> dict[str, str]:
    row = record.row if record else {}
    return {key: row[key] for key in ("patient", "visit", "date", "eye") if row.get(key)}


def _stamp(folder: Path) -> list[int]:
    stamp = []
    for name in (files.PENDING, PROVENANCE, files.MEASUREMENTS, *files.EDITABLE_FILES):
        with suppress(OSError):
            stat = os.stat(f"{folder}/{name}")  # noqa: PTH116 (several times faster)
            stamp += [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return stamp


def _read(folder: Path, stamp: list[int]) -> Record:
    row: dict[str, Any] = {"scan": folder.name, "status": "failed"}
    try:
        provenance = files.read_provenance(folder)
        row |= {**provenance.keys, "source": provenance.source, "series": provenance.series}
        content = json.loads((folder / files.MEASUREMENTS).read_bytes())
        flags, review = content["flags"], provenance.latest.review
        measured = any(value is not None for key in MAIN_KEYS for value in content[key].values())
        status = "rejected" if review == "rejected" else "ok" if measured else "not_measured"
        reason = "" if measured else " ".join(flags)
        if files.edited_files(folder, provenance):
            flags = [CORRECTIONS_NOT_MEASURED.text(folder.name), *flags]
        row |= {**table_columns(content), **{key: content[key] for key in VERSION_COLUMNS}}
        row["flags"] = " ".join(flag.partition(":")[0] for flag in flags)
        row |= {"status": status, "reason": reason, "review": review}
        return Record(row, flags, provenance.files, stamp)
    except InputError as error:
        reason = str(error)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        reason = f"{folder / files.MEASUREMENTS}: is missing or damaged; segment the scan again"
    return Record({**row, "reason": reason})
