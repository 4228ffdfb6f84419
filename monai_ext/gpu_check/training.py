"""Checks of training: its steps, and resuming it on other devices."""

import math
import time
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from ignite.engine import Events

from monai_ext.data.phantom import simulated_cases
from monai_ext.engines.run_folder import CHECKPOINT, MODEL
from monai_ext.engines.trainer import ObjectiveTrainer
from monai_ext.gpu_check.finding import Difference, Finding
from monai_ext.gpu_check.setups import CPU, EYES, all_weights, training_config
from monai_ext.inference.bundles import build, load_segmenter
from monai_ext.precision import autocast_dtype, forcing_dtype

STEPS_PER_EPOCH = 4
# A GPU is timed well past the batches that its workers build ahead.
GPU_EPOCHS = 16
LOSS_LIMIT = 0.1


class Training(NamedTuple):
    """The first epoch's loss, how far the weights moved in all, and the time of a step."""

    loss: float
    movement: float
    seconds: float


def check_steps(bundle: str, dtype: torch.dtype, device: torch.device, scratch: Path) -> Finding:
    """Train with workers, against the first epoch's loss on the CPU without them."""
    expected = _train(bundle, torch.float32, CPU, scratch, workers=0)
    found = _train(bundle, dtype, device, scratch, workers=1 if device.type == "cpu" else None)
    if not 0 < found.movement < math.inf:
        return Finding(error=f"the weights moved by {found.movement}")
    difference = Difference("loss", abs(found.loss / expected.loss - 1), LOSS_LIMIT)
    return Finding([difference], expected.seconds, found.seconds)


@cache
def _train(
    bundle: str, dtype: torch.dtype, device: torch.device, scratch: Path, *, workers: int | None
) -> Training:
    config = training_config(
        bundle,
        device=device,
        scratch=scratch,
        amp=dtype != torch.float32,
        num_workers=workers,
        epochs=GPU_EPOCHS,
        steps_per_epoch=STEPS_PER_EPOCH,
    )
    with forcing_dtype(dtype):
        trainer, ends, losses = build(config, "train#trainer"), [], []

        @trainer.on(Events.ITERATION_COMPLETED)
        def note() -> None:
            ends.append(time.perf_counter())
            losses.append(trainer.state.output[0]["loss"])

        start = all_weights(trainer.objective)
        _run_until(trainer, 1 if device.type == "cpu" else GPU_EPOCHS)
    movement = float((all_weights(trainer.objective) - start).norm())
    later = ends[len(ends) // 2 - 1 :]
    seconds = (later[-1] - later[0]) / (len(later) - 1)
    return Training(sum(losses[:STEPS_PER_EPOCH]), movement, seconds)


def check_resuming(bundle: str, device: torch.device, scratch: Path) -> Finding:
    """Train and validate an epoch each on the CPU, the device, in float16, and the CPU again."""
    half = torch.float16 if device.type == "cuda" else torch.float32
    stages = [(CPU, torch.float32), (device, autocast_dtype(device)), (device, half)]
    stages.append(stages[0])
    folder, changed, elsewhere = scratch / f"resumed-{bundle}", 0, 0
    for epoch, (where, dtype) in enumerate(stages, start=1):
        config = training_config(
            bundle,
            device=where,
            scratch=scratch,
            amp=dtype != torch.float32,
            output_dir=folder,
            val_cases=simulated_cases(1, first_seed=103, **EYES),
            val_interval=1,
            epochs=len(stages),
            steps_per_epoch=2,
        )
        with forcing_dtype(dtype):
            trainer = build(config, "train#trainer")
            if epoch > 1:
                stored = torch.load(folder / CHECKPOINT, map_location="cpu", weights_only=True)
                changed += trainer.state.epoch != epoch - 1
                changed += _changed(trainer.objective.state_dict(), stored["objective"])
                moments = trainer.optimizer.state_dict()["state"]
                changed += _changed(moments, stored["optimizer"]["state"])
            _run_until(trainer, epoch)
        elsewhere += sum(_tensors_off_cpu(folder / name) for name in (CHECKPOINT, MODEL))
    load_segmenter(folder, device=CPU)
    return Finding(
        [Difference("states changed", changed, 0), Difference("not saved for CPU", elsewhere, 0)]
    )


def _run_until(trainer: ObjectiveTrainer, epoch: int) -> None:
    trainer.add_event_handler(Events.EPOCH_COMPLETED(once=epoch), trainer.terminate)
    trainer.run()


def _changed(found: Any, stored: Any) -> int:
    """How many tensors of two nested states differ."""
    if isinstance(stored, dict):
        return sum(_changed(found[key], part) for key, part in stored.items())
    return int(not torch.equal(torch.as_tensor(found).cpu(), torch.as_tensor(stored)))


def _tensors_off_cpu(path: Path) -> int:
    places = []

    def note(storage: Any, place: str) -> Any:
        places.append(place)
        return storage

    torch.load(path, map_location=note, weights_only=True)
    return sum(place != "cpu" for place in places)
