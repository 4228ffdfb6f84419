"""Wire the studies, the workspace and the bundles into a `MONAILabelApp`."""

from pathlib import Path
from typing import Any, NoReturn

from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.datastore import DefaultLabelTag
from monailabel.interfaces.tasks.strategy import Strategy

from monai_ext import __version__
from monai_ext.cohort.provenance import file_sha256
from monai_ext.errors import InputError, show_input_errors_in_one_line
from monai_ext.label_server.label_tasks import (
    AnyReadable,
    LeastSure,
    Request,
    RetrainTask,
    Revisit,
    SegmentTask,
)
from monai_ext.label_server.ranking import Ranking
from monai_ext.label_server.saved_labels import SavedLabels
from monai_ext.label_server.served_model import ServedModel
from monai_ext.label_server.studies import Studies
from monai_ext.label_server.studies_datastore import StudiesDatastore
from monai_ext.label_server.workspace import open_workspace

NOTHING_GRADED = (
    "The label is kept, but nothing in it is graded, so it will not train a model. "
    "Correct a B-scan or paint a 'checked' mark on it, and save again."
)


class RetinaApp(MONAILabelApp):
    """The app, which starts without a network.

    Args:
        conf: ``"workspace"``, an absolute path as `studies` is, and the list of ``"bundles"``.
    """

    def __init__(self, app_dir: str, studies: str, conf: dict[str, Any]) -> None:
        workspace = Path(conf["workspace"])
        scans = Studies(Path(studies))
        models = [ServedModel(bundle, workspace) for bundle in conf["bundles"]]
        self.models = {model.name: model for model in models}
        if len(self.models) < len(models):
            raise InputError("two of the bundles have the same name; rename one's folder")
        segments = open_workspace(workspace, [model.scheme for model in models])
        self.saved_labels = SavedLabels(workspace, scans, segments)
        ranker = next((model for model in models if model.scheme.boundaries), None)
        self.ranking = Ranking(ranker, workspace / "cache" / "doubt") if ranker else None
        super().__init__(
            app_dir,
            studies,
            conf,
            name="retinaseg",
            description="Retinal layers and lesions in OCT. For research use only.",
            version=__version__,
            labels=list(segments.names),
        )

    def init_datastore(self) -> StudiesDatastore:
        return StudiesDatastore(self.saved_labels, list(self.models.values()))

    def init_infers(self) -> dict[str, SegmentTask]:
        return {name: SegmentTask(model, self.saved_labels) for name, model in self.models.items()}

    def init_trainers(self) -> dict[str, RetrainTask]:
        return {name: RetrainTask(model) for name, model in self.models.items()}

    def init_strategies(self) -> dict[str, Strategy]:
        ranked = {"least_sure": LeastSure(self.ranking)} if self.ranking else {}
        return {**ranked, "random": AnyReadable(), "saved": Revisit()}

    def model(self, name: object) -> ServedModel:
        """The model that a request names."""
        if not isinstance(name, str) or name not in self.models:
            raise InputError(f"there is no such model; choose from {', '.join(self.models)}")
        return self.models[name]

    def rank_in_background(self) -> None:
        """Start scoring the ungraded scans, unless the served weights have done so."""
        if self.ranking:
            names = self.datastore().get_unlabeled_images()
            self.ranking.start(map(self.saved_labels.studies.source, names))

    def next_sample(self, request: Request) -> dict[str, Any]:
        """Slicer checks a download, and whatever its cache holds, against the checksum."""
        if sample := super().next_sample(request):
            sample["checksum"] = f"SHA256:{file_sha256(Path(sample['path']))}"
        return sample

    def infer(self, request: Request, datastore: object = None) -> dict[str, Any]:
        """Unlike the base class, never take the image for a path on the server."""
        path, params = self._infers[self.model(request["model"]).name](request)
        return {"label": path, "file": path, "tag": DefaultLabelTag.ORIGINAL, "params": params}

    def train(self, request: Request) -> dict[str, Any]:
        show_input_errors_in_one_line()
        return super().train(request)

    def on_save_label(self, image_id: str, label_id: str) -> dict[str, Any]:
        graded = self.saved_labels.graded().get(image_id, {})
        self.rank_in_background()
        return {
            "graded_bscans": graded,
            "saved_in": str(self.saved_labels.newest()[image_id]),
            **({} if graded else {"warning": NOTHING_GRADED}),
        }

    def sessions(self) -> NoReturn:
        raise InputError("uploaded scans are not served; put them among the studies and restart")
