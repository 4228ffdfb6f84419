"""The size of a lesion: volume and surface area of a bool mask ``(H, W, D)``."""

from functools import cache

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
    bscans = mask.transpose(2, 0, 1)
    in_any = bscans.any(axis=0)
    if not in_any.any():
        return 0.0
    rows, ascans = np.nonzero(in_any)
    box = bscans[:, rows.min() : rows.max() + 1, ascans.min() : ascans.max() + 1]
    padded = np.pad(box.view(np.uint8), 1)
    pairs = padded[:, :, :-1] + padded[:, :, 1:] * np.uint8(2)
    squares = pairs[:, :-1] + pairs[:, 1:] * np.uint8(4)

    lateral_um = grid.ascans.widths_um[0]
    gaps_um = np.pad(np.diff(grid.bscans.centres_um), 1, mode="edge")
    area_um2 = 0.0
    for near, far, gap_um in zip(squares[:-1], squares[1:], gaps_um, strict=True):
        cubes = near + far * np.uint8(16)
        counts = np.bincount(cubes[cubes != 0], minlength=256)
        faces_um2 = (axial_um * lateral_um, gap_um * lateral_um, gap_um * axial_um)
        for pattern in np.flatnonzero(counts[:-1]):
            triangles_um2 = np.linalg.norm(_triangle_vectors(pattern) * faces_um2, axis=1)
            area_um2 += counts[pattern] * triangles_um2.sum()
    return float(area_um2) / UM2_PER_MM2


@cache
def _triangle_vectors(pattern: int) -> np.ndarray:
    """The vector areas of the triangles in a unit cube whose corners are the bits of `pattern`."""
    from skimage.measure import marching_cubes

    corners = (pattern >> np.arange(8) & 1).reshape(2, 2, 2)
    vertices, faces, _, _ = marching_cubes(corners, 0.5, method="lorensen")
    first, second, third = vertices[faces.T]
    return np.cross(second - first, third - first) / 2
