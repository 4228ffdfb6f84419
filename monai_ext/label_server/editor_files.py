"""The files that pass between the server and an editor such as 3D Slicer."""

from pathlib import Path

import nrrd
import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry
from monai_ext.io.guards import format_shape
from monai_ext.io.label_maps import label_grid, read_label_map
from monai_ext.io.memory_order import contiguous
from monai_ext.io.voxel_grid import UM_PER_UNIT
from monai_ext.volume import Scan

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0])


def write_nrrd(path: Path, volume_hwd: np.ndarray, geometry: Geometry, *, compress: bool) -> None:
    """Write a scan or its labels where `write_label_map` places them, and nothing else of it."""
    grid = label_grid(geometry)
    to_lps_mm = RAS_TO_LPS @ grid.affine[:3] * (UM_PER_UNIT[grid.unit] / 1000)
    header = {
        "space": "left-posterior-superior",
        "space directions": to_lps_mm[:, :3].T,
        "space origin": to_lps_mm[:, 3],
        "kinds": ["domain"] * 3,
        "encoding": "gzip" if compress else "raw",
    }
    voxels = contiguous(volume_hwd.transpose(grid.axes).T).T
    nrrd.write(str(path), voxels, header, compression_level=1)


def read_upload(path: Path, scan: Scan) -> np.ndarray:
    """Read the label map that an editor sent for `scan`, as ``(H, W, D)``."""
    if path.name.lower().endswith(".seg.nrrd"):
        # Its values belong to stacked layers of segments, and not to the names that come with it.
        raise InputError("the label is a .seg.nrrd; set the plug-in's file extension to .nii.gz")
    labels = read_label_map(path, scan.geometry)
    if labels.shape != scan.image.shape:
        raise InputError(
            f"the label is {format_shape(labels.shape)} but the scan is "
            f"{format_shape(scan.image.shape)}; save it on the scan's grid"
        )
    return labels
