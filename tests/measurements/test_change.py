from dataclasses import replace

import numpy as np
import pytest

from monai_ext.errors import InputError
from monai_ext.geometry import Spacing
from monai_ext.measurements.change import Visit, check_one_eye, measure_change
from monai_ext.measurements.summary import measure
from monai_ext.volume import Scan, Segmentation


def test_known_thinning_and_drying(swollen_eye):
    scan, truth = swollen_eye
    rows = truth.rows.copy()
    rows[0] += 2
    baseline = measure(scan, truth, fovea=(70, 13))
    later = measure(scan, Segmentation(truth.scheme, truth.lesions * 0, rows), fovea=(70, 13))
    change = measure_change(baseline, later)
    np.testing.assert_allclose(change.field_thickness_um, -16, atol=0.01)
    np.testing.assert_allclose(change.thickness_map_um, -16, atol=0.01)
    assert change.lesion_volume_nl["IRF"] == -baseline.lesions["IRF"].volume_nl != 0
    np.testing.assert_array_equal(change.lesion_maps_um["SRF"], -baseline.lesion_maps_um["SRF"])


def test_a_shifted_and_reversed_scan_of_the_same_eye_shows_no_change(swollen_eye):
    scan, truth = swollen_eye
    part = np.s_[:, 8:, :1:-1]
    geometry = replace(scan.geometry, first_bscan="inferior")
    later = Segmentation(truth.scheme, truth.lesions[part], truth.rows[part])
    change = measure_change(measure(scan, truth), measure(Scan(scan.image[part], geometry), later))
    assert change.matched_bscans == (None, None, *range(24, -1, -1))
    assert np.isnan(change.thickness_map_um[:8]).all()
    np.testing.assert_array_equal(change.thickness_map_um[8:, 2:], 0)
    np.testing.assert_allclose(change.field_thickness_um[:5], 0, atol=1)


def test_unknowns_give_no_change(swollen_eye):
    scan, truth = swollen_eye
    unscaled = replace(scan, geometry=replace(scan.geometry, spacing=Spacing()))
    change = measure_change(measure(scan, truth), measure(unscaled, truth))
    assert change.central_subfield_thickness_um is change.lesion_volume_nl["IRF"] is None
    assert change.flags[0].code == "not_aligned"


def test_a_rotated_raster_is_compared_only_at_the_centre(swollen_eye):
    scan, truth = swollen_eye
    rotated = replace(scan, geometry=replace(scan.geometry, fundus_aligned=False))
    change = measure_change(measure(scan, truth), measure(rotated, truth))
    assert change.field_thickness_um == (0, *[None] * 8)
    assert change.thickness_map_um is None


def test_a_right_and_a_left_eye_are_not_compared(swollen_eye):
    scan, truth = swollen_eye
    left = replace(scan, geometry=replace(scan.geometry, eye="L"))
    visits = [
        Visit(name, one, truth, measure(one, truth)) for name, one in [("a", scan), ("b", left)]
    ]
    with pytest.raises(InputError, match="a is a right eye and b a left one"):
        check_one_eye(visits)
