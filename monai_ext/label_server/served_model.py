"""A bundle as the server offers it: the one it was given, until a training run does better."""

from pathlib import Path
from threading import Lock
from typing import NamedTuple

from monai_ext.inference.bundles import build, find_bundle, load_bundle, load_segmenter
from monai_ext.inference.segmenter import Segmenter
from monai_ext.label_server.workspace import WorkspaceFile, versions
from monai_ext.measurements.quality import Quality, screen
from monai_ext.schemes import LESION_UNIONS, LabelScheme
from monai_ext.volume import Scan, Segmentation

OUTCOME = "outcome.json"


class Proposal(NamedTuple):
    """What a model makes of a scan."""

    segmentation: Segmentation
    quality: Quality
    weights_hash: str


class RunVerdict(WorkspaceFile):
    """How far a training run has come and, once it is over, whether its model is served.

    Attributes:
        trained_on: With `held_out`, the `content_key` of each graded scan on that side.
        error_before: With `error_after`, the bundle's validation error on the held-out scans.
        dice: The served model's mean over the lesions in the held-out scans, if they hold any.
    """

    trained_on: list[str]
    held_out: list[str]
    epochs: int
    epoch: int = 0
    error_before: float | None = None
    error_after: float | None = None
    dice: float | None = None
    adopted: bool = False


class Run(NamedTuple):
    """A training run. Its folder is a bundle."""

    folder: Path
    outcome: RunVerdict


def read_runs(folder: Path) -> list[Run]:
    """The runs of one model, oldest first."""
    started = (run for run in versions(folder) if (run / OUTCOME).is_file())
    return [Run(run, RunVerdict.read(run / OUTCOME)) for run in started]


def _trainable(served: LabelScheme, first: LabelScheme) -> LabelScheme:
    """The served scheme, with those classes of the first bundle that a run may have left out.

    The two differ further if the first bundle was replaced since the served one was trained.
    """
    covered = {part for name in served.lesions for part in (name, *LESION_UNIONS.get(name, ()))}
    left_out = {
        name: region
        for name, region in first.lesions.items()
        if name not in covered and set(region) <= set(served.boundaries)
    }
    return LabelScheme(served.boundaries, {**served.lesions, **left_out})


class ServedModel:
    """Segments with the latest adopted run in ``models/NAME``, or else with `bundle`.

    Attributes:
        scheme: What its next run is to segment.
    """

    def __init__(self, bundle: str | Path, workspace: Path) -> None:
        self._first = find_bundle(bundle)
        self.name = self._first.name
        self.runs_folder = workspace / "models" / self.name
        self.scheme = _trainable(*(build(load_bundle(b), "scheme") for b in (self.bundle, bundle)))
        self._loaded: tuple[Path, Segmenter] | None = None
        # A network changes its mode while it runs, so threads take turns.
        self._running = Lock()

    @property
    def bundle(self) -> Path:
        """The folder of the bundle that is served now."""
        adopted = [run.folder for run in read_runs(self.runs_folder) if run.outcome.adopted]
        return adopted[-1] if adopted else self._first

    def segmenter(self) -> Segmenter:
        """The pipeline of `bundle`, loaded when that changes."""
        bundle = self.bundle
        if self._loaded is None or self._loaded[0] != bundle:
            self._loaded = bundle, load_segmenter(bundle)
        return self._loaded[1]

    def propose(self, scan: Scan) -> Proposal:
        """Segment a scan as ``retinaseg segment`` does."""
        with self._running:
            segmenter = self.segmenter()
            segmentation = segmenter(scan)
        return Proposal(*screen(scan, segmentation), segmenter.weights_hash)
