"""The 3D bundle with its shipped weights."""

import json

import numpy as np
import pytest
import torch
from monai.bundle import ckpt_export, create_workflow, verify_net_in_out

from monai_ext.cli import main
from monai_ext.geometry import Spacing
from monai_ext.inference.bundle_files import data_format
from monai_ext.inference.bundles import build, find_bundle, load_bundle, load_segmenter
from monai_ext.io.label_maps import write_label_map
from monai_ext.metrics.overlap import LesionOverlap
from monai_ext.simulator.eye import simulate_eye
from monai_ext.volume import Scan

ROOT = find_bundle("fluid_3d")
INFERENCE, METADATA = (str(ROOT / "configs" / name) for name in ("inference.json", "metadata.json"))
EYE = simulate_eye(shape=(400, 300, 5), spacing=Spacing(4.8, 20.0, 120.0), lesions=("IRF", "SRF"))


@pytest.fixture(scope="module")
def segmenter():
    return load_segmenter("fluid_3d", device="cpu")


def probabilities(**overrides):
    segmenter = load_segmenter("fluid_3d", device="cpu", **overrides)
    image = segmenter.preprocessing({"image": EYE.scan})["image"][None]
    with torch.no_grad():
        return segmenter.inferer(image, segmenter.network.eval()).softmax(dim=1)[:, 1:]


def test_the_bundle_follows_the_model_zoo(tmp_path):
    verify_net_in_out("network_def", METADATA, INFERENCE, device="cpu")
    assert create_workflow(config_file=INFERENCE, workflow_type="infer").check_properties() == []
    exported = tmp_path / "model.ts"
    ckpt_export("network_def", exported, ROOT / "models" / "model.pt", METADATA, INFERENCE)
    assert torch.jit.load(exported)(torch.rand(1, 1, 70, 45, 2)).shape == (1, 3, 70, 45, 2)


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
    figures = LesionOverlap().compare(segmenter(EYE.scan), EYE.annotation, EYE.scan.geometry)
    assert figures["dice/fluid"] > 0.75


def test_the_result_depends_on_neither_the_window_batch_nor_much_on_the_precision():
    alone = probabilities(amp=False, **{"inferer#windows_per_batch": 1})
    torch.testing.assert_close(
        probabilities(amp=False, **{"inferer#windows_per_batch": 4}), alone, atol=1e-4, rtol=0
    )
    assert ((probabilities() > 0.5) != (alone > 0.5)).sum() < 0.02 * (alone > 0.5).sum()


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 300, 2), (901, 33, 4)])
def test_any_size_is_restored(segmenter, shape):
    result = segmenter(Scan(np.random.default_rng(0).integers(0, 255, shape, dtype=np.uint8)))
    assert result.lesions.shape == shape
    assert result.rows is None


def test_a_scan_gives_the_same_files_in_a_cohort_and_alone_by_either_interface(tmp_path):
    other = simulate_eye(shape=(200, 150, 3), seed=1).scan
    (scans := tmp_path / "scans").mkdir()
    for name, scan in (("another", other), ("eye", EYE.scan)):
        write_label_map(scans / f"{name}.nii.gz", scan.image, scan.geometry)
    command, runner = tmp_path / "command", tmp_path / "runner"
    assert main(["segment", str(scans), "-o", str(command), "--bundle", "fluid_3d"]) == 0
    alone = {"dataset_dir": str(scans / "eye.nii.gz"), "output_dir": str(runner), "report": False}
    create_workflow(config_file=INFERENCE, **alone).run()
    for name in ("eye/measurements.json", "eye/lesions.nii.gz"):
        assert (command / name).read_bytes() == (runner / name).read_bytes()
    assert (
        json.loads((runner / "eye/measurements.json").read_text())["lesion_volume_nl"]["fluid"] > 0
    )
    assert not (runner / "eye/boundaries.npz").exists()
