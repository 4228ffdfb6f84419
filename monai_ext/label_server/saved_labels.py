"""Every label that was saved, as boundaries and masks for training, and every proposal."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from monai_ext import __version__
from monai_ext.cohort.folder import BOUNDARIES
from monai_ext.data.cases import BoundaryFile, MaskFile
from monai_ext.data.datalist import BoundaryEntry, Entry, MaskEntry
from monai_ext.errors import InputError
from monai_ext.geometry import Geometry
from monai_ext.io.atomic import move, replacing, staging
from monai_ext.io.label_maps import read_label_map, write_label_map
from monai_ext.io.source import ScanSource
from monai_ext.label_server.editor_files import read_from_editor, write_for_editor
from monai_ext.label_server.grading import bscans_with_layers, grade, updated
from monai_ext.label_server.segments import Segments
from monai_ext.label_server.served_model import Proposal
from monai_ext.label_server.studies import KEY_LENGTH, Studies, content_key
from monai_ext.label_server.workspace import WorkspaceFile, next_version, versions
from monai_ext.schemes import LAYERS
from monai_ext.volume import Annotation, Scan

LABEL, GRADING = "label.nii.gz", "grading.json"


class Grading(WorkspaceFile):
    """The zero-based B-scans that are graded, under `LAYERS` and each lesion class with any."""

    bscans: dict[str, list[int]]
    retinaseg_version: str | None = None


def saves_of_key(workspace: Path, source_sha256: str) -> list[Path]:
    """The saves of the scan with this hash, oldest first."""
    folder = next(workspace.glob(f"labels/*-{source_sha256[:KEY_LENGTH]}"), None)
    return versions(folder) if folder else []


def read_save(save: Path, scan: Scan) -> Annotation:
    """All that is graded in a scan as of one save."""
    bscans = Grading.read(save / GRADING).bscans
    boundaries = BoundaryFile(save / BOUNDARIES).read(scan) if bscans.pop(LAYERS, None) else {}
    masks = {name: MaskFile(save / f"{name}.nii.gz", bscans=own) for name, own in bscans.items()}
    return Annotation(boundaries, {name: mask.read(scan) for name, mask in masks.items()})


def is_unregistered(source: ScanSource, save: Path) -> bool:
    """Whether a save is of an E2E scan as version 0.1.0 showed it, without its registration."""
    return source.format == "e2e" and not Grading.read(save / GRADING).retinaseg_version


class SavedLabels:
    """Each save is a new folder ``labels/SCAN-KEY/NUMBER`` with all that is graded so far.

    KEY is `content_key`, so labels follow a scan that moves and never pass to one that replaces it.
    """

    def __init__(self, workspace: Path, studies: Studies, segments: Segments) -> None:
        self.workspace = workspace
        self.studies = studies
        self.segments = segments

    def _folder(self, source: ScanSource) -> Path:
        return self.workspace / "labels" / f"{source.path.name}-{content_key(source)}"

    def _folders(self) -> list[Path]:
        return [folder for folder in self.workspace.glob("labels/*") if versions(folder)]

    def newest(self) -> dict[str, Path]:
        """The folder of the latest save, for each scan that has one."""
        file_names = {folder.name.rpartition("-")[0] for folder in self._folders()}
        found = {}
        for name, source in self.studies.sources.items():
            with suppress(InputError):  # A scan that has gone has no label.
                if source.path.name in file_names and (saves := versions(self._folder(source))):
                    found[name] = saves[-1]
        return found

    def latest(self, source: ScanSource, scan: Scan) -> np.ndarray:
        """The label map ``(H, W, D)`` that was last submitted for a scan."""
        if not (saves := versions(self._folder(source))):
            raise InputError("this scan has no saved label; untick show_saved_label")
        return read_from_editor(saves[-1] / LABEL, scan)

    def graded(self) -> dict[str, dict[str, list[int]]]:
        """`Grading.bscans` for each scan in which anything is graded."""
        gradings = {name: Grading.read(save / GRADING) for name, save in self.newest().items()}
        return {name: grading.bscans for name, grading in gradings.items() if grading.bscans}

    def orphans(self) -> set[Path]:
        """The label folders whose scan was renamed, changed or removed."""
        return set(self._folders()) - {save.parent for save in self.newest().values()}

    def entry(self, source: ScanSource, save: Path | None) -> Entry:
        """The scan's line in a data list, with the labels in the folder `save`."""
        entry = Entry(patient=self.studies.patient(source), scan=source.path, series=source.series)
        if save is None:
            return entry
        for name, bscans in Grading.read(save / GRADING).bscans.items():
            if name == LAYERS:
                entry.boundaries = BoundaryEntry(file=save / BOUNDARIES)
            else:
                entry.lesions[name] = MaskEntry(file=save / f"{name}.nii.gz", bscans=bscans)
        return entry

    def _proposal(self, source: ScanSource, weights_hash: str) -> Path:
        # Another version may get another result from the same weights, and both were shown.
        name = f"{weights_hash}-{__version__}.nii.gz"
        return self.workspace / "proposals" / content_key(source) / name

    def proposals(self, source: ScanSource) -> list[Path]:
        """The label maps of all that models have made of a scan."""
        return list(self._proposal(source, "").parent.glob("*.nii.gz"))

    def has_proposal(self, source: ScanSource, weights_hash: str) -> bool:
        """Whether the result of these weights for this scan is kept."""
        return self._proposal(source, weights_hash).is_file()

    def keep_proposed_map(
        self, source: ScanSource, weights_hash: str, labels: np.ndarray, scan: Scan
    ) -> None:
        """Remember a model's label map, so that it is never taken for a person's work."""
        path = self._proposal(source, weights_hash)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            write_label_map(partial, labels, scan.geometry)

    def keep_proposal(self, source: ScanSource, proposal: Proposal, scan: Scan) -> None:
        """`keep_proposed_map` for a model's result."""
        labels = self.segments.flatten(proposal.segmentation)
        self.keep_proposed_map(source, proposal.weights_hash, labels, scan)

    def save(
        self, source: ScanSource, scan: Scan, labels: np.ndarray, names: Sequence[str]
    ) -> None:
        """Grade and keep a label map ``(H, W, D)`` in which the value i + 1 marks ``names[i]``."""
        labels = self.segments.relabel(labels, names)
        proposals = [read_label_map(path, scan.geometry) for path in self.proposals(source)]
        annotation = grade(labels, proposals, self.segments, in_editor=names)
        if saves := versions(self._folder(source)):
            annotation = updated(read_save(saves[-1], scan), annotation)
        self.add_save(source, scan, labels, annotation)

    def add_save(
        self, source: ScanSource, scan: Scan, labels: np.ndarray, annotation: Annotation
    ) -> None:
        """Store a label map with all that is graded in the scan so far."""
        (folder := self._folder(source)).mkdir(parents=True, exist_ok=True)
        with staging(save := next_version(folder)) as staged:
            write_for_editor(staged / LABEL, labels, scan)
            _write_annotation(staged, annotation, scan.geometry)
            move(staged, save)


def _write_annotation(folder: Path, annotation: Annotation, geometry: Geometry) -> None:
    grading = Grading(bscans={}, retinaseg_version=__version__)
    if bscans := bscans_with_layers(annotation):
        rows = np.stack(list(annotation.boundaries.values())).swapaxes(1, 2)
        np.savez_compressed(folder / BOUNDARIES, names=list(annotation.boundaries), rows=rows)
        grading.bscans[LAYERS] = bscans
    for name, (mask, graded) in annotation.lesions.items():
        if graded.any():
            write_label_map(folder / f"{name}.nii.gz", mask, geometry)
            grading.bscans[name] = np.flatnonzero(graded).tolist()
    grading.write(folder / GRADING)
