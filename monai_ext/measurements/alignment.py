"""Where one visit's scan lies on another's, and whether they show the same eye at all."""

from typing import Literal, NamedTuple

import numpy as np

from monai_ext.measurements.en_face import Axis, EnFace
from monai_ext.measurements.fovea import Fovea
from monai_ext.measurements.maps import Maps
from monai_ext.measurements.vessels import MIN_STRENGTH, Match, match_vessels, vessel_pattern

# Vessels that do not match prove two eyes only in rasters this large and dense.
MIN_TELLING_AREA_UM2, MAX_TELLING_STEP_UM = 15e6, 270.0
# Samples of two visits that lie closer than this are taken to lie at the same place.
SAME_PLACE_UM = 30.0
# Without landmarks, scans whose sides differ by less than this share are laid on each other.
SAME_SIZE = 0.03


class Alignment(NamedTuple):
    """The later visit's columns in the baseline's coordinates.

    Attributes:
        placed: The later visit's layout, moved. Its B-scans descend if their order is reversed.
        basis: What the two were aligned on.
        turned: Whether the vessels fit only after a turn or at another scale, which is not undone.
    """

    placed: EnFace
    basis: Literal["vessels", "fovea", "middle"]
    turned: bool


def align(baseline: Maps, later: Maps) -> tuple[Alignment | None, bool | None]:
    """Align two visits if they can be, and say if their vessels are one eye's, if that is clear."""
    geometries = baseline.geometry, later.geometry
    if len({(one.pattern, one.fundus_aligned) for one in geometries}) > 1:
        return None, None
    stated = {one.first_bscan for one in geometries} == {"superior", "inferior"}
    match, reverse = _match(baseline, later) or (None, stated)
    one_eye = True if match else False if _telling(baseline) and _telling(later) else None
    old, new = baseline.layout, later.layout
    foveas = baseline.fovea, later.fovea
    basis: Literal["vessels", "fovea", "middle"]
    # A turned scan is not turned back, so it is held at the fovea, where that matters least.
    if match and not (match.turned and all(foveas)):
        x_um, y_um = match.shift_um
        at_um = np.add(_middle_um(new), (x_um, -y_um if reverse else y_um))
        anchors_um, basis = (_middle_um(old), at_um), "vessels"
    elif baseline.raster and later.raster and baseline.fovea and later.fovea:
        anchors_um = old.position_um(*baseline.fovea[:2]), new.position_um(*later.fovea[:2])
        basis = "fovea"
    elif _alike(baseline, later):
        anchors_um, basis = (_picture_middle_um(baseline), _picture_middle_um(later)), "middle"
    else:
        return None, one_eye
    axes = zip(old, new, *anchors_um, (1, -1 if reverse else 1), strict=True)
    placed = EnFace(*(_place(*axis) for axis in axes))
    return Alignment(placed, basis, bool(match and match.turned)), one_eye


def carry_fovea(fovea: Fovea, source: EnFace, target: EnFace) -> Fovea | None:
    """The same place in another grid of the same coordinates, if that reaches it."""
    indices = []
    for axis, um in zip(target, source.position_um(*fovea[:2]), strict=True):
        if not axis.starts_um.min() <= um <= axis.ends_um.max():
            return None
        order = np.argsort(axis.centres_um)
        indices.append(float(np.interp(um, axis.centres_um[order], order)))
    return fovea._replace(ascan=indices[0], bscan=indices[1])


def nearest_samples(axis: Axis, other: Axis) -> np.ndarray:
    """For each sample of `axis`, the one of `other` in whose extent it lies, or -1."""
    um = axis.centres_um[:, None]
    inside = (other.starts_um <= um) & (um <= other.ends_um)
    return np.where(inside.any(axis=1), inside.argmax(axis=1), -1)


def _match(baseline: Maps, later: Maps) -> tuple[Match, bool] | None:
    """The vessels' best fit, and whether it needs the later B-scans in reverse.

    Both orders are tried, since even the wrong one fits along the B-scan about which it is turned.
    """
    if not (baseline.raster and later.raster):
        return None
    first = vessel_pattern(baseline.vessels, baseline.valid, baseline.raster)
    second = vessel_pattern(later.vessels, later.valid, later.raster)
    fits = [(match_vessels(first, second), False), (match_vessels(first, second.reversed()), True)]
    match, reverse = max(fits, key=lambda fit: fit[0].strength)
    return (match, reverse) if match.strength >= MIN_STRENGTH else None


def _telling(maps: Maps) -> bool:
    grid = maps.raster
    return bool(
        grid
        and maps.geometry.fundus_aligned
        and len(maps.vessels) > 1
        and grid.areas_um2[maps.valid].sum() >= MIN_TELLING_AREA_UM2
        and np.median(grid.bscans.widths_um) <= MAX_TELLING_STEP_UM
    )


def _alike(baseline: Maps, later: Maps) -> bool:
    """Whether two scans span the same size, as far as that is known."""
    sides_um = [
        (maps.layout.ascans.widths_um[maps.picture].sum(), np.ptp(maps.layout.bscans.centres_um))
        for maps in (baseline, later)
    ]
    both = (baseline.raster is None) == (later.raster is None)
    return both and np.allclose(sides_um[0], sides_um[1], rtol=SAME_SIZE)


def _middle_um(grid: EnFace) -> np.ndarray:
    return np.array([axis.centres_um[-1] / 2 for axis in grid])


def _picture_middle_um(maps: Maps) -> np.ndarray:
    ascans, bscans = maps.layout
    return np.array([ascans.centres_um[maps.picture].mean(), bscans.centres_um[-1] / 2])


def _place(fixed: Axis, moving: Axis, fixed_um: float, moving_um: float, sign: int) -> Axis:
    """Move an axis so that `moving_um` lands on `fixed_um`, turning it round if `sign` is -1."""
    centres_um, *edges_um = (fixed_um + sign * (um - moving_um) for um in moving)
    misses_um = fixed.centres_um[np.abs(fixed.centres_um - fixed_um).argmin()] - centres_um
    miss_um = misses_um[np.abs(misses_um).argmin()]
    snap_um = miss_um if abs(miss_um) <= SAME_PLACE_UM else 0
    return Axis(*(um + snap_um for um in (centres_um, *edges_um[::sign])))
