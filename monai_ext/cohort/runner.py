"""Segment, measure and write a cohort of scans."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ignite.engine import Engine, State
from tqdm import tqdm

from monai_ext import __version__
from monai_ext.cohort import folder as files
from monai_ext.cohort.combination import CombinedSegmenter, SegmentsScans
from monai_ext.cohort.outcome import (
    Outcome,
    ScansFailedError,
    failure,
    failure_reasons,
)
from monai_ext.cohort.provenance import Provenance, Recipe, ScanFacts, file_sha256, source_sha256
from monai_ext.cohort.ranks import join_ranks
from monai_ext.cohort.table import write_table
from monai_ext.cohort.writing import write_result
from monai_ext.errors import InputError, writing_to
from monai_ext.flags.results import NO_DICOM_SEG
from monai_ext.geometry import Eye
from monai_ext.inference.bundles import find_bundle, load_segmenter
from monai_ext.io.source import ScanSource
from monai_ext.measurements.change import Visit
from monai_ext.measurements.quality import screen
from monai_ext.measurements.summary import measure
from monai_ext.volume import Scan, Segmentation


class _Job(NamedTuple):
    source: ScanSource
    scan: Scan
    provenance: Provenance


class CohortRunner(Engine):
    """The ``evaluator`` of an inference config: one iteration for each scan.

    While the network runs, one thread reads the next scan and another measures and writes the
    previous one, so at most three are in memory. Under ``torchrun`` each rank takes a share.

    Args:
        spacing_um: With `eye`, `first_bscan` and `fovea`, see `ScanFacts`.
        lesion_bundle: A bundle whose lesions replace those of `segmenter`.
        dicom_seg: Whether DICOM sources also get a DICOM Segmentation.
        settings_hash: Stands for the segmenter's config. Results made under another are redone.
        val_handlers: Ignite handlers to attach, as ``--tracking`` adds one.

    Attributes:
        outcomes: After a run, one for each scan. Ranks other than 0 are left with none.
    """

    def __init__(
        self,
        *,
        segmenter: SegmentsScans,
        sources: Sequence[ScanSource],
        output_dir: str | Path,
        spacing_um: Sequence[float] | None = None,
        eye: Eye | None = None,
        first_bscan: Literal["superior", "inferior"] | None = None,
        fovea: Sequence[float] | None = None,
        lesion_bundle: str | Path | None = None,
        report: bool = True,
        dicom_seg: bool = False,
        settings_hash: str = "",
        val_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(lambda _, job: self._segment(job))
        self.logger.disabled = True  # It would repeat errors that are raised anyway.
        self.facts = ScanFacts(spacing_um, eye, first_bscan, fovea)
        self.output_dir = Path(output_dir)
        self.sources = files.without_results(sources, self.output_dir)
        if not self.sources:
            raise InputError("no scans were found; give files or folders that hold OCT scans")
        if fovea is not None and len(self.sources) > 1:
            raise InputError(f"a fovea was given for {len(self.sources)} scans; give one scan")
        if lesion_bundle is not None:
            segmenter = CombinedSegmenter(layers=segmenter, lesions=load_segmenter(lesion_bundle))
            settings_hash += file_sha256(find_bundle(lesion_bundle) / "configs" / "inference.json")
        self.segmenter = segmenter
        self.settings_hash = settings_hash
        self.report = report
        self.dicom_seg = dicom_seg
        self.outcomes: list[Outcome] = []
        self._writing: Future[Outcome] | None = None
        for handler in val_handlers:
            handler.attach(self)

    def run(self) -> State:  # type: ignore[override]
        """Do every scan that has no current result, then write the table.

        Raises:
            ScansFailedError: Once all else is written, if any scan failed.
            InputError: At once, if the output cannot be written.
        """
        with writing_to(self.output_dir), join_ranks() as ranks:
            plan = files.assign_folders(self.sources, self.output_dir) if ranks.rank == 0 else []
            plan = ranks.gather(plan)[0]
            self.outcomes = []
            try:
                self._run_share(plan[ranks.rank :: ranks.size], show_progress=ranks.rank == 0)
                shares = ranks.gather(self.outcomes)
                done = {outcome.folder.name: outcome for share in shares for outcome in share}
                self.outcomes = [done[s.name] for s in plan if s.name in done and ranks.rank == 0]
            finally:
                if ranks.rank == 0:
                    write_table(self.output_dir, failure_reasons(self.outcomes))
        if failure_reasons(self.outcomes):
            raise ScansFailedError(self.outcomes)
        return self.state

    def _run_share(self, sources: Sequence[ScanSource], *, show_progress: bool) -> None:
        if not sources:
            return
        self.state, self._writing = State(), None
        # tqdm takes None to mean "unless this is a terminal".
        progress = tqdm(total=len(sources), unit="scan", disable=None if show_progress else True)
        with progress as self._progress, ThreadPoolExecutor(2) as self._threads:
            super().run(self._read_ahead(sources), max_epochs=1, epoch_length=len(sources))
            self._await_writing()

    def _read_ahead(self, sources: Sequence[ScanSource]) -> Iterator[_Job | Outcome]:
        reading = self._threads.submit(self._read, sources[0])
        for source in sources[1:]:
            job = reading.result()
            reading = self._threads.submit(self._read, source)
            yield job
        yield reading.result()

    def _read(self, source: ScanSource) -> _Job | Outcome:
        folder, scheme = self.output_dir / source.name, self.segmenter.scheme
        wanted = {files.REPORT: self.report, files.DICOM_SEG: self._wants_dicom_seg(source)}
        try:
            if source.problem:
                raise InputError(source.problem)
            recipe = Recipe(
                input_sha256=source_sha256(source),
                weights_sha256=self.segmenter.weights_hash,
                settings_sha256=self.settings_hash,
                retinaseg_version=__version__,
                boundaries=list(scheme.boundaries),
                lesions={name: list(region) for name, region in scheme.lesions.items()},
                facts=self.facts,
            )
            if kept := files.reusable(folder, recipe, [name for name in wanted if wanted[name]]):
                return Outcome(folder, kept)
            provenance = Provenance(str(source.path.resolve()), source.series, recipe)
            return _Job(source, self.facts.read(source), provenance)
        except Exception as error:
            return failure(folder, source.path, error)

    def _segment(self, job: _Job | Outcome) -> None:
        if isinstance(job, Outcome):
            self._record(job)
            return
        try:
            segmentation = self.segmenter(job.scan)
        except Exception as error:
            self._record(failure(self.output_dir / job.source.name, job.source.path, error))
            return
        self._await_writing()
        self._writing = self._threads.submit(self._write, job, segmentation)

    def _write(self, job: _Job, segmentation: Segmentation) -> Outcome:
        source, scan, provenance = job
        folder, dicom_seg = self.output_dir / source.name, self._wants_dicom_seg(source)
        try:
            segmentation, quality = screen(scan, segmentation)
            measurements = measure(scan, segmentation, fovea=self.facts.fovea, quality=quality)
            if self.dicom_seg and not dicom_seg:
                measurements = measurements.flagged(NO_DICOM_SEG)
            visit = Visit(source.name, scan, segmentation, measurements)
            write_result(folder, source, visit, provenance, report=self.report, dicom_seg=dicom_seg)
        except Exception as error:
            return failure(folder, source.path, error)
        return Outcome(folder, "done")

    def _wants_dicom_seg(self, source: ScanSource) -> bool:
        return self.dicom_seg and source.format == "dicom"

    def _await_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            self._record(writing.result())

    def _record(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self._progress.update()
