"""The 2D bundle with its shipped weights."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from monai.bundle import ckpt_export, create_workflow, run, verify_net_in_out

from monai_ext.cli import main
from monai_ext.geometry import Spacing
from monai_ext.inference.bundle_files import data_format
from monai_ext.inference.bundles import build, copy_bundle, find_bundle, load_bundle, load_segmenter
from monai_ext.io.label_maps import write_label_map
from monai_ext.metrics.boundary_error import BoundaryError
from monai_ext.metrics.overlap import LesionOverlap
from monai_ext.networks.folding import fold_batch_norms
from monai_ext.simulator.eye import simulate_eye
from monai_ext.volume import Scan

ROOT = find_bundle("sd_retinanet")
INFERENCE, METADATA = (str(ROOT / "configs" / name) for name in ("inference.json", "metadata.json"))
EYE = simulate_eye(shape=(400, 300, 2), spacing=Spacing(4.8, 20.0, 200.0), lesions=("IRF", "SRF"))


@pytest.fixture(scope="module")
def segmenter():
    return load_segmenter("sd_retinanet", device="cpu")


def test_the_bundle_follows_the_model_zoo(segmenter, tmp_path):
    verify_net_in_out("network_def", METADATA, INFERENCE, device="cpu")
    assert create_workflow(config_file=INFERENCE, workflow_type="infer").check_properties() == []
    exported = tmp_path / "model.ts"
    ckpt_export("network_def", exported, ROOT / "models" / "model.pt", METADATA, INFERENCE)
    channels = len(segmenter.scheme.channel_names)
    assert torch.jit.load(exported)(torch.rand(1, 1, 70, 45)).shape == (1, channels, 70, 45)


def test_training_inference_and_metadata_describe_one_model(segmenter):
    models = [
        build(load_bundle(ROOT, name), "running_config").model_settings(without=["scheme"])
        for name in ("train.json", "inference.json")
    ]
    assert models[0] == models[1]
    assert build(load_bundle(ROOT, "train.json"), "scheme") == segmenter.scheme
    metadata = json.loads((ROOT / "configs" / "metadata.json").read_text(encoding="ascii"))
    assert metadata["network_data_format"] == data_format(metadata, segmenter.scheme)


def test_the_shipped_weights_segment_an_unseen_simulated_eye(segmenter):
    scan, truth = simulate_eye(shape=(400, 300, 3), spacing=Spacing(4.8, 20.0, 200.0), seed=1)
    result = segmenter(scan)
    errors = BoundaryError().compare(result, truth, scan.geometry)
    overlaps = LesionOverlap().compare(result, truth, scan.geometry)
    assert errors["mad_um"] < 2.4
    assert errors["mad_um/BM"] < 3
    lowest = {"fluid": 0.9, "IRF": 0.9, "SRF": 0.9, "PED": 0.95, "SHRM": 0.82}
    assert [name for name in lowest if overlaps[f"dice/{name}"] < lowest[name]] == []


def test_a_bscan_gives_the_same_result_alone(segmenter):
    alone = segmenter(Scan(EYE.scan.image[..., 1:], EYE.scan.geometry))
    np.testing.assert_array_equal(alone.rows, segmenter(EYE.scan).rows[..., 1:])


def test_padding_changes_nothing(segmenter):
    scan, _ = simulate_eye(shape=(288, 200, 1), spacing=Spacing(3.87, 22.66, 120), seed=1)
    padded = segmenter(Scan(np.pad(scan.image, ((14, 6), (10, 22), (0, 0))), scan.geometry))
    plain = segmenter(scan)
    np.testing.assert_array_equal(padded.lesions[14:-6, 10:-22], plain.lesions)
    assert np.abs(padded.rows[:, 10:-22] - 14 - plain.rows).mean() < 0.01


def test_a_mirrored_view_gives_the_mirrored_result(segmenter):
    mirrored = segmenter(Scan(EYE.scan.image[:, ::-1], EYE.scan.geometry))
    assert np.abs(mirrored.rows[:, ::-1] - segmenter(EYE.scan).rows).mean() < 0.5


def test_the_fast_path_agrees_with_the_plain_network(segmenter, monkeypatch):
    image = torch.rand(1, 1, 64, 48)
    folded = fold_batch_norms(segmenter.network)
    plain = segmenter.network.eval().logits(image)
    torch.testing.assert_close(folded.logits(image), plain, atol=1e-3, rtol=1e-3)
    fast = segmenter(EYE.scan)
    for margin in ("ROWS_ABOVE", "ROWS_BELOW"):
        monkeypatch.setattr(f"monai_ext.inference.bands.{margin}", 10_000)
    slow = load_segmenter("sd_retinanet", device="cpu", amp=False)(EYE.scan)
    assert np.abs(fast.rows - slow.rows).mean() < 0.1


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 300, 2), (901, 33, 1)])
def test_any_size_gives_finite_ordered_boundaries(segmenter, shape):
    result = segmenter(Scan(np.random.default_rng(0).integers(0, 255, shape, dtype=np.uint8)))
    assert result.rows.shape == (len(segmenter.scheme.boundaries), *shape[1:])
    assert result.lesions.shape == shape
    assert (np.diff(result.rows, axis=0) >= 0).all()
    assert np.isfinite(result.uncertainty_rows).all()


def test_the_bundle_runner_writes_what_the_command_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").mkdir()
    write_label_map("scans/eye.nii.gz", EYE.scan.image, EYE.scan.geometry)
    assert main(["segment", "scans", "-o", "command"]) == 0
    create_workflow(config_file=INFERENCE, dataset_dir="scans", output_dir="runner").run()
    for name in ("measurements.csv", "eye/measurements.json", "eye/lesions.nii.gz"):
        assert (tmp_path / "command" / name).read_bytes() == (
            tmp_path / "runner" / name
        ).read_bytes()


def test_results_are_reused_only_under_the_same_settings(tmp_path):
    scan = tmp_path / "eye.nii.gz"
    write_label_map(scan, EYE.scan.image, EYE.scan.geometry)
    statuses = []
    for amp in (True, True, False):
        options = {"dataset_dir": scan, "output_dir": tmp_path / "out", "report": False, "amp": amp}
        runner = build(load_bundle("sd_retinanet", **options), "evaluator")
        runner.run()
        statuses.append(runner.outcomes[0].status)
    assert statuses == ["done", "reused", "done"]


def test_a_copy_without_weights_fails_in_one_line_through_both_interfaces(tmp_path, capsys):
    copy = copy_bundle("sd_retinanet", tmp_path / "copy")
    (copy / "models" / "model.pt").unlink()
    scan = tmp_path / "eye.nii.gz"
    write_label_map(scan, EYE.scan.image, EYE.scan.geometry)
    assert main(["segment", str(scan), "-o", str(tmp_path / "out"), "--bundle", str(copy)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "model.pt: the weights are missing" in line
    options = ["--config_file", copy / "configs" / "inference.json", "--dataset_dir", scan]
    command = [sys.executable, "-m", "monai.bundle", "run", *options]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1
    assert run.stderr.splitlines()[-1] == line
    assert "Traceback" not in run.stderr


def test_the_bundle_runner_takes_false_and_null_as_json_spells_them(tmp_path):
    write_label_map(scan := tmp_path / "eye.nii.gz", EYE.scan.image, EYE.scan.geometry)
    places = {"dataset_dir": str(scan), "output_dir": str(tmp_path / "out")}
    run(config_file=INFERENCE, report="false", lesion_bundle="null", **places)
    assert (tmp_path / "out" / "eye" / "measurements.json").is_file()
    assert not (tmp_path / "out" / "eye" / "report.html").exists()
