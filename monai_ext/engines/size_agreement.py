"""Agreement between predicted and graded lesion volume and surface area.

This metric builds on the measurements that users get, which `metrics` may not import.
"""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.measurements.en_face import en_face
from monai_ext.measurements.lesions import lesion_surface_area_mm2, lesion_volume_nl
from monai_ext.metrics.metric import CaseFigures, Figures, Metric, densely_graded, labels_of
from monai_ext.volume import Annotation, Segmentation

SIZES = {"volume_nl": lesion_volume_nl, "area_mm2": lesion_surface_area_mm2}
LIMITS_OF_AGREEMENT_SD = 1.96


class SizeAgreement(Metric):
    """Each case's sizes; overall, Bland–Altman bias and limits, and Pearson's r.

    Only rasters of known spacing that were graded on every B-scan have a reference size.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        _, width, depth = segmentation.lesions.shape
        grid, axial_um = en_face(geometry, width, depth), geometry.spacing.axial_um
        if grid is None or axial_um is None:
            return {}
        return {
            f"{side}_{quantity}/{name}": measure(mask, axial_um, grid)
            for name, predicted, reference in densely_graded(segmentation, annotation)
            for quantity, measure in SIZES.items()
            for side, mask in (("predicted", predicted), ("reference", reference))
        }

    def summarise(self, cases: CaseFigures) -> Figures:
        figures: Figures = {}
        for quantity in SIZES:
            for name in labels_of(f"reference_{quantity}", cases):
                keys = [f"{side}_{quantity}/{name}" for side in ("predicted", "reference")]
                sizes = np.array([[case[key] for key in keys] for case in cases if keys[0] in case])
                figures |= {f"{quantity}_{k}/{name}": v for k, v in _agreement(*sizes.T).items()}
        return figures


def _agreement(predicted: np.ndarray, reference: np.ndarray) -> Figures:
    differences = predicted - reference
    figures = {"bias": float(differences.mean())}
    if len(differences) > 1:
        reach = LIMITS_OF_AGREEMENT_SD * float(differences.std(ddof=1))
        figures |= {"lower_limit": figures["bias"] - reach, "upper_limit": figures["bias"] + reach}
    if np.ptp(predicted) and np.ptp(reference):
        figures["pearson"] = float(np.corrcoef(predicted, reference)[0, 1])
    return figures
