from base64 import b64decode
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from monai_ext.measurements.thickness import RETINA
from monai_ext.report import bscans
from monai_ext.report.bscans import bscan_viewer
from monai_ext.report.colours import RETINA_SCALE, layer_scale
from monai_ext.report.fundus import FundusView
from monai_ext.report.solids import MAX_VERTICES, lesion_solids


def pixels(uri):
    return np.array(Image.open(BytesIO(b64decode(uri.partition(",")[2]))))


def array(text, dtype):
    return np.frombuffer(b64decode(text), dtype)


def test_the_viewer_holds_each_bscan_with_its_own_labels(visit):
    viewer, segmentation = bscan_viewer(visit), visit.segmentation
    assert len(viewer["bscans"]) == 13
    for index, bscan in enumerate(viewer["bscans"]):
        assert abs(pixels(bscan["picture"]) - visit.scan.image[..., index].astype(int)).mean() < 6
        runs = array(bscan["lesions"], "<u4")
        assert np.array_equal(
            np.repeat(runs & 255, runs >> 8), segmentation.lesions[..., index].flat
        )
        rows = array(bscan["lines"], "<u2").reshape(11, 96) / viewer["stepsPerRow"] - 0.5
        np.testing.assert_allclose(rows, segmentation.rows[..., index], atol=0.04)


def test_a_crowded_page_reduces_only_the_bscans_that_are_not_to_be_reviewed(visit, monkeypatch):
    for budget in "PICTURE_BYTES", "MIN_BYTES_PER_BSCAN", "BOUNDARY_POINTS":
        monkeypatch.setattr(bscans, budget, 900)
    monkeypatch.setattr(bscans, "MIN_POINTS_PER_BOUNDARY", 32)
    quality = replace(visit.measurements.quality, review_order=(9, 2, 3))
    viewer = bscan_viewer(visit._replace(measurements=replace(visit.measurements, quality=quality)))
    for index, bscan in enumerate(viewer["bscans"]):
        sharp = index in (2, 3, 6, 9)
        assert (pixels(bscan["picture"]).shape == (160, 96)) == sharp == (bscan["reduction"] == 1)
        assert len(array(bscan["lines"], "<u2")) == 11 * (96 if sharp else 32)


def test_a_dense_volume_keeps_every_bscan(make_visit):
    assert len(bscan_viewer(make_visit(shape=(48, 32, 512)))["bscans"]) == 512


@pytest.mark.parametrize("outlier", [np.s_[40, 5], np.s_[:, 5], np.s_[10:16, 3:5]])
def test_an_outlier_does_not_flatten_a_scale_but_a_swelling_sets_it(outlier):
    thickness_um = np.full((96, 25), 30.0)
    thickness_um[outlier] = 900
    assert layer_scale(thickness_um).high_um <= 100
    thickness_um[30:60, 10:16] = 220
    assert 220 < layer_scale(thickness_um).high_um <= 350


def test_doubt_is_dotted_where_it_lies(visit):
    def doubt_of(doubtful):
        quality = replace(visit.measurements.quality, doubtful=doubtful)
        return FundusView.of(replace(visit.measurements, quality=quality)).doubt

    doubtful = np.zeros((96, 13), dtype=bool)
    assert doubt_of(doubtful) is None
    doubtful[:24, :3] = True
    rows, columns = np.nonzero(pixels(doubt_of(doubtful)))
    assert (rows.max(), columns.max()) == pytest.approx((74, 80), abs=5)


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
