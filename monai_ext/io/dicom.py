"""Read DICOM Ophthalmic Tomography: one multi-frame file, or a series of files."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import iter_pixels

from monai_ext.errors import InputError
from monai_ext.flags.scans import SPACING_VARIES, SPACING_WITHOUT_POSITIONS
from monai_ext.geometry import Eye, Geometry, Pattern, Spacing
from monai_ext.io.guards import NotAScanError, check_shape, naming_failures
from monai_ext.io.images import stack_bscans
from monai_ext.io.intensity import to_grey
from monai_ext.io.laterality import eye_named
from monai_ext.io.scan_lines import Layout, lay_out, offsets_of_numbers
from monai_ext.io.source import ScanSource, StoredScan

LPS_TO_FUNDUS = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
# pydicom's own decoders for these are under the GPL or can end the process on bad data.
LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
END_OF_JPEG = b"\xff\xd9"
ZEISS_REMEDY = "Zeiss scrambles the pixels of its own DICOM files; export the cube as .img"


class Frame(NamedTuple):
    """One B-scan of a DICOM file."""

    dataset: Dataset
    number: int

    def get(self, group: str, keyword: str) -> Any:
        """An attribute from the frame's functional group, the shared one, or the file itself."""
        per_frame = self.dataset.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.dataset.get("SharedFunctionalGroupsSequence") or []
        places = [*per_frame[self.number : self.number + 1], *shared, self.dataset]
        items = [place[group][0] for place in places if place.get(group)]
        values = (item.get(keyword) for item in (*items, self.dataset))
        return next((value for value in values if value not in (None, "")), None)


@contextmanager
def without_pydicom_messages() -> Iterator[None]:
    """pydicom warns and logs about odd values, quoting them, and they may identify a patient."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    logging.getLogger("pydicom").addFilter(drop)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom|highdicom")
            yield
    finally:
        logging.getLogger("pydicom").removeFilter(drop)


def read_header(path: Path) -> Dataset:
    """Read all but the pixels."""
    header = dcmread(path, stop_before_pixels=True, force=True)
    if not _sop_class(header):
        raise InputError("has no DICOM header; export it again")
    return header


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
    if _count_frames(header) > 1 or "Columns" not in header:
        return path, 0
    eye = _eye_of(Frame(header, 0))
    key = (header.get("SeriesInstanceUID"), eye, header.Rows, header.Columns)
    return key, int(header.get("InstanceNumber") or 0)


def _why_not_oct(header: Dataset) -> str | None:
    """Why a DICOM file holds no B-scans that can be read, if it does not."""
    sop_class = _sop_class(header)
    if "LOCALIZER" in (header.get("ImageType") or ()):
        return "is a localiser image; give the file with the B-scans"
    if sop_class == uid.OphthalmicTomographyImageStorage:
        return None
    if "Secondary Capture" in sop_class.name and header.get("Modality") == "OPT":
        return None
    if _is_zeiss(header) and (sop_class == uid.RawDataStorage or sop_class.is_private):
        return f"is in a private format. {ZEISS_REMEDY}"
    kind = "of a private class" if sop_class.is_private else sop_class.name
    return f"is {kind}, not Ophthalmic Tomography; give the file with the B-scans"


def list_frames(datasets: Sequence[Dataset]) -> list[Frame]:
    """Every frame of these files, in stored order."""
    return [Frame(dataset, n) for dataset in datasets for n in range(_count_frames(dataset))]


def _count_frames(header: Dataset) -> int:
    """How many B-scans a file holds."""
    return int(header.get("NumberOfFrames") or 1)


def _eye_of(frame: Frame) -> Eye | None:
    """The frame's eye, if the attributes that can state it agree."""
    stated = (
        frame.dataset.get("ImageLaterality"),
        frame.get("FrameAnatomySequence", "FrameLaterality"),
    )
    eyes = {eye_named(side) for side in stated} - {None}
    if not any(stated):
        return eye_named(frame.dataset.get("Laterality"))
    return eyes.pop() if len(eyes) == 1 else None


@without_pydicom_messages()
def read_dicom(source: ScanSource) -> StoredScan:
    """Read the B-scans of a file or series, in order across the raster."""
    headers = [read_header(file) for file in source.files]
    if not all("Rows" in header and "Columns" in header for header in headers):
        raise InputError("its header is cut short; copy it again")
    check_shape((headers[0].Rows, headers[0].Columns, sum(map(_count_frames, headers))))
    bscans: list[np.ndarray] = []
    for file in source.files:
        with naming_failures(file.name) if len(source.files) > 1 else nullcontext():
            bscans.extend(_decode(dcmread(file, force=True)))
    geometry, layout = describe_frames(list_frames(headers))
    return StoredScan(stack_bscans([bscans[i] for i in layout.order]), geometry, layout.offsets)


def describe_frames(frames: Sequence[Frame]) -> tuple[Geometry, Layout]:
    """The geometry that frames state, and their layout."""
    flags = []
    spacings_mm = _vectors(frames, "PixelMeasuresSequence", "PixelSpacing", 2)
    axial_mm = lateral_mm = None
    if spacings_mm is not None:
        axial_mm, lateral_mm = (
            values[0] if np.allclose(values, values[0], rtol=0.01, atol=0) else None
            for values in spacings_mm.T
        )
        if axial_mm is None or lateral_mm is None:
            flags.append(SPACING_VARIES)
    layout = _lay_out_frames(frames, lateral_mm)
    bscan_mm = layout.step
    if bscan_mm is None and layout.pattern == "raster" and len(frames) > 1:
        for keyword in ("SliceThickness", "SpacingBetweenSlices"):  # The later one wins.
            if value := frames[0].get("PixelMeasuresSequence", keyword):
                bscan_mm, used = abs(float(value)), keyword
        if bscan_mm:
            flags.append(SPACING_WITHOUT_POSITIONS(keyword=used))
    eyes = {_eye_of(frame) for frame in frames}
    geometry = layout.geometry()
    steps_mm = (axial_mm, lateral_mm, bscan_mm)
    return replace(
        geometry,
        spacing=Spacing(*(float(step) * 1000 if step else None for step in steps_mm)),
        eye=eyes.pop() if len(eyes) == 1 else None,
        flags=(*geometry.flags, *flags),
    ), layout


def _lay_out_frames(frames: Sequence[Frame], lateral_mm: float | None) -> Layout:
    """By plane positions, else by lines on the localiser, else by instance numbers."""
    stored_order = np.arange(len(frames))
    if pattern := _named_pattern(frames[0]):
        return Layout(stored_order, pattern)
    by_plane, by_line = _lay_out_planes(frames), _lay_out_localiser_lines(frames, lateral_mm)
    for layout in (by_plane, by_line):
        if layout is not None and (layout.offsets is not None or layout.pattern != "raster"):
            return layout
    numbers = [int(frame.dataset.get("InstanceNumber") or 0) for frame in frames]
    return Layout(stored_order, offsets=offsets_of_numbers(numbers))


def _named_pattern(frame: Frame) -> Pattern | None:
    meaning = str(frame.get("ScanPatternTypeCodeSequence", "CodeMeaning")).lower()
    line = frame.get("OphthalmicFrameLocationSequence", "OphthalmicImageOrientation")
    if "radial" in meaning:
        return "radial"
    return "circle" if "circle" in meaning or line == "NONLINEAR" else None


def _lay_out_planes(frames: Sequence[Frame]) -> Layout | None:
    starts_mm = _vectors(frames, "PlanePositionSequence", "ImagePositionPatient", 3)
    if starts_mm is None:
        return None
    axes = _vectors(frames, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    if axes is None:
        axes = np.zeros((len(frames), 6))
    axial = axes[0, 3:]
    starts_mm = starts_mm - np.outer(starts_mm @ axial, axial)
    return lay_out(starts_mm @ LPS_TO_FUNDUS.T, axes[:, :3] @ LPS_TO_FUNDUS.T)


def _lay_out_localiser_lines(frames: Sequence[Frame], lateral_mm: float | None) -> Layout | None:
    """A B-scan's length, known in both millimetres and localiser pixels, gives their size."""
    ends = _vectors(frames, "OphthalmicFrameLocationSequence", "ReferenceCoordinates", 4)
    if ends is None:
        return None
    starts, directions = ends[:, [1, 0]], ends[:, [3, 2]] - ends[:, [1, 0]]
    layout, length = lay_out(starts, directions), float(np.linalg.norm(directions[0]))
    if not (layout.step and lateral_mm and length):
        return layout._replace(step=None)
    return layout._replace(step=layout.step * lateral_mm * frames[0].dataset.Columns / length)


def _vectors(frames: Sequence[Frame], group: str, keyword: str, length: int) -> np.ndarray | None:
    """An attribute of every frame as ``(D, length)``, or ``None`` if any frame lacks it."""
    values = [frame.get(group, keyword) for frame in frames]
    if any(np.size(value) != length for value in values):
        return None
    return np.array(values, dtype=float)


def _decode(dataset: Dataset) -> list[np.ndarray]:
    if not dataset.get("PixelData"):
        raise InputError("its pixels are missing or cut short; copy it again")
    syntax = dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value
    compressed = syntax not in uid.UncompressedTransferSyntaxes
    remedy = ZEISS_REMEDY if _is_zeiss(dataset) else "export it uncompressed"
    try:
        frames = list(_lossless_jpeg(dataset) if syntax in LOSSLESS_JPEG else iter_pixels(dataset))
    except Exception as error:
        if not compressed:
            raise
        raise InputError(f"its {syntax.name} pixels cannot be decoded; {remedy}") from error
    if len(frames) != _count_frames(dataset):
        raise InputError(f"has {len(frames)} of {_count_frames(dataset)} frames; export it again")
    if compressed and not any(frame.any() for frame in frames):
        raise InputError(f"its {syntax.name} pixels decode to nothing but zeros; {remedy}")
    frames = [to_grey(frame) if frame.ndim == 3 else frame for frame in frames]
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1":
        return [(2**dataset.BitsStored - 1) - frame for frame in frames]
    return frames


def _lossless_jpeg(dataset: Dataset) -> Iterator[np.ndarray]:
    from imagecodecs import jpeg8_decode

    for frame in generate_frames(dataset.PixelData, number_of_frames=_count_frames(dataset)):
        if END_OF_JPEG not in frame[-4:]:
            raise EOFError("a frame is cut short")
        yield jpeg8_decode(frame)


def _sop_class(header: Dataset) -> uid.UID:
    return uid.UID(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID", ""))


def _is_zeiss(header: Dataset) -> bool:
    return "zeiss" in str(header.get("Manufacturer")).lower()
