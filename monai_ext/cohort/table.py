"""The tables of an output folder, which are written anew from its results."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_ext.cohort.folder import write_lock
from monai_ext.cohort.ledger import LEDGER, PASSED_OVER, TABLE, Failure, Ledger
from monai_ext.cohort.records import VERSION_COLUMNS, read_records

FIRST_COLUMNS = ("scan", "status", "reason", "patient", "visit", "date", "eye")
LAST_COLUMNS = ("review", "flags", "source", "series", *VERSION_COLUMNS)
# Where a spreadsheet would start a formula: in a cell, or after what some locales split cells on.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])|^(?=[\t\r])")


def as_text(cell: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    return _FORMULA_START.sub(lambda match: match[0] + "'", cell)


def has_tables(output_dir: Path) -> bool:
    """Whether this is a cohort's folder, and not a place to which a result was copied."""
    if (output_dir / LEDGER).is_file():
        return True
    if not (output_dir / TABLE).is_file():
        return False
    with (output_dir / TABLE).open("rb") as file:  # 0.1.0 kept no ledger.
        return b"weights_sha256" in file.readline()


def update_tables(
    output_dir: Path,
    *,
    tried: Mapping[str, Failure | None] | None = None,
    passed_over: Mapping[str, str | None] | None = None,
) -> None:
    """Tabulate every result in `output_dir` and every failure, those of earlier runs too.

    Args:
        tried: By name, how each scan of a run failed, or ``None`` if it did not.
        passed_over: By path, why each of a run's files is part of no scan, or ``None`` if it is.
    """
    with write_lock(output_dir):
        ledger = Ledger.read(output_dir)
        if tried is not None:
            earlier = {name: one for name, one in ledger.failures.items() if one.lasts}
            ledger.failures = {name: one for name, one in (earlier | dict(tried)).items() if one}
        if passed_over is not None:
            reasons = (ledger.passed_over | dict(passed_over)).items()
            ledger.passed_over = {path: why for path, why in reasons if why and Path(path).exists()}
        rows = [record.row for record in read_records(output_dir, ledger.failures)]
        others = [("file", "reason"), *sorted(ledger.passed_over.items())]
        ledger.write(
            {
                TABLE: scan_table(rows, ("scan", "status", "reason", *LAST_COLUMNS)),
                PASSED_OVER: as_csv(others) if ledger.passed_over else None,
            }
        )


def scan_table(rows: Sequence[Mapping[str, Any]], always: Sequence[str]) -> str:
    """A table with every column that any row has. What a row lacks or withholds is empty."""
    merged = _merged({tuple(always), *map(tuple, rows)})
    first = [column for column in FIRST_COLUMNS if column in merged]
    last = [column for column in LAST_COLUMNS if column in merged]
    columns = [*first, *(column for column in merged if column not in first + last), *last]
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
