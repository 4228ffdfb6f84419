"""The ETDRS grid: circles of 1, 3 and 6 mm diameter on the fovea, rings cut on the diagonals."""

from functools import cache

import numpy as np
from scipy import sparse

from monai_ext.geometry import Geometry
from monai_ext.measurements.coverage import Region
from monai_ext.measurements.en_face import EnFace
from monai_ext.measurements.fovea import Fovea

DIAMETERS_MM = (1, 3, 6)
RINGS = ("inner", "outer")
# Sides as scanned: towards the first and last A-scan, then the first and last B-scan.
SIDES = ("left", "right", "first", "last")
CENTRAL = "central"
SECTORS = ((CENTRAL, None), *((ring, side) for ring in RINGS for side in SIDES))
FIELD_NAMES = (
    CENTRAL,
    *(f"{ring}_{side}" for ring in RINGS for side in ("superior", "nasal", "inferior", "temporal")),
)
# The share of a field that must be known for its mean to be given, and for it to go unflagged.
MIN_COVERAGE = 0.5
MIN_CENTRAL_COVERAGE = 0.75
FULL_COVERAGE = 0.95

_RADIUS_UM, _STEP_UM = 500 * DIAMETERS_MM[-1], 10
_EDGES_UM = np.arange(-_RADIUS_UM, _RADIUS_UM + _STEP_UM, _STEP_UM)


def side_names(geometry: Geometry) -> dict[str, str]:
    """The anatomical name of each of `SIDES`, as far as it is known."""
    names: dict[str, str] = {}
    if not geometry.fundus_aligned:
        return names
    if geometry.eye is not None:
        nasal, temporal = ("right", "left") if geometry.eye == "R" else ("left", "right")
        names |= {nasal: "nasal", temporal: "temporal"}
    if geometry.first_bscan is not None:
        other = "inferior" if geometry.first_bscan == "superior" else "superior"
        names |= {"first": geometry.first_bscan, "last": other}
    return names


def sector_names(geometry: Geometry) -> list[str | None]:
    """The field that each of `SECTORS` is. One whose side is unknown has no name and no numbers."""
    names = side_names(geometry)
    return [
        ring if side is None else f"{ring}_{names[side]}" if side in names else None
        for ring, side in SECTORS
    ]


def lay_grid(grid: EnFace, fovea: Fovea, geometry: Geometry) -> dict[str | int, Region]:
    """The fields by name, and the discs by diameter in mm."""
    sectors_um2 = np.stack(
        [sector_areas_um2(each, fovea) for each in (grid, grid.without_gaps(_RADIUS_UM))], axis=1
    )
    named = zip(sector_names(geometry), sectors_um2, strict=True)
    fields: dict[str | int, Region] = {name: Region(*areas) for name, areas in named if name}
    discs = [Region(*sectors_um2[:count].sum(axis=0)) for count in (1, 5, 9)]
    return fields | dict(zip(DIAMETERS_MM, discs, strict=True))


def sector_areas_um2(grid: EnFace, fovea: Fovea) -> np.ndarray:
    """How much of each column's patch of fundus lies in each of `SECTORS`, ``(9, W, D)``."""
    edges_um = _EDGES_UM + grid.position_um(*fovea[:2])[:, None]
    across, along = (
        sparse.csr_array(axis.overlap_um(um[:-1], um[1:]))
        for axis, um in zip(grid, edges_um, strict=True)
    )
    return np.stack([across @ (along @ mask).T for mask in _sector_masks()])


@cache
def _sector_masks() -> np.ndarray:
    """The sectors on a fine square grid ``(9, y, x)``. A diagonal counts half to either side."""
    centres_um = (_EDGES_UM[:-1] + _STEP_UM / 2).astype(np.float32)
    x, y = centres_um[None, :], centres_um[:, None]
    ring = np.digitize(np.hypot(x, y), 500 * np.array(DIAMETERS_MM))
    sideways = (np.sign(abs(x) - abs(y)) + 1) / 2
    sides = [sideways * (x < 0), sideways * (x > 0)]
    sides += [(1 - sideways) * (y < 0), (1 - sideways) * (y > 0)]
    return np.stack([ring == 0, *(side * (ring == index) for index in (1, 2) for side in sides)])
