"""``measurements.csv``: a row for each scan of a cohort."""

import csv
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_ext.cohort.folder import MEASUREMENTS, find_results, has_unmeasured_edits
from monai_ext.flags.results import CORRECTIONS_NOT_MEASURED
from monai_ext.io.atomic import replacing
from monai_ext.measurements.etdrs import DIAMETERS_MM
from monai_ext.measurements.thickness import RETINA, RETINA_ABOVE_RPE

TABLE = "measurements.csv"
FIRST_COLUMNS = ("scan", "status", "reason")
LAST_COLUMNS = ("flags", "retinaseg_version", "weights_sha256", "format_version")
LESION_KEYS = (
    "lesion_volume_nl",
    *(f"lesion_volume_{mm}mm_nl" for mm in DIAMETERS_MM),
    "lesion_surface_area_mm2",
    "lesion_cross_section_mm2",
)
# Where a spreadsheet would start a formula: in a cell, or after what some locales split cells on.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])|^(?=[\t\r])")


def as_text(cell: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    return _FORMULA_START.sub(lambda match: match[0] + "'", cell)


def table_row(content: Mapping[str, Any]) -> dict[str, Any]:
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
    for key in ("spacing_origin", "valid_fraction", "doubtful_fraction", *LAST_COLUMNS):
        row[key] = content[key]
    row["flags"] = " ".join(flag.partition(":")[0] for flag in content["flags"])
    return row


def read_failures(output_dir: Path) -> dict[str, str]:
    """The reason for each scan that a cohort's table lists as failed and that has no folder."""
    if not (output_dir / TABLE).is_file():
        return {}
    with (output_dir / TABLE).open(newline="", encoding="utf-8-sig", errors="replace") as file:
        failed = [row for row in csv.DictReader(file) if row.get("status") == "failed"]
    measured = {as_text(folder.name) for folder in find_results(output_dir)}
    return {row["scan"]: row["reason"] for row in failed if row["scan"] not in measured}


def write_table(output_dir: Path, failures: Mapping[str, str]) -> None:
    """Tabulate every result in `output_dir`, those of earlier runs too, and the `failures`.

    Args:
        failures: The reason for each failed scan's name.
    """
    rows: dict[str, dict[str, Any]] = {}
    for folder in find_results(output_dir):
        try:
            content = json.loads((folder / MEASUREMENTS).read_bytes())
            if has_unmeasured_edits(folder):
                content["flags"].insert(0, CORRECTIONS_NOT_MEASURED.text(folder.name))
            rows[folder.name] = {"status": "ok", **table_row(content)}
        except (OSError, ValueError, LookupError, TypeError):
            reason = f"{folder / MEASUREMENTS}: is missing or damaged; segment the scan again"
            rows[folder.name] = {"status": "failed", "reason": reason}
    rows |= {name: {"status": "failed", "reason": reason} for name, reason in failures.items()}

    fixed = FIRST_COLUMNS + LAST_COLUMNS
    measured = dict.fromkeys(key for row in rows.values() for key in row if key not in fixed)
    columns = [*FIRST_COLUMNS, *measured, *LAST_COLUMNS]
    with (
        replacing(output_dir / TABLE) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, columns))
        for name in sorted(rows):
            cells = map({"scan": name, **rows[name]}.get, columns)
            writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)
