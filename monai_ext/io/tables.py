"""Tables as people save them: CSV or Excel, with titles, blank rows and freely worded headers."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext.errors import InputError
from monai_ext.io.guards import naming_failures

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 100 * 2**20
MAX_WORKBOOK_CELLS = 2_000_000
MAX_ROWS_ABOVE_HEADER = 100

# Columns of any table of scans, each with the other ways in which people word it.
SCAN_COLUMNS: Mapping[str, Sequence[str]] = {
    "patient": ("patient id", "patient no", "patient number", "subject", "subject id"),
    "scan": ("scan file", "scan path", "file", "file name", "file path", "path", "image"),
    "series": (),
    **{
        f"{axis}_um": (f"{axis} spacing um", f"spacing {axis} um")
        for axis in ("axial", "lateral", "bscan")
    },
}
BLANKS = ("", "-", "--", "–", "—", "?", "na", "n/a", "n.a.", "nan", "none", "null", "unknown")
_FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|[A-Z]+(/0)?!)")

Lines = Iterable[tuple[str, Sequence[str]]]


class Row(NamedTuple):
    """A row below the header.

    Attributes:
        place: The file and line, for messages.
        typed: The text in every named column.
    """

    place: str
    typed: dict[str, str]

    @property
    def cells(self) -> dict[str, str]:
        """The cells that hold a value, and not one of `BLANKS`."""
        return {name: cell for name, cell in self.typed.items() if cell.lower() not in BLANKS}


class Table(NamedTuple):
    """A table's rows.

    Attributes:
        place: The file and line of the header.
        others: The headers, as typed, that name none of the columns. Rows hold their cells too.
    """

    place: str
    others: list[str]
    rows: list[Row]


def read_table(
    path: Path,
    columns: Mapping[str, Sequence[str]],
    *,
    required: Collection[str],
    further: Callable[[str], str | None] = lambda header: None,
) -> Table:
    """Read the one table in a file. An Excel date comes as ISO 8601 text.

    Headers match whatever their case, spaces and punctuation. One that looks misspelt is refused,
    unless it starts with "note".

    Args:
        columns: Each column's name with its other wordings, which count where the name is absent.
        required: The columns that mark the header, and that every row must fill.
        further: The column that any other header names, if there is one.
    """
    wordings = {_key(text): name for name, texts in columns.items() for text in (name, *texts)}

    def known_in(cells: Sequence[str]) -> int:
        found = {wordings.get(_key(cell)) for cell in cells} - {None}
        return len(found) if found >= set(required) else 0

    with naming_failures(path):
        _check_size(path.stat().st_size)
        read = _workbook_lines if path.suffix.lower() == ".xlsx" else _text_lines
        lines = [(f"{path}, {at}", [*map(str.strip, cells)]) for at, cells in read(path, known_in)]
    start, known = _find_header(lines, known_in)
    if not known:
        raise InputError(f"{path}: no header row names {' and '.join(map(repr, required))}")
    place, header = lines[start]
    with naming_place(place):
        names = _column_names(header, wordings, further)
    rows = [
        _row(at, cells, header, names, required)
        for at, cells in lines[start + 1 :]
        if any(cells) and cells != header
    ]
    if not rows:
        raise InputError(f"{place}: there are no rows below the header")
    others = [text for text, name in zip(header, names, strict=True) if text and not name]
    return Table(place, others, rows)


@contextmanager
def naming_place(place: str) -> Iterator[None]:
    """Turn a `ValueError` about a table's line into an `InputError` that starts with it."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{place}: {error}") from error


def as_path(cell: str) -> Path:
    """A path as typed on any system, or pasted with its quotes."""
    return Path(cell.strip('"').replace("\\", "/"))


def as_micrometres(cell: str) -> float:
    """Read ``3.87``, ``3,87`` or ``3.87 µm``."""
    number = _folded(cell).removesuffix("um").strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
        raise ValueError(f"{cell!r} could be a decimal or thousands; write it with a point")
    if not re.fullmatch(r"\d*[.,]?\d+(e[+-]?\d+)?", number):
        raise ValueError(f"{cell!r} is not a number of micrometres such as 3.87")
    return float(number.replace(",", "."))


def as_whole_number(cell: str) -> int:
    """Read ``2``, or ``2.0`` as programs write it in a column with gaps."""
    if not (match := re.fullmatch(r"(\d+)([.,]0+)?", cell)):
        raise ValueError(f"{cell!r} is not a whole number")
    return int(match[1])


def patient_key(name: str) -> str:
    """What the spellings of a patient's name share that differ only in case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def first_spellings(patients: Iterable[str]) -> dict[str, str]:
    """Map each patient's name to the first with its `patient_key`.

    Raises:
        ValueError: For names that may or may not be one patient's, such as P-1 and P01.
    """
    spellings: dict[str, str] = {}
    first_alike: dict[tuple[str, ...], str] = {}
    for name in patients:
        parts = re.findall(r"\d+|[^\W\d_]+", patient_key(name).removesuffix(".0"))
        first = first_alike.setdefault(tuple(part.lstrip("0") for part in parts), name)
        if patient_key(first) != patient_key(name):
            raise ValueError(
                f"the patients {first!r} and {name!r} may be one; spell them alike if they are, "
                "and otherwise give one another name"
            )
        spellings[name] = first
    return spellings


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("μ", "u")


def _key(header: str) -> str:
    return re.sub(r"[\W_]+", "", _folded(header))


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"holds more than {MAX_BYTES >> 20} MB; save only the table of scans")


def _find_header(lines: Lines, known_in: Callable[[Sequence[str]], int]) -> tuple[int, int]:
    """The index of the first row that names the most columns, and their number."""
    counts = [known_in(cells) for _, cells in islice(lines, MAX_ROWS_ABOVE_HEADER + 1)] or [0]
    return counts.index(max(counts)), max(counts)


def _text_lines(path: Path, known_in: Callable[[Sequence[str]], int]) -> Lines:
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError("save it as .xlsx or as 'CSV UTF-8'")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text; save it as 'CSV UTF-8' or .xlsx") from error

    def split(delimiter: str, *, strict: bool = False) -> Lines:
        rows = csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
        )
        line = 1
        try:
            for cells in rows:
                yield f"line {line}", cells
                line = rows.line_num + 1
        except csv.Error as error:
            raise InputError(f"line {line} has a stray quotation mark ({error})") from error

    # Only strict reading notices an unclosed quotation mark, which swallows the rows below it.
    return split(max(",;\t", key=lambda mark: _find_header(split(mark), known_in)[1]), strict=True)


def _workbook_lines(path: Path, known_in: Callable[[Sequence[str]], int]) -> Lines:
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
    sheets = load_workbook(path, data_only=True).worksheets
    if sum(sheet.max_row * sheet.max_column for sheet in sheets) > MAX_WORKBOOK_CELLS:
        raise InputError(f"spans more than {MAX_WORKBOOK_CELLS:,} cells; save the table as CSV")
    shown = {sheet.title: _sheet_lines(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
    tables = {title: lines for title, lines in shown.items() if _find_header(lines, known_in)[1]}
    if len(tables) > 1:
        raise InputError(f"the sheets {' and '.join(map(repr, tables))} list scans; keep one")
    return next(iter(tables.values()), [])


def _sheet_lines(sheet: Any) -> Lines:
    rows = [[_shown_text(cell) for cell in row] for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:  # Such as one patient beside all of their visits.
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return [(f"row {number}", cells) for number, cells in enumerate(rows, start=1)]


def _shown_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, int | float):  # A format such as 000 shows the number 7 as 007.
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return f"{value:.15g}".zfill(digits)
    return "" if value is None else str(value)


def _column_names(
    header: Sequence[str], wordings: Mapping[str, str], further: Callable[[str], str | None]
) -> list[str | None]:
    """The column that each header names."""
    keys = [_key(text) for text in header]
    names: list[str | None] = []
    for text, key in zip(header, keys, strict=True):
        name = wordings.get(key)
        if name is None:
            name = None if key.startswith("note") else further(text)
        elif key != _key(name) and _key(name) in keys:
            name = None
        if name and name in names:
            raise ValueError(
                f"the columns {header[names.index(name)]!r} and {text!r} both give {name!r}; "
                "rename one"
            )
        names.append(name)
    missing = {_key(name): name for name in wordings.values() if name not in names}
    for text, key, name in zip(header, keys, names, strict=True):
        near = [] if name or key.startswith("note") else get_close_matches(key, missing, 1, 0.8)
        if near:
            raise unknown_column(text, repr(missing[near[0]]))
    return names


def unknown_column(header: str, meant: str) -> ValueError:
    """The error for a column that would be ignored although it seems to matter."""
    return ValueError(
        f"unknown column {header!r}; name it {meant} or, to have it ignored, "
        "start its name with 'note'"
    )


def _row(
    place: str,
    cells: Sequence[str],
    header: Sequence[str],
    names: Sequence[str | None],
    required: Collection[str],
) -> Row:
    if any(cells[len(header) :]):
        raise InputError(f"{place}: there are more cells than columns; quote a cell with a comma")
    row = Row(place, {})
    for text, name, cell in zip(header, names, [*cells, *[""] * len(header)], strict=False):
        if name and _FORMULA_ERROR.fullmatch(cell):
            raise InputError(f"{place}: {text!r} holds the error {cell}; mend or empty the cell")
        if text:
            row.typed[name or text] = cell
    if empty := [name for name in required if name not in row.cells]:
        raise InputError(f"{place}: it gives no {empty[0]}; fill it in or remove the row")
    return row
