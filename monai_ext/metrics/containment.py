"""Whether predicted boundaries make room for the graded lesions."""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.layer_maps import voxels_in_region
from monai_ext.metrics.metric import CaseFigures, Figures, Metric, labels_of
from monai_ext.volume import Annotation, Segmentation


class LesionContainment(Metric):
    """The share of each graded lesion that lies in its permitted region, pooled over voxels.

    It tests boundaries on scans whose layers nobody graded.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        figures: Figures = {}
        scheme, rows = segmentation.scheme, segmentation.rows
        for name, region in zip(scheme.lesions, scheme.lesion_regions, strict=True):
            if rows is not None and (grading := annotation.grading_of(name)):
                graded = grading.graded
                inside = voxels_in_region(grading.mask[..., graded], rows[..., graded], region)
                if len(inside):
                    figures[f"contained/{name}"] = float(inside.mean())
                    figures[f"reference_voxels/{name}"] = len(inside)
        return figures

    def summarise(self, cases: CaseFigures) -> Figures:
        figures: Figures = {}
        for name in labels_of("contained", cases):
            keys = f"contained/{name}", f"reference_voxels/{name}"
            shares, voxels = np.array([[c[key] for key in keys] for c in cases if keys[0] in c]).T
            figures[keys[0]] = float(np.average(shares, weights=voxels))
        return figures
