from dataclasses import replace

import numpy as np
import pytest

from monai_ext.measurements.device import compare_with_device
from monai_ext.report.device import fundus_picture
from monai_ext.report.fundus import FundusView
from monai_ext.report.page import render_report


def render(visit):
    return render_report(visit.name, visit.scan, visit.segmentation, visit.measurements)


def test_differences_are_ours_less_the_devices_where_it_has_a_line(device_visit):
    device = compare_with_device(device_visit)
    row_um = device_visit.scan.geometry.spacing.axial_um
    means = {name: difference.mean_um / row_um for name, difference in device.differences.items()}
    assert means == pytest.approx({"ILM": -1, "BM": 2, "ILM to BM": 3}, abs=1e-3)
    assert 0.8 < device.differences["ILM"].share < device.differences["BM"].share == 1
    ours_um = device_visit.measurements.central_subfield_thickness_um
    assert device.fields["central"].device_um == pytest.approx(ours_um - 3 * row_um, abs=0.1)


@pytest.mark.parametrize("first_bscan", ["superior", "inferior", None])
def test_maps_lie_on_the_fundus_where_their_bscans_do(device_visit, first_bscan):
    measurements, fundus = device_visit.measurements, device_visit.scan.fundus
    geometry = replace(measurements.geometry, first_bscan=first_bscan)
    view = FundusView.of(replace(measurements, maps=replace(measurements.maps, geometry=geometry)))
    matrix = np.reshape(fundus_picture(fundus, view).placement, (3, 2))
    start_of_last = np.array([view.box_um[0], view.bscans_um[-1], 1]) @ matrix
    np.testing.assert_allclose(start_of_last, fundus.lines[-1, 0], atol=1e-6)


def test_the_page_has_these_parts_only_if_the_file_does(visit, device_visit):
    with_device, without = render(device_visit), render(visit)
    for part in "On the fundus</h2>", "Ours less the device's", 'name="device"':
        assert part in with_device
        assert part not in without


def test_a_blank_or_distant_fundus_is_left_out(device_visit):
    fundus = device_visit.scan.fundus
    assert fundus_picture(fundus._replace(pixels=fundus.pixels * 0), None) is None
    assert fundus_picture(fundus._replace(lines=fundus.lines + 999), None) is None
    assert fundus_picture(fundus, None).placement is None
