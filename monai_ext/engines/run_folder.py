"""A training run's folder: a checkpoint to resume from, and a bundle to segment with."""

import io
import json
import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Events
from torch import nn

from monai_ext.engines.evaluator import CaseEvaluator
from monai_ext.engines.progress import show_progress
from monai_ext.engines.run_identity import differences, run_identity
from monai_ext.engines.scores import SCORES, Score, Scores
from monai_ext.engines.trained_bundle import write_bundle
from monai_ext.engines.trainer import ObjectiveTrainer
from monai_ext.errors import InputError, writing_to
from monai_ext.inference.bundles import build, load_bundle
from monai_ext.inference.migration import defining_settings
from monai_ext.inference.segmenter import read_weights
from monai_ext.inference.workflow import RunningConfig, as_json
from monai_ext.io.atomic import move, replacing, write_at_once

FORMAT_VERSION = 2
CHECKPOINT, IDENTITY, MODEL = "checkpoint.pt", "run.json", "models/model.pt"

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
    there are no validation cases. A model from ``initial_bundle`` competes as epoch 0, unless the
    run adds a label. So fine-tuning never returns a worse one, and its `Scores` are stored.

    Args:
        config: With `data_hash`, it tells the one run that the folder may resume.
    """

    def __init__(
        self,
        *,
        output_dir: str | Path,
        bundle_root: str | Path,
        config: RunningConfig,
        data_hash: str,
        network: nn.Module,
        validator: CaseEvaluator,
        interval: int,
    ) -> None:
        self.folder = Path(output_dir)
        self.bundle_root = Path(bundle_root)
        self.config = config
        self.data_hash = data_hash
        self.network = network
        self.validator = validator
        self.interval = interval
        self.best_error = math.inf
        self.scores: Scores | None = None

    def attach(self, trainer: ObjectiveTrainer) -> None:
        self.identity = run_identity(self.config, self.data_hash)
        # A run that was killed between its first model and its first checkpoint starts again.
        restarts = (self.folder / MODEL).exists() and not (self.folder / CHECKPOINT).exists()
        if restarts:
            self._check_same_run(self._stored_identity(), self.identity)
        elif (self.folder / CHECKPOINT).exists():
            self._resume(trainer, read_weights(self.folder / CHECKPOINT))
        idist.barrier()
        if idist.get_rank() == 0:
            with writing_to(self.folder / "configs"):
                if restarts:
                    move(self.folder / MODEL, self.folder / "models" / "earlier.pt")
                scheme = self.validator.segmenter.scheme
                write_bundle(
                    self.folder, source=self.bundle_root, config=self.config, scheme=scheme
                )
                write_at_once(self.folder / IDENTITY, json.dumps(self.identity, indent=2) + "\n")
        if self.validator.cases and not trainer.state.epoch and self._start_competes():
            trainer.add_event_handler(Events.STARTED, _on_first_rank, self._score_start, trainer)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, _on_first_rank, self._end_epoch, trainer)
        if idist.get_rank() == 0:
            show_progress(trainer)

    def _start_competes(self) -> bool:
        """Whether there is a starting model, and it has learned all that this one is to find."""
        if self.config.parser.get("initial_bundle") is None:
            return False
        known = build(load_bundle(build(self.config.parser, "initial_bundle")), "scheme")
        scheme = self.validator.segmenter.scheme
        return {*scheme.boundaries, *scheme.lesions} <= {*known.boundaries, *known.lesions}

    def _stored_identity(self) -> dict[str, Any]:
        try:
            return json.loads((self.folder / IDENTITY).read_bytes())
        except OSError, ValueError:
            raise InputError(
                f"{self.folder}: it already holds a model; choose another output_dir"
            ) from None

    def _check_same_run(self, earlier: Mapping[str, Any], current: Mapping[str, Any]) -> None:
        if changes := differences(earlier, current):
            raise InputError(
                f"{self.folder}: it holds a run with another {', '.join(changes)}; "
                "repeat that run's settings and data to resume it, or choose another output_dir"
            )

    def _resume(self, trainer: ObjectiveTrainer, checkpoint: Mapping[str, Any]) -> None:
        earlier, current = json.loads(checkpoint["config"]), self.identity
        if outdated := checkpoint["format_version"] < FORMAT_VERSION:
            # Its `lesions` still holds the classes that were left out as ungraded.
            shared = set(defining_settings(earlier)) & current.keys() - {"lesions"}
            earlier = {key: earlier[key] for key in shared}
            current = as_json({key: self.config.parser[key] for key in shared})
        self._check_same_run(earlier, current)
        if checkpoint["epoch"] == trainer.state.max_epochs:
            raise InputError(f"{self.folder}: this run is complete; choose another output_dir")
        if outdated:
            logger.warning("%s: version 0.1.0 kept no hash of its data to check", self.folder)
            checkpoint = {**checkpoint, "weighting": None}  # Its loss terms were others.
        try:
            for name, part in trainer.stateful_parts.items():
                # A gradient scaler has no state on a device that needs none.
                if checkpoint.get(name):
                    _load_state(part, checkpoint[name])
        except (RuntimeError, ValueError, KeyError) as error:
            raise InputError(
                f"{self.folder}: its checkpoint does not fit this model's {name}; repeat that "
                "run's settings, or give the folder as initial_bundle and choose another output_dir"
            ) from error
        self.best_error = checkpoint["best_error"]
        if (self.folder / SCORES).is_file():
            self.scores = Scores.read(self.folder)
        trainer.state.epoch = checkpoint["epoch"]
        trainer.state.iteration = checkpoint["epoch"] * trainer.state.epoch_length
        logger.info("Resuming after epoch %d", checkpoint["epoch"])

    def _validate(self, trainer: ObjectiveTrainer) -> Score:
        """Score the network as it is now, and keep it if it is the best so far."""
        state = trainer.state
        self.validator.run(max(state.epoch, 1))
        score = Score.of(self.validator, state.epoch)
        figures = score.overall | {"error": score.error}
        state.metrics |= {f"validation/{name}": value for name, value in figures.items()}
        if score.error < self.best_error and not (self.scores and self.scores.lost(score)):
            self.best_error = score.error
            self._save_model()
        logger.info("Validation error %.4g; the best is %.4g", score.error, self.best_error)
        return score

    def _score_start(self, trainer: ObjectiveTrainer) -> None:
        logger.info("Scoring the starting model")
        self.scores = Scores(start=self._validate(trainer))
        self.scores.write(self.folder)

    def _save_model(self) -> None:
        _save(self.network.state_dict(), self.folder / MODEL)

    def _end_epoch(self, trainer: ObjectiveTrainer) -> None:
        state = trainer.state
        is_last = state.epoch == state.max_epochs
        if not self.validator.cases:
            self._save_model()
        elif state.epoch % self.interval == 0 or is_last:
            score = self._validate(trainer)
            if self.scores:
                self.scores.add(score)
                self.scores.write(self.folder)
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "config": json.dumps(self.identity),
            "epoch": state.epoch,
            "last_epoch": state.max_epochs,
            "best_error": self.best_error,
            **{name: part.state_dict() for name, part in trainer.stateful_parts.items()},
        }
        _save(checkpoint, self.folder / CHECKPOINT)
        if is_last and self.scores and not self.scores.improved:
            logger.warning("No epoch was better, so %s holds the starting model", self.folder)


def _on_first_rank(action: Callable[[ObjectiveTrainer], None], trainer: ObjectiveTrainer) -> None:
    if idist.get_rank() == 0:
        action(trainer)
    idist.barrier()


def _load_state(part: Any, state: dict[str, Any]) -> None:
    """An optimiser keeps its own way of computing, which may depend on the device."""
    if not isinstance(part, torch.optim.Optimizer):
        part.load_state_dict(state)
        return
    for stored, own in zip(state["param_groups"], part.param_groups, strict=True):
        stored |= {key: own[key] for key in ("fused", "foreach", "capturable") if key in own}
    part.load_state_dict(state)
    for weight, moments in part.state.items():
        for name, moment in moments.items():
            # Fused updates take for granted that these lie in memory as their weights do.
            if torch.is_tensor(moment) and moment.ndim > 1 and moment.shape == weight.shape:
                moments[name] = torch.empty_like(weight).copy_(moment)


def _on_cpu(content: Any) -> Any:
    if isinstance(content, Mapping):
        return {key: _on_cpu(part) for key, part in content.items()}
    if isinstance(content, list):
        return [_on_cpu(part) for part in content]
    return content.cpu() if torch.is_tensor(content) else content


def _save(content: Mapping[str, Any], path: Path) -> None:
    # Through memory, because PyTorch reports a full disk as an internal error.
    torch.save(_on_cpu(content), stream := io.BytesIO())
    with writing_to(path.parent), replacing(path) as partial:
        partial.write_bytes(stream.getvalue())
