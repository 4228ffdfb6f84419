"""A scan as MONAI passes it: a channel-first `MetaTensor` with the geometry in its metadata."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from monai.data.meta_tensor import MetaTensor
from monai.utils.enums import MetaKeys, SpaceKeys
from pydantic import ConfigDict, TypeAdapter

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry, Spacing
from monai_ext.placement import UM_PER_UNIT, label_grid
from monai_ext.volume import Scan

GEOMETRY_KEY = "geometry"
# pydantic takes this setting only for a container of a dataclass.
_GEOMETRIES = TypeAdapter(list[Geometry], config=ConfigDict(arbitrary_types_allowed=True))


def scan_metadata(scan: Scan) -> dict[str, Any]:
    """MONAI's metadata for the scan's ``(H, W, D)`` array.

    The affine is that of the scan's label maps, in millimetres, with 1 for an unknown distance.
    The geometry is JSON, as `LoadImage` and collation take neither objects nor ``None``.
    """
    grid = label_grid(scan.geometry)
    affine = grid.affine[:, [*np.argsort(grid.axes), 3]].astype(np.float64)
    affine[:3] *= UM_PER_UNIT[grid.unit] / 1000
    return {
        MetaKeys.AFFINE: affine,
        MetaKeys.ORIGINAL_AFFINE: affine.copy(),
        MetaKeys.SPATIAL_SHAPE: np.array(scan.image.shape),
        MetaKeys.SPACE: SpaceKeys.RAS,
        MetaKeys.ORIGINAL_CHANNEL_DIM: float("nan"),
        GEOMETRY_KEY: json.dumps(asdict(scan.geometry), default=lambda array: array.tolist()),
    }


def scan_to_tensor(scan: Scan) -> MetaTensor:
    """The scan as uint8 ``(1, H, W, D)``, as `LoadImage` gives it with `OCTReader`."""
    by_bscan = np.require(scan.image.transpose(2, 0, 1), requirements=["C", "W"])
    pixels = torch.from_numpy(by_bscan).movedim(0, -1)
    return MetaTensor(pixels[None], meta=scan_metadata(scan))


def geometry_of(image: torch.Tensor) -> Geometry:
    """The geometry of an image ``(C, H, W, D)``, whose spacing follows any resampling since.

    Nothing is known of an image that came from neither `OCTReader` nor `scan_to_tensor`.
    """
    if not isinstance(image, MetaTensor) or GEOMETRY_KEY not in image.meta:
        return Geometry()
    fields = json.loads(image.meta[GEOMETRY_KEY])
    if grid := fields["grid"]:
        grid["affine"] = np.array(grid["affine"])
    (geometry,) = _GEOMETRIES.validate_python([fields])
    original, current = np.asarray(image.meta[MetaKeys.ORIGINAL_AFFINE]), np.asarray(image.affine)
    if np.allclose(original, current, rtol=1e-6, atol=1e-9):
        return geometry
    change = np.linalg.solve(original, current)[:3, :3]
    zooms = np.diag(change)
    if zooms.min() <= 0 or not np.allclose(change, np.diag(zooms), atol=1e-4):
        raise InputError(
            "the image was flipped or turned after loading; keep its axes as row, A-scan, B-scan"
        )
    steps = (step and step * float(z) for step, z in zip(geometry.spacing, zooms, strict=True))
    return replace(geometry, spacing=Spacing(*steps), grid=None)
