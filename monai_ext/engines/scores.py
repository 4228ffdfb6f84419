"""What a run that began with a trained model scored on its held-out cases, before and after."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from monai_ext.data.datalist import read_json_record
from monai_ext.engines.evaluator import CaseEvaluator
from monai_ext.errors import writing_to
from monai_ext.io.atomic import write_at_once

SCORES = "scores.json"
# On the control eyes, a boundary is lost if its error grows by this much and by this factor.
LOST_ERROR_UM, LOST_ERROR_FACTOR = 4.0, 1.5
# A class that had this Dice there is lost if it keeps less than this share of it.
KNOWN_DICE, LOST_DICE_SHARE = 0.5, 0.5


class Score(BaseModel):
    """One validation: its `CaseEvaluator.error`, the figures of all cases and of each, and those of
    the control eyes.
    """

    epoch: int
    error: float
    overall: dict[str, float]
    cases: list[dict[str, Any]]
    control: dict[str, float] = {}

    @classmethod
    def of(cls, validator: CaseEvaluator, epoch: int) -> Score:
        """The validator's last run."""
        return cls(
            epoch=epoch,
            error=validator.error,
            overall=validator.state.metrics,
            cases=validator.case_figures,
            control=validator.control_figures(),
        )


class Scores(BaseModel):
    """The starting model's score and the best trained epoch's, whether or not that was kept."""

    format_version: Literal[1] = 1
    start: Score
    trained: Score | None = None

    @property
    def kept(self) -> Score:
        """The score of the model that the run's folder holds."""
        return min(self.start, self.trained or self.start, key=self._rank)

    @property
    def improved(self) -> bool:
        """Whether a trained epoch has replaced the starting model."""
        return self.kept is not self.start

    def add(self, score: Score) -> None:
        """Take note of a trained epoch."""
        self.trained = min(self.trained or score, score, key=self._rank)

    def lost(self, score: Score) -> list[str]:
        """The boundaries and classes that the start found on the control eyes and `score` lost.

        A boundary that the held-out cases grade is judged there, as a lab may draw it elsewhere.
        """
        names = []
        for key, old in self.start.control.items():
            (kind, _, name), new = key.partition("/"), score.control[key]
            if kind == "mad_um" and name and f"mad_rows/{name}" not in score.overall:
                names += [name] * (new > max(old + LOST_ERROR_UM, old * LOST_ERROR_FACTOR))
            elif kind == "dice" and old >= KNOWN_DICE:
                names += [name] * (new < old * LOST_DICE_SHARE)
        return names

    def _rank(self, score: Score) -> tuple[bool, float]:
        return bool(self.lost(score)), score.error

    @classmethod
    def read(cls, folder: Path) -> Scores:
        return read_json_record(folder / SCORES, cls)

    def write(self, folder: Path) -> None:
        with writing_to(folder):
            write_at_once(folder / SCORES, json.dumps(self.model_dump(), indent=2) + "\n")
