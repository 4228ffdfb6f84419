"""Overlap between predicted and graded lesions."""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric, labels_of
from monai_ext.volume import Annotation, Segmentation

COUNTS = ("predicted_voxels", "reference_voxels", "shared_voxels")


class LesionOverlap(Metric):
    """Dice and Jaccard for each class, pooled over graded B-scans.

    A case without the lesion has no Dice of its own; its predicted voxels are false positives in
    the pooled figures, and such cases are counted.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        figures: Figures = {}
        for name, label in segmentation.scheme.lesion_labels.items():
            grading = annotation.grading_of(name)
            if grading and grading.graded.any():
                predicted = segmentation.lesions[..., grading.graded] == label
                reference = grading.mask[..., grading.graded]
                counts = [int(mask.sum()) for mask in (predicted, reference, predicted & reference)]
                figures |= _overlap(name, *counts)
        return figures

    def summarise(self, cases: CaseFigures) -> Figures:
        figures: Figures = {}
        for name in labels_of(COUNTS[0], cases):
            keys = [f"{count}/{name}" for count in COUNTS]
            counts = np.array([[case[key] for key in keys] for case in cases if keys[0] in case])
            figures |= _overlap(name, *counts.sum(axis=0).tolist())
            in_empty_cases = counts[counts[:, 1] == 0, 0]
            figures[f"empty_cases/{name}"] = len(in_empty_cases)
            figures[f"empty_cases_with_prediction/{name}"] = int(np.count_nonzero(in_empty_cases))
        return figures

    def error(self, overall: Figures) -> float:
        dices = [overall[f"dice/{name}"] for name in labels_of("dice", [overall])]
        return 1 - float(np.mean(dices)) if dices else 0.0


def _overlap(name: str, predicted: int, reference: int, shared: int) -> Figures:
    figures: Figures = dict(zip(COUNTS, (predicted, reference, shared), strict=True))
    if reference:
        figures["dice"] = 2 * shared / (predicted + reference)
        figures["jaccard"] = shared / (predicted + reference - shared)
    return {f"{quantity}/{name}": value for quantity, value in figures.items()}
