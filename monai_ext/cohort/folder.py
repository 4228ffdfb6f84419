"""One scan's result folder: what it holds, whether it can be reused, and replacing it safely."""

import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Literal

from monai_ext.cohort.provenance import (
    PROVENANCE,
    Provenance,
    Recipe,
    ScanFacts,
    file_sha256,
    source_sha256,
)
from monai_ext.errors import InputError
from monai_ext.io.source import ScanSource

BOUNDARIES = "boundaries.npz"
THICKNESS = "thickness.npz"
LAYERS = "layers.nii.gz"
LESIONS = "lesions.nii.gz"
DICOM_SEG = "segmentation.dcm"
REPORT = "report.html"
MEASUREMENTS = "measurements.json"
# In the order of writing, so that a folder with measurements is complete.
RESULT_FILES = (BOUNDARIES, THICKNESS, LAYERS, LESIONS, DICOM_SEG, REPORT, MEASUREMENTS)


def is_result(folder: Path) -> bool:
    """Whether a folder holds a scan's results."""
    return (folder / PROVENANCE).is_file() and not folder.name.endswith(".partial")


def find_results(output_dir: Path) -> list[Path]:
    """The result folders of a cohort."""
    return sorted(
        path.parent for path in output_dir.glob(f"*/{PROVENANCE}") if is_result(path.parent)
    )


def changed_files(
    folder: Path, provenance: Provenance, among: Collection[str] = RESULT_FILES
) -> list[str]:
    """The result files that are missing or differ from what was written."""
    return [
        name
        for name, sha256 in provenance.files.items()
        if name in among
        and not ((folder / name).is_file() and file_sha256(folder / name) == sha256)
    ]


def edited_files(folder: Path, changed: Collection[str]) -> list[str]:
    """Those of the `changed` files that may hold a person's work."""
    edited = [name for name in (LAYERS, LESIONS) if name in changed and (folder / name).is_file()]
    if BOUNDARIES in changed and zipfile.is_zipfile(folder / BOUNDARIES):
        edited.append(BOUNDARIES)
    return edited


def has_unmeasured_edits(folder: Path) -> bool:
    """Whether a label map was edited after it was last measured."""
    changed = changed_files(folder, Provenance.read(folder), among=(LAYERS, LESIONS))
    return bool(edited_files(folder, changed))


def reusable(
    folder: Path, recipe: Recipe, wanted: Collection[str]
) -> Literal["reused", "edited"] | None:
    """The status of a folder with this recipe's `wanted` files, or ``None`` if it may be replaced.

    Raises:
        InputError: If it is of no use as it is, yet holds a person's corrections.
    """
    if not is_result(folder):
        return None
    provenance = Provenance.read(folder)
    changed = changed_files(folder, provenance)
    edited = edited_files(folder, changed)
    complete = set(changed) == set(edited) and set(wanted) <= set(provenance.files)
    if provenance.recipe == recipe and complete:
        return "edited" if edited else "reused"
    kept = [name for name in provenance.corrected_files if (folder / name).is_file()]
    if edited or kept or provenance.corrected_facts != ScanFacts():
        raise InputError(
            f"{folder}: holds corrections that segmenting again would lose; update it with "
            "'retinaseg measure', or move it away or choose another output folder"
        )
    return None


def without_results(sources: Sequence[ScanSource], output_dir: Path) -> list[ScanSource]:
    """Drop the label maps that are found when a cohort's output lies among its inputs."""
    output_dir = output_dir.resolve()
    return [
        source
        for source in sources
        if source.path.name not in RESULT_FILES
        or not (source.path.parent / PROVENANCE).is_file()
        or source.path.parent.resolve().parent != output_dir
    ]


def assign_folders(sources: Sequence[ScanSource], output_dir: Path) -> list[ScanSource]:
    """Rename as ``name-2``, ``name-3``… each scan whose folder holds something else."""
    taken = {source.name.casefold() for source in sources}
    assigned = []
    for source in sources:
        name = source.name
        others = (f"{source.name}-{number}" for number in count(2))
        while not _is_free_for(output_dir / name, source):
            name = next(other for other in others if other.casefold() not in taken)
        taken.add(name.casefold())
        assigned.append(replace(source, name=name))
    return assigned


def _is_free_for(folder: Path, source: ScanSource) -> bool:
    try:
        if not is_result(folder):
            return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
        provenance = Provenance.read(folder)
        if (provenance.source, provenance.series) == (str(source.path.resolve()), source.series):
            return True
        return provenance.recipe.input_sha256 == source_sha256(source)
    except InputError:
        return False
    except OSError:
        return True  # Another name would not help, and writing will name the cause.


def publish(staged: Path, folder: Path, provenance: Provenance) -> None:
    """Move staged files into place, keeping those in `provenance.files` and any of the user's own.

    A new folder appears at once. An old one loses its outdated files before it gains new ones, so
    that, wherever this is cut short, no file of ours can be mistaken for a person's correction.
    """
    names = [name for name in RESULT_FILES if (staged / name).is_file()]
    hashes = {**provenance.files, **{name: file_sha256(staged / name) for name in names}}
    replace(provenance, files=dict(sorted(hashes.items()))).write(staged)
    if not folder.exists():
        staged.rename(folder)
        return
    for name in reversed(RESULT_FILES):
        if name not in provenance.files:
            (folder / name).unlink(missing_ok=True)
    for name in (PROVENANCE, *names):
        (staged / name).replace(folder / name)
