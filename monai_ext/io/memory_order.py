"""Reorder a volume's bytes quickly."""

import numpy as np
from PIL import Image


def contiguous(voxels: np.ndarray) -> np.ndarray:
    """`numpy.ascontiguousarray`, but several times as fast for a transposed uint8 volume.

    NumPy would stride through the whole volume. Pillow turns one plane at a time, in blocks.
    """
    fastest = int(np.abs(voxels.strides).argmin())
    if voxels.ndim != 3 or voxels.dtype != np.uint8 or fastest == 2 or 1 in voxels.shape:
        return np.ascontiguousarray(voxels)
    reordered = np.empty(voxels.shape, dtype=np.uint8)
    planes = (np.moveaxis(volume, 1 - fastest, 0) for volume in (reordered, voxels))
    for target, plane in zip(*planes, strict=True):
        image = Image.fromarray(np.ascontiguousarray(plane.T))
        target[:] = image.transpose(Image.Transpose.TRANSPOSE)
    return reordered
