"""Read Topcon's `.fda` and `.fds` files, which are lists of named chunks."""

import datetime
import io
import struct
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from monai_ext.errors import InputError
from monai_ext.examination import Examination
from monai_ext.flags.scans import RASTER_ROTATED
from monai_ext.geometry import Eye, Geometry, Pattern, Region, Spacing
from monai_ext.io.guards import check_shape, naming_failures
from monai_ext.io.readers.fields import day, field, read_at, text, usable_rows
from monai_ext.io.source import ScanSource, StoredScan
from monai_ext.volume import Fundus

HEADER_BYTES = 15
MAX_CHUNKS = 10_000
# Each way of storing B-scans begins with the scan mode, width, height and count. The last chunk
# is a fallback: beside one of the others it holds the lines that track the eye's motion.
BSCAN_HEADERS = {
    "IMG_JPEG": struct.Struct("<B 8x 3I 4x"),
    "IMG_SCAN_03": struct.Struct("<B 2I 4x I 5x"),
    "IMG_SCAN_02": struct.Struct("<B 2I 4x I 13x"),
    "IMG_MOT_COMP_03": struct.Struct("<B 2I 4x I 5x"),
}
LINE, CIRCLE, RASTER, VERTICAL_RASTER = 0, 1, 2, 6
PATTERNS: dict[int, Pattern] = {
    LINE: "line",
    CIRCLE: "circle",
    RASTER: "raster",
    3: "radial",
    4: "radial",
    VERTICAL_RASTER: "raster",
    7: "line",
}
EYES: dict[int, Eye] = {0: "R", 1: "L"}
REGION_BY_FIXATION: dict[int, Region] = {1: "disc", 2: "macula", 3: "macula"}
# Where the scan's width and height in mm and its rows' distance in µm begin.
SIZE_OFFSETS = {"PARAM_SCAN_04": 12, "PARAM_SCAN_02": 21}
DATE_OFFSETS = {"CAPTURE_INFO_02": 106, "CAPTURE_INFO": 1}
CONTOUR = struct.Struct("<20s x B 2I 4x")  # Its name, whether in doubles, its width and count.
CONTOUR_NAMES = {"RETINA_1": "ILM", "RETINA_4": "BM", "MULTILAYERS_1": "ILM", "MULTILAYERS_7": "BM"}
EDGE_ROWS = 4
# The bytes before each fundus picture, and where `REGIST_INFO` has the scan's box on it.
FUNDUS_OFFSETS = {"IMG_FUNDUS": (24, 9), "IMG_OBS": (21, 9), "IMG_TRC_02": (21, 57)}


class Chunks:
    """The chunks of an open file, by their names without the ``@``."""

    def __init__(self, file: BinaryIO) -> None:
        if file.read(4) != b"FOCT":
            raise InputError("is not a Topcon file; export it again")
        self.file = file
        self.places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        position, end = HEADER_BYTES, file.seek(0, io.SEEK_END)
        for _ in range(MAX_CHUNKS):
            if position == end or not (length := read_at(file, position, 1)[0]):
                return
            name, size = struct.unpack(f"<{length}sI", read_at(file, position + 1, length + 4))
            start = position + length + 5
            self.places[text(name).lstrip("@")].append((start, size))
            position = start + size
        raise InputError(f"has over {MAX_CHUNKS} chunks; export it again")

    def first(self, *names: str) -> tuple[str, bytes]:
        """The name and content of the first of `names` that is there, or nothing."""
        name = next((name for name in names if self.places[name]), "")
        return name, read_at(self.file, *self.places[name][0]) if name else b""


def read(source: ScanSource) -> StoredScan:
    """Read the one scan of a file."""
    with source.path.open("rb") as file:
        chunks = Chunks(file)
        mode, bscans = _read_bscans(chunks)
        name, capture = chunks.first(*DATE_OFFSETS)
        patient = chunks.first("PATIENT_INFO_02")[1]  # Its successor is encrypted.
        born = _date(patient, 105)
        return StoredScan(
            bscans,
            _geometry(chunks, mode, bscans.shape, EYES.get(field(capture, 0, "B"))),
            examination=Examination(
                patient_id=text(patient[:32]),
                name=f"{text(patient[32:64])} {text(patient[64:96])}",
                birth_date=born.isoformat() if born else None,
                date=_date(capture, DATE_OFFSETS.get(name, 0)),
            ),
            device_rows=_read_contours(chunks, bscans),
            fundus=_read_fundus(chunks, source.path, mode, len(bscans)),
        )


def _date(chunk: bytes, offset: int) -> datetime.date | None:
    return day(*(field(chunk, offset + at, "H") for at in (0, 2, 4)))


def _read_bscans(chunks: Chunks) -> tuple[int, np.ndarray]:
    """The scan mode and the B-scans ``(D, H, W)``."""
    name, stored = chunks.first(*BSCAN_HEADERS)
    if not name:
        raise InputError("holds no B-scans; export the OCT scan")
    mode, width, height, depth = BSCAN_HEADERS[name].unpack_from(stored)
    check_shape((height, width, depth))
    position = BSCAN_HEADERS[name].size
    if name != "IMG_JPEG":
        voxels = np.frombuffer(stored, "<u2", depth * height * width, position)
        return mode, voxels.reshape(depth, height, width)
    bscans = []
    for _ in range(depth):
        (size,) = struct.unpack_from("<I", stored, position)
        bscans.append(_decode(stored[position + 4 : position + 4 + size], width, height))
        position += 4 + size
    return mode, np.stack(bscans)


def _decode(stored: bytes, width: int, height: int) -> np.ndarray:
    """A compressed picture ``(H, W)``, or its green."""
    with Image.open(io.BytesIO(stored), formats=("JPEG2000", "JPEG")) as image:
        if image.size != (width, height):
            raise InputError("a picture is not of the size that it announces; export it again")
        return np.asarray(image.getchannel("G") if "G" in image.getbands() else image)


def _geometry(chunks: Chunks, mode: int, shape: tuple[int, ...], eye: Eye | None) -> Geometry:
    depth, _, width = shape
    name, sizes = chunks.first(*SIZE_OFFSETS)
    fast_mm, slow_mm, axial_um = (
        field(sizes, SIZE_OFFSETS.get(name, 0) + at, "d", 0) for at in (0, 8, 16)
    )
    # Other readers disagree on whether a circle's size is its radius or its diameter.
    lateral_um = 0 if mode == CIRCLE else 1000 * fast_mm / width
    fixation = field(sizes, 3, "B") if name == "PARAM_SCAN_04" else None
    return Geometry(
        Spacing(*(um or None for um in (axial_um, lateral_um, 1000 * slow_mm / depth))),
        eye=eye,
        pattern=PATTERNS.get(mode, "mixed"),
        region=REGION_BY_FIXATION.get(fixation or 0),
        first_bscan="superior" if mode == RASTER else None,
        fundus_aligned=mode != VERTICAL_RASTER,
        flags=(RASTER_ROTATED,) if mode == VERTICAL_RASTER else (),
    )


def _read_contours(chunks: Chunks, bscans: np.ndarray) -> dict[str, np.ndarray]:
    """The device's boundaries ``(W, D)``, which it counts from the bottom row.

    Other readers disagree on whether they are stored from the last B-scan or from the first, so
    the order is taken in which the ILM fits the image.
    """
    depth, height, width = bscans.shape
    contours = {}
    for place in chunks.places["CONTOUR_INFO"]:
        stored = read_at(chunks.file, *place)
        with suppress(ValueError, struct.error):
            name, in_doubles, columns, count = CONTOUR.unpack_from(stored)
            if text(name) in CONTOUR_NAMES and columns == width and count >= depth:
                heights = np.frombuffer(
                    stored, "<f8" if in_doubles else "<u2", count * width, CONTOUR.size
                )
                rows = height - 1 - heights.reshape(count, width).astype(float)
                contours[CONTOUR_NAMES[text(name)]] = rows
    orders = (
        usable_rows({name: rows[::step][:depth].T for name, rows in contours.items()}, height)
        for step in (-1, 1)
    )
    return max(orders, key=lambda rows: _ilm_contrast(bscans, rows))


def _ilm_contrast(bscans: np.ndarray, rows: Mapping[str, np.ndarray]) -> float:
    """How much brighter the B-scans are just below the ILM than just above it."""
    if "ILM" not in rows:
        return 0.0
    ilm = np.nan_to_num(rows["ILM"].T[:, None]).astype(int)
    below, above = (
        np.take_along_axis(bscans, (ilm + step).clip(0, bscans.shape[1] - 1), axis=1).mean()
        for step in (EDGE_ROWS, -EDGE_ROWS)
    )
    return float(below - above)


def _read_fundus(chunks: Chunks, path: Path, mode: int, depth: int) -> Fundus | None:
    """The photograph, else the infrared picture, if the scan's place on it is known."""
    for name, (pixels_start, box_start) in FUNDUS_OFFSETS.items():
        # The scan does not need a picture, so one that is absent or was blanked is no error.
        with suppress(InputError), naming_failures(path):
            box = struct.unpack_from("<4I", chunks.first("REGIST_INFO")[1], box_start)
            if mode not in (LINE, RASTER, VERTICAL_RASTER) or not box[3]:
                continue
            stored = chunks.first(name)[1]
            width, height = struct.unpack_from("<2I", stored)
            if name == "IMG_OBS":
                colours = np.frombuffer(stored, np.uint8, height * width * 3, pixels_start)
                pixels = colours.reshape(height, width, 3)[..., 1].copy()
            else:
                size = field(stored, pixels_start - 4, "I")
                pixels = _decode(stored[pixels_start : pixels_start + size], width, height)
            if pixels.dtype == np.uint8:
                return Fundus(pixels, _lines_in(box, mode, depth))
    return None


def _lines_in(box: tuple[int, ...], mode: int, depth: int) -> np.ndarray:
    """Spread a raster's lines evenly over its box. A line runs from corner to corner."""
    lines = np.tile(np.reshape(box, (2, 2)).astype(float), (depth, 1, 1))
    if mode != LINE:
        slow = 1 if mode == RASTER else 0
        edges = np.linspace(box[slow], box[2 + slow], depth + 1)
        lines[:, :, slow] = ((edges[:-1] + edges[1:]) / 2)[:, None]
    return lines
