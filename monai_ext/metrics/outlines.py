"""What the outline of a PED or of drusen says about Bruch's membrane."""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric
from monai_ext.metrics.wet_amd import outline_floor
from monai_ext.volume import Annotation, Segmentation

KEY, COLUMNS = "floor_rows", "floor_columns"
RESTING_ON_BM = ("elevation", "RPE elevation", "PED", "drusen")


class FloorError(Metric):
    """BM's mean distance in rows from the floor of outlined elevations, where BM is not graded."""

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        names = list(segmentation.scheme.boundaries)
        outlines = [part for name, part in annotation.lesions.items() if name in RESTING_ON_BM]
        if segmentation.rows is None or "BM" not in names or not outlines:
            return {}
        floor = outline_floor(np.any([mask & graded for mask, graded in outlines], axis=0))
        floor[np.isfinite(annotation.boundaries.get("BM", np.nan * floor))] = np.nan
        distances = np.abs(segmentation.rows[names.index("BM")] - floor)[np.isfinite(floor)]
        return {KEY: float(distances.mean()), COLUMNS: distances.size} if distances.size else {}

    def summarise(self, cases: CaseFigures) -> Figures:
        if not (pairs := [(case[KEY], case[COLUMNS]) for case in cases if KEY in case]):
            return {}
        errors, columns = zip(*pairs, strict=True)
        return {KEY: float(np.average(errors, weights=columns))}

    def error(self, overall: Figures) -> float:
        return overall.get(KEY, 0.0)
