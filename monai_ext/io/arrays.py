"""An array in memory as a scan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from monai_ext.errors import InputError
from monai_ext.flags.formats import AXES_FROM_CONTENT
from monai_ext.geometry import Eye, Geometry
from monai_ext.io.guards import check_shape, format_shape, naming_failures
from monai_ext.io.reading import parse_eye
from monai_ext.io.settling import settle
from monai_ext.io.source import StoredScan
from monai_ext.io.spacing import parse_user_spacing
from monai_ext.io.voxel_grid import VoxelGrid, orient_grid
from monai_ext.scan_tensor import geometry_of
from monai_ext.volume import Scan

COLOUR_CHANNELS = (3, 4)


def scan_from_array(
    image: Any, *, spacing_um: Sequence[float | None] | None = None, eye: Eye | None = None
) -> Scan:
    """Treat a B-scan ``(H, W)`` or a volume ``(H, W, D)`` as `read_scan` treats a file's pixels.

    A volume whose layers do not run across its first axis, such as ``(D, H, W)``, is reordered and
    flagged.

    Args:
        image: An array, tensor or Pillow image of any real type. One that `OCTReader` loaded keeps
            its spacing and eye.
    """
    spacing = None if spacing_um is None else parse_user_spacing(spacing_um)
    side = None if eye is None else parse_eye(eye)
    with naming_failures("the image"):
        pixels, geometry = _pixels(image), geometry_of(image)
        if pixels.shape[2] > 1 and geometry == Geometry():
            stored = orient_grid(VoxelGrid(pixels, np.eye(4)))
            if stored.geometry.grid is not None and stored.geometry.grid.axes[0] != 0:
                pixels = stored.bscans.transpose(1, 2, 0)
                geometry = replace(geometry, flags=(AXES_FROM_CONTENT,))
        return settle(StoredScan(pixels.transpose(2, 0, 1), geometry), spacing=spacing, eye=side)


def _pixels(image: Any) -> np.ndarray:
    """Three axes, without those of length one that a batch or a channel adds."""
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.is_floating_point() else image).detach().cpu()
    array = np.asarray(image)
    if array.dtype.kind not in "buif":
        raise InputError(f"is a {type(image).__name__} of {array.dtype}; give an array of numbers")
    check_shape(array.shape)
    pixels = array.squeeze()
    if pixels.ndim > 2 and pixels.shape[-1] in COLOUR_CHANNELS and _is_grey(pixels):
        pixels = pixels[..., 0]
    if pixels.ndim not in (2, 3):
        raise InputError(f"is {format_shape(array.shape)}; give a grey B-scan or volume")
    return np.atleast_3d(pixels)


def _is_grey(colours: np.ndarray) -> bool:
    return all(np.array_equal(colours[..., 0], colours[..., channel]) for channel in (1, 2))
