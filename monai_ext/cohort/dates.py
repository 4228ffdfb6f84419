"""The dates in a column, as people and their spreadsheets write them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta

from monai_ext.errors import InputError

# A spreadsheet shows its count of days when a date loses its format.
SPREADSHEET_EPOCH = date(1899, 12, 30)
YEARS = range(1990, 2100)
_TIME = re.compile(r"(?i)(T|,?\s+)\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?\s*(Z|[+-][\d:]+)?$")
_WEEKDAY_OR_ORDINAL = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
_CLEAR_FORMATS = (
    "%Y %m %d",
    *(f"%d {month} {year}" for month in ("%b", "%B") for year in ("%Y", "%y")),
    *(form for month in ("%b", "%B") for form in (f"{month} %d %Y", f"%Y {month} %d")),
)
_FORMATS_BY_ORDER = {
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "year first": ("%y %m %d",),
}


def read_dates(cells: Mapping[str, str]) -> dict[str, date]:
    """Read a column's cells, by their places. One order of day and month must fit them all.

    Raises:
        InputError: For a cell that is no date, or that the column leaves ambiguous.
    """
    readings = {place: _readings(cell) for place, cell in cells.items()}
    orders = list(_FORMATS_BY_ORDER)
    for place, dates in readings.items():
        if not (orders := [order for order in orders if order in dates]):
            cause = "has day and month in another order than above" if dates else "is not a date"
            raise InputError(f"{place}: {cells[place]!r} {cause}; write it as in 2024-03-28")
    for place, dates in readings.items():
        if len(meanings := sorted({str(dates[order]) for order in orders})) > 1:
            raise InputError(
                f"{place}: {cells[place]!r} could be {' or '.join(meanings)}; write the dates in "
                "that form, or save the sheet as .xlsx"
            )
    return {place: dates[orders[0]] for place, dates in readings.items()}


def _readings(cell: str) -> dict[str, date]:
    """What a cell means under each order that it allows."""
    text = _WEEKDAY_OR_ORDINAL.sub("", _TIME.sub("", cell))
    if days := re.fullmatch(r"([3-6]\d{4})([.,]\d+)?", text):
        return dict.fromkeys(_FORMATS_BY_ORDER, SPREADSHEET_EPOCH + timedelta(int(days[1])))
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3", text)
    words = " ".join(re.findall(r"\d+|[A-Za-z]+", re.sub(r"(?i)\bsept\b", "Sep", text)))
    if clear := _parsed(words, _CLEAR_FORMATS):
        return dict.fromkeys(_FORMATS_BY_ORDER, clear)
    orders = ["day first"]  # Nobody puts the month first between full stops.
    orders += [] if "." in text else ["month first"] + ["year first"] * ("-" in text)
    return {order: day for order in orders if (day := _parsed(words, _FORMATS_BY_ORDER[order]))}


def _parsed(words: str, formats: tuple[str, ...]) -> date | None:
    for form in formats if words.count(" ") == 2 else ():
        with suppress(ValueError):
            if (day := datetime.strptime(words, form).date()).year in YEARS:
                return day
    return None
