"""Carry what was graded in MONAI Label into the results of ``retinaseg segment``."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_ext.cohort.corrections import save_correction
from monai_ext.cohort.folder import read_provenance
from monai_ext.cohort.identity import ScanFinder
from monai_ext.cohort.provenance import file_sha256
from monai_ext.cohort.result import Result, read_result
from monai_ext.errors import InputError
from monai_ext.label_server.grading import bscans_with_layers
from monai_ext.label_server.saved_labels import LABEL, is_unregistered, read_save, saves_of_key
from monai_ext.label_server.segments import overlap
from monai_ext.layer_maps import part_by_depth
from monai_ext.schemes import LESION_UNIONS
from monai_ext.volume import Annotation, Segmentation

logger = logging.getLogger(__name__)


def carry_labels(workspace: Path, folders: Sequence[Path], finder: ScanFinder) -> list[Path]:
    """Save each scan's gradings as a version of its result, and return those results.

    A B-scan is carried once for each time that it is graded anew, so later corrections stay.
    The caller updates the tables.
    """
    if not (workspace / "segments.json").is_file():
        raise InputError(f"{workspace}: is no folder of `retinaseg label`, such as STUDIES-labels")
    labelled = []
    for folder in folders:
        provenance = read_provenance(folder)
        if not (saves := saves_of_key(workspace, provenance.recipe.input_sha256)):
            continue
        labelled.append(folder)
        tools = {version.tool for version in provenance.history}
        carried = next((save for save in reversed(saves) if _tool(save) in tools), None)
        if carried != saves[-1]:
            _carry(read_result(folder, finder), saves[-1], carried)
    if not labelled:
        raise InputError(f"{workspace}: holds no label for the scans of these results")
    return labelled


def _tool(save: Path) -> str:
    """What a result's history calls a save, wherever its workspace lies."""
    return f"label {file_sha256(save / LABEL)[:12]}"


def _carry(result: Result, save: Path, carried: Path | None) -> None:
    if is_unregistered(result.source, save):
        raise InputError(f"{save}: is from retinaseg 0.1.0; start `retinaseg label` on it once")
    whole = read_save(save, result.scan)
    new = _since(whole, read_save(carried, result.scan)) if carried else whole
    shown = result.visit.segmentation
    rows = _merged_rows(shown, new)
    for name, grading in new.lesions.items():
        if grading.mask.any() and not any(overlap(name, own) for own in shown.scheme.lesions):
            logger.warning(
                "%s: its model has no class %s, so that is left out", result.folder, name
            )
    save_correction(
        result,
        rows=rows,
        lesions=_merged_lesions(shown, new, rows),
        review="rejected" if result.provenance.latest.review == "rejected" else None,
        checked_bscans=_graded_in_full(shown, whole),
        tool=_tool(save),
        tables=False,
    )


def _since(new: Annotation, old: Annotation) -> Annotation:
    """`new` on the B-scans that `old` did not grade alike."""
    boundaries = new.boundaries
    if boundaries and old.boundaries:
        rows, old_rows = (np.nan_to_num([*one.boundaries.values()], nan=-1) for one in (new, old))
        differs = (rows != old_rows).any(axis=(0, 1))
        boundaries = {name: np.where(differs, line, np.nan) for name, line in boundaries.items()}
    lesions = {**new.lesions}
    for name in lesions.keys() & old.lesions.keys():
        (mask, graded), before = lesions[name], old.lesions[name]
        graded = graded & (~before.graded | (mask != before.mask).any(axis=(0, 1)))
        lesions[name] = before._replace(mask=mask & graded, graded=graded)
    # The parts of a union change together, since it is known only where all of them are.
    for parts in LESION_UNIONS.values():
        present = [name for name in parts if name in lesions]
        changed = np.any([lesions[name].graded for name in present], axis=0)
        for name in present:
            mask, graded = new.lesions[name]
            lesions[name] = new.lesions[name]._replace(mask=mask & changed, graded=graded & changed)
    return Annotation(boundaries, lesions)


def _merged_rows(shown: Segmentation, annotation: Annotation) -> np.ndarray | None:
    """The graded boundaries, with the others kept between them."""
    if shown.rows is None:
        return None
    ungraded = np.full_like(shown.rows[0], np.nan)
    drawn = np.array([annotation.boundaries.get(n, ungraded) for n in shown.scheme.boundaries])
    # A label map holds whole pixels, so a boundary within the same one keeps its fraction.
    drawn = np.where(np.ceil(drawn) == np.ceil(shown.rows), shown.rows, drawn)
    highest, lowest = np.fmax.accumulate(drawn), np.fmin.accumulate(drawn[::-1])[::-1]
    return np.sort(np.fmin(np.fmax(shown.rows, highest), lowest), axis=0)


def _merged_lesions(
    shown: Segmentation, annotation: Annotation, rows: np.ndarray | None
) -> np.ndarray:
    """The graded classes in place of those shown."""
    lesions, values = shown.lesions.copy(), shown.scheme.lesion_labels
    for union, parts in LESION_UNIONS.items():
        if union in annotation.lesions and union not in values and values.keys() >= set(parts):
            mask, graded = annotation.lesions[union]
            in_parts = np.isin(lesions, [values[name] for name in parts])
            lesions[in_parts & graded & ~mask] = 0
            new = mask & ~in_parts
            lesions[new] = part_by_depth(new, union, rows, shown.scheme)
    for name, value in values.items():
        if grading := annotation.grading_of(name):
            lesions[(lesions == value) & grading.graded] = 0
            lesions[grading.mask & grading.graded] = value
    return lesions


def _graded_in_full(shown: Segmentation, annotation: Annotation) -> list[int]:
    """The B-scans on which all that a result holds is graded."""
    bscans = set(range(shown.lesions.shape[2]))
    if shown.rows is not None:
        has_all = annotation.boundaries.keys() >= set(shown.scheme.boundaries)
        bscans &= set(bscans_with_layers(annotation) if has_all else ())
    for name in shown.scheme.lesions:
        grading = annotation.grading_of(name)
        bscans &= set(np.flatnonzero(grading.graded).tolist() if grading else ())
    return sorted(bscans)
