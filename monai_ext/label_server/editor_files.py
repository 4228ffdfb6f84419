"""The files that pass between the server and an editor such as 3D Slicer.

They lie on the editor's grid, where B-scans are axial slices, upright and in proportion.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from isal import igzip

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry, SourceGrid, Spacing
from monai_ext.io.guards import format_shape, naming_failures
from monai_ext.io.label_maps import read_label_map, write_label_map
from monai_ext.io.readers import FORMAT_BY_SUFFIX, itk_image, nifti
from monai_ext.io.source import split_suffix
from monai_ext.io.voxel_grid import as_three_axes, contiguous
from monai_ext.placement import UM_PER_UNIT, label_grid
from monai_ext.transforms.working_grid import USUAL_FIELD_UM, likely_depth_um
from monai_ext.volume import Scan

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0])
# Libraries that write NRRD compress with zlib, which takes seconds longer for a large scan.
NRRD_HEADER = """NRRD0005
type: uint8
dimension: 3
space: left-posterior-superior
sizes: {sizes}
space directions: {directions}
kinds: domain domain domain
encoding: {encoding}
space origin: {origin}

"""


def editor_geometry(scan: Scan) -> Geometry:
    """The editor's grid. Where a distance is unknown it has a usual one, for display only."""
    height, width, depth = scan.image.shape
    axial_um, lateral_um, bscan_um = scan.geometry.spacing
    axial_um = axial_um or likely_depth_um(scan.image) / height
    lateral_um = lateral_um or USUAL_FIELD_UM[1] / width
    bscan_um = bscan_um or lateral_um * (width / depth if depth > 1 else 1)
    upright = replace(scan.geometry, grid=None, spacing=Spacing(axial_um, lateral_um, bscan_um))
    # A source that is shown rightly keeps its place, and so its results still overlay it.
    own, wanted = (_steps_um(label_grid(geometry)) for geometry in (scan.geometry, upright))
    is_right = np.allclose(own[:, :2], wanted[:, :2], atol=0.01)
    return scan.geometry if is_right and scan.geometry.grid else upright


def _steps_um(grid: SourceGrid) -> np.ndarray:
    """The steps in space to the next row, A-scan and B-scan, as columns."""
    return grid.affine[:3, np.argsort(grid.axes)] * UM_PER_UNIT[grid.unit]


def write_for_editor(path: Path, volume_hwd: np.ndarray, scan: Scan) -> None:
    """Write `scan`'s image or labels as NRRD or NIfTI, and nothing else of it."""
    geometry = editor_geometry(scan)
    if path.suffix != ".nrrd":
        write_label_map(path, volume_hwd, geometry)
        return
    grid = label_grid(geometry)
    to_lps_mm = RAS_TO_LPS @ grid.affine[:3] * (UM_PER_UNIT[grid.unit] / 1000)
    *directions, origin = (f"({x!r},{y!r},{z!r})" for x, y, z in to_lps_mm.T.tolist())
    voxels = contiguous(volume_hwd.transpose(grid.axes).T.astype(np.uint8, copy=False))
    is_image = volume_hwd is scan.image  # Speckle hardly compresses.
    header = NRRD_HEADER.format(
        sizes=" ".join(map(str, voxels.T.shape)),
        directions=" ".join(directions),
        encoding="raw" if is_image else "gzip",
        origin=origin,
    )
    with path.open("wb") as file:
        file.write(header.encode())
        file.write(voxels.data if is_image else igzip.compress(voxels.ravel().data, 1, mtime=0))


def read_from_editor(path: Path, scan: Scan) -> np.ndarray:
    """Read ``(H, W, D)`` labels that lie on the editor's grid or, as results do, on the scan's."""
    if path.name.lower().endswith(".seg.nrrd"):
        # Its values belong to stacked layers of segments, and not to the names that come with it.
        raise InputError("the label is a .seg.nrrd; set the plug-in's file extension to .nii.gz")
    geometry = editor_geometry(scan)
    if _fills_box(path, scan, scan.geometry) and not _fills_box(path, scan, geometry):
        geometry = scan.geometry
    labels = read_label_map(path, geometry)
    if labels.shape != scan.image.shape:
        raise InputError(
            f"the label is {format_shape(labels.shape)} but the scan is "
            f"{format_shape(scan.image.shape)}; save it on the scan's grid"
        )
    return labels


def _fills_box(path: Path, scan: Scan, geometry: Geometry) -> bool:
    """Whether the voxels of a file take up the same space as those of `scan` with `geometry`."""
    reader = {"nifti": nifti, "itk": itk_image}.get(FORMAT_BY_SUFFIX.get(split_suffix(path)[1], ""))
    if reader is None:
        return False
    with naming_failures(path):
        voxels, affine, unit = reader.read_grid(path)
        stored_um = _box(affine, as_three_axes(voxels).shape) * UM_PER_UNIT[unit]
    grid = label_grid(geometry)
    own_um = _box(grid.affine, scan.image.transpose(grid.axes).shape) * UM_PER_UNIT[grid.unit]
    return np.allclose(stored_um, own_um, rtol=1e-4, atol=1)


def _box(affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The centre of an array in space, and its extent along each axis of space."""
    edges = affine[:3, :3] * np.subtract(shape, 1)
    return np.append(affine[:3, 3] + edges.sum(axis=1) / 2, np.abs(edges).sum(axis=1))
