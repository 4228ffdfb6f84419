"""The columns in which a pixel classifier found no boundary."""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric
from monai_ext.volume import Annotation, Segmentation


class MissingColumns(Metric):
    """The share of graded boundary points that `PixelInferer` had to bridge; the cases' mean."""

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        gaps = segmentation.uncertainty_rows
        bridged = [
            gaps[index][np.isfinite(annotation.boundaries[name])] > 0
            for index, name in enumerate(segmentation.scheme.boundaries)
            if gaps is not None and name in annotation.boundaries
        ]
        return {"missing_columns": float(np.hstack(bridged).mean())} if bridged else {}

    def summarise(self, cases: CaseFigures) -> Figures:
        shares = [case["missing_columns"] for case in cases if "missing_columns" in case]
        return {"missing_columns": float(np.mean(shares))} if shares else {}
