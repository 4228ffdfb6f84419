"""A series of visits: that they are one eye's, in order, and each one's change from the first."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from monai_ext.errors import InputError
from monai_ext.flags.measurements import DATES_BACKWARDS
from monai_ext.measurements.change import Change, DifferentEyesError, Visit, measure_change


class Comparison(NamedTuple):
    """Visits, the baseline first, and the change of each later one."""

    visits: Sequence[Visit]
    changes: Sequence[Change]

    def to_json(self) -> dict[str, Any]:
        """The content of ``comparison.json``."""
        return {
            "changes_from_baseline": [
                {"scan": visit.name, **change.to_json(visit.name)}
                for visit, change in zip(self.visits[1:], self.changes, strict=True)
            ],
            "visits": [
                {"scan": visit.name, **visit.measurements.to_json(visit.name)}
                for visit in self.visits
            ],
        }


def compare_visits(visits: Sequence[Visit], *, same_eye: bool = False) -> Comparison:
    """Compare each later visit with the first.

    Args:
        same_eye: Compare even if the headers or the vessels say that these are different eyes.

    Raises:
        InputError: For fewer than two visits, or visits of different eyes.
    """
    if len(visits) < 2:
        raise InputError(f"a comparison needs at least two visits, not {len(visits)}")
    by_eye = {visit.measurements.geometry.eye: visit.name for visit in visits}
    if "R" in by_eye and "L" in by_eye:
        raise InputError(
            f"{by_eye['R']} is a right eye and {by_eye['L']} a left one; compare visits of one eye"
        )
    for one, other in () if same_eye else combinations(visits, 2):
        if one.scan.examination.is_same_patient(other.scan.examination) is False:
            raise _refusal(one, other, "their files name different patients")

    baseline, changes = visits[0], []
    for count, visit in enumerate(visits[1:], start=1):
        maps = baseline.measurements.maps, visit.measurements.maps
        try:
            change = measure_change(*maps, same_eye=same_eye)
        except DifferentEyesError as error:
            raise _refusal(baseline, visit, str(error)) from error
        taken = visit.scan.examination
        if newer := [one.name for one in visits[:count] if one.scan.examination.is_later(taken)]:
            change = replace(change, flags=(DATES_BACKWARDS(other=newer[-1]), *change.flags))
        changes.append(change)
    return Comparison(visits, changes)


def _refusal(one: Visit, other: Visit, reason: str) -> InputError:
    return InputError(
        f"{one.name} and {other.name} are not the same eye: {reason}; compare visits of one eye, "
        "or add --same-eye if you know that they are"
    )
