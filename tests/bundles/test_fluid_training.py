"""The 3D bundle's training configs, run on tiny simulated eyes."""

import json

import pytest
import torch
from ignite.engine import Events
from monai.bundle import create_workflow

from monai_ext.inference.bundles import find_bundle, load_segmenter

CONFIGS = find_bundle("fluid_3d") / "configs"


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    """With a store of its own, MLflow keeps pictures under the working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def start(store, tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")

    def start(folder, *overlays, configs=CONFIGS, **overrides):
        settings = {
            "output_dir": str(folder),
            "cache_dir": str(shared / "cache"),
            "tracking_uri": store,
            "simulated_shape": [128, 64, 4],
            "simulated_spacing_um": [15, 60, 200],
            "working_spacing_um": [15, 60],
            "labelled_eyes": 5,
            "unlabelled#count": 1,
            "test_cases#count": 2,
            "patch_size": [32, 32, 2],
            "labelled_patches": 2,
            "unlabelled_patches": 1,
            "epochs": 2,
            "steps_per_epoch": 2,
            "device": "cpu",
        }
        files = [str(configs / file) for file in ("train.json", "simulated.json", *overlays)]
        return create_workflow(config_file=files, **settings | overrides)

    return start


def test_the_model_learns_and_becomes_a_bundle(start, tmp_path):
    schedule = {"steps_per_epoch": 60, "labelled_patches": 4, "learning_rate": 0.01, "amp": False}
    workflow = start(tmp_path / "run", **schedule)
    assert workflow.check_properties() == []
    workflow.run()
    start(tmp_path / "scores", "evaluate.json", configs=tmp_path / "run" / "configs").run()
    scores = json.loads((tmp_path / "scores" / "evaluation.json").read_text())["overall"]
    assert scores["dice/fluid"] > 0.4
    assert {"hd95_mm/IRF", "asd_voxels/IRF", "volume_nl_bias/IRF"} <= set(scores)


def test_an_interrupted_mean_teacher_resumes_exactly(start, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    start(tmp_path / "whole", "mean_teacher.json").run()
    broken = start(tmp_path / "broken", "mean_teacher.json")
    trainer = broken.parser.get_parsed_content("train#trainer")
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=3), interrupt)
    with pytest.raises(KeyboardInterrupt):
        broken.run()
    start(tmp_path / "broken", "mean_teacher.json").run()
    whole, resumed = (torch.load(tmp_path / name / "checkpoint.pt") for name in ("whole", "broken"))
    torch.testing.assert_close(whole["objective"], resumed["objective"], atol=0, rtol=0)


def test_fine_tuning_starts_three_classes_from_the_shipped_two(start, tmp_path):
    workflow = start(tmp_path, "three_classes.json", "finetune.json")
    image = torch.rand(1, 1, 32, 16, 3)
    old = load_segmenter("fluid_3d", device="cpu").network.eval()(image)
    new = workflow.trainer.objective.network.eval()(image)
    torch.testing.assert_close(new[:, :3], old)
    workflow.run()
    assert load_segmenter(tmp_path).scheme.lesion_labels == {"IRF": 1, "SRF": 2, "PED": 3}


def test_a_start_that_lacks_a_class_is_not_kept_in_place_of_the_trained_model(start, tmp_path):
    harmful = {"learning_rate": 0.3, "val_cases": "@test_cases"}
    start(tmp_path, "three_classes.json", "finetune.json", **harmful).run()
    trained = torch.load(tmp_path / "checkpoint.pt")["objective"]["network.decoders.0.head.weight"]
    assert load_segmenter(tmp_path, device="cpu").network.decoders[0].head.weight.equal(trained)


def test_the_network_has_only_the_classes_that_are_graded(start, tmp_path):
    start(tmp_path, lesions={"IRF": [], "foci": []}).run()
    assert load_segmenter(tmp_path).scheme.lesion_labels == {"IRF": 1}


@pytest.mark.parametrize(
    ("overlays", "parameters"),
    [((), 15_643_110), (("supervised.json",), 9_448_866), (("mc_net.json",), 12_347_716)],
)
def test_the_paper_overlay_builds_the_papers_networks(start, tmp_path, overlays, parameters):
    parser = start(tmp_path, "paper.json", *overlays).parser
    assert (
        sum(p.numel() for p in parser.get_parsed_content("network_def").parameters()) == parameters
    )
    assert parser.get_parsed_content("optimizer").defaults["momentum"] == 0.9
    assert set(parser.get_parsed_content("weighting")(1)) == {"dice", "consistency"}


@pytest.mark.parametrize(
    "overlays",
    [
        ("attention_only.json",),
        ("mutual_and_attention.json",),
        ("paper.json",),
        ("paper.json", "unet.json"),
        ("paper.json", "resnet34.json"),
    ],
)
def test_every_design_gives_every_parameter_a_finite_gradient(start, tmp_path, overlays):
    narrow = {"network_def#architecture#channels": [4, 4, 8, 128, 8]}
    parser = start(tmp_path, *overlays, **narrow if "paper.json" in overlays else {}).parser
    trainer = parser.get_parsed_content("train#trainer")
    sum(trainer.objective(parser.get_parsed_content("train#dataset")[0]).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in trainer.objective.parameters())
