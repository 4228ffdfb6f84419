"""Smoothed surfaces of the lesions for the 3D view. They are for looking at, not for measuring."""

from typing import Any

import numpy as np

from monai_ext.measurements.change import Visit
from monai_ext.measurements.lesions import lesion_rows
from monai_ext.report.colours import lesion_colours
from monai_ext.report.embedding import embed_array
from monai_ext.report.fundus import FundusView
from monai_ext.volume import Segmentation

# The most cells along the A-scans, B-scans and rows in which a class is modelled.
MAX_CELLS = np.array([160, 96, 64])
# For all classes together. It bounds the page's size and lets faces be 16-bit indices.
MAX_VERTICES = 60_000
SMOOTHING_CELLS = (1.0, 0.5, 1.0)
SURFACE_LEVEL = 0.35


def lesion_solids(visit: Visit, view: FundusView | None) -> dict[str, Any] | None:
    """The data that ``solids.js`` reads, or ``None`` without lesions or a known voxel size.

    Vertices are the view's x and y, and the height above BM or else the deepest lesion, in µm.
    """
    measurements, segmentation = visit.measurements, visit.segmentation
    axial_um = measurements.geometry.spacing.axial_um
    if view is None or measurements.grid is None or axial_um is None:
        return None
    if not (found := _edges(segmentation, measurements.quality.counted)).size:
        return None
    ascan, bscan, row, above, below = found
    floor = np.full_like(row, row.max() - 1)
    if segmentation.rows is not None and "BM" in segmentation.scheme.boundaries:
        bruch = segmentation.rows[segmentation.scheme.boundaries.index("BM")]
        floor = bruch[ascan, bscan].astype(int)
    edges = np.stack([ascan, bscan, floor - row + 1])

    present = np.flatnonzero(np.bincount(above)[1:]) + 1
    colours = list(lesion_colours(segmentation.scheme.lesions).values())
    meshes = []
    for label in present:
        starts, stops = edges[:, above == label], edges[:, below == label]
        vertices, faces = _surface(starts, stops, MAX_VERTICES // len(present))
        x = _position_um(vertices[:, 0], view.ascans_um)
        y = _position_um(vertices[:, 1], view.bscans_um)
        vertices_um = np.stack([x, y, vertices[:, 2] * axial_um], axis=1)
        meshes.append(
            {
                "colour": colours[label - 1],
                "vertices": embed_array(vertices_um.round(), "<i2"),
                "faces": embed_array(faces, "<u2"),
            }
        )
    return {"meshes": meshes, "box": view.box_um, "rings": view.rings_um, "compass": view.compass}


def _edges(segmentation: Segmentation, counted: np.ndarray) -> np.ndarray:
    """Where the label changes down a `counted` column. Edges are far fewer than voxels.

    Returns:
        ``(5, N)``: the A-scan, the B-scan, the row below the edge, and the labels above and below.
    """
    rows, found = lesion_rows(segmentation), []
    band = np.zeros((rows.stop - rows.start + 2, len(counted)), dtype=np.uint8)
    for index, columns in enumerate(counted.T.copy()):
        np.multiply(segmentation.lesions[rows, :, index], columns, out=band[1:-1])
        row, ascan = np.divmod(np.flatnonzero(band[:-1] != band[1:]), len(columns))
        labels = band[row, ascan], band[row + 1, ascan]
        found.append(np.stack([ascan, np.full_like(row, index), rows.start + row, *labels]))
    return np.hstack(found)


def _surface(
    starts: np.ndarray, stops: np.ndarray, max_vertices: int
) -> tuple[np.ndarray, np.ndarray]:
    """Vertices ``(V, 3)`` in voxel indices and faces ``(F, 3)`` around upright runs of voxels.

    Args:
        starts: ``(3, N)``, the lowest voxel of each run, and `stops` the one above its highest.
    """
    from scipy.ndimage import gaussian_filter
    from skimage.measure import marching_cubes

    corner = starts.min(axis=1)
    extent = stops.max(axis=1) - corner + (1, 1, 0)
    offsets = np.hstack([starts, stops]) - corner[:, None]
    signs = np.repeat([1, -1], starts.shape[1])
    cell = np.ceil(extent / MAX_CELLS).astype(int)
    while True:
        # Two empty cells on every side close the surface.
        shape = (extent - 1) // cell + 5
        flat = np.ravel_multi_index(tuple(offsets // cell[:, None] + 2), shape)
        # An edge fills or empties its own cell from where it lies, and all the cells above it.
        whole, part = (
            np.bincount(flat, signs * rows, shape.prod()).reshape(shape)
            for rows in (cell[2], offsets[2] % cell[2])
        )
        counts = whole.cumsum(axis=2) - part
        filled = gaussian_filter(counts / cell.prod(), SMOOTHING_CELLS, output=np.float32)
        vertices, faces, _, _ = marching_cubes(filled, min(SURFACE_LEVEL, filled.max() / 2))
        if len(vertices) <= max_vertices:
            return corner + (vertices - 1.5) * cell - 0.5, faces
        cell += (cell + 1) // 2


def _position_um(index: np.ndarray, centres_um: np.ndarray) -> np.ndarray:
    """Place fractional indices, which may lie up to a sample beyond either end."""
    extended_um = np.pad(centres_um, 1, mode="reflect", reflect_type="odd")
    return np.interp(index + 1, range(len(extended_um)), extended_um)
