import json
import subprocess
import sys

import pytest
from monai.bundle import run

import monai_ext
from monai_ext import api
from monai_ext.cli import main
from monai_ext.errors import find_input_error
from monai_ext.geometry import Spacing
from tests.cohort.fakes import write_bundle, write_scan


@pytest.fixture
def segment(tmp_path, monkeypatch):
    """Run ``retinaseg segment`` in a fresh folder, with a fake model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    write_bundle(tmp_path / "bundle")
    return lambda *arguments: main(["segment", "--bundle", "bundle", *arguments])


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*.*")}


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from monai_ext.cli import build_parser; build_parser().format_help();"
        "sys.exit(bool({'numpy', 'torch', 'monai'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "segment a.mat",
        "segment -o out",
        "segment a.mat --manifest study.csv -o out",
        "segment a.mat -o out --eye X",
        "segment a.mat -o out --spacing-um 3.9",
        "segment a.mat -o out --spacing-um 3.9 0",
        "segment a.mat -o out --spacing-um 3,9 11",
        "measure out --fovea 3",
        "compare a b",
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())


def test_command_python_and_bundle_write_the_same_files(segment, tmp_path, capsys):
    write_scan(tmp_path / "scans" / "eye.nii.gz")
    assert segment("scans", "-o", "command", "--eye", "l") == 0
    assert "central subfield thickness: " in capsys.readouterr().out
    monai_ext.segment("scans", "python", bundle="bundle", eye="L")
    run(
        config_file="bundle/configs/inference.json",
        dataset_dir="scans",
        output_dir="monai",
        eye="L",
    )
    expected = files_in(tmp_path / "command")
    assert len(expected) == 12
    assert files_in(tmp_path / "python") == files_in(tmp_path / "monai") == expected


@pytest.mark.parametrize(("content", "cause"), [(None, "scans"), (b"junk", "bad.nii.gz")])
def test_failure_is_one_line_through_both_interfaces(segment, tmp_path, capsys, content, cause):
    (tmp_path / "scans").mkdir()
    if content:
        (tmp_path / "scans" / "bad.nii.gz").write_bytes(content)
    assert segment("scans", "-o", "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    with pytest.raises(RuntimeError) as caught:
        run(config_file="bundle/configs/inference.json", dataset_dir="scans", output_dir="out")
    assert f"error: {find_input_error(caught.value)}" == line


def test_paths_are_never_read_as_config_syntax(segment, tmp_path):
    write_scan(tmp_path / "$1+1.nii.gz")
    assert segment("$1+1.nii.gz", "-o", "@out", "--no-report", "--dicom-seg") == 0
    content = json.loads((tmp_path / "@out" / "$1+1" / "measurements.json").read_text())
    assert content["flags"][-1].startswith("no_dicom_seg:")


def test_measure_and_compare(segment, tmp_path, capsys):
    for visit in ("may", "june"):
        write_scan(tmp_path / visit / "eye.nii.gz")
        assert segment(visit, "-o", f"out-{visit}", "--no-report") == 0
    assert main(["measure", "out-june", "--spacing-um", "4", "50", "400"]) == 0
    assert (tmp_path / "out-june" / "eye" / "report.html").is_file()
    assert main(["compare", "out-may/eye", "out-june", "-o", "change"]) == 0
    content = json.loads((tmp_path / "change" / "comparison.json").read_text())
    baseline, (change,) = content["visits"][0], content["changes_from_baseline"]
    halved_um = baseline["central_subfield_thickness_um"] / 2
    assert change["central_subfield_thickness_um"] == pytest.approx(-halved_um, rel=0.01)
    assert "2. eye" in (tmp_path / "change" / "comparison.html").read_text()

    capsys.readouterr()
    assert main(["compare", "out-may", "-o", "change"]) == 1
    assert main(["measure", "may"]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "at least two visits" in first
    assert "holds no results" in second


def test_demo_with_the_shipped_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(api, "DEMO_SHAPE", (496, 256, 25))
    monkeypatch.setattr(api, "DEMO_SPACING", Spacing(3.87, 23.4, 245))
    assert main(["demo", "-o", str(tmp_path)]) == 0
    content = json.loads((tmp_path / "simulated_eye" / "measurements.json").read_text())
    assert 250 < content["central_subfield_thickness_um"] < 700
    assert content["lesion_volume_nl"]["fluid"] > 10
    assert (tmp_path / "simulated_eye" / "report.html").is_file()
    assert f"retinaseg review {tmp_path}" in capsys.readouterr().out


def test_commands_without_a_network_load_neither_torch_nor_monai():
    modules = "api report.page review.serving io.inspection cohort.drafting io.dicom_report"
    imports = "".join(f"import monai_ext.{name}; " for name in modules.split())
    check = f"import sys; {imports}sys.exit(bool({{'torch', 'monai'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
