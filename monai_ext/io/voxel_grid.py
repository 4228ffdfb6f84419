"""Find the OCT axes of a NIfTI, MetaImage or NRRD array, whose formats do not name them."""

from typing import NamedTuple

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags.formats import AXES_FROM_CONTENT, SPACING_OUT_OF_ORDER
from monai_ext.flags.scans import SPACING_IMPLAUSIBLE
from monai_ext.geometry import Geometry, SourceGrid, Spacing
from monai_ext.io.guards import format_shape
from monai_ext.io.intensity import INVALID_ABOVE, to_grey
from monai_ext.io.source import StoredScan
from monai_ext.io.spacing import PLACEHOLDER_UM, is_in_micrometres, keep_plausible
from monai_ext.margins import MAX_PADDINGS
from monai_ext.placement import UM_PER_UNIT

SAMPLES_PER_AXIS = 64
# How many times stronger another axis's layering must be to overrule the file's spacing.
OVERRULING_CONTRAST = 4.0
MAX_BSCANS_PER_ASCAN = 3
# In a raster this dense, either direction may be the finer one.
DENSE_RASTER_RATIO = 2.1

Axes = tuple[int, int, int]


class VoxelGrid(NamedTuple):
    """An array placed in space.

    Attributes:
        voxels: In the file's index order.
        affine: The 4×4 matrix from voxel indices to RAS coordinates.
        unit: The affine's unit, by its NIfTI name.
    """

    voxels: np.ndarray
    affine: np.ndarray
    unit: str = "mm"


def as_three_axes(voxels: np.ndarray) -> np.ndarray:
    """Add a third axis to an image, or drop the axes of length one after the third."""
    if voxels.ndim < 2 or any(length > 1 for length in voxels.shape[3:]):
        raise InputError(f"is {format_shape(voxels.shape)}; save one 2D or 3D image to a file")
    return voxels.reshape((*voxels.shape, 1)[:3])


def contiguous(voxels: np.ndarray) -> np.ndarray:
    """`numpy.ascontiguousarray` for ``(D, H, W)``, but quick where B-scans are interleaved too."""
    if len(voxels) == 1 or np.abs(voxels.strides).argmin() > 0:
        return np.ascontiguousarray(voxels)
    reordered = np.empty(voxels.shape, dtype=voxels.dtype)
    for row in range(voxels.shape[1]):  # One plane fits in the processor's cache.
        reordered[:, row] = np.copy(voxels[:, row])
    return reordered


def orient_array(array: np.ndarray) -> StoredScan:
    """Take a B-scan ``(H, W)``, or find the axes of a volume. Either may have colour channels."""
    array = array.squeeze()
    if array.ndim > 2 and array.shape[-1] in (3, 4) and _is_grey(array):
        array = to_grey(array)
    voxels = as_three_axes(array)
    if array.ndim == 2:
        return StoredScan(array[None], Geometry())
    axial = int(_layering(voxels).argmax())
    lateral, bscan = _fast_then_slow(voxels, axial)
    return StoredScan(voxels.transpose(bscan, axial, lateral), Geometry(flags=(AXES_FROM_CONTENT,)))


def _is_grey(array: np.ndarray) -> bool:
    """Whether the last axis holds the equal colours of one picture, and not a few B-scans."""
    return array.ndim == 4 or bool(np.mean(array[..., 0] == array[..., 2]) > 0.9)


def orient_grid(grid: VoxelGrid) -> StoredScan:
    """Put an array's axes in OCT order: by its spacing if that is plausible, else by content."""
    voxels = as_three_axes(grid.voxels)
    steps = np.linalg.norm(grid.affine[:3, :3], axis=0)
    steps_um = steps * UM_PER_UNIT[grid.unit]
    layering = _layering(voxels)
    axial = int(layering.argmax())
    by_content = (axial, *_fast_then_slow(voxels, axial))
    by_spacing = _axes_by_spacing(voxels, steps_um, by_content)

    axes, spacing = by_content, Spacing()
    flags = [AXES_FROM_CONTENT]
    if np.allclose(steps, 1) or not _is_plausible(voxels, steps_um, by_spacing or by_content):
        stated = ", ".join(f"{step:g}" for step in steps_um[: grid.voxels.ndim])
        flags.append(SPACING_IMPLAUSIBLE(stated=f"{stated} µm"))
    elif by_spacing is None:
        spacing = _spacing(steps_um, axes)
    elif (
        layering.max() > OVERRULING_CONTRAST * layering[by_spacing[0]]
        or voxels.shape[by_spacing[2]] > MAX_BSCANS_PER_ASCAN * voxels.shape[by_spacing[1]]
    ):
        flags.append(SPACING_OUT_OF_ORDER)
    else:
        axes, spacing, flags = by_spacing, _spacing(steps_um, by_spacing), []
    order = tuple(axes.index(axis) for axis in range(3))
    source_grid = SourceGrid(order, grid.affine, grid.unit, min(grid.voxels.ndim, 3))
    geometry = Geometry(spacing, grid=source_grid, flags=tuple(flags))
    return StoredScan(voxels.transpose(axes[2], axes[0], axes[1]), geometry)


def _spacing(steps_um: np.ndarray, axes: Axes) -> Spacing:
    return Spacing(*steps_um[list(axes)].tolist())


def _is_plausible(voxels: np.ndarray, steps_um: np.ndarray, axes: Axes) -> bool:
    spacing, shape = _spacing(steps_um, axes), voxels.transpose(axes).shape
    return all(keep_plausible(spacing, shape)[:2]) or is_in_micrometres(spacing, shape)


def _axes_by_spacing(voxels: np.ndarray, steps_um: np.ndarray, by_content: Axes) -> Axes | None:
    """Rows are the finest axis and B-scans the coarsest. ``None`` if the spacing cannot tell."""
    steps = np.where(np.array(voxels.shape) > 1, steps_um, np.inf)
    if steps.min() >= PLACEHOLDER_UM:  # Micrometres stored as millimetres, with 1 for unknown.
        steps[np.isclose(steps, PLACEHOLDER_UM)] = np.inf
    axial, lateral, bscan = (int(axis) for axis in np.argsort(steps))
    if np.isclose(steps[axial], steps[lateral], rtol=0.01):
        return None
    if steps[bscan] < DENSE_RASTER_RATIO * steps[lateral]:
        return by_content if axial == by_content[0] else (axial, *_fast_then_slow(voxels, axial))
    return axial, lateral, bscan


def _sample(voxels: np.ndarray, *, whole_axis: int | None = None) -> np.ndarray:
    """A coarse float copy, with saturated wedges and invalid pixels as dark as the background."""
    strides = [
        1 if axis == whole_axis else max(1, length // SAMPLES_PER_AXIS)
        for axis, length in enumerate(voxels.shape)
    ]
    sample = voxels[:: strides[0], :: strides[1], :: strides[2]].astype(np.float64)
    sample[~(np.abs(sample) < INVALID_ABOVE)] = 0
    sample[sample == sample.max()] = np.median(sample)
    return sample


def _layering(voxels: np.ndarray) -> np.ndarray:
    """For each axis, the variance of the mean brightness along it, beyond what noise explains."""
    sample, planes = _sample(voxels), ((1, 2), (0, 2), (0, 1))
    # The step to blank B-scans or to padding is no layer. One padding may lie inside another.
    for _ in range(MAX_PADDINGS):
        filled = [np.ptp(sample, axis=others) > 0 for others in planes]
        if all(map(np.any, filled)):
            sample = sample[np.ix_(*filled)]
    profiles = [sample.mean(axis=others) for others in planes]
    noise = np.array(sample.shape) * sample.var() / sample.size
    # The floor keeps images without layers from overruling anything, and favours long axes.
    floor = (0.01 * sample.var() + 1e-12) * (1 + 1e-9 * np.array(voxels.shape))
    variances = np.maximum([profile.var() for profile in profiles] - noise, floor)
    return np.where(np.array(voxels.shape) > 1, variances, 0)


def _fast_then_slow(voxels: np.ndarray, axial: int) -> tuple[int, int]:
    """A-scans outnumber B-scans. In a square cube, eye motion makes the slow axis rougher."""
    first, second = (axis for axis in range(3) if axis != axial)
    if voxels.shape[first] != voxels.shape[second] or voxels.shape[first] == 1:
        return (first, second) if voxels.shape[first] > voxels.shape[second] else (second, first)
    first_roughness, second_roughness = (
        np.abs(np.diff(_sample(voxels, whole_axis=axis), axis=axis)).mean()
        for axis in (first, second)
    )
    return (first, second) if first_roughness <= second_roughness else (second, first)
