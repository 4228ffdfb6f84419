"""One scan's result in memory: read from its folder, revised, and measured."""

import getpass
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

from monai_ext.cohort import folder as files
from monai_ext.cohort.facts import Facts, read_with
from monai_ext.cohort.first_format import read_first_labels
from monai_ext.cohort.identity import ScanFinder
from monai_ext.cohort.labels import Labels, check_labels, naming_file, read_rows
from monai_ext.cohort.provenance import Fingerprint, Provenance, Review, Version
from monai_ext.flags.results import CORRECTED, REJECTED
from monai_ext.io.label_maps import read_label_map
from monai_ext.io.source import ScanSource
from monai_ext.measurements.change import Visit
from monai_ext.measurements.summary import measure
from monai_ext.volume import Scan


@dataclass(frozen=True)
class Result:
    """A result's latest version, which may be ahead of its folder until it is written.

    Attributes:
        revision: `folder.revision_of` when it was read; ``None`` before there is a folder.
        unwritten: The labels that the folder lacks, by their number.
    """

    folder: Path
    source: ScanSource
    scan: Scan
    provenance: Provenance
    labels: Labels
    revision: str | None
    unwritten: Mapping[int, Labels] = field(default_factory=dict)

    @cached_property
    def visit(self) -> Visit:
        """The segmentation as it is shown, and its measurements."""
        version = self.provenance.latest
        rejected = version.review == "rejected"
        fovea = version.facts["fovea"].value if "fovea" in version.facts else None
        with naming_file(self.folder):
            segmentation, quality = self.labels.screened(self.scan, rejected=rejected)
            numbers = measure(self.scan, segmentation, fovea=fovea, quality=quality)
        if rejected:
            numbers = replace(numbers, flags=(REJECTED, *numbers.flags))
        elif corrected := self.labels.corrected_files:
            numbers = numbers.flagged(CORRECTED(files=", ".join(corrected)))
        return Visit(self.folder.name, self.scan, segmentation, numbers)

    def labels_of(self, version: Version) -> Labels:
        """The labels of any version in `provenance.history`."""
        path = files.labels_file(self.folder, version.labels)
        return self.unwritten.get(version.labels) or Labels.load(
            path, self.provenance.recipe.scheme
        )

    def revised(
        self,
        *,
        tool: str,
        author: str | None = None,
        labels: Labels | None = None,
        facts: Facts | None = None,
        review: Review | None = None,
        checked_bscans: Collection[int] | None = None,
    ) -> Result:
        """This with a further version, if anything differs. New labels mean ``"corrected"``."""
        history, old = self.provenance.history, self.provenance.latest
        new, unwritten = replace(old, facts=old.facts if facts is None else facts), self.unwritten
        if labels is not None and labels is not self.labels:
            new = replace(new, labels=len(history), review="corrected")
            unwritten = {**unwritten, new.labels: labels}
        if checked_bscans is not None:
            new = replace(new, checked_bscans=sorted(set(map(int, checked_bscans))))
        new = replace(new, review=review or new.review)
        if new == old:
            return self
        time = datetime.now().astimezone().isoformat(timespec="seconds")
        new = replace(new, tool=tool, author=author or _user_name(), time=time)
        same_scan = {**old.facts, "fovea": None} == {**new.facts, "fovea": None}
        return replace(
            self,
            scan=self.scan if same_scan else read_with(self.source, new.facts),
            provenance=replace(self.provenance, history=[*history, new]),
            labels=labels or self.labels,
            unwritten=unwritten,
        )


def read_result(folder: Path, finder: ScanFinder | None = None) -> Result:
    """Read a result folder and its scan, with any edits of its label maps."""
    provenance = files.read_provenance(folder)
    return open_result(folder, provenance, *(finder or ScanFinder()).find(folder, provenance))


def read_measured(folders: Sequence[Path], finder: ScanFinder | None = None) -> list[Result]:
    """Read and measure several results, side by side."""

    def read(folder: Path) -> Result:
        result = read_result(folder, finder)
        _ = result.visit
        return result

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(read, folders))


def open_result(
    folder: Path, provenance: Provenance, source: ScanSource, fingerprint: Fingerprint
) -> Result:
    """`read_result` for a caller who has the scan already."""
    revision, edited = files.revision_of(folder, provenance), files.edited_files(folder, provenance)
    scan, scheme = read_with(source, provenance.latest.facts), provenance.recipe.scheme
    located = provenance.located(folder, source, fingerprint)
    if provenance.measured_by is None:
        labels = read_first_labels(folder, provenance, source, scan, edited)
        result = Result(folder, source, scan, located, labels, revision, {0: labels})
        return result.revised(tool="measure", review="corrected") if edited else result
    labels = Labels.load(path := files.labels_file(folder, provenance.latest.labels), scheme)
    with naming_file(path):
        check_labels(labels.segmentation.lesions, scan.image.shape, len(scheme.lesions))
    return _with_edits(Result(folder, source, scan, located, labels, revision), edited)


def _with_edits(result: Result, edited: Collection[str]) -> Result:
    """Take in what a person saved over a result's files."""
    labels, geometry = result.labels, result.scan.geometry
    if files.LESIONS in edited:
        lesions = read_label_map(result.folder / files.LESIONS, geometry)
        shown = result.visit.segmentation.lesions
        with naming_file(result.folder / files.LESIONS):
            labels = labels.with_lesions(lesions, shown=shown)
    if files.BOUNDARIES in edited and (rows := labels.segmentation.rows) is not None:
        labels = labels.with_rows(read_rows(result.folder / files.BOUNDARIES, rows.shape))
    if files.LAYERS in edited:
        layers = read_label_map(result.folder / files.LAYERS, geometry)
        with naming_file(result.folder / files.LAYERS):
            labels = labels.with_layer_map(layers)
    return result.revised(tool="measure", labels=labels)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # A container's user may have no name.
        return "unknown"
