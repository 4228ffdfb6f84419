"""Building a data list: gather entries, read every file once, deal folds and summarise."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from monai_ext.data.cases import graded_lesions
from monai_ext.data.datalist import Entry, check_splits, read_entries, write_entries
from monai_ext.data.layouts import read_folder
from monai_ext.data.spreadsheet import read_spreadsheet
from monai_ext.errors import InputError
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Annotation


def build_datalist(
    sources: Sequence[str | Path], output: str | Path, *, scheme: LabelScheme, folds: int = 5
) -> str:
    """Check the entries of folders, CSV files or data lists, write them, and return a summary.

    Args:
        scheme: What is to be trained. Its boundaries must be graded somewhere, and in a
            lesion-only model its classes; see `graded_lesions` for the others'.
    """
    if Path(output).exists():
        raise InputError(f"{output}: it exists already; remove it or choose another name")
    entries = [entry for source in sources for entry in _read_source(Path(source))]
    graded: Counter[str] = Counter()
    lesions_by_patient: dict[str, set[str]] = defaultdict(set)
    for entry in tqdm(entries, unit="scan", disable=None):
        _, annotation = entry.case().load()
        counts = _graded_bscans(annotation, scheme)
        graded.update(counts)
        if any(counts.values()):
            present = {name for name, one in annotation.lesions.items() if one.mask.any()}
            lesions_by_patient[entry.patient] |= present
    cases = [entry.case() for entry in entries]
    lesions = graded_lesions(scheme.lesions, cases) if scheme.boundaries else scheme.lesions
    if missing := [name for name in (*scheme.boundaries, *lesions) if not graded[name]]:
        raise InputError(
            f"{', '.join(map(str, sources))}: nothing grades {', '.join(missing)} (graded: "
            f"{', '.join(+graded) or 'nothing'}); add labels or change the bundle's label scheme"
        )
    deal_folds(entries, lesions_by_patient, folds)
    check_splits(entries)
    write_entries(Path(output), entries)
    return _summary(entries, graded)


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


def _read_source(path: Path) -> list[Entry]:
    if path.is_dir():
        return read_folder(path)
    readers = {".json": read_entries, ".csv": read_spreadsheet, ".tsv": read_spreadsheet}
    if not path.is_file() or path.suffix.lower() not in readers:
        raise InputError(f"{path}: expected a folder, a spreadsheet saved as CSV, or a data list")
    return readers[path.suffix.lower()](path)


def _graded_bscans(annotation: Annotation, scheme: LabelScheme) -> dict[str, int]:
    gradings = {
        name: annotation.grading_of(name) for name in (*annotation.lesions, *scheme.lesions)
    }
    return {
        **{
            n: int(np.isfinite(rows).any(axis=0).sum()) for n, rows in annotation.boundaries.items()
        },
        **{name: int(grading.graded.sum()) for name, grading in gradings.items() if grading},
    }


def _summary(entries: Sequence[Entry], graded: Counter[str]) -> str:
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
    return "\n".join(lines)
