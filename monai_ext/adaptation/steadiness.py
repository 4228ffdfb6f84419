"""Judging a model without labels, by whether it sees the same anatomy in a changed picture."""

from dataclasses import replace

import numpy as np

from monai_ext.adaptation.pictures import as_annotation
from monai_ext.data.cases import Case
from monai_ext.engines.evaluator import CaseEvaluator
from monai_ext.volume import Annotation, Scan

GAMMA = 1.4
DARKER = (255 * np.linspace(0, 1, 256) ** GAMMA).round().astype(np.uint8)


class SteadinessEvaluator(CaseEvaluator):
    """Compares each result with the model's own result for the scan mirrored and darkened.

    Where the two differ, one is wrong. Where they agree, both may be.
    """

    def _load(self, case: Case) -> tuple[Scan, Annotation]:
        scan, _ = case.load()
        other = self.segmenter(replace(scan, image=DARKER[scan.image[:, ::-1]]))
        rows = None if other.rows is None else other.rows[:, ::-1]
        return scan, as_annotation(replace(other, lesions=other.lesions[:, ::-1], rows=rows))
