from base64 import b64decode
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from monai_ext.measurements.thickness import RETINA
from monai_ext.report.bscans import STEPS_PER_ROW, bscan_viewer
from monai_ext.report.colours import RETINA_SCALE
from monai_ext.report.fundus import FundusView
from monai_ext.report.solids import MAX_VERTICES, lesion_solids


def pixels(uri):
    return np.array(Image.open(BytesIO(b64decode(uri.partition(",")[2]))))


def array(text, dtype):
    return np.frombuffer(b64decode(text), dtype)


def test_the_viewer_holds_each_bscan_with_its_own_labels(visit):
    viewer = bscan_viewer(visit)
    assert len(viewer["pictures"]) == 13
    for index, (grey, lesions) in enumerate(viewer["pictures"]):
        assert np.abs(pixels(grey) - visit.scan.image[..., index].astype(int)).mean() < 6
        assert np.all((pixels(lesions) if lesions else 0) == visit.segmentation.lesions[..., index])
    rows = array(viewer["boundaries"]["rows"], "<u2").reshape(13, 11, 96) / STEPS_PER_ROW - 0.5
    np.testing.assert_allclose(rows.transpose(1, 2, 0), visit.segmentation.rows, atol=0.04)


def test_a_dense_volume_keeps_every_bscan(make_visit):
    assert len(bscan_viewer(make_visit(shape=(48, 32, 512)))["pictures"]) == 512


@pytest.mark.parametrize(
    ("eye", "first_bscan", "first_is_up", "compass"),
    [
        ("R", "superior", True, {"N": (1, 0), "T": (-1, 0), "S": (0, -1), "I": (0, 1)}),
        ("L", "inferior", False, {"N": (-1, 0), "T": (1, 0), "S": (0, -1), "I": (0, 1)}),
        ("R", None, True, {"N": (1, 0), "T": (-1, 0)}),
        (None, None, True, {}),
    ],
)
def test_maps_are_oriented_as_far_as_known(make_visit, eye, first_bscan, first_is_up, compass):
    visit = make_visit(lesions=(), geometry={"eye": eye, "first_bscan": first_bscan})
    view = FundusView.of(visit.measurements)
    assert view.compass == compass
    values_um = np.zeros((96, 13))
    values_um[:20, :3] = 700
    rows, columns = np.nonzero(pixels(view.draw("", values_um, RETINA_SCALE).picture) == 255)
    assert columns.max() < 80
    assert rows.max() < 80 if first_is_up else rows.min() > 240
    assert (view.bscans_um[0] < 0) == first_is_up


@pytest.mark.parametrize("first_bscan", ["superior", "inferior"])
def test_each_number_lies_on_the_part_of_the_map_that_it_averages(make_visit, first_bscan):
    visit = make_visit(shape=(160, 96, 25), fovea=(44, 13), geometry={"first_bscan": first_bscan})
    view = FundusView.of(visit.measurements)
    scale = replace(RETINA_SCALE, low_um=0, high_um=1016)
    drawn = view.draw_thickness(RETINA, scale)
    values_um = 4 * (pixels(drawn.picture) - 1.0)
    left, top, width, height = view.box_um
    share = (np.arange(len(values_um)) + 0.5) / len(values_um)
    x, y = np.meshgrid(left + width * share, top + height * share)
    inner_ring = abs(np.hypot(x, y) - 1000) < 500
    for label in drawn.labels[1:5]:
        facing = x * label.x_um + y * label.y_um > abs(x * label.y_um - y * label.x_um)
        assert values_um[inner_ring & facing].mean() == pytest.approx(label.value_um, abs=6)


def test_excluded_columns_and_gaps_are_left_unpainted(make_visit):
    positions_um = (*range(0, 1200, 200), *range(4000, 5400, 200))
    measurements = make_visit(geometry={"bscan_positions_um": positions_um}).measurements
    seen = np.ones((96, 13), dtype=bool)
    seen[:24] = False
    view = FundusView.of(replace(measurements, quality=replace(measurements.quality, seen=seen)))
    measurements.lesion_maps_um["PED"][:] = 0
    painted = pixels(view.draw_lesion("PED", RETINA_SCALE).picture) > 0
    assert not painted[:, :79].any()
    assert not painted[90:220].any()
    assert painted[:70, 81:].all()


def test_a_solid_lies_where_its_lesion_does(visit):
    lesions = np.zeros_like(visit.segmentation.lesions)
    lesions[40:60, 60:80, 2:6] = 2
    flat = np.full_like(visit.segmentation.rows, 100)
    block = visit._replace(segmentation=replace(visit.segmentation, lesions=lesions, rows=flat))
    (mesh,) = lesion_solids(block, FundusView.of(visit.measurements))["meshes"]
    axial_um, lateral_um, bscan_um = visit.scan.geometry.spacing
    vertices = array(mesh["vertices"], "<i2").reshape(-1, 3) / (lateral_um, bscan_um, axial_um)
    np.testing.assert_allclose(vertices.min(axis=0), (59.5 - 48, 1.5 - 6, 40.5), atol=0.6)
    np.testing.assert_allclose(vertices.max(axis=0), (79.5 - 48, 5.5 - 6, 60.5), atol=0.6)


@pytest.mark.parametrize("share", [1e-5, 0.35])
def test_specks_give_a_mesh_of_bounded_size(make_visit, share):
    visit = make_visit(shape=(64, 160, 90))
    specks = (np.random.default_rng(0).random((64, 160, 90)) < share).astype(np.uint8)
    speckled = visit._replace(segmentation=replace(visit.segmentation, lesions=specks))
    (mesh,) = lesion_solids(speckled, FundusView.of(visit.measurements))["meshes"]
    assert 0 < array(mesh["faces"], "<u2").max() < len(array(mesh["vertices"], "<i2")) / 3
    assert len(array(mesh["vertices"], "<i2")) <= 3 * MAX_VERTICES
