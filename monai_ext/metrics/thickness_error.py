"""The error in retinal thickness at the centre of what was graded."""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric
from monai_ext.volume import Annotation, Segmentation

CENTRAL_RADIUS_UM = 500


class CentralThicknessError(Metric):
    """ILM-to-BM thickness over the graded columns of the central millimetre, less the grader's.

    The centre is the middle of the median graded B-scan, where graders put the fovea. Overall, the
    figures are the cases' mean and mean absolute differences.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        names, rows = list(segmentation.scheme.boundaries), segmentation.rows
        axial_um, lateral_um, bscan_um = geometry.spacing
        shared = {"ILM", "BM"} <= annotation.boundaries.keys() & names
        if rows is None or not shared or not (axial_um and lateral_um and bscan_um):
            return {}
        reference = annotation.boundaries["BM"] - annotation.boundaries["ILM"]
        difference = rows[names.index("BM")] - rows[names.index("ILM")] - reference
        ascans, bscans = np.nonzero(np.isfinite(reference))
        if not len(ascans):
            return {}
        middle = np.quantile(np.unique(bscans), 0.5, method="lower")
        across_um = (ascans - np.median(ascans[bscans == middle])) * lateral_um
        central = np.hypot(across_um, (bscans - middle) * bscan_um) <= CENTRAL_RADIUS_UM
        if not central.any():
            return {}
        bias_um = float(difference[ascans[central], bscans[central]].mean()) * axial_um
        return {"central_thickness_bias_um": bias_um, "central_thickness_error_um": abs(bias_um)}

    def summarise(self, cases: CaseFigures) -> Figures:
        keys = ("central_thickness_bias_um", "central_thickness_error_um")
        measured = [case for case in cases if keys[0] in case]
        return {key: float(np.mean([case[key] for case in measured])) for key in keys if measured}
