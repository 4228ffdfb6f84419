import numpy as np
import pytest

from monai_ext.io.discovery import find_scans
from monai_ext.io.reading import read_scan
from tests.io import oct_files as files
from tests.io.oct_files import SPACING_UM, codes, refusal, retina, write_e2e, write_vol, write_xml

IMAGE, OTHER = retina(), retina((40, 56, 3), seed=1)


def test_invalid_pixels_are_black(tmp_path):
    expected = IMAGE.copy()
    expected[:9, :7] = 0
    for path in (
        write_vol(tmp_path / "a.vol", IMAGE, invalid=np.s_[:9, :7]),
        write_e2e(tmp_path / "a.e2e", (expected, b"R")),
    ):
        scan = read_scan(path)
        assert np.array_equal(scan.image, expected)
        assert scan.geometry.first_bscan == "inferior"


@pytest.mark.parametrize(
    ("depth", "code", "lines", "pattern"),
    [
        (1, 1, files.raster_lines, "line"),
        (1, 2, files.raster_lines, "circle"),
        (5, 5, files.star_lines, "radial"),
        (5, 0, files.star_lines, "radial"),
    ],
)
def test_other_patterns_are_read_without_a_bscan_distance(tmp_path, depth, code, lines, pattern):
    scan = read_scan(write_vol(tmp_path / "a.vol", IMAGE[..., :depth], lines(depth), pattern=code))
    assert np.array_equal(scan.image, IMAGE[..., :depth])
    assert (scan.geometry.pattern, scan.geometry.spacing) == (pattern, (4, 12, None))


def test_a_vertical_raster_has_no_superior_end(tmp_path):
    lines = [(y0, x0, y1, x1) for x0, y0, x1, y1 in files.raster_lines(5)]
    scan = read_scan(write_vol(tmp_path / "a.vol", IMAGE, lines, side=b""))
    assert (scan.geometry.spacing, codes(scan)) == (SPACING_UM, {"raster_rotated"})
    assert (scan.geometry.first_bscan, scan.geometry.eye) == (None, None)


def test_every_e2e_series_is_a_scan_with_its_own_eye(tmp_path):
    path = write_e2e(tmp_path / "a.e2e", (IMAGE, b"R"), (None, b"R"), (OTHER, b"L"), (IMAGE, None))
    sources = find_scans([path])
    scans = [read_scan(source) for source in sources]
    assert [source.name for source in sources] == ["a_1", "a_3", "a_4"]
    assert [scan.geometry.eye for scan in scans] == ["R", "L", None]
    assert np.array_equal(scans[1].image, OTHER)
    assert "holds 3 scans" in refusal(path)


def test_e2e_says_how_to_supply_the_spacing_that_it_lacks(tmp_path):
    path = write_e2e(tmp_path / "a.e2e", (IMAGE, b"R"))
    (flag,) = read_scan(path).geometry.flags
    assert "--spacing-um" in str(flag)
    assert not read_scan(path, spacing_um=SPACING_UM).geometry.flags


def test_an_xml_export_is_its_series_and_not_a_heap_of_images(tmp_path):
    write_xml(tmp_path / "a.xml", (IMAGE, "L"), (OTHER, ""))
    first, second = find_scans([tmp_path])
    assert len(first.files) == 6
    assert (read_scan(first).geometry.eye, read_scan(second).geometry.eye) == ("L", None)
    assert np.array_equal(read_scan(second).image, OTHER)
    first.files[2].unlink()
    assert first.files[2].name in refusal(first)


def test_an_xml_circle(tmp_path):
    path = write_xml(tmp_path / "a.xml", (IMAGE[..., :1], "R"), end="Center")
    assert read_scan(path).geometry.pattern == "circle"


@pytest.mark.parametrize(("pattern", "lateral_um"), [("line", 11.82), ("circle", 17.89)])
def test_real_files_match_eyepy(real_data, pattern, lateral_um):
    from eyepy.io.he.vol_reader import HeVolReader

    path = real_data / f"native/spectralis_{pattern}.vol"
    scan, linear = read_scan(path), HeVolReader(path).parsed_file.bscans[0].data
    assert (scan.geometry.pattern, scan.geometry.eye) == (pattern, "R")
    assert scan.geometry.spacing[:2] == pytest.approx((3.87, lateral_um), abs=0.01)
    assert np.abs(scan.image[..., 0] - 255 * linear**0.25).max() <= 0.51
