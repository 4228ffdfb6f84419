"""``index.html``: a study's scans, the most doubtful first, and each eye's course over time."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from monai_ext.cohort import folder as files
from monai_ext.cohort.records import Record
from monai_ext.cohort.study import Study
from monai_ext.cohort.visits import FollowedEye
from monai_ext.flags.measurements import (
    COMPARED_IN_PART,
    EYE_UNKNOWN,
    FIELDS_INCOMPLETE,
    SINGLE_BSCAN,
)
from monai_ext.report.colours import LESION_COLOURS, SPARE_COLOURS
from monai_ext.report.templating import format_number, render_template

CENTRAL, MEAN = "central_subfield_thickness_um", "ilm_to_bm_mean_um"
_LESION_COLUMN = re.compile(r"(.+)_(volume_nl|cross_section_mm2)")
_UNITS = {"volume_nl": ("nL", 1), "cross_section_mm2": ("mm²", 3)}
# These describe a kind of scan, and would otherwise stand in every row of its cohort.
QUIET_FLAGS = (SINGLE_BSCAN.code, EYE_UNKNOWN.code, FIELDS_INCOMPLETE.code)


def render_study(study: Study, comparisons: Collection[str], tables: Sequence[str]) -> str:
    """The page's HTML.

    Args:
        comparisons: The baselines whose folders hold a current comparison of their eye's visits.
        tables: The names of the tables beside the page.
    """
    records, measures = study.most_doubtful_first(), _measures(study.records)
    place = {record.name: index for index, record in enumerate(records)}
    content = {
        "measures": measures,
        "comparedInPart": COMPARED_IN_PART.code,
        "quietFlags": QUIET_FLAGS,
        "scans": [_scan(study, record, measures) for record in records],
        "eyes": [_eye(eye, place, comparisons) for eye in study.eyes],
    }
    return render_template("study.html", study=content, tables=tables)


def _measures(records: Sequence[Record]) -> list[dict[str, Any]]:
    """The key numbers that any scan has."""
    rows = [record.row for record in records if record.row["status"] == "ok"]
    thickness = {"unit": "µm", "digits": 0, "colour": None}
    measures: list[dict[str, Any]] = [
        {"column": CENTRAL, "title": "Central thickness", **thickness}
    ]
    if any(row[CENTRAL] is None for row in rows):
        measures.append({"column": MEAN, "title": "Mean thickness", **thickness})
    columns = dict.fromkeys(column for order in {*map(tuple, rows)} for column in order)
    lesions = [found for found in map(_LESION_COLUMN.fullmatch, sorted(columns)) if found]
    known = list(LESION_COLOURS)
    lesions.sort(key=lambda found: (found[2] != "volume_nl", [*known, found[1]].index(found[1])))
    for found in lesions:
        unit, digits = _UNITS[found[2]]
        colour = LESION_COLOURS.get(found[1], SPARE_COLOURS[0])
        measure = {"title": found[1], "unit": unit, "digits": digits, "colour": colour}
        measures.append({"column": found[0], **measure})
    return [one for one in measures if any(row.get(one["column"]) is not None for row in rows)]


def _scan(study: Study, record: Record, measures: Sequence[dict[str, Any]]) -> dict[str, Any]:
    row, change = record.row, study.changes.get(record.name)
    keys = ("scan", "status", "patient", "visit", "date", "eye", "review", "source")
    changes = change.row if change and change.row["baseline_scan"] != record.name else {}
    failure = [f"failed: {row['reason']}"] if row["status"] == "failed" else []
    values = [row.get(measure["column"]) for measure in measures]
    return {
        **{key: row.get(key) or "" for key in keys},
        "flags": [*failure, *study.flags_of(record)],
        "doubt": round(study.doubt_of(record), 2),
        "report": files.REPORT in record.files,
        "thumbnail": record.files.get(files.THUMBNAIL, "")[:8],
        "values": values,
        "texts": [format_number(v, one["digits"]) for v, one in zip(values, measures, strict=True)],
        "changes": [
            format_number(changes.get(one["column"]), one["digits"], signed=True)
            for one in (measures if changes else ())
        ],
    }


def _eye(eye: FollowedEye, place: dict[str, int], comparisons: Collection[str]) -> dict[str, Any]:
    names = [record.name for record in eye.scans]
    return {
        "patient": eye.patient,
        "side": eye.side,
        "visits": [[place[record.name] for record in visit] for visit in eye.visits],
        "comparison": next((name for name in names if name in comparisons), None),
    }
