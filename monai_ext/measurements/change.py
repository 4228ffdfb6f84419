"""Change between visits of one eye."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.flags.measurements import NOT_ALIGNED, ORDER_ASSUMED
from monai_ext.measurements.etdrs import DIAMETERS_MM, FIELD_NAMES
from monai_ext.measurements.summary import Measurements, rounded
from monai_ext.measurements.thickness import RETINA
from monai_ext.volume import Scan, Segmentation


class Visit(NamedTuple):
    """One scan with all that was derived from it. `name` is its result folder's."""

    name: str
    scan: Scan
    segmentation: Segmentation
    measurements: Measurements


class Change(NamedTuple):
    """A later visit minus the baseline, aligned on the fovea. Unknown differences are ``None``.

    Attributes:
        field_thickness_um: ILM to BM, for each of the baseline's `Measurements.fields`.
        lesion_volume_nl: For each class that both visits assess, over each whole scan.
        lesion_volume_within_nl: The same by the diameter in mm of a disc on the fovea.
        thickness_map_um: ``(W, D)`` on the baseline's grid, NaN where either visit has no value.
        lesion_maps_um: Likewise, the change in each class's height.
        matched_bscans: For each baseline B-scan the later visit's nearest, or ``None`` where it
            has none. Empty if the visits cannot be aligned.
    """

    central_subfield_thickness_um: float | None
    field_thickness_um: tuple[float | None, ...]
    lesion_volume_nl: Mapping[str, float | None]
    lesion_volume_within_nl: Mapping[str, Mapping[int, float | None]]
    thickness_map_um: np.ndarray | None
    lesion_maps_um: Mapping[str, np.ndarray]
    matched_bscans: tuple[int | None, ...]
    flags: tuple[Flag, ...]


def check_one_eye(visits: Sequence[Visit]) -> None:
    """Refuse fewer than two visits, or visits of a right and a left eye."""
    if len(visits) < 2:
        raise InputError(f"a comparison needs at least two visits, not {len(visits)}")
    by_eye = {visit.measurements.geometry.eye: visit.name for visit in visits}
    if "R" in by_eye and "L" in by_eye:
        raise InputError(
            f"{by_eye['R']} is a right eye and {by_eye['L']} a left one; compare visits of one eye"
        )


def _difference(later: float | None, baseline: float | None) -> float | None:
    return None if later is None or baseline is None else later - baseline


def _match_columns(
    baseline: Measurements, later: Measurements, *, reverse: bool
) -> list[np.ndarray] | None:
    """The later A-scan and B-scan at each baseline one's offset from the fovea; -1 for none."""
    if not (baseline.grid and baseline.fovea and later.grid and later.fovea):
        return None
    matches = []
    for axis, sign in enumerate((1, -1 if reverse else 1)):
        old, new = baseline.grid[axis], later.grid[axis]
        offsets_um = old.centres_um - old.position_um(baseline.fovea[:2][axis])
        wanted_um = new.position_um(later.fovea[:2][axis]) + sign * offsets_um
        index = np.searchsorted(new.ends_um, wanted_um).clip(max=len(new.ends_um) - 1)
        inside = (new.starts_um[index] <= wanted_um) & (wanted_um <= new.ends_um[index])
        matches.append(np.where(inside, index, -1))
    return matches


def measure_change(baseline: Measurements, later: Measurements) -> Change:
    """Subtract the baseline from a later visit. Rotation between visits is not corrected."""
    ends = {baseline.geometry.first_bscan, later.geometry.first_bscan}
    reverse = ends == {"superior", "inferior"}
    alike = baseline.geometry.fundus_aligned == later.geometry.fundus_aligned
    flags = []
    if None in ends:
        flags.append(ORDER_ASSUMED)

    opposite: dict[str | None, str] = {"first": "last", "last": "first"} if reverse else {}
    later_um = {
        (field.ring, opposite.get(field.side, field.side)): field.thickness_um.get(RETINA)
        for field in later.fields
        if alike or field.side is None
    }
    shared = [name for name in baseline.lesions if name in later.lesions]

    map_changes, matched_bscans = {}, []
    if alike and (matches := _match_columns(baseline, later, reverse=reverse)):
        ascans, bscans = matches
        columns = np.ix_(ascans, bscans)
        in_both = baseline.quality.valid & later.quality.valid[columns]
        in_both &= np.outer(ascans >= 0, bscans >= 0)
        old, new = ({**one.thickness_maps_um, **one.lesion_maps_um} for one in (baseline, later))
        map_changes = {
            name: np.where(in_both, new[name][columns] - old[name], np.float32("nan"))
            for name in (RETINA, *shared)
            if name in old and name in new
        }
        matched_bscans = [int(bscan) if bscan >= 0 else None for bscan in bscans]
    else:
        flags.append(NOT_ALIGNED)

    return Change(
        central_subfield_thickness_um=_difference(
            later.central_subfield_thickness_um, baseline.central_subfield_thickness_um
        ),
        field_thickness_um=tuple(
            _difference(later_um.get((field.ring, field.side)), field.thickness_um.get(RETINA))
            for field in baseline.fields
        ),
        lesion_volume_nl={
            name: _difference(later.lesions[name].volume_nl, baseline.lesions[name].volume_nl)
            for name in shared
        },
        lesion_volume_within_nl={
            name: {
                mm: _difference(later.lesions[name].volume_within_nl[mm], volume_nl)
                for mm, volume_nl in baseline.lesions[name].volume_within_nl.items()
            }
            for name in shared
        },
        thickness_map_um=map_changes.pop(RETINA, None),
        lesion_maps_um=map_changes,
        matched_bscans=tuple(matched_bscans),
        flags=tuple(flags),
    )


def comparison_json(visits: Sequence[Visit]) -> dict[str, Any]:
    """Each visit's measurements, and each later one's change from the first."""
    baseline, changes = visits[0].measurements, []
    for visit in visits[1:]:
        change = measure_change(baseline, visit.measurements)
        names = [field.name for field in baseline.fields]
        fields_um = dict(zip(names, change.field_thickness_um, strict=True))
        within_nl = change.lesion_volume_within_nl.items()
        changes.append(
            {
                "scan": visit.name,
                "central_subfield_thickness_um": change.central_subfield_thickness_um,
                "etdrs_thickness_um": {RETINA: {name: fields_um.get(name) for name in FIELD_NAMES}},
                "lesion_volume_nl": change.lesion_volume_nl,
                **{
                    f"lesion_volume_{mm}mm_nl": {name: by_mm[mm] for name, by_mm in within_nl}
                    for mm in DIAMETERS_MM
                },
                "matched_bscans": list(change.matched_bscans),
                "flags": [flag.text(visit.name) for flag in change.flags],
            }
        )
    contents = [{"scan": visit.name, **visit.measurements.to_json(visit.name)} for visit in visits]
    return {"changes_from_baseline": rounded(changes), "visits": contents}
