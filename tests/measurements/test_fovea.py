from dataclasses import replace

import numpy as np
import pytest

from monai_ext.errors import InputError
from monai_ext.flags.scans import OPTIC_DISC_SCAN
from monai_ext.geometry import Spacing
from monai_ext.measurements.summary import measure
from monai_ext.simulator.eye import simulate_eye


@pytest.mark.parametrize("lesions", [(), ("IRF",), ("IRF", "SRF", "PED", "SHRM")])
@pytest.mark.parametrize(("seed", "fovea"), [(0, (60, 12)), (1, (31.5, 16.4)), (2, (85, 6.5))])
def test_found_off_centre_and_in_edema(lesions, seed, fovea):
    spacing = Spacing(8, 50, 250)
    eye = simulate_eye(
        shape=(160, 120, 25), spacing=spacing, lesions=lesions, fovea=fovea, seed=seed
    )
    found = measure(eye.scan, eye.segmentation()).fovea
    assert found.origin == "found"
    assert np.hypot(*np.subtract(found[:2], fovea) * spacing[1:]) < 100


@pytest.mark.parametrize("lesions", [("IRF",), ("SRF", "PED"), ("IRF", "SRF", "PED", "SHRM")])
@pytest.mark.parametrize("seed", [0, 2])
def test_steady_under_mirroring_cropping_and_gamma(make_eye, take, lesions, seed):
    eye = scan, truth = make_eye(lesions=lesions, seed=seed, severity=1.3)
    dim = replace(scan, image=(255 * (scan.image / 255) ** 1.4).astype(np.uint8))
    variants = [take(eye, np.s_[::-1]), take(eye, np.s_[9:-2], np.s_[3:]), (dim, truth)]
    found_um = [measure(*one).central_subfield_thickness_um for one in (eye, *variants)]
    assert np.ptp(found_um) < 2


@pytest.mark.parametrize("order", [np.s_[:], np.s_[::-1]])
def test_of_two_like_places_the_nearer_to_fixation_is_taken(make_eye, take, order):
    ascans = np.r_[35:100, 40:136][order]
    measurements = measure(*take(make_eye(lesions=()), ascans))
    assert measurements.fovea.ascan == pytest.approx(np.arange(161)[order][95], abs=2)
    assert "fovea_uncertain" in {flag.code for flag in measurements.flags}


def test_a_long_blink_does_not_push_it_aside(swollen_eye, darken):
    assert measure(*darken(swollen_eye, bscans=np.s_[13:16])).fovea is None


def test_a_scan_beside_the_fovea_has_none():
    eye = simulate_eye(shape=(160, 120, 25), lesions=(), fovea=(-70, 12))
    measurements = measure(eye.scan, eye.segmentation())
    assert measurements.fovea is None
    assert measurements.central_subfield_thickness_um is None
    assert any(flag.code == "fovea_not_found" for flag in measurements.flags)


def test_none_is_sought_in_an_optic_disc_scan(swollen_eye):
    scan, segmentation = swollen_eye
    geometry = replace(scan.geometry, flags=(OPTIC_DISC_SCAN,))
    assert measure(replace(scan, geometry=geometry), segmentation).fovea is None


def test_a_raster_of_the_disc_is_told_by_its_nerve_fibres(swollen_eye):
    scan, truth = swollen_eye
    rows = truth.rows.copy()
    rows[1:] = np.maximum(rows[1:], 0.6 * rows[0] + 0.4 * rows[-1])
    measurements = measure(scan, replace(truth, rows=rows))
    assert measurements.fovea is None
    assert measurements.flags == (OPTIC_DISC_SCAN,)


def test_override(swollen_eye):
    moved = measure(*swollen_eye, fovea=(30, 8))
    assert moved.fovea[:3] == (30, 8, "user")
    found_um = measure(*swollen_eye).central_subfield_thickness_um
    assert abs(moved.central_subfield_thickness_um - found_um) > 20


@pytest.mark.parametrize("fovea", [(136, 3), (5, -1), (float("nan"), 3)])
def test_override_must_lie_in_the_scan(swollen_eye, fovea):
    with pytest.raises(InputError, match="A-scan from 0 to 135"):
        measure(*swollen_eye, fovea=fovea)
