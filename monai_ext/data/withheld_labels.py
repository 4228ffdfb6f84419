"""Training on part of the labels, for experiments. The scans themselves all stay."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_ext.data.cases import Case
from monai_ext.schemes import LAYERS
from monai_ext.volume import Annotation, LesionGrading, Scan


@dataclass(frozen=True, kw_only=True)
class PartlyLabelledCase(Case):
    """A case that shows only some of its labels.

    Attributes:
        share: Of its graded B-scans, rounded up or down at random.
        hidden: Lesion classes, or `LAYERS`, to hide throughout.
    """

    case: Case
    share: float = 1.0
    hidden: Sequence[str] = ()
    seed: int = 0

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def files(self) -> Sequence[Path]:
        return self.case.files

    @property
    def graded_parts(self) -> set[str]:
        return self.case.graded_parts - set(self.hidden) if self.share else set()

    @property
    def graded_boundaries(self) -> Sequence[str]:
        return self.case.graded_boundaries if LAYERS in self.graded_parts else ()

    def load(self) -> tuple[Scan, Annotation]:
        scan, full = self.case.load()
        kept = self._kept_bscans(full, scan.image.shape[2])
        boundaries = {} if LAYERS in self.hidden else full.boundaries
        return scan, Annotation(
            {name: np.where(kept, rows, np.nan) for name, rows in boundaries.items()},
            {
                name: LesionGrading(grading.mask, grading.graded & kept)
                for name, grading in full.lesions.items()
                if name not in self.hidden
            },
            {
                name: mask & kept
                for name, mask in full.incomplete.items()
                if name not in self.hidden
            },
        )

    def _kept_bscans(self, annotation: Annotation, depth: int) -> np.ndarray:
        parts = [np.isfinite(rows).any(axis=0) for rows in annotation.boundaries.values()]
        parts += [grading.graded for grading in annotation.lesions.values()]
        parts += [mask.any(axis=(0, 1)) for mask in annotation.incomplete.values()]
        graded = np.flatnonzero(np.any(parts, axis=0))
        # Seeded by the scan, so that two graders of it keep the same B-scans.
        rng = np.random.default_rng([self.seed, zlib.crc32(f"{self.patient}/{self.name}".encode())])
        count = int(self.share * len(graded) + rng.random())
        return np.isin(np.arange(depth), rng.permutation(graded)[:count])


def few_labels(
    cases: Sequence[Case], *, share: float, whole_patients: bool, seed: int
) -> list[Case]:
    """Keep the labels of a `share` of the graded patients, or of each scan's graded B-scans."""
    shares = {case.patient: share for case in cases}
    if whole_patients:
        graded = sorted({case.patient for case in cases if case.graded_parts})
        chosen = np.random.default_rng(seed).permutation(graded)[: math.ceil(share * len(graded))]
        shares = {patient: float(patient in chosen) for patient in shares}
    return [_showing(case, share=shares[case.patient], seed=seed) for case in cases]


def without_labels(cases: Sequence[Case], *, hidden: Sequence[str]) -> list[Case]:
    """Hide lesion classes, or ``"layers"``, in every case."""
    return [_showing(case, hidden=hidden) for case in cases]


def _showing(case: Case, *, share: float = 1.0, hidden: Sequence[str] = (), seed: int = 0) -> Case:
    return PartlyLabelledCase(
        patient=case.patient, weight=case.weight, case=case, share=share, hidden=hidden, seed=seed
    )
