"""The 2D bundle's training configs, run on tiny simulated eyes."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from ignite.engine import Events
from mlflow import MlflowClient

from monai_ext.engines.tracking_store import store_uri
from monai_ext.inference.bundles import load_segmenter
from monai_ext.schemes import BOUNDARY_NAMES
from tests.bundles.tiny_runs import eyes, failure, interrupt, tracked


def test_the_model_learns_is_tracked_and_becomes_a_bundle(start, store, tmp_path):
    quick = {"steps_per_epoch": 50, "learning_rate": 0.01, "deformations": [], "amp": False}
    workflow = start("run", "reconstruction.json", **quick)
    assert workflow.check_properties() == []
    validator = workflow.parser.get_parsed_content("validate#evaluator")
    validator.run()
    untrained = validator.state.metrics["mad_rows"]
    workflow.run()

    client, run = tracked(store, tmp_path / "run")
    assert run.info.status == "FINISHED"
    assert run.data.metrics["validation/mad_rows"] < min(untrained / 3, 2.5)
    assert {"loss/reconstruction", "weight/dice", "weight/kl"} <= set(run.data.metrics)
    assert {"data_hash", "learning_rate"} <= set(run.data.params)
    artifacts = {item.path for item in client.list_artifacts(run.info.run_id)}
    assert artifacts == {"config.json", "overlay", "reconstruction"}

    own = tmp_path / "run" / "configs"
    start("scores", "evaluate.json", configs=own, network={}, test_cases=eyes(2, 90)).run()
    scores = json.loads((tmp_path / "scores" / "evaluation.json").read_text())
    assert len(scores["cases"]) == 2
    assert scores["weights_sha256"] == load_segmenter(tmp_path / "run").weights_hash
    assert scores["overall"]["mad_um"] == pytest.approx(15 * scores["overall"]["mad_rows"])
    assert scores["overall"]["mad_rows"] < 2.5
    assert scores["overall"]["boundary_crossings"] == 0
    assert scores["overall"]["misplaced_lesion_voxels"] == 0


def test_a_non_finite_loss_stops_the_run_which_then_resumes_exactly(start, store, tmp_path):
    start("whole", "triplets.json").run()
    broken = start("broken", "triplets.json")
    trainer = broken.parser.get_parsed_content("train#trainer")
    bias = trainer.objective.network.boundary_head.output.bias.data
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=5), lambda: bias.fill_(torch.nan))
    assert "step 6: the loss kl" in failure(broken.run)
    assert tracked(store, tmp_path / "broken")[1].info.status == "FAILED"
    assert "another learning_rate" in failure(start("broken", "triplets.json", learning_rate=1).run)

    start("broken", "triplets.json").run()
    assert tracked(store, tmp_path / "broken")[1].info.status == "FINISHED"
    for file, part in (("checkpoint.pt", "objective"), ("models/model.pt", None)):
        whole, resumed = (torch.load(tmp_path / name / file) for name in ("whole", "broken"))
        torch.testing.assert_close(
            whole.get(part, whole), resumed.get(part, resumed), atol=0, rtol=0
        )
    assert "is complete" in failure(start("broken", "triplets.json").run)


@pytest.fixture
def server(store, tmp_path):
    """``retinaseg mlflow`` on the shared store, which also serves as a remote tracking server."""
    MlflowClient(store)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder = Path(store.removeprefix("sqlite:///")).parent
    command = [Path(sys.executable).with_name("retinaseg"), "mlflow", folder, "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as process:
        try:
            for _ in range(600):
                with socket.socket() as client:
                    if process.poll() is not None or not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.25)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_remote_tracking_server_gets_the_run_and_its_pictures(start, server, tmp_path):
    start("run", epochs=1, tracking_uri=server, **{"train#handlers#1#experiment": "remote"}).run()
    client, run = tracked(server, tmp_path / "run", "remote")
    assert run.info.status == "FINISHED"
    assert len(client.list_artifacts(run.info.run_id, "overlay")) == 1
    assert not (tmp_path / "run" / "mlflow").exists()


def test_a_run_stopped_while_its_store_is_made_starts_again(start, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mlflow.store.db.utils._upgrade_db", interrupt)
        start("run", epochs=1, tracking_uri=None).run()
    assert not (tmp_path / "run" / "mlflow.db").exists()
    start("run", epochs=1, tracking_uri=None).run()
    assert tracked(store_uri(tmp_path / "run"), tmp_path / "run")[1].info.status == "FINISHED"


def test_a_full_disk_stops_the_run_in_one_line_and_keeps_its_checkpoint(
    start, tmp_path, monkeypatch
):
    def full(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    workflow = start("run")
    trainer = workflow.parser.get_parsed_content("train#trainer")
    fill = partial(monkeypatch.setattr, Path, "write_bytes", full)
    trainer.add_event_handler(Events.EPOCH_STARTED(once=2), lambda: fill())
    assert "No space left" in failure(workflow.run)
    assert torch.load(tmp_path / "run" / "checkpoint.pt")["epoch"] == 1
    assert load_segmenter(tmp_path / "run").scheme == workflow.evaluator.segmenter.scheme
    assert not list(tmp_path.rglob("*.partial"))


def test_resuming_keeps_a_better_earlier_model(start, tmp_path):
    start("run", epochs=2).run()
    path, best = tmp_path / "run" / "checkpoint.pt", load_segmenter(tmp_path / "run").weights_hash
    torch.save(torch.load(path) | {"epoch": 1, "best_error": 0.0}, path)
    start("run", epochs=2, val_interval=1).run()
    assert torch.load(path)["epoch"] == 2
    assert load_segmenter(tmp_path / "run").weights_hash == best


def test_fine_tuning_starts_new_labels_from_the_nearest_shipped_ones(start, tmp_path):
    lesions = {"IRF": ["ILM", "IS/OS"], "PED": ["OB-RPE", "BM"]}
    scheme = {"boundaries": list(BOUNDARY_NAMES), "lesions": lesions}
    workflow = start("run", "finetune.json", network={}, epochs=1, val_cases=[], **scheme)
    image = torch.rand(1, 1, 64, 32)
    shipped = load_segmenter("sd_retinanet", device="cpu")
    old = shipped.network.eval().logits(image)
    new = workflow.trainer.objective.network.eval().logits(image)
    known = [BOUNDARY_NAMES.index(name) for name in shipped.scheme.boundaries]
    torch.testing.assert_close(new[0][:, known], old[0])
    torch.testing.assert_close(new[0][:, 2], old[0][:, 1])  # GCL/IPL starts as RNFL/GCL.
    classes = [0, *map(shipped.scheme.lesion_labels.get, lesions)]
    torch.testing.assert_close(new[1], old[1][:, classes])
    workflow.run()
    assert load_segmenter(tmp_path / "run").scheme.lesion_labels == {"IRF": 1, "PED": 2}
    metadata = json.loads((tmp_path / "run" / "configs" / "metadata.json").read_text())
    assert metadata["network_data_format"]["outputs"]["pred"]["num_channels"] == 14


def test_the_paper_overlay_trains_efficientnet_on_eleven_boundaries(start):
    small = {"working_spacing_um": [30, 125], "affine#size": [64, 32], "streams": {"labelled": 2}}
    workflow = start("run", "paper.json", network=small, amp=False)
    assert workflow.trainer.optimizer.defaults["lr"] == 1e-4
    objective = workflow.trainer.objective
    terms = objective(workflow.parser.get_parsed_content("train#dataset")[0])
    sum(terms.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in objective.parameters())
    assert objective.network.eval()(torch.rand(1, 1, 62, 37)).shape == (1, 15, 62, 37)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epoch": 5}, "unknown setting epoch"),
        ({"loss_scales#dise": 5}, "dise"),
        ({"streams#layer": 5}, "unknown stream layer"),
        ({"val_cases": eyes(1, 0)}, "same patient"),
        ({"labelled": []}, "no training case grades ILM"),
        ({"labelled": [], "unlabelled": []}, "no training cases"),
    ],
)
def test_mistakes_stop_the_run_before_it_trains(start, tmp_path, overrides, message):
    assert message in failure(lambda: start("run", **overrides).run())
    assert not (tmp_path / "run" / "checkpoint.pt").exists()
