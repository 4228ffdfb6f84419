"""Stock MONAI parts in the bundles and ours in stock engines, mostly as their page shows."""

import json
import re
import sys
from pathlib import Path
from unittest.mock import Mock

import monai
import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from monai.bundle import ConfigParser, create_workflow
from monai.transforms import LoadImaged

from monai_ext import segment_array
from monai_ext.errors import InputError, raising_input_errors
from monai_ext.geometry import Spacing
from monai_ext.inference.bundles import build, copy_bundle, find_bundle, load_bundle, load_segmenter
from monai_ext.io.label_maps import write_label_map
from monai_ext.io.reading import read_scan
from monai_ext.simulator.eye import simulate_eye
from tests.bundles.tiny_runs import CONFIGS, tracked

PAGE = (Path(__file__).parents[2] / "docs/how-to/monai.md").read_text(encoding="utf-8")
INFERENCE_OVERLAY, TRAINING_OVERLAY = re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    scan = simulate_eye(shape=(200, 128, 3), spacing=Spacing(7.74, 23.4, 120), lesions=["IRF"]).scan
    write_label_map(
        path := tmp_path_factory.mktemp("scan") / "eye.nii.gz", scan.image, scan.geometry
    )
    return path


@pytest.fixture(scope="module")
def expected(path):
    return load_segmenter("sd_retinanet")(read_scan(path))


def lesions_in(labels, scheme):
    return (np.asarray(labels).astype(int) - len(scheme.boundaries)).clip(min=0)


def with_step(part, step):
    parser = load_bundle("sd_retinanet")
    parser[f"{part}#transforms"].append(step)
    return build(parser, "segmenter")


def test_the_python_examples_agree_with_the_segmenter(path, expected, monkeypatch):
    monkeypatch.chdir(path.parent)
    hook, names = sys.excepthook, {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, names)
    assert sys.excepthook is hook
    from_array = segment_array(read_scan(path).image, (7.74, 23.4, 120), "R")
    np.testing.assert_allclose(from_array.segmentation.rows, expected.rows, atol=0.01)
    np.testing.assert_array_equal(names["boundaries"], expected.rows)
    np.testing.assert_array_equal(lesions_in(names["labels"][0], expected.scheme), expected.lesions)
    assert 200 < from_array.measurements.mean_thickness_um["ILM to BM"] < 600
    assert names["spacing"] == pytest.approx((7.74, 23.4, 120))
    assert names["working"].shape == (1, 400, 132, 3)
    assert all(
        parameter.grad.any() for parameter in names["own"].parameters() if parameter.ndim > 1
    )


def test_monai_loads_the_3d_network_with_its_weights():
    network = monai.bundle.load("fluid_3d", bundle_dir=find_bundle("fluid_3d").parent, device="cpu")
    shipped = load_segmenter("fluid_3d", device="cpu").network
    torch.testing.assert_close(network.state_dict(), shipped.state_dict())


def test_the_3d_bundle_takes_stock_windows_and_keeps_the_largest_lesion(path, tmp_path):
    (overlay := tmp_path / "mine.json").write_text(INFERENCE_OVERLAY)
    config = find_bundle("fluid_3d") / "configs" / "inference.json"
    workflow = create_workflow(config_file=[str(config), str(overlay)])
    largest = build(workflow.parser, "segmenter")(read_scan(path)).lesions
    usual = load_segmenter("fluid_3d")(read_scan(path)).lesions > 0
    assert max(monai.transforms.utils.measure.label(largest == k).max() for k in (1, 2)) == 1
    assert usual[largest > 0].mean() > 0.5


def test_the_2d_bundle_takes_a_stock_inferer(path, expected):
    inferer = {"_target_": "SliceInferer", "spatial_dim": 2, "roi_size": [-1, -1]}
    result = load_segmenter("sd_retinanet", inferer=inferer)(read_scan(path))
    assert np.median(abs(result.rows - expected.rows)) < 0.5
    assert (result.lesions == expected.lesions)[expected.lesions > 0].mean() > 0.8


def test_the_2d_bundle_takes_stock_transforms(path, expected):
    scaled = with_step("preprocessing", {"_target_": "ScaleIntensityd", "keys": "image"})
    assert abs(scaled(read_scan(path)).rows - expected.rows).mean() < 0.1
    step = {"_target_": "KeepLargestConnectedComponentd", "keys": "pred"}
    kept = with_step("postprocessing", step)(read_scan(path)).lesions
    assert 0 < np.count_nonzero(kept) < np.count_nonzero(expected.lesions)


@pytest.mark.parametrize(
    ("part", "step", "message"),
    [
        ("preprocessing", {"_target_": "ScaleIntensityd", "maxv": 255}, "from 0 to 1"),
        ("preprocessing", {"_target_": "NormalizeIntensityd"}, "from 0 to 1"),
        ("preprocessing", {"_target_": "Flipd", "spatial_axis": 1}, "cannot be put back"),
        ("postprocessing", {"_target_": "Flipd", "spatial_axis": 1}, "own grid"),
    ],
)
def test_a_step_that_would_give_wrong_numbers_is_refused(path, part, step, message):
    segmenter = with_step(part, step | {"keys": "image" if part == "preprocessing" else "pred"})
    with pytest.raises(InputError, match=message):
        segmenter(read_scan(path))


def test_an_image_from_a_stock_reader_is_refused(path):
    loaded = LoadImaged("image", ensure_channel_first=True)({"image": path})
    with pytest.raises(InputError, match="OCTReader"), raising_input_errors():
        load_bundle("sd_retinanet").preprocessing(loaded)


def test_training_takes_stock_parts_and_tracking(start, store, tmp_path):
    (overlay := tmp_path / "mine.json").write_text(TRAINING_OVERLAY)
    grid = {"working_spacing_um": [15, 125], "noise#prob": 1}
    start("run", overlay, network=grid, epochs=1, tracking="mlflow").run()
    client, run = tracked(store, tmp_path / "run")
    assert 0 <= run.data.metrics["validation/mean_dice"] <= 1
    (stock,) = client.search_runs([client.get_experiment_by_name("monai_experiment").experiment_id])
    assert {"train_loss", "mad_rows"} <= set(stock.data.metrics)
    assert isinstance(
        load_segmenter(tmp_path / "run").network.backbone.network, monai.networks.nets.UNet
    )


def test_inference_takes_tracking(path, store, tmp_path):
    places = {"dataset_dir": str(path), "output_dir": str(tmp_path), "tracking_uri": store}
    options = {"tracking": "mlflow", "experiment_name": "inference", "report": False}
    monai.bundle.run(config_file=str(CONFIGS / "inference.json"), **places, **options)
    client = MlflowClient(store)
    (run,) = client.search_runs([client.get_experiment_by_name("inference").experiment_id])
    assert run.info.status == "FINISHED"
    assert (tmp_path / "eye" / "measurements.json").is_file()


def test_a_stock_dice_scores_what_was_graded(start):
    metric = json.loads(TRAINING_OVERLAY)["validate#key_metric"]
    overrides = {"validate#key_metric": metric, "val_cases#count": 1, "val_cases#first_seed": 2}
    shipped = {"weights": str(CONFIGS.parent / "models" / "model.pt")}
    evaluator = start("run", network=shipped, **overrides).evaluator
    evaluator.run()
    figures = evaluator.state.metrics
    dices = [figures.get(f"dice/{name}") for name in evaluator.segmenter.scheme.lesions]
    assert 0 < figures["mean_dice"] == pytest.approx(np.mean([d for d in dices if d is not None]))


@pytest.mark.parametrize("bundle", ["sd_retinanet", "fluid_3d"])
def test_monai_labels_stock_task_returns_the_labels_in_place(bundle, path, monkeypatch):
    pytest.importorskip("monailabel")
    from monai_ext.label_server.installation import make_monailabel_importable

    make_monailabel_importable()
    # Its transforms import these for other tasks, and the `label` extra leaves them out.
    for name in ("expiring_dict", "shapely.geometry", "torchvision.utils"):
        monkeypatch.setitem(sys.modules, name, Mock())
    from monailabel.tasks.infer.bundle import BundleInferTask

    task = BundleInferTask(str(find_bundle(bundle)), {})
    written, _ = task({"image": str(path), "device": "cpu"})
    image, labels = (LoadImaged("x")({"x": file})["x"][None] for file in (path, written))
    Path(written).unlink()
    on_image = monai.transforms.ResampleToMatch(mode="nearest")(labels, image)[0]
    result = load_segmenter(bundle, device="cpu")(read_scan(path))
    found = lesions_in(on_image, result.scheme).transpose(1, 0, 2)
    np.testing.assert_array_equal(found, result.lesions)
    assert list(task.labels.values()) == [*range(1, len(result.scheme.channel_names))]


def test_a_setting_behind_a_reference_or_an_expression_changes_the_hash(monkeypatch):
    def digest(**overrides):
        return build(load_bundle("sd_retinanet", **overrides), "running_config").model_hash()

    referred = [digest(working_spacing_um="@grid", grid=[step, 20]) for step in (4, 4, 5)]
    assert referred[0] == referred[1] != referred[2]
    evaluated = set()
    for step in "45":
        monkeypatch.setenv("STEP", step)
        evaluated.add(digest(working_spacing_um="$[int(__import__('os').environ['STEP']), 20]"))
    assert len(evaluated) == 2
    assert digest(output_dir="elsewhere", device="cpu") == digest()


def test_a_plain_parser_never_takes_other_weights(tmp_path):
    parser = ConfigParser()
    parser.read_config(copy_bundle("sd_retinanet", tmp_path) / "configs" / "inference.json")
    with pytest.raises(InputError, match="bundle_root"):
        build(parser, "segmenter")
    parser["bundle_root"] = str(tmp_path)
    assert build(parser, "weights") == f"{tmp_path}/models/model.pt"


def test_a_folder_named_like_a_shipped_bundle_is_not_passed_over_in_silence(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    own = copy_bundle("fluid_3d", "fluid_3d").resolve()
    assert find_bundle("./fluid_3d") == find_bundle(Path("fluid_3d")) == own
    assert find_bundle("fluid_3d") != own
    assert "give ./fluid_3d" in caplog.text


@pytest.mark.parametrize("name", ["sd_retinanet", "fluid_3d"])
def test_the_inferers_take_a_batch(name, path):
    segmenter = load_segmenter(name, device="cpu")
    image = segmenter.preprocessing({"image": path})["image"].as_tensor()[..., :32, :2]
    with monai.networks.eval_mode(segmenter.network):
        both, alone = (
            monai.data.decollate_batch(segmenter.inferer(torch.stack(images), segmenter.network))
            for images in ([image.flip(2), image], [image])
        )
    torch.testing.assert_close(both[1], alone[0])
