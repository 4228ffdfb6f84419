"""How unsure a model is of each scan, worked out in the background while a person grades."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from monai_ext.appearance import judge_appearance
from monai_ext.errors import InputError
from monai_ext.io.reading import read_scan
from monai_ext.io.source import ScanSource
from monai_ext.label_server.served_model import ServedModel
from monai_ext.label_server.studies import stamp
from monai_ext.label_server.workspace import WorkspaceFile
from monai_ext.transforms.working_grid import USUAL_FIELD_UM
from monai_ext.volume import Scan, Segmentation


class Doubt(WorkspaceFile):
    """A cached `doubt`."""

    score: float


def doubt(scan: Scan, segmentation: Segmentation) -> float:
    """The boundaries' mean uncertainty where the scan shows retina, and 0 if it shows none.

    It is in nominal micrometres, so that the scans of different devices compare.
    """
    appearance = judge_appearance(scan.image, scan.imaged)
    if appearance.fault or segmentation.uncertainty_rows is None:
        return 0.0
    axial_um = scan.geometry.spacing.axial_um or USUAL_FIELD_UM[0] / len(scan.image)
    return float(segmentation.uncertainty_rows[:, appearance.signal].mean()) * axial_um


class Ranking:
    """Scores scans one at a time, once for each set of weights, and keeps the scores on disk."""

    def __init__(self, model: ServedModel, cache_dir: Path) -> None:
        self.model = model
        self.cache_dir = cache_dir
        self._worker = ThreadPoolExecutor(max_workers=1)
        self._weights_hash = ""
        self._scores: dict[str, Future[float]] = {}

    def start(self, sources: Iterable[ScanSource]) -> None:
        """Queue the scans that the present weights have not scored."""
        if (weights_hash := self.model.segmenter().weights_hash) != self._weights_hash:
            for outdated in self._scores.values():
                outdated.cancel()
            self._weights_hash, self._scores = weights_hash, {}
        for source in sources:
            if source.name not in self._scores:
                self._scores[source.name] = self._worker.submit(self._score, source, weights_hash)

    def scores(self, sources: Iterable[ScanSource], *, patience_s: float) -> dict[str, float]:
        """The `doubt` of the readable scans that are scored within `patience_s`, by name."""
        self.start(sources := list(sources))
        futures = {source.name: self._scores[source.name] for source in sources}
        done = wait(futures.values(), timeout=patience_s).done
        return {name: f.result() for name, f in futures.items() if f in done and not f.exception()}

    @property
    def busy(self) -> bool:
        """Whether any scan is still waiting for its score."""
        return not all(future.done() for future in self._scores.values())

    def stop(self) -> None:
        """Drop the scans that are still queued."""
        self._worker.shutdown(cancel_futures=True)

    def _score(self, source: ScanSource, weights_hash: str) -> float:
        path = self.cache_dir / weights_hash[:16] / f"{stamp(source)}.json"
        with suppress(InputError):
            return Doubt.read(path).score
        scan = read_scan(source)
        score = doubt(scan, self.model.propose(scan).segmentation)
        Doubt(score=score).write(path)
        return score
