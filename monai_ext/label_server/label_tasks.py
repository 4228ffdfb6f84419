"""The inference, next-sample and training tasks that MONAI Label lists and calls."""

import random
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask
from pydantic import BaseModel

from monai_ext.errors import InputError, writing_to
from monai_ext.io.reading import read_scan
from monai_ext.io.source import ScanSource
from monai_ext.label_server.editor_files import write_for_editor
from monai_ext.label_server.ranking import Ranking
from monai_ext.label_server.retraining import TrainingOptions, retrain
from monai_ext.label_server.saved_labels import SavedLabels
from monai_ext.label_server.served_model import ServedModel, read_runs
from monai_ext.label_server.studies_datastore import StudiesDatastore
from monai_ext.volume import Scan

Request = dict[str, Any]

# The editor is frozen while it waits for the next sample.
RANKING_PATIENCE_S = 30


class _InferOptions(BaseModel):
    image: str
    result_extension: Literal[".nrrd", ".nii.gz", ".nii"] = ".nii.gz"
    show_saved_label: bool = False


class SegmentTask(InferTask):
    """Run a bundle's inference pipeline on one of the studies, or show its saved label."""

    def __init__(self, model: ServedModel, labels: SavedLabels) -> None:
        parts = ["Retinal layers"] if model.scheme.boundaries else []
        description = f"{', '.join([*parts, *model.scheme.lesions])} in OCT"
        self.model = model
        self.saved_labels = labels
        self.segments = labels.segments.results_of(model.scheme)
        options = {"show_saved_label": False}
        super().__init__(InferType.SEGMENTATION, self.segments.values, 3, description, options)

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: Request) -> tuple[str, dict[str, Any]]:
        options = _InferOptions.model_validate(request)
        source = self.saved_labels.studies.source(options.image)
        scan = read_scan(source)
        if options.show_saved_label:
            labels = self.saved_labels.latest(source, scan)
            params: dict[str, Any] = {"label_names": self.saved_labels.segments.values}
        else:
            labels, params = self._segment(source, scan)
        # MONAI Label deletes this file once it is sent.
        path = Path(tempfile.gettempdir(), uuid.uuid4().hex + options.result_extension)
        write_for_editor(path, labels, scan)
        return str(path), params

    def _segment(self, source: ScanSource, scan: Scan) -> tuple[np.ndarray, dict[str, Any]]:
        proposal = self.model.propose(scan)
        labels = self.segments.flatten(proposal.segmentation)
        kept = self.saved_labels.segments.relabel(labels, self.segments.names)
        with writing_to(self.saved_labels.workspace):
            self.saved_labels.keep_proposed_map(source, proposal.weights_hash, kept, scan)
        return labels, {
            "label_names": self.labels,
            "weights_sha256": proposal.weights_hash,
            "doubtful_bscans": proposal.quality.review_order,
            "flags": [str(flag) for flag in scan.geometry.flags + proposal.quality.flags],
        }


class LeastSure(Strategy):
    """Asking again without saving moves on, so that a scan can be skipped."""

    def __init__(self, ranking: Ranking) -> None:
        super().__init__("The ungraded scan whose boundaries the model is least sure of")
        self.ranking = ranking

    def __call__(self, request: Request, datastore: StudiesDatastore) -> dict[str, Any]:
        sources = [datastore.studies.source(name) for name in datastore.get_unlabeled_images()]
        scores = self.ranking.scores(sources, patience_s=RANKING_PATIENCE_S)
        if not scores:
            if self.ranking.busy:
                raise InputError("the scans are still being ranked; ask again or choose 'random'")
            return {}
        name = min(scores, key=lambda name: (datastore.offers[name], -scores[name]))
        return {"id": name, "score": scores[name], "ranked": len(scores), "ungraded": len(sources)}


class AnyReadable(Strategy):
    """MONAI Label's own random choice would also offer a damaged file."""

    def __init__(self) -> None:
        super().__init__("Any ungraded scan")

    def __call__(self, request: Request, datastore: StudiesDatastore) -> dict[str, Any]:
        names = datastore.get_unlabeled_images()
        for name in sorted(random.sample(names, len(names)), key=datastore.offers.__getitem__):
            with suppress(InputError):
                datastore.get_image_uri(name)
                return {"id": name}
        return {}


class Revisit(Strategy):
    """The scans that have a saved label, in turn."""

    def __init__(self) -> None:
        super().__init__("A scan with a saved label, to grade more of it")

    def __call__(self, request: Request, datastore: StudiesDatastore) -> dict[str, Any]:
        saves = datastore.labels.newest()
        name = min(saves, key=datastore.offers.__getitem__, default=None)
        return {"id": name, "saved_in": str(saves[name])} if name else {}


class RetrainTask(TrainTask):
    """MONAI Label calls this in a process of its own and shows the last lines that it prints."""

    def __init__(self, model: ServedModel) -> None:
        super().__init__("Fine-tune on the saved labels; keep the result if it is better")
        self.model = model

    def config(self) -> dict[str, int]:
        return TrainingOptions().model_dump()

    def stats(self) -> dict[str, Any]:
        """The latest run, with the keys that Slicer's progress and accuracy bars read."""
        if not (runs := read_runs(self.model.runs_folder)):
            return {}
        folder, outcome = runs[-1]
        return {
            "run": str(folder),
            "served_bundle": str(self.model.bundle),
            "total_epochs": outcome.epochs,
            **({} if outcome.dice is None else {"best_metric": outcome.dice}),
            **outcome.model_dump(include={"epoch", "error_before", "error_after", "adopted"}),
        }

    def __call__(self, request: Request, datastore: StudiesDatastore) -> dict[str, Any]:
        options = TrainingOptions.model_validate({key: request[key] for key in self.config()})
        folder, outcome = retrain(self.model, datastore.labels, options)
        verdict = "is served from now on" if outcome.adopted else "is no better and is not served"
        if not outcome.adopted and (outcome.error_after or 0) < (outcome.error_before or 0):
            verdict = "lost a boundary or class on the simulated eyes and is not served"
        print(
            f"The model in {folder} {verdict}: its held-out error is {outcome.error_after:.4g} "
            f"against {outcome.error_before:.4g}",
            flush=True,
        )
        return self.stats()
