"""MONAI Label's view of the studies and of their saved labels."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from monailabel.interfaces.datastore import Datastore, DefaultLabelTag
from pydantic import BaseModel

from monai_ext.errors import InputError, writing_to
from monai_ext.io.atomic import replacing
from monai_ext.io.reading import read_scan
from monai_ext.label_server.editor_files import read_from_editor, write_for_editor
from monai_ext.label_server.saved_labels import SavedLabels
from monai_ext.label_server.served_model import ServedModel
from monai_ext.label_server.studies import stamp

FINAL = DefaultLabelTag.FINAL.value


class _Segment(BaseModel):
    # Slicer also sends "idx", which counts segments that it leaves out. Values follow the order.
    name: str


class _SaveOptions(BaseModel):
    label_info: list[_Segment] = []


class StudiesDatastore(Datastore):
    """A scan and its label share one id. A scan is labelled once anything in it is graded.

    Attributes:
        offers: How often each scan has been the next sample since the server started.
    """

    def __init__(self, labels: SavedLabels, models: Sequence[ServedModel]) -> None:
        self.labels = labels
        self.studies = labels.studies
        self.models = models
        self.offers: Counter[str] = Counter()

    def name(self) -> str:
        return "studies"

    def description(self) -> str:
        return "Retinal OCT scans"

    def list_images(self) -> list[str]:
        return list(self.studies.sources)

    def get_labeled_images(self, label_tag: object = None, labels: object = None) -> list[str]:
        return list(self.labels.graded())

    def get_unlabeled_images(self, label_tag: object = None, labels: object = None) -> list[str]:
        graded = self.labels.graded()
        sources = self.studies.sources.values()
        return [s.name for s in sources if s.name not in graded and not s.problem]

    def get_image_uri(self, image_id: str) -> str:
        """The scan as the models see it, in a temporary file that any editor can open."""
        source = self.studies.source(image_id)
        path = Path(tempfile.gettempdir(), f"{stamp(source)}.nrrd")
        if not path.exists():
            scan = read_scan(source)
            with writing_to(path.parent), replacing(path) as partial:
                write_for_editor(partial, scan.image, scan)
        return str(path)

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        """Slicer titles a scan with ``PatientID``, and reuses any download of the same ``name``."""
        source = self.studies.source(image_id)
        info = {"PatientID": source.name, **({"problem": source.problem} if source.problem else {})}
        try:
            return {**info, "name": f"{stamp(source)}.nrrd"}
        except InputError as error:
            return {**info, "problem": str(error)}

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        """MONAI Label calls this with the strategy whenever it offers a scan."""
        if set(info) != {"strategy"}:
            self._refuse()
        self.offers[self.studies.source(image_id).name] += 1

    def save_label(
        self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]
    ) -> str:
        source = self.studies.source(image_id)
        if label_tag != FINAL:
            raise InputError(f"only labels with the tag {FINAL!r} are kept")
        names = [segment.name for segment in _SaveOptions.model_validate(label_info).label_info]
        scan = read_scan(source)
        saved = read_from_editor(Path(label_filename), scan)
        with writing_to(self.labels.workspace):
            # A result of `retinaseg segment` may have been imported without asking the server.
            for model in self.models:
                if not self.labels.has_proposal(source, model.segmenter().weights_hash):
                    self.labels.keep_proposal(source, model.propose(scan), scan)
            self.labels.save(source, scan, saved, names or self.labels.segments.names)
        return image_id

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        """The latest save in a temporary file, since it may have been stored on another grid."""
        if not self.get_label_by_image_id(label_id, label_tag):
            return ""
        source = self.studies.source(label_id)
        scan, path = read_scan(source), Path(tempfile.gettempdir(), f"{stamp(source)}.nii.gz")
        with writing_to(path.parent), replacing(path) as partial:
            write_for_editor(partial, self.labels.latest(source, scan), scan)
        return str(path)

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        graded = self.labels.graded() if label_tag == FINAL else {}
        return {"graded_bscans": graded.get(label_id, {})}

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return {image_id: FINAL} if image_id in self.labels.newest() else {}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return image_id if tag == FINAL and image_id in self.labels.newest() else ""

    def datalist(self) -> list[dict[str, Any]]:
        saves = self.labels.newest()
        entries = (
            self.labels.entry(self.studies.source(n), saves[n]) for n in self.labels.graded()
        )
        return [entry.model_dump(mode="json", exclude_defaults=True) for entry in entries]

    def status(self) -> dict[str, Any]:
        completed = len(self.labels.graded())
        return {
            "total": len(self.studies.sources),
            "completed": completed,
            "label_tags": {FINAL: completed},
        }

    def json(self) -> dict[str, Any]:
        objects: dict[str, Any] = {
            name: {"image": {"ext": ".nrrd", "info": self.get_image_info(name)}, "labels": {}}
            for name in self.studies.sources
        }
        for name, bscans in self.labels.graded().items():
            objects[name]["labels"][FINAL] = {"ext": ".nii.gz", "info": {"graded_bscans": bscans}}
        return {"name": self.name(), "description": self.description(), "objects": objects}

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise InputError(
            "this server only reads scans and adds labels; "
            "change the files in the studies folder yourself and restart it"
        )

    add_image = remove_image = remove_label = update_label_info = refresh = _refuse
    set_name = set_description = get_dataset_archive = get_image = get_label = _refuse
