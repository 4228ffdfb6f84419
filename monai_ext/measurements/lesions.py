"""The size of a lesion: volume and surface area of a mask ``(H, W, D)``."""

import numpy as np

from monai_ext.measurements.en_face import EnFace

UM3_PER_NL = 1e6
UM2_PER_MM2 = 1e6


def column_counts(mask: np.ndarray) -> np.ndarray:
    """The number of lesion voxels in each column, ``(W, D)``."""
    return mask.view(np.uint8).sum(axis=0, dtype=np.uint16)


def volume_nl(heights_um: np.ndarray, areas_um2: np.ndarray) -> float:
    """Integrate a lesion's height in each column over the columns' areas, both ``(W, D)``."""
    return float(np.sum(heights_um * areas_um2, dtype=float)) / UM3_PER_NL


def lesion_volume_nl(mask: np.ndarray, axial_um: float, grid: EnFace) -> float:
    """The volume of a bool mask's voxels."""
    return volume_nl(column_counts(mask) * float(axial_um), grid.areas_um2)


def lesion_surface_area_mm2(mask: np.ndarray, axial_um: float, grid: EnFace) -> float:
    """The area of the closed marching-cubes mesh around a bool mask."""
    from scipy.ndimage import find_objects
    from skimage.measure import marching_cubes, mesh_surface_area

    if not mask.any():
        return 0.0
    (box,) = find_objects(mask.view(np.uint8))
    vertices, faces, _, _ = marching_cubes(np.pad(mask[box], 1), 0.5)
    vertices += [part.start - 1 for part in box]
    vertices *= [axial_um, grid.ascans.widths_um[0], np.median(grid.bscans.widths_um)]
    return float(mesh_surface_area(vertices, faces)) / UM2_PER_MM2
