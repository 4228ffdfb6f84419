"""Which patients train a model and which judge it."""

from collections import defaultdict
from collections.abc import Mapping, Set
from typing import NamedTuple

from monai_ext.errors import InputError
from monai_ext.label_server.saved_labels import SavedLabels
from monai_ext.label_server.served_model import ServedModel, read_runs
from monai_ext.label_server.studies import content_key
from monai_ext.schemes import LAYERS, LESION_UNIONS

PATIENTS_PER_HELD_OUT = 5


class Sides(NamedTuple):
    """Patients, or the keys of their scans."""

    trained_on: set[str]
    held_out: set[str]


def deal_patients(parts: Mapping[str, Set[str]], earlier: Sides) -> Sides:
    """Put graded patients on a side. Those in `earlier` keep theirs, and training outweighs.

    A new patient goes to the side that lacks something they have graded, training first. Otherwise
    one in five is held out.

    Args:
        parts: What is graded in each patient: the layers and lesion classes.
    """
    training = earlier.trained_on & parts.keys()
    held_out = (earlier.held_out & parts.keys()) - training
    for patient in sorted(parts.keys() - training - held_out, key=lambda p: (-len(parts[p]), p)):
        lacking = [side for side in (training, held_out) if parts[patient] - _graded(side, parts)]
        too_few = len(held_out) * PATIENTS_PER_HELD_OUT < len(training) + len(held_out)
        (lacking or [held_out if too_few else training])[0].add(patient)
    return Sides(training, held_out)


def _graded(patients: Set[str], parts: Mapping[str, Set[str]]) -> set[str]:
    return {part for patient in patients for part in parts[patient]}


def _taught(graded: Set[str]) -> set[str]:
    """What is graded, with the unions of its classes and the parts of its unions."""
    taught = set(graded)
    for union, parts in LESION_UNIONS.items():
        if graded >= set(parts):
            taught.add(union)
        if union in graded:
            taught.update(parts)
    return taught


def split_patients(model: ServedModel, labels: SavedLabels) -> Sides:
    """The sides for `model`'s next run. No patient who trained an earlier run is ever held out.

    Raises:
        InputError: If a side has no grading of something that the model must keep: with layers,
            its first lesion class, and otherwise every class.
    """
    lesions = list(model.scheme.lesions)
    needed = {LAYERS, *lesions[:1]} if model.scheme.boundaries else set(lesions)
    outcomes = [run.outcome for run in read_runs(model.runs_folder)]
    parts: dict[str, set[str]] = defaultdict(set)
    earlier = Sides(set(), set())
    owners: dict[str, str] = {}
    for name, bscans in labels.graded().items():
        source = labels.studies.source(name)
        patient, key = labels.studies.patient(source), content_key(source)
        if owners.setdefault(key, patient) != patient:
            raise InputError(
                f"{source.path}: the same scan is also in {owners[key]}; "
                "remove one and restart the server"
            )
        if useful := _taught(bscans.keys()) & {*needed, *lesions}:
            parts[patient] |= useful
        if any(key in outcome.trained_on for outcome in outcomes):
            earlier.trained_on.add(patient)
        if any(key in outcome.held_out for outcome in outcomes):
            earlier.held_out.add(patient)
    sides = deal_patients(parts, earlier)
    on_both = _graded(sides.trained_on, parts) & _graded(sides.held_out, parts)
    if missing := needed - on_both:
        raise InputError(
            f"{model.name} needs {' and '.join(sorted(missing))} graded in a patient to train on "
            "and in another to judge it; correct or mark as checked a further patient's B-scans"
        )
    return sides
