"""Departures from a possible anatomy."""

from monai_ext.geometry import Geometry
from monai_ext.layer_maps import voxels_in_region
from monai_ext.metrics.metric import CaseFigures, Figures, Metric
from monai_ext.volume import Annotation, Segmentation


class TopologyViolations(Metric):
    """Crossings of neighbouring boundaries, and lesion voxels outside their permitted region."""

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        rows = segmentation.rows
        if rows is None:
            return {}
        misplaced = 0
        for label, region in enumerate(segmentation.scheme.lesion_regions, start=1):
            misplaced += int((~voxels_in_region(segmentation.lesions == label, rows, region)).sum())
        return {
            "boundary_crossings": int((rows[:-1] > rows[1:]).sum()),
            "misplaced_lesion_voxels": misplaced,
        }

    def summarise(self, cases: CaseFigures) -> Figures:
        keys = ("boundary_crossings", "misplaced_lesion_voxels")
        return {key: sum(case.get(key, 0) for case in cases) for key in keys}
