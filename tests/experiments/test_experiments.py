"""Experiments from definition to table, on tiny simulated eyes."""

import json

import pandas as pd
import pytest
from mlflow import MlflowClient
from monai.bundle import ConfigParser

from monai_ext.cli import main
from monai_ext.data.cases import FileCase, MaskFile
from monai_ext.data.datalist import read_entries
from monai_ext.engines.tracking_store import store_uri
from monai_ext.engines.trainer import ObjectiveTrainer
from monai_ext.experiments.adapting import Lab, adapting
from monai_ext.experiments.protocol import SHIPPED, merge_overlays, read_protocol
from monai_ext.experiments.runner import run_experiment
from monai_ext.experiments.runs import Trial
from monai_ext.geometry import Spacing
from monai_ext.inference.bundles import build, find_bundle, load_segmenter
from monai_ext.inference.workflow import check_settings
from monai_ext.io.label_maps import write_label_map
from monai_ext.simulator.eye import simulate_eye
from tests.bundles.tiny_runs import TINY_NETWORK, eyes

TINY = {"train_cases": eyes(3, 0), "val_cases": [], "epochs": 2, "steps_per_epoch": 1}


def write_protocol(folder, **changes):
    protocol = {
        "description": "A <b>trial</b>",
        "bundle": "sd_retinanet",
        "base": [TINY, TINY_NETWORK, {"affine#size": [96, 48], "streams": {"layers": 2}}],
        "methods": {"Ours": [], "=Other | one": ["lbrm.json"]},
        "tests": {"First": [{"test_cases": eyes(3, 90)}], "Second": [{"test_cases": eyes(1, 95)}]},
        "figures": {"MAD": ["First", "mad_um"]},
    }
    (path := folder / "trial.json").write_text(json.dumps(protocol | changes))
    return path


def test_an_interrupted_experiment_resumes_and_shares_its_runs(tmp_path, monkeypatch):
    ungraded = {"": [{"boundaries": ["ILM", "ELM", "IS/OS", "IB-RPE", "OB-RPE", "BM", "sclera"]}]}
    path = write_protocol(tmp_path, plots=["curves", "style"], conditions=ungraded)
    out = tmp_path / "out"
    steps, step = [], ObjectiveTrainer._iteration

    def interrupted_once(trainer, *arguments):
        steps.append(trainer.state.iteration)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    monkeypatch.setattr(ObjectiveTrainer, "_iteration", interrupted_once)
    assert main(["experiment", str(path), "-o", str(out)]) == 130
    assert main(["experiment", str(path), "-o", str(out)]) == 0
    assert steps == [1, 2, 1, 2, 2]

    page = (out / "trial" / "results.md").read_text()
    scores = pd.read_csv(out / "trial" / "scores.csv")
    overall = scores[scores["scan"] == "overall"].set_index("method")["value"]
    assert f"| Ours | {overall['Ours']:.2f} |" in page
    assert "| =Other \\| one | MAD |" in page
    assert "<b>" not in page
    assert list(overall.index) == ["Ours", "'=Other | one"]
    assert {file.stem for file in out.glob("trial/*.png")} == {"scores", "curves", "style"}
    client = MlflowClient(store_uri(out))
    tracked = client.search_runs([client.get_experiment_by_name("sd_retinanet").experiment_id])
    logged = sorted(run.data.metrics["test/First/mad_um"] for run in tracked)
    assert logged == pytest.approx(sorted(overall))

    run_experiment(write_protocol(tmp_path, conditions=ungraded, methods={"Renamed": []}), out)
    assert len(steps) == 5


@pytest.mark.parametrize("overlay", ["lbrm_position", "sd_layernet", "pixel_unet"])
def test_each_comparator_trains_and_becomes_a_bundle(tmp_path, overlay):
    run_experiment(write_protocol(tmp_path, methods={"One": [f"{overlay}.json"]}), tmp_path)
    (folder,) = tmp_path.glob("runs/*")
    scan, _ = build(ConfigParser({"eyes": eyes(1, 9)}), "eyes")[0].load()
    segmenter = load_segmenter(folder)
    assert segmenter(scan).rows.shape == (len(segmenter.scheme.boundaries), 48, 4)
    assert segmenter.postprocessing.transforms[-1].confine_lesions == (overlay == "lbrm_position")


def test_the_size_agreement_experiment_plots_volumes(tmp_path):
    small = {"simulated_shape": [96, 64, 3], "epochs": 1, "steps_per_epoch": 1}
    definition = read_protocol(SHIPPED / "size_agreement.json").model_dump()
    definition |= {"conditions": {"10%": []}, "methods": {"Both": []}}
    page = run_experiment(write_protocol(tmp_path, **definition), tmp_path, settings=small)
    scores = pd.read_csv(page.with_name("scores.csv"))
    assert {"Dice", "Volume bias nL"} <= set(scores["figure"])
    assert page.with_name("agreement.png").stat().st_size > 10_000


def test_one_starting_model_is_adapted_to_the_masks_that_a_lab_drew(tmp_path):
    cases = []
    for seed in range(4):
        eye = simulate_eye(shape=(128, 48, 1), spacing=Spacing(15, 125, 400), seed=seed)
        scan, mask = (tmp_path / f"{kind}{seed}.nii.gz" for kind in ("scan", "mask"))
        write_label_map(scan, eye.scan.image, eye.scan.geometry)
        write_label_map(mask, (eye.scan.image > 100).view("uint8"), eye.scan.geometry)
        cases.append(FileCase(patient=f"{seed}", scan=scan, lesions={"IRF": [MaskFile(mask)]}))
    lab = Lab(sets=[cases], graded=2, masks=["IRF"])
    entries = read_entries(lab.write(tmp_path / "lab"))
    assert [entry.scan for entry in entries] == [case.scan for case in cases]
    kept = [(entry, case) for entry, case in zip(entries, cases, strict=True) if entry.lesions]
    assert len(kept) == 2
    for entry, case in kept:
        drawn, given = (one.load()[1].lesions["IRF"].mask for one in (entry.case(), case))
        assert (drawn == given).all()

    def trial(seed, adaptation):
        config = {"seed": seed, "adaptation": adaptation}
        return adapting(Trial("", "", 0, seed, tmp_path, config, {}, tmp_path))

    assert trial(1, {}).start.config == trial(2, None).config == {"seed": 0}


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.json")), ids=lambda path: path.stem)
def test_every_shipped_experiment_has_distinct_and_complete_configs(path):
    protocol = read_protocol(path)
    folders, configs = [find_bundle(protocol.bundle) / "configs"], []
    for condition in protocol.conditions.values():
        for method in protocol.methods.values():
            training = merge_overlays(["train.json", *protocol.base, *condition, *method], folders)
            settings = {key: value for key, value in training.items() if key != "adaptation"}
            check_settings(settings, folders[0].parent)
            for test in protocol.tests.values():
                configs.append(json.dumps(merge_overlays([training, *test], folders)))
    assert len(set(configs)) == len(configs)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"method": {}}, [], "trial.json: method"),
        ({"figures": {"MAD": ["Third", "mad_um"]}}, [], "Third, which is not in 'tests'"),
        ({}, ["--overlay", "lbmr.json"], "lbmr.json: no such overlay"),
        ({}, ["--set", "epoch=3"], "unknown setting epoch"),
        ({}, ["--set", "afine#size=3"], "unknown setting afine#size"),
    ],
)
def test_mistakes_are_named_before_training(tmp_path, capsys, changes, options, message):
    path = write_protocol(tmp_path, **changes)
    assert main(["experiment", str(path), "-o", str(tmp_path), *options]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("checkpoint.pt"))
