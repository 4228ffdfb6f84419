import highdicom
import numpy as np
import pydicom
import pytest

from monai_ext.errors import InputError
from monai_ext.io.dicom_seg import write_dicom_segmentation
from monai_ext.io.discovery import find_scans
from monai_ext.io.reading import read_scan
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Segmentation
from tests.io import oct_files as files
from tests.io.oct_files import planes, retina, write_dicom

IMAGE = retina((47, 63, 5))
SCHEME = LabelScheme(lesions={"IRF": (), "SRF": ()})
SHUFFLED = [3, 0, 4, 1, 2]
STATED = {"SpacingBetweenSlices": 0.12}
SOURCES = {
    "planes": lambda path: write_dicom(path, IMAGE),
    "reversed": lambda path: write_dicom(path, IMAGE, planes([4, 3, 2, 1, 0])),
    "shuffled": lambda path: write_dicom(path, IMAGE, planes(SHUFFLED)),
    "gap": lambda path: write_dicom(path, IMAGE, planes([0, 1, 3, 4, 5])),
    "lines": lambda path: write_dicom(path, IMAGE, files.localiser_lines(files.raster_lines(5))),
    "unplaced": lambda path: write_dicom(path, IMAGE, None, STATED, FrameOfReferenceUID=None),
    "single": lambda path: write_dicom(path, IMAGE[..., :1], None, NumberOfFrames=None),
    "series": lambda path: files.write_dicom_series(path, IMAGE),
    "unplaced series": lambda path: files.write_dicom_series(
        path, IMAGE, placed=False, measures=STATED
    ),
}


def lesions_in(image):
    """Labels that follow the speckle, so that they fit only their own B-scan, unflipped."""
    return (image > 150).astype(np.uint8) + (image > 230)


def write(tmp_path, source_path, label=lesions_in):
    (source,) = find_scans([source_path])
    segmentation = Segmentation(SCHEME, label(read_scan(source).image))
    write_dicom_segmentation(tmp_path / "seg.dcm", source, segmentation)
    return source, highdicom.seg.segread(tmp_path / "seg.dcm")


@pytest.mark.parametrize("kind", SOURCES)
def test_each_frame_lies_on_the_bscan_that_it_refers_to(tmp_path, kind):
    source, written = write(tmp_path, SOURCES[kind](tmp_path / "scan"))
    by_uid = {dataset.SOPInstanceUID: dataset for dataset in map(pydicom.dcmread, source.files)}
    frames = zip(written.PerFrameFunctionalGroupsSequence, written.pixel_array, strict=True)
    for groups, mask in frames:
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        bscans = by_uid[reference.ReferencedSOPInstanceUID].pixel_array.reshape(-1, 47, 63)
        bscan = bscans[reference.get("ReferencedFrameNumber", 1) - 1]
        label = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        assert np.array_equal(mask, lesions_in(bscan) == label)
    assert {uids[2] for uids in written.get_source_image_uids()} == set(by_uid)
    assert written.NumberOfFrames == (2 if kind == "single" else 10)
    assert [segment.SegmentLabel for segment in written.SegmentSequence] == ["IRF", "SRF"]
    assert (written.PatientName, written.StudyInstanceUID) == ("Müller^Test", "1.2.3")
    assert (written.FrameOfReferenceUID == "1.2.3.5") == (
        kind in ("planes", "reversed", "shuffled", "gap", "series")
    )


def test_the_volume_has_the_sources_place_and_spacing(tmp_path):
    _, written = write(tmp_path, write_dicom(tmp_path / "a.dcm", IMAGE))
    volume = written.get_volume(combine_segments=True)
    assert volume.spacing == pytest.approx((0.12, 0.004, 0.012))
    assert volume.position == pytest.approx((0, 0, 0))
    assert np.array_equal(volume.array, files.bscans_of(lesions_in(IMAGE)))


def test_a_dry_eye_has_empty_segments_and_the_file_is_no_scan(tmp_path):
    _, written = write(tmp_path, write_dicom(tmp_path / "a.dcm", IMAGE), np.zeros_like)
    assert not written.pixel_array.any()
    assert [source.name for source in find_scans([tmp_path])] == ["a"]


def test_it_needs_a_dicom_source_with_known_spacing(tmp_path):
    with pytest.raises(InputError, match="needs a DICOM scan"):
        write(tmp_path, files.write_nifti(tmp_path / "a.nii", IMAGE))
    with pytest.raises(InputError, match="of known spacing"):
        write(tmp_path, write_dicom(tmp_path / "a.dcm", IMAGE, None))
