"""Distances between the surfaces of predicted and graded lesions.

MONAI's functions give the same values, but their distance transforms of a whole volume take five
times as long as these searches among its surface voxels.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_erosion, find_objects, generate_binary_structure
from scipy.spatial import KDTree

from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric, densely_graded, labels_of
from monai_ext.volume import Annotation, Segmentation

DISTANCES = ("hd95_voxels", "asd_voxels", "hd95_mm", "asd_mm")
# Every densely graded case counts as exactly one of these.
OUTCOMES = ("surface_cases", "surface_empty_prediction", "surface_empty_reference")


def surface_voxels(mask: np.ndarray) -> np.ndarray:
    """The indices ``(n, 3)`` of a non-empty mask's voxels that have a face on its outside."""
    (box,) = find_objects(mask.view(np.uint8))
    faces = generate_binary_structure(3, 1)
    # In a single B-scan the surface is the outline.
    interior = binary_erosion(mask[box], faces if mask.shape[2] > 1 else faces[..., 1:2])
    return np.argwhere(mask[box] & ~interior) + [part.start for part in box]


def hausdorff_and_average(
    predicted: np.ndarray, reference: np.ndarray, spacing: Sequence[float]
) -> tuple[float, float]:
    """Of two sets of voxels: the larger directed 95th percentile, and the mean from `predicted`."""
    predicted, reference = predicted * spacing, reference * spacing
    outward, inward = (
        KDTree(target, balanced_tree=False, compact_nodes=False).query(points, workers=-1)[0]
        for points, target in ((predicted, reference), (reference, predicted))
    )
    return float(max(np.percentile(outward, 95), np.percentile(inward, 95))), float(outward.mean())


class SurfaceDistance(Metric):
    """95% Hausdorff distance (HD95) and directed average surface distance (ASD), mean over cases.

    They need a surface, so a class that was not graded on every B-scan has none, and a case with an
    empty prediction or reference is only counted. Millimetres need the spacing of all three axes.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        units = {"voxels": [1.0, 1.0, 1.0]}
        if len(known_mm := [um / 1000 for um in geometry.spacing if um]) == 3:
            units["mm"] = known_mm
        figures: Figures = {}
        for name, predicted, reference in densely_graded(segmentation, annotation):
            if not reference.any():
                figures[f"surface_empty_reference/{name}"] = 1
            elif not predicted.any():
                figures[f"surface_empty_prediction/{name}"] = 1
            else:
                figures[f"surface_cases/{name}"] = 1
                surfaces = surface_voxels(predicted), surface_voxels(reference)
                for unit, spacing in units.items():
                    hausdorff, average = hausdorff_and_average(*surfaces, spacing)
                    figures |= {f"hd95_{unit}/{name}": hausdorff, f"asd_{unit}/{name}": average}
        return figures

    def summarise(self, cases: CaseFigures) -> Figures:
        figures: Figures = {}
        for name in dict.fromkeys(name for kind in OUTCOMES for name in labels_of(kind, cases)):
            for key in (f"{outcome}/{name}" for outcome in OUTCOMES):
                figures[key] = sum(key in case for case in cases)
            for key in (f"{distance}/{name}" for distance in DISTANCES):
                if values := [case[key] for case in cases if key in case]:
                    figures[key] = float(np.mean(values))
        return figures
