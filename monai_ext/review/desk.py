"""An output folder under review: its list, the few results in memory, and saving."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from monai_ext.cohort import folder as files
from monai_ext.cohort.identity import ScanFinder
from monai_ext.cohort.records import codes_of
from monai_ext.cohort.result import Result, read_result
from monai_ext.cohort.study import Study, read_study
from monai_ext.cohort.table import update_tables
from monai_ext.errors import InputError

# The scan shown, the one before and the next, and one for a second tab.
RESULTS_IN_MEMORY = 4


class UnknownScanError(InputError):
    """A request names something that is not one of the study's results."""


class Desk:
    """Serves any number of tabs, from any thread.

    Attributes:
        has_saved: Whether any result has been changed from here.
    """

    def __init__(self, output_dir: Path, scans: Sequence[Path] = ()) -> None:
        self.output_dir, self.has_saved = output_dir, False
        self._finder = ScanFinder(scans)
        self._results: dict[str, Future[Result]] = {}
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._readers, self._writer = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
        self._tables = self._writer.submit(self._catch_up)

    @cached_property
    def study(self) -> Study:
        """As of the last `worklist` or update of the tables."""
        return read_study(self.output_dir)

    def worklist(self) -> list[dict[str, Any]]:
        """Every scan, the most doubtful first. Those that failed cannot be opened, and are last."""
        self.study = study = read_study(self.output_dir)
        records = sorted(study.most_doubtful_first(), key=lambda record: not record.files)
        return [
            {
                **{key: record.row.get(key) or "" for key in ("scan", "patient", "visit", "eye")},
                "review": record.row.get("review", "failed"),
                "flags": codes_of(study.flags_of(record)),
            }
            for record in records
        ]

    def result(self, name: str) -> Result:
        """A result as it was last read or saved here."""
        with self._lock:
            reading = self._results.pop(name, None)
            if reading is None or (reading.done() and reading.exception()):
                reading = self._readers.submit(self._read, name)
            self._results[name] = reading
            for oldest in [*self._results][:-RESULTS_IN_MEMORY]:
                del self._results[oldest]
        return reading.result()

    def current(self, name: str, revision: str | None = None) -> Result:
        """A result as it is in its folder now.

        Raises:
            StaleVersionError: If that is not the `revision` which the caller has.
        """
        result = self.result(name)
        if (
            files.revision_of(result.folder, files.read_provenance(result.folder))
            != result.revision
        ):
            with self._lock:
                self._results.pop(name, None)
            result = self.result(name)
        if revision not in (None, result.revision):
            version = result.provenance.latest
            last = f", last by {version.author} at {version.time}" if version.author else ""
            raise files.StaleVersionError(f"{name} has been changed since you opened it{last}")
        return result

    def save(self, name: str, revision: str, change: Callable[[Result], Result]) -> Result:
        """Let `change` store a new version, then update the tables in the background."""
        with self._saving:
            saved: Future[Result] = Future()
            saved.set_result(change(self.current(name, revision)))
            with self._lock:
                self._results[name], self.has_saved = saved, True
                if self._tables.running() or self._tables.done():  # Else one is waiting already.
                    self._tables = self._writer.submit(self._update_tables)
        return saved.result()

    def await_tables(self) -> None:
        """Return once the tables hold every save so far, or raise what kept them from it."""
        self._tables.result()

    def close(self) -> None:
        """Finish the tables."""
        self._readers.shutdown(cancel_futures=True)
        self._writer.shutdown()

    def _read(self, name: str) -> Result:
        """The name is looked up, never joined to a path."""
        record = next((record for record in self.study.records if record.name == name), None)
        if record is None:
            raise UnknownScanError(f"{self.output_dir}: has no scan named {name!r}")
        if not record.files:
            raise InputError(f"{name} has no result to review: {record.row['reason']}")
        result = read_result(self.output_dir / record.name, self._finder)
        _ = result.visit
        return result

    def _catch_up(self) -> None:
        """A run may have been killed between a save and its tables. 0.1.0's stay until a save."""
        if any(files.MAPS in record.files for record in self.study.records):
            self._update_tables()

    def _update_tables(self) -> None:
        self.study = update_tables(self.output_dir) or read_study(self.output_dir)
