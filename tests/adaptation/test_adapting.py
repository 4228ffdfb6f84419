"""``retinaseg adapt`` with the shipped model, on small simulated eyes."""

import numpy as np
import pytest

from monai_ext.adaptation import adapting
from monai_ext.adaptation.adapting import PAGE, adapt
from monai_ext.cli import main
from monai_ext.data.phantom import simulated_cases
from monai_ext.engines.run_folder import RunFolder
from monai_ext.engines.scores import Scores
from monai_ext.inference.bundles import load_segmenter
from monai_ext.io.label_maps import write_label_map
from tests.bundles.tiny_runs import interrupt, tracked


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    cases = simulated_cases(40, first_seed=7000, shape=(200, 96, 1), spacing_um=(7.74, 45, 250))
    eyes = (eye for case in cases if (eye := case.load())[1].grading_of("fluid").mask.sum() > 50)
    (folder / "scans").mkdir()
    for name, (scan, truth) in zip("abc", eyes, strict=False):
        (folder / "labels" / name).mkdir(parents=True)
        write_label_map(folder / "scans" / f"{name}.nii.gz", scan.image, scan.geometry)
        mask = truth.grading_of("fluid").mask.view(np.uint8)
        write_label_map(folder / "labels" / name / "fluid.nii.gz", mask, scan.geometry)
    return folder


@pytest.fixture
def small(store):
    sizes = {"affine#size": [96, 48], "streams": {"labelled": 2}, "device": "cpu"}
    return sizes | {"epochs": 2, "steps_per_epoch": 1, "tracking_uri": store}


def test_a_harmful_run_on_masks_resumes_and_returns_the_starting_model(
    lab, small, store, tmp_path, monkeypatch
):
    folder, harmful = tmp_path / "mine", small | {"learning_rate": 0.3, "steps_per_epoch": 2}
    end_epoch = RunFolder._end_epoch
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "_end_epoch", lambda *given: interrupt(end_epoch(*given)))
        adapt([lab], folder, **harmful)
    with pytest.raises(ValueError, match="other scans"):
        adapt([lab / "scans"], folder, **harmful)

    assert adapt([lab], folder, minutes=60, **harmful).headline == "Adapting did harm."
    result, start = load_segmenter(folder), load_segmenter("sd_retinanet")
    assert (result.weights_hash, result.scheme) == (start.weights_hash, start.scheme)
    assert "(discarded)" in (folder / PAGE).read_text(encoding="utf-8")
    assert not (folder / "cache").exists()
    client, run = tracked(store, folder)
    first = client.get_metric_history(run.info.run_id, "validation/error")[0]
    assert (first.step, first.value) == (0, Scores.read(folder).start.error)
    assert run.data.metrics["loss/total"] > 0


def test_without_labels_even_a_better_score_claims_nothing(lab, small, tmp_path, monkeypatch):
    errors = iter([0.3, 0.2])
    monkeypatch.setattr(
        "monai_ext.engines.evaluator.CaseEvaluator.error", property(lambda _: next(errors))
    )
    verdict = adapt([lab / "scans"], tmp_path, minutes=1e-4, **small)
    assert verdict.headline == "Whether adapting helped is unknown."
    assert Scores.read(tmp_path).kept.epoch == 2
    result, start = load_segmenter(tmp_path), load_segmenter("sd_retinanet")
    assert result.scheme == start.scheme and result.weights_hash != start.weights_hash
    page = (tmp_path / PAGE).read_text(encoding="utf-8")
    assert "Adapted model" in page and "Mean shift" in page and "<th>Dice" not in page
    assert Scores.read(tmp_path).start.overall["disagreement_rows"] > 0

    # The kept weights lie halfway, so no further than half of two steps from the start.
    old, new = start.network.state_dict(), result.network.state_dict()
    assert all(new[name].equal(old[name]) for name in old if "running" in name)
    assert 0 < max((new[name] - old[name]).abs().max() for name in old) < 0.0016


def test_unsafe_folders_are_refused_untouched(lab, tmp_path, capsys):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "notes.txt").touch()
    (tmp_path / "odd" / "masks").mkdir(parents=True)
    (tmp_path / "odd/masks/a.nii.gz").write_bytes((lab / "labels/a/fluid.nii.gz").read_bytes())
    for source, folder, message in [
        (lab, tmp_path / "taken", "holds other files"),
        (lab, lab / "mine", "inside a SOURCE"),
        (tmp_path / "odd", tmp_path / "new", "scans without any labels"),
    ]:
        assert main(["adapt", str(source), "-o", str(folder)]) == 1
        assert message in capsys.readouterr().err
        assert not (folder / adapting.DATALIST).exists()
