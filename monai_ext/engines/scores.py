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


class Score(BaseModel):
    """One validation: its `CaseEvaluator.error`, and the figures of all cases and of each."""

    epoch: int
    error: float
    overall: dict[str, float]
    cases: list[dict[str, Any]]

    @classmethod
    def of(cls, validator: CaseEvaluator, epoch: int) -> "Score":
        """The validator's last run."""
        overall, cases = validator.state.metrics, validator.case_figures
        return cls(epoch=epoch, error=validator.error, overall=overall, cases=cases)


class Scores(BaseModel):
    """The starting model's score and the best trained epoch's, whether or not that was kept."""

    format_version: Literal[1] = 1
    start: Score
    trained: Score | None = None

    @property
    def kept(self) -> Score:
        """The score of the model that the run's folder holds."""
        return min(self.start, self.trained or self.start, key=lambda score: score.error)

    @property
    def improved(self) -> bool:
        """Whether a trained epoch has replaced the starting model."""
        return self.kept is not self.start

    def add(self, score: Score) -> None:
        """Take note of a trained epoch."""
        if self.trained is None or score.error < self.trained.error:
            self.trained = score

    @classmethod
    def read(cls, folder: Path) -> "Scores":
        return read_json_record(folder / SCORES, cls)

    def write(self, folder: Path) -> None:
        with writing_to(folder):
            write_at_once(folder / SCORES, json.dumps(self.model_dump(), indent=2) + "\n")
