"""The size of a lesion: volume and surface area of a bool mask ``(H, W, D)``."""

from functools import cache
from itertools import pairwise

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
    """The volume of a mask's voxels."""
    return volume_nl(column_counts(mask) * float(axial_um), grid.areas_um2)


def lesion_surface_area_mm2(mask: np.ndarray, axial_um: float, grid: EnFace) -> float:
    """The area of the closed marching-cubes mesh around a mask.

    The mesh is never built: cubes are counted by their pattern of corners, which fixes their area.
    Its terraces make it larger than a smooth surface, the more so the further apart B-scans lie.
    """
    lateral_um = grid.ascans.widths_um[0]
    gaps_um = np.pad(np.diff(grid.bscans.centres_um), 1, mode="edge")
    empty = np.zeros(mask.shape[:2], dtype=bool)
    slabs = pairwise([empty, *mask.transpose(2, 0, 1), empty])
    area_um2 = 0.0
    for (near, far), gap_um in zip(slabs, gaps_um, strict=True):
        either = near | far
        if either.any():
            rows, ascans = (np.flatnonzero(either.any(axis=axis)) for axis in (1, 0))
            box = np.s_[rows[0] : rows[-1] + 1, ascans[0] : ascans[-1] + 1]
            faces_um2 = (axial_um * lateral_um, gap_um * lateral_um, gap_um * axial_um)
            areas_um2 = np.linalg.norm(_triangle_vectors() * faces_um2, axis=2).sum(axis=1)
            area_um2 += _count_cubes(near[box], far[box]) @ areas_um2
    return float(area_um2) / UM2_PER_MM2


def _count_cubes(near: np.ndarray, far: np.ndarray) -> np.ndarray:
    """How often each of the 256 patterns of corners occurs between two B-scans of a mask."""
    edges = np.pad(near.view(np.uint8) + far.view(np.uint8) * np.uint8(16), 1)
    squares = edges[:, :-1] + edges[:, 1:] * np.uint8(2)
    cubes = squares[:-1] + squares[1:] * np.uint8(4)
    return np.bincount(cubes[cubes != 0], minlength=256)


@cache
def _triangle_vectors() -> np.ndarray:
    """The vector areas of the triangles in a unit cube with each pattern, ``(256, 5, 3)``."""
    from skimage.measure import marching_cubes

    vectors = np.zeros((256, 5, 3))
    for pattern in range(1, 255):
        corners = (pattern >> np.arange(8) & 1).reshape(2, 2, 2)
        vertices, faces, _, _ = marching_cubes(corners, 0.5, method="lorensen")
        first, second, third = vertices[faces.T]
        vectors[pattern, : len(faces)] = np.cross(second - first, third - first) / 2
    return vectors
