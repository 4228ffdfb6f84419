"""Where the arrays that other programs get from us lie in space."""

import numpy as np

from monai_ext.geometry import Geometry, SourceGrid

UM_PER_UNIT = {"meter": 1e6, "mm": 1e3, "micron": 1.0, "unknown": 1e3}


def label_grid(geometry: Geometry) -> SourceGrid:
    """The layout of a scan's label maps: its source's, or else (A-scan, row, B-scan)."""
    if geometry.grid is not None:
        return geometry.grid
    axial, lateral, bscan = (step / 1000 if step else 1.0 for step in geometry.spacing)
    # Along left and posterior, as ITK lays out images, so that viewers show the retina upright.
    return SourceGrid((1, 0, 2), np.diag([-lateral, -axial, bscan, 1.0]))
