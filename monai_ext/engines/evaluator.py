"""Scoring a segmenter on graded cases, on their native grids."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.engines.evaluator import Evaluator

from monai_ext.data.cases import Case
from monai_ext.errors import InputError, writing_to
from monai_ext.inference.segmenter import Segmenter
from monai_ext.io.atomic import write_at_once
from monai_ext.measurements.quality import screen
from monai_ext.metrics.metric import Metric


class CaseEvaluator(Evaluator):
    """Run the inference pipeline on each case and compare it with the grading.

    Afterwards ``state.metrics`` holds the overall figures and ``state.metric_details`` each case's.

    Args:
        output_dir: If given, receives both as ``evaluation.json``, and the figures are printed.
    """

    def __init__(
        self,
        *,
        segmenter: Segmenter,
        cases: Sequence[Case],
        metrics: Sequence[Metric],
        output_dir: str | Path | None = None,
    ) -> None:
        super().__init__(torch.device("cpu"), cases, decollate=False)
        self.segmenter = segmenter
        self.cases = cases
        self.metrics = metrics
        self.add_event_handler(Events.STARTED, self._reset)
        self.add_event_handler(Events.COMPLETED, self._summarise)
        if output_dir is not None:
            self.add_event_handler(Events.COMPLETED, self._publish, Path(output_dir))

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if not self.cases:
            raise InputError("there are no cases to evaluate; check the data list")
        super().run(global_epoch)

    @property
    def error(self) -> float:
        """The criterion for the best model: the sum of the metrics' errors."""
        return sum(metric.error(self.state.metrics) for metric in self.metrics)

    def _reset(self) -> None:
        self.state.metric_details = []

    def _iteration(self, engine: Engine, batchdata: Any) -> dict[str, Any]:
        scan, annotation = batchdata.load()
        segmentation, _ = screen(scan, self.segmenter(scan))
        figures: dict[str, Any] = {"case": batchdata.name}
        for metric in self.metrics:
            figures |= metric.compare(segmentation, annotation, scan.geometry)
        self.state.metric_details.append(figures)
        return figures

    def _summarise(self) -> None:
        self.state.metrics = {}
        for metric in self.metrics:
            self.state.metrics |= metric.summarise(self.state.metric_details)

    def write(self, output_dir: Path) -> None:
        """Store the last run's figures as ``evaluation.json``."""
        result = {
            "format_version": 1,
            "weights_sha256": self.segmenter.weights_hash,
            "overall": self.state.metrics,
            "cases": self.state.metric_details,
        }
        with writing_to(output_dir):
            write_at_once(output_dir / "evaluation.json", json.dumps(result, indent=2) + "\n")

    def _publish(self, output_dir: Path) -> None:
        self.write(output_dir)
        for name, value in self.state.metrics.items():
            print(f"{name:32}{value:12.4g}")
