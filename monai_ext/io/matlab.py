"""Read the `images` variable of a MATLAB file, as in Duke's data sets."""

import io
import struct
from pathlib import Path
from typing import NamedTuple

import scipy.io
from isal import isal_zlib

from monai_ext.errors import InputError
from monai_ext.flags.formats import DUKE_SPACING
from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.guards import check_complete, check_shape
from monai_ext.io.source import ScanSource, StoredScan
from monai_ext.io.voxel_grid import as_three_axes

DUKE_SHAPE = (496, 768, 61)
DUKE_GEOMETRY = Geometry(
    Spacing(3.87, 11.33, 123.0),
    spacing_origin="nominal",
    flags=(DUKE_SPACING,),
)
HEADER_BYTES = 128
TAG_BYTES = 8
COMPRESSED = 15


class StoredVariable(NamedTuple):
    """Where a variable lies in the file, its tag included."""

    shape: tuple[int, ...]
    start: int
    size: int
    compressed: bool


def find_images(path: Path) -> StoredVariable | None:
    """Locate `images`. SciPy's own listing inflates much of every variable and takes 0.5 s."""
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] != 1:
            raise InputError("is not a MATLAB file of version 5 to 7; save it with -v7")
        header = file.read(HEADER_BYTES)
        byte_order = "<" if header.endswith(b"IM") else ">"
        start = HEADER_BYTES
        while opening := file.read(1024):
            kind, size = struct.unpack_from(f"{byte_order}II", opening)
            size += TAG_BYTES
            check_complete(path, start + size)
            name, shape, _ = scipy.io.whosmat(io.BytesIO(header + opening[:size]))[0]
            if name == "images":
                return StoredVariable(shape, start, size, kind == COMPRESSED)
            start = file.seek(start + size)
    return None


def read_matlab(source: ScanSource) -> StoredScan:
    """Read `images` ``(H, W, D)``, without touching the much larger gradings beside it."""
    variable = find_images(source.path)
    if variable is None:
        raise InputError("has no variable 'images'; save the scan under that name")
    check_shape(variable.shape)
    with source.path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        file.seek(variable.start)
        stored = file.read(variable.size)
    if variable.compressed:
        stored = isal_zlib.decompress(memoryview(stored)[TAG_BYTES:])
    images = as_three_axes(scipy.io.loadmat(io.BytesIO(header + stored))["images"])
    geometry = DUKE_GEOMETRY if images.shape == DUKE_SHAPE else Geometry()
    return StoredScan(images.transpose(2, 0, 1), geometry)
