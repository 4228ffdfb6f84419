import numpy as np
import pytest

from monai_ext.io.discovery import discover, find_scans
from monai_ext.io.reading import read_scan
from tests.io.oct_files import codes, refusal
from tests.io.sample import bscans_of, retina


def exported(folder, protocol, ending="cube_z", size=None):
    path = folder / f"POS_{protocol}_1-2-2020_9-5-1_OS_sn7_{ending}.IMG"
    with path.open("wb") as file:
        file.truncate(size or 0)
    return path


def test_a_cube_is_turned_upright_and_described_by_its_name(tmp_path):
    image, path = retina((1024, 20, 4)), exported(tmp_path, "Macular Cube 20x4")
    bscans_of(image)[::-1, ::-1, ::-1].tofile(path)
    scan = read_scan(path)
    assert np.array_equal(scan.image, image)
    assert scan.geometry.spacing == (1.9531, None, 1500)  # 300 µm between A-scans is implausible.
    assert (scan.geometry.eye, scan.geometry.spacing_origin) == ("L", "nominal")
    path.write_bytes(path.read_bytes()[:-1])
    assert "20×4 scan has 81920" in refusal(path)


def test_a_renamed_cube_is_known_by_its_size_and_has_no_eye(tmp_path):
    with (tmp_path / "goods.img").open("wb") as file:
        file.truncate(200 * 200 * 1024)
    scan = read_scan(tmp_path / "goods.img")
    assert scan.image.shape == (1024, 200, 200)
    assert (scan.geometry.spacing[1:], scan.geometry.eye) == ((30, 30), None)


@pytest.mark.parametrize(
    ("protocol", "width", "count"),
    [("HD 5 Line Raster", 1024, 5), ("5 Line Raster", 4096, 5), ("HD 1 Line 100x", 1024, 1)],
)
def test_each_line_is_a_scan_whose_length_is_not_invented(tmp_path, protocol, width, count):
    sources = find_scans([exported(tmp_path, protocol, "lineEnhanced", 1024 * width * count)])
    scan = read_scan(sources[-1])
    assert (len(sources), scan.image.shape) == (count, (1024, width, 1))
    assert (scan.geometry.spacing, codes(scan)) == ((1.9531, None, None), {"spacing_incomplete"})
    assert (scan.geometry.pattern, scan.geometry.eye) == ("line", "L")


def test_an_angiography_is_its_structural_cube(tmp_path):
    for ending in "cube_z", "FlowCube_z", "hidef":
        exported(tmp_path, "ONH Angiography 4.5x4.5 mm", ending, 1024 * 45 * 45)
    (source,), passed_over = discover([tmp_path])
    geometry = read_scan(source).geometry
    assert (geometry.spacing[1:], geometry.region, len(passed_over)) == ((100, 100), "disc", 2)


def test_the_front_of_the_eye_is_refused(tmp_path):
    path = exported(tmp_path, "Anterior Segment Cube 32x4", size=1024 * 32 * 4)
    assert "front of the eye" in refusal(path)
