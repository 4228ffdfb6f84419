"""The MLflow store inside a run's folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from monai_ext.errors import InputError, writing_to
from monai_ext.io.atomic import replacing

STORE = "mlflow.db"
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
    return store_uri(folder)


def pictures_uri(tracking_uri: str) -> str | None:
    """The folder beside a SQLite store. A server chooses for itself."""
    store = Path(tracking_uri.removeprefix(SQLITE)).resolve()
    return store.with_name("mlflow").as_uri() if tracking_uri.startswith(SQLITE) else None


def serve_ui(run_dir: str | Path, *, port: int) -> None:
    """Serve the MLflow UI on 127.0.0.1 until interrupted, with its usage reporting off."""
    if not Path(run_dir, STORE).is_file():
        raise InputError(f"{run_dir}: it holds no {STORE}; give a training run's output folder")
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    store = ["--backend-store-uri", store_uri(Path(run_dir))]
    command = [sys.executable, "-m", "mlflow", "ui", *store, *options]
    # Its job workers take a gigabyte and serve nothing here.
    without_jobs = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    if subprocess.run(command, env=without_jobs).returncode:
        raise InputError(f"the MLflow UI stopped; if port {port} is taken, choose another --port")
