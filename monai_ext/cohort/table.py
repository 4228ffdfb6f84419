"""The tables and the page of an output folder, which are written anew from its results."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai_ext.cohort.changes import CHANGE_COLUMNS
from monai_ext.cohort.folder import COMPARISON, RUN_LOCK, write_lock
from monai_ext.cohort.ledger import CHANGES, INDEX, LEDGER, PASSED_OVER, TABLE, Ledger
from monai_ext.cohort.records import KEY_COLUMNS, VERSION_COLUMNS
from monai_ext.cohort.study import Study
from monai_ext.cohort.study_page import render_study
from monai_ext.errors import writing_to

FIRST_COLUMNS = ("scan", "status", "reason")
LAST_COLUMNS = ("review", "flags", "source", "series", *VERSION_COLUMNS)
# Where a spreadsheet would start a formula: in a cell, or after what some locales split cells on.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])|^(?=[\t\r])")


def as_text(cell: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    return _FORMULA_START.sub(lambda match: match[0] + "'", cell)


def has_tables(output_dir: Path) -> bool:
    """Whether this is a cohort's folder, and not a place to which a result was copied."""
    if (output_dir / LEDGER).exists() or (output_dir / RUN_LOCK).exists():
        return True
    if not (output_dir / TABLE).is_file():
        return False
    with (output_dir / TABLE).open("rb") as file:  # 0.1.0 kept no ledger.
        return b"weights_sha256" in file.readline()


@contextmanager
def updating_tables(output_dir: Path) -> Iterator[Ledger]:
    """The folder's ledger, to change. Then its tables and page are written from all its results."""
    with write_lock(output_dir):
        yield (ledger := Ledger.read(output_dir))
        _write_tables(ledger)


def update_tables(output_dir: Path) -> Study | None:
    """Write the tables and page anew and return what they show, if this is a cohort's folder."""
    if not has_tables(output_dir):
        return None
    with writing_to(output_dir), write_lock(output_dir):
        return _write_tables(Ledger.read(output_dir))


def _write_tables(ledger: Ledger) -> Study:
    study = Study.of(ledger)
    rows = [record.row for record in study.records]
    changes = [change.row for change in study.changes.values()]
    from_manifest = any("patient" in row for row in rows)
    keys = KEY_COLUMNS if from_manifest else ("eye",)
    others = [("file", "reason"), *sorted(ledger.passed_over.items())]
    texts = {
        TABLE: scan_table(rows, (*FIRST_COLUMNS, *keys), LAST_COLUMNS),
        CHANGES: scan_table(changes, *CHANGE_COLUMNS) if from_manifest else None,
        PASSED_OVER: as_csv(others) if ledger.passed_over else None,
    }
    tables = [name for name, text in texts.items() if text]
    current = {first: shown.key for first, shown in study.comparisons().items()}
    for name in [name for name, key in ledger.comparisons.items() if current.get(name) != key]:
        del ledger.comparisons[name]
        texts[f"{name}/{COMPARISON}"] = None
    ledger.write({**texts, INDEX: render_study(study, ledger.comparisons, tables)})
    return study


def scan_table(rows: Sequence[Mapping[str, Any]], first: Sequence[str], last: Sequence[str]) -> str:
    """A table with every column that any row has. What a row lacks or withholds is empty."""
    merged = _merged(set(map(tuple, rows)))
    columns = [*first, *(column for column in merged if column not in (*first, *last)), *last]
    return as_csv([columns, *(map(row.get, columns) for row in rows)])


def as_csv(lines: Iterable[Iterable[object]]) -> str:
    """CSV in which text stays text."""
    text = io.StringIO()
    cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in line] for line in lines)
    csv.writer(text).writerows(cells)
    return text.getvalue()


def _merged(orders: Iterable[Sequence[str]]) -> list[str]:
    """All columns, each new one after the one that it follows in its own row."""
    columns: list[str] = []
    for order in sorted(orders, key=lambda order: (-len(order), order)):
        place = 0
        for column in order:
            if column not in columns:
                columns.insert(place, column)
            place = columns.index(column) + 1
    return columns
