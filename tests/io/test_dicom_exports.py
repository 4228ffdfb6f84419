"""The Segmentation and the structured report of a simulated eye, as other programs take them."""

import io
import json
import os
import shutil
import socket
import subprocess
import time
from dataclasses import replace
from types import SimpleNamespace
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from monai_ext.geometry import Spacing
from monai_ext.io.dicom_codes import MACULAR_GRID, PRIVATE_SCHEME
from monai_ext.io.dicom_report import write_dicom_report
from monai_ext.io.dicom_seg import write_dicom_segmentation
from monai_ext.io.discovery import find_scans
from monai_ext.io.reading import read_scan
from monai_ext.layer_maps import layer_map
from monai_ext.measurements.summary import measure
from monai_ext.simulator.eye import simulate_eye
from tests.io.oct_files import BSCAN_MM, planes, write_dicom

SPACING = Spacing(12.0, 50.0, 600.0)
ORTHANC = os.environ.get("RETINASEG_TEST_ORTHANC")


def export(folder, eye):
    simulated = simulate_eye(shape=(160, 128, 11), spacing=SPACING, lesions=("IRF", "SRF"))
    frames = planes(np.arange(11) * round(SPACING.bscan_um / 1000 / BSCAN_MM))
    measures = {"PixelSpacing": [0.012, 0.05]}
    path = write_dicom(folder / "scan.dcm", simulated.scan.image, frames, measures)
    (source,), segmentation = find_scans([path]), simulated.segmentation()
    scan = read_scan(source)
    scan = replace(scan, geometry=replace(scan.geometry, eye=eye))
    measured = measure(scan, segmentation, fovea=(63.5, 5)).to_json()
    written = write_dicom_segmentation(folder / "seg.dcm", source, segmentation, scan.geometry)
    write_dicom_report(folder / "sr.dcm", source, written, measured)
    return SimpleNamespace(folder=folder, eye=eye, segmentation=segmentation, measured=measured)


@pytest.fixture(scope="module", params=["L", None])
def exported(request, tmp_path_factory):
    return export(tmp_path_factory.mktemp("exported"), request.param)


def test_the_segmentation_holds_lesions_and_the_layers_around_them(exported):
    written, truth = highdicom.seg.segread(exported.folder / "seg.dcm"), exported.segmentation
    names = [segment.SegmentLabel for segment in written.SegmentSequence]
    assert names == [*truth.scheme.lesions, *truth.scheme.layer_labels]
    labels = written.get_volume(combine_segments=True).array.transpose(1, 2, 0)
    count, layers = len(truth.scheme.lesions), layer_map(truth.rows, 160)
    np.testing.assert_array_equal(labels * (labels <= count), truth.lesions)
    np.testing.assert_array_equal(labels.clip(count) - count, layers * (truth.lesions == 0))


def test_both_state_the_eye_that_was_measured_and_no_other(exported):
    segmentation, report = (pydicom.dcmread(exported.folder / n) for n in ("seg.dcm", "sr.dcm"))
    assert segmentation.get("ImageLaterality") == exported.eye
    for dataset in (segmentation, report):
        values = {element.value for element in dataset.iterall() if element.keyword == "CodeValue"}
        assert (codes.SCT.Left.value in values) == (exported.eye == "L")
        assert codes.SCT.Right.value not in values


def test_segments_have_standard_types(exported):
    for segment in highdicom.seg.segread(exported.folder / "seg.dcm").SegmentSequence:
        assert segment.segmented_property_type.scheme_designator == "SCT"
        modifiers = segment.segmented_property_type.SegmentedPropertyTypeModifierCodeSequence
        schemes = {modifier.CodingSchemeDesignator for modifier in modifiers}
        assert (PRIVATE_SCHEME in schemes) == (" to " not in segment.SegmentLabel)


def check_report(report, measured):
    content = report.content
    groups = {
        group.tracking_identifier: group
        for group in (
            *content.get_image_measurement_groups(),
            *content.get_volumetric_roi_measurement_groups(),
        )
    }
    for field, value_um in measured["etdrs_thickness_um"]["ILM to BM"].items():
        found = groups["ILM to BM"].get_measurements(name=MACULAR_GRID[field])
        assert [one.value for one in found] == ([] if value_um is None else [value_um])
    assert measured["central_subfield_thickness_um"] and measured["lesion_volume_nl"]["IRF"]
    for lesion, volume_nl in measured["lesion_volume_nl"].items():
        whole = groups[lesion].get_measurements(name=codes.SCT.Volume)[0]
        assert whole.unit == codes.UCUM.CubicMillimeter and not whole.finding_sites
        assert whole.value == pytest.approx(volume_nl / 1000)
    assert groups["SRF"].referenced_segment.referenced_segment_numbers == [2]
    flags = [flag.value.meaning for flag in groups["quality"].get_qualitative_evaluations()]
    assert flags == [flag.partition(":")[0] for flag in measured["flags"]]


def test_the_report_has_the_measured_numbers_and_omits_withheld_ones(exported):
    check_report(highdicom.sr.srread(exported.folder / "sr.dcm"), exported.measured)
    assert [source.name for source in find_scans([exported.folder])] == ["scan"]


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize("name", ["seg.dcm", "sr.dcm"])
def test_dciodvfy_finds_no_error(exported, name):
    verdict = subprocess.run(["dciodvfy", exported.folder / name], capture_output=True, text=True)
    lines = verdict.stderr.splitlines()
    assert {"Segmentation", "ComprehensiveSR"} & set(lines), verdict.stderr
    assert [line for line in lines if "Error" in line] == []


@pytest.fixture
def orthanc(tmp_path):
    """Ask an Orthanc of this test's own, which refuses other machines."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = {"HttpPort": port, "DicomServerEnabled": False, "RemoteAccessAllowed": False}
    (tmp_path / "orthanc.json").write_text(json.dumps(config | {"Name": tmp_path.name}))

    def ask(route, body=None):
        request = Request(f"http://127.0.0.1:{port}/{route}", body)
        request.add_header("Content-Type", "application/dicom")
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read()

    process = subprocess.Popen([ORTHANC, "orthanc.json"], cwd=tmp_path)
    try:
        while True:
            assert process.poll() is None
            try:
                assert json.loads(ask("system"))["Name"] == tmp_path.name
                break
            except URLError:
                time.sleep(0.1)
        yield ask
    finally:
        process.terminate()
        process.wait()


@pytest.mark.skipif(not ORTHANC, reason="set RETINASEG_TEST_ORTHANC to Orthanc's executable")
def test_orthanc_files_both_with_their_scan_and_returns_them(exported, orthanc):
    paths = [exported.folder / name for name in ("scan.dcm", "seg.dcm", "sr.dcm")]
    stored = [json.loads(orthanc("instances", path.read_bytes())) for path in paths]
    assert len({instance["ParentStudy"] for instance in stored}) == 1
    series = [json.loads(orthanc(f"series/{instance['ParentSeries']}")) for instance in stored]
    assert [one["MainDicomTags"]["Modality"] for one in series] == ["OPT", "SEG", "SR"]
    _, segmentation, report = (io.BytesIO(orthanc(f"instances/{i['ID']}/file")) for i in stored)
    returned = highdicom.seg.segread(segmentation).pixel_array
    np.testing.assert_array_equal(returned, pydicom.dcmread(paths[1]).pixel_array)
    check_report(highdicom.sr.srread(report), exported.measured)
