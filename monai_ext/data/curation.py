"""Building a data list: gather entries, read every file once, deal folds and summarise."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from monai_ext.cohort.folder import find_results, is_result
from monai_ext.data.datalist import Entry, check_splits, read_entries, write_entries
from monai_ext.data.layouts import read_folder
from monai_ext.data.result_folders import read_results
from monai_ext.data.spreadsheet import read_spreadsheet
from monai_ext.errors import InputError
from monai_ext.io.tables import TABLE_SUFFIXES, first_spellings, naming_place
from monai_ext.schemes import BOUNDARY_NAMES, LESION_UNIONS, LabelScheme
from monai_ext.volume import Annotation

# A lesion on so many B-scans, no two of them neighbours, was not outlined on those between.
FEWEST_SPACED = 3


def build_datalist(
    sources: Sequence[str | Path], output: str | Path, *, scheme: LabelScheme, folds: int = 5
) -> str:
    """Write the entries that `curate` gives, and return a summary."""
    if Path(output).exists():
        raise InputError(f"{output}: it exists already; remove it or choose another name")
    entries, graded = curate(sources, scheme=scheme, folds=folds)
    write_entries(Path(output), entries)
    return _summary(entries, graded, scheme)


def curate(
    sources: Sequence[str | Path], *, scheme: LabelScheme, folds: int, self_taught: bool = False
) -> tuple[list[Entry], Counter[str]]:
    """The checked entries of folders, spreadsheets or data lists, and each label's graded B-scans.

    Args:
        scheme: What is to be trained; see `_check_graded`.
        self_taught: Whether the model can do without any label.
    """
    by_source = [(Path(source), read_source(Path(source))) for source in sources]
    entries = [entry for _, own in by_source for entry in own]
    typed = {id(e) for path, own in by_source if path.suffix.lower() in TABLE_SUFFIXES for e in own}
    place = ", ".join(map(str, sources))
    with naming_place(place):
        spellings = first_spellings(entry.patient for entry in entries)
    graded: Counter[str] = Counter()
    lesions_by_patient: dict[str, set[str]] = defaultdict(set)
    for entry in tqdm(entries, unit="scan", disable=None):
        entry.patient = spellings[entry.patient]
        _, annotation = entry.case().load()
        if id(entry) in typed:
            _check_counted_from_zero(entry, annotation)
        _check_graded_throughout(entry, annotation)
        counts = _graded_bscans(annotation)
        graded.update(counts)
        if any(counts.values()):
            present = {name for name, one in annotation.lesions.items() if one.mask.any()}
            lesions_by_patient[entry.patient] |= present
    if +graded or not self_taught:
        with naming_place(place):
            _check_graded(scheme, list(+graded))
    deal_folds(entries, lesions_by_patient, folds)
    check_splits(entries)
    return entries, graded


def deal_folds(entries: Sequence[Entry], lesions: dict[str, set[str]], folds: int) -> None:
    """Give graded patients a fold each, spreading every combination of lesions evenly.

    A split or fold given for one of a patient's scans stays, and extends to those without one.

    Args:
        lesions: The classes present in each graded patient.
    """
    placed = {e.patient: (e.split, e.fold) for e in entries if e.split or e.fold is not None}
    free = sorted(lesions.keys() - placed.keys())
    if len(free) > 1 and folds > 1:
        shuffled = np.random.default_rng(0).permutation(free).tolist()
        by_stratum = sorted(shuffled, key=lambda patient: sorted(lesions[patient]), reverse=True)
        placed |= {patient: (None, index % folds) for index, patient in enumerate(by_stratum)}
    for entry in entries:
        if entry.split is None and entry.fold is None:
            entry.split, entry.fold = placed.get(entry.patient, (None, None))


def read_source(path: Path) -> list[Entry]:
    """The entries of a folder of results or of scans, a spreadsheet or a data list."""
    if results := [path] if is_result(path) else find_results(path):
        return read_results(results)
    if path.is_dir():
        return read_folder(path)
    readers = {".json": read_entries} | dict.fromkeys(TABLE_SUFFIXES, read_spreadsheet)
    if not path.is_file() or path.suffix.lower() not in readers:
        raise InputError(f"{path}: expected a folder, a .csv or .xlsx spreadsheet, or a data list")
    return readers[path.suffix.lower()](path)


def _check_counted_from_zero(entry: Entry, annotation: Annotation) -> None:
    """Viewers count B-scans from 1, and such a list would grade each marked one's neighbour."""
    for name, mask in entry.lesions.items():
        listed = set(mask.bscans or ())
        marked = set(np.flatnonzero(annotation.lesions[name].mask.any(axis=(0, 1))).tolist())
        if 0 not in listed and marked - listed and {index + 1 for index in marked} <= listed:
            raise InputError(
                f"{mask.file}: it marks the B-scans {sorted(marked)}, but {sorted(listed)} are "
                "listed as graded; count them from 0"
            )


def _check_graded_throughout(entry: Entry, annotation: Annotation) -> None:
    """A lesion that is outlined on every few B-scans would be taught as absent between them."""
    for name, mask in entry.lesions.items():
        footprint = annotation.lesions[name].mask.any(axis=0)
        marked = np.flatnonzero(footprint.any(axis=0))
        if mask.bscans is None and len(marked) >= FEWEST_SPACED and np.diff(marked).min() > 1:
            columns = footprint[:, marked]
            if (columns[:, 1:] & columns[:, :-1]).any(axis=0).all():
                raise InputError(
                    f"{mask.file}: it marks a lesion on the B-scans {marked.tolist()} and on none "
                    "between them; list the B-scans that were graded under bscans in a spreadsheet"
                )


def _check_graded(scheme: LabelScheme, graded: Sequence[str]) -> None:
    """Refuse labels that cannot train `scheme`.

    A model does without any boundary or class, but if only other classes are graded, their names
    are probably wrong.
    """
    parts = {part for name in graded for part in (name, *scheme.classes_in(name))}
    has_masks = not set(graded) <= {*BOUNDARY_NAMES, *scheme.boundaries}
    needed: Sequence[str] = ()
    if (has_masks or not scheme.boundaries) and parts.isdisjoint(scheme.lesions):
        needed = list(scheme.lesions)
    elif parts.isdisjoint([*scheme.boundaries, *scheme.lesions]):
        needed = scheme.boundaries
    if missing := [name for name in needed if name not in parts]:
        raise InputError(
            f"nothing grades {', '.join(missing)} (graded: {', '.join(graded) or 'nothing'}); "
            "add labels or change the bundle's label scheme"
        )


def _graded_bscans(annotation: Annotation) -> dict[str, int]:
    gradings = {name: annotation.grading_of(name) for name in (*annotation.lesions, *LESION_UNIONS)}
    return {
        **{
            n: int(np.isfinite(rows).any(axis=0).sum()) for n, rows in annotation.boundaries.items()
        },
        **{name: int(grading.graded.sum()) for name, grading in gradings.items() if grading},
    }


def _summary(entries: Sequence[Entry], graded: Counter[str], scheme: LabelScheme) -> str:
    groups = defaultdict(list)
    for entry in entries:
        fold = "train" if entry.fold is None else f"fold {entry.fold}"
        groups[entry.split or fold].append(entry.patient)
    lines = [f"{len(entries)} scans of {len({entry.patient for entry in entries})} patients"]
    lines += [
        f"  {name}: {len(patients)} scans of {len(set(patients))} patients"
        for name, patients in sorted(groups.items())
    ]
    lines += ["Graded B-scans", *(f"  {name}: {count}" for name, count in graded.items())]
    if ungraded := [name for name in (*scheme.boundaries, *scheme.lesions) if not graded[name]]:
        lines.append(f"Without labels of their own: {', '.join(ungraded)}")
    return "\n".join(lines)
