"""Telling how far a training run has come."""

import logging
import time
from statistics import fmean

from ignite.engine import Events
from tqdm import tqdm

from monai_ext.engines.trainer import ObjectiveTrainer

logger = logging.getLogger(__name__)


def show_progress(trainer: ObjectiveTrainer) -> None:
    """Log each epoch's losses and the time left, with a bar for its steps on a terminal."""
    state, seconds = trainer.state, []
    bar: tqdm
    began: float

    @trainer.on(Events.EPOCH_STARTED)
    def start_epoch() -> None:
        nonlocal bar, began
        title, began = f"Epoch {state.epoch} of {state.max_epochs}", time.monotonic()
        bar = tqdm(desc=title, total=state.epoch_length, unit="step", disable=None, leave=False)

    @trainer.on(Events.ITERATION_COMPLETED)
    def end_step() -> None:
        bar.update()
        if bar.n == bar.total:
            bar.close()

    @trainer.on(Events.EPOCH_COMPLETED)
    def end_epoch() -> None:
        seconds.append(time.monotonic() - began)
        left = tqdm.format_interval(fmean(seconds) * (state.max_epochs - state.epoch))
        losses = (f"{k[5:]} {v:.3g}" for k, v in state.metrics.items() if k.startswith("loss/"))
        logger.info(
            "Epoch %d of %d, %s left: %s", state.epoch, state.max_epochs, left, ", ".join(losses)
        )
