"""What the evaluator asks of a metric."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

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
