"""Read Spectralis's raw export, `.vol`: a header, the localiser, then each B-scan."""

import datetime
import struct
from dataclasses import replace
from typing import BinaryIO, NamedTuple

import numpy as np

from monai_ext.examination import Examination
from monai_ext.geometry import Pattern
from monai_ext.io.guards import check_shape
from monai_ext.io.laterality import eye_named
from monai_ext.io.readers.fields import check_length, day_after, read_at, text, windows_day
from monai_ext.io.readers.spectralis import DEVICE_BOUNDARIES, Bscan, Localiser, assemble
from monai_ext.io.reflectivity import to_picture
from monai_ext.io.source import ScanSource, StoredScan

HEADER_BYTES = 2048
HEADER = struct.Struct("<12x 3I 3d 2I 2d 12x 4s Q i 4x 36x 21s 3x d")
# Its size in bytes, the ends of its line, and the count and offset of its boundaries.
BSCAN_HEADER = struct.Struct("<12x I 4d 2I")
CIRCLE = 2
PATTERNS: dict[int, Pattern] = {1: "line", 5: "radial"}
BIRTH_EPOCH = datetime.date(1899, 12, 30)


class Header(NamedTuple):
    """The fields of `HEADER`."""

    width: int
    depth: int
    height: int
    lateral_mm: float
    bscan_mm: float
    axial_mm: float
    localiser_width: int
    localiser_height: int
    localiser_x_mm: float
    localiser_y_mm: float
    side: bytes
    time: int
    pattern: int
    patient_id: bytes
    birth_days: float


def read(source: ScanSource) -> StoredScan:
    """Read a volume, a line, a circle or a star."""
    with source.path.open("rb") as file:
        header = Header(*HEADER.unpack(read_at(file, 0, HEADER.size)))
        check_shape((header.height, header.width, header.depth))
        picture = read_at(file, HEADER_BYTES, header.localiser_width * header.localiser_height)
        start = HEADER_BYTES + len(picture)
        # The main header states this size too, but wrongly in files that eyepy wrote.
        bscan_header_bytes = BSCAN_HEADER.unpack(read_at(file, start, BSCAN_HEADER.size))[0]
        stride = bscan_header_bytes + 4 * header.height * header.width
        check_length(file, start + header.depth * stride)
        bscans = [
            _read_bscan(file, start + index * stride, stride, header)
            for index in range(header.depth)
        ]
    localiser = None
    if picture:
        pixels = np.frombuffer(picture, np.uint8).reshape(header.localiser_height, -1)
        localiser = Localiser(pixels, (header.localiser_x_mm * 1000, header.localiser_y_mm * 1000))
    stored = assemble(bscans, localiser, pattern=PATTERNS.get(header.pattern))
    spacing = stored.geometry.spacing
    spacing = spacing._replace(bscan_um=spacing.bscan_um or header.bscan_mm * 1000 or None)
    born = day_after(BIRTH_EPOCH, header.birth_days)
    return stored._replace(
        geometry=replace(stored.geometry, spacing=spacing, eye=eye_named(text(header.side))),
        examination=Examination(
            patient_id=text(header.patient_id),
            birth_date=born.isoformat() if born else None,
            date=windows_day(header.time),
        ),
    )


def _read_bscan(file: BinaryIO, start: int, size: int, header: Header) -> Bscan:
    stored = read_at(file, start, size)
    _, *ends_mm, count, offset = BSCAN_HEADER.unpack_from(stored)
    pixels_start = size - 4 * header.height * header.width
    reflectivity = np.frombuffer(stored, "<f4", offset=pixels_start)
    count = min(count, (pixels_start - offset) // (4 * header.width))
    rows = {
        name: np.frombuffer(stored, "<f4", header.width, offset + 4 * header.width * index)
        for index, name in zip(range(count), DEVICE_BOUNDARIES, strict=False)
    }
    return Bscan(
        to_picture(reflectivity.reshape(header.height, header.width)),
        np.reshape(ends_mm, (2, 2)) * 1000,
        header.axial_mm * 1000,
        header.lateral_mm * 1000,
        header.pattern == CIRCLE,
        rows,
    )
