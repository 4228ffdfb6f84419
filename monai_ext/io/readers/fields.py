"""Values as scanners' own files store them."""

import datetime
import os
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from monai_ext.errors import InputError

WINDOWS_EPOCH = datetime.date(1601, 1, 1)
WINDOWS_TICKS_A_DAY = 864_000_000_000


def check_length(file: BinaryIO, expected_bytes: int) -> None:
    """Refuse an open file that is shorter than its own fields say."""
    if (length := file.seek(0, os.SEEK_END)) < expected_bytes:
        raise InputError(f"is cut short ({length} of {expected_bytes} bytes); copy it again")


def read_at(file: BinaryIO, start: int, size: int) -> bytes:
    """Read exactly `size` bytes, without allocating what the file does not have."""
    check_length(file, start + size)
    file.seek(start)
    return file.read(size)


def field(record: bytes, offset: int, code: str, default: Any = None) -> Any:
    """One little-endian `struct` value, or `default` where an older version's record ends first."""
    if offset + struct.calcsize(code) > len(record):
        return default
    return struct.unpack_from(f"<{code}", record, offset)[0]


def text(stored: bytes, encoding: str = "latin-1") -> str:
    """A string that ends at its first zero."""
    return stored.decode(encoding, errors="replace").partition("\0")[0].strip()


def day(year: Any, month: Any, day_of_month: Any) -> datetime.date | None:
    """A date, unless it was blanked or is impossible."""
    try:
        return datetime.date(int(year), int(month), int(day_of_month))
    except TypeError, ValueError, OverflowError:
        return None


def day_after(epoch: datetime.date, days: float) -> datetime.date | None:
    """A date that is stored as a count from `epoch`, in which 0 is unknown."""
    return epoch + datetime.timedelta(int(days)) if 0 < days < 1e6 else None


def windows_day(ticks: int) -> datetime.date | None:
    """The date of a Windows ``FILETIME``."""
    return day_after(WINDOWS_EPOCH, ticks / WINDOWS_TICKS_A_DAY)


def usable_rows(rows: Mapping[str, np.ndarray], height: int) -> dict[str, np.ndarray]:
    """A device's boundaries, with NaN for its marks of no value, and without the empty ones."""
    inside = {name: (values > 0) & (values < height) for name, values in rows.items()}
    return {
        name: np.where(inside[name], values, np.nan).astype(np.float32)
        for name, values in rows.items()
        if inside[name].any()
    }
