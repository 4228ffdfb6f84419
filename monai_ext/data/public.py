"""Cases from public data sets as they are distributed."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_ext.data.cases import Case, DukeCase, FileCase, MaskFile
from monai_ext.data.layouts import read_folder
from monai_ext.errors import InputError

WET_SCAN_WEIGHT = 3.0
HEALTHY = "acontrol"


def duke_cases(
    folder: str | Path, *, subjects: Sequence[int], graders: Sequence[int] = (1,)
) -> list[Case]:
    """One case for each subject and grader of the Duke DME set.

    They count as free of drusen, since their graded RPE band is flat and at most 50 µm thick.
    """
    return [
        DukeCase(
            patient=f"duke-{subject}",
            scan=Path(folder, f"Subject_{subject:02}.mat"),
            grader=grader,
            absent=["drusen"],
        )
        for subject in subjects
        for grader in graders
    ]


def cirrus_cases(
    folder: str | Path,
    *,
    folds: Sequence[int] = (0, 1, 2, 3),
    training: bool = False,
    weight: float = 1.0,
) -> list[Case]:
    """The B-scans of Padilla-Pantoja et al. (2022). Their fluid is the union of two masks.

    Args:
        folder: Holds ``index.csv``, ``images``, ``cyst``, ``fluid`` and ``drusen``.
        folds: Acquisition days, which stand in for patients, are dealt into four folds.
        training: Draw scans with fluid more often, take healthy eyes to have no drusen, and
            distrust empty fluid masks on scans without a diagnosis, many of which show cysts.
    """
    index = Path(folder, "index.csv")
    if not index.is_file():
        raise InputError(f"{index}: no such file; give the folder of the Cirrus edema set")
    rows = list(csv.DictReader(index.read_text(encoding="utf-8-sig").splitlines()))
    days = sorted({int(row["group"]) for row in rows})
    chosen = (row for row in rows if days.index(int(row["group"])) % 4 in folds)
    return [_cirrus_case(Path(folder), row, training=training, weight=weight) for row in chosen]


def _cirrus_case(folder: Path, row: Mapping[str, str], *, training: bool, weight: float) -> Case:
    def masks(*kinds: str) -> list[MaskFile]:
        return [MaskFile(folder / k / f"{row['id']}.png") for k in kinds if row[f"{k}_px"]]

    fluid, drusen = masks("cyst", "fluid"), masks("drusen")
    wet = int(row["cyst_px"] or 0) + int(row["fluid_px"] or 0) > 0
    complete = len(fluid) == 2 and (wet or bool(row["diagnosis"]) or not training)
    lesions = {"fluid": fluid if complete else [], "drusen": drusen}
    return FileCase(
        patient=f"cirrus-{row['group']}",
        scan=folder / "images" / f"{row['id']}.jpg",
        lesions={name: files for name, files in lesions.items() if files},
        incomplete={"fluid": fluid} if wet and not complete else {},
        absent=["drusen"] if training and row["diagnosis"] == HEALTHY and not drusen else [],
        weight=weight * (WET_SCAN_WEIGHT if training and wet and complete else 1),
    )


def hcms_cases(folder: str | Path) -> list[Case]:
    """The 35 volumes of the Johns Hopkins HCMS set, graded for nine boundaries."""
    return [entry.case() for entry in read_folder(Path(folder))]


def retouch_cases(folder: str | Path, *, devices: Sequence[str], every: int = 1) -> list[Case]:
    """RETOUCH's graded volumes, whose folders are named after their device.

    Args:
        devices: Any of ``"Spectralis"``, ``"Cirrus"`` and ``"Topcon"``.
        every: 2 takes half of each device's volumes.
    """
    graded, cases = [entry for entry in read_folder(Path(folder)) if entry.lesions], []
    for device in devices:
        own = [entry for entry in graded if device.lower() in entry.scan.parts[-3].lower()]
        if not own:
            raise InputError(f"{folder}: no graded volume lies in a folder named after {device}")
        cases += [entry.case() for entry in own[::every]]
    return cases
