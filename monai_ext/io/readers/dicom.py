"""Read DICOM Ophthalmic Tomography: one multi-frame file, or a series of files."""

import datetime
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import iter_pixels
from pydicom.pixels.utils import get_j2k_parameters

from monai_ext.errors import InputError
from monai_ext.examination import Examination
from monai_ext.io.dicom import (
    Frame,
    count_frames,
    describe_frames,
    eye_of,
    list_frames,
    read_header,
    sop_class_of,
    without_pydicom_messages,
)
from monai_ext.io.guards import NotAScanError, check_shape, naming_failures
from monai_ext.io.images import stack_bscans
from monai_ext.io.intensity import to_grey
from monai_ext.io.source import ScanSource, StoredScan

# pydicom's own decoders for these are under the GPL or can end the process on bad data.
LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000)
END_OF_JPEG = b"\xff\xd9"
ZEISS_REMEDY = "Zeiss scrambles the pixels of its own DICOM files; export the cube as .img"
FUNDUS_MODALITIES = ("OP", "OPM", "OPTENF", "XC")
# Converters put the day of conversion into ContentDate.
DATES = ("StudyDate", "AcquisitionDateTime", "AcquisitionDate", "SeriesDate")


@without_pydicom_messages()
def read(source: ScanSource) -> StoredScan:
    """Read the B-scans of a file or series, in order across the raster."""
    headers = [read_header(file) for file in source.files]
    if not all("Rows" in header and "Columns" in header for header in headers):
        raise InputError("its header is cut short; copy it again")
    check_shape((headers[0].Rows, headers[0].Columns, sum(map(count_frames, headers))))
    bscans: list[np.ndarray] = []
    for file in source.files:
        with naming_failures(file.name) if len(source.files) > 1 else nullcontext():
            bscans.extend(_decode(dcmread(file, force=True)))
    geometry, layout = describe_frames(list_frames(headers))
    ordered = stack_bscans([bscans[index] for index in layout.order])
    return StoredScan(ordered, geometry, layout.offsets, _examination(headers[0]))


@without_pydicom_messages()
def place_in_series(path: Path) -> tuple[object, int]:
    """What a file shares with the others of its scan, and its place among them.

    Raises:
        NotAScanError: For a localiser, a report or any other DICOM object.
    """
    header = read_header(path)
    if reason := _why_not_oct(header):
        raise NotAScanError(reason)
    if concatenation := header.get("ConcatenationUID"):
        return concatenation, int(header.InConcatenationNumber)
    if count_frames(header) > 1 or "Columns" not in header:
        return path, 0
    eye = eye_of(Frame(header, 0))
    key = (
        header.get("PatientID"),
        header.get("SeriesInstanceUID"),
        eye,
        header.Rows,
        header.Columns,
    )
    return key, int(header.get("InstanceNumber") or 0)


def _why_not_oct(header: Dataset) -> str | None:
    """Why a DICOM file holds no B-scans that can be read, if it does not."""
    sop_class = sop_class_of(header)
    if "LOCALIZER" in (header.get("ImageType") or ()):
        return "is a localiser image; give the file with the B-scans"
    if sop_class == uid.OphthalmicTomographyImageStorage:
        if header.get("Modality") in FUNDUS_MODALITIES:
            return "is a fundus picture; give the file with the B-scans"
        return None
    if "Secondary Capture" in sop_class.name and header.get("Modality") == "OPT":
        return None
    if _is_zeiss(header) and (sop_class == uid.RawDataStorage or sop_class.is_private):
        return f"is in a private format. {ZEISS_REMEDY}"
    kind = "of a private class" if sop_class.is_private else sop_class.name
    return f"is {kind}, not Ophthalmic Tomography; give the file with the B-scans"


def _examination(header: Dataset) -> Examination:
    identifiers = (header.get(key) for key in ("PatientID", "PatientName", "PatientBirthDate"))
    patient_id, name, birth_date = (str(value or "") for value in identifiers)
    for keyword in DATES:
        with suppress(ValueError):
            date = datetime.date.fromisoformat(str(header.get(keyword))[:8])
            return Examination(patient_id, name, birth_date, date)
    return Examination(patient_id, name, birth_date)


def _decode(dataset: Dataset) -> list[np.ndarray]:
    if not dataset.get("PixelData"):
        raise InputError("its pixels are missing or cut short; copy it again")
    syntax = dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value
    compressed = syntax not in uid.UncompressedTransferSyntaxes
    remedy = ZEISS_REMEDY if _is_zeiss(dataset) else "export it uncompressed"
    try:
        frames = _decode_frames(dataset, syntax)
    except Exception as error:
        if not compressed:
            raise
        raise InputError(f"its {syntax.name} pixels cannot be decoded; {remedy}") from error
    if len(frames) != count_frames(dataset):
        raise InputError(f"has {len(frames)} of {count_frames(dataset)} frames; export it again")
    if compressed and not any(frame.any() for frame in frames):
        raise InputError(f"its {syntax.name} pixels decode to nothing but zeros; {remedy}")
    frames = [to_grey(frame) if frame.ndim == 3 else frame for frame in frames]
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1":
        return [(2**dataset.BitsStored - 1) - frame for frame in frames]
    return frames


def _decode_frames(dataset: Dataset, syntax: uid.UID) -> list[np.ndarray]:
    """Decode the slow kinds on all cores, which pydicom's plug-ins for them cannot use."""
    if syntax in LOSSLESS_JPEG:
        decode = _lossless_jpeg
    elif syntax in JPEG_2000 and (dataset.SamplesPerPixel, dataset.PixelRepresentation) == (1, 0):
        decode = partial(_jpeg_2000, shape=(dataset.Rows, dataset.Columns))
    else:
        return list(iter_pixels(dataset))
    frames = generate_frames(dataset.PixelData, number_of_frames=count_frames(dataset))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(decode, frames))


def _lossless_jpeg(frame: bytes) -> np.ndarray:
    if END_OF_JPEG not in frame[-4:]:
        raise EOFError("a frame is cut short")
    return imagecodecs.jpeg8_decode(frame)


def _jpeg_2000(frame: bytes, shape: tuple[int, int]) -> np.ndarray:
    """The array that it fills refuses a frame of another size than the header's."""
    stated = get_j2k_parameters(frame)
    bits = next(bits for bits in (8, 16, 32) if stated["precision"] <= bits)
    pixels = np.empty(shape, f"{'i' if stated['is_signed'] else 'u'}{bits // 8}")
    imagecodecs.jpeg2k_decode(frame, out=pixels)
    # As pydicom does, go by the header where the stream calls the same bits signed.
    return pixels.view(f"u{bits // 8}") & (2 ** stated["precision"] - 1)


def _is_zeiss(header: Dataset) -> bool:
    return "zeiss" in str(header.get("Manufacturer")).lower()
