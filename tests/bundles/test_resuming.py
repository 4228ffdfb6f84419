"""A run's folder resumes only the same run, and is a bundle of the model that was trained."""

import json
import shutil

import monai
import pytest
import torch
from ignite.engine import Events

from monai_ext.data.cases import FileCase
from monai_ext.engines import run_folder
from monai_ext.engines.run_identity import data_hash
from monai_ext.inference.bundles import load_bundle, load_segmenter
from monai_ext.precision import forcing_dtype
from tests.bundles.tiny_runs import eyes, failure, interrupt

FEW = {"labelled": eyes(3, 0), "unlabelled": [], "val_cases": eyes(1, 90), "epochs": 2}


def test_a_kill_before_the_first_checkpoint_resumes_but_only_on_the_same_data(
    start, tmp_path, monkeypatch
):
    save, folder = run_folder._save, tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            run_folder, "_save", lambda c, p: interrupt() if p.parent == folder else save(c, p)
        )
        start("run", **FEW).run()
    assert (folder / "models" / "model.pt").is_file()
    other_fold = FEW | {"val_cases": eyes(1, 91)}
    assert "scans, labels or folds" in failure(start("run", **other_fold).run)

    again = start("run", **FEW)
    again.trainer.add_event_handler(Events.EPOCH_STARTED(once=2), interrupt)
    with pytest.raises(KeyboardInterrupt):
        again.run()
    assert "scans, labels or folds" in failure(start("run", **other_fold).run)
    start("run", **FEW, dataset_dir="moved", num_workers=0).run()
    assert run_folder.is_complete(folder)


def test_data_are_told_by_content_and_by_side(tmp_path):
    (tmp_path / "here").mkdir()
    for name in "ab":
        (tmp_path / "here" / name).write_text(name)

    def cases(folder, **options):
        return [FileCase(patient=n, scan=tmp_path / folder / n, **options) for n in "ab"]

    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    first = data_hash(cases("here"), [])
    assert data_hash(cases("there"), []) == first
    (tmp_path / "there" / "b").write_text("c")
    others = [(cases("there"), []), (cases("here", weight=2), []), ([], cases("here"))]
    assert first not in [data_hash(*sides) for sides in others]


def test_a_network_configured_through_references_becomes_a_bundle(start, tmp_path):
    network = {
        "widths": "$[@width, 2 * @width]",
        "width": 16,
        "grid": [15, 125],
        "network_def#backbone#channels": "@widths",
        "network_def#backbone#depths": [0, 1],
        "working_spacing_um": "@grid",
    }
    start("run", network=network, **FEW | {"epochs": 1}).run()
    written = json.loads((tmp_path / "run/configs/inference.json").read_text())
    assert written["widths"] == [16, 32]
    assert written["postprocessing"] == load_bundle("sd_retinanet")["postprocessing"]
    loaded = monai.bundle.load("run", bundle_dir=tmp_path, device="cpu")
    segmenter = load_segmenter(tmp_path / "run", device="cpu")
    torch.testing.assert_close(loaded.state_dict(), segmenter.network.state_dict())


def test_a_run_resumes_in_any_precision_and_with_another_devices_optimiser(start, tmp_path):
    path = tmp_path / "run" / run_folder.CHECKPOINT
    small = FEW | {"epochs": 3, "steps_per_epoch": 1, "val_cases": [], "affine#size": [64, 32]}
    for epoch, dtype in enumerate([torch.float32, torch.float16, torch.bfloat16], start=1):
        with forcing_dtype(dtype):
            trainer = start("run", **small, amp=epoch > 1, device="CPU").trainer
            assert trainer.state.epoch == epoch - 1
            trainer.add_event_handler(Events.EPOCH_COMPLETED, trainer.terminate)
            trainer.run()
        checkpoint = torch.load(path)
        assert bool(checkpoint["gradient_scaler"]) == (dtype == torch.float16)
        for group in checkpoint["optimizer"]["param_groups"]:
            group["capturable"] = True  # Only a GPU can.
        torch.save(checkpoint, path)
    assert run_folder.is_complete(path.parent)
