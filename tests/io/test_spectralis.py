import datetime
import struct

import numpy as np
import pytest

from monai_ext.io.discovery import discover, find_scans
from monai_ext.io.readers import read_stored
from monai_ext.io.readers.spectralis_e2e import register_labels
from monai_ext.io.reading import read_scan
from tests.io.oct_files import WRITERS, codes, refusal
from tests.io.sample import FUNDUS, SPACING_UM, device_rows, raster_lines, retina, star_lines
from tests.io.spectralis_files import e2e_series, record, write_e2e, write_vol, write_xml

IMAGE, OTHER = retina(), retina((40, 56, 3), seed=1)
LINE = IMAGE[..., :1]


@pytest.mark.parametrize("name", ["a.vol", "a.e2e", "a.xml", "a.fda", "a.fds"])
def test_the_devices_boundaries_fundus_and_date_come_with_the_scan(tmp_path, name):
    (source,) = find_scans([WRITERS[name](tmp_path / name, IMAGE)])
    scan, examination = read_scan(source), read_stored(source).examination
    np.testing.assert_equal(scan.device_rows, device_rows(IMAGE.shape))
    assert np.array_equal(scan.fundus.pixels, FUNDUS)
    rising = scan.fundus.lines[-1, 0, 1] < scan.fundus.lines[0, 0, 1]
    assert scan.geometry.first_bscan == ("inferior" if rising else "superior")
    assert examination.date == datetime.date(2020, 1, 1)
    assert examination.patient_id.endswith("7")


def test_lines_lie_on_the_fundus_in_its_pixels(tmp_path):
    for path in write_vol(tmp_path / "a.vol", IMAGE), write_xml(tmp_path / "a.xml", (IMAGE, "R")):
        assert np.allclose(read_scan(path).fundus.lines[0], [[4, 24], [7.072, 24]])
    path = write_e2e(tmp_path / "a.e2e", e2e_series(LINE, "R", [(-15, 0, 7.5, 7.5)]))
    assert np.allclose(read_scan(path).fundus.lines[0], [[0, 12], [24, 18]])


def test_invalid_pixels_are_black(tmp_path):
    expected, invalid = IMAGE.copy(), np.s_[:9, :7]
    expected[invalid] = 0
    for path in (
        write_vol(tmp_path / "a.vol", IMAGE, invalid=invalid),
        write_e2e(tmp_path / "a.e2e", e2e_series(IMAGE, "R", invalid=invalid)),
    ):
        assert np.array_equal(read_scan(path).image, expected)


@pytest.mark.parametrize(
    ("depth", "code", "lines", "pattern"),
    [
        (1, 1, raster_lines, "line"),
        (1, 2, raster_lines, "circle"),
        (5, 5, star_lines, "radial"),
        (5, 0, star_lines, "radial"),
    ],
)
def test_other_patterns_are_read_without_a_bscan_distance(tmp_path, depth, code, lines, pattern):
    scan = read_scan(write_vol(tmp_path / "a.vol", IMAGE[..., :depth], lines(depth), pattern=code))
    assert np.array_equal(scan.image, IMAGE[..., :depth])
    assert (scan.geometry.pattern, scan.geometry.spacing) == (pattern, (4, 12, None))


def test_a_vertical_raster_has_no_superior_end(tmp_path):
    lines = [(y0, x0, y1, x1) for x0, y0, x1, y1 in raster_lines(5)]
    scan = read_scan(write_vol(tmp_path / "a.vol", IMAGE, lines, side=b""))
    assert (scan.geometry.spacing, codes(scan)) == (SPACING_UM, {"raster_rotated"})
    assert (scan.geometry.first_bscan, scan.geometry.eye) == (None, None)


def test_the_devices_boundaries_follow_reordered_bscans(tmp_path):
    order = [2, 0, 4, 1, 3]
    lines = [raster_lines(5)[-1 - place] for place in order]
    scan = read_scan(write_vol(tmp_path / "a.vol", IMAGE, lines))
    assert np.array_equal(scan.image[..., order], IMAGE)
    assert np.array_equal(scan.device_rows["BM"][:, order], device_rows(IMAGE.shape)["BM"])


def test_a_vol_whose_main_header_misstates_the_bscans_headers(tmp_path):
    path = write_vol(tmp_path / "a.vol", IMAGE, stated_size=61440)
    assert np.array_equal(read_scan(path).image, IMAGE)


def test_every_e2e_series_is_a_scan_with_its_own_eye(tmp_path):
    by_side_record = e2e_series(OTHER, None, extra=[(-1, 11, record(27, (14, "s", b"L")))])
    path = write_e2e(tmp_path / "a.e2e", (IMAGE, "R"), (None, "R"), by_side_record, (IMAGE, None))
    sources = find_scans([path])
    scans = [read_scan(source) for source in sources]
    assert [source.name for source in sources] == ["a_1", "a_3", "a_4"]
    assert [scan.geometry.eye for scan in scans] == ["R", "L", None]
    assert np.array_equal(scans[1].image, OTHER)
    assert "holds 3 scans" in refusal(path)
    assert "no B-scans" in refusal(write_e2e(path, (None, "R")))


def test_an_e2e_raster_is_told_by_its_lines_and_has_a_nominal_spacing(tmp_path):
    scan = read_scan(write_e2e(tmp_path / "a.e2e", (IMAGE, "R")))
    assert (scan.geometry.pattern, codes(scan)) == ("raster", {"spacing_nominal"})
    assert not codes(read_scan(tmp_path / "a.e2e", spacing_um=SPACING_UM))
    star, circle = [np.subtract(line, 4) for line in star_lines(5)], (-6, 0, -6, 0, 0, 0)
    for lines, pattern in (star, "radial"), ([*star[:4], circle], "mixed"):
        scan = read_scan(write_e2e(tmp_path / "a.e2e", e2e_series(IMAGE, "R", lines)))
        assert (scan.geometry.pattern, scan.geometry.spacing.bscan_um) == (pattern, None)


@pytest.mark.parametrize(
    ("focus", "line", "cornea_mm", "length_mm"),
    [
        (-1.77, (-15, 0, 15, 0), 7.7, 9.078),  # The headers of two real `.vol` files.
        (-11.79, (-9, 1, -9, 1, -3, 1), 7.7, 13.740),
        (0, (0, 10, 0, -10), 9.0, 6.476),
    ],
)
def test_e2e_lengths_follow_the_focus_and_the_cornea(tmp_path, focus, line, cornea_mm, length_mm):
    settings = (0, 39, record(497, (457, "d", cornea_mm)))
    path = write_e2e(tmp_path / "a.e2e", e2e_series(LINE, "R", [line], focus, extra=[settings]))
    assert read_scan(path).geometry.spacing.lateral_um * 0.064 == pytest.approx(length_mm, abs=2e-3)


def test_e2e_registration_moves_the_pixels_and_the_devices_boundaries_alike(tmp_path):
    shifted = read_scan(
        write_e2e(tmp_path / "a.e2e", e2e_series(IMAGE, "R", registration=(5, 0, 3)))
    )
    assert np.array_equal(shifted.image[:-3, :-5], IMAGE[3:, 5:])
    assert not shifted.image[-3:].any()
    assert np.array_equal(register_labels(*find_scans([tmp_path]), IMAGE), shifted.image)
    assert np.array_equal(shifted.device_rows["BM"][:-5], device_rows(IMAGE.shape)["BM"][5:] - 3)
    # The band falls by 0.06 rows an A-scan, which this shear undoes.
    level = read_scan(
        write_e2e(tmp_path / "a.e2e", e2e_series(IMAGE, "R", registration=(0, 0.06, 0)))
    )
    assert np.ptp(level.device_rows["BM"][:, 0]) <= 1
    assert np.ptp((level.image[5:, :, 0] > 80).argmax(axis=0)) <= 1


def test_a_wrapped_e2e(tmp_path):
    wrapper = b"E2EMultipleVolumeFile".ljust(64, b"\0")
    path = write_e2e(tmp_path / "a.e2e", (IMAGE, "R"), wrapper=wrapper)
    assert np.array_equal(read_scan(path).image, IMAGE)


@pytest.mark.parametrize("astray", [7, 200, -20, 2**32 - 1])
def test_a_bad_index_entry_costs_only_its_own_bscan(tmp_path, astray):
    path = write_e2e(tmp_path / "a.e2e", (IMAGE, "R"))
    content = bytearray(path.read_bytes())
    entry = content.index(struct.pack("<2i2HI", 501, 4, 1, 0, 2**30)) - 24
    struct.pack_into("<I", content, entry + 4, astray if astray > 0 else len(content) + astray)
    path.write_bytes(content)
    scan = read_scan(path)
    assert np.array_equal(scan.image, IMAGE[..., [0, 1, 3, 4]])
    assert scan.geometry.bscan_positions_um == pytest.approx((0, 120, 360, 480), rel=1e-3)
    assert {"series_incomplete", "bscans_missing"} < codes(scan)


def test_an_e2e_may_lack_its_last_records_but_no_pixels(tmp_path):
    records = e2e_series(LINE, "R")
    path = write_e2e(tmp_path / "a.e2e", [*records, (-1, 62, bytes(32))])
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"MDbData")])
    assert np.array_equal(read_scan(path).image, LINE)
    path.write_bytes(content[: content.index(b"MDbData", content.index(b"\x14\x27\0\0", 850))])
    assert "cut short" in refusal(path)


def test_an_e2e_index_that_loops_is_refused(tmp_path):
    content = bytearray(write_e2e(tmp_path / "a.e2e", (IMAGE, "R")).read_bytes())
    content[88 + 44 : 88 + 48] = content[76:80]
    (tmp_path / "a.e2e").write_bytes(content)
    assert "index is damaged" in refusal(tmp_path / "a.e2e")


def test_an_xml_export_is_its_series_and_not_a_heap_of_images(tmp_path):
    write_xml(tmp_path / "a.xml", (IMAGE, "L"), (OTHER, ""))
    first, second = find_scans([tmp_path])
    assert (first.name, len(first.files)) == ("a_1", 6)
    assert (read_scan(first).geometry.eye, read_scan(second).geometry.eye) == ("L", None)
    assert np.array_equal(read_scan(second).image, OTHER)
    first.files[2].unlink()
    assert first.files[2].name in refusal(first)


def test_an_xml_export_takes_its_folders_name_and_needs_no_localiser(tmp_path):
    path = write_xml(tmp_path / "90F37C40.xml", (IMAGE, ""))
    path.write_bytes(path.read_bytes().replace(b"<Series>", b"<Series><Laterality>L</Laterality>"))
    (source,), (localiser,) = discover([tmp_path])
    localiser.path.unlink()
    scan = read_scan(source)
    assert (source.name, scan.geometry.eye, scan.fundus) == (tmp_path.name, "L", None)
    (tmp_path / "90F37D00.xml").write_bytes(path.read_bytes())
    assert [source.name for source in find_scans([tmp_path])] == ["90F37C40", "90F37D00"]


def test_the_rounding_of_an_xml_export_is_undone(tmp_path):
    image, lateral_mm, step_mm = retina((48, 512, 31)), 0.005654, 0.00565
    lines = [(1, 6 - n * step_mm, 1 + 512 * lateral_mm, 6 - n * step_mm) for n in range(31)]
    path = write_xml(tmp_path / "a.xml", (image, "R"), scales=(lateral_mm, 0.00387), lines=lines)
    geometry = read_scan(path).geometry
    assert geometry.spacing == pytest.approx((3.872, 5.654, 5.65), abs=0.01)
    assert not geometry.flags


def test_an_xml_circle(tmp_path):
    scan = read_scan(write_xml(tmp_path / "a.xml", (LINE, "R"), end="Center"))
    assert (scan.geometry.pattern, scan.geometry.spacing) == ("circle", (4, 12, None))


@pytest.mark.parametrize(("pattern", "lateral_um"), [("line", 11.82), ("circle", 17.89)])
def test_real_files_match_eyepy(real_data, pattern, lateral_um):
    from eyepy.core.utils import from_vol_intensity
    from eyepy.io.he.vol_reader import HeVolReader

    path = real_data / f"native/spectralis_{pattern}.vol"
    scan, theirs = read_scan(path), HeVolReader(path)
    assert (scan.geometry.pattern, scan.geometry.eye) == (pattern, "R")
    assert scan.geometry.spacing[:2] == pytest.approx((3.87, lateral_um), abs=0.01)
    picture = from_vol_intensity(theirs.parsed_file.bscans[0].data.copy())
    assert np.abs(scan.image[..., 0].astype(int) - picture).max() <= 1
    np.testing.assert_equal(scan.device_rows["ILM"][:, 0], theirs.layers[0, 0])
