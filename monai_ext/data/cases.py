"""A scan with one grader's labels, as training and evaluation see it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from monai_ext.errors import InputError
from monai_ext.io.duke_labels import read_duke_annotation
from monai_ext.io.label_maps import read_label_map
from monai_ext.io.reading import read_scan
from monai_ext.volume import Annotation, LesionGrading, Scan, unite


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    """Anything that yields a scan and its labels.

    Attributes:
        patient: Cases that share it stay in one split.
        weight: How often its B-scans are drawn in training, relative to other cases'.
    """

    patient: str
    weight: float = field(default=1.0, repr=False)

    @property
    @abstractmethod
    def name(self) -> str:
        """What tables and errors call the case."""

    @property
    def files(self) -> Sequence[Path]:
        """The files whose change makes a prepared copy stale."""
        return ()

    @abstractmethod
    def load(self) -> tuple[Scan, Annotation]:
        """Read the scan and whatever was graded."""


@dataclass(frozen=True)
class MaskFile:
    """Where a lesion class is marked.

    Attributes:
        values: The class's values in the file; by default all but 0.
        bscans: The zero-based B-scans that were graded; by default all.
    """

    path: Path
    values: Sequence[int] | None = None
    bscans: Sequence[int] | None = None

    def read(self, scan: Scan) -> LesionGrading:
        labels = read_label_map(self.path, scan.geometry)
        if labels.shape != scan.image.shape:
            raise InputError(
                f"{self.path}: the mask has shape {labels.shape} but its scan {scan.image.shape}"
            )
        depth = labels.shape[2]
        if self.bscans is not None and not set(self.bscans) <= set(range(depth)):
            raise InputError(f"{self.path}: graded B-scans must lie between 0 and {depth - 1}")
        return LesionGrading(
            labels > 0 if self.values is None else np.isin(labels, self.values),
            np.isin(range(depth), range(depth) if self.bscans is None else self.bscans),
        )


@dataclass(frozen=True, kw_only=True)
class FileCase(Case):
    """A scan on disk with its lesion masks. A class with several files is their union."""

    scan: Path
    spacing_um: Sequence[float] | None = None
    lesions: Mapping[str, Sequence[MaskFile]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.scan.name

    @property
    def files(self) -> Sequence[Path]:
        return [self.scan, *(mask.path for masks in self.lesions.values() for mask in masks)]

    def load(self) -> tuple[Scan, Annotation]:
        scan = read_scan(self.scan, spacing_um=self.spacing_um)
        lesions = {
            name: unite(mask.read(scan) for mask in masks) for name, masks in self.lesions.items()
        }
        return scan, Annotation(lesions=lesions)


@dataclass(frozen=True, kw_only=True)
class DukeCase(FileCase):
    """A Duke DME file, which holds the scan and two graders' labels."""

    grader: int = 1

    def load(self) -> tuple[Scan, Annotation]:
        scan, _ = super().load()
        return scan, read_duke_annotation(self.scan, self.grader)


def check_patients_apart(training: Sequence[Case], validation: Sequence[Case]) -> None:
    """Refuse a split that has a patient on both sides."""
    if shared := {case.patient for case in training} & {case.patient for case in validation}:
        names = sorted({case.name for case in validation if case.patient in shared})
        raise InputError(f"{', '.join(names)}: the same patient is in training and in validation")
