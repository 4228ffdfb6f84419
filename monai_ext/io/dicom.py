"""What the header of DICOM Ophthalmic Tomography says about its frames."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, dcmread, uid

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.flags.scans import (
    POSITIONS_PLACEHOLDER,
    SIDES_CONFLICT,
    SPACING_CONFLICT,
    SPACING_PLACEHOLDER,
    SPACING_VARIES,
    SPACING_WITHOUT_POSITIONS,
)
from monai_ext.geometry import Eye, Geometry, Pattern, Region, Spacing
from monai_ext.io.anatomy import region_named
from monai_ext.io.laterality import eye_named
from monai_ext.io.scan_lines import Layout, lay_out, offsets_of_numbers
from monai_ext.io.spacing import converter_placeholders, describe_axes, without

LPS_TO_FUNDUS = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
# Plane positions and localiser lines that disagree on the B-scans' distance by more than this.
MAX_STEP_RATIO = 1.2
# The standard's scan patterns (CID 4272) that are no raster, by code and by a word of the meaning.
PATTERN_BY_CODE: dict[str, Pattern] = {
    "128282": "radial",
    **dict.fromkeys(("128284", "128285"), "circle"),
    **dict.fromkeys(("128283", "128286", "128287", "128288"), "mixed"),
}
PATTERN_BY_WORD: dict[str, Pattern] = {"radial": "radial", "circle": "circle"}
REGION_BY_CODE: dict[str, Region] = {
    **dict.fromkeys(("81016008", "T-AA630"), "disc"),
    **dict.fromkeys(("28726007", "T-AA200", "31636006", "T-AA050"), "anterior"),
}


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
    # This one stays, as taking it back would also take it from another thread that is reading.
    warnings.filterwarnings("ignore", module="pydicom|highdicom")
    try:
        yield
    finally:
        logging.getLogger("pydicom").removeFilter(drop)


def read_header(path: Path) -> Dataset:
    """Read all but the pixels."""
    header = dcmread(path, stop_before_pixels=True, force=True)
    if not sop_class_of(header):
        raise InputError("has no DICOM header; export it again")
    return header


def list_frames(datasets: Sequence[Dataset]) -> list[Frame]:
    """Every frame of these files, in stored order."""
    return [Frame(dataset, n) for dataset in datasets for n in range(count_frames(dataset))]


def count_frames(header: Dataset) -> int:
    """How many B-scans a file holds."""
    return int(header.get("NumberOfFrames") or 1)


def eye_of(frame: Frame) -> Eye | None:
    """The frame's eye, if the attributes that can state it agree."""
    stated = (
        frame.dataset.get("ImageLaterality"),
        frame.get("FrameAnatomySequence", "FrameLaterality"),
    )
    eyes = {eye_named(side) for side in stated} - {None}
    if not any(stated):
        return eye_named(frame.dataset.get("Laterality"))
    return eyes.pop() if len(eyes) == 1 else None


def describe_frames(frames: Sequence[Frame]) -> tuple[Geometry, Layout]:
    """The geometry that frames state, and their layout."""
    flags: list[Flag] = []
    axial_mm, lateral_mm = _pixel_spacing_mm(frames, flags)
    by_plane = _lay_out_planes(frames)
    stated = _to_um(axial_mm, lateral_mm, by_plane and by_plane.step)
    if by_plane and _is_converted(frames, stated):
        # Its positions only repeat the slice thickness, whatever the pattern and the direction.
        by_plane = Layout(by_plane.order, step=by_plane.step)
        flags.append(POSITIONS_PLACEHOLDER)
        if any(made_up := converter_placeholders(stated)):
            flags.append(SPACING_PLACEHOLDER(stated=describe_axes(made_up)))
            stated = without(stated, made_up)
            by_plane = by_plane._replace(step=stated.bscan_um and by_plane.step)
            lateral_mm = stated.lateral_um and lateral_mm
    layout = _lay_out_frames(frames, by_plane, _lay_out_localiser_lines(frames, lateral_mm), flags)

    bscan_mm = layout.step
    doubted = SPACING_PLACEHOLDER.among(flags) or SPACING_CONFLICT.among(flags)
    if bscan_mm is None and layout.pattern == "raster" and len(frames) > 1 and not doubted:
        for keyword in ("SpacingBetweenSlices", "SliceThickness"):
            if value := frames[0].get("PixelMeasuresSequence", keyword):
                bscan_mm = abs(float(value))
                flags.append(SPACING_WITHOUT_POSITIONS(keyword=keyword))
                break
    eyes = {eye_of(frame) for frame in frames}
    geometry = layout.geometry()
    return replace(
        geometry,
        spacing=stated._replace(bscan_um=_to_um(bscan_mm)[0]),
        eye=eyes.pop() if len(eyes) == 1 else None,
        region=_region(frames[0]),
        flags=(*geometry.flags, *flags),
    ), layout


def _to_um(*steps_mm: Any) -> Spacing:
    return Spacing(*(float(step) * 1000 if step else None for step in steps_mm))


def _pixel_spacing_mm(frames: Sequence[Frame], flags: list[Flag]) -> list[float | None]:
    """The axial and lateral spacing, each if all frames share it."""
    spacings = _vectors(frames, "PixelMeasuresSequence", "PixelSpacing", 2)
    if spacings is None:
        return [None, None]
    shared = [mm[0] if np.allclose(mm, mm[0], rtol=0.01, atol=0) else None for mm in spacings.T]
    if None in shared:
        flags.append(SPACING_VARIES)
    return shared


def _is_converted(frames: Sequence[Frame], stated: Spacing) -> bool:
    """Whether a converter counted the positions evenly along the z axis, from the origin."""
    positions = _vectors(frames, "PlanePositionSequence", "ImagePositionPatient", 3)
    if positions is None or positions[0].any() or positions[:, :2].any():
        return False
    steps = np.diff(positions[:, 2])
    derived = "DERIVED" in (frames[0].dataset.get("ImageType") or ())
    made_up = (steps > 0).all() and all(converter_placeholders(stated)[1:])
    return bool(np.allclose(steps, steps[:1], rtol=0.01) and (derived or made_up))


def _region(frame: Frame) -> Region | None:
    """By the coded anatomy or, since that is mostly just the retina, by the descriptions."""
    holders = (frame.dataset.get, partial(frame.get, "FrameAnatomySequence"))
    codes = [code for get in holders for code in get("AnatomicRegionSequence") or ()]
    regions = [
        *(REGION_BY_CODE.get(code.get("CodeValue")) for code in codes),
        *(region_named(code.get("CodeMeaning")) for code in codes),
        *(region_named(frame.dataset.get(key)) for key in ("SeriesDescription", "ProtocolName")),
    ]
    return next(filter(None, regions), None)


def _lay_out_frames(
    frames: Sequence[Frame], by_plane: Layout | None, by_line: Layout | None, flags: list[Flag]
) -> Layout:
    """By plane positions and lines on the localiser, else by instance numbers."""
    stored_order = np.arange(len(frames))
    layouts = [layout for layout in (by_plane, by_line) if layout]
    patterns = [_named_pattern(frames), *(layout.pattern for layout in layouts)]
    if pattern := next((name for name in patterns if name not in (None, "raster")), None):
        return Layout(stored_order, pattern)
    placed = [layout for layout in layouts if layout.offsets is not None]
    if len(placed) == 2:
        return _reconcile(placed[0], placed[1], flags)
    if placed:
        return placed[0]
    numbers = [int(frame.dataset.get("InstanceNumber") or 0) for frame in frames]
    step = by_plane.step if by_plane else None
    return Layout(stored_order, step=step, offsets=offsets_of_numbers(numbers))


def _reconcile(by_plane: Layout, by_line: Layout, flags: list[Flag]) -> Layout:
    """What plane positions say, less whatever the lines on the localiser contradict."""
    layout = by_plane
    same_way = by_plane.order[0] == by_line.order[0]
    ends = (by_plane.first_bscan, by_line.first_bscan)
    if any(ends) and (None in ends or (ends[0] == ends[1]) != same_way):
        flags.append(SIDES_CONFLICT(sides="superior and inferior"))
        layout = layout._replace(first_bscan=None)
    if by_plane.fundus_aligned != by_line.fundus_aligned:
        flags.append(SIDES_CONFLICT(sides="nasal and temporal"))
        layout = layout._replace(fundus_aligned=False)
    planes_um, lines_um, _ = _to_um(by_plane.step, by_line.step)
    if planes_um and lines_um and not 1 / MAX_STEP_RATIO < planes_um / lines_um < MAX_STEP_RATIO:
        flags.append(SPACING_CONFLICT(by_planes_um=planes_um, by_lines_um=lines_um))
        layout = layout._replace(step=None)
    return layout


def _named_pattern(frames: Sequence[Frame]) -> Pattern | None:
    curved = [_is_curved(frame) for frame in frames]
    if any(curved):
        return "circle" if all(curved) else "mixed"
    code, meaning = (
        str(frames[0].get("ScanPatternTypeCodeSequence", key))
        for key in ("CodeValue", "CodeMeaning")
    )
    by_word = (pattern for word, pattern in PATTERN_BY_WORD.items() if word in meaning.lower())
    return PATTERN_BY_CODE.get(code) or next(by_word, None)


def _is_curved(frame: Frame) -> bool:
    """A straight B-scan is placed by its two ends, and any other by a point for each A-scan."""
    stated = partial(frame.get, "OphthalmicFrameLocationSequence")
    if orientation := stated("OphthalmicImageOrientation"):
        return orientation == "NONLINEAR"
    return np.size(stated("ReferenceCoordinates")) > 4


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
    layout = lay_out(starts, directions, rounded=bool((ends % 1 == 0).all()))
    length = float(np.linalg.norm(directions[0]))
    if not (layout.step and lateral_mm and length):
        return layout._replace(step=None)
    return layout._replace(step=layout.step * lateral_mm * frames[0].dataset.Columns / length)


def _vectors(frames: Sequence[Frame], group: str, keyword: str, length: int) -> np.ndarray | None:
    """An attribute of every frame as ``(D, length)``, or ``None`` if any frame lacks it."""
    values = [frame.get(group, keyword) for frame in frames]
    if any(np.size(value) != length for value in values):
        return None
    return np.array(values, dtype=float)


def sop_class_of(header: Dataset) -> uid.UID:
    """What kind of object a file holds."""
    return uid.UID(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID", ""))
