"""How far two results for one scan differ."""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric
from monai_ext.volume import Annotation, Segmentation

DISAGREEMENT = "disagreement_rows"
# Otherwise blank columns, in which a boundary may lie anywhere, would rule the figure.
FURTHEST_ROWS = 20


class Disagreement(Metric):
    """The pixels of an A-scan that two results give to different layers or lesions, on average.

    The second result is given as an annotation of everything.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        scheme, differs = segmentation.scheme, np.zeros(segmentation.lesions.shape, dtype=bool)
        for name, label in scheme.lesion_labels.items():
            differs |= (segmentation.lesions == label) != annotation.lesions[name].mask
        pixels = differs.sum(axis=0).astype(float)
        if segmentation.rows is not None:
            others = np.stack([annotation.boundaries[name] for name in scheme.boundaries])
            pixels += np.abs(segmentation.rows - others).clip(max=FURTHEST_ROWS).sum(axis=0)
        return {DISAGREEMENT: float(pixels.mean())}

    def summarise(self, cases: CaseFigures) -> Figures:
        values = [case[DISAGREEMENT] for case in cases if DISAGREEMENT in case]
        return {DISAGREEMENT: float(np.mean(values))} if values else {}

    def error(self, overall: Figures) -> float:
        return overall.get(DISAGREEMENT, 0.0)
