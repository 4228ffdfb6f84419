"""Fitting a training schedule into the time that a user can spare."""

import time
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from ignite.engine import Events
from monai.bundle.config_parser import ConfigParser

from monai_ext.inference.bundles import build

TRIAL_STEPS = 5
# The starting model is scored, and the page runs both models again.
EXTRA_VALIDATIONS = 3
VALIDATION_SHARE, FEWEST_EPOCHS = 0.25, 2


class Pace(NamedTuple):
    """The seconds that a training step takes here, and a pass over the held-out scans."""

    step: float
    validation: float


def measure_pace(config: ConfigParser) -> Pace:
    """Time a few steps and one held-out scan, on a model that is then thrown away."""
    config.update({"train#handlers": [], "epochs": 1, "steps_per_epoch": TRIAL_STEPS})
    trainer, ends = build(config, "train#trainer"), []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: ends.append(time.monotonic()))
    trainer.run()
    segmenter, cases = build(config, "segmenter"), build(config, "val_cases")
    began = time.monotonic()
    segmenter(cases[0].load()[0])
    validation = (time.monotonic() - began) * len(cases)
    return Pace(median(end - start for start, end in pairwise(ends)), validation)


def fit_schedule(seconds: float, pace: Pace, *, most_epochs: int) -> dict[str, int]:
    """The ``epochs`` and ``steps_per_epoch`` that fill `seconds`, most of them with training."""
    affordable = int(seconds * VALIDATION_SHARE / pace.validation) - EXTRA_VALIDATIONS
    epochs = min(max(affordable, FEWEST_EPOCHS), most_epochs)
    training = max(seconds - (epochs + EXTRA_VALIDATIONS) * pace.validation, seconds / 2)
    return {"epochs": epochs, "steps_per_epoch": max(int(training / pace.step / epochs), 1)}
