"""Read the `images` variable of a MATLAB file, as in Duke's data sets, with SciPy."""

import io
import math
import struct
from contextlib import suppress
from pathlib import Path

import imagecodecs
import scipy.io

from monai_ext.errors import InputError
from monai_ext.flags.formats import DUKE_SPACING
from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.guards import NotAScanError, check_complete, check_shape
from monai_ext.io.source import ScanSource, StoredScan
from monai_ext.io.voxel_grid import as_three_axes

DUKE_SHAPE = (496, 768, 61)
DUKE_GEOMETRY = Geometry(
    Spacing(3.87, 11.33, 123.0), spacing_origin="nominal", flags=(DUKE_SPACING,)
)
HEADER_BYTES = 128
TAG_BYTES = 8
OPENING_BYTES = 1024


def list_scans(source: ScanSource) -> list[ScanSource]:
    """A file without `images`, such as a delineation, is no scan."""
    _find_images(source.path)
    return [source]


def read(source: ScanSource) -> StoredScan:
    """Read `images` ``(H, W, D)``, without touching the much larger gradings beside it."""
    start, size, shape = _find_images(source.path)
    with source.path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        file.seek(start)
        variable = _inflated(file.read(size), most_bytes=OPENING_BYTES + 8 * math.prod(shape))
    images = as_three_axes(scipy.io.loadmat(io.BytesIO(header + variable))["images"])
    geometry = DUKE_GEOMETRY if images.shape == DUKE_SHAPE else Geometry()
    return StoredScan(images.transpose(2, 0, 1), geometry)


def _inflated(variable: bytes, *, most_bytes: int) -> bytes:
    """Inflate with libdeflate, which is over twice as fast. Anything else is left to SciPy."""
    with suppress(imagecodecs.DeflateError):
        return bytes(imagecodecs.deflate_decode(variable[TAG_BYTES:], out=most_bytes))
    return variable


def _find_images(path: Path) -> tuple[int, int, tuple[int, ...]]:
    """The start and size of `images` in bytes, and its shape.

    SciPy is shown only each variable's opening: its own listing of a Duke file takes 0.4 s.
    """
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] != 1:
            raise InputError("is not a MATLAB file of version 5 to 7; save it with -v7")
        header = file.read(HEADER_BYTES)
        byte_order = "<" if header.endswith(b"IM") else ">"
        start = HEADER_BYTES
        while opening := file.read(OPENING_BYTES):
            size = TAG_BYTES + struct.unpack_from(f"{byte_order}4xI", opening)[0]
            check_complete(path, start + size)
            name, shape, _ = scipy.io.whosmat(io.BytesIO(header + opening[:size]))[0]
            if name == "images":
                check_shape(shape)
                return start, size, shape
            start = file.seek(start + size)
    raise NotAScanError("has no variable 'images'; save the scan under that name")
