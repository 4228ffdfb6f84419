"""Read NIfTI with nibabel, inflating it with ISA-L, which halves the time."""

import math
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip
from numpy.lib.recfunctions import structured_to_unstructured

from monai_ext.io.guards import check_complete, check_shape
from monai_ext.io.intensity import to_grey
from monai_ext.io.source import ScanSource, StoredScan
from monai_ext.io.voxel_grid import VoxelGrid, orient_grid


def read(source: ScanSource) -> StoredScan:
    """Read a volume or a B-scan whose axes are in any order."""
    return orient_grid(read_grid(source.path))


def read_grid(path: Path) -> VoxelGrid:
    """Read a NIfTI-1 or NIfTI-2 file, compressed if its name ends in ``.gz``."""
    compressed = path.suffix.lower() == ".gz"
    opener = igzip.open if compressed else open
    with opener(path, "rb") as stream:
        is_second = nibabel.Nifti2Header.may_contain_header(stream.read(540))
    header_class = nibabel.Nifti2Header if is_second else nibabel.Nifti1Header
    with opener(path, "rb") as stream:
        # nibabel's check would turn a spacing of 0 into 1 mm, and print its complaints.
        header = header_class.from_fileobj(stream, check=False)
        if header["magic"].item() not in (b"n+1", b"n+2"):
            raise ValueError("no NIfTI header")
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        offset = max(header.get_data_offset(), header.single_vox_offset)
        check_shape(shape)
        if not compressed:
            check_complete(path, offset + math.prod(shape) * dtype.itemsize)
        stream.seek(offset)
        voxels = np.empty(shape, dtype, order="F")
        if stream.readinto(voxels.ravel("F").view(np.uint8).data) < voxels.nbytes:
            raise EOFError("its voxels are cut short")
        stream.read(1)  # Only reaching the end verifies the checksum.
    if dtype.names:
        voxels = to_grey(structured_to_unstructured(voxels.T)).T
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float32) * slope + intercept
    affine = header.get_best_affine()
    if not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        affine = np.eye(4)  # It places nothing, and no label map could be written with it.
    return VoxelGrid(voxels, affine, header.get_xyzt_units()[0])
