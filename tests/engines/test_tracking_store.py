"""A run's own MLflow store."""

import shutil
from pathlib import Path

from mlflow import MlflowClient

from monai_ext.engines.tracking_store import STORE, create_store, landing_page, pictures_uri


def test_a_moved_run_keeps_its_pictures_and_is_where_the_page_leads(store, tmp_path):
    MlflowClient(store).search_experiments()
    (first := tmp_path / "first run").mkdir()
    shutil.copyfile(Path(store.removeprefix("sqlite:///")), first / STORE)
    client = MlflowClient(uri := create_store(first))
    experiment = client.create_experiment("moving", pictures_uri(uri))
    run = client.create_run(experiment).info.run_id
    client.log_text(run, "kept", "overlay/note.txt")

    shutil.copytree(first, moved := tmp_path / "moved")
    shutil.rmtree(first / "mlflow")
    assert len(MlflowClient(create_store(moved)).list_artifacts(run, "overlay")) == 1
    assert landing_page(moved).startswith(f"#/experiments/{experiment}/runs")
