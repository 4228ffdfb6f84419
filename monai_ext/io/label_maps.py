"""Write label maps on a scan's own grid, and read them back after other programs saved them."""

from pathlib import Path

import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry, SourceGrid
from monai_ext.io.guards import naming_failures
from monai_ext.io.images import read_pages
from monai_ext.io.nifti import read_nifti, write_nifti
from monai_ext.io.source import FORMAT_BY_SUFFIX, split_suffix
from monai_ext.io.voxel_grid import VoxelGrid, as_three_axes


def label_grid(geometry: Geometry) -> SourceGrid:
    """The layout of a scan's label maps: its source's, or else (A-scan, row, B-scan)."""
    if geometry.grid is not None:
        return geometry.grid
    axial, lateral, bscan = (step / 1000 if step else 1.0 for step in geometry.spacing)
    return SourceGrid((1, 0, 2), np.diag([lateral, axial, bscan, 1.0]))


def write_label_map(path: str | Path, labels_hwd: np.ndarray, geometry: Geometry) -> None:
    """Write labels ``(H, W, D)`` as a uint8 NIfTI file that overlays the scan.

    An unknown distance is stored as 1, and the file then states no unit.
    """
    grid = label_grid(geometry)
    voxels = labels_hwd.transpose(grid.axes)
    stated = geometry.grid is None or geometry.spacing_origin == "file"
    known = stated and all(geometry.spacing[: grid.dimensions])
    unit = "unknown" if grid.unit == "mm" and not known else grid.unit
    if grid.dimensions == 2:
        voxels = voxels.squeeze(2)
    write_nifti(Path(path), VoxelGrid(voxels, grid.affine, unit))


def read_label_map(path: str | Path, geometry: Geometry) -> np.ndarray:
    """Read the labels of a scan with this `geometry` as ``(H, W, D)`` uint8."""
    path = Path(path)
    with naming_failures(path):
        kind = FORMAT_BY_SUFFIX.get(split_suffix(path)[1])
        if kind == "images":
            return _as_labels(read_pages(path, palette_indices=True)).transpose(1, 2, 0)
        if kind != "nifti":
            raise InputError("is not a label map; save it as NIfTI, NRRD, MetaImage or PNG")
        voxels = _as_labels(as_three_axes(read_nifti(path).voxels))
        return voxels.transpose(np.argsort(label_grid(geometry).axes))


def _as_labels(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    with np.errstate(invalid="ignore"):
        labels = values.astype(np.uint8)
    if not np.array_equal(labels, values):
        raise InputError("holds values other than whole numbers from 0 to 255; save it as labels")
    return labels
