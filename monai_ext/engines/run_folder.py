"""A training run's folder: a checkpoint to resume from, and a bundle to segment with."""

import io
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Events
from torch import nn

from monai_ext.engines.evaluator import CaseEvaluator
from monai_ext.engines.trainer import ObjectiveTrainer
from monai_ext.errors import InputError, writing_to
from monai_ext.inference.segmenter import read_weights
from monai_ext.inference.workflow import MODEL_KEYS
from monai_ext.io.atomic import replacing, write_at_once

FORMAT_VERSION = 1
CHECKPOINT = "checkpoint.pt"
# These may differ between a run and its resumption.
INCIDENTAL_KEYS = ("_meta_", "bundle_root", "output_dir", "cache_dir", "device", "num_workers")

logger = logging.getLogger(__name__)


def is_complete(folder: Path) -> bool:
    """Whether the run in a folder has had its last epoch."""
    if not (folder / CHECKPOINT).is_file():
        return False
    checkpoint = read_weights(folder / CHECKPOINT)
    return checkpoint["epoch"] == checkpoint["last_epoch"]


class RunFolder:
    """Resume, validate, and keep the checkpoint and the best model, each written atomically.

    ``models/model.pt`` holds the epoch with the lowest validation error, or the latest epoch when
    there are no validation cases.

    Args:
        config: The whole merged config. A folder resumes only the run that it was started with.
    """

    def __init__(
        self,
        *,
        output_dir: str | Path,
        bundle_root: str | Path,
        config: Mapping[str, Any],
        network: nn.Module,
        validator: CaseEvaluator,
        interval: int,
    ) -> None:
        self.folder = Path(output_dir)
        self.bundle_root = Path(bundle_root)
        self.config = {key: value for key, value in config.items() if key not in INCIDENTAL_KEYS}
        self.network = network
        self.validator = validator
        self.interval = interval
        self.best_error = math.inf

    def attach(self, trainer: ObjectiveTrainer) -> None:
        checkpoint = self.folder / CHECKPOINT
        if checkpoint.exists():
            self._resume(trainer, checkpoint)
        elif (self.folder / "models" / "model.pt").exists():
            raise InputError(f"{self.folder}: it already holds a model; choose another output_dir")
        idist.barrier()
        if idist.get_rank() == 0:
            with writing_to(self.folder / "configs"):
                self._write_configs()
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def _resume(self, trainer: ObjectiveTrainer, path: Path) -> None:
        checkpoint = read_weights(path)
        earlier = json.loads(checkpoint["config"])
        if changed := [k for k in earlier | self.config if earlier.get(k) != self.config.get(k)]:
            raise InputError(
                f"{self.folder}: it holds a run with another {', '.join(changed)}; "
                "repeat that run's settings to resume it, or choose another output_dir"
            )
        if checkpoint["epoch"] == trainer.state.max_epochs:
            raise InputError(f"{self.folder}: this run is complete; choose another output_dir")
        for name, part in trainer.stateful_parts.items():
            part.load_state_dict(checkpoint[name])
        self.best_error = checkpoint["best_error"]
        trainer.state.epoch = checkpoint["epoch"]
        trainer.state.iteration = checkpoint["epoch"] * trainer.state.epoch_length
        logger.info("Resuming after epoch %d", checkpoint["epoch"])

    def _write_configs(self) -> None:
        """Copy the bundle's configs, made to describe the model being trained."""
        configs = self.folder / "configs"
        own = {key: self.config[key] for key in MODEL_KEYS if key in self.config}
        own["lesions"] = self.validator.segmenter.scheme.lesions
        for source in (self.bundle_root / "configs").iterdir():
            text = source.read_text(encoding="utf-8-sig")
            if source.name in ("inference.json", "train.json"):
                text = json.dumps(json.loads(text) | own, indent=2)
            elif source.name == "metadata.json":
                text = json.dumps(self._describe(json.loads(text)), indent=2)
            write_at_once(configs / source.name, text)

    def _describe(self, metadata: dict[str, Any]) -> dict[str, Any]:
        names = self.validator.segmenter.scheme.channel_names
        output = metadata["network_data_format"]["outputs"]["pred"]
        output.update(num_channels=len(names), channel_def=dict(enumerate(names)))
        classes = ", ".join(names)
        own = {"data_source": "Own training", "label_classes": classes, "pred_classes": classes}
        return metadata | own

    def _end_epoch(self, trainer: ObjectiveTrainer) -> None:
        if idist.get_rank() == 0:
            self._validate_and_save(trainer)
        idist.barrier()

    def _validate_and_save(self, trainer: ObjectiveTrainer) -> None:
        state = trainer.state
        is_best = not self.validator.cases
        if not is_best and (state.epoch % self.interval == 0 or state.epoch == state.max_epochs):
            self.validator.run(state.epoch)
            figures = self.validator.state.metrics
            state.metrics |= {f"validation/{name}": value for name, value in figures.items()}
            state.metrics["validation/error"] = self.validator.error
            is_best = self.validator.error < self.best_error
            self.best_error = min(self.best_error, self.validator.error)
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "config": json.dumps(self.config),
            "epoch": state.epoch,
            "last_epoch": state.max_epochs,
            "best_error": self.best_error,
            **{name: part.state_dict() for name, part in trainer.stateful_parts.items()},
        }
        if is_best:
            _save(self.network.state_dict(), self.folder / "models" / "model.pt")
        _save(checkpoint, self.folder / CHECKPOINT)
        losses = (f"{k[5:]} {v:.3g}" for k, v in state.metrics.items() if k.startswith("loss/"))
        logger.info("Epoch %d of %d: %s", state.epoch, state.max_epochs, ", ".join(losses))


def _save(content: Mapping[str, Any], path: Path) -> None:
    # Through memory, because PyTorch reports a full disk as an internal error.
    torch.save(content, stream := io.BytesIO())
    with writing_to(path.parent), replacing(path) as partial:
        partial.write_bytes(stream.getbuffer())
