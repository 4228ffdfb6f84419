"""Cases from public data sets as they are distributed, and from the simulator."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_ext.data.cases import Case, DukeCase, FileCase, MaskFile
from monai_ext.data.phantom import simulate_eye
from monai_ext.errors import InputError
from monai_ext.geometry import Spacing
from monai_ext.volume import Annotation, Scan


def duke_cases(
    folder: str | Path, *, subjects: Sequence[int], graders: Sequence[int] = (1,)
) -> list[Case]:
    """One case for each subject and grader of the Duke DME set."""
    return [
        DukeCase(
            patient=f"duke-{subject}",
            scan=Path(folder, f"Subject_{subject:02}.mat"),
            grader=grader,
        )
        for subject in subjects
        for grader in graders
    ]


def cirrus_cases(
    folder: str | Path, *, folds: Sequence[int] = (0, 1, 2, 3), weight: float = 1.0
) -> list[Case]:
    """The B-scans of Padilla-Pantoja et al. (2022), whose fluid is known where both masks exist.

    Args:
        folder: Holds ``index.csv``, ``images``, ``cyst`` and ``fluid``.
        folds: Acquisition days, which stand in for patients, are dealt into four folds.
    """
    index = Path(folder, "index.csv")
    if not index.is_file():
        raise InputError(f"{index}: no such file; give the folder of the Cirrus edema set")
    cases: list[Case] = []
    rows = list(csv.DictReader(index.read_text(encoding="utf-8-sig").splitlines()))
    days = sorted({int(row["group"]) for row in rows})
    for row in rows:
        if days.index(int(row["group"])) % 4 in folds:
            masks = [MaskFile(Path(folder, kind, f"{row['id']}.png")) for kind in ("cyst", "fluid")]
            case = FileCase(
                patient=f"cirrus-{row['group']}",
                scan=Path(folder, "images", f"{row['id']}.jpg"),
                lesions={"fluid": masks} if all(mask.path.is_file() for mask in masks) else {},
                weight=weight,
            )
            cases.append(case)
    return cases


@dataclass(frozen=True, kw_only=True)
class SimulatedCase(Case):
    """A simulated eye with a random choice of lesions, labelled exactly or not at all."""

    seed: int
    shape: tuple[int, ...]
    spacing: Spacing
    labelled: bool = True

    @property
    def name(self) -> str:
        return self.patient

    def load(self) -> tuple[Scan, Annotation]:
        chances = np.random.default_rng(self.seed).random(4)
        lesions = np.array(["IRF", "SRF", "PED", "SHRM"])[chances < (0.7, 0.6, 0.5, 0.3)].tolist()
        height, width, depth = self.shape
        eye = simulate_eye(
            shape=(height, width, depth), spacing=self.spacing, lesions=lesions, seed=self.seed
        )
        return eye.scan, eye.annotation if self.labelled else Annotation()


def simulated_cases(
    count: int,
    *,
    first_seed: int = 100,
    shape: Sequence[int] = (496, 512, 9),
    spacing_um: Sequence[float] = (3.87, 11.7, 250.0),
    labelled: bool = True,
    weight: float = 1.0,
) -> list[Case]:
    """Simulated eyes with consecutive seeds."""
    return [
        SimulatedCase(
            patient=f"simulated-{seed}",
            seed=seed,
            shape=tuple(shape),
            spacing=Spacing(*spacing_um),
            labelled=labelled,
            weight=weight,
        )
        for seed in range(first_seed, first_seed + count)
    ]
