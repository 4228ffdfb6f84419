"""Overlap between predicted and graded lesions."""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric, labels_of
from monai_ext.schemes import COARSE_LABELS, LabelScheme
from monai_ext.volume import Annotation, LesionGrading, Segmentation

COUNTS = ("predicted_voxels", "reference_voxels", "shared_voxels")
# An empty case counts as wrongly marked above this many voxels.
SPECK = 100


class LesionOverlap(Metric):
    """Dice and Jaccard for each class, pooled over graded B-scans.

    A case without the lesion has no Dice of its own; its predicted voxels are false positives in
    the pooled figures other than ``dice_where_present``, and such cases are counted.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        figures: Figures = {}
        for name, labels in _scored_classes(segmentation.scheme).items():
            grading = annotation.grading_of(name)
            if grading and grading.graded.any():
                counts = _count(segmentation.lesions, labels, grading)
                figures |= _overlap(name, *counts)
                if counts[1]:
                    figures[f"dice_where_present/{name}"] = figures[f"dice/{name}"]
        return figures

    def summarise(self, cases: CaseFigures) -> Figures:
        figures: Figures = {}
        for name in labels_of(COUNTS[0], cases):
            keys = [f"{count}/{name}" for count in COUNTS]
            counts = np.array([[case[key] for key in keys] for case in cases if keys[0] in case])
            figures |= _overlap(name, *counts.sum(axis=0).tolist())
            if (present := counts[counts[:, 1] > 0]).size:
                pooled = _overlap(name, *present.sum(axis=0).tolist())
                figures[f"dice_where_present/{name}"] = pooled[f"dice/{name}"]
            in_empty_cases = counts[counts[:, 1] == 0, 0]
            figures[f"empty_cases/{name}"] = len(in_empty_cases)
            figures[f"empty_cases_with_prediction/{name}"] = int((in_empty_cases > SPECK).sum())
        return figures

    def error(self, overall: Figures) -> float:
        dices = [overall[f"dice/{name}"] for name in labels_of("dice", [overall])]
        return 1 - float(np.mean(dices)) if dices else 0.0


def _scored_classes(scheme: LabelScheme) -> dict[str, list[int]]:
    """Each class's label, and the labels of each coarse label that is made of them."""
    labels = scheme.lesion_labels
    unions = {
        name: [labels[part] for part in parts]
        for name, parts in COARSE_LABELS.items()
        if set(parts) <= labels.keys()
    }
    return unions | {name: [label] for name, label in labels.items()}


def _count(lesions: np.ndarray, labels: list[int], grading: LesionGrading) -> list[int]:
    """`COUNTS` over the graded B-scans."""
    counts = np.zeros(len(COUNTS), dtype=np.int64)
    for bscan in np.flatnonzero(grading.graded):
        predicted = np.any([lesions[..., bscan] == label for label in labels], axis=0)
        reference = grading.mask[..., bscan]
        counts += [np.count_nonzero(one) for one in (predicted, reference, predicted & reference)]
    return counts.tolist()


def _overlap(name: str, predicted: int, reference: int, shared: int) -> Figures:
    figures: Figures = dict(zip(COUNTS, (predicted, reference, shared), strict=True))
    if reference:
        figures["dice"] = 2 * shared / (predicted + reference)
        figures["jaccard"] = shared / (predicted + reference - shared)
    return {f"{quantity}/{name}": value for quantity, value in figures.items()}
