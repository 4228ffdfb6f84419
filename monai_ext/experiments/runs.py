"""One training run of an experiment, and its scores."""

import hashlib
import json
import re
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from monai.bundle.config_parser import ConfigParser
from monai.bundle.workflows import ConfigWorkflow

from monai_ext import __version__
from monai_ext.engines.run_folder import is_complete
from monai_ext.engines.run_identity import data_hash
from monai_ext.engines.tracking import find_run
from monai_ext.engines.tracking_store import create_store
from monai_ext.errors import InputError, raising_input_errors
from monai_ext.inference.bundles import build, load_bundle


def _digest(config: dict[str, Any], *cases: str) -> str:
    """Stands for a config and for the content of some of its lists of cases."""
    parser = ConfigParser(deepcopy(config))
    data = [data_hash(build(parser, key), ()) for key in cases]
    text = json.dumps([__version__, config, data], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Trial:
    """Experiments in one output folder share the runs whose configs and data are equal.

    Attributes:
        config: The bundle's ``train.json`` with every overlay applied.
        tests: For each test set, that config with the set's own overlays.
    """

    condition: str
    method: str
    fold: int
    seed: int
    bundle: Path
    config: dict[str, Any]
    tests: dict[str, dict[str, Any]]
    root: Path

    @property
    def name(self) -> str:
        """Its condition, method, fold and seed."""
        parts = [
            self.condition,
            self.method,
            self.fold and f"fold {self.fold}",
            f"seed {self.seed}",
        ]
        return ", ".join(map(str, filter(None, parts)))

    @cached_property
    def folder(self) -> Path:
        """Where it is trained. It is a bundle afterwards."""
        runs, digest = self.root / "runs", _digest(self.config, "train_cases", "val_cases")
        new = runs / f"{re.sub('[^a-z0-9]+', '-', self.name.lower())[:80]}-{digest}"
        return next(runs.glob(f"*-{digest}"), new)

    @property
    def _places(self) -> dict[str, Any]:
        store = self.config["tracking_uri"] or create_store(self.root)
        return {"output_dir": self.folder, "cache_dir": self.root / "cache", "tracking_uri": store}

    def train(self) -> None:
        """Start or resume training, unless it is complete."""
        if not is_complete(self.folder):
            with raising_input_errors():
                base = str(self.bundle / "configs" / "train.json")
                settings = deepcopy(self.config) | self._places
                workflow = ConfigWorkflow(base, workflow_type="train", **settings)
                workflow.initialize()
                workflow.run()

    def parser(self, test: str) -> ConfigParser:
        """The trained model's config, set to evaluate one test set."""
        parser = ConfigParser(deepcopy(self.tests[test]))
        weights = self.folder / "models" / "model.pt"
        parser.update({**self._places, "bundle_root": str(self.bundle), "weights": weights})
        trained = load_bundle(self.folder).get()
        parser.update({key: trained[key] for key in ("boundaries", "lesions") if key in trained})
        parser["validate#evaluator#cases"] = "@test_cases"
        return parser

    def scores(self, test: str) -> dict[str, Any]:
        """The content of ``evaluation.json`` for one test set, computed and logged once."""
        path = self.folder / "scores" / _digest(self.tests[test], "test_cases") / "evaluation.json"
        if not path.is_file():
            evaluator = build(self.parser(test), "validate#evaluator")
            evaluator.run()
            client, run_id = self._tracked()
            for figure, value in evaluator.state.metrics.items():
                client.log_metric(run_id, re.sub(r"[^\w/ -]", "_", f"test/{test}/{figure}"), value)
            evaluator.write(path.parent)
        return json.loads(path.read_bytes())

    def curves(self) -> dict[str, dict[int, float]]:
        """Each loss term's and weight's value by epoch."""
        client, run_id = self._tracked()
        return {
            name: {point.step: point.value for point in client.get_metric_history(run_id, name)}
            for name in client.get_run(run_id).data.metrics
            if name.startswith(("loss/", "weight/"))
        }

    def _tracked(self) -> tuple[MlflowClient, str]:
        client = MlflowClient(self._places["tracking_uri"])
        if (run_id := find_run(client, self.folder)) is None:
            raise InputError(
                f"{self.folder}: MLflow has no record of this run; put the output folder back "
                "where it was made, or choose a new one"
            )
        return client, run_id
