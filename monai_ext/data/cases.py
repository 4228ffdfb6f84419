"""A scan with one grader's labels, as training and evaluation see it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
from skimage.morphology import remove_small_objects

from monai_ext.errors import InputError
from monai_ext.io.boundary_files import boundary_names, read_boundaries
from monai_ext.io.discovery import find_scans
from monai_ext.io.duke_labels import read_duke_annotation
from monai_ext.io.label_maps import read_label_map
from monai_ext.io.reading import read_scan
from monai_ext.io.source import ScanSource
from monai_ext.schemes import BOUNDARY_NAMES, DUKE_BOUNDARIES, LAYERS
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
    @abstractmethod
    def graded_parts(self) -> set[str]:
        """The lesion classes that it has labels for, and `LAYERS`, told without reading it."""

    @property
    def graded_boundaries(self) -> Sequence[str]:
        """The boundaries that it has labels for, told without reading the scan."""
        return BOUNDARY_NAMES if LAYERS in self.graded_parts else ()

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
        smallest_px: Smaller patches are something else, and are left out.
    """

    path: Path
    values: Sequence[int] | None = None
    bscans: Sequence[int] | None = None
    smallest_px: int = 0

    def read(self, scan: Scan) -> LesionGrading:
        labels = read_label_map(self.path, scan.geometry)
        if labels.shape != scan.image.shape:
            raise InputError(
                f"{self.path}: the mask has shape {labels.shape} but its scan {scan.image.shape}"
            )
        if self.values is None and len(found := np.unique(labels[labels > 0])) > 1:
            raise InputError(
                f"{self.path}: the mask holds {len(found)} values, {found[0]} to {found[-1]}; "
                "say in the data list which of them mark this class"
            )
        mask = labels > 0 if self.values is None else np.isin(labels, self.values)
        if self.smallest_px:
            mask = remove_small_objects(mask, max_size=self.smallest_px - 1)
        return LesionGrading(mask, _graded_bscans(self.path, self.bscans, scan))


@dataclass(frozen=True)
class BoundaryFile:
    """Where boundaries are stored.

    Attributes:
        names: The boundaries of a layer map, shallowest first.
        bscans: The zero-based B-scans that were graded; by default all that have rows.
        ignored: Boundaries that the file draws elsewhere than we mean them.
    """

    path: Path
    names: Sequence[str] = DUKE_BOUNDARIES
    bscans: Sequence[int] | None = None
    ignored: Sequence[str] = ()

    @property
    def graded_names(self) -> list[str]:
        return [name for name in boundary_names(self.path, self.names) if name not in self.ignored]

    def read(self, scan: Scan) -> dict[str, np.ndarray]:
        graded = _graded_bscans(self.path, self.bscans, scan)
        boundaries = read_boundaries(self.path, scan, self.names)
        return {name: np.where(graded, boundaries[name], np.nan) for name in self.graded_names}


def _graded_bscans(path: Path, bscans: Sequence[int] | None, scan: Scan) -> np.ndarray:
    every = range(scan.image.shape[2])
    if bscans is not None and not set(bscans) <= set(every):
        raise InputError(f"{path}: graded B-scans must lie between 0 and {every[-1]}")
    return np.isin(every, every if bscans is None else bscans)


@dataclass(frozen=True, kw_only=True)
class FileCase(Case):
    """A scan on disk with its labels. A class with several masks is their union.

    Attributes:
        series: Which series, in a file that holds several.
        incomplete: Masks that mark only part of their class; see `Annotation`.
        absent: Classes that this eye is known not to have, wherever another class is graded, or
            throughout if none is.
        diagnosis: See `Annotation`.
    """

    scan: Path
    series: int | None = None
    boundaries: BoundaryFile | None = None
    spacing_um: Sequence[float] | None = None
    lesions: Mapping[str, Sequence[MaskFile]] = field(default_factory=dict)
    incomplete: Mapping[str, Sequence[MaskFile]] = field(default_factory=dict)
    absent: Sequence[str] = ()
    diagnosis: str | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.scan.name

    @property
    def graded_parts(self) -> set[str]:
        return {*self.lesions, *self.incomplete, *([LAYERS] if self.boundaries else [])}

    @property
    def graded_boundaries(self) -> Sequence[str]:
        return self.boundaries.graded_names if self.boundaries else ()

    @property
    def files(self) -> Sequence[Path]:
        labels = [self.boundaries, *chain(*self.lesions.values(), *self.incomplete.values())]
        return [self.scan, *(label.path for label in labels if label)]

    def load(self) -> tuple[Scan, Annotation]:
        scan = read_scan(self._source(), spacing_um=self.spacing_um)
        annotation = self._read_labels(scan)
        graded = [grading.graded for grading in annotation.lesions.values()]
        known = np.any(graded, axis=0) if graded else np.ones(scan.image.shape[2], dtype=bool)
        empty = LesionGrading(np.zeros_like(scan.image, dtype=bool), known)
        lesions = {**annotation.lesions, **dict.fromkeys(self.absent, empty)}
        return scan, replace(annotation, lesions=lesions, diagnosis=self.diagnosis)

    def _read_labels(self, scan: Scan) -> Annotation:
        lesions, incomplete = (
            {name: unite(mask.read(scan) for mask in masks) for name, masks in classes.items()}
            for classes in (self.lesions, self.incomplete)
        )
        boundaries = self.boundaries.read(scan) if self.boundaries else {}
        return Annotation(boundaries, lesions, {k: v.mask for k, v in incomplete.items()})

    def _source(self) -> ScanSource | Path:
        if self.series is None:
            return self.scan
        for source in find_scans([self.scan]):
            if source.series == self.series:
                return source
        raise InputError(f"{self.scan}: it has no series {self.series}")


@dataclass(frozen=True, kw_only=True)
class DukeCase(FileCase):
    """A Duke DME file, which holds the scan and two graders' labels."""

    grader: int = 1

    @property
    def graded_parts(self) -> set[str]:
        return {LAYERS, "fluid"}

    @property
    def graded_boundaries(self) -> Sequence[str]:
        return DUKE_BOUNDARIES

    def _read_labels(self, scan: Scan) -> Annotation:
        return read_duke_annotation(self.scan, self.grader)


def check_patients_apart(training: Sequence[Case], validation: Sequence[Case]) -> None:
    """Refuse a split that has a patient on both sides."""
    if shared := {case.patient for case in training} & {case.patient for case in validation}:
        names = sorted({case.name for case in validation if case.patient in shared})
        raise InputError(f"{', '.join(names)}: the same patient is in training and in validation")
