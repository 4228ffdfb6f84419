"""Write label maps on a scan's own grid, and read them back after other programs saved them."""

from pathlib import Path

import nibabel
import numpy as np
from isal import igzip

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry, SourceGrid
from monai_ext.io.guards import naming_failures
from monai_ext.io.images import read_pages
from monai_ext.io.readers import FORMAT_BY_SUFFIX, nifti
from monai_ext.io.source import split_suffix
from monai_ext.io.voxel_grid import VoxelGrid, as_three_axes, contiguous
from monai_ext.placement import UM_PER_UNIT, label_grid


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
    image = nibabel.Nifti1Image(voxels.astype(np.uint8, copy=False), grid.affine)
    image.set_qform(grid.affine, code="scanner")
    image.set_sform(grid.affine, code="scanner")
    image.header.set_xyzt_units(unit)
    image.header.set_intent("label")
    with Path(path).open("wb") as file:
        compressed = Path(path).suffix.lower() == ".gz"
        # Without a name or a time in it, the same labels give the same bytes.
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) if compressed else file as stream:
            image.to_stream(stream)


def read_label_map(path: str | Path, geometry: Geometry) -> np.ndarray:
    """Read the labels of a scan with this `geometry` as ``(H, W, D)`` uint8.

    The file is NIfTI, NRRD, MetaImage, or an image with one page per B-scan. Axes that an editor
    permuted or reversed are put back by their placement in space.
    """
    path = Path(path)
    with naming_failures(path):
        kind = FORMAT_BY_SUFFIX.get(split_suffix(path)[1])
        if kind == "images":
            return _as_labels(read_pages(path, labels=True)).transpose(1, 2, 0)
        if kind not in ("nifti", "itk"):
            raise InputError("is not a label map; save it as NIfTI, NRRD, MetaImage or PNG")
        if kind == "nifti":
            stored = nifti.read_grid(path)
        else:
            from monai_ext.io.readers import itk_image  # Loads ITK.

            stored = itk_image.read_grid(path, labels=True)
        grid = label_grid(geometry)
        labels = _as_labels(_in_order_of(grid, stored)).transpose(np.argsort(grid.axes))
        # Like a scan's, so that each B-scan is one block of memory.
        return contiguous(labels.transpose(2, 0, 1)).transpose(1, 2, 0)


def _in_order_of(grid: SourceGrid, stored: VoxelGrid) -> np.ndarray:
    """Reorder voxels that fill the same box as `grid`. Any others have lost their placement."""
    voxels = as_three_axes(stored.voxels)
    scale = np.diag([UM_PER_UNIT[stored.unit] / UM_PER_UNIT[grid.unit]] * 3 + [1])
    to_grid = np.linalg.pinv(grid.affine) @ scale @ stored.affine
    turn, corner = np.rint(to_grid[:3, :3]), to_grid[:3, 3]
    same_box = (
        np.allclose(to_grid[:3, :3], turn, atol=0.01)
        and np.array_equal(turn @ turn.T, np.eye(3))
        and np.allclose(corner, (turn < 0) @ np.subtract(voxels.shape, 1), atol=0.5)
    )
    if not same_box:
        return voxels
    reversed_axes = tuple(np.flatnonzero(turn.sum(axis=1) < 0).tolist())
    return np.flip(voxels.transpose(np.abs(turn).argmax(axis=1)), reversed_axes)


def _as_labels(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    with np.errstate(invalid="ignore"):
        labels = values.astype(np.uint8)
    if not np.array_equal(labels, values):
        raise InputError("holds values other than whole numbers from 0 to 255; save it as labels")
    return labels
