"""The MLflow store inside a run's folder."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from monai_ext.errors import InputError, writing_to
from monai_ext.io.atomic import replacing

STORE, PICTURES = "mlflow.db", "mlflow"
PICTURE_COLUMNS = {"experiments": "artifact_location", "runs": "artifact_uri"}
SQLITE = "sqlite:///"


def store_uri(run_dir: str | Path) -> str:
    """The tracking URI of a run's own SQLite store."""
    return f"{SQLITE}{Path(run_dir, STORE).resolve()}"


def create_store(folder: Path) -> str:
    """Return the URI of a folder's store. A new one appears whole, as MLflow cannot finish one."""
    from mlflow import MlflowClient

    if not (store := folder / STORE).exists():
        with writing_to(folder), TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            MlflowClient(store_uri(Path(scratch))).search_experiments()
            with replacing(store) as partial:
                shutil.copyfile(Path(scratch, STORE), partial)
    follow_move(folder)
    return store_uri(folder)


def follow_move(folder: Path) -> None:
    """Point a store at the pictures beside it, as MLflow records their absolute place."""
    here = pictures_uri(store_uri(folder))
    stale = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location != ?"
    with closing(sqlite3.connect(folder / STORE)) as store, store:
        for (place,) in store.execute(stale, [here]).fetchall():
            if place.startswith("file:") and place.endswith(f"/{PICTURES}"):
                for table, column in PICTURE_COLUMNS.items():
                    move = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                    store.execute(move, [place, here])


def landing_page(folder: Path) -> str:
    """Where the UI shows a store's only run, or else the runs of its latest experiment."""
    latest = "SELECT experiment_id, run_uuid FROM runs ORDER BY start_time DESC LIMIT 2"
    with closing(sqlite3.connect(folder / STORE)) as store:
        runs = store.execute(latest).fetchall()
    if not runs:
        return ""
    experiment, run = runs[0]
    curves = f"/{run}/model-metrics" if len(runs) == 1 else ""
    return f"#/experiments/{experiment}/runs{curves}?workflowType=machine_learning"


def pictures_uri(tracking_uri: str) -> str | None:
    """The folder beside a SQLite store. A server chooses for itself."""
    store = Path(tracking_uri.removeprefix(SQLITE)).resolve()
    return store.with_name(PICTURES).as_uri() if tracking_uri.startswith(SQLITE) else None


def serve_ui(run_dir: str | Path, *, port: int) -> None:
    """Serve the MLflow UI on 127.0.0.1 until interrupted, with its usage reporting off."""
    if not Path(run_dir, STORE).is_file():
        raise InputError(f"{run_dir}: it holds no {STORE}; give a training run's output folder")
    try:
        follow_move(Path(run_dir))
        page = landing_page(Path(run_dir))
    except sqlite3.Error as error:
        raise InputError(f"{Path(run_dir, STORE)}: it cannot be used ({error})") from error
    print(f"Once it has started, open http://127.0.0.1:{port}/{page}", flush=True)
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    store = ["--backend-store-uri", store_uri(Path(run_dir))]
    command = [sys.executable, "-m", "mlflow", "ui", *store, *options]
    # Its job workers take a gigabyte and serve nothing here.
    without_jobs = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with subprocess.Popen(command, env=without_jobs) as server:
        try:
            failed = server.wait()
        finally:
            server.terminate()
            server.wait()
    if failed:
        raise InputError(f"the MLflow UI stopped; if port {port} is taken, choose another --port")
