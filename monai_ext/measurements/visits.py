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

    @property
    def titles(self) -> list[str]:
        """What each visit is called: its name, with a number if two share one."""
        return _titles(self.visits)

    def to_json(self) -> dict[str, Any]:
        """The content of ``comparison.json``."""
        titles, visits = self.titles, self.visits
        return {
            "changes_from_baseline": [
                {"scan": title, **change.to_json(visit.name)}
                for title, visit, change in zip(titles[1:], visits[1:], self.changes, strict=True)
            ],
            "visits": [
                {"scan": title, **visit.measurements.to_json(visit.name)}
                for title, visit in zip(titles, visits, strict=True)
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
    titled = [
        visit._replace(name=name) for visit, name in zip(visits, _titles(visits), strict=True)
    ]
    by_eye = {visit.measurements.geometry.eye: visit.name for visit in titled}
    if "R" in by_eye and "L" in by_eye:
        raise InputError(
            f"{by_eye['R']} is a right eye and {by_eye['L']} a left one; compare visits of one eye"
        )
    for one, other in () if same_eye else combinations(titled, 2):
        if one.scan.examination.is_same_patient(other.scan.examination) is False:
            raise _refusal(one, other, "their files name different patients")

    baseline, changes = titled[0], []
    for count, visit in enumerate(titled[1:], start=1):
        maps = baseline.measurements.maps, visit.measurements.maps
        try:
            change = measure_change(*maps, same_eye=same_eye)
        except DifferentEyesError as error:
            raise _refusal(baseline, visit, str(error)) from error
        taken = visit.scan.examination
        if newer := [one.name for one in titled[:count] if one.scan.examination.is_later(taken)]:
            change = replace(change, flags=(DATES_BACKWARDS(other=newer[-1]), *change.flags))
        changes.append(change)
    return Comparison(visits, changes)


def _titles(visits: Sequence[Visit]) -> list[str]:
    names = [visit.name for visit in visits]
    return names if len(set(names)) == len(names) else [f"{n}. {x}" for n, x in enumerate(names, 1)]


def _refusal(one: Visit, other: Visit, reason: str) -> InputError:
    return InputError(
        f"{one.name} and {other.name} are not the same eye: {reason}; compare visits of one eye, "
        "or add --same-eye if you know that they are"
    )
