"""Segment, measure and write a cohort of scans."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from math import inf
from pathlib import Path
from typing import Any, Literal

from ignite.engine import Engine, State
from tqdm import tqdm

from monai_ext.cohort import folder as files
from monai_ext.cohort.combination import CombinedSegmenter, SegmentsScans
from monai_ext.cohort.comparisons import update_comparisons
from monai_ext.cohort.facts import ScanFacts
from monai_ext.cohort.identity import ListedScan, assign_folders
from monai_ext.cohort.jobs import Job, Request
from monai_ext.cohort.ledger import PASSED_OVER, Failure
from monai_ext.cohort.manifest import Listing
from monai_ext.cohort.outcome import Outcome, ScansFailedError, failure, report_passed_over
from monai_ext.cohort.ranks import Ranks, join_ranks
from monai_ext.cohort.table import updating_tables
from monai_ext.errors import FileInUseError, InputError, writing_to
from monai_ext.geometry import Eye
from monai_ext.inference.bundles import load_segmenter
from monai_ext.io.naming import RESERVED
from monai_ext.io.source import ScanSource
from monai_ext.volume import Segmentation

# A long run writes its tables this often, which also spreads the measuring of changes over it.
TABLES_EVERY_S = 120


class CohortRunner(Engine):
    """The ``evaluator`` of an inference config: one iteration for each scan.

    While the network runs, one thread reads the next scan and another measures and writes the
    previous one, so at most three are in memory. Under ``torchrun`` each rank takes a share.

    Args:
        spacing_um: With `eye`, `first_bscan` and `fovea`, see `ScanFacts`. They overrule the file
            of a single scan, and for several scans fill in only what is missing.
        lesion_bundle: A bundle whose lesions replace those of `segmenter`.
        dicom_seg: Whether DICOM sources also get a DICOM Segmentation and structured report.
        val_handlers: Ignite handlers to attach, as ``--tracking`` adds one.

    Attributes:
        outcomes: After a run, one for each scan. Ranks other than 0 are left with none.
    """

    def __init__(
        self,
        *,
        segmenter: SegmentsScans,
        sources: Listing | Sequence[ScanSource],
        output_dir: str | Path,
        spacing_um: Sequence[float] | None = None,
        eye: Eye | None = None,
        first_bscan: Literal["superior", "inferior"] | None = None,
        fovea: Sequence[float] | None = None,
        lesion_bundle: str | Path | None = None,
        report: bool = True,
        dicom_seg: bool = False,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(lambda _, job: self._segment(job))
        self.logger.disabled = True  # It would repeat errors that are raised anyway.
        facts = ScanFacts(spacing_um, eye, first_bscan, fovea)
        found = (
            sources if isinstance(sources, Listing) else Listing([*map(ListedScan, sources)], [])
        )
        self.entries = found.entries
        if not self.entries:
            raise InputError("no scans were found; give files or folders that hold OCT scans")
        if fovea is not None and len(self.entries) > 1:
            raise InputError(f"a fovea was given for {len(self.entries)} scans; give one scan")
        if lesion_bundle is not None:
            lesions = load_segmenter(lesion_bundle, device=getattr(segmenter, "device", None))
            segmenter = CombinedSegmenter(layers=segmenter, lesions=lesions)
        self.output_dir = Path(output_dir)
        own = {self.output_dir.resolve() / name for name in RESERVED}
        self.passed_over = [one for one in found.passed_over if one.path.resolve() not in own]
        self.request = Request(
            output_dir=self.output_dir,
            segmenter=segmenter,
            facts=facts,
            alone=len(self.entries) == 1,
            report=report,
            dicom_seg=dicom_seg,
        )
        self.outcomes: list[Outcome] = []
        self._writing: Future[Outcome] | None = None
        for handler in val_handlers:
            handler.attach(self)

    def run(self) -> State:  # type: ignore[override]
        """Do every scan that has no current result, then write the tables.

        Raises:
            ScansFailedError: Once all else is written, if any scan failed.
            InputError: At once, if the output cannot be written.
        """
        with (
            writing_to(self.output_dir),
            join_ranks() as ranks,
            files.only_run(self.output_dir) if ranks.rank == 0 else nullcontext(),
        ):
            self._run_among(ranks)
        if any(outcome.status == "failed" for outcome in self.outcomes):
            raise ScansFailedError(self.outcomes)
        return self.state

    def _run_among(self, ranks: Ranks) -> None:
        first = ranks.rank == 0
        plan = ranks.gather(assign_folders(self.entries, self.output_dir) if first else [])[0]
        self.outcomes = []
        try:
            self._plan, self._tables_due = plan, time.monotonic() + TABLES_EVERY_S if first else inf
            self._run_share(plan[ranks.rank :: ranks.size], show_progress=first)
            shares = ranks.gather(self.outcomes)
            done = {outcome.folder.name: outcome for share in shares for outcome in share}
            self.outcomes = [done[e.source.name] for e in plan if e.source.name in done and first]
        finally:
            if first:
                self._write_tables()
                report_passed_over(self.passed_over, listed_in=self.output_dir / PASSED_OVER)
        if first and self.request.report:
            update_comparisons(self.output_dir, {entry.source.name for entry in plan})

    def _write_tables(self) -> None:
        entries = {entry.source.name: entry for entry in self._plan}
        in_scans = {str(path.resolve()) for entry in self._plan for path in entry.source.files}
        with updating_tables(self.output_dir) as ledger:
            ledger.failures = {name: one for name, one in ledger.failures.items() if one.lasts}
            for folder, status, reason, _ in self.outcomes:
                entry = entries[folder.name]
                failed = Failure(reason, entry.path, entry.source.series, entry.keys or {})
                ledger.failures.pop(folder.name, None)
                # A result stands when its scan has been put away.
                if status == "failed" and (failed.lasts or not files.is_result(folder)):
                    ledger.failures[folder.name] = failed
            ledger.passed_over |= {str(path.resolve()): why for path, why in self.passed_over}
            ledger.passed_over = {
                path: reason
                for path, reason in ledger.passed_over.items()
                if path not in in_scans and Path(path).exists()
            }
            ledger.list_in_order([name for name in entries if entries[name].keys is not None])

    def _run_share(self, entries: Sequence[ListedScan], *, show_progress: bool) -> None:
        if not entries:
            return
        self.state, self._writing = State(), None
        # tqdm takes None to mean "unless this is a terminal".
        progress = tqdm(total=len(entries), unit="scan", disable=None if show_progress else True)
        with progress as self._progress, ThreadPoolExecutor(2) as self._threads:
            super().run(self._read_ahead(entries), max_epochs=1, epoch_length=len(entries))
            self._await_writing()

    def _read_ahead(self, entries: Sequence[ListedScan]) -> Iterator[Job | Outcome]:
        reading = self._threads.submit(self._read, entries[0])
        for entry in entries[1:]:
            job = reading.result()
            reading = self._threads.submit(self._read, entry)
            yield job
        yield reading.result()

    def _read(self, entry: ListedScan) -> Job | Outcome:
        try:
            return self.request.prepare(entry)
        except Exception as error:
            return failure(self.output_dir / entry.source.name, entry.source.path, error)

    def _segment(self, job: Job | Outcome) -> None:
        if isinstance(job, Outcome):
            self._record(job)
            return
        try:
            segmentation = self.request.segmenter(job.scan)
        except Exception as error:
            self._record(failure(job.folder, job.source.path, error))
            return
        self._await_writing()
        self._writing = self._threads.submit(self._write, job, segmentation)

    def _write(self, job: Job, segmentation: Segmentation) -> Outcome:
        try:
            return self.request.finish(job, segmentation)
        except Exception as error:
            return failure(job.folder, job.source.path, error)

    def _await_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            self._record(writing.result())

    def _record(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self._progress.update()
        if time.monotonic() > self._tables_due:
            with suppress(FileInUseError):  # Someone is looking at the table so far.
                self._write_tables()
            self._tables_due = time.monotonic() + TABLES_EVERY_S
