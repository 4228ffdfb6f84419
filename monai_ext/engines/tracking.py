"""Logging a training run to MLflow."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import ignite.distributed as idist
from ignite.engine import Events
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from monai.networks.utils import eval_mode
from sqlalchemy.exc import SQLAlchemyError

from monai_ext.engines.tracking_store import create_store, pictures_uri, store_uri
from monai_ext.engines.trainer import ObjectiveTrainer
from monai_ext.errors import InputError
from monai_ext.inference.workflow import RunningConfig, as_json

LONGEST_PARAMETER = 6000
STORE_ERRORS = (MlflowException, SQLAlchemyError, OSError)
# Makes the UI open the experiment on its runs and curves.
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}


@contextmanager
def _naming_failures() -> Iterator[None]:
    try:
        yield
    except STORE_ERRORS as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"MLflow cannot record the run ({cause}); check the free space or the server, "
            "and repeat the command to resume"
        ) from error


def find_run(client: MlflowClient, folder: Path) -> str | None:
    """The ID of the latest MLflow run that trained into a folder."""
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(experiments, f"tags.folder_sha256 = '{_folder_hash(folder)}'")
    return runs[0].info.run_id if runs else None


def _folder_hash(folder: Path) -> str:
    """Stands for a path in MLflow's queries, which cannot quote every character."""
    return hashlib.sha256(bytes(folder.resolve())).hexdigest()


class MLflowTracker:
    """Log the config, each epoch's figures and preview pictures from the first rank.

    MONAI's handler leaves a crashed run as running and adds the next run to it. Here a crash marks
    the run as failed, and only resuming the same folder continues it.

    Args:
        tracking_uri: By default ``mlflow.db`` in the output folder, with pictures beside it.
        data_hash: Identifies the cases.
        interval: Epochs between previews.
    """

    def __init__(
        self,
        *,
        output_dir: str | Path,
        experiment: str,
        config: RunningConfig,
        data_hash: str,
        interval: int,
        tracking_uri: str | None = None,
    ) -> None:
        self.folder = Path(output_dir).resolve()
        self.experiment = experiment
        self.config = config
        self.data_hash = data_hash
        self.interval = interval
        self.tracking_uri = tracking_uri

    def attach(self, trainer: ObjectiveTrainer) -> None:
        if idist.get_rank() == 0:
            trainer.add_event_handler(Events.STARTED, self._start)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._log_epoch)
            trainer.add_event_handler(Events.COMPLETED, self._finish)
            trainer.add_event_handler(Events.EXCEPTION_RAISED, self._fail)

    @_naming_failures()
    def _start(self, trainer: ObjectiveTrainer) -> None:
        if (uri := self.tracking_uri) in (None, store_uri(self.folder)):
            uri = create_store(self.folder)
        self.client = MlflowClient(uri)
        if experiment := self.client.get_experiment_by_name(self.experiment):
            experiment_id = experiment.experiment_id
        else:
            pictures = pictures_uri(uri)
            experiment_id = self.client.create_experiment(self.experiment, pictures, TRAINING_VIEW)
        if trainer.state.epoch and (earlier := find_run(self.client, self.folder)):
            self.run_id = earlier
            self.client.update_run(self.run_id, status="RUNNING")
            return
        tags = {"output_dir": str(self.folder), "folder_sha256": _folder_hash(self.folder)}
        run = self.client.create_run(experiment_id, run_name=self.folder.name, tags=tags)
        self.run_id = run.info.run_id
        config = {key: value for key, value in self.config.parser.get().items() if key != "_meta_"}
        resolved = self.config.settings(["train#trainer"])
        config = as_json({key: resolved.get(key, value) for key, value in config.items()})
        settings = {**config, "data_hash": self.data_hash}
        parameters = [Param(k, str(v)[:LONGEST_PARAMETER]) for k, v in settings.items()]
        self.client.log_batch(self.run_id, params=parameters)
        self.client.log_dict(self.run_id, config, "config.json")
        self._log_figures(trainer)  # The starting model's, if it was scored.

    def _log_figures(self, trainer: ObjectiveTrainer) -> None:
        state, now = trainer.state, int(time.time() * 1000)
        metrics = [Metric(name, value, now, state.epoch) for name, value in state.metrics.items()]
        self.client.log_batch(self.run_id, metrics=metrics)

    @_naming_failures()
    def _log_epoch(self, trainer: ObjectiveTrainer) -> None:
        state = trainer.state
        self._log_figures(trainer)
        if state.epoch % self.interval == 0 or state.epoch == state.max_epochs:
            with eval_mode(trainer.objective):
                pictures = trainer.objective.preview(state.batch)  # type: ignore[operator]
            for name, picture in pictures.items():
                self.client.log_image(self.run_id, picture, f"{name}/epoch_{state.epoch:04}.png")

    def _finish(self) -> None:
        self.client.set_terminated(self.run_id, "FINISHED")

    def _fail(self, trainer: ObjectiveTrainer, error: BaseException) -> None:
        if hasattr(self, "run_id"):
            with suppress(*STORE_ERRORS):
                self.client.set_terminated(self.run_id, "FAILED")
        raise error
