"""Data list entries from the results of ``retinaseg segment``, graded where a person checked."""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from monai_ext.cohort import folder as files
from monai_ext.cohort.identity import ScanFinder
from monai_ext.cohort.provenance import Provenance
from monai_ext.cohort.result import Result, open_result
from monai_ext.data.datalist import BoundaryEntry, Entry, MaskEntry
from monai_ext.errors import InputError
from monai_ext.geometry import Spacing
from monai_ext.schemes import LAYERS, LESION_UNIONS


def read_results(folders: Sequence[Path]) -> list[Entry]:
    """An entry for each result that was not rejected.

    Without a manifest, a patient is an entry of the folder that holds all the scans.
    """
    provenances = {folder.resolve(): files.read_provenance(folder) for folder in folders}
    places = [Path(provenance.source).parent.parts for provenance in provenances.values()]
    common = os.path.commonprefix(places)  # noqa: RUF071 (it compares whole parts here)
    return [
        _entry(
            _open(folder, provenance),
            provenance.keys.get("patient") or Path(provenance.source).parts[len(common)],
        )
        for folder, provenance in provenances.items()
        if provenance.latest.review != "rejected"
    ]


def _open(folder: Path, provenance: Provenance) -> Result:
    """A result whose files show its latest version, since a data list points at them."""
    remedy = f"first run `retinaseg measure {folder.parent}`"
    try:
        source, fingerprint = ScanFinder().find(folder, provenance)
    except InputError as error:
        raise InputError(f"{folder}: its scan has moved; {remedy} with --scans") from error
    is_unregistered = source.format == "e2e" and provenance.measured_by is None
    if files.edited_files(folder, provenance) or is_unregistered:
        raise InputError(f"{folder}: its files are not up to date; {remedy}")
    return open_result(folder, provenance, source, fingerprint)


def _entry(result: Result, patient: str) -> Entry:
    provenance = result.provenance
    entry = Entry(patient=patient, scan=result.source.path.resolve(), series=result.source.series)
    spacing = result.scan.geometry.spacing
    if provenance.latest.facts.keys() & set(Spacing._fields) and all(spacing[:2]):
        entry.spacing_um = [step for step in spacing if step]
    graded = graded_bscans(result)
    if bscans := graded.get(LAYERS):
        entry.boundaries = BoundaryEntry(file=result.folder / files.BOUNDARIES, bscans=bscans)
    for name, value in provenance.recipe.scheme.lesion_labels.items():
        if bscans := graded.get(name):
            mask = MaskEntry(file=result.folder / files.LESIONS, values=[value], bscans=bscans)
            entry.lesions[name] = mask
    if entry.labels:
        entry.result_version = len(provenance.history) - 1
    return entry


def graded_bscans(result: Result) -> dict[str, list[int]]:
    """Under `LAYERS` and each lesion class, the B-scans that were checked or redrawn in it.

    A mask cannot leave columns ungraded, so a B-scan with ungradable ones grades no lesion.
    """
    scheme, drawing = result.provenance.recipe.scheme, result.labels.drawing
    depth = result.scan.image.shape[2]
    checked = np.isin(np.arange(depth), result.provenance.latest.checked_bscans)
    redrawn, graded = _redrawn(result), {}
    if scheme.boundaries:  # A restored version may have undone what was once redrawn.
        graded[LAYERS] = checked | (redrawn[LAYERS] & np.any(drawing.boundaries, axis=0))
    for name in scheme.lesions:
        alike = next((parts for parts in LESION_UNIONS.values() if name in parts), [name])
        painted = np.any([redrawn[part] for part in alike], axis=0) & np.any(
            drawing.lesions, axis=0
        )
        graded[name] = (checked | painted) & ~np.any(drawing.ungradable, axis=0)
    return {name: np.flatnonzero(bscans).tolist() for name, bscans in graded.items()}


def _redrawn(result: Result) -> dict[str, np.ndarray]:
    """The ``(D,)`` B-scans on which each part was changed in another program.

    The review page also changes B-scans that nobody has seen, and says itself which were.
    """
    history, scheme = result.provenance.history, result.provenance.recipe.scheme
    depth = result.scan.image.shape[2]
    redrawn: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(depth, dtype=bool))
    # Only the first version of a 0.1.0 result has drawings. It does not say where lesions changed.
    first = result.labels_of(history[0]).drawing
    redrawn[LAYERS] |= np.any(first.boundaries, axis=0)
    for name in scheme.lesions if depth == 1 else ():
        redrawn[name] |= np.any(first.lesions, axis=0)
    for before, after in pairwise(history):
        if after.tool == "review" or after.labels == before.labels:
            continue
        old, new = (result.labels_of(version).segmentation for version in (before, after))
        if new.rows is not None:
            redrawn[LAYERS] |= (new.rows != old.rows).any(axis=(0, 1))
        for name, value in scheme.lesion_labels.items():
            redrawn[name] |= ((new.lesions == value) != (old.lesions == value)).any(axis=(0, 1))
    return redrawn
