"""The ETDRS grid: circles of 1, 3 and 6 mm diameter on the fovea, rings cut on the diagonals."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from monai_ext.geometry import Geometry
from monai_ext.measurements.en_face import EnFace
from monai_ext.measurements.fovea import Fovea

DIAMETERS_MM = (1, 3, 6)
RINGS = ("inner", "outer")
# Sides as scanned: towards the first and last A-scan, then the first and last B-scan.
SIDES = ("left", "right", "first", "last")
SECTORS = (("central", None), *((ring, side) for ring in RINGS for side in SIDES))
FIELD_NAMES = (
    "central",
    *(f"{ring}_{side}" for ring in RINGS for side in ("superior", "nasal", "inferior", "temporal")),
)
# The share of a field that must show retina for its mean to be given, and for it to go unflagged.
MIN_COVERAGE = 0.5
MIN_CENTRAL_COVERAGE = 0.75
FULL_COVERAGE = 0.95

_STEP_UM = 10
_EDGES_UM = np.arange(-3000, 3000 + _STEP_UM, _STEP_UM)


class Field(NamedTuple):
    """One of the nine fields.

    Attributes:
        ring: ``"central"``, ``"inner"`` or ``"outer"``.
        side: One of `SIDES`; ``None`` for the central field.
        name: One of `FIELD_NAMES`; ``None`` if the eye or the B-scans' order is needed and unknown.
        coverage: The share of the field's area in which the scan shows retina.
        thickness_um: The mean of each thickness map; empty if too little is covered.
    """

    ring: str
    side: str | None
    name: str | None
    coverage: float
    thickness_um: Mapping[str, float]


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


@cache
def _sector_masks() -> np.ndarray:
    """`SECTORS` drawn on a fine square grid. Squares on a diagonal count half to either side."""
    centres_um = (_EDGES_UM[:-1] + _STEP_UM / 2).astype(np.float32)
    x, y = centres_um[:, None], centres_um[None, :]
    ring = np.digitize(np.hypot(x, y), 500 * np.array(DIAMETERS_MM))
    sideways = (np.sign(abs(x) - abs(y)) + 1) / 2
    sides = [sideways * (x < 0), sideways * (x > 0)]
    sides += [(1 - sideways) * (y < 0), (1 - sideways) * (y > 0)]
    return np.stack([ring == 0, *(side * (ring == index) for index in (1, 2) for side in sides)])


def sector_areas_um2(grid: EnFace, fovea: Fovea) -> np.ndarray:
    """How much of each column's patch of fundus lies in each of `SECTORS`, ``(9, W, D)``."""
    across = grid.ascans.overlap_um(_EDGES_UM + grid.ascans.position_um(fovea.ascan))
    along = grid.bscans.overlap_um(_EDGES_UM + grid.bscans.position_um(fovea.bscan))
    return across @ (_sector_masks() @ along.T)


def covered_discs_um2(sectors_um2: np.ndarray, valid: np.ndarray) -> dict[int, np.ndarray]:
    """The same, ``(W, D)``, for each disc of `DIAMETERS_MM` that valid columns cover enough of."""
    discs = dict(zip(DIAMETERS_MM, sectors_um2.cumsum(axis=0)[::4], strict=True))
    return {
        mm: disc_um2
        for mm, disc_um2 in discs.items()
        if disc_um2[valid].sum() >= MIN_COVERAGE * np.pi * (500 * mm) ** 2
    }


def measure_fields(
    maps_um: Mapping[str, np.ndarray],
    valid: np.ndarray,
    sectors_um2: np.ndarray,
    geometry: Geometry,
) -> tuple[Field, ...]:
    """Average thickness maps ``(W, D)`` over the valid columns of each field."""
    names = side_names(geometry)
    full_um2 = _sector_masks().sum(axis=(1, 2)) * _STEP_UM**2
    values_um = {layer: thickness[valid] for layer, thickness in maps_um.items()}
    fields = []
    for (ring, side), weights, full in zip(SECTORS, sectors_um2[:, valid], full_um2, strict=True):
        covered = weights.sum(dtype=float)
        coverage = min(float(covered / full), 1.0)
        enough = coverage >= (MIN_COVERAGE if side else MIN_CENTRAL_COVERAGE)
        means = {layer: float(weights @ um / covered) for layer, um in values_um.items() if enough}
        name = ring if side is None else f"{ring}_{names[side]}" if side in names else None
        fields.append(Field(ring, side, name, coverage, means))
    return tuple(fields)
