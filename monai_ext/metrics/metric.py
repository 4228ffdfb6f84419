"""What the evaluator asks of a metric."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.volume import Annotation, Segmentation

Figures = dict[str, float]
CaseFigures = Sequence[Mapping[str, Any]]


class Metric(ABC):
    """Figures are keyed ``quantity`` or ``quantity/label``; one that is undefined is left out."""

    @abstractmethod
    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        """One case's figures, over what was graded."""

    def compare_screened(
        self,
        segmentation: Segmentation,
        annotation: Annotation,
        valid: np.ndarray,
        doubtful: np.ndarray,
    ) -> Figures:
        """One case's figures that need the columns ``(W, D)`` that quality control marked."""
        return {}

    @abstractmethod
    def summarise(self, cases: CaseFigures) -> Figures:
        """The overall figures from every case's."""

    def error(self, overall: Figures) -> float:
        """This metric's part in choosing the best model; lower is better."""
        return 0.0


def labels_of(quantity: str, cases: CaseFigures) -> list[str]:
    """The labels for which any case has `quantity`, in order of appearance."""
    keys = dict.fromkeys(key for case in cases for key in case)
    return [key.partition("/")[2] for key in keys if key.startswith(f"{quantity}/")]


def densely_graded(
    segmentation: Segmentation, annotation: Annotation
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The name, predicted mask and reference mask of each class graded on every B-scan."""
    for name, label in segmentation.scheme.lesion_labels.items():
        grading = annotation.grading_of(name)
        if grading and grading.graded.all():
            yield name, segmentation.lesions == label, grading.mask
