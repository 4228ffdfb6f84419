"""Write lesions as a DICOM Segmentation of their source. It carries the source's identifiers."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import generate_uid

from monai_ext import __version__
from monai_ext.errors import InputError
from monai_ext.geometry import Geometry
from monai_ext.io.dicom import (
    Frame,
    describe_frames,
    list_frames,
    read_header,
    without_pydicom_messages,
)
from monai_ext.io.guards import naming_failures
from monai_ext.io.scan_lines import Layout
from monai_ext.io.source import ScanSource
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
PRIVATE_CODES = "99RETINASEG"
SERIES_NUMBER = 900


@without_pydicom_messages()
def write_dicom_segmentation(
    path: str | Path, source: ScanSource, segmentation: Segmentation
) -> None:
    """Write one binary segment per lesion class. Each frame refers to its frame of `source`."""
    import highdicom
    from pydicom.sr.codedict import codes
    from pydicom.sr.coding import Code

    with naming_failures(source.path):
        if source.format != "dicom" or not segmentation.scheme.lesions:
            raise InputError("a DICOM Segmentation needs a DICOM scan and a model with lesions")
        headers = [read_header(file) for file in source.files]
        frames = list_frames(headers)
        geometry, layout = describe_frames(frames)
        placed = _as_one_placed_image(frames, geometry, layout)
        algorithm = highdicom.AlgorithmIdentificationSequence(
            "retinaseg", codes.cid7162.ArtificialIntelligence, __version__
        )
        segments = [
            highdicom.seg.SegmentDescription(
                segment_number=label,
                segment_label=name,
                segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
                segmented_property_type=Code(name[:16], PRIVATE_CODES, name),
                algorithm_type="AUTOMATIC",
                algorithm_identification=algorithm,
                anatomic_regions=[codes.SCT.Retina],
            )
            for name, label in segmentation.scheme.lesion_labels.items()
        ]
        dataset = highdicom.seg.Segmentation(
            source_images=[placed],
            pixel_array=segmentation.lesions.transpose(2, 0, 1)[np.argsort(layout.order)],
            segmentation_type="BINARY",
            segment_descriptions=segments,
            series_instance_uid=generate_uid(),
            series_number=SERIES_NUMBER,
            sop_instance_uid=generate_uid(),
            instance_number=1,
            manufacturer="retinaseg",
            manufacturer_model_name="retinaseg",
            software_versions=__version__,
            device_serial_number="none",
            series_description="Retinal lesions (research use only)",
        )
    _refer_to_sources(dataset, headers, frames)
    dataset.save_as(path)


def _as_one_placed_image(frames: Sequence[Frame], geometry: Geometry, layout: Layout) -> Dataset:
    """Describe the source in the one form that highdicom takes: a single file with positions.

    Frames without planes of their own are stacked at their known distance in a new frame of
    reference, which ties them to no other image.
    """
    axial_um, lateral_um, bscan_um = geometry.spacing
    positions = [frame.get("PlanePositionSequence", "ImagePositionPatient") for frame in frames]
    axes = frames[0].get("PlaneOrientationSequence", "ImageOrientationPatient")
    reference = frames[0].dataset.get("FrameOfReferenceUID")
    if not (axial_um and lateral_um and (len(frames) == 1 or bscan_um)):
        raise InputError(
            "a DICOM Segmentation needs parallel B-scans whose spacing the file states; segment "
            "it without one"
        )
    step_mm = (bscan_um or lateral_um) / 1000
    if not (axes and all(positions) and len(set(map(str, positions))) == len(frames)):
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
    for keyword in MAY_BE_EMPTY:
        placed.setdefault(keyword, "")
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
