"""Write a DICOM Segmentation of a DICOM scan. It carries the scan's identifiers."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise, product
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from monai_ext import __version__
from monai_ext.errors import InputError
from monai_ext.geometry import Eye, Geometry
from monai_ext.io import dicom_codes
from monai_ext.io.dicom import (
    Frame,
    describe_frames,
    list_frames,
    read_header,
    without_pydicom_messages,
)
from monai_ext.io.dicom_codes import private_code
from monai_ext.io.guards import naming_failures
from monai_ext.io.scan_lines import Layout
from monai_ext.io.source import ScanSource
from monai_ext.layer_maps import layer_map
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Segmentation

# The standard lets these be empty but not absent, and anonymisers remove them.
MAY_BE_EMPTY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
)
SERIES_NUMBER = 900


@without_pydicom_messages()
def write_dicom_segmentation(
    path: str | Path,
    source: ScanSource,
    segmentation: Segmentation,
    geometry: Geometry | None = None,
) -> Dataset:
    """Write a binary segment for each lesion class, and then for each layer around the lesions.

    Each frame refers to its frame of `source`.

    Args:
        geometry: The scan's, with the eye and spacing that a user gave. By default the file's.
    """
    with naming_failures(source.path):
        if source.format != "dicom":
            raise InputError("a DICOM Segmentation needs a DICOM scan")
        headers = source_headers(source)
        frames = list_frames(headers)
        stated, layout = describe_frames(frames)
        geometry = geometry or stated
        placed = _as_one_placed_image(frames, geometry, layout, stated=stated)
        labels = lesions = segmentation.lesions
        if segmentation.rows is not None:
            layers = layer_map(segmentation.rows, len(lesions))
            numbered = layers + np.uint8(len(segmentation.scheme.lesions))
            labels = np.where((lesions > 0) | (layers == 0), lesions, numbered)
        dataset = highdicom.seg.Segmentation(
            source_images=[placed],
            pixel_array=labels.transpose(2, 0, 1)[np.argsort(layout.order)],
            segmentation_type="BINARY",
            segment_descriptions=_segments(segmentation.scheme, geometry.eye),
            series_instance_uid=generate_uid(),
            series_number=SERIES_NUMBER,
            sop_instance_uid=generate_uid(),
            instance_number=1,
            software_versions=__version__,
            series_description="Retinal layers and lesions (research use only)",
            **dicom_codes.EQUIPMENT,
        )
    if geometry.eye:
        dataset.ImageLaterality = geometry.eye
    dataset.CodingSchemeIdentificationSequence = [dicom_codes.private_scheme()]  # type: ignore[list-item]
    _refer_to_sources(dataset, headers, frames)
    dataset.save_as(path)
    return dataset


def source_headers(source: ScanSource) -> list[Dataset]:
    """The headers of a DICOM scan, with every attribute that a derived object copies."""
    headers = [read_header(file) for file in source.files]
    for header, keyword in product(headers, MAY_BE_EMPTY):
        header.setdefault(keyword, "")
    return headers


def _segments(scheme: LabelScheme, eye: Eye | None) -> list[highdicom.seg.SegmentDescription]:
    """A lesion's type is modified by its class, and a layer's by its two surfaces."""
    abnormal = codes.cid7150.MorphologicallyAbnormalStructure
    surfaces = [dicom_codes.SURFACES.get(name) or private_code(name) for name in scheme.boundaries]
    kinds = [
        *((n, abnormal, dicom_codes.lesion_type(n), [private_code(n)]) for n in scheme.lesions),
        *(
            (name, codes.cid7150.AnatomicalStructure, codes.SCT.Retina, list(ends))
            for name, ends in zip(scheme.layer_labels, pairwise(surfaces), strict=True)
        ),
    ]
    algorithm = highdicom.AlgorithmIdentificationSequence(
        "retinaseg", codes.cid7162.ArtificialIntelligence, __version__
    )
    segments = []
    for number, (name, category, kind, modifiers) in enumerate(kinds, start=1):
        segment = highdicom.seg.SegmentDescription(
            number,
            name,
            category,
            kind,
            "AUTOMATIC",
            algorithm,
            anatomic_regions=[codes.SCT.Retina],
        )
        (type_item,) = segment.SegmentedPropertyTypeCodeSequence
        type_item.SegmentedPropertyTypeModifierCodeSequence = _coded(modifiers)
        if eye:
            (region,) = segment.AnatomicRegionSequence
            region.AnatomicRegionModifierSequence = _coded([dicom_codes.SIDES[eye]])
        segments.append(segment)
    return segments


def _coded(concepts: Sequence[Code]) -> list[Dataset]:
    return [highdicom.sr.CodedConcept.from_code(concept) for concept in concepts]


def _as_one_placed_image(
    frames: Sequence[Frame], geometry: Geometry, layout: Layout, *, stated: Geometry
) -> Dataset:
    """Describe the source in the one form that highdicom takes: a single file with positions.

    Frames without planes of their own, or at another distance than the file `stated`, are stacked
    in a new frame of reference, which ties them to no other image.
    """
    axial_um, lateral_um, bscan_um = geometry.spacing
    positions = [frame.get("PlanePositionSequence", "ImagePositionPatient") for frame in frames]
    axes = frames[0].get("PlaneOrientationSequence", "ImageOrientationPatient")
    reference = frames[0].dataset.get("FrameOfReferenceUID")
    is_raster = geometry.pattern == "raster" and bscan_um
    if not (axial_um and lateral_um and (len(frames) == 1 or is_raster)):
        raise InputError(
            "a DICOM Segmentation needs parallel B-scans of known spacing; give --spacing-um, or "
            "segment it without one"
        )
    step_mm = (bscan_um or lateral_um) / 1000
    has_planes = axes and all(positions) and len(set(map(str, positions))) == len(frames)
    if not has_planes or geometry.spacing[2] != stated.spacing[2]:
        offsets = np.arange(len(frames)) if layout.offsets is None else layout.offsets
        if (np.diff(offsets) == 0).any():
            raise InputError("a DICOM Segmentation cannot hold repeated B-scans; go without one")
        heights_mm = -step_mm * offsets[np.argsort(layout.order)]
        positions = [[0, 0, round(height, 6)] for height in heights_mm]
        axes, reference = [1, 0, 0, 0, 1, 0], None
    measures = _item(
        PixelSpacing=[round(axial_um / 1000, 9), round(lateral_um / 1000, 9)],
        SliceThickness=round(step_mm, 6),
    )
    shared = _item(
        PixelMeasuresSequence=[measures],
        PlaneOrientationSequence=[_item(ImageOrientationPatient=axes)],
    )
    placed = deepcopy(frames[0].dataset)
    placed.FrameOfReferenceUID = reference or generate_uid()
    placed.NumberOfFrames = len(frames)
    placed.SharedFunctionalGroupsSequence = [shared]
    placed.PerFrameFunctionalGroupsSequence = [
        _item(PlanePositionSequence=[_item(ImagePositionPatient=position)])
        for position in positions
    ]
    return placed


def _refer_to_sources(
    dataset: Dataset, headers: Sequence[Dataset], frames: Sequence[Frame]
) -> None:
    """Point the references at the files and frames that the one placed image stood for."""
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        # highdicom shares these items between segments.
        groups.DerivationImageSequence = [deepcopy(groups.DerivationImageSequence[0])]
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        frame = frames[reference.get("ReferencedFrameNumber", 1) - 1]
        reference.ReferencedSOPInstanceUID = frame.dataset.SOPInstanceUID
        if "ReferencedFrameNumber" in reference:
            reference.ReferencedFrameNumber = frame.number + 1
    instances = [
        _item(ReferencedSOPClassUID=h.SOPClassUID, ReferencedSOPInstanceUID=h.SOPInstanceUID)
        for h in headers
    ]
    dataset.SourceImageSequence = instances
    dataset.ReferencedSeriesSequence[0].ReferencedInstanceSequence = instances


def _item(**attributes: object) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item
