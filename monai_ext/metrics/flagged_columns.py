"""A figure that needs no labels."""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric
from monai_ext.volume import Annotation, Segmentation

KEY = "flagged_columns"


class FlaggedColumns(Metric):
    """The share of columns that quality control doubts or does not measure; the cases' mean.

    It tells how sure a model is, and not whether it is right.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        return {}

    def compare_screened(
        self,
        segmentation: Segmentation,
        annotation: Annotation,
        valid: np.ndarray,
        doubtful: np.ndarray,
    ) -> Figures:
        return {KEY: float((doubtful | ~valid).mean())}

    def summarise(self, cases: CaseFigures) -> Figures:
        shares = [case[KEY] for case in cases if KEY in case]
        return {KEY: float(np.mean(shares))} if shares else {}
