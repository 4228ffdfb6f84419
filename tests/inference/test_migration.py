"""Bundles and checkpoints of version 0.1.0, rebuilt from the configs that it shipped."""

import json
import re
import shutil
from copy import deepcopy
from pydoc import locate

import pytest
import torch
from ignite.engine import Events
from monai.bundle import ConfigParser, create_workflow

from monai_ext.inference.bundle_files import read_configs, write_configs
from monai_ext.inference.bundles import (
    build,
    copy_bundle,
    find_bundle,
    load_bundle,
    load_segmenter,
    load_workflow,
)
from monai_ext.inference.migration import _released
from monai_ext.inference.workflow import check_settings
from monai_ext.simulator.eye import simulate_eye
from tests.bundles.tiny_runs import TINY_NETWORK, eyes, failure, interrupt

CHANGES = TINY_NETWORK | {"lesions": {"fluid": ["ILM", "IB-RPE"]}}


def old_bundle(folder, origin="sd_retinanet", **changes):
    shutil.copytree(find_bundle(origin), folder, copy_function=shutil.copyfile)
    released = {k.split("/")[1]: v for k, v in deepcopy(_released()).items() if origin in k}
    for name in ("train.json", "inference.json"):
        ConfigParser(released[name]).update(changes)
    write_configs(folder, released)
    return folder


@pytest.fixture
def old(tmp_path):
    folder = old_bundle(tmp_path / "old", **CHANGES, **{"postprocessing#confine_lesions": False})
    torch.save(build(load_bundle(folder), "network_def").state_dict(), folder / "models/model.pt")
    return folder


def test_an_old_bundle_keeps_its_model_and_a_copy_runs_in_the_bundle_runner(old, tmp_path):
    segmenter = load_segmenter(old)
    assert segmenter.scheme.lesion_labels == {"fluid": 1}
    assert segmenter.preprocessing.transforms[-1].transform.spacing_um == (15, 125)
    assert not segmenter.postprocessing.transforms[-1].confine_lesions
    assert segmenter(simulate_eye(shape=(64, 48, 2)).scan).rows.shape == (8, 48, 2)
    config = "configs/inference.json"
    assert "retinaseg copy" in failure(lambda: create_workflow(config_file=str(old / config)))
    for name in ("checkpoint.pt", "patients.json"):
        (old / name).touch()
    new = copy_bundle(old, tmp_path / "new")
    assert not [path for path in new.iterdir() if path.suffix]
    copied = build(create_workflow(config_file=str(new / config)).parser, "segmenter")
    assert copied.weights_hash == segmenter.weights_hash
    assert copied.settings_hash == segmenter.settings_hash
    outputs = read_configs(new)["metadata.json"]["network_data_format"]["outputs"]
    assert outputs["pred"]["num_channels"] == 10


def test_an_old_bundle_is_fine_tuned_and_an_old_checkpoint_resumed(old, store, tmp_path):
    run = tmp_path / "run"
    settings = {"train_cases": eyes(3, 0), "val_cases": [], "epochs": 2, "steps_per_epoch": 1}

    def start(**changes):
        places = {"output_dir": str(run), "tracking_uri": store, "affine#size": [96, 48]}
        workflow = load_workflow(old, "train.json", "finetune.json", **places | settings | changes)
        workflow.initialize()
        return workflow

    first = start()
    started = first.trainer.objective.network.state_dict()
    torch.testing.assert_close(started, load_segmenter(old).network.state_dict())
    first.trainer.add_event_handler(Events.EPOCH_STARTED(once=2), interrupt)
    with pytest.raises(KeyboardInterrupt):
        first.run()
    stored = ConfigParser()
    stored.read_config([old / "configs" / name for name in ("train.json", "finetune.json")])
    as_then = {"format_version": 1, "config": json.dumps(stored.get() | settings)}
    as_then["weighting"] = {"of_other_terms": torch.ones(11)}
    torch.save(torch.load(run / "checkpoint.pt") | as_then, run / "checkpoint.pt")
    assert "another epochs (2)" in failure(lambda: start(epochs=3).run())
    resumed = start()
    assert resumed.trainer.state.epoch == 1
    resumed.run()
    assert load_segmenter(run).scheme == load_segmenter(old).scheme


@pytest.mark.parametrize("origin", ["sd_retinanet", "fluid_3d"])
def test_every_old_config_names_only_what_exists_today(origin, tmp_path):
    folder = old_bundle(tmp_path / "old", origin)
    own = {"test_cases": {"_target_": "monai_ext.data.public.simulated_cases", "count": 1}}
    write_configs(folder, {"own.json": own})
    text = json.dumps(read_configs(folder))
    assert all(map(locate, re.findall(r'"_target_": "(monai_ext[\w.]+)"', text)))
    check_settings(load_bundle(folder, "train.json", "paper.json", "own.json").get(), folder)


def test_what_the_user_changed_stays_and_the_rest_is_todays(tmp_path):
    folder = old_bundle(tmp_path / "old")
    train = json.loads((folder / "configs" / "train.json").read_text())
    train["affine"]["size"] = [64, 64]
    train["train"]["handlers"].append({"_target_": "StatsHandler"})
    write_configs(folder, {"train.json": train})
    migrated, today = (load_bundle(bundle, "train.json") for bundle in (folder, "sd_retinanet"))
    assert migrated["affine"] == today["affine"] | {"size": [64, 64]}
    assert migrated["train#handlers"] == [*today["train#handlers"], {"_target_": "StatsHandler"}]
    assert migrated["epochs"] == 40
    assert migrated["teacher_bundle"] is None


def test_an_old_3d_bundle_keeps_its_windows_optimiser_and_overlays(tmp_path):
    folder = old_bundle(tmp_path / "old", "fluid_3d")
    config = load_bundle(folder, "train.json", "attention_only.json")
    inferer, network = build(config, "inferer"), build(config, "network_def")
    assert (inferer.window, inferer.fixed_window) == ((96, 384, 3), True)
    assert type(build(config, "optimizer")) is torch.optim.AdamW
    assert (len(network.decoders), config["network_def#attention#heads"]) == (1, 2)
    assert len(build(config, "postprocessing").transforms) == 2
