"""MONAI Label's view of the studies and of their saved labels."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from monailabel.interfaces.datastore import Datastore, DefaultLabelTag
from pydantic import BaseModel

from monai_ext.errors import InputError, writing_to
from monai_ext.io.reading import read_scan
from monai_ext.label_server.editor_files import read_upload, write_nrrd
from monai_ext.label_server.saved_labels import LABEL, SavedLabels
from monai_ext.label_server.segments import editor_labels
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
            scan, partial = read_scan(source), path.with_suffix(".partial")
            with writing_to(path.parent):
                write_nrrd(partial, scan.image, scan.geometry, compress=False)
            partial.replace(path)
        return str(path)

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        source = self.studies.source(image_id)
        problem = {"problem": source.problem} if source.problem else {}
        return {"name": f"{source.name}.nrrd", **problem}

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
        saved = read_upload(Path(label_filename), scan)
        with writing_to(self.labels.workspace):
            # A result of `retinaseg segment` may have been imported without asking the server.
            for model in self.models:
                if not self.labels.has_proposal(source, model.segmenter().weights_hash):
                    self.labels.keep_proposal(source, model.propose(scan), scan.geometry)
            names = names or list(editor_labels(self.labels.scheme))
            self.labels.save(source, saved, names, scan.geometry)
        return image_id

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        save = self.labels.newest().get(label_id)
        return str(save / LABEL) if save and label_tag == FINAL else ""

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        graded = self.labels.graded() if label_tag == FINAL else {}
        return {"graded_bscans": graded.get(label_id, {})}

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return {image_id: FINAL} if image_id in self.labels.newest() else {}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return image_id if self.get_label_uri(image_id, tag) else ""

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
