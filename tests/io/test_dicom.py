from datetime import date
from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid

from monai_ext.io.discovery import discover, find_scans
from monai_ext.io.readers import read_stored
from monai_ext.io.reading import read_scan
from tests.io import oct_files as files
from tests.io.oct_files import SPACING_UM, codes, item, planes, refusal, retina, write_dicom

IMAGE = retina()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.dcm"


@pytest.mark.parametrize(("direction", "first"), [(1, "superior"), (-1, "inferior")])
def test_frames_keep_their_order_and_say_which_end_is_first(path, direction, first):
    scan = read_scan(write_dicom(path, IMAGE, planes(range(5)[::direction])))
    assert np.array_equal(scan.image, IMAGE)
    assert (scan.geometry.spacing, scan.geometry.first_bscan) == (SPACING_UM, first)
    assert (scan.geometry.bscan_positions_um, codes(scan)) == (None, set())


def test_shuffled_frames_are_ordered_by_position(path):
    order = [3, 0, 4, 1, 2]
    scan = read_scan(write_dicom(path, IMAGE[..., order], planes(order)))
    assert np.array_equal(scan.image, IMAGE)
    assert (scan.geometry.spacing, codes(scan)) == (SPACING_UM, {"bscans_reordered"})


@pytest.mark.parametrize(
    ("offsets", "flag"),
    [([0, 1, 3, 4, 5], "bscans_missing"), ([0, 1, 2, 2.5, 4], "bscans_uneven")],
)
def test_gaps_are_flagged_and_keep_their_positions(path, offsets, flag):
    scan = read_scan(write_dicom(path, IMAGE, planes(offsets)))
    assert scan.geometry.bscan_positions_um == pytest.approx(np.multiply(offsets, 120))
    assert codes(scan) == {flag}


def test_without_planes_the_lines_on_the_localiser_give_the_distance(path):
    frames = files.localiser_lines(files.raster_lines(5))
    scan = read_scan(write_dicom(path, IMAGE, frames, measures={"SliceThickness": 0.02}))
    assert scan.geometry.spacing == pytest.approx(SPACING_UM, rel=1e-4)
    assert (scan.geometry.first_bscan, codes(scan)) == ("inferior", set())


@pytest.mark.parametrize("frames", [None, planes([0] * 5)])
@pytest.mark.parametrize(
    ("measures", "bscan_um"),
    [
        ({"SpacingBetweenSlices": 0.12, "SliceThickness": 0.02}, 120),
        ({"SliceThickness": 0.02}, 20),
        ({}, None),
    ],
)
def test_without_positions_a_stated_distance_is_flagged(path, frames, measures, bscan_um):
    scan = read_scan(write_dicom(path, IMAGE, frames, measures))
    assert np.array_equal(scan.image, IMAGE)
    assert (scan.geometry.spacing, scan.geometry.first_bscan) == ((4, 12, bscan_um), None)
    assert codes(scan) == ({"spacing_without_positions"} if bscan_um else set())


def test_spacing_and_eye_may_be_stated_per_frame(path):
    frames = planes(range(5))
    for frame in frames:
        frame.PixelMeasuresSequence = [item(PixelSpacing=[0.004, 0.012])]
        frame.FrameAnatomySequence = [item(FrameLaterality="L")]
    write_dicom(path, IMAGE, frames, SharedFunctionalGroupsSequence=None, ImageLaterality=None)
    geometry = read_scan(path).geometry
    assert (geometry.spacing, geometry.eye) == (SPACING_UM, "L")
    assert read_scan(write_dicom(path, IMAGE, frames, ImageLaterality="R")).geometry.eye is None


@pytest.mark.parametrize("side", [None, "", "B"])
def test_an_unknown_eye_stays_unknown(path, side):
    assert read_scan(write_dicom(path, IMAGE, ImageLaterality=side)).geometry.eye is None


@pytest.mark.parametrize(
    ("stated", "spacing", "flag"),
    [
        ([0.012, 0.004], (None, None, 120), "spacing_swapped"),
        ([1, 1], (None, None, 120), "spacing_implausible"),
        ([4, 12], (4, 12, None), "spacing_in_micrometres"),
    ],
)
def test_doubtful_pixel_spacing(path, stated, spacing, flag):
    scan = read_scan(write_dicom(path, IMAGE, measures={"PixelSpacing": stated}))
    assert scan.geometry.spacing == spacing
    assert flag in codes(scan)


def test_stars_and_circles_are_not_rasters(path):
    turned = [planes([0], (round(np.cos(a), 6), 0, round(np.sin(a), 6), 0, 1, 0)) for a in range(5)]
    for frames, pattern in [
        (files.localiser_lines(files.star_lines(5)), "radial"),
        ([frame for (frame,) in turned], "radial"),
        (files.localiser_lines(files.raster_lines(5), "NONLINEAR"), "circle"),
    ]:
        geometry = read_scan(write_dicom(path, IMAGE, frames, {"SliceThickness": 0.1})).geometry
        assert (geometry.pattern, geometry.spacing.bscan_um) == (pattern, None)


def test_a_mirrored_raster_is_flagged(path):
    scan = read_scan(write_dicom(path, IMAGE, planes(range(5), axes=(-1, 0, 0, 0, 1, 0))))
    assert (scan.geometry.fundus_aligned, codes(scan)) == (False, {"raster_rotated"})


@pytest.mark.parametrize("placed", [True, False])
def test_a_series_of_single_frames_is_one_scan_with_its_gaps(tmp_path, placed):
    options = {"placed": placed, "measures": {"SpacingBetweenSlices": 0.12}}
    folder = files.write_dicom_series(tmp_path / "eye", IMAGE, [0, 1, 2, 4, 5], **options)
    photo = uid.OphthalmicPhotography8BitImageStorage
    write_dicom(folder / "slo.dcm", IMAGE[..., :1], SOPClassUID=photo, Modality="OP")
    write_dicom(folder / "scout.dcm", IMAGE[..., :1], ImageType=["ORIGINAL", "LOCALIZER"])
    (source,) = find_scans([folder])
    scan = read_scan(source)
    assert source.name == "eye"
    assert np.array_equal(scan.image, IMAGE)
    assert scan.geometry.bscan_positions_um == pytest.approx([0, 120, 240, 480, 600])
    assert "not Ophthalmic Tomography" in refusal(folder / "slo.dcm")


def test_positions_order_a_series_without_instance_numbers(tmp_path):
    files.write_dicom_series(tmp_path, IMAGE, InstanceNumber=None)
    assert np.array_equal(read_scan(tmp_path).image, IMAGE)


def test_each_series_of_a_folder_keeps_its_own_eye(tmp_path):
    left = retina(seed=1)
    files.write_dicom_series(tmp_path, IMAGE, prefix="A")
    files.write_dicom_series(tmp_path, left, prefix="B", ImageLaterality="L")
    write_dicom(tmp_path / "C", IMAGE)
    scans = [read_scan(source) for source in find_scans([tmp_path])]
    assert [scan.geometry.eye for scan in scans] == ["R", "L", "R"]
    assert np.array_equal(scans[1].image, left)


def test_a_concatenation_is_one_scan(tmp_path):
    for name, number, part in (("b.dcm", 1, [0, 1, 2]), ("a.dcm", 2, [3, 4])):
        options = {"ConcatenationUID": "1.2.9", "InConcatenationNumber": number}
        write_dicom(tmp_path / name, IMAGE[..., part], planes(part), **options)
    assert np.array_equal(read_scan(tmp_path).image, IMAGE)


def test_a_frame_cut_short_fails_its_series_by_name(tmp_path):
    files.write_dicom_series(tmp_path, IMAGE)
    (tmp_path / "IM3").write_bytes((tmp_path / "IM3").read_bytes()[:-100])
    assert "IM3" in refusal(tmp_path)


def test_run_length_lossless_16_bit_and_headerless_files(path):
    dataset = pydicom.dcmread(write_dicom(path, IMAGE))
    bare = pydicom.Dataset(dict(dataset))
    bare.save_as(path, implicit_vr=True)
    assert np.array_equal(read_scan(path).image, IMAGE)
    dataset.compress(uid.RLELossless)
    dataset.save_as(path)
    assert np.array_equal(read_scan(path).image, IMAGE)
    write_dicom(path, IMAGE.astype(np.uint16) * 257, encode=files.JPEG_LOSSLESS)
    assert np.array_equal(read_scan(path).image, IMAGE)


def test_jpeg_2000_gives_what_pydicom_gives_and_keeps_to_the_headers_size(path):
    syntax, encode = files.JPEG_2000
    twelve_bits = partial(imagecodecs.jpeg2k_encode, codecformat="j2k", bitspersample=12)
    write_dicom(path, IMAGE.astype(np.uint16) * 16, encode=(syntax, twelve_bits), BitsStored=12)
    (source,) = find_scans([path])
    assert np.array_equal(read_stored(source).bscans, pydicom.dcmread(path).pixel_array)
    write_dicom(path, IMAGE, encode=(syntax, lambda bscan: encode(bscan.repeat(2, axis=0))))
    assert "cannot be decoded" in refusal(path)


def test_scrambled_zeiss_pixels_name_the_export_that_is_needed(path):
    syntax, encode = files.JPEG_2000
    scrambled = (syntax, lambda bscan: bytes(encode(bscan))[::-1])
    write_dicom(path, IMAGE, encode=scrambled, Manufacturer="Carl Zeiss Meditec")
    assert "export the cube as .img" in refusal(path)
    write_dicom(path, IMAGE, SOPClassUID=uid.RawDataStorage, Manufacturer="Carl Zeiss Meditec")
    assert "export the cube as .img" in refusal(path.parent)


def test_a_codec_that_yields_zeros_or_is_missing_is_named(path):
    assert "zeros" in refusal(write_dicom(path, IMAGE * 0, encode=files.JPEG_2000))
    message = refusal(write_dicom(path, IMAGE, encode=(uid.MPEG2MPML, bytes)))
    assert "MPEG2" in message
    assert "export it uncompressed" in message


def counted(step_mm):
    """Positions as OCT-Converter writes them for every device."""
    return planes(np.arange(5) * -step_mm / files.BSCAN_MM)


@pytest.mark.parametrize(
    ("stated_mm", "spacing"),
    [
        ((0.00387, 0.01, 0.05), (3.87, None, None)),
        ((0.002, 0.002, 0.004), (None, None, None)),
        ((0.02, 0.02, 0.2), (None, None, None)),
        ((0.0026, 0.0117, 0.047), (2.6, 11.7, 47)),
    ],
)
def test_a_converters_placeholders_are_not_believed(path, stated_mm, spacing):
    *pixel_mm, step_mm = stated_mm
    measures = {"PixelSpacing": pixel_mm, "SliceThickness": step_mm}
    write_dicom(path, IMAGE, counted(step_mm), measures, ImageType=["DERIVED", "SECONDARY"])
    scan = read_scan(path)
    assert (scan.geometry.spacing, scan.geometry.first_bscan) == (spacing, None)
    assert ("spacing_placeholder" in codes(scan)) == (None in spacing)


def test_a_converters_fundus_picture_is_passed_over(path):
    write_dicom(path, IMAGE[..., :1], Modality="OP")
    scans, ((passed_over, reason),) = discover([path.parent], allow_empty=True)
    assert (scans, passed_over) == ([], path)
    assert "fundus" in reason


def with_lines(frames, lines_mm):
    for frame, line in zip(frames, files.localiser_lines(lines_mm), strict=True):
        frame.update(line)
    return frames


UPWARDS = np.array(files.raster_lines(5))


@pytest.mark.parametrize(
    ("lines_mm", "expected", "flags"),
    [
        (UPWARDS[::-1], ("superior", True, 120), set()),
        (UPWARDS, (None, True, 120), {"sides_conflict"}),
        (
            UPWARDS[::-1, [2, 3, 0, 1]],
            ("superior", False, 120),
            {"sides_conflict", "raster_rotated"},
        ),
        (UPWARDS[::-1] * [1, 2, 1, 2], ("superior", True, None), {"spacing_conflict"}),
    ],
)
def test_what_positions_and_localiser_disagree_on_is_unknown(path, lines_mm, expected, flags):
    scan = read_scan(write_dicom(path, IMAGE, with_lines(planes(range(5)), lines_mm)))
    geometry = scan.geometry
    assert (geometry.first_bscan, geometry.fundus_aligned, geometry.spacing.bscan_um) == expected
    assert codes(scan) == flags


def test_the_localiser_places_a_converted_file(path):
    frames = with_lines(counted(0.05), UPWARDS[::-1])
    geometry = read_scan(write_dicom(path, IMAGE, frames, ImageType=["DERIVED"])).geometry
    assert (geometry.first_bscan, geometry.spacing.bscan_um) == ("superior", pytest.approx(120))


@pytest.mark.parametrize(("step", "missing"), [(3.55, []), (4.5, [40]), (1.4, []), (0.8, [])])
def test_lines_in_whole_localiser_pixels_are_evenly_spaced(path, step, missing):
    rows = np.rint(100.3 + step * np.delete(np.arange(128), missing))
    location = ({"ReferenceCoordinates": [row, 100.0, row, 164.0]} for row in rows.tolist())
    frames = [item(OphthalmicFrameLocationSequence=[item(**line)]) for line in location]
    scan = read_scan(write_dicom(path, retina((48, 64, len(rows))), frames))
    assert scan.geometry.spacing.bscan_um == pytest.approx(12 * step, rel=0.002)
    assert codes(scan) == ({"bscans_missing"} if missing else set())


def test_spokes_with_circles_grids_and_repeats_are_not_rasters(path):
    spokes = files.localiser_lines(files.star_lines(3))
    circles = files.localiser_lines(files.raster_lines(2), "NONLINEAR")
    for frames, options, pattern in [
        (spokes + circles, {}, "mixed"),
        ("planes", {"ScanPatternTypeCodeSequence": [item(CodeValue="128288")]}, "mixed"),
        (planes([0, 0, 1, 1, 2]), {}, "repeated"),
    ]:
        scan = read_scan(write_dicom(path, IMAGE, frames, **options), spacing_um=SPACING_UM)
        assert (scan.geometry.pattern, scan.geometry.spacing.bscan_um) == (pattern, None)


@pytest.mark.parametrize(
    ("stated", "is_disc"),
    [
        ({"AnatomicRegionSequence": [item(CodeValue="81016008")]}, True),
        ({"SeriesDescription": "Optic Disc Cube 200x200"}, True),
        ({"ProtocolName": "ONH_RC"}, True),
        ({"SeriesDescription": "Wide: macula and disc"}, False),
        ({"SeriesDescription": "Disciform scar"}, False),
    ],
)
def test_a_header_that_names_the_disc(path, stated, is_disc):
    assert ("optic_disc_scan" in codes(read_scan(write_dicom(path, IMAGE, **stated)))) == is_disc


def test_a_header_that_names_the_cornea(path):
    write_dicom(path, IMAGE, AnatomicRegionSequence=[item(CodeValue="28726007")])
    assert "front of the eye" in refusal(path)


def test_the_patient_and_the_date_are_known_but_never_shown(path):
    first, later, other = (
        read_scan(write_dicom(path, IMAGE, PatientID=patient, StudyDate=day))
        for patient, day in [("ID77", "20000101"), ("ID77", "20000201"), ("ID78", "")]
    )
    assert later.examination.date == date(2000, 2, 1)
    assert later.examination.is_same_patient(first.examination)
    assert other.examination.is_same_patient(first.examination) is False
    assert not any(secret in repr(first) for secret in ("ID77", "Müller", "2000, 1"))
