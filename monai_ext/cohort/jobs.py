"""What a run does for one scan: keep its result, measure that again, or segment it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from monai_ext import __version__
from monai_ext.cohort import folder as files
from monai_ext.cohort.combination import SegmentsScans
from monai_ext.cohort.facts import Facts, ScanFacts, read_with, restated, still_holding
from monai_ext.cohort.identity import ListedScan
from monai_ext.cohort.labels import Labels
from monai_ext.cohort.outcome import Outcome
from monai_ext.cohort.provenance import (
    Fingerprint,
    Provenance,
    Recipe,
    Version,
    as_ingredients,
    fingerprint,
)
from monai_ext.cohort.result import Result, open_result
from monai_ext.cohort.writing import write_result
from monai_ext.errors import InputError
from monai_ext.io.atomic import staging
from monai_ext.io.source import ScanSource
from monai_ext.volume import Scan, Segmentation


class Job(NamedTuple):
    """A scan that is read and waits for the network. The fields are those of `Result`."""

    folder: Path
    source: ScanSource
    scan: Scan
    provenance: Provenance
    revision: str | None


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a run asks of every scan.

    Attributes:
        alone: Whether it has a single scan, whose file `facts` then overrule.
    """

    output_dir: Path
    segmenter: SegmentsScans
    facts: ScanFacts
    alone: bool
    report: bool
    dicom_seg: bool

    def prepare(self, entry: ListedScan) -> Job | Outcome:
        """Read a scan for the network, unless its result is current or holds a person's work."""
        source, folder = entry.source, self.output_dir / entry.source.name
        if source.problem:
            raise InputError(source.problem)
        scan = entry.fingerprint or fingerprint(source)
        old = files.read_provenance(folder) if files.is_result(folder) else None
        revision = files.revision_of(folder, old) if old else None
        held = old is not None and files.holds_work(folder, old)
        keys = entry.keys if entry.keys is not None else old.keys if old else {}
        if old and not old.is_of(scan):
            if held or any(fact.occasion == "correction" for fact in old.latest.facts.values()):
                raise InputError(
                    f"{source.path}: has changed, and {folder} holds corrections of the earlier "
                    "file; restore that file, or move the folder away"
                )
            old = None

        facts = self._facts_of(entry, old.latest.facts if old else {})
        recipe, history = self._recipe(scan, facts), [Version(facts)]
        if old:
            # What was said as a correction calls for new numbers, not for a new segmentation.
            unchanged = (
                replace(recipe, facts=old.recipe.facts) if facts == old.latest.facts else recipe
            )
            current = unchanged == old.recipe and files.labels_file(folder, 0).is_file()
            if current or held:
                outcome = self._keep(replace(entry, keys=keys), scan, old, facts)
                return outcome if current else outcome._replace(status="edited")
            if len(old.history) > 1:
                history = [*old.history, *history]
        provenance = Provenance("", None, recipe, history, keys=keys).located(folder, source, scan)
        job = Job(folder, source, read_with(source, facts), provenance, revision)
        job.scan.imaged  # noqa: B018 (searched now, while the network has the scan before)
        return job

    def finish(self, job: Job, segmentation: Segmentation) -> Outcome:
        """Measure and write what the network found."""
        labels = Labels.of_model(segmentation)
        result = Result(**job._asdict(), labels=labels, unwritten={0: labels})
        try:
            return self._write(result)
        except files.StaleVersionError:  # A person saved while the network ran.
            return Outcome(job.folder, "edited")

    def _facts_of(self, entry: ListedScan, earlier: Facts) -> Facts:
        listed = entry.facts is not None
        alone = self.alone and not listed
        facts = still_holding(earlier, alone=alone, in_manifest=listed)
        facts = restated(facts, self.facts.said("segment", overrule=alone), entry.source)
        return {**facts, **(entry.facts or ScanFacts()).said("manifest", overrule=True)}

    def _recipe(self, scan: Fingerprint, facts: Facts) -> Recipe:
        scheme = self.segmenter.scheme
        return Recipe(
            input_sha256=scan.named,
            weights_sha256=self.segmenter.weights_hash,
            settings_sha256=self.segmenter.settings_hash,
            retinaseg_version=__version__,
            boundaries=list(scheme.boundaries),
            lesions={name: list(region) for name, region in scheme.lesions.items()},
            facts=as_ingredients(facts),
        )

    def _keep(self, entry: ListedScan, scan: Fingerprint, old: Provenance, facts: Facts) -> Outcome:
        """Bring the files of a segmentation that stays up to date."""
        source, folder, keys = entry.source, self.output_dir / entry.source.name, entry.keys or {}
        wanted = {files.REPORT: self.report, files.DICOM_REPORT: self._wants_dicom_seg(source)}
        if (
            facts != old.latest.facts
            or old.measured_by != __version__
            or any(name not in old.files for name in wanted if wanted[name])
            or files.changed_files(folder, old)
        ):
            result = open_result(folder, old, source, scan).revised(tool="segment", facts=facts)
            return self._write(replace(result, provenance=replace(result.provenance, keys=keys)))
        if (located := replace(old, keys=keys).located(folder, source, scan)) != old:
            with staging(folder) as staged:
                files.publish(staged, folder, located, old.revision())
        return Outcome(folder, "reused")

    def _write(self, result: Result) -> Outcome:
        dicom_seg = self.dicom_seg or files.DICOM_SEG in result.provenance.files
        write_result(result, report=self.report, dicom_seg=dicom_seg)
        return Outcome(result.folder, "done", flags=result.visit.measurements.flags)

    def _wants_dicom_seg(self, source: ScanSource) -> bool:
        return self.dicom_seg and source.format == "dicom"
