import json
import re
from dataclasses import replace

import numpy as np
import pytest

from monai_ext.geometry import Spacing
from monai_ext.measurements.summary import measure
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Scan, Segmentation


def content_of(scan, segmentation, fovea=None, **geometry):
    scan = replace(scan, geometry=replace(scan.geometry, **geometry))
    content = measure(scan, segmentation, fovea=fovea).to_json()
    assert all(re.fullmatch(r"[a-z_]+: [A-Z0-9].*\.", flag) for flag in content["flags"])
    content["flags"] = {flag.split(":")[0] for flag in content["flags"]}
    json.dumps({**content, "flags": []}, allow_nan=False)
    return content


def test_thickness_and_volume_match_a_direct_count(swollen_eye):
    _, segmentation = swollen_eye
    content = content_of(*swollen_eye, fovea=(70, 13))
    x_um, y_um = np.ix_((np.arange(136) - 70) * 50, (np.arange(27) - 13) * 250)
    thickness_um = (segmentation.rows[-1] - segmentation.rows[0]) * 8
    direct_um = thickness_um[np.hypot(x_um, y_um) < 500].mean()
    assert content["central_subfield_thickness_um"] == pytest.approx(direct_um, rel=0.01)
    for name, label in content["lesion_labels"].items():
        direct_nl = (segmentation.lesions == label).sum() * 8 * 50 * 250 / 1e6
        assert content["lesion_volume_nl"][name] == pytest.approx(direct_nl, rel=1e-5)
    layers_um = [content["mean_thickness_um"][layer] for layer in content["layer_labels"]]
    assert sum(layers_um) == pytest.approx(content["mean_thickness_um"]["ILM to BM"], rel=1e-4)
    assert content["flags"] == set()


def test_the_numbers_of_trials_match_a_direct_count(swollen_eye):
    _, truth = swollen_eye
    content = content_of(*swollen_eye)
    heights_um = {
        name: (truth.lesions == n).sum(0) * 8 for name, n in content["lesion_labels"].items()
    }
    assert content["lesion_max_height_um"]["PED"] == heights_um["PED"].max() > 0
    for key in ("lesion_volume_nl", "lesion_volume_1mm_nl"):
        assert content[key]["fluid"] == pytest.approx(
            content[key]["IRF"] + content[key]["SRF"], 1e-4
        )
    for name, fields_nl in content["etdrs_lesion_volume_nl"].items():
        assert sum(fields_nl.values()) == pytest.approx(content["lesion_volume_6mm_nl"][name], 1e-4)
        assert fields_nl["central"] == content["lesion_volume_1mm_nl"][name]
    means_um = content["mean_thickness_um"]
    spaces_um = {
        ("ILM to BM", "ILM to OB-RPE"): (truth.rows[-1] - truth.rows[-2]) * 8,
        ("ILM to IB-RPE", "neurosensory retina"): heights_um["SRF"] + heights_um["SHRM"],
    }
    for (with_it, without), space_um in spaces_um.items():
        assert means_um[with_it] - means_um[without] == pytest.approx(space_um.mean(), abs=0.3)


@pytest.mark.parametrize(("degrees", "flags"), [(0, set()), (25, {"tilted"})])
def test_strong_tilt_is_measured_and_flagged(swollen_eye, take, degrees, flags):
    scan, truth = take(swollen_eye, np.s_[60:81], [13], pattern="line")
    slope = np.tan(np.radians(degrees)) * 50 / 8 * np.arange(-10, 11)[:, None]
    rows = truth.rows - truth.rows[-1] + 115 + slope
    content = content_of(scan, replace(truth, rows=rows))
    assert content["tilt_degrees"] == pytest.approx(degrees, abs=0.1)
    assert content["flags"] - {"single_bscan"} == flags


def test_no_flag_where_it_cannot_matter(swollen_eye, take):
    unknown = {"eye": None, "first_bscan": None}
    line = take(swollen_eye, bscans=[13], pattern="line")
    assert content_of(*line, **unknown)["flags"] == {"single_bscan"}
    assert content_of(*swollen_eye, spacing=Spacing(), **unknown)["flags"] == {"spacing_unknown"}


def test_a_slab_fills_each_disc(swollen_eye):
    scan, _ = swollen_eye
    slab = np.zeros_like(scan.image)
    slab[50:60] = 1
    content = content_of(scan, Segmentation(LabelScheme((), {"fluid": ()}), slab), fovea=(70, 13))
    for mm in (1, 3, 6):
        expected_nl = np.pi * (mm / 2) ** 2 * 0.08 * 1000
        assert content[f"lesion_volume_{mm}mm_nl"]["fluid"] == pytest.approx(expected_nl, rel=2e-3)


def test_lesions_without_boundaries(swollen_eye):
    scan, segmentation = swollen_eye
    scheme = LabelScheme((), {"IRF": ()})
    content = content_of(scan, Segmentation(scheme, segmentation.lesions))
    assert content["lesion_volume_nl"] == {
        "IRF": content_of(*swollen_eye)["lesion_volume_nl"]["IRF"]
    }
    assert content["lesion_volume_3mm_nl"] == {"IRF": None}
    assert content["central_subfield_thickness_um"] is None
    assert content["flags"] == {"no_boundaries", "fovea_not_found"}


def test_a_mirrored_left_eye_measures_the_same(swollen_eye):
    scan, truth = swollen_eye
    mirrored = Segmentation(truth.scheme, truth.lesions[:, ::-1, ::-1], truth.rows[:, ::-1, ::-1])
    left = Scan(scan.image[:, ::-1, ::-1], scan.geometry)
    other = content_of(left, mirrored, eye="L", first_bscan="inferior")
    for layer, fields_um in content_of(scan, truth)["etdrs_thickness_um"].items():
        assert other["etdrs_thickness_um"][layer] == pytest.approx(fields_um, abs=1)


@pytest.mark.parametrize(
    ("unknown", "flag", "sides"),
    [
        ("eye", "eye_unknown", ("nasal", "temporal")),
        ("first_bscan", "bscan_order_unknown", ("superior", "inferior")),
    ],
)
def test_unknown_sides_are_withheld(swollen_eye, unknown, flag, sides):
    content = content_of(*swollen_eye, **{unknown: None})
    assert content["flags"] == {flag}
    for name, value in content["etdrs_thickness_um"]["ILM to BM"].items():
        assert (value is None) == name.endswith(sides)


@pytest.mark.parametrize(
    ("geometry", "flag"),
    [
        ({"spacing": Spacing()}, "spacing_unknown"),
        ({"spacing": Spacing(8)}, "spacing_unknown"),
        ({"spacing": Spacing(8, 50)}, "spacing_unknown"),
        ({"pattern": "radial"}, "not_a_raster"),
        ({"pattern": "circle"}, "not_a_raster"),
        ({"bscan_positions_um": (0.0, 500.0, 250.0) * 9}, "bscans_unordered"),
    ],
)
def test_no_macular_numbers_without_a_known_raster(swollen_eye, geometry, flag):
    content = content_of(*swollen_eye, fovea=(70, 13), **geometry)
    assert content["flags"] == {flag}
    assert content["central_subfield_thickness_um"] is None
    assert set(content["lesion_volume_nl"].values()) == {None}


def test_a_single_bscan_gives_areas(swollen_eye):
    scan, truth = swollen_eye
    line = Segmentation(truth.scheme, truth.lesions[..., 13:14], truth.rows[..., 13:14])
    content = content_of(Scan(scan.image[..., 13:14], scan.geometry), line, pattern="line")
    area_mm2 = (line.lesions == 1).sum() * 8 * 50 / 1e6
    assert content["lesion_cross_section_mm2"]["IRF"] == pytest.approx(area_mm2) != 0
    assert content["mean_thickness_um"]["ILM to BM"] > 200
    assert content["lesion_volume_nl"]["IRF"] is content["central_subfield_thickness_um"] is None
    assert content["flags"] == {"single_bscan"}
