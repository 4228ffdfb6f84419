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


def test_override(swollen_eye):
    moved = measure(*swollen_eye, fovea=(30, 8))
    assert moved.fovea[:3] == (30, 8, "user")
    found_um = measure(*swollen_eye).central_subfield_thickness_um
    assert abs(moved.central_subfield_thickness_um - found_um) > 20


@pytest.mark.parametrize("fovea", [(136, 3), (5, -1), (float("nan"), 3)])
def test_override_must_lie_in_the_scan(swollen_eye, fovea):
    with pytest.raises(InputError, match="A-scan from 0 to 135"):
        measure(*swollen_eye, fovea=fovea)
