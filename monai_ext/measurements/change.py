"""Change between visits of one eye, taken over the retina that both of them measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.flags import measurements as flags
from monai_ext.flags.flag import Folder
from monai_ext.measurements import figures
from monai_ext.measurements.alignment import Alignment, align, carry_fovea, nearest_samples
from monai_ext.measurements.coverage import TOLERANCE, TOLERANCE_NL, Coverage, Region
from monai_ext.measurements.en_face import EnFace
from monai_ext.measurements.etdrs import CENTRAL, DIAMETERS_MM, FIELD_NAMES, FULL_COVERAGE
from monai_ext.measurements.figures import WHOLE_SCAN, Figures, LesionSize, Regions
from monai_ext.measurements.fovea import Fovea
from monai_ext.measurements.lesions import UM2_PER_MM2, UM3_PER_NL
from monai_ext.measurements.maps import Maps
from monai_ext.measurements.summary import Measurements
from monai_ext.measurements.thickness import NOTABLE_STRETCH, RETINA, stretch_by_tilt
from monai_ext.volume import Scan, Segmentation

# Visits that share this much of what each saw, and whose foveas lie this close, keep their own.
SAME_COVERAGE, SAME_FOVEA_UM = 0.99, 100.0
# Spacings that differ by less than this share come from one angle at two focus settings.
SAME_ANGLE = 0.1


class Visit(NamedTuple):
    """One scan with all that was derived from it. `name` is its result folder's."""

    name: str
    scan: Scan
    segmentation: Segmentation
    measurements: Measurements


class DifferentEyesError(InputError):
    """Two visits do not show the same eye. The message says why, without naming them."""


@dataclass(frozen=True)
class Change(Figures):
    """A later visit minus the baseline, for the layers and classes that both have.

    Coverage and area are not differences: they are what both visits share of the baseline.

    Attributes:
        maps_um: The change in `RETINA` and in each class's height, ``(W, D)`` on the baseline's
            grid and NaN where either visit has no value. Empty if the visits cannot be aligned.
        matched_bscans: For each baseline B-scan the later visit's nearest, or ``None`` where it
            has none. Empty likewise.
    """

    maps_um: Mapping[str, np.ndarray]
    matched_bscans: tuple[int | None, ...]
    flags: tuple[Flag, ...]

    def to_json(self, folder: Folder | None = None) -> dict[str, Any]:
        """The changes under the keys of ``measurements.json``, for the later result's `folder`."""
        return {
            **figures.rounded(self.figures_json()),
            "matched_bscans": list(self.matched_bscans),
            "flags": [flag.text(folder) for flag in self.flags],
        }


def measure_change(baseline: Maps, later: Maps, *, same_eye: bool = False) -> Change:
    """Subtract the baseline from a later visit. Rotation between visits is not corrected.

    Args:
        same_eye: Compare even if the vessels say that these are two eyes.

    Raises:
        DifferentEyesError: For a right and a left eye, or for vessels that do not match.
    """
    if {baseline.geometry.eye, later.geometry.eye} == {"R", "L"}:
        raise DifferentEyesError("one is a right eye and the other a left one")
    given, later = later, _at_scale_of(baseline, later)
    alignment, one_eye = align(baseline, later)
    if one_eye is False and not same_eye:
        raise DifferentEyesError("their vessels do not match")

    notes = [] if one_eye or same_eye else [flags.EYE_UNCONFIRMED]
    if later is not given:
        notes.append(flags.FOCUS_DIFFERS)
    layers = [name for name in baseline.thickness_um if name in later.thickness_um]
    classes = [name for name in baseline.lesions_um if name in later.lesions_um]
    maps_um, matched_bscans = {}, []
    if alignment is None:
        old, new = (_about_fovea(maps, layers, classes) for maps in (baseline, later))
        notes.append(flags.NOT_ALIGNED)
    else:
        old, new = _over_shared_retina(baseline, later, alignment.placed, layers, classes)
        notes += _reservations(baseline, later, alignment, old, new)
        ascans, bscans = map(nearest_samples, baseline.layout, alignment.placed, strict=True)
        maps_um = _map_changes_um(baseline, later, ascans, bscans)
        if _renamed_nl(maps_um, baseline.layout) > TOLERANCE_NL:
            notes.append(flags.ELEVATIONS_RENAMED)
        matched_bscans = [int(bscan) if bscan >= 0 else None for bscan in bscans]
    lesions = _minus(new.lesions, old.lesions)
    if _drusen_differ(baseline, later):
        lesions["drusen"] = LesionSize()
        maps_um.pop("drusen", None)
        notes.append(flags.DRUSEN_DIFFER)
    return Change(
        mean_thickness_um=_minus(new.mean_thickness_um, old.mean_thickness_um),
        etdrs_thickness_um=_minus(new.etdrs_thickness_um, old.etdrs_thickness_um),
        etdrs_coverage=old.etdrs_coverage,
        lesions=lesions,
        lesion_coverage=old.lesion_coverage,
        scanned_area_mm2=old.scanned_area_mm2,
        is_line=old.is_line and new.is_line,
        maps_um=maps_um,
        matched_bscans=tuple(matched_bscans),
        flags=tuple(notes),
    )


def _at_scale_of(baseline: Maps, later: Maps) -> Maps:
    """Give a later visit the baseline's scale, if both were only inferred from the device's focus.

    The eye is as long as it was, yet one dioptre would change every volume by 3.4%.
    """
    geometry = later.geometry
    old_um, new_um = baseline.geometry.spacing.lateral_um, geometry.spacing.lateral_um
    inferred = baseline.geometry.scale_from_focus and geometry.scale_from_focus
    if not (inferred and old_um and new_um and 0 < abs(old_um / new_um - 1) < SAME_ANGLE):
        return later
    scale, step_um = old_um / new_um, geometry.spacing.bscan_um
    positions_um = geometry.bscan_positions_um
    geometry = replace(
        geometry,
        spacing=geometry.spacing._replace(lateral_um=old_um, bscan_um=step_um and step_um * scale),
        bscan_positions_um=positions_um and tuple(um * scale for um in positions_um),
    )
    return replace(later, geometry=geometry, surface_area_mm2={})  # No factor converts these.


def _drusen_differ(*visits: Maps) -> bool:
    """Whether one visit has a PED that the other's model, lacking the class, would call drusen."""
    with_ped = [maps for maps in visits if "PED" in maps.lesions_um]
    if len(with_ped) != 1 or not all("drusen" in maps.lesions_um for maps in visits):
        return False
    (maps,) = with_ped
    return (maps.lesions_um["PED"] * maps.layout.areas_um2).sum() > TOLERANCE_NL * UM3_PER_NL


def _renamed_nl(changes_um: Mapping[str, np.ndarray], grid: EnFace) -> float:
    """The volume that drusen lose and PED gains in the same columns, or the other way round."""
    if not {"PED", "drusen"} <= changes_um.keys():
        return 0.0
    ped, drusen = changes_um["PED"], changes_um["drusen"]
    traded_um = np.where(ped * drusen < 0, np.minimum(abs(ped), abs(drusen)), 0)
    return float((traded_um * grid.areas_um2).sum()) / UM3_PER_NL


def _minus(later: Any, baseline: Any) -> Any:
    """Subtract numbers, or like mappings or sizes of them. What either withholds stays so."""
    if isinstance(baseline, Mapping):
        return {key: _minus(later[key], value) for key, value in baseline.items()}
    if isinstance(baseline, LesionSize):
        return LesionSize(*map(_minus, later, baseline, strict=True))
    return None if later is None or baseline is None else later - baseline


def _over_shared_retina(
    baseline: Maps, later: Maps, placed: EnFace, layers: list[str], classes: list[str]
) -> tuple[Figures, Figures]:
    """Measure both visits again, each on its own columns, over the fundus that both measured."""
    visits, grids = (baseline, later), [baseline.layout, later.layout, placed]
    ours_um, theirs_um = baseline.layout.bscans.centres_um, np.sort(placed.bscans.centres_um)
    if not np.array_equal(ours_um.round(), theirs_um.round()):
        grids = [grid.without_bridges() for grid in grids]
    across, along = (
        ours.overlap_um(theirs.starts_um, theirs.ends_um)
        for ours, theirs in zip(*grids[::2], strict=True)
    )

    def shared(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """For each visit, the share of each column's patch that lies in the masks of both."""
        return [
            first * (across @ (second @ along.T)) / grids[0].areas_um2.clip(min=1e-6),
            second * (across.T @ (first @ along)) / grids[1].areas_um2.clip(min=1e-6),
        ]

    valid, seen = shared(baseline.valid, later.valid), shared(baseline.seen, later.seen)
    lost = max(1 - seen[n].sum() / max(maps.seen.sum(), 1) for n, maps in enumerate(visits))
    foveas = _foveas(baseline, later, placed, same_coverage=1 - lost >= SAME_COVERAGE)
    old, new = (
        _measure_part(maps, figures.regions_of(maps, grid, fovea), parts, layers, classes)
        for maps, grid, fovea, *parts in zip(visits, grids[:2], foveas, valid, seen, strict=True)
    )
    return old, new


def _foveas(
    baseline: Maps, later: Maps, placed: EnFace, *, same_coverage: bool
) -> tuple[Fovea | None, Fovea | None]:
    """Put both grids on one spot, or missing retina could move one of them and seem a change."""
    old, new, grid = baseline.fovea, later.fovea, baseline.layout
    if old and new:
        apart_um = np.hypot(*(grid.position_um(*old[:2]) - placed.position_um(*new[:2])))
        if old.origin == new.origin == "user" or (same_coverage and apart_um < SAME_FOVEA_UM):
            return old, new
    if new and (not old or new.origin == "user"):
        return carry_fovea(new, placed, grid), new
    return old, old and carry_fovea(old, grid, placed)


def _about_fovea(maps: Maps, layers: list[str], classes: list[str]) -> Figures:
    """Only whole discs on the fovea are the same retina however a scan is turned."""
    regions = figures.regions_of(maps, maps.layout, maps.fovea)
    discs = {
        key: region
        for key, region in regions.items()
        if key in (CENTRAL, *DIAMETERS_MM) and region.share(maps.valid) >= FULL_COVERAGE
    }
    return _measure_part(maps, discs, [maps.valid, maps.seen], layers, classes)


def _measure_part(
    maps: Maps, regions: Regions, parts: list[np.ndarray], layers: list[str], classes: list[str]
) -> Figures:
    """One visit's numbers where `parts` give each column's weight for thickness and for lesions."""
    valid, seen = parts
    means_um, fields_um = figures.thickness_means_um(
        {layer: maps.thickness_um[layer] for layer in layers},
        Coverage(maps.layout, maps.valid, False),
        _cut_to(regions, valid),
    )
    coverage = Coverage(maps.layout, maps.seen, False)
    sizes = figures.lesion_sizes(maps, classes, coverage, _cut_to(regions, seen))
    for name, size in sizes.items():
        in_columns = maps.lesions_um[name] * maps.layout.areas_um2
        if (in_columns * seen).sum() < (1 - TOLERANCE) * in_columns.sum():
            sizes[name] = size._replace(surface_area_mm2=None)  # It is known only for the whole.
    whole = regions.get(WHOLE_SCAN)
    share = whole.share(seen) if whole else 0.0
    return Figures(
        mean_thickness_um=means_um,
        etdrs_thickness_um=fields_um,
        etdrs_coverage={
            name: regions[name].share(valid) if name in regions else None for name in FIELD_NAMES
        },
        lesions=sizes,
        lesion_coverage=share,
        scanned_area_mm2=share * whole.area_um2 / UM2_PER_MM2 if whole and maps.raster else None,
        is_line=maps.is_line,
    )


def _cut_to(regions: Regions, part: np.ndarray) -> Regions:
    """Shrink each region to a part ``(W, D)``, and drop it if too little of it is left."""
    return {
        key: Region(region.areas_um2 * part, region.areas_um2 * part)
        for key, region in regions.items()
        if region.share(part) > (0 if key == WHOLE_SCAN else figures.least_coverage(key))
    }


def _reservations(
    baseline: Maps, later: Maps, alignment: Alignment, old: Figures, new: Figures
) -> Iterator[Flag]:
    if alignment.basis == "middle":
        yield flags.PLACE_ASSUMED
    if alignment.turned:
        yield flags.TURNED
    ends = baseline.geometry.first_bscan, later.geometry.first_bscan
    if alignment.basis != "vessels" and None in ends and not baseline.is_line:
        yield flags.ORDER_ASSUMED
    if min(old.lesion_coverage, new.lesion_coverage) < FULL_COVERAGE:
        yield flags.COMPARED_IN_PART(baseline=old.lesion_coverage, later=new.lesion_coverage)
    excess = stretch_by_tilt(later.tilt_degrees) - stretch_by_tilt(baseline.tilt_degrees)
    if abs(excess) > NOTABLE_STRETCH and None not in (baseline.tilt_degrees, later.tilt_degrees):
        yield flags.TILT_DIFFERS(excess=excess)


def _map_changes_um(
    baseline: Maps, later: Maps, ascans: np.ndarray, bscans: np.ndarray
) -> dict[str, np.ndarray]:
    """Each baseline column against the later one at `ascans` and `bscans`, where -1 is none."""
    columns, inside = np.ix_(ascans, bscans), np.outer(ascans >= 0, bscans >= 0)
    seen = inside & baseline.seen & later.seen[columns]
    changes_um = {
        name: np.where(seen, later.lesions_um[name][columns] - heights_um, np.nan)
        for name, heights_um in baseline.lesions_um.items()
        if name in later.lesions_um
    }
    if RETINA in baseline.thickness_um and RETINA in later.thickness_um:
        thicker_um = later.thickness_um[RETINA][columns] - baseline.thickness_um[RETINA]
        changes_um[RETINA] = np.where(inside, thicker_um, np.nan)
    return changes_um
