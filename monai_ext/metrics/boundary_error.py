"""Mean absolute distance (MAD) between predicted and graded boundaries."""

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.metrics.metric import CaseFigures, Figures, Metric, labels_of
from monai_ext.volume import Annotation, Segmentation


class BoundaryError(Metric):
    """MAD for each boundary, pooled over graded columns, and the mean of the boundaries' MADs.

    It is given in rows, and in micrometres over the cases whose axial spacing is known.
    """

    def compare(
        self, segmentation: Segmentation, annotation: Annotation, geometry: Geometry
    ) -> Figures:
        figures: Figures = {}
        for index, name in enumerate(segmentation.scheme.boundaries):
            if segmentation.rows is None or name not in annotation.boundaries:
                continue
            distances = np.abs(segmentation.rows[index] - annotation.boundaries[name])
            if columns := int(np.isfinite(distances).sum()):
                figures[f"graded_columns/{name}"] = columns
                figures[f"mad_rows/{name}"] = float(np.nanmean(distances))
                if axial_um := geometry.spacing.axial_um:
                    figures[f"mad_um/{name}"] = figures[f"mad_rows/{name}"] * axial_um
        return figures | self.summarise([figures])

    def summarise(self, cases: CaseFigures) -> Figures:
        figures: Figures = {}
        for quantity in ("mad_rows", "mad_um"):
            means = {}
            for name in labels_of(quantity, cases):
                key = f"{quantity}/{name}"
                pairs = [(c[key], c[f"graded_columns/{name}"]) for c in cases if key in c]
                values, columns = zip(*pairs, strict=True)
                means[key] = float(np.average(values, weights=columns))
            if means:
                figures |= {**means, quantity: float(np.mean(list(means.values())))}
        return figures

    def error(self, overall: Figures) -> float:
        return overall.get("mad_rows", 0.0)
