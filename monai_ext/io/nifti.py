"""Read and write NIfTI."""

from pathlib import Path

import nibabel
import numpy as np
from isal import igzip
from numpy.lib.recfunctions import structured_to_unstructured

from monai_ext.io.guards import check_complete, check_shape
from monai_ext.io.intensity import to_grey
from monai_ext.io.memory_order import contiguous
from monai_ext.io.voxel_grid import VoxelGrid

HEADER_BYTES = 352


def read_nifti(path: Path) -> VoxelGrid:
    """Read a NIfTI-1 or NIfTI-2 file, compressed if its name ends in ``.gz``."""
    compressed = path.suffix.lower() == ".gz"
    with igzip.open(path) if compressed else path.open("rb") as stream:
        is_second = nibabel.Nifti2Header.may_contain_header(stream.read(540))
    header_class = nibabel.Nifti2Header if is_second else nibabel.Nifti1Header
    with igzip.open(path) if compressed else path.open("rb") as stream:
        header = header_class.from_fileobj(stream, check=False)
        if header["magic"].item() not in (b"n+1", b"n+2"):
            raise ValueError("no NIfTI header")
        shape = header.get_data_shape()
        check_shape(shape)
        if not compressed:
            size = int(np.prod(shape)) * header.get_data_dtype().itemsize
            check_complete(path, header.get_data_offset() + size)
        stream.seek(max(header.get_data_offset(), header.single_vox_offset))
        voxels = np.empty(shape[::-1], dtype=header.get_data_dtype())
        if stream.readinto(voxels.reshape(-1).view(np.uint8).data) < voxels.nbytes:
            raise EOFError("its pixels are cut short")
        stream.read(1)  # Only reaching the end verifies the checksum.
    if voxels.dtype.names:
        voxels = to_grey(structured_to_unstructured(voxels))
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float32) * slope + intercept
    affine = header.get_best_affine()
    if not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        affine = np.eye(4)  # It places nothing, and no label map could be written with it.
    return VoxelGrid(voxels.T, affine, header.get_xyzt_units()[0])


def write_nifti(path: Path, grid: VoxelGrid) -> None:
    """Write uint8 labels as ``.nii`` or ``.nii.gz``. The same labels give the same bytes."""
    header = nibabel.Nifti1Header()
    header.set_data_dtype(np.uint8)
    header.set_data_shape(grid.voxels.shape)
    header.set_qform(grid.affine, code="scanner")
    header.set_sform(grid.affine, code="scanner")
    header.set_xyzt_units(grid.unit)
    header.set_intent("label")
    header.set_data_offset(HEADER_BYTES)
    voxels = contiguous(grid.voxels.T.astype(np.uint8, copy=False))
    with path.open("wb") as file:
        compressed = path.suffix.lower() == ".gz"
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) if compressed else file as stream:
            stream.write(header.binaryblock.ljust(HEADER_BYTES, b"\0"))
            stream.write(voxels.reshape(-1).data)
