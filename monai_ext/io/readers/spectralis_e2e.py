"""Read Spectralis's E2E files, which hold any number of series, placed in degrees of view."""

import math
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import BinaryIO, NamedTuple

import numpy as np

from monai_ext.examination import Examination
from monai_ext.flags.formats import E2E_SPACING, SERIES_INCOMPLETE
from monai_ext.geometry import Eye
from monai_ext.io.anatomy import region_named
from monai_ext.io.guards import check_shape
from monai_ext.io.laterality import eye_named
from monai_ext.io.readers.e2e_index import IMAGE, NONE, Chunk, Owner, read_index
from monai_ext.io.readers.e2e_registration import Registration
from monai_ext.io.readers.fields import field, read_at, text, usable_rows, windows_day
from monai_ext.io.readers.series import one_scan_a_series
from monai_ext.io.readers.spectralis import (
    DEVICE_BOUNDARIES,
    Bscan,
    Localiser,
    assemble,
    lay_out_bscans,
)
from monai_ext.io.reflectivity import to_picture
from monai_ext.io.source import ScanSource, StoredScan


class Kind(IntEnum):
    """The types of record that are read."""

    SERIES = 3
    LOCALISER_FIELD = 5
    EYE_DATA = 7
    PATIENT = 9
    SIDE = 11
    LOCALISER_SETTINGS = 39
    STRUCTURE = 9005
    LINE = 10004
    REGISTRATION = 10012
    BOUNDARY = 10019
    IMAGE = IMAGE


# Where the records that can name the eye have its letter.
EYE_OFFSETS = {Kind.SERIES: 4, Kind.SIDE: 14, Kind.LOCALISER_FIELD: 2}
IMAGE_HEADER = struct.Struct("<6x B 5x 2I")  # What it shows, its height and its width.
FUNDUS, TOMOGRAM = 0x01, 0x20
# The ends of a B-scan's line, its rows' distance, the series' count of B-scans, and its type.
LINE = struct.Struct("<12x 4f 8x f 24x I 4x I")
CIRCLE = 2  # The other type is a line, even in a raster.
USUAL_FIELD_DEGREES = 30
USUAL_CORNEA_MM = 7.7
DIOPTRES_A_FOCUS_STEP = 1.043e-3
# Pixels are unsigned floats, with six bits of exponent above ten of mantissa.
_EXPONENTS, _MANTISSAS = np.divmod(np.arange(1 << 16), 1 << 10)
GREY_LEVELS = to_picture(np.ldexp(1 + _MANTISSAS / (1 << 10), _EXPONENTS - 63))


class Tomogram(NamedTuple):
    """The image record of one B-scan with its ``(H, W)``, and its other records."""

    image: Chunk
    shape: tuple[int, int]
    records: list[Chunk]


def list_scans(source: ScanSource) -> list[ScanSource]:
    """One scan for each series with B-scans."""
    with source.path.open("rb") as file:
        index = read_index(file)
        numbers = [n for n, owner in enumerate(_series(index)) if _tomograms(file, index[owner])]
    return one_scan_a_series(source, dict.fromkeys(numbers, ()))


def read(source: ScanSource) -> StoredScan:
    """Read one series, with each B-scan registered as the device shows it."""
    with source.path.open("rb") as file:
        index = read_index(file)
        owner = _series(index)[source.series or 0]
        records, tomograms = index[owner], _tomograms(file, index[owner])
        check_shape((*np.max([tomogram.shape for tomogram in tomograms], axis=0), len(tomograms)))
        line = _first(file, tomograms[0].records, Kind.LINE)
        eye = _eye(file, records)
        cornea_mm = _cornea_mm(file, records, index.get(owner._replace(series=NONE), []), eye)
        um_a_degree = um_per_degree(field(line, 136, "d", 0) * DIOPTRES_A_FOCUS_STEP, cornea_mm)
        degrees = field(_first(file, records, Kind.LOCALISER_FIELD), 24, "H") or USUAL_FIELD_DEGREES
        bscans = [_read_bscan(file, tomogram, um_a_degree, degrees) for tomogram in tomograms]
        localiser = _read_localiser(file, records, degrees * um_a_degree)
        structure = text(_first(file, records, Kind.STRUCTURE)[8:], "utf-16-le")
        patient = _first(file, index.get(Owner(owner.patient), []), Kind.PATIENT)

    announced = LINE.unpack_from(line)[-2]
    stored = assemble(bscans, localiser)
    flags = [E2E_SPACING(um_a_degree=um_a_degree)]
    if announced > len(bscans):
        flags.append(SERIES_INCOMPLETE(found=len(bscans), total=announced))
    return stored._replace(
        geometry=replace(
            stored.geometry,
            spacing_origin="nominal",
            eye=eye,
            region=region_named(structure),
            flags=(*stored.geometry.flags, *flags),
        ),
        examination=Examination(
            patient_id=text(patient[102:127]),
            name=f"{text(patient[:31])} {text(patient[31:82])}",
            date=windows_day(field(line, 88, "Q", 0)),
        ),
    )


def registrations(source: ScanSource) -> list[Registration]:
    """What `read` did to each of its B-scans. Version 0.1.0 left them as they are stored."""
    with source.path.open("rb") as file:
        index = read_index(file)
        tomograms = _tomograms(file, index[_series(index)[source.series or 0]])
        bscans = [_read_bscan(file, tomogram, 1000, 0) for tomogram in tomograms]
        return [_registration(file, tomograms[at]) for at in lay_out_bscans(bscans).order]


def register_labels(source: ScanSource, labels_hwd: np.ndarray) -> np.ndarray:
    """Move uint8 labels that were drawn on the stored pixels onto those of `read`."""
    pairs = zip(registrations(source), labels_hwd.transpose(2, 0, 1), strict=True)
    moved = [registration.move_pixels(labels, labels=True) for registration, labels in pairs]
    return np.stack(moved).transpose(1, 2, 0)


def um_per_degree(focus_dioptres: float, cornea_mm: float = USUAL_CORNEA_MM) -> float:
    """The retinal length of a degree of view in the model eye of Garway-Heath et al. (1998).

    The factor in front makes it agree with the scales of the device's other exports.
    """
    focus_dioptres = focus_dioptres if abs(focus_dioptres) < 30 else 0
    return 1023.02 / (17.21 / cornea_mm + 1.247 + focus_dioptres / 17.455)


def _series(index: Mapping[Owner, list[Chunk]]) -> list[Owner]:
    return sorted((owner for owner in index if owner.series != NONE), key=lambda o: o.series)


def _all(file: BinaryIO, records: Sequence[Chunk], kind: Kind) -> list[bytes]:
    return [read_at(file, record.start, record.size) for record in records if record.kind == kind]


def _first(file: BinaryIO, records: Sequence[Chunk], kind: Kind) -> bytes:
    found = next((record for record in records if record.kind == kind), None)
    return read_at(file, found.start, found.size) if found else b""


def _images(
    file: BinaryIO, records: Sequence[Chunk], shown: int
) -> list[tuple[Chunk, tuple[int, int]]]:
    """The whole images of one kind, with their shapes."""
    images = []
    for record in records:
        if record.kind == Kind.IMAGE and record.size > IMAGE_HEADER.size:
            kind, height, width = IMAGE_HEADER.unpack(
                read_at(file, record.start, IMAGE_HEADER.size)
            )
            size = height * width * (2 if shown == TOMOGRAM else 1)
            if kind == shown and 0 < size <= record.size - IMAGE_HEADER.size:
                images.append((record, (height, width)))
    return images


def _tomograms(file: BinaryIO, records: Sequence[Chunk]) -> list[Tomogram]:
    """The B-scans of a series that have both their pixels and their line."""
    by_bscan = defaultdict(list)
    for record in records:
        by_bscan[record.bscan].append(record)
    return [
        Tomogram(*images[0], own)
        for _, own in sorted(by_bscan.items())
        if any(record.kind == Kind.LINE and record.size >= LINE.size for record in own)
        and (images := _images(file, own, TOMOGRAM))
    ]


def _pixels(file: BinaryIO, image: Chunk, shape: tuple[int, int], dtype: str) -> np.ndarray:
    stored = read_at(file, image.start, image.size)
    return np.frombuffer(stored, dtype, math.prod(shape), IMAGE_HEADER.size).reshape(shape)


def _eye(file: BinaryIO, records: Sequence[Chunk]) -> Eye | None:
    letters = (_first(file, records, kind)[at : at + 1] for kind, at in EYE_OFFSETS.items())
    return next(filter(None, (eye_named(text(letter)) for letter in letters)), None)


def _cornea_mm(
    file: BinaryIO, series: Sequence[Chunk], study: Sequence[Chunk], eye: Eye | None
) -> float:
    """The corneal radius that was set for the scan, else that of the eye in the study."""
    radii = [field(_first(file, series, Kind.LOCALISER_SETTINGS), 457, "d", 0)]
    radii += [field(e, 17, "d", 0) for e in _all(file, study, Kind.EYE_DATA) if text(e[:1]) == eye]
    return next((radius for radius in radii if 5 < radius < 12), USUAL_CORNEA_MM)


def _read_localiser(file: BinaryIO, records: Sequence[Chunk], field_um: float) -> Localiser | None:
    """The series' picture. A line scan may have only the one that was taken with it."""
    images = sorted(_images(file, records, FUNDUS), key=lambda image: image[0].bscan)
    if not images:
        return None
    image, (height, width) = images[0]
    pixels = _pixels(file, image, (height, width), "u1")
    return Localiser(pixels, (field_um / width, field_um / height))


def _read_bscan(
    file: BinaryIO, tomogram: Tomogram, um_a_degree: float, field_degrees: float
) -> Bscan:
    line = _first(file, tomogram.records, Kind.LINE)
    *ends, axial_mm, _, line_type = LINE.unpack_from(line)
    degrees = math.dist(ends[:2], ends[2:])
    if line_type == CIRCLE:
        centre = [field(line, offset, "f", math.nan) for offset in (76, 80)]
        degrees = 2 * math.pi * math.dist(ends[:2], centre)
    width = tomogram.shape[1]
    rows = {}
    for boundary in _all(file, tomogram.records, Kind.BOUNDARY):
        number = field(boundary, 4, "I")
        # The header before the rows has had several lengths.
        if field(boundary, 12, "I") == width and len(boundary) >= 16 + 4 * width and number < 2:
            rows[DEVICE_BOUNDARIES[number]] = np.frombuffer(boundary[-4 * width :], "<f4")
    registration = _registration(file, tomogram)
    pixels = GREY_LEVELS.take(_pixels(file, tomogram.image, tomogram.shape, "<u2"))
    pixels = registration.move_pixels(pixels)
    rows = {name: registration.move_rows(r) for name, r in usable_rows(rows, len(pixels)).items()}
    line_um = (np.reshape(ends, (2, 2)) + field_degrees / 2) * um_a_degree
    lateral_um = degrees * um_a_degree / width
    return Bscan(pixels, line_um, axial_mm * 1000, lateral_um, line_type == CIRCLE, rows)


def _registration(file: BinaryIO, tomogram: Tomogram) -> Registration:
    return Registration.parse(_first(file, tomogram.records, Kind.REGISTRATION), tomogram.shape)
