"""Axes, spacing and laterality.

Volumes are ``(H, W, D)``: axial row, A-scan, B-scan, with a leading channel axis inside networks.
Row 0 is on the vitreous side and pixel centres have integer coordinates. Boundaries are
``(S, W, D)`` in zero-based fractional rows. Whatever is unknown is ``None``, never a guess.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from monai_ext.flags import Flag

Eye = Literal["R", "L"]
Pattern = Literal["raster", "line", "circle", "radial", "mixed", "repeated", "unrelated"]
Region = Literal["macula", "disc", "anterior"]
Origin = Literal["file", "user", "nominal"]


class Spacing(NamedTuple):
    """Distances between rows, A-scans and B-scans."""

    axial_um: float | None = None
    lateral_um: float | None = None
    bscan_um: float | None = None


@dataclass(frozen=True)
class SourceGrid:
    """How a NIfTI, MetaImage or NRRD source lays out its voxels, for writing label maps alike.

    Attributes:
        axes: The source's array is ``volume.transpose(axes)``, for a volume ``(H, W, D)``.
        affine: The 4×4 matrix from the source's voxel indices to RAS coordinates.
        unit: The affine's unit, by its NIfTI name.
        dimensions: 2 for a source that has no third axis.
    """

    axes: tuple[int, ...]
    affine: np.ndarray
    unit: str = "mm"
    dimensions: int = 3


@dataclass(frozen=True)
class Geometry:
    """Where a scan's voxels lie in the eye, and how we know.

    Attributes:
        pattern: How the B-scans lie. Only a raster has volumes. "mixed" has lines of several kinds,
            "repeated" shows places more than once, and "unrelated" is no one eye in any order.
        bscan_positions_um: Each B-scan's offset along the slow axis, where the file gives them.
        first_bscan: The end of a raster at which B-scan 0 lies.
        fundus_aligned: False where the file says that a raster's A-scans do not run from left to
            right in the fundus view, so that the image's sides are not nasal and temporal.
        flags: What a reader should be told.
        region: The part of the eye that the file names.
        scale_from_focus: Whether the file's lengths across the fundus come from angles and the
            device's focus.
    """

    spacing: Spacing = Spacing()  # noqa: RUF009 (immutable)
    spacing_origin: Origin | None = None
    eye: Eye | None = None
    eye_origin: Origin | None = None
    pattern: Pattern = "raster"
    bscan_positions_um: tuple[float, ...] | None = None
    first_bscan: Literal["superior", "inferior"] | None = None
    grid: SourceGrid | None = None
    flags: tuple[Flag, ...] = ()
    fundus_aligned: bool = True
    region: Region | None = None
    scale_from_focus: bool = False


def rescale_coordinates[Coordinates](coordinates: Coordinates, scale: float) -> Coordinates:
    """Map pixel coordinates to an axis resized by `scale`, keeping the image's edges in place."""
    return (coordinates + 0.5) * scale - 0.5  # type: ignore[operator, return-value]
