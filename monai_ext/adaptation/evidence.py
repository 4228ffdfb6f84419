"""What the held-out patients show: each figure's change with its interval, and the verdict."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monai_ext.engines.scores import Score, Scores
from monai_ext.metrics.boundary_error import BoundaryError
from monai_ext.metrics.disagreement import DISAGREEMENT, Disagreement
from monai_ext.metrics.flagged_columns import FlaggedColumns
from monai_ext.metrics.metric import CaseFigures, Figures
from monai_ext.metrics.outlines import FloorError
from monai_ext.metrics.overlap import LesionOverlap

METRICS = (BoundaryError(), FloorError(), LesionOverlap(), Disagreement(), FlaggedColumns())
ERROR = "error"
RESAMPLES, PERCENTILES = 1000, (2.5, 97.5)
# Fewer all improve by chance more often than once in twenty.
FEWEST_PATIENTS = 5


class Change(NamedTuple):
    """A figure before and after, and the 95% interval of their difference if patients give one."""

    before: float
    after: float
    interval: tuple[float, float] | None


class Verdict(NamedTuple):
    """Whether adapting helped, in a sentence, and the reason."""

    headline: str
    reason: str


def summarise(cases: CaseFigures) -> Figures:
    """The overall figures of some cases, with the validation error under `ERROR`."""
    figures = {key: value for metric in METRICS for key, value in metric.summarise(cases).items()}
    return figures | {ERROR: sum(metric.error(figures) for metric in METRICS)}


def compare(before: Score, after: Score, patients: Sequence[str]) -> dict[str, Change]:
    """Every figure's change, by a paired bootstrap that draws patients with all their scans.

    Args:
        patients: Of each case.
    """
    owned = [np.flatnonzero(np.equal(patients, patient)) for patient in sorted(set(patients))]
    differences, rng = defaultdict(list), np.random.default_rng(0)
    for _ in range(RESAMPLES if len(owned) > 1 else 0):
        drawn = np.concatenate([owned[i] for i in rng.integers(len(owned), size=len(owned))])
        old, new = (summarise([score.cases[i] for i in drawn]) for score in (before, after))
        for key in old.keys() & new.keys():
            differences[key].append(new[key] - old[key])
    intervals = {
        key: tuple(np.percentile(found, PERCENTILES)) for key, found in differences.items()
    }
    old, new = summarise(before.cases), summarise(after.cases)
    return {key: Change(old[key], new[key], intervals.get(key)) for key in old if key in new}


def judge(scores: Scores, changes: dict[str, Change], patients: int) -> Verdict:
    """Claim a benefit only where enough graded patients show one beyond their spread."""
    holds = f"This bundle holds the {'adapted' if scores.improved else 'starting'} model."
    if lost := scores.lost(scores.trained or scores.start):
        reason = f"The adapted model lost {', '.join(lost)} on simulated eyes with known labels."
        return Verdict("Adapting did harm.", f"{reason} {holds}")
    if not any(key.startswith(("mad_rows", "dice/")) for key in changes):
        reason = "No held-out scan has a boundary or a lesion marked, so accuracy was not measured."
        if DISAGREEMENT in changes and scores.improved:
            reason += " The model grew steadier, but a steady model can still be wrong."
        elif DISAGREEMENT in changes:
            reason += " The model grew no steadier."
        return Verdict("Whether adapting helped is unknown.", f"{reason} {holds}")
    if not scores.improved:
        reason = "The adapted model scored no better than the start on the held-out patients."
        return Verdict("Adapting did not help.", f"{reason} {holds}")
    interval = changes[ERROR].interval
    if patients < FEWEST_PATIENTS or interval is None:
        doubt = f"fewer than {FEWEST_PATIENTS} patients cannot rule out chance"
    elif interval[1] >= 0:
        doubt = "the interval of that change includes no change"
    else:
        reason = "The error on the held-out patients fell, and its whole interval lies below zero."
        return Verdict("Adapting helped.", f"{reason} {holds}")
    reason = f"The error on the held-out patients fell, but {doubt}."
    return Verdict("Adapting may have helped.", f"{reason} {holds}")
