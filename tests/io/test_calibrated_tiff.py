import numpy as np
import pytest
import tifffile

from monai_ext.io.reading import read_scan
from tests.io.oct_files import SPACING_UM, bscans_of, refusal, retina

IMAGE = retina()
BSCANS = bscans_of(IMAGE)


def write_ome(path, pages, sizes, **more):
    metadata = {f"PhysicalSize{axis}": size for axis, size in zip("XYZ", sizes, strict=False)}
    tifffile.imwrite(
        path,
        pages,
        ome=True,
        photometric="minisblack",
        metadata={"axes": "ZYX", **metadata, **more},
    )
    return path


@pytest.mark.parametrize(("unit", "per_um"), [(None, 1), ("mm", 1e-3), ("nm", 1e3)])
def test_ome_sizes_are_read_in_their_units(tmp_path, unit, per_um):
    units = {f"PhysicalSize{axis}Unit": unit for axis in "XYZ"} if unit else {}
    scan = read_scan(
        write_ome(tmp_path / "a.ome.tif", BSCANS, np.multiply((12, 4, 120), per_um), **units)
    )
    assert np.array_equal(scan.image, IMAGE)
    assert scan.geometry.spacing == SPACING_UM


def test_en_face_pages_are_turned_into_bscans(tmp_path):
    scan = read_scan(write_ome(tmp_path / "a.tif", BSCANS.transpose(1, 0, 2), (12, 120, 4)))
    assert np.array_equal(scan.image, IMAGE)
    assert scan.geometry.spacing == SPACING_UM


@pytest.mark.parametrize(
    ("stated", "per_um", "spacing"),
    [
        ({"unit": "micron", "spacing": 120}, 1, SPACING_UM),
        ({"unit": "\\u00B5m", "spacing": 1}, 1, (4, 12, None)),
        ({"unit": "mm", "spacing": 120, "zunit": "um"}, 1e-3, SPACING_UM),
        ({"unit": "inch"}, 1e-3, (None, None, None)),
        ({"axes": "TYX"}, 1, (None, None, None)),
    ],
)
def test_imagej_resolution_counts_only_with_a_metric_unit(tmp_path, stated, per_um, spacing):
    options = {"resolution": (1 / (12 * per_um), 1 / (4 * per_um)), "imagej": True}
    tifffile.imwrite(tmp_path / "a.tif", BSCANS, metadata={"axes": "ZYX", **stated}, **options)
    assert read_scan(tmp_path / "a.tif").geometry.spacing == spacing


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("axes", ["TZYX", "ZCYX"])
def test_time_points_and_channels_are_not_joined_into_one_volume(tmp_path, kind, axes):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([BSCANS] * 2), metadata={"axes": axes}, **kind)
    assert "2×5 pages, so repeats" in refusal(tmp_path / "a.tif")
