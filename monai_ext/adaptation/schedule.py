"""Fitting a training schedule into the time that a user can spare."""

import math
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


class Pace(NamedTuple):
    """The seconds that a training step takes here, and all passes over the held-out scans."""

    step: float
    validation: float


def measure_pace(config: ConfigParser) -> Pace:
    """Time a few steps and one held-out scan, on a model that is then thrown away."""
    passes = math.ceil(config["epochs"] / build(config, "val_interval")) + EXTRA_VALIDATIONS
    config.update({"train#handlers": [], "epochs": 1, "steps_per_epoch": TRIAL_STEPS})
    trainer, ends = build(config, "train#trainer"), []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: ends.append(time.monotonic()))
    trainer.run()
    segmenter, cases = build(config, "segmenter"), build(config, "val_cases")
    began = time.monotonic()
    segmenter(cases[0].load()[0])
    validation = (time.monotonic() - began) * len(cases) * passes
    return Pace(median(end - start for start, end in pairwise(ends)), validation)


def fit_steps(seconds: float, pace: Pace) -> int:
    """The steps that fill `seconds` beside the validations, and at least half of that time."""
    return max(int(max(seconds - pace.validation, seconds / 2) / pace.step), 1)
