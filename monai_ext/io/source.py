"""Where a scan is stored, and what a format's reader makes of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from monai_ext.examination import Examination
from monai_ext.flags import Flag
from monai_ext.geometry import Geometry
from monai_ext.io.readers import FORMAT_BY_SUFFIX
from monai_ext.volume import Fundus


@dataclass(frozen=True)
class ScanSource:
    """One scan on disk, not yet read.

    Attributes:
        name: The name of its output folder, unique within a cohort.
        path: Its file, or the folder of its B-scans.
        files: Every file that its content depends on.
        format: Its key in `readers.FORMATS`. ``None`` for a file of no known format.
        series: Which series it is, in a file or folder that can hold several.
        numbers: The number in the name of each of a folder's B-scan images.
        flags: What was noticed while finding it.
        problem: Why it cannot be read, when that is already known. Reading raises this message.
    """

    name: str
    path: Path
    files: tuple[Path, ...]
    format: str | None = None
    series: int | None = None
    numbers: tuple[int, ...] = ()
    flags: tuple[Flag, ...] = ()
    problem: str | None = None


class StoredScan(NamedTuple):
    """A scan as its file states it, before intensities and spacing are checked.

    Attributes:
        bscans: ``(D, H, W)`` of any real type.
        offsets: ``(D,)`` each B-scan's distance from the first, in units of the B-scan spacing.
        device_rows: As in `Scan`, and so is `fundus`.
    """

    bscans: np.ndarray
    geometry: Geometry
    offsets: np.ndarray | None = None
    examination: Examination = Examination()
    device_rows: Mapping[str, np.ndarray] = MappingProxyType({})
    fundus: Fundus | None = None


def split_suffix(path: Path) -> tuple[str, str]:
    """A file's name without its known extension, and that extension in lower case or ``""``."""
    for suffix in FORMAT_BY_SUFFIX:
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)], suffix
    return path.name, ""
