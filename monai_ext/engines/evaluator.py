"""Scoring a segmenter on graded cases, on their native grids."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric as IgniteMetric
from monai.engines.evaluator import Evaluator

from monai_ext.data.cases import Case
from monai_ext.errors import InputError, writing_to
from monai_ext.inference.segmenter import Segmenter
from monai_ext.io.atomic import write_at_once
from monai_ext.measurements.quality import screen
from monai_ext.metrics.boundary_error import BoundaryError
from monai_ext.metrics.metric import Figures, Metric
from monai_ext.metrics.overlap import LesionOverlap
from monai_ext.volume import Annotation, Scan, Segmentation


def lesion_masks(segmentation: Segmentation, annotation: Annotation) -> dict[str, torch.Tensor]:
    """``"pred"`` and ``"label"`` as one-hot ``(1 + K, H, W, G)``, the background first.

    They cover the G B-scans on which any lesion was graded, or else one empty B-scan. Where a class
    was not graded it is empty in both.
    """
    labels = segmentation.scheme.lesion_labels
    gradings = {labels[name]: found for name in labels if (found := annotation.grading_of(name))}
    bscans = sorted({int(i) for part in gradings.values() for i in np.flatnonzero(part.graded)})
    shape = (2, 1 + len(labels), max(len(bscans), 1), *segmentation.lesions.shape[:2])
    masks = np.zeros(shape, dtype=bool)
    for label, (mask, graded) in gradings.items():
        for index, bscan in enumerate(bscans):
            if graded[bscan]:
                masks[:, label, index] = segmentation.lesions[..., bscan] == label, mask[..., bscan]
    masks[:, 0] = ~masks.any(axis=1)
    return dict(zip(("pred", "label"), torch.from_numpy(masks).movedim(2, -1), strict=True))


class CaseEvaluator(Evaluator):
    """Run the inference pipeline on each case and compare it with the grading.

    Afterwards ``state.metrics`` holds the overall figures and `case_figures` each case's.
    ``state.output`` is one decollated item, whose ``"pred"`` and ``"label"`` are `lesion_masks`.

    Args:
        key_val_metric: With `additional_metrics`, MONAI's, such as `MeanDice`. They are reported
            beside `metrics`, which alone make up `error`.
        control_cases: Fully labelled eyes that never train. They are scored apart, in
            `control_figures`, to tell whether fine-tuning has lost what `cases` do not grade.
        output_dir: If given, receives both as ``evaluation.json``, and the figures are printed.
    """

    def __init__(
        self,
        *,
        segmenter: Segmenter,
        cases: Sequence[Case],
        metrics: Sequence[Metric],
        key_val_metric: Mapping[str, IgniteMetric] | None = None,
        additional_metrics: Mapping[str, IgniteMetric] | None = None,
        val_handlers: Sequence[Any] = (),
        control_cases: Sequence[Case] = (),
        output_dir: str | Path | None = None,
    ) -> None:
        super().__init__(torch.device("cpu"), cases, decollate=False)
        self.segmenter = segmenter
        self.cases = cases
        self.metrics = metrics
        self.control_cases = control_cases
        self.case_figures: list[dict[str, Any]] = []
        self.add_event_handler(Events.EPOCH_STARTED, self._reset)
        if stock := {**(key_val_metric or {}), **(additional_metrics or {})}:
            self._register_metrics(stock)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._summarise)
        self._register_handlers(val_handlers)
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

    def control_figures(self) -> Figures:
        """The boundary errors and overlaps on `control_cases`, for the network as it is now."""
        loaded = (case.load() for case in self.control_cases)
        compared = [(self.segmenter(scan), truth, scan.geometry) for scan, truth in loaded]
        figures: Figures = {}
        for metric in (BoundaryError(), LesionOverlap()):
            figures |= metric.summarise([metric.compare(*one) for one in compared])
        return figures

    def _load(self, case: Case) -> tuple[Scan, Annotation]:
        """A scan, and what its result is compared with."""
        return case.load()

    def _reset(self) -> None:
        self.case_figures, self.state.metrics = [], {}

    def _iteration(self, engine: Engine, batchdata: Any) -> list[dict[str, torch.Tensor]]:  # type: ignore[override]
        scan, annotation = self._load(batchdata)
        segmentation, quality = screen(scan, self.segmenter(scan))
        figures: dict[str, Any] = {"case": batchdata.name}
        for metric in self.metrics:
            figures |= metric.compare(segmentation, annotation, scan.geometry)
            figures |= metric.compare_screened(
                segmentation, annotation, quality.valid, quality.doubtful
            )
        self.case_figures.append(figures)
        return [lesion_masks(segmentation, annotation)]

    def _summarise(self) -> None:
        stock = self.state.metrics.items()
        self.state.metrics = {k: v for k, v in stock if isinstance(v, float) and math.isfinite(v)}
        for metric in self.metrics:
            self.state.metrics |= metric.summarise(self.case_figures)

    def write(self, output_dir: Path) -> None:
        """Store the last run's figures as ``evaluation.json``."""
        result = {
            "format_version": 1,
            "weights_sha256": self.segmenter.weights_hash,
            "overall": self.state.metrics,
            "cases": self.case_figures,
        }
        with writing_to(output_dir):
            write_at_once(output_dir / "evaluation.json", json.dumps(result, indent=2) + "\n")

    def _publish(self, output_dir: Path) -> None:
        self.write(output_dir)
        for name, value in self.state.metrics.items():
            print(f"{name:32}{value:12.4g}")
